"""The integral of a pixel's normal likelihood over the feasible weights, by the GHK simulator."""

import numpy as np

from bayesunmix.core.types import Matrix, Vector
from bayesunmix.inference.kernels.nmf.line_updates import MAX_LINE_LENGTH, compute_brightness_correction
from bayesunmix.inference.simd.blocks import LANE_COUNT, LaneArray
from bayesunmix.inference.simd.compilation import jit_kernel
from bayesunmix.inference.simd.memory import allocate_lanes, load_lanes, store_lanes
from bayesunmix.inference.simd.normal import compute_log_interval_mass, compute_truncated_quantile
from bayesunmix.inference.simd.vector import MIN_POSITIVE, broadcast_scalar, maximum


@jit_kernel
def estimate_log_simplex_probabilities(
    means: Matrix, covariance: Matrix, ridge: float, brightness_precision: float, uniforms: LaneArray
) -> Vector:
    """Return each pixel's log probability that normal weights are feasible, with importance weighting.

    The weights have `means` (pixel, endmember) and a common `covariance`. The importance weights remove
    `ridge` from their precision, and correct the normal approximation to the prior of their sum. If
    `brightness_precision` is 0, that sum is 1. Each lane of `uniforms` (1, endmember, lane) is one sample.
    """
    endmember_count = len(covariance)
    sums_to_one = brightness_precision == 0
    free_count = endmember_count - 1 if sums_to_one else endmember_count
    log_probabilities = np.empty(len(means))
    cholesky = np.zeros((endmember_count, endmember_count))
    normals = allocate_lanes(1, endmember_count)
    log_weights = allocate_lanes(1, 1)
    sds = np.sqrt(np.diag(covariance))
    for pixel, mean in enumerate(means):
        order = np.argsort(mean / sds)  # the most restrictive bound first
        log_weight = broadcast_scalar(0)
        total = broadcast_scalar(0)
        sum_of_squares = broadcast_scalar(0)
        for i in range(free_count):
            conditional_mean = broadcast_scalar(mean[order[i]])
            for j in range(i + 1):
                value = covariance[order[i], order[j]]
                for k in range(j):
                    value -= cholesky[i, k] * cholesky[j, k]
                cholesky[i, j] = np.sqrt(max(value, 1e-30)) if i == j else value / cholesky[j, j]
                if j < i:
                    conditional_mean += cholesky[i, j] * load_lanes(normals, (0, j))
            upper = maximum(1.0 - total, MIN_POSITIVE) if sums_to_one else broadcast_scalar(MAX_LINE_LENGTH)
            lower = conditional_mean * (-1 / cholesky[i, i])
            width = upper * (1 / cholesky[i, i])
            position = compute_truncated_quantile(lower, width, load_lanes(uniforms, (0, i)))
            store_lanes(normals, (0, i), lower + position * width)
            log_weight += compute_log_interval_mass(lower, width)
            total += position * upper
            sum_of_squares += position * upper * position * upper
        if sums_to_one:
            sum_of_squares += (1.0 - total) * (1.0 - total)
        else:
            log_weight += compute_brightness_correction(total, brightness_precision, endmember_count)
        store_lanes(log_weights, (0, 0), log_weight + 0.5 * ridge * sum_of_squares)
        max_log_weight = log_weights[0, 0].max()
        weight_sum = 0.0
        for lane in range(LANE_COUNT):
            weight_sum += np.exp(log_weights[0, 0, lane] - max_log_weight)
        log_probabilities[pixel] = max_log_weight + np.log(weight_sum / LANE_COUNT)
    return log_probabilities
