"""Predictive densities and simulated spectra in all bands, for models that are fitted in a subspace.

The components outside the subspace are modelled as an independent, isotropic Student t with mean zero.
"""

from math import lgamma

import numpy as np

from bayesunmix.core.subspace import Subspace
from bayesunmix.core.types import FloatArray, Matrix
from bayesunmix.models.fca.model import DEGREES_OF_FREEDOM, MIN_NOISE_SD


def compute_student_t_log_constant(dimension: int) -> float:
    """Return the log normalising constant of a multivariate t, which the kernels omit."""
    return (
        lgamma((DEGREES_OF_FREEDOM + dimension) / 2)
        - lgamma(DEGREES_OF_FREEDOM / 2)
        - dimension / 2 * np.log(DEGREES_OF_FREEDOM * np.pi)
    )


def scale_to_student_t(rng: np.random.Generator, normal_draws: Matrix) -> Matrix:
    """Convert zero-mean `normal_draws` (pixel, component) to multivariate t draws, one scale per pixel."""
    chi_squares = rng.chisquare(DEGREES_OF_FREEDOM, (len(normal_draws), 1))
    return np.asarray(normal_draws * np.sqrt(DEGREES_OF_FREEDOM / chi_squares))


def estimate_discarded_variance(subspace: Subspace, spectra: Matrix) -> float:
    """Return the squared scale of one component of `spectra` (pixel, band) outside `subspace`."""
    squared_residuals = subspace.compute_squared_residuals(spectra)
    return float(np.median(squared_residuals) / subspace.discarded_count + MIN_NOISE_SD**2)


def extend_to_all_bands(log_densities: FloatArray, subspace: Subspace, spectra: Matrix) -> FloatArray:
    """Convert `log_densities` (..., pixel) of the scores to those of `spectra`, in the cube's units."""
    log_densities = log_densities - spectra.shape[1] * np.log(subspace.scale)
    discarded_count = subspace.discarded_count
    if discarded_count == 0:
        return log_densities
    variance = estimate_discarded_variance(subspace, spectra)
    distances = subspace.compute_squared_residuals(spectra) / (DEGREES_OF_FREEDOM * variance)
    log_densities += compute_student_t_log_constant(discarded_count) - discarded_count / 2 * np.log(variance)
    log_densities -= (DEGREES_OF_FREEDOM + discarded_count) / 2 * np.log1p(distances)
    return log_densities


def simulate_full_spectra(
    rng: np.random.Generator, subspace: Subspace, scores: Matrix, observed_spectra: Matrix
) -> Matrix:
    """Return the spectra (pixel, band) of `scores`, with simulated components outside `subspace`.

    The scale of those components is estimated from `observed_spectra`.
    """
    spectra = subspace.reconstruct_spectra(scores)
    if subspace.discarded_count > 0:
        residuals = subspace.scale * scale_to_student_t(rng, rng.standard_normal(spectra.shape))
        residuals -= subspace.reconstruct_spectra(subspace.project_spectra(residuals))
        spectra += np.sqrt(estimate_discarded_variance(subspace, observed_spectra)) * residuals
    return spectra
