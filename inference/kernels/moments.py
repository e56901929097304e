"""Means and scatter matrices of draws of the fractions, and of their logarithms."""

from bayesunmix.core.types import Float32Array
from bayesunmix.inference.simd.blocks import LANE_COUNT, LaneArray
from bayesunmix.inference.simd.compilation import jit_kernel
from bayesunmix.inference.simd.elementary import log
from bayesunmix.inference.simd.memory import allocate_lanes, load_lanes, store_lanes
from bayesunmix.inference.simd.vector import maximum, where

# Rows of the workspace for the fractions. The row after each holds the same for their logarithms.
_CURRENT_DRAW = 0
_FIRST_DRAW = 2
_DEVIATION_SUM = 4


@jit_kernel
def compute_section_moments(
    draws: Float32Array, first_pixel: int, zero_replacement: float, mean: LaneArray, scatter: LaneArray
) -> None:
    """Fill `mean` (2, class, block, lane) and `scatter` (2, class, class, block, lane).

    `draws` (draw, pixel, class) is read from `first_pixel` on. The first axis of the outputs is the
    fractions, then their logarithms, for which zeros become `zero_replacement`. Sums are taken about
    the first draw, so that a narrow posterior does not lose its precision in float32.
    """
    draw_count, pixel_count, class_count = draws.shape
    work = allocate_lanes(6, class_count)
    products = allocate_lanes(2 * class_count, class_count)
    for block in range(mean.shape[2]):
        work[:] = 0
        products[:] = 0
        block_start = first_pixel + block * LANE_COUNT
        for draw in range(draw_count):
            for lane in range(LANE_COUNT):
                pixel = min(block_start + lane, pixel_count - 1)
                for k in range(class_count):
                    work[_CURRENT_DRAW, k, lane] = draws[draw, pixel, k]
            for k in range(class_count):
                fraction = load_lanes(work, (_CURRENT_DRAW, k))
                positive = where(fraction > 0.0, maximum(fraction, 1e-30), zero_replacement)
                store_lanes(work, (_CURRENT_DRAW + 1, k), log(positive))
            for transform in range(2):
                current_row = _CURRENT_DRAW + transform
                first_row = _FIRST_DRAW + transform
                sum_row = _DEVIATION_SUM + transform
                for i in range(class_count):
                    if draw == 0:
                        store_lanes(work, (first_row, i), load_lanes(work, (current_row, i)))
                    deviation = load_lanes(work, (current_row, i)) - load_lanes(work, (first_row, i))
                    store_lanes(work, (current_row, i), deviation)
                    store_lanes(work, (sum_row, i), load_lanes(work, (sum_row, i)) + deviation)
                    for j in range(i + 1):
                        index = transform * class_count + i, j
                        total = load_lanes(products, index) + deviation * load_lanes(work, (current_row, j))
                        store_lanes(products, index, total)
        for transform in range(2):
            sum_row = _DEVIATION_SUM + transform
            for i in range(class_count):
                mean_deviation = load_lanes(work, (sum_row, i)) / draw_count
                first_value = load_lanes(work, (_FIRST_DRAW + transform, i))
                store_lanes(mean, (transform, i, block), first_value + mean_deviation)
                for j in range(i + 1):
                    product = load_lanes(products, (transform * class_count + i, j))
                    centred = product - mean_deviation * load_lanes(work, (sum_row, j))
                    store_lanes(scatter, (transform, i, j, block), centred)
                    store_lanes(scatter, (transform, j, i, block), centred)
