"""Updates of the likelihood's scales and unknown class means, given the field.

Each update modifies `values` in place, and leaves `likelihood` set to the new values.
"""

import math

import numpy as np

from bayesunmix.core.geometry import ilr_inverse
from bayesunmix.core.types import FloatArray, Matrix
from bayesunmix.inference.gp.likelihood import FieldLikelihood, PaddedField, compute_class_variances
from bayesunmix.inference.gp.log_scale import compute_log_scale_prior, draw_bactrian
from bayesunmix.inference.steps.model_access import ModelValues, PriorParameters
from bayesunmix.models.fca.model import MIN_NOISE_SD

WHITE_NOISE_PROPOSAL_COUNT = 2  # per iteration
CLASS_MEAN_STEP_COUNT = 3  # leapfrog steps per trajectory
MAX_COVARIANCE_PIXELS = 5000  # in the sample that estimates the covariance of the class means


def update_white_noise(
    rng: np.random.Generator,
    values: ModelValues,
    prior_parameters: dict[str, PriorParameters],
    likelihood: FieldLikelihood,
    field: PaddedField,
) -> None:
    """Update `noise_sd` by independence proposals from its inverse-gamma conditional under a flat prior."""

    def compute_log_weight(variance: float) -> float:
        """Return the log ratio of the target and proposal densities at `noise_sd`² = `variance`."""
        log_prior = compute_log_scale_prior(prior_parameters, {"noise_sd": np.sqrt(variance)}, "noise_sd")
        return log_prior + np.log1p(MIN_NOISE_SD**2 / variance)

    total_variance = likelihood.mixing.noise_variance
    value_count = likelihood.score_count + values["remainder"][1]
    log_likelihood = likelihood.compute_log_density(field)
    sum_of_squares = -(2 * log_likelihood + value_count * np.log(total_variance)) * total_variance
    for _ in range(WHITE_NOISE_PROPOSAL_COUNT):
        proposed_variance = sum_of_squares / rng.chisquare(value_count) - MIN_NOISE_SD**2
        if proposed_variance > 0:
            log_weight = compute_log_weight(values["noise_sd"] ** 2)
            if compute_log_weight(proposed_variance) > log_weight - rng.standard_exponential():
                values["noise_sd"] = np.sqrt(proposed_variance)
    likelihood.set_parameters(values)


def update_scales(
    rng: np.random.Generator,
    values: ModelValues,
    prior_parameters: dict[str, PriorParameters],
    likelihood: FieldLikelihood,
    field: PaddedField,
    step_sizes: dict[str, float],
    sweep_count: int,
) -> dict[str, float]:
    """Update the logarithm of each scale named in `step_sizes` by random-walk Metropolis.

    Returns the mean acceptance probability of each scale over `sweep_count` sweeps.
    """
    log_likelihood = likelihood.compute_log_density(field)
    acceptance_rates = dict.fromkeys(step_sizes, 0.0)
    for _ in range(sweep_count):
        for name, step_size in step_sizes.items():
            proposal = values | {name: values[name] * np.exp(step_size * draw_bactrian(rng))}
            likelihood.set_parameters(proposal)
            proposed_log_likelihood = likelihood.compute_log_density(field)
            log_ratio = (
                proposed_log_likelihood
                - log_likelihood
                + compute_log_scale_prior(prior_parameters, proposal, name)
                - compute_log_scale_prior(prior_parameters, values, name)
            )
            acceptance_probability = np.exp(min(log_ratio, 0.0))
            acceptance_rates[name] += acceptance_probability / sweep_count
            if rng.random() < acceptance_probability:
                values[name] = proposal[name]
                log_likelihood = proposed_log_likelihood
    likelihood.set_parameters(values)
    return acceptance_rates


def compute_class_mean_covariance_roots(
    values: ModelValues,
    prior_parameters: dict[str, PriorParameters],
    likelihood: FieldLikelihood,
    field: PaddedField,
) -> FloatArray:
    """Return Cholesky factors (component, class, class) of the unknown means' approximate covariance."""
    observed_indices = values["observed_pixel_indices"]
    unknown_count = len(values["class_mean"])
    stride = math.ceil(len(observed_indices) / MAX_COVARIANCE_PIXELS)
    fractions = ilr_inverse(field[:, observed_indices[::stride]].T.astype(float))
    mixing = likelihood.mixing
    variances = fractions**2 @ compute_class_variances(values) + mixing.noise_variance + mixing.discrepancy
    weights = mixing.tempering_exponent * len(observed_indices) / len(fractions) / variances
    unknown_fractions = fractions[:, -unknown_count:]
    likelihood_precision = (weights.T[:, None] * unknown_fractions.T) @ unknown_fractions
    _, prior_sd = prior_parameters["class_mean"]
    prior_precision = np.eye(unknown_count) * prior_sd.T[:, None] ** -2.0
    return np.linalg.cholesky(np.linalg.inv(likelihood_precision + prior_precision))


def update_class_means(
    rng: np.random.Generator,
    values: ModelValues,
    prior_parameters: dict[str, PriorParameters],
    likelihood: FieldLikelihood,
    field: PaddedField,
    covariance_roots: FloatArray,
    step_size: float,
) -> float:
    """Run one HMC trajectory of the unknown class means, and return its acceptance probability.

    `covariance_roots` (component, class, class) are Cholesky factors of the inverse mass matrix.
    """
    prior_mean, prior_sd = prior_parameters["class_mean"]

    def evaluate_means(means: Matrix) -> tuple[float, Matrix]:
        """Return the log likelihood, and the log posterior's gradient in whitened coordinates."""
        likelihood.set_parameters(values | {"class_mean": means})
        log_likelihood, likelihood_gradient = likelihood.compute_class_mean_gradient(field)
        gradient = likelihood_gradient[-len(means) :] - (means - prior_mean) / prior_sd**2
        return log_likelihood, np.einsum("ikj,ki->ji", covariance_roots, gradient)

    def compute_energy(log_likelihood: float, means: Matrix, momentum: Matrix) -> float:
        return np.sum(((means - prior_mean) / prior_sd) ** 2 + momentum**2) / 2 - log_likelihood

    means = values["class_mean"]
    momentum = rng.standard_normal(prior_mean.shape)
    log_likelihood, gradient = evaluate_means(means)
    initial_energy = compute_energy(log_likelihood, means, momentum)
    momentum = momentum + step_size * gradient / 2
    for step_number in range(1, CLASS_MEAN_STEP_COUNT + 1):
        means = means + step_size * np.einsum("ikj,ji->ki", covariance_roots, momentum)
        log_likelihood, gradient = evaluate_means(means)
        if step_number < CLASS_MEAN_STEP_COUNT:
            momentum = momentum + step_size * gradient
    momentum = momentum + step_size * gradient / 2
    log_ratio = initial_energy - compute_energy(log_likelihood, means, momentum)
    acceptance_probability = float(np.exp(np.minimum(np.nan_to_num(log_ratio, nan=-np.inf), 0)))
    if rng.random() < acceptance_probability:
        values["class_mean"] = means
    likelihood.set_parameters(values)
    return acceptance_probability
