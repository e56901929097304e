"""Gibbs updates of the missing and censored log concentrations of point samples."""

import math

import numpy as np
from numpy.typing import NDArray

from bayesunmix.core.types import Matrix, Vector
from bayesunmix.inference.simd.compilation import jit_serial_kernel

MIN_ERFC_BOUND = -30  # below this, erfc approaches underflow and the normal's tail is nearly exponential
MAX_NEWTON_ITERATIONS = 60
NEWTON_TOLERANCE = 1e-9


@jit_serial_kernel
def compute_censored_quantile(bound: float, probability: float) -> float:
    """Return the quantile at `probability` of a standard normal that is truncated above at `bound`."""
    if bound < MIN_ERFC_BOUND:
        return bound - math.log(probability) / bound
    target_log_cdf = math.log(probability * 0.5 * math.erfc(-bound / math.sqrt(2)))
    # The log CDF is concave, so Newton's method converges monotonically from below the root.
    quantile = -math.sqrt(-2 * target_log_cdf)
    for _ in range(MAX_NEWTON_ITERATIONS):
        cdf = 0.5 * math.erfc(-quantile / math.sqrt(2))
        step = (
            (target_log_cdf - math.log(cdf))
            * cdf
            * math.sqrt(2 * math.pi)
            * math.exp(quantile * quantile / 2)
        )
        quantile += step
        if step < NEWTON_TOLERANCE:
            break
    return min(quantile, bound)


@jit_serial_kernel
def update_unmeasured(
    uniforms: Vector,
    log_values: Vector,
    upper_bounds: Vector,
    part_indices: NDArray[np.integer],
    entry_offsets: NDArray[np.integer],
    site_indices: NDArray[np.integer],
    jacobian: Matrix,
    scores: Matrix,
    site_means: Matrix,
    sample_counts: Vector,
    nuggets: Vector,
    column_offsets: NDArray[np.integer],
    row_indices: NDArray[np.integer],
    root_values: Matrix,
    innovations: Matrix,
) -> None:
    """Run one Gibbs sweep over the unmeasured entries, each of which is one part of one sample.

    A sample enters the density through its site's mean and through its deviation from that mean. Only the
    samples and sites that have an unmeasured entry are indexed.

    Parameters
    ----------
    uniforms, upper_bounds, part_indices : (entry,)
        A uniform variate, the upper bound of the logarithm, and the part. Entries are ordered by sample.
    log_values : (entry,)
        The imputed logarithms, updated in place.
    entry_offsets : (sample + 1,)
        The index of each sample's first entry.
    site_indices : (sample,)
        The site of each sample.
    jacobian : (part, factor)
        The derivative of each factor by the logarithm of each part.
    scores, site_means : (sample, factor) and (site, factor)
        The factor scores and their means by site, updated in place.
    sample_counts : (site,)
        The number of samples at each site.
    nuggets : (factor,)
        The variance between samples of one site.
    column_offsets, row_indices, root_values : (site + 1,), (nonzero,) and (nonzero, factor)
        The sites' columns of the square root of the precision, in compressed sparse column format.
    innovations : (row, factor)
        That square root times the site means, updated in place.
    """
    factor_count = len(nuggets)
    gradient = np.empty(factor_count)
    hessian = np.empty(factor_count)
    score_change = np.empty(factor_count)
    for sample in range(len(site_indices)):
        site = site_indices[sample]
        weight = 1 / sample_counts[site]
        for factor in range(factor_count):
            within_precision = 1 / nuggets[factor] if weight < 1 else 0.0
            gradient[factor] = (scores[sample, factor] - site_means[site, factor]) * within_precision
            hessian[factor] = (1 - weight) * within_precision
            score_change[factor] = 0
        for index in range(column_offsets[site], column_offsets[site + 1]):
            for factor in range(factor_count):
                coefficient = weight * root_values[index, factor]
                gradient[factor] += coefficient * innovations[row_indices[index], factor]
                hessian[factor] += coefficient * coefficient

        for entry in range(entry_offsets[sample], entry_offsets[sample + 1]):
            part = part_indices[entry]
            precision = 0.0
            derivative = 0.0
            for factor in range(factor_count):
                precision += hessian[factor] * jacobian[part, factor] ** 2
                derivative += (gradient[factor] + hessian[factor] * score_change[factor]) * jacobian[
                    part, factor
                ]
            mean = log_values[entry] - derivative / precision
            sd = 1 / math.sqrt(precision)
            draw = mean + sd * compute_censored_quantile((upper_bounds[entry] - mean) / sd, uniforms[entry])
            for factor in range(factor_count):
                score_change[factor] += (draw - log_values[entry]) * jacobian[part, factor]
            log_values[entry] = draw

        for factor in range(factor_count):
            scores[sample, factor] += score_change[factor]
            site_means[site, factor] += weight * score_change[factor]
        for index in range(column_offsets[site], column_offsets[site + 1]):
            for factor in range(factor_count):
                innovations[row_indices[index], factor] += (
                    weight * root_values[index, factor] * score_change[factor]
                )
