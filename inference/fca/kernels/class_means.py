"""Kernels for the updates of the class means, for classes with isotropic covariances."""

import numpy as np

from bayesunmix.inference.fca.kernels.density import (
    FCALikelihood,
    allocate_likelihood_workspace,
    integrate_brightness,
    whiten_residual,
)
from bayesunmix.inference.simd.blocks import LaneArray
from bayesunmix.inference.simd.compilation import jit_kernel
from bayesunmix.inference.simd.elementary import log, sqrt
from bayesunmix.inference.simd.memory import allocate_lanes, copy_row, dot, load_lanes, store_lanes
from bayesunmix.inference.simd.vector import broadcast_scalar, where


@jit_kernel
def compute_regression_terms(
    likelihood: FCALikelihood,
    scores: LaneArray,
    fractions: LaneArray,
    chi_squares: LaneArray,
    normals: LaneArray,
) -> LaneArray:
    """Draw each pixel's t weight and brightness, and return the resulting normal equations of the means.

    The result (class, class + component, lane) must be summed over lanes. Its unknown is the change in the
    means, because float32 is too coarse for the means themselves. Lanes in which both `chi_squares` and
    `normals` (block, lane) are 0 contribute nothing.
    """
    class_count, component_count = likelihood.mean.shape
    sums = np.zeros((class_count, class_count + component_count, scores.shape[2]), np.float32)
    state = allocate_lanes(1, class_count)
    workspace = allocate_likelihood_workspace(likelihood)
    work = workspace[1]
    mixture_row = component_count
    residual_row = component_count + 1
    for block in range(len(scores)):
        copy_row(fractions, block, state, 0)
        _, precision = whiten_residual(likelihood, scores, block, state, workspace)
        determinant_ratio, squared_distance = integrate_brightness(likelihood, work, mixture_row, precision)
        shrinkage = likelihood.brightness_variance * precision / determinant_ratio
        root_precision = sqrt(
            precision * load_lanes(chi_squares, (block,)) / (likelihood.degrees_of_freedom + squared_distance)
        )
        # The brightness minus 1, times the square root of the pixel's precision.
        offset = shrinkage * dot(work, mixture_row, work, residual_row, component_count) * root_precision
        offset += sqrt(shrinkage) * load_lanes(normals, (block,))
        for k in range(class_count):
            regressor = (root_precision + offset) * load_lanes(fractions, (block, k))
            for j in range(class_count):
                term = regressor * (root_precision + offset) * load_lanes(fractions, (block, j))
                store_lanes(sums, (k, j), load_lanes(sums, (k, j)) + term)
            for i in range(component_count):
                response = root_precision * load_lanes(work, (residual_row, i)) - offset * load_lanes(
                    work, (mixture_row, i)
                )
                term = regressor * response
                store_lanes(sums, (k, class_count + i), load_lanes(sums, (k, class_count + i)) + term)
    return sums


@jit_kernel
def rescale_fractions(fractions: LaneArray, class_index: int, gain: float) -> tuple[LaneArray, LaneArray]:
    """Return the fractions that preserve each mixture's shape when class `class_index` is scaled by `gain`.

    Also returns the log Jacobian (block, lane) of that transformation on each pixel's face.
    """
    block_count, class_count, lane_count = fractions.shape
    rescaled = np.empty_like(fractions)
    log_jacobian = np.empty((block_count, lane_count), np.float32)
    for block in range(block_count):
        class_fraction = load_lanes(fractions, (block, class_index))
        total = class_fraction / gain
        support_size = broadcast_scalar(0)
        for k in range(class_count):
            fraction = load_lanes(fractions, (block, k))
            if k != class_index:
                total += fraction
            support_size += where(fraction > 0.0, 1.0, 0.0)
        for k in range(class_count):
            unnormalized = class_fraction / gain if k == class_index else load_lanes(fractions, (block, k))
            store_lanes(rescaled, (block, k), unnormalized / total)
        block_log_jacobian = -np.log(gain) - support_size * log(total)
        store_lanes(log_jacobian, (block,), where(class_fraction > 0.0, block_log_jacobian, 0.0))
    return rescaled, log_jacobian
