"""FCA's likelihood of a pixel's scores given its fractions. Arrays of pixels are (block, item, lane)."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from bayesunmix.core.types import Float32Array, FloatArray, Matrix
from bayesunmix.inference.fca.kernels.cholesky import PADDING_ROW_COUNT, factor_and_whiten
from bayesunmix.inference.simd.blocks import LaneArray, Lanes
from bayesunmix.inference.simd.compilation import device_function, inline_function, jit_kernel
from bayesunmix.inference.simd.elementary import log
from bayesunmix.inference.simd.memory import (
    GATHER_COLUMN_COUNT,
    allocate_lanes,
    copy_row,
    gather_columns,
    gather_lanes,
    load_lanes,
    store_lanes,
)
from bayesunmix.inference.simd.vector import broadcast_scalar, maximum, where

# The weights (1, class + 1, lane) of the covariance terms, and the array for `factor_and_whiten`.
type LikelihoodWorkspace = tuple[LaneArray, LaneArray]

PADDING_LOG_WEIGHT = -1e4  # of the subclasses that pad every class to the same count


class PackedSubclasses(NamedTuple):
    """The means and covariances that replace those of a pixel's leading class. The arrays may be empty."""

    log_weight: Float32Array  # (class, subclass)
    terms: Float32Array  # (class * subclass, term): the mean, then the covariance
    term_indices: NDArray[np.uintp]  # (term, 2): each term's row and column in the workspace


class FCALikelihood(NamedTuple):
    """The parameters of FCA's tempered multivariate t likelihood."""

    mean: Float32Array  # (class, component)
    covariance: Float32Array  # (component, component, class + 1): the last term is the discrepancy
    noise_variance: np.float32
    brightness_variance: np.float32
    degrees_of_freedom: np.float32
    tempering_exponent: np.float32
    is_isotropic: bool  # every covariance is a multiple of the identity, and there is no discrepancy
    subclasses: PackedSubclasses


def pack_covariances(covariances: FloatArray, discrepancy: Matrix | float) -> Float32Array:
    """Return `FCALikelihood.covariance` from the classes' `covariances` (class, component, component)."""
    class_count, component_count, _ = covariances.shape
    packed = np.zeros((component_count, component_count, class_count + 1), np.float32)
    packed[:, :, :class_count] = covariances.transpose(1, 2, 0)
    packed[:, :, class_count] = discrepancy
    return packed


@cache
def _compute_term_indices(component_count: int) -> NDArray[np.uintp]:
    """Return `PackedSubclasses.term_indices`, with each section padded to a multiple of the gather width.

    The mean is in the row below the factor. `factor_and_whiten` reads the covariance's lower triangle and
    its first superdiagonal.
    """
    mean_indices = np.c_[np.full(component_count, component_count), np.arange(component_count)]
    covariance_indices = np.transpose(np.tril_indices(component_count, 1))
    sections = [
        np.pad(indices, ((0, -len(indices) % GATHER_COLUMN_COUNT), (0, 0)), "edge")
        for indices in (mean_indices, covariance_indices)
    ]
    return np.vstack(sections).astype(np.uintp)


def pack_subclasses(weights: Matrix, means: FloatArray, covariances: FloatArray) -> PackedSubclasses:
    """Convert the `weights`, `means` and `covariances`, each (class, subclass, ...), for the kernels."""
    term_indices = _compute_term_indices(means.shape[-1])
    stacked = np.concatenate([covariances, means[:, :, None]], axis=2)
    terms = stacked[:, :, term_indices[:, 0], term_indices[:, 1]]
    log_weight = np.log(weights, out=np.full(weights.shape, PADDING_LOG_WEIGHT), where=weights > 0)
    return PackedSubclasses(
        log_weight=log_weight.astype(np.float32),
        terms=np.ascontiguousarray(terms.reshape(-1, len(term_indices)), np.float32),
        term_indices=term_indices,
    )


NO_SUBCLASSES = pack_subclasses(np.empty((0, 0)), np.empty((0, 0, 1)), np.empty((0, 0, 1, 1)))


def unpack_subclasses(subclasses: PackedSubclasses, component_count: int) -> tuple[Matrix, FloatArray]:
    """Return the means and covariances of `subclasses`, with a first axis of class * subclass."""
    stacked = np.zeros((len(subclasses.terms), component_count + 1, component_count))
    stacked[:, subclasses.term_indices[:, 0], subclasses.term_indices[:, 1]] = subclasses.terms
    lower_triangles = stacked[:, :component_count]
    return stacked[:, component_count], np.tril(lower_triangles) + np.tril(lower_triangles, -1).mT


@device_function
def integrate_brightness(
    likelihood: FCALikelihood, work: LaneArray, row: int, precision: Lanes
) -> tuple[Lanes, Lanes]:
    """Integrate out the brightness, and return the determinant ratio and the squared Mahalanobis distance.

    `work[row]` is the whitened mixture and `work[row + 1]` its residual. The distance is computed as a
    sum of squares, because the usual difference of two large terms cancels in float32.
    """
    squared_norm = broadcast_scalar(0)
    inner_product = broadcast_scalar(0)
    for i in range(work.shape[1]):
        mixture = load_lanes(work, (row, i))
        squared_norm += mixture * mixture
        inner_product += mixture * load_lanes(work, (row + 1, i))
    determinant_ratio = 1.0 + likelihood.brightness_variance * precision * squared_norm
    gradient = precision * inner_product / determinant_ratio
    brightness_offset = likelihood.brightness_variance * gradient
    sum_of_squares = broadcast_scalar(0)
    for i in range(work.shape[1]):
        residual = load_lanes(work, (row + 1, i)) - brightness_offset * load_lanes(work, (row, i))
        sum_of_squares += residual * residual
    return determinant_ratio, precision * sum_of_squares + brightness_offset * gradient


@device_function
def compute_student_log_density(
    likelihood: FCALikelihood, log_determinant: Lanes, squared_distance: Lanes
) -> Lanes:
    """Return the tempered log density of a multivariate t, up to a constant."""
    exponent = likelihood.degrees_of_freedom + likelihood.mean.shape[1]
    factor = -0.5 * likelihood.tempering_exponent
    return factor * (log_determinant + exponent * log(1.0 + squared_distance / likelihood.degrees_of_freedom))


@njit
def allocate_term_weights(class_count: int) -> LaneArray:
    """Return lanes for the squared fractions, followed by the discrepancy's weight of 1."""
    weights = allocate_lanes(1, class_count + 1)
    weights[0, class_count] = 1.0
    return weights


@njit
def allocate_likelihood_workspace(likelihood: FCALikelihood) -> LikelihoodWorkspace:
    """Return a workspace with rows for the Cholesky factor, the mixture and its residual."""
    class_count, component_count = likelihood.mean.shape
    term_weights = allocate_term_weights(class_count)
    return term_weights, allocate_lanes(component_count + 2 + PADDING_ROW_COUNT, component_count)


@device_function
def find_leading_class(fractions: LaneArray, row: int) -> tuple[Lanes, Lanes]:
    """Return the first class with the largest fraction in `fractions[row]`, and that fraction."""
    leader = broadcast_scalar(0)
    largest = load_lanes(fractions, (row, 0))
    for k in range(1, fractions.shape[1]):
        fraction = load_lanes(fractions, (row, k))
        leader = where(fraction > largest, k, leader)
        largest = maximum(fraction, largest)
    return leader, largest


@inline_function
def _store_term(work: LaneArray, indices: NDArray[np.uintp], first: int, offset: int, value: Lanes) -> None:
    """Store `value` at the row and column `indices[first + offset]` of `work`."""
    term = np.uintp(first) + np.uintp(offset)  # unsigned, to skip the wraparound check
    store_lanes(work, (indices[term, 0], indices[term, 1]), value)


@device_function
def _load_subclass_terms(subclasses: PackedSubclasses, row: Lanes, fraction: Lanes, work: LaneArray) -> None:
    """Initialise the mixture and its covariance in `work` with each lane's `row` of `subclasses.terms`."""
    indices = subclasses.term_indices
    for first in range(0, len(indices), GATHER_COLUMN_COUNT):
        is_mean_term = first < work.shape[1]
        factor = fraction if is_mean_term else fraction * fraction
        terms = gather_columns(subclasses.terms, row, first)
        # Constant indices keep the tuple in registers.
        _store_term(work, indices, first, 0, factor * terms[0])
        _store_term(work, indices, first, 1, factor * terms[1])
        _store_term(work, indices, first, 2, factor * terms[2])
        _store_term(work, indices, first, 3, factor * terms[3])
        _store_term(work, indices, first, 4, factor * terms[4])
        _store_term(work, indices, first, 5, factor * terms[5])
        _store_term(work, indices, first, 6, factor * terms[6])
        _store_term(work, indices, first, 7, factor * terms[7])


@device_function
def _whiten_workspace(
    likelihood: FCALikelihood, scores: LaneArray, block: int, workspace: LikelihoodWorkspace, accumulate: bool
) -> tuple[Lanes, Lanes]:
    """Do the work of `whiten_residual` for the fractions in the term weights, which are squared in place.

    If `accumulate`, the workspace already holds a term of the mixture and of its covariance.
    """
    class_count, component_count = likelihood.mean.shape
    term_weights, work = workspace
    for i in range(component_count):
        mixture = load_lanes(work, (component_count, i)) if accumulate else broadcast_scalar(0)
        for k in range(class_count):
            mixture += load_lanes(term_weights, (0, k)) * likelihood.mean[k, i]
        store_lanes(work, (component_count, i), mixture)
        store_lanes(work, (component_count + 1, i), load_lanes(scores, (block, i)) - mixture)
    for k in range(class_count):
        fraction = load_lanes(term_weights, (0, k))
        store_lanes(term_weights, (0, k), fraction * fraction)
    if likelihood.is_isotropic:
        variance = broadcast_scalar(likelihood.noise_variance)
        for k in range(class_count):
            variance += load_lanes(term_weights, (0, k)) * likelihood.covariance[0, 0, k]
        return component_count * log(variance), 1.0 / variance
    log_determinant = factor_and_whiten(
        likelihood.covariance, likelihood.noise_variance, term_weights, work, accumulate
    )
    return log_determinant, broadcast_scalar(1)


@device_function
def whiten_residual(
    likelihood: FCALikelihood, scores: LaneArray, block: int, state: LaneArray, workspace: LikelihoodWorkspace
) -> tuple[Lanes, Lanes]:
    """Write the whitened mixture of the fractions `state[0]`, and its residual, below the workspace's factor.

    Returns the log determinant, and the scalar precision that remains to be applied to both rows.
    """
    copy_row(state, 0, workspace[0], 0)
    # A literal False would make Numba compile a second specialisation.
    return _whiten_workspace(likelihood, scores, block, workspace, np.bool_(False))


@device_function
def whiten_mixture(
    likelihood: FCALikelihood,
    scores: LaneArray,
    block: int,
    state: LaneArray,
    subclass: Lanes,
    workspace: LikelihoodWorkspace,
) -> tuple[Lanes, Lanes, Lanes]:
    """Apply `whiten_residual` with the leading class replaced by its `subclass`.

    Returns the results of `whiten_residual`, and the log weight of the subclass.
    """
    term_weights, work = workspace
    copy_row(state, 0, term_weights, 0)
    log_weight = broadcast_scalar(0)
    has_subclasses = len(likelihood.subclasses.terms) > 0
    if has_subclasses:
        leader, largest = find_leading_class(state, 0)
        row = leader * likelihood.subclasses.log_weight.shape[1] + subclass
        log_weight = gather_lanes(likelihood.subclasses.log_weight, row)
        _load_subclass_terms(likelihood.subclasses, row, largest, work)
        for k in range(len(likelihood.mean)):
            store_lanes(term_weights, (0, k), where(leader == k, 0.0, load_lanes(term_weights, (0, k))))
    log_determinant, precision = _whiten_workspace(likelihood, scores, block, workspace, has_subclasses)
    return log_determinant, precision, log_weight


@device_function
def compute_log_likelihood(
    likelihood: FCALikelihood,
    scores: LaneArray,
    block: int,
    state: LaneArray,
    subclass: Lanes,
    workspace: LikelihoodWorkspace,
) -> Lanes:
    """Return the tempered log likelihood of the fractions `state[0]`, plus the log weight of `subclass`."""
    log_determinant, precision, log_weight = whiten_mixture(
        likelihood, scores, block, state, subclass, workspace
    )
    mixture_row = likelihood.mean.shape[1]
    determinant_ratio, squared_distance = integrate_brightness(
        likelihood, workspace[1], mixture_row, precision
    )
    log_determinant += log(determinant_ratio)
    return compute_student_log_density(likelihood, log_determinant, squared_distance) + log_weight


@jit_kernel
def evaluate_log_likelihoods(
    start: int,
    stop: int,
    likelihood: FCALikelihood,
    scores: LaneArray,
    fractions: LaneArray,
    subclass: LaneArray,
    log_likelihoods: LaneArray,
) -> None:
    """Fill `log_likelihoods` (block, lane) by `compute_log_likelihood`, for blocks `start` to `stop`."""
    state = allocate_lanes(1, len(likelihood.mean))
    workspace = allocate_likelihood_workspace(likelihood)
    for block in range(start, stop):
        copy_row(fractions, block, state, 0)
        block_subclass = load_lanes(subclass, (block,))
        log_likelihood = compute_log_likelihood(likelihood, scores, block, state, block_subclass, workspace)
        store_lanes(log_likelihoods, (block,), log_likelihood)
