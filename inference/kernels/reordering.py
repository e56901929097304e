"""Reordering of each pixel's draws so that their ranks follow a random field, by SIMD sorting networks."""

import numpy as np

from bayesunmix.core.types import Float32Array, IndexArray
from bayesunmix.inference.simd.blocks import LANE_COUNT, LaneArray, Lanes
from bayesunmix.inference.simd.compilation import device_function, inline_function, jit_kernel
from bayesunmix.inference.simd.elementary import floor, sqrt
from bayesunmix.inference.simd.memory import allocate_lanes, gather_lanes, load_lanes, store_lanes
from bayesunmix.inference.simd.vector import (
    MIN_POSITIVE,
    broadcast_scalar,
    get_lane_indices,
    maximum,
    minimum,
    where,
)

MAX_SCORE = 6.0  # standard scores of larger magnitude rank equally
KEY_LIMIT = 2**24  # float32 represents every integer below this exactly


@inline_function
def _encode_key(score: Lanes, index: Lanes, index_limit: int) -> Lanes:
    """Return an integer sort key with the quantized `score` in its high bits and `index` in its low bits."""
    level_count = KEY_LIMIT // index_limit
    level = floor((score + MAX_SCORE) * (level_count / (2 * MAX_SCORE)))
    return minimum(maximum(level, 0.0), level_count - 1) * index_limit + index  # NaN maps to level 0


@inline_function
def _decode_index(key: Lanes, index_limit: int) -> Lanes:
    """Return the index that `_encode_key` stored in `key`."""
    return key - floor(key * (1 / index_limit)) * index_limit


@device_function
def _sort_range(keys: LaneArray, row: int, start: int, count: int) -> None:
    """Sort `count` integer keys of `keys[row]` from index `start` on, in each lane.

    This is Batcher's merge exchange, whose sequence of comparisons does not depend on the keys.
    """
    top_bit = 1
    while 2 * top_bit < count:
        top_bit *= 2
    bit = top_bit
    while bit > 0:
        merge_bit = top_bit
        first_run = 0
        distance = bit
        while True:
            for run in range(first_run, count - distance, 2 * bit):
                for index in range(start + run, start + min(run + bit, count - distance)):
                    left = load_lanes(keys, (row, index))
                    right = load_lanes(keys, (row, index + distance))
                    # LLVM would turn `minimum(left, right)` into a masked store, which is slow on AMD.
                    excess = maximum(left - right, 0.0)
                    store_lanes(keys, (row, index), left - excess)
                    store_lanes(keys, (row, index + distance), right + excess)
            if merge_bit == bit:
                break
            distance = merge_bit - bit
            merge_bit //= 2
            first_run = bit
        bit //= 2


@device_function
def _rank_points(points: LaneArray, order: LaneArray, row: int) -> None:
    """Fill `order[row]` with the sample index of each rank of `points` (sample, 2, lane).

    Points are sorted into strips by their first coordinate, and within a strip by the second.
    """
    sample_count = len(points)
    strip_size = max(int(np.sqrt(sample_count // 3)), 1)
    index_limit = 1
    while index_limit < sample_count:
        index_limit *= 2
    for sample in range(sample_count):
        key = _encode_key(load_lanes(points, (sample, 0)), broadcast_scalar(sample), index_limit)
        store_lanes(order, (row, sample), key)
    _sort_range(order, row, 0, sample_count)
    for rank in range(sample_count):
        index = _decode_index(load_lanes(order, (row, rank)), index_limit)
        score = gather_lanes(points, index * (2 * LANE_COUNT) + LANE_COUNT + get_lane_indices())
        store_lanes(order, (row, rank), _encode_key(score, index, index_limit))
    for start in range(0, sample_count, strip_size):
        _sort_range(order, row, start, min(strip_size, sample_count - start))
    for rank in range(sample_count):
        store_lanes(order, (row, rank), _decode_index(load_lanes(order, (row, rank)), index_limit))


@device_function
def _compute_scatter(values: LaneArray, mean: LaneArray, scatter: LaneArray) -> None:
    """Fill `mean` (1, class, lane) and `scatter` (class, class, lane) from `values` (sample, class, lane)."""
    sample_count, class_count = values.shape[:2]
    for i in range(class_count):
        total = broadcast_scalar(0)
        for sample in range(sample_count):
            total += load_lanes(values, (sample, i))
        store_lanes(mean, (0, i), total / sample_count)
        for j in range(i + 1):
            total = broadcast_scalar(0)
            for sample in range(sample_count):
                deviation = load_lanes(values, (sample, i)) - load_lanes(mean, (0, i))
                total += deviation * (load_lanes(values, (sample, j)) - load_lanes(mean, (0, j)))
            store_lanes(scatter, (i, j), total)
            store_lanes(scatter, (j, i), total)


@device_function
def _normalize_row(axes: LaneArray, row: int) -> None:
    """Scale `axes[row]` to unit length. A zero vector stays zero."""
    squared_norm = broadcast_scalar(0)
    for i in range(axes.shape[1]):
        squared_norm += load_lanes(axes, (row, i)) * load_lanes(axes, (row, i))
    for i in range(axes.shape[1]):
        store_lanes(axes, (row, i), load_lanes(axes, (row, i)) / (sqrt(squared_norm) + MIN_POSITIVE))


@device_function
def _find_principal_axes(scatter: LaneArray, axes: LaneArray) -> None:
    """Approximate two orthonormal principal `axes` (2, class, lane) by pivoted Cholesky of `scatter`."""
    class_count = len(scatter)
    for row in range(2):
        pivot = load_lanes(scatter, (0, 0))
        for i in range(class_count):
            store_lanes(axes, (row, i), load_lanes(scatter, (0, i)))
        for j in range(1, class_count):
            is_larger = load_lanes(scatter, (j, j)) > pivot
            pivot = where(is_larger, load_lanes(scatter, (j, j)), pivot)
            for i in range(class_count):
                entry = where(is_larger, load_lanes(scatter, (j, i)), load_lanes(axes, (row, i)))
                store_lanes(axes, (row, i), entry)
        for i in range(class_count):
            factor = load_lanes(axes, (row, i)) / (maximum(pivot, 0.0) + MIN_POSITIVE)
            for j in range(class_count):
                store_lanes(
                    scatter, (i, j), load_lanes(scatter, (i, j)) - factor * load_lanes(axes, (row, j))
                )
        _normalize_row(axes, row)
    inner_product = broadcast_scalar(0)
    for i in range(class_count):
        inner_product += load_lanes(axes, (0, i)) * load_lanes(axes, (1, i))
    for i in range(class_count):
        store_lanes(axes, (1, i), load_lanes(axes, (1, i)) - inner_product * load_lanes(axes, (0, i)))
    _normalize_row(axes, 1)


@device_function
def _compute_standard_scores(values: LaneArray, mean: LaneArray, axes: LaneArray, points: LaneArray) -> None:
    """Fill `points` (sample, 2, lane) with the standardized coordinates of `values` along the `axes`."""
    sample_count, class_count = values.shape[:2]
    for row in range(2):
        sum_of_squares = broadcast_scalar(0)
        for sample in range(sample_count):
            score = broadcast_scalar(0)
            for i in range(class_count):
                deviation = load_lanes(values, (sample, i)) - load_lanes(mean, (0, i))
                score += load_lanes(axes, (row, i)) * deviation
            store_lanes(points, (sample, row), score)
            sum_of_squares += score * score
        scale = 1.0 / (sqrt(sum_of_squares / sample_count) + 1e-12)
        for sample in range(sample_count):
            store_lanes(points, (sample, row), scale * load_lanes(points, (sample, row)))


@device_function
def _add_field(
    points: LaneArray, axes: LaneArray, field: LaneArray, block: int, field_proportion: float
) -> None:
    """Replace `field_proportion` of the variance of `points` by the projection of `field` on the `axes`."""
    point_weight = broadcast_scalar(np.sqrt(1 - field_proportion))
    field_weight = broadcast_scalar(np.sqrt(field_proportion))
    for sample in range(len(points)):
        for row in range(2):
            projection = broadcast_scalar(0)
            for i in range(axes.shape[1]):
                projection += load_lanes(axes, (row, i)) * load_lanes(field, (sample, i, block))
            point = point_weight * load_lanes(points, (sample, row)) + field_weight * projection
            store_lanes(points, (sample, row), point)


@jit_kernel
def reorder_draws(
    draws: Float32Array,
    sample_indices: IndexArray,
    first_pixel: int,
    field: LaneArray,
    field_proportion: float,
) -> None:
    """Permute the rows `sample_indices` of `draws` (sample, pixel, class) in place, separately per pixel.

    `field` (selected sample, class, block, lane) has unit variance and starts at `first_pixel`. Pixels that
    it does not cover are unchanged. `field_proportion` is its proportion of the variance of the sort keys.
    """
    sample_count, class_count, block_count, _ = field.shape
    values = allocate_lanes(sample_count, class_count)
    mean = allocate_lanes(1, class_count)
    scatter = allocate_lanes(class_count, class_count)
    axes = allocate_lanes(2, class_count)
    points = allocate_lanes(sample_count, 2)
    order = allocate_lanes(2, sample_count)
    source_indices = np.empty((sample_count, LANE_COUNT), np.uint32)
    for block in range(block_count):
        block_start = np.uintp(first_pixel + block * LANE_COUNT)  # unsigned, to skip the wraparound check
        lane_count = min(LANE_COUNT, draws.shape[1] - first_pixel - block * LANE_COUNT)
        if lane_count <= 0:
            break
        for sample in range(sample_count):
            row = np.uintp(sample_indices[sample])
            for i in range(class_count):
                for lane in range(lane_count):
                    values[sample, i, lane] = draws[row, block_start + np.uintp(lane), i]
        _compute_scatter(values, mean, scatter)
        _find_principal_axes(scatter, axes)
        _compute_standard_scores(values, mean, axes, points)
        _rank_points(points, order, 0)
        _add_field(points, axes, field, block, field_proportion)
        _rank_points(points, order, 1)
        for rank in range(sample_count):
            for lane in range(LANE_COUNT):
                source_indices[np.uint32(order[1, rank, lane]), lane] = order[0, rank, lane]
        for sample in range(sample_count):
            row = np.uintp(sample_indices[sample])
            for i in range(class_count):
                for lane in range(lane_count):
                    source = source_indices[sample, lane]
                    draws[row, block_start + np.uintp(lane), i] = values[source, i, lane]
