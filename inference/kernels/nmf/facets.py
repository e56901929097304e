"""A reparameterisation of the pixels' weights that keeps them feasible while all facets of the simplex move.

A pixel's weights u correspond to an unconstrained free point p by u = p + C m(u). C is the covariance of
their least-squares estimate, and m is the gradient of a soft barrier at each facet. Far from the facets u
equals p, and u never crosses a facet. The free points are fixed in spectral space while the simplex moves.

For a barrier of thickness k on a weight of variance t, the *depth* z gives
u = k softplus(z) and m = (k / t) softplus(-z).
"""

import math
from typing import NamedTuple

import numpy as np

from bayesunmix.core.types import Float32Array, FloatArray, Vector
from bayesunmix.inference.simd.blocks import BLOCKS_PER_GROUP, LaneArray, Lanes
from bayesunmix.inference.simd.compilation import device_function, inline_function, jit_kernel
from bayesunmix.inference.simd.elementary import exp, log, log1p, sqrt
from bayesunmix.inference.simd.memory import allocate_lanes, load_lanes, store_lanes, sum_lanes
from bayesunmix.inference.simd.vector import (
    MIN_POSITIVE,
    absolute,
    broadcast_scalar,
    compute_pixel_mask,
    maximum,
    minimum,
    where,
)

MAX_NEWTON_ITERATIONS = 12
DEPTH_TOLERANCE = 0.01  # of Newton's method; the density corrects the remaining error to first order
MAX_BARRIER_DEPTH = 12.0  # at a greater depth the barrier is negligible
# Rows of the workspace. _SIGMOID is sigmoid(z), and _COUPLING is sqrt(sigmoid(-z) / t).
_WEIGHT, _BARRIER, _SIGMOID, _COUPLING, _POINT, _OFFSET, _STEP, _BUFFER, _ADJOINT = range(9)
_WORKSPACE_ROW_COUNT = 9


class SoftBarriers(NamedTuple):
    """The barrier at each endmember's facet."""

    thickness: Float32Array  # (endmember,): k
    variance: Float32Array  # (endmember,): t


@inline_function
def _multiply_row(matrix: Float32Array, i: int, vectors: LaneArray, row: int) -> Lanes:
    """Return element `i` of the product of `matrix` and `vectors[row]`."""
    total = broadcast_scalar(0)
    for j in range(len(matrix)):
        total += matrix[i, j] * load_lanes(vectors, (row, j))
    return total


@device_function
def _evaluate_barriers(depths: LaneArray, block: int, barriers: SoftBarriers, work: LaneArray) -> None:
    """Fill the weight, barrier, sigmoid and coupling rows of `work` from `depths[block]`."""
    for k in range(depths.shape[1]):
        depth = load_lanes(depths, (block, k))
        decay = exp(0.0 - minimum(absolute(depth), 30.0))
        softplus = log1p(decay)  # of -|z|
        sigmoid = 1.0 / (1.0 + decay)  # of |z|
        thickness = barriers.thickness[k]
        variance = barriers.variance[k]
        store_lanes(work, (_WEIGHT, k), thickness * (softplus + maximum(depth, 0.0)))
        store_lanes(work, (_BARRIER, k), thickness / variance * (softplus - minimum(depth, 0.0)))
        store_lanes(work, (_SIGMOID, k), where(depth > 0.0, sigmoid, decay * sigmoid))
        store_lanes(work, (_COUPLING, k), sqrt(where(depth > 0.0, decay * sigmoid, sigmoid) * (1 / variance)))


@device_function
def _factor_jacobian(covariance: Float32Array, work: LaneArray, cholesky: LaneArray) -> Lanes:
    """Factor diag(sigmoid) + diag(coupling) C diag(coupling), and return its log determinant.

    The lower factor is written to `cholesky`, with its diagonal inverted.
    """
    size = len(cholesky)
    log_determinant = broadcast_scalar(0)
    pivot_product = broadcast_scalar(1)
    for j in range(size):
        coupling = load_lanes(work, (_COUPLING, j))
        inverse_pivot = broadcast_scalar(0)
        for i in range(j, size):
            value = covariance[i, j] * coupling * load_lanes(work, (_COUPLING, i))
            for k in range(j):
                value -= load_lanes(cholesky, (i, k)) * load_lanes(cholesky, (j, k))
            if i == j:
                value = maximum(value + load_lanes(work, (_SIGMOID, j)), 1e-7)
                inverse_pivot = 1.0 / sqrt(value)
                pivot_product *= value
            store_lanes(cholesky, (i, j), inverse_pivot if i == j else value * inverse_pivot)
        if j % 4 == 3 or j == size - 1:  # a product of more than 4 pivots could underflow
            log_determinant += log(pivot_product)
            pivot_product = broadcast_scalar(1)
    return log_determinant


@device_function
def _solve_in_place(cholesky: LaneArray, work: LaneArray, row: int) -> None:
    """Multiply `work[row]` by the inverse of the matrix that `_factor_jacobian` factored."""
    size = len(cholesky)
    for i in range(size):
        value = load_lanes(work, (row, i))
        for k in range(i):
            value -= load_lanes(cholesky, (i, k)) * load_lanes(work, (row, k))
        store_lanes(work, (row, i), value * load_lanes(cholesky, (i, i)))
    for i in range(size - 1, -1, -1):
        value = load_lanes(work, (row, i))
        for k in range(i + 1, size):
            value -= load_lanes(cholesky, (k, i)) * load_lanes(work, (row, k))
        store_lanes(work, (row, i), value * load_lanes(cholesky, (i, i)))


@device_function
def _fill_inverse(cholesky: LaneArray, inverse: LaneArray) -> None:
    """Fill the lower triangle of the factored matrix's `inverse`, by Takahashi's recursion."""
    size = len(cholesky)
    for j in range(size - 1, -1, -1):
        inverse_pivot = load_lanes(cholesky, (j, j))
        for i in range(size - 1, j - 1, -1):
            value = inverse_pivot if i == j else broadcast_scalar(0)
            for k in range(j + 1, size):
                value -= load_lanes(cholesky, (k, j)) * load_lanes(inverse, (max(i, k), min(i, k)))
            store_lanes(inverse, (i, j), value * inverse_pivot)


@device_function
def _solve_depths(
    depths: LaneArray,
    block: int,
    covariance: Float32Array,
    barriers: SoftBarriers,
    work: LaneArray,
    cholesky: LaneArray,
) -> Lanes:
    """Solve for `depths[block]` at the free points in `work`, by Newton's method.

    Returns the log determinant of the Jacobian before the last step, or NaN if any lane does not converge.
    """
    for _ in range(MAX_NEWTON_ITERATIONS):
        _evaluate_barriers(depths, block, barriers, work)
        log_determinant = _factor_jacobian(covariance, work, cholesky)
        unconverged_count = broadcast_scalar(0)
        for k in range(len(cholesky)):
            residual = load_lanes(work, (_POINT, k)) + _multiply_row(covariance, k, work, _BARRIER)
            residual -= load_lanes(work, (_WEIGHT, k))
            store_lanes(work, (_STEP, k), residual * load_lanes(work, (_COUPLING, k)))
        _solve_in_place(cholesky, work, _STEP)
        for k in range(len(cholesky)):
            step = load_lanes(work, (_STEP, k)) / (barriers.thickness[k] * load_lanes(work, (_COUPLING, k)))
            depth = load_lanes(depths, (block, k))
            store_lanes(work, (_STEP, k), step)
            store_lanes(depths, (block, k), depth + step)
            is_converged = (absolute(step) < DEPTH_TOLERANCE) | (
                minimum(depth, depth + step) > MAX_BARRIER_DEPTH
            )
            unconverged_count += where(is_converged, broadcast_scalar(0), 1)
        if sum_lanes(unconverged_count, work[_BUFFER:]) == 0:
            return log_determinant
    return broadcast_scalar(np.nan)


@jit_kernel
def fill_free_points(
    start: int,
    stop: int,
    weights: LaneArray,
    gradients: LaneArray,
    covariance: Float32Array,
    barriers: SoftBarriers,
    free_state: LaneArray,
) -> None:
    """Fill `free_state` (3, block, endmember, lane) from `weights`, for blocks `start` to `stop`.

    Its first axis is the free points, their offsets from the least-squares estimates, and the depths.
    """
    work = allocate_lanes(_WORKSPACE_ROW_COUNT, weights.shape[1])
    depths = free_state[2]
    for block in range(start, stop):
        for k in range(weights.shape[1]):  # the inverse softplus, with a series where 1 - exp(-x) cancels
            scaled = load_lanes(weights, (block, k)) * (1 / barriers.thickness[k])
            series = scaled * (1.0 - scaled * (0.5 - scaled * (1 / 6)))
            depth = scaled + log(where(scaled < 0.02, series, 1.0 - exp(0.0 - scaled)))
            store_lanes(depths, (block, k), depth)
        _evaluate_barriers(depths, block, barriers, work)
        for k in range(weights.shape[1]):
            displacement = _multiply_row(covariance, k, work, _BARRIER)
            store_lanes(free_state, (0, block, k), load_lanes(weights, (block, k)) - displacement)
            offset = 0.0 - displacement - _multiply_row(covariance, k, gradients, block)
            store_lanes(free_state, (1, block, k), offset)


@device_function
def _compute_block_density(
    log_determinant: Lanes,
    covariance: Float32Array,
    barriers: SoftBarriers,
    brightness_precision: float,
    inverse: LaneArray,
    work: LaneArray,
) -> Lanes:
    """Return the log density of the free points after `_solve_depths`, and prepare `work` for its gradient.

    The offset row becomes that of the weights, and the adjoint row the right-hand side of its equation.
    """
    endmember_count = len(covariance)
    log_density = 0.0 - log_determinant
    brightness_derivative = broadcast_scalar(0)
    if brightness_precision > 0:
        brightness = broadcast_scalar(0)
        for k in range(endmember_count):
            brightness += load_lanes(work, (_WEIGHT, k))
        log_brightness = log(brightness)
        log_density -= log_brightness * (0.5 * brightness_precision * log_brightness + endmember_count)
        brightness_derivative = (0.0 - brightness_precision * log_brightness - endmember_count) / brightness
    for k in range(endmember_count):
        barrier = load_lanes(work, (_BARRIER, k))
        coupling = load_lanes(work, (_COUPLING, k))
        thickness = barriers.thickness[k]
        displacement = _multiply_row(covariance, k, work, _BARRIER)
        offset = load_lanes(work, (_OFFSET, k))
        depth_derivative = 1.0 + thickness * coupling * coupling * (offset + displacement)
        depth_derivative += load_lanes(work, (_SIGMOID, k)) * (
            thickness * brightness_derivative - load_lanes(inverse, (k, k))
        )
        log_density += depth_derivative * load_lanes(work, (_STEP, k))
        log_density -= barrier * (offset + 0.5 * displacement + barriers.variance[k] / thickness)
        store_lanes(work, (_OFFSET, k), offset + displacement)
        store_lanes(work, (_ADJOINT, k), depth_derivative / (thickness * coupling))
    return log_density


@device_function
def _accumulate_gradient(
    is_pixel: Lanes,
    covariance: Float32Array,
    cholesky: LaneArray,
    inverse: LaneArray,
    work: LaneArray,
    direct_sums: LaneArray,
    symmetric_sums: LaneArray,
) -> None:
    """Add one block's gradient terms A to `direct_sums`, and the lower triangle of S to `symmetric_sums`."""
    endmember_count = len(covariance)
    _solve_in_place(cholesky, work, _ADJOINT)
    for k in range(endmember_count):
        store_lanes(work, (_COUPLING, k), where(is_pixel, load_lanes(work, (_COUPLING, k)), 0))
        store_lanes(work, (_BARRIER, k), where(is_pixel, load_lanes(work, (_BARRIER, k)), 0))
        store_lanes(work, (_ADJOINT, k), load_lanes(work, (_ADJOINT, k)) * load_lanes(work, (_COUPLING, k)))
    for j in range(endmember_count):
        weight = load_lanes(work, (_WEIGHT, j))
        coupling = load_lanes(work, (_COUPLING, j))
        adjoint_offset = _multiply_row(covariance, j, work, _ADJOINT) - load_lanes(work, (_OFFSET, j))
        for i in range(endmember_count):
            term = load_lanes(work, (_ADJOINT, i)) * weight + load_lanes(work, (_BARRIER, i)) * adjoint_offset
            store_lanes(direct_sums, (i, j), load_lanes(direct_sums, (i, j)) + term)
        for i in range(j, endmember_count):
            term = coupling * load_lanes(work, (_COUPLING, i)) * load_lanes(inverse, (i, j))
            store_lanes(symmetric_sums, (i, j), load_lanes(symmetric_sums, (i, j)) + term)


@jit_kernel
def evaluate_free_points(
    start: int,
    stop: int,
    free_state: LaneArray,
    pixel_count: int,
    total_change: Float32Array,
    recent_change: Float32Array,
    covariance: Float32Array,
    barriers: SoftBarriers,
    brightness_precision: float,
    log_densities: Vector,
    gradient_terms: FloatArray,
) -> None:
    """Evaluate the log density of the free points under the map I + `total_change` from old to new weights.

    `recent_change` is the part of that change since the depths were last solved for, and gives the initial
    guess of Newton's method. For the groups that begin in blocks `start` to `stop`, `log_densities`
    (group,) receives the sums, and `gradient_terms` (group, 2, endmember, endmember) the terms A and S of
    the gradient A - 2 S C by a further change of the map.
    """
    points = free_state[0]
    offsets = free_state[1]
    depths = free_state[2]
    endmember_count = len(total_change)
    work = allocate_lanes(_WORKSPACE_ROW_COUNT, endmember_count)
    cholesky = allocate_lanes(endmember_count, endmember_count)
    inverse = allocate_lanes(endmember_count, endmember_count)
    direct_sums = allocate_lanes(endmember_count, endmember_count)
    symmetric_sums = allocate_lanes(endmember_count, endmember_count)
    for group in range(math.ceil(start / BLOCKS_PER_GROUP), math.ceil(stop / BLOCKS_PER_GROUP)):
        total = broadcast_scalar(0)
        direct_sums[:] = 0
        symmetric_sums[:] = 0
        for block in range(group * BLOCKS_PER_GROUP, min((group + 1) * BLOCKS_PER_GROUP, len(points))):
            is_pixel = compute_pixel_mask(block, pixel_count)
            for k in range(endmember_count):
                point = load_lanes(points, (block, k)) + _multiply_row(total_change, k, points, block)
                store_lanes(work, (_POINT, k), point)
                offset = load_lanes(offsets, (block, k)) + _multiply_row(total_change, k, offsets, block)
                store_lanes(work, (_OFFSET, k), offset)
                depth_change = _multiply_row(recent_change, k, points, block) * (1 / barriers.thickness[k])
                store_lanes(depths, (block, k), load_lanes(depths, (block, k)) + depth_change)
            log_determinant = _solve_depths(depths, block, covariance, barriers, work, cholesky)
            _fill_inverse(cholesky, inverse)
            log_density = _compute_block_density(
                log_determinant, covariance, barriers, brightness_precision, inverse, work
            )
            total += where(is_pixel, log_density, 0)
            _accumulate_gradient(is_pixel, covariance, cholesky, inverse, work, direct_sums, symmetric_sums)
        log_densities[group] = sum_lanes(total, work)
        for i in range(endmember_count):
            for j in range(endmember_count):
                gradient_terms[group, 0, i, j] = direct_sums[i, j].sum()
                gradient_terms[group, 1, i, j] = symmetric_sums[max(i, j), min(i, j)].sum()


@jit_kernel
def recover_weights(
    start: int, stop: int, depths: LaneArray, barriers: SoftBarriers, weights: LaneArray
) -> None:
    """Fill `weights` from `depths`, both (block, endmember, lane), for blocks `start` to `stop`."""
    work = allocate_lanes(_WORKSPACE_ROW_COUNT, weights.shape[1])
    for block in range(start, stop):
        _evaluate_barriers(depths, block, barriers, work)
        for k in range(weights.shape[1]):
            store_lanes(weights, (block, k), maximum(load_lanes(work, (_WEIGHT, k)), MIN_POSITIVE))
