"""The likelihood of pixels as a function of their isometric log-ratios, and its gradient."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from bayesunmix.core.types import Float32Array, FloatArray
from bayesunmix.inference.simd.blocks import BLOCKS_PER_GROUP, LaneArray, Lanes
from bayesunmix.inference.simd.compilation import device_function, jit_kernel
from bayesunmix.inference.simd.elementary import exp, log
from bayesunmix.inference.simd.memory import allocate_lanes, load_lanes, store_lanes
from bayesunmix.inference.simd.vector import broadcast_scalar, maximum

MIN_LOG_FRACTION = -20.0  # the square of a smaller fraction would be subnormal, which is slow
# Rows of the workspace.
_FRACTION, _SQUARED_FRACTION, _CLASS_GRADIENT, _MIXTURE, _RESIDUAL, _PRECISION, _VARIANCE_GRADIENT = range(7)
_WORKSPACE_ROW_COUNT = 7


class MixingParameters(NamedTuple):
    """The parameters of the likelihood that `models.gp` declares.

    If `degrees_of_freedom` is 0, the likelihood is normal, and white noise is its only variance.
    """

    basis: Float32Array  # (class, ratio)
    mean: Float32Array  # (class, component)
    variances: Float32Array  # (class, component)
    discrepancy: Float32Array  # (component,): added to the noise variance, except in the white likelihood
    noise_variance: float
    brightness_variance: float
    degrees_of_freedom: float
    tempering_exponent: float


@njit
def allocate_mixing_workspace(mixing: MixingParameters) -> LaneArray:
    """Return a workspace for `evaluate_block`."""
    return allocate_lanes(_WORKSPACE_ROW_COUNT, max(mixing.mean.shape))


@device_function
def _fill_fractions(field: LaneArray, block: int, basis: Float32Array, work: LaneArray) -> None:
    """Write the inverse isometric log-ratio transform of `field[:, block]`, and its square, to `work`."""
    largest = broadcast_scalar(-np.inf)
    total = broadcast_scalar(0)
    for k in range(len(basis)):
        centred_log = broadcast_scalar(0)
        for j in range(basis.shape[1]):
            centred_log += basis[k, j] * load_lanes(field, (j, block))
        store_lanes(work, (_FRACTION, k), centred_log)
        largest = maximum(largest, centred_log)
    for k in range(len(basis)):
        log_fraction = maximum(MIN_LOG_FRACTION, load_lanes(work, (_FRACTION, k)) - largest)
        store_lanes(work, (_FRACTION, k), exp(log_fraction))
        total += load_lanes(work, (_FRACTION, k))
    inverse_total = 1.0 / total
    for k in range(len(basis)):
        fraction = load_lanes(work, (_FRACTION, k)) * inverse_total
        store_lanes(work, (_FRACTION, k), fraction)
        store_lanes(work, (_SQUARED_FRACTION, k), fraction * fraction)


@device_function
def _evaluate_white_noise(scores: LaneArray, block: int, mixing: MixingParameters, work: LaneArray) -> Lanes:
    """Return the white-noise log density. Its gradient by the mixture is written to the residual row."""
    sum_of_squares = broadcast_scalar(0)
    for i in range(scores.shape[1]):
        residual = load_lanes(scores, (block, i))
        for k in range(len(mixing.mean)):
            residual -= mixing.mean[k, i] * load_lanes(work, (_FRACTION, k))
        store_lanes(work, (_RESIDUAL, i), residual * (1 / mixing.noise_variance))
        sum_of_squares += residual * residual
    return sum_of_squares * (-0.5 / mixing.noise_variance)


@device_function
def _evaluate_student(
    scores: LaneArray,
    block: int,
    mixing: MixingParameters,
    work: LaneArray,
    needs_density: bool,
    needs_gradient: bool,
) -> Lanes:
    """Return the tempered t log density with class variability, which is valid only if `needs_density`.

    If `needs_gradient`, its gradient by the mixture is written to the residual row of `work`, and twice its
    gradient by the variances to the variance gradient row.
    """
    component_count = scores.shape[1]
    tempering_exponent = mixing.tempering_exponent
    degrees_of_freedom = mixing.degrees_of_freedom
    for i in range(component_count):
        mixture = broadcast_scalar(0)
        variance = broadcast_scalar(mixing.noise_variance + mixing.discrepancy[i])
        for k in range(len(mixing.mean)):
            mixture += mixing.mean[k, i] * load_lanes(work, (_FRACTION, k))
            variance += mixing.variances[k, i] * load_lanes(work, (_SQUARED_FRACTION, k))
        store_lanes(work, (_MIXTURE, i), mixture)
        store_lanes(work, (_PRECISION, i), 1.0 / variance)

    squared_norm = broadcast_scalar(0)
    inner_product = broadcast_scalar(0)
    for i in range(component_count):
        mixture = load_lanes(work, (_MIXTURE, i))
        weighted_mixture = mixture * load_lanes(work, (_PRECISION, i))
        squared_norm += weighted_mixture * mixture
        inner_product += weighted_mixture * (load_lanes(scores, (block, i)) - mixture)
    determinant_ratio = 1.0 + mixing.brightness_variance * squared_norm
    posterior_variance = mixing.brightness_variance / determinant_ratio  # of the brightness, given the pixel
    brightness_offset = posterior_variance * inner_product
    squared_distance = brightness_offset * brightness_offset * (1 / mixing.brightness_variance)
    for i in range(component_count):
        residual = load_lanes(scores, (block, i)) - (1.0 + brightness_offset) * load_lanes(
            work, (_MIXTURE, i)
        )
        store_lanes(work, (_RESIDUAL, i), residual * load_lanes(work, (_PRECISION, i)))
        squared_distance += residual * load_lanes(work, (_RESIDUAL, i))

    t_weight = (
        tempering_exponent * (degrees_of_freedom + component_count) / (degrees_of_freedom + squared_distance)
    )
    residual_factor = t_weight * (1.0 + brightness_offset)
    mixture_factor = tempering_exponent * posterior_variance
    if needs_gradient:
        for i in range(component_count):
            weighted_residual = load_lanes(work, (_RESIDUAL, i))
            precision = load_lanes(work, (_PRECISION, i))
            weighted_mixture = load_lanes(work, (_MIXTURE, i)) * precision
            mixture_gradient = residual_factor * weighted_residual - mixture_factor * weighted_mixture
            store_lanes(work, (_RESIDUAL, i), mixture_gradient)
            variance_gradient = (
                t_weight * weighted_residual * weighted_residual
                + mixture_factor * weighted_mixture * weighted_mixture
                - tempering_exponent * precision
            )
            store_lanes(work, (_VARIANCE_GRADIENT, i), variance_gradient)
    if not needs_density:
        return squared_distance

    deviance = log(determinant_ratio) + (degrees_of_freedom + component_count) * log(
        1.0 + squared_distance * (1 / degrees_of_freedom)
    )
    for start in range(0, component_count, 4):  # a product of more than 4 precisions could overflow
        product = load_lanes(work, (_PRECISION, start))
        for i in range(start + 1, min(start + 4, component_count)):
            product *= load_lanes(work, (_PRECISION, i))
        deviance -= log(product)
    return -0.5 * tempering_exponent * deviance


@device_function
def _backpropagate_gradient(
    block: int, mixing: MixingParameters, work: LaneArray, weight: Lanes, gradient: LaneArray
) -> None:
    """Set `gradient[:, block]` to `weight` times the gradient by the log-ratios, by the chain rule."""
    class_count, component_count = mixing.mean.shape
    mean_gradient = broadcast_scalar(0)
    for k in range(class_count):
        mixture_term = broadcast_scalar(0)
        variance_term = broadcast_scalar(0)
        fraction = load_lanes(work, (_FRACTION, k))
        for i in range(component_count):
            mixture_term += mixing.mean[k, i] * load_lanes(work, (_RESIDUAL, i))
            if mixing.degrees_of_freedom != 0:
                variance_term += mixing.variances[k, i] * load_lanes(work, (_VARIANCE_GRADIENT, i))
        store_lanes(work, (_CLASS_GRADIENT, k), mixture_term + fraction * variance_term)
        mean_gradient += fraction * load_lanes(work, (_CLASS_GRADIENT, k))
    for k in range(class_count):
        weighted_fraction = weight * load_lanes(work, (_FRACTION, k))
        centred_gradient = load_lanes(work, (_CLASS_GRADIENT, k)) - mean_gradient
        store_lanes(work, (_CLASS_GRADIENT, k), weighted_fraction * centred_gradient)
    for j in range(class_count - 1):
        total = broadcast_scalar(0)
        for k in range(class_count):
            total += mixing.basis[k, j] * load_lanes(work, (_CLASS_GRADIENT, k))
        store_lanes(gradient, (j, block), total)


@device_function
def evaluate_block(
    field: LaneArray,
    field_block: int,
    scores: LaneArray,
    block: int,
    weight: Lanes,
    mixing: MixingParameters,
    work: LaneArray,
    needs_density: bool,
    gradient: LaneArray,
) -> Lanes:
    """Return `weight` times the log likelihood of `scores[block]` at `field[:, field_block]`.

    The result is valid only if `needs_density`. `gradient` has the layout of `field`, and is filled unless
    it is empty.
    """
    needs_gradient = gradient.size > 0
    _fill_fractions(field, field_block, mixing.basis, work)
    if mixing.degrees_of_freedom != 0:
        log_density = _evaluate_student(scores, block, mixing, work, needs_density, needs_gradient)
    else:
        log_density = _evaluate_white_noise(scores, block, mixing, work)
    if needs_gradient:
        _backpropagate_gradient(field_block, mixing, work, weight, gradient)
    return weight * log_density


@jit_kernel
def evaluate_field_likelihood(
    start: int,
    stop: int,
    field: LaneArray,
    scores: LaneArray,
    observed_mask: LaneArray,
    mixing: MixingParameters,
    log_densities: LaneArray,
    gradient: LaneArray,
    class_mean_gradient: FloatArray,
) -> None:
    """Fill those of `log_densities`, `gradient` and `class_mean_gradient` that are not empty.

    Covers the groups that begin in blocks `start` to `stop`. `field` and `gradient` are (ratio, block, lane),
    `scores` is (block, component, lane), and `observed_mask` (1 or 0) and `log_densities` are (block, lane).
    `class_mean_gradient` (group, class, component) holds sums over each group, and requires `gradient`.
    The white-noise density omits its normalising constant, which depends on the noise variance only.
    """
    class_count, component_count = mixing.mean.shape
    needs_density = log_densities.size > 0
    work = allocate_mixing_workspace(mixing)
    sums = allocate_lanes(class_count if class_mean_gradient.size > 0 else 0, component_count)
    for group in range(math.ceil(start / BLOCKS_PER_GROUP), math.ceil(stop / BLOCKS_PER_GROUP)):
        sums[:] = 0
        for block in range(group * BLOCKS_PER_GROUP, min((group + 1) * BLOCKS_PER_GROUP, len(scores))):
            weight = load_lanes(observed_mask, (block,))
            log_density = evaluate_block(
                field, block, scores, block, weight, mixing, work, needs_density, gradient
            )
            if needs_density:
                store_lanes(log_densities, (block,), log_density)
            for k in range(len(sums)):
                weighted_fraction = weight * load_lanes(work, (_FRACTION, k))
                for i in range(component_count):
                    total = load_lanes(sums, (k, i)) + weighted_fraction * load_lanes(work, (_RESIDUAL, i))
                    store_lanes(sums, (k, i), total)
        for k in range(len(sums)):
            for i in range(component_count):
                class_mean_gradient[group, k, i] = sums[k, i].sum()
