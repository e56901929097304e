"""A fast surrogate of each pixel's likelihood, whose covariance is fixed up to scale at an expansion point.

The exact likelihood needs a Cholesky factorisation for every new set of fractions. The surrogate needs a
few operations per class, and is exact if the classes' covariances are multiples of the identity.
"""

from typing import NamedTuple

import numpy as np

from bayesunmix.inference.fca.kernels.cholesky import PADDING_ROW_COUNT, factor_and_whiten
from bayesunmix.inference.fca.kernels.density import (
    FCALikelihood,
    allocate_term_weights,
    compute_student_log_density,
    integrate_brightness,
)
from bayesunmix.inference.simd.blocks import LANE_COUNT, LaneArray, Lanes
from bayesunmix.inference.simd.compilation import device_function, jit_kernel
from bayesunmix.inference.simd.elementary import log, sqrt
from bayesunmix.inference.simd.memory import allocate_lanes, copy_row, dot, load_lanes, store_lanes
from bayesunmix.inference.simd.vector import MIN_POSITIVE, broadcast_scalar, maximum, where

UNIFORM_PRECISION = 12.0  # of a uniform fraction; bounds the step size where the likelihood is flat
MIN_CONJUGATE_PRESENCE = 0.7  # only classes with a higher inclusion probability enter conjugate directions


class Surrogate(NamedTuple):
    """Each array is (block, ..., lane), in an orthonormal basis of the whitened class means."""

    means: LaneArray  # (class, class): upper triangular, with one column per class
    pixel: LaneArray  # (class + 1): the pixel's coordinates, then its squared distance from the span
    # (2, class + 1): of the squared fractions and of 1; for the overall, then the off-span variance
    variance_coefficients: LaneArray
    ranking: LaneArray  # (rank): the class indices, in order of decreasing abundance
    conjugate_directions: LaneArray  # (rank, class): uncorrelated under the posterior


def allocate_surrogate(block_count: int, class_count: int) -> Surrogate:
    """Return a zeroed `Surrogate` for `build_surrogates` to fill."""

    def allocate_array(*shape: int) -> LaneArray:
        return np.zeros((block_count, *shape, LANE_COUNT), np.float32)

    return Surrogate(
        means=allocate_array(class_count, class_count),
        pixel=allocate_array(class_count + 1),
        variance_coefficients=allocate_array(2, class_count + 1),
        ranking=allocate_array(class_count),
        conjugate_directions=allocate_array(class_count, class_count),
    )


@device_function
def mix_whitened_means(
    surrogate: Surrogate, block: int, weights: LaneArray, row: int, target: LaneArray, target_row: int
) -> None:
    """Set `target[target_row]` to the sum of the whitened means, weighted by `weights[row]`."""
    class_count = surrogate.means.shape[1]
    for i in range(class_count):
        total = broadcast_scalar(0)
        for k in range(i, class_count):
            total += load_lanes(surrogate.means, (block, i, k)) * load_lanes(weights, (row, k))
        store_lanes(target, (target_row, i), total)


@device_function
def evaluate_surrogate(
    likelihood: FCALikelihood, surrogate: Surrogate, block: int, state: LaneArray, row: int, work: LaneArray
) -> Lanes:
    """Return the surrogate's tempered log likelihood of the fractions `state[row]`."""
    class_count, component_count = likelihood.mean.shape
    variance = load_lanes(surrogate.variance_coefficients, (block, 0, class_count))
    off_span_variance = load_lanes(surrogate.variance_coefficients, (block, 1, class_count))
    mix_whitened_means(surrogate, block, state, row, work, 0)
    for k in range(class_count):
        fraction = load_lanes(state, (row, k))
        variance += fraction * fraction * load_lanes(surrogate.variance_coefficients, (block, 0, k))
        off_span_variance += fraction * fraction * load_lanes(surrogate.variance_coefficients, (block, 1, k))
        store_lanes(work, (1, k), load_lanes(surrogate.pixel, (block, k)) - load_lanes(work, (0, k)))
    determinant_ratio, squared_distance = integrate_brightness(likelihood, work, 0, 1.0 / variance)
    squared_distance += load_lanes(surrogate.pixel, (block, class_count)) / maximum(off_span_variance, 1e-6)
    log_determinant = component_count * log(variance) + log(determinant_ratio)
    return compute_student_log_density(likelihood, log_determinant, squared_distance)


@device_function
def compute_hessian_product(
    likelihood: FCALikelihood,
    surrogate: Surrogate,
    block: int,
    mixtures: LaneArray,
    left_row: int,
    right_row: int,
) -> Lanes:
    """Return the inner product of two rows from `mix_whitened_means`, with the brightness integrated out."""
    inner_product = broadcast_scalar(0)
    left_projection = broadcast_scalar(0)
    right_projection = broadcast_scalar(0)
    squared_norm = broadcast_scalar(0)
    for i in range(surrogate.means.shape[1]):
        pixel = load_lanes(surrogate.pixel, (block, i))
        left = load_lanes(mixtures, (left_row, i))
        right = load_lanes(mixtures, (right_row, i))
        inner_product += left * right
        left_projection += left * pixel
        right_projection += right * pixel
        squared_norm += pixel * pixel
    brightness_precision = 1.0 / likelihood.brightness_variance
    return inner_product - left_projection * right_projection / (squared_norm + brightness_precision)


@device_function
def fill_transfer_direction(
    surrogate: Surrogate, block: int, receiver_rank: int, donor_rank: int, target: LaneArray, target_row: int
) -> None:
    """Set `target[target_row]` to +1 at the class of `receiver_rank`, -1 at that of `donor_rank`, else 0."""
    receiver = load_lanes(surrogate.ranking, (block, receiver_rank))
    donor = load_lanes(surrogate.ranking, (block, donor_rank))
    for k in range(target.shape[1]):
        store_lanes(target, (target_row, k), where(receiver == k, 1.0, where(donor == k, -1.0, 0.0)))


@device_function
def _subtract_scaled_row(work: LaneArray, row: int, factor: Lanes, other_row: int) -> None:
    """Subtract `factor` times `work[other_row]` from `work[row]`."""
    for i in range(work.shape[1]):
        store_lanes(work, (row, i), load_lanes(work, (row, i)) - factor * load_lanes(work, (other_row, i)))


@device_function
def _project_on_span(surrogate: Surrogate, block: int, work: LaneArray) -> None:
    """Orthonormalise the whitened means by Gram-Schmidt, and replace the pixel's row with its residual."""
    class_count = surrogate.means.shape[1]
    component_count = work.shape[1]
    pixel_row = component_count + class_count
    for k in range(class_count):
        row = component_count + k
        initial_squared_norm = dot(work, row, work, row, component_count)
        for j in range(k):
            projection = dot(work, row, work, component_count + j, component_count)
            _subtract_scaled_row(work, row, projection, component_count + j)
            store_lanes(surrogate.means, (block, j, k), projection)
        squared_norm = dot(work, row, work, row, component_count)
        store_lanes(surrogate.means, (block, k, k), sqrt(squared_norm))
        # With more classes than components, the remainder of a mean is rounding error.
        inverse_norm = where(squared_norm > 1e-10 * initial_squared_norm, 1.0 / sqrt(squared_norm), 0.0)
        for i in range(component_count):
            store_lanes(work, (row, i), load_lanes(work, (row, i)) * inverse_norm)
        projection = dot(work, pixel_row, work, row, component_count)
        _subtract_scaled_row(work, pixel_row, projection, row)
        store_lanes(surrogate.pixel, (block, k), projection)
    store_lanes(surrogate.pixel, (block, class_count), dot(work, pixel_row, work, pixel_row, component_count))


@device_function
def _fit_variance_coefficients(
    likelihood: FCALikelihood, surrogate: Surrogate, block: int, work: LaneArray
) -> None:
    """Match the gradients of the log determinant and of the off-span distance at the expansion point."""
    class_count, component_count = likelihood.mean.shape
    residual_row = component_count + class_count
    identity_row = residual_row + 1
    coefficients = surrogate.variance_coefficients
    squared_distance = load_lanes(surrogate.pixel, (block, class_count)) + MIN_POSITIVE
    for i in range(component_count):  # the factor is no longer needed, so row 0 holds C⁻¹ times the residual
        store_lanes(work, (0, i), dot(work, identity_row + i, work, residual_row, component_count))
    coefficients[block] = 0.0
    for i in range(component_count):
        for j in range(i + 1):
            multiplicity = 1.0 if i == j else 2.0
            precision = dot(work, identity_row + i, work, identity_row + j, component_count)
            overall = precision * (multiplicity / component_count)
            off_span = load_lanes(work, (0, i)) * load_lanes(work, (0, j)) * multiplicity / squared_distance
            for k in range(class_count + 1):
                entry = likelihood.covariance[j, i, k]
                if k == class_count and i == j:
                    entry += likelihood.noise_variance
                store_lanes(
                    coefficients, (block, 0, k), load_lanes(coefficients, (block, 0, k)) + overall * entry
                )
                store_lanes(
                    coefficients, (block, 1, k), load_lanes(coefficients, (block, 1, k)) + off_span * entry
                )


@device_function
def _rank_classes(surrogate: Surrogate, block: int, mean_squares: LaneArray) -> None:
    """Fill `surrogate.ranking[block]` in order of decreasing `mean_squares[0]`. Ties go by class index."""
    ranking = surrogate.ranking
    class_count = ranking.shape[1]
    for k in range(class_count):
        value = load_lanes(mean_squares, (0, k))
        class_rank = broadcast_scalar(0)
        for j in range(class_count):
            other = load_lanes(mean_squares, (0, j))
            is_ranked_higher = other >= value if j < k else other > value
            class_rank += where(is_ranked_higher, 1.0, 0.0)
        for rank in range(class_count):
            store_lanes(
                ranking, (block, rank), where(class_rank == rank, k, load_lanes(ranking, (block, rank)))
            )


@device_function
def _fill_conjugate_directions(
    likelihood: FCALikelihood, surrogate: Surrogate, block: int, presence: LaneArray, mixtures: LaneArray
) -> None:
    """Find the direction of least curvature in which each class gains from higher-ranked, present classes."""
    class_count = len(likelihood.mean)
    directions = surrogate.conjugate_directions[block]
    for rank in range(1, class_count):
        fill_transfer_direction(surrogate, block, rank, 0, directions, rank)
        mix_whitened_means(surrogate, block, directions, rank, mixtures, rank)
        for higher_rank in range(1, rank):
            inclusion_probability = broadcast_scalar(0)
            for k in range(class_count):
                has_rank = load_lanes(surrogate.ranking, (block, higher_rank)) == k
                inclusion_probability += where(has_rank, load_lanes(presence, (block, k)), 0.0)
            diagonal = compute_hessian_product(
                likelihood, surrogate, block, mixtures, higher_rank, higher_rank
            )
            diagonal = maximum(diagonal, 0.0)
            cross_term = compute_hessian_product(likelihood, surrogate, block, mixtures, rank, higher_rank)
            is_included = inclusion_probability > MIN_CONJUGATE_PRESENCE
            factor = where(is_included, cross_term / (diagonal + UNIFORM_PRECISION), 0.0)
            _subtract_scaled_row(directions, rank, factor, higher_rank)
            _subtract_scaled_row(mixtures, rank, factor, higher_rank)


@jit_kernel
def build_surrogates(
    start: int,
    stop: int,
    likelihood: FCALikelihood,
    scores: LaneArray,
    mean_squares: LaneArray,
    presence: LaneArray,
    surrogate: Surrogate,
) -> None:
    """Fill `surrogate` for blocks `start` to `stop`.

    The expansion point is given by the mean squared fractions `mean_squares` and the inclusion
    probabilities `presence`, both (block, class, lane).
    """
    class_count, component_count = likelihood.mean.shape
    term_weights = allocate_term_weights(class_count)
    mixtures = allocate_lanes(class_count, class_count)
    # The rows of `work` hold the Cholesky factor, the class means, the pixel and an identity matrix.
    pixel_row = component_count + class_count
    work = allocate_lanes(pixel_row + 1 + component_count + PADDING_ROW_COUNT, component_count)
    for block in range(start, stop):
        copy_row(mean_squares, block, term_weights, 0)
        copy_row(scores, block, work, pixel_row)
        for i in range(component_count):
            for k in range(class_count):
                store_lanes(work, (component_count + k, i), broadcast_scalar(likelihood.mean[k, i]))
            for j in range(component_count):
                store_lanes(work, (pixel_row + 1 + j, i), broadcast_scalar(1.0 if i == j else 0.0))
        factor_and_whiten(
            likelihood.covariance, likelihood.noise_variance, term_weights, work, np.bool_(False)
        )
        _project_on_span(surrogate, block, work)
        _fit_variance_coefficients(likelihood, surrogate, block, work)
        _rank_classes(surrogate, block, term_weights)
        _fill_conjugate_directions(likelihood, surrogate, block, presence, mixtures)
