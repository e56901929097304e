"""NMF's updates along lines, on which a pixel's weights have a truncated normal conditional.

A pixel's log likelihood is quadratic in its `weights` (block, endmember, lane). It has the `gradients` at
those weights, and a `precision` that is common to all pixels. Every update keeps the three consistent.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesunmix.core.types import IndexArray, Matrix, Vector
from bayesunmix.inference.kernels.nmf.endmembers import SpectralPrior, compute_log_spectral_prior
from bayesunmix.inference.simd.blocks import LaneArray, Lanes
from bayesunmix.inference.simd.compilation import device_function, inline_function, jit_kernel
from bayesunmix.inference.simd.elementary import log, sqrt
from bayesunmix.inference.simd.memory import allocate_lanes, load_lanes, store_lanes, sum_lanes
from bayesunmix.inference.simd.normal import compute_log_interval_mass, compute_truncated_quantile
from bayesunmix.inference.simd.uniform import draw_uniform_pair
from bayesunmix.inference.simd.vector import (
    MIN_POSITIVE,
    broadcast_scalar,
    compute_pixel_mask,
    maximum,
    minimum,
    where,
)

MIN_LINE_PRECISION = 1e-6  # applies along the edge between two identical endmembers
MAX_LINE_LENGTH = 100.0  # applies in a direction in which no weight reaches 0
MAX_SLICE_ITERATIONS = 40
# Items of a pixel's standardised interval on an edge.
_LOWER, _WIDTH, _LOG_MASS = range(3)


class EndmemberState(NamedTuple):
    """The endmembers, and the matrices that change when they move within their span."""

    spectra: Matrix  # (endmember, band)
    gram: Matrix  # (endmember, endmember), as are the others
    precision: Matrix  # of a pixel's weights
    # Sums over the pixels whose weights are fixed: the outer product of the gradient at zero weights with
    # the weights, and that of the weights with themselves.
    fixed_cross_products: Matrix
    fixed_moments: Matrix


@inline_function
def compute_brightness_correction(brightness: Lanes, precision: float, endmember_count: int) -> Lanes:
    """Return the log prior of weights that sum to `brightness`, minus that of its normal approximation."""
    log_brightness = log(brightness)
    squares = (brightness - 1.0) * (brightness - 1.0) - log_brightness * log_brightness
    return 0.5 * precision * squares - endmember_count * log_brightness


@jit_kernel
def redraw_weights(
    start: int,
    stop: int,
    weights: LaneArray,
    gradients: LaneArray,
    directions: Matrix,
    precision: Matrix,
    keys: NDArray[np.uint64],
    brightness_precision: float,
    measurements: LaneArray,
) -> None:
    """Redraw the `weights` of blocks `start` to `stop` along each of the `directions` (line, endmember).

    `keys` (line,) seed the draws. `measurements` (2, block, endmember, lane) holds the precisions and the
    values of measured weights, or is empty.
    """
    endmember_count = weights.shape[1]
    gradient_changes = directions @ precision
    line_precisions = np.maximum((gradient_changes * directions).sum(1), MIN_LINE_PRECISION)
    brightness_rates = directions.sum(1)
    for block in range(start, stop):
        for line in range(len(directions)):
            direction = directions[line]
            brightness_rate = brightness_rates[line]
            max_backward = broadcast_scalar(MAX_LINE_LENGTH)
            max_forward = broadcast_scalar(MAX_LINE_LENGTH)
            derivative = broadcast_scalar(0)
            line_precision = broadcast_scalar(line_precisions[line])
            brightness = broadcast_scalar(0)
            for k in range(endmember_count):
                weight = load_lanes(weights, (block, k))
                brightness += weight
                if direction[k] == 0:
                    continue
                derivative += direction[k] * load_lanes(gradients, (block, k))
                if direction[k] > 0:
                    max_backward = minimum(weight * (1 / direction[k]), max_backward)
                else:
                    max_forward = minimum(weight * (-1 / direction[k]), max_forward)
                if measurements.size > 0:
                    scaled_precision = direction[k] * load_lanes(measurements, (0, block, k))
                    derivative += scaled_precision * (load_lanes(measurements, (1, block, k)) - weight)
                    line_precision += scaled_precision * direction[k]
            changes_brightness = brightness_precision > 0 and abs(brightness_rate) > 1e-9
            if changes_brightness:
                derivative += brightness_precision * brightness_rate * (1.0 - brightness)
                line_precision += brightness_precision * brightness_rate * brightness_rate

            inverse_sd = sqrt(line_precision)
            proposal_uniform, acceptance_uniform = draw_uniform_pair(keys[line], block)
            lower = 0.0 - max_backward * inverse_sd - derivative / inverse_sd
            length = max_backward + max_forward
            step = (
                compute_truncated_quantile(lower, length * inverse_sd, proposal_uniform) * length
                - max_backward
            )
            if changes_brightness:  # a Metropolis test corrects the normal approximation to its prior
                new_brightness = maximum(brightness + brightness_rate * step, MIN_POSITIVE)
                log_ratio = compute_brightness_correction(
                    new_brightness, brightness_precision, endmember_count
                )
                log_uniform = log(acceptance_uniform)
                log_ratio -= compute_brightness_correction(brightness, brightness_precision, endmember_count)
                step = where(log_uniform < log_ratio, step, 0)
            for k in range(endmember_count):
                weight = load_lanes(weights, (block, k)) + direction[k] * step
                store_lanes(weights, (block, k), maximum(weight, MIN_POSITIVE))
                gradient = load_lanes(gradients, (block, k)) - gradient_changes[line, k] * step
                store_lanes(gradients, (block, k), gradient)


@device_function
def _stretch_row(matrix: Matrix, j: int, k: int, stretch: float) -> None:
    """Scale the difference between rows `k` and `j` of `matrix` by `stretch`, by moving row `k`."""
    origin = matrix[j]
    row = matrix[k]
    for i in range(len(row)):
        row[i] += (stretch - 1) * (row[i] - origin[i])


@device_function
def _stretch_row_and_column(matrix: Matrix, j: int, k: int, stretch: float) -> None:
    """Apply `_stretch_row` to both axes of a symmetric `matrix`."""
    _stretch_row(matrix, j, k, stretch)
    for i in range(len(matrix)):
        matrix[i, k] += (stretch - 1) * (matrix[i, k] - matrix[i, j])


@device_function
def _is_above_floor(spectra: Matrix, j: int, k: int, stretch: float, floor: float) -> bool:
    """Return whether spectrum `k` stays at or above `floor` when its edge from `j` is scaled by `stretch`."""
    if floor == -np.inf:
        return True
    origin = spectra[j]
    row = spectra[k]
    violation_count = 0  # a count without an early exit lets LLVM vectorise the loop
    for i in range(len(row)):
        if row[i] + (stretch - 1) * (row[i] - origin[i]) < floor:
            violation_count += 1
    return violation_count == 0


@device_function
def _fill_edge_intervals(
    weights: LaneArray, gradients: LaneArray, j: int, k: int, edge_length: float, intervals: LaneArray
) -> None:
    """Fill `intervals` (block, 3, lane) with each pixel's standardised interval on the edge (j, k)."""
    for block in range(len(weights)):
        lower = (load_lanes(gradients, (block, j)) - load_lanes(gradients, (block, k))) * (1 / edge_length)
        lower -= edge_length * load_lanes(weights, (block, k))
        width = edge_length * (load_lanes(weights, (block, j)) + load_lanes(weights, (block, k)))
        store_lanes(intervals, (block, _LOWER), lower)
        store_lanes(intervals, (block, _WIDTH), width)
        store_lanes(intervals, (block, _LOG_MASS), compute_log_interval_mass(lower, width))


@device_function
def _compute_log_mass_ratio(
    intervals: LaneArray, stretch: float, pixel_count: int, buffer: LaneArray
) -> float:
    """Return the log likelihood ratio of `stretch`, with the pixels' positions on the edge integrated out."""
    total = broadcast_scalar(0)
    for block in range(len(intervals)):
        lower = load_lanes(intervals, (block, _LOWER))
        log_mass = compute_log_interval_mass(lower, stretch * load_lanes(intervals, (block, _WIDTH)))
        is_pixel = compute_pixel_mask(block, pixel_count)
        total += where(is_pixel, log_mass - load_lanes(intervals, (block, _LOG_MASS)), 0)
    return sum_lanes(total, buffer)


@device_function
def _redraw_on_edge(
    key: np.uint64,
    weights: LaneArray,
    gradients: LaneArray,
    intervals: LaneArray,
    gradient_change: Vector,
    j: int,
    k: int,
    stretch: float,
) -> None:
    """Redraw each pixel's weights `j` and `k` given their sum, after that edge is scaled by `stretch`."""
    for block in range(len(weights)):
        old_weight = load_lanes(weights, (block, k))
        total = old_weight + load_lanes(weights, (block, j))
        uniform, _ = draw_uniform_pair(key, block)
        lower = load_lanes(intervals, (block, _LOWER))
        width = stretch * load_lanes(intervals, (block, _WIDTH))
        new_weight = total * compute_truncated_quantile(lower, width, uniform)
        store_lanes(weights, (block, k), maximum(new_weight, MIN_POSITIVE))
        store_lanes(weights, (block, j), maximum(total - new_weight, MIN_POSITIVE))
        for i in range(len(gradient_change)):
            gradient = load_lanes(gradients, (block, i)) - gradient_change[i] * (
                stretch * new_weight - old_weight
            )
            store_lanes(gradients, (block, i), gradient)
        gradient = load_lanes(gradients, (block, k))
        gradient += (stretch - 1) * (gradient - load_lanes(gradients, (block, j)))
        store_lanes(gradients, (block, k), gradient)


@jit_kernel
def stretch_edges(
    rng: np.random.Generator,
    weights: LaneArray,
    gradients: LaneArray,
    pixel_count: int,
    state: EndmemberState,
    prior: SpectralPrior,
    edges: IndexArray,
    slice_widths: Matrix,
    adaptation_rate: float,
) -> None:
    """For each row (j, k) of `edges`, move endmember k along that edge and redraw the pixels' weights on it.

    The logarithm of the edge's scale factor is slice sampled. `slice_widths` (endmember, endmember) are the
    initial widths of the slices, and are adapted in place at `adaptation_rate`.
    """
    endmember_count, band_count = state.spectra.shape
    intervals = allocate_lanes(len(weights), 3)
    buffer = allocate_lanes(1, 1)
    gram = np.empty((endmember_count, endmember_count))
    work = np.empty((endmember_count, endmember_count))
    gradient_change = np.empty(endmember_count)
    keys = rng.integers(0, 2**63, len(edges)).astype(np.uint64)
    for edge in range(len(edges)):
        j = edges[edge, 0]
        k = edges[edge, 1]
        fixed_derivative = state.fixed_cross_products[k, k] - state.fixed_cross_products[j, k]
        for i in range(endmember_count):
            gradient_change[i] = state.precision[i, k] - state.precision[i, j]
            fixed_derivative -= gradient_change[i] * state.fixed_moments[i, k]
        edge_length = math.sqrt(max(gradient_change[k] - gradient_change[j], MIN_LINE_PRECISION))
        _fill_edge_intervals(weights, gradients, j, k, edge_length, intervals)

        slice_level = compute_log_spectral_prior(state.gram, prior, work) - rng.standard_exponential()
        lower = -slice_widths[j, k] * rng.random()
        upper = lower + slice_widths[j, k]
        stretch = 1.0
        for _ in range(MAX_SLICE_ITERATIONS):
            log_stretch = lower + (upper - lower) * rng.random()
            change = math.expm1(log_stretch)
            for row in range(endmember_count):
                for column in range(endmember_count):
                    gram[row, column] = state.gram[row, column]
            _stretch_row_and_column(gram, j, k, 1 + change)
            log_density = (
                compute_log_spectral_prior(gram, prior, work) + (band_count - pixel_count) * log_stretch
            )
            log_density += (
                change * fixed_derivative - 0.5 * (change * edge_length) ** 2 * state.fixed_moments[k, k]
            )
            log_density += _compute_log_mass_ratio(intervals, 1 + change, pixel_count, buffer)
            if log_density > slice_level and _is_above_floor(state.spectra, j, k, 1 + change, prior.floor):
                stretch = 1 + change
                break
            if log_stretch < 0:
                lower = log_stretch
            else:
                upper = log_stretch
        target_width = min(8 * abs(math.log(stretch)), 2.0)
        slice_widths[j, k] += adaptation_rate * (target_width - slice_widths[j, k])

        _redraw_on_edge(keys[edge], weights, gradients, intervals, gradient_change, j, k, stretch)
        _stretch_row(state.spectra, j, k, stretch)
        _stretch_row(state.fixed_cross_products, j, k, stretch)
        _stretch_row_and_column(state.gram, j, k, stretch)
        _stretch_row_and_column(state.precision, j, k, stretch)
