"""Metropolis updates of NMF's brightness, and along directions in which its likelihood is constant."""

import numpy as np

from bayesunmix.core.types import Matrix, Vector
from bayesunmix.inference.kernels.nmf.endmembers import SpectralPrior, compute_log_spectral_prior
from bayesunmix.inference.steps.model_access import ModelValues

BASELINE_STEP_SIZES = (1.0, 0.5, 0.2, 0.05)  # in prior SDs
BRIGHTNESS_STEP_SIZE = 2.4  # in approximate posterior SDs; optimal for a random walk in one dimension


def _is_within_support(endmembers: Matrix, prior: SpectralPrior) -> bool:
    return bool(endmembers[prior.known_count :].min() > prior.floor)


def shift_baseline_into_endmembers(
    rng: np.random.Generator, values: ModelValues, weights: Matrix, prior: SpectralPrior
) -> None:
    """Transfer part of the baselines to the unknown endmembers in `values`, preserving every mixture.

    The proposals are autoregressive and leave the baselines' prior invariant, so the acceptance ratio
    is that of the endmembers' prior.
    """
    class_count = weights.shape[1]
    unknown_weights = weights[:, prior.known_count :]
    baseline_sds = np.sqrt(values["baseline_variance"])
    root = np.linalg.cholesky(np.linalg.inv(unknown_weights.T @ unknown_weights))
    workspace = np.empty((class_count, class_count))
    for step_size in BASELINE_STEP_SIZES:
        drift = (1 - np.sqrt(1 - step_size**2)) * root.T @ (unknown_weights.T @ values["baseline"])
        shift = root @ (drift + step_size * baseline_sds * rng.standard_normal(drift.shape))
        endmembers = values["endmembers"]
        proposal = endmembers.copy()
        proposal[prior.known_count :] += shift @ values["baseline_shapes"]
        log_prior = compute_log_spectral_prior(endmembers @ endmembers.T, prior, workspace)
        log_ratio = compute_log_spectral_prior(proposal @ proposal.T, prior, workspace) - log_prior
        if _is_within_support(proposal, prior) and -rng.standard_exponential() < log_ratio:
            values["endmembers"] = proposal
            values["baseline"] = values["baseline"] - unknown_weights @ shift


def rescale_endmembers(
    rng: np.random.Generator, values: ModelValues, weights: Matrix, prior: SpectralPrior
) -> Matrix:
    """Scale unknown endmembers in `values` and their weights inversely, and return the new weights.

    Every mixture is preserved. The first proposal scales all of them, and the second a random one.
    """
    pixel_count, class_count = weights.shape
    band_count = values["endmembers"].shape[1]
    brightness_variance = float(values["brightness_variance"])
    measured_indices = values.get("known_fraction_indices", [])
    workspace = np.empty((class_count, class_count))

    def compute_log_density(endmembers: Matrix, weights: Matrix) -> float:
        brightness = weights @ np.ones(class_count)
        log_brightness = np.log(brightness)
        errors = (weights / brightness[:, None]).flat[measured_indices] - values.get("measured_values", 0)
        sum_of_squares = (
            log_brightness @ log_brightness / brightness_variance
            + errors @ errors / values.get("measurement_sd", 1) ** 2
        )
        log_prior = compute_log_spectral_prior(endmembers @ endmembers.T, prior, workspace)
        return log_prior - sum_of_squares / 2 - class_count * log_brightness.sum()

    log_density = compute_log_density(values["endmembers"], weights)
    indicators = np.eye(class_count)[prior.known_count :]
    for indicator in (indicators.sum(0), indicators[rng.integers(len(indicators))]):
        step_size = 2 * np.sqrt(brightness_variance / pixel_count) * class_count / indicator.sum()
        log_factors = indicator * rng.normal(0, step_size)
        proposed_endmembers = values["endmembers"] * np.exp(log_factors)[:, None]
        proposed_weights = weights * np.exp(-log_factors)
        proposed_log_density = compute_log_density(proposed_endmembers, proposed_weights)
        log_jacobian = (band_count - pixel_count) * log_factors.sum()
        log_ratio = proposed_log_density + log_jacobian - log_density
        if _is_within_support(proposed_endmembers, prior) and -rng.standard_exponential() < log_ratio:
            values["endmembers"] = proposed_endmembers
            weights = proposed_weights
            log_density = proposed_log_density
    return weights


def update_brightness(
    rng: np.random.Generator,
    weights: Matrix,
    projections: Matrix,
    precision: Matrix,
    brightness_precision: float,
) -> Matrix:
    """Return the weights after one random-walk step of each pixel's log brightness, at fixed fractions.

    `projections` and `precision` define the likelihood, as in `WeightState`.
    """
    pixel_count = len(weights)
    brightness = weights.sum(1)
    fractions = weights / brightness[:, None]
    quadratic_terms = np.sum(fractions @ precision * fractions, axis=1)
    linear_terms = np.sum(fractions * projections, axis=1)

    def compute_log_densities(candidates: Vector) -> Vector:
        log_likelihoods = candidates * (linear_terms - quadratic_terms * candidates / 2)
        return log_likelihoods - brightness_precision * np.log(candidates) ** 2 / 2

    posterior_precisions = linear_terms**2 / (quadratic_terms + 1e-300) + brightness_precision
    log_steps = BRIGHTNESS_STEP_SIZE * rng.standard_normal(pixel_count) / np.sqrt(posterior_precisions)
    proposals = brightness * np.exp(log_steps)
    log_ratios = compute_log_densities(proposals) - compute_log_densities(brightness)
    is_accepted = -rng.standard_exponential(pixel_count) < log_ratios
    return np.asarray(fractions * np.where(is_accepted, proposals, brightness)[:, None])
