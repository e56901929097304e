"""The Cholesky factorisation of each pixel's covariance, in tiles of four rows and two columns.

A tile uses each loaded value several times, which keeps the factorisation from being bound by loads.
"""

import numpy as np

from bayesunmix.core.types import Float32Array
from bayesunmix.inference.simd.blocks import LANE_COUNT, LaneArray, Lanes
from bayesunmix.inference.simd.compilation import device_function, inline_function
from bayesunmix.inference.simd.elementary import log, sqrt
from bayesunmix.inference.simd.memory import (
    SLICE_LANE_COUNT,
    load_lanes,
    load_slice,
    store_lanes,
    store_slice,
)
from bayesunmix.inference.simd.vector import broadcast_scalar, maximum

type TileColumn = tuple[Lanes, Lanes, Lanes, Lanes]

PADDING_ROW_COUNT = 3  # a tile of four rows may extend this far beyond the last row


@device_function
def _mix_covariances(
    covariance: Float32Array, term_weights: LaneArray, work: LaneArray, accumulate: bool
) -> None:
    """Write the weighted sum of the `covariance` terms to `work`, or add it if `accumulate`.

    Only the lower triangle and the first superdiagonal are valid.
    """
    component_count, _, term_count = covariance.shape
    for i in range(component_count):
        for j in range(0, i + 1, 2):
            next_j = min(j + 1, component_count - 1)
            if accumulate:
                left = load_lanes(work, (i, j))
                right = load_lanes(work, (i, next_j))
            else:
                left = broadcast_scalar(0)
                right = broadcast_scalar(0)
            for k in range(term_count):  # unsigned indices skip the wraparound check
                weight = load_lanes(term_weights, (0, k))
                left += weight * covariance[np.uintp(i), np.uintp(j), np.uintp(k)]
                right += weight * covariance[np.uintp(i), np.uintp(next_j), np.uintp(k)]
            store_lanes(work, (i, j), left)
            store_lanes(work, (i, next_j), right)


@inline_function
def _load_column(work: LaneArray, i: int, j: int, lane: int) -> TileColumn:
    """Return rows `i` to `i + 3` of column `j`, for the slice that starts at `lane`."""
    return (
        load_slice(work, (i, j), lane),
        load_slice(work, (i + 1, j), lane),
        load_slice(work, (i + 2, j), lane),
        load_slice(work, (i + 3, j), lane),
    )


@inline_function
def _subtract_scaled(column: TileColumn, factor: Lanes, other: TileColumn) -> TileColumn:
    """Return `column` minus `factor` times `other`."""
    return (
        column[0] - factor * other[0],
        column[1] - factor * other[1],
        column[2] - factor * other[2],
        column[3] - factor * other[3],
    )


@inline_function
def _store_scaled_column(
    work: LaneArray, i: int, j: int, lane: int, column: TileColumn, factor: Lanes
) -> TileColumn:
    """Store `factor` times `column` where `_load_column` reads, and return that product."""
    scaled = column[0] * factor, column[1] * factor, column[2] * factor, column[3] * factor
    store_slice(work, (i, j), lane, scaled[0])
    store_slice(work, (i + 1, j), lane, scaled[1])
    store_slice(work, (i + 2, j), lane, scaled[2])
    store_slice(work, (i + 3, j), lane, scaled[3])
    return scaled


@inline_function
def _get_inverse_pivot(
    work: LaneArray, j: int, lane: int, is_diagonal_tile: bool, variance: Lanes, noise_variance: float
) -> Lanes:
    """Return the inverse of the factor's diagonal in column `j`. The diagonal tile computes it first."""
    if is_diagonal_tile:
        return 1.0 / sqrt(maximum(variance, 0.0) + noise_variance)
    return load_slice(work, (j, j), lane)


@device_function
def factor_and_whiten(
    covariance: Float32Array,
    noise_variance: float,
    term_weights: LaneArray,
    work: LaneArray,
    accumulate: bool,
) -> Lanes:
    """Factor the weighted sum of the `covariance` terms plus the noise, and return its log determinant.

    The lower factor is written to the first rows of `work` (row, component, lane), with its diagonal
    inverted. The remaining rows, except the last `PADDING_ROW_COUNT`, are whitened by it in place.
    If `accumulate`, the first rows of `work` hold a further term of the sum on entry.
    """
    component_count = len(covariance)
    log_determinant = broadcast_scalar(0)
    _mix_covariances(covariance, term_weights, work, accumulate)
    for lane in range(0, LANE_COUNT, SLICE_LANE_COUNT):
        for j in range(0, component_count, 2):
            has_next_column = j + 1 < component_count
            next_j = j + 1 if has_next_column else j
            for i in range(j, len(work) - PADDING_ROW_COUNT, 4):
                left = _load_column(work, i, j, lane)
                right = _load_column(work, i, next_j, lane)
                for k in range(j):
                    previous = _load_column(work, i, k, lane)
                    left = _subtract_scaled(left, load_slice(work, (j, k), lane), previous)
                    right = _subtract_scaled(right, load_slice(work, (j + 1, k), lane), previous)
                inverse_pivot = _get_inverse_pivot(work, j, lane, i == j, left[0], noise_variance)
                left = _store_scaled_column(work, i, j, lane, left, inverse_pivot)
                store_slice(work, (j, j), lane, inverse_pivot)
                if has_next_column:
                    right = _subtract_scaled(right, load_slice(work, (j + 1, j), lane), left)
                    inverse_pivot = _get_inverse_pivot(work, j + 1, lane, i == j, right[1], noise_variance)
                    _store_scaled_column(work, i, j + 1, lane, right, inverse_pivot)
                    store_slice(work, (j + 1, j + 1), lane, inverse_pivot)
    for j in range(0, component_count, 2):  # one logarithm per pair of pivots
        pivot = load_lanes(work, (j, j))
        next_pivot = load_lanes(work, (j + 1, j + 1)) if j + 1 < component_count else broadcast_scalar(1)
        log_determinant -= 2.0 * log(pivot * next_pivot)
    return log_determinant
