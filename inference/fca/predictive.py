"""The posterior predictive distribution of FCA: log densities of spectra, and simulated spectra."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bayesunmix.core.subspace import Subspace
from bayesunmix.core.types import AnyArray, FloatArray, Matrix
from bayesunmix.inference.fca.marginal_likelihood import compute_marginal_log_densities
from bayesunmix.inference.fca.parameters import FCAParameters
from bayesunmix.inference.predictive import extend_to_all_bands, scale_to_student_t, simulate_full_spectra
from bayesunmix.models.fca.model import FCAPriors


def compute_predictive_log_densities(
    rng: np.random.Generator,
    spectra: Matrix,
    subspace: Subspace,
    priors: FCAPriors,
    global_draws: Mapping[str, AnyArray],
) -> FloatArray:
    """Return the normalised, untempered log densities (chain, draw, pixel) of `spectra`, in their units."""
    scores = subspace.project_spectra(spectra)
    score_log_densities = compute_marginal_log_densities(rng, scores, priors, global_draws)
    log_densities = extend_to_all_bands(score_log_densities, subspace, spectra)
    return log_densities.reshape(*global_draws["noise_sd"].shape, len(spectra))


def simulate_spectra(
    subspace: Subspace,
    priors: FCAPriors,
    global_draws: Mapping[str, AnyArray],
    observed_spectra: Matrix,
    rng: np.random.Generator,
    fractions: Matrix,
) -> Matrix:
    """Return untempered spectra (pixel, band) for `fractions`, under a random one of `global_draws`.

    The simulation ignores subclasses and uses each class's full scatter, which allows for outliers.
    """
    draw_index = tuple(rng.integers(global_draws["noise_sd"].shape))
    draw = {name: draws[draw_index] for name, draws in global_draws.items()}
    parameters = FCAParameters.from_priors(priors, draw)
    parameters = replace(parameters, class_scatter=parameters.class_scatter / priors.scatter_proportion)
    pixel_count = len(fractions)

    def draw_normal_errors(covariance: Matrix) -> Matrix:
        zero_mean = np.zeros(parameters.component_count)
        return rng.multivariate_normal(zero_mean, covariance, pixel_count, check_valid="ignore")

    means = fractions @ parameters.class_means
    errors = draw_normal_errors(parameters.compute_error_covariance())
    errors += np.sqrt(parameters.brightness_variance) * means * rng.standard_normal((pixel_count, 1))
    for class_fractions, covariance in zip(fractions.T, parameters.compute_class_covariances(), strict=True):
        errors += class_fractions[:, None] * draw_normal_errors(covariance)
    return simulate_full_spectra(rng, subspace, means + scale_to_student_t(rng, errors), observed_spectra)
