"""Joint Metropolis updates of the amplitude and the field, which are strongly correlated a posteriori.

Both updates modify `values`, `prior` and `field` in place, and return their acceptance probability.
"""

import math

import numpy as np

from bayesunmix.inference.gp.hyperparameters import compute_spectral_statistics
from bayesunmix.inference.gp.likelihood import FieldLikelihood, PaddedField
from bayesunmix.inference.gp.log_scale import compute_log_scale_prior, draw_bactrian
from bayesunmix.inference.gp.prior import FieldPrior
from bayesunmix.inference.steps.model_access import ModelValues, PriorParameters

TAIL_THRESHOLD = 3.5  # log ratio of a pixel's largest fraction to the smallest that the likelihood resolves


def _apply_metropolis_test(
    rng: np.random.Generator,
    values: ModelValues,
    prior_parameters: dict[str, PriorParameters],
    prior: FieldPrior,
    likelihood: FieldLikelihood,
    field: PaddedField,
    *,
    proposed_amplitude: float,
    proposed_field: PaddedField,
    field_log_ratio: float,
) -> float:
    """Accept or reject a proposal, and return its acceptance probability.

    `field_log_ratio` is the change in the log prior density of the field, plus the log Jacobian.
    """
    log_prior = compute_log_scale_prior(prior_parameters, values, "amplitude")
    proposed_log_prior = compute_log_scale_prior(
        prior_parameters, {"amplitude": proposed_amplitude}, "amplitude"
    )
    log_ratio = field_log_ratio + (proposed_log_prior - log_prior)
    log_ratio += likelihood.compute_log_density(proposed_field)
    log_ratio -= likelihood.compute_log_density(field)
    acceptance_probability = math.exp(min(log_ratio, 0))
    if rng.random() < acceptance_probability:
        values["amplitude"] = proposed_amplitude
        field[:] = proposed_field
        prior.set_parameters(values)
    return acceptance_probability


def rescale_field(
    rng: np.random.Generator,
    values: ModelValues,
    prior_parameters: dict[str, PriorParameters],
    prior: FieldPrior,
    likelihood: FieldLikelihood,
    field: PaddedField,
    step_size: float,
) -> float:
    """Multiply the amplitude and the field's deviation from its mean by one log-normal factor.

    Where the likelihood is weak, the field constrains the amplitude far more than the data do.
    """
    factor = math.exp(step_size * rng.standard_normal())
    means = prior.to_grid(field).mean((1, 2), dtype=float)[:, None]
    # The Jacobian cancels the change in every term of the prior but that of the constant mode.
    unit_variance = float(prior.compute_unit_variances(values.get("length_scale"))[0, 0])
    kernel_variances = values["amplitude"] ** 2 * unit_variance * np.array([1, factor**2])
    variance, proposed_variance = prior.lattice.mean_variances[0, 0] + kernel_variances
    quadratic_term = prior.pixel_count * np.sum(means**2) * (1 / variance - 1 / proposed_variance)
    determinant_term = len(field) * np.log(variance / proposed_variance)
    return _apply_metropolis_test(
        rng,
        values,
        prior_parameters,
        prior,
        likelihood,
        field,
        proposed_amplitude=factor * values["amplitude"],
        proposed_field=(means + factor * (field - means)).astype(np.float32),
        field_log_ratio=(quadratic_term + determinant_term) / 2,
    )


def rescale_tails(
    rng: np.random.Generator,
    values: ModelValues,
    prior_parameters: dict[str, PriorParameters],
    prior: FieldPrior,
    likelihood: FieldLikelihood,
    field: PaddedField,
    step_size: float,
) -> float:
    """Scale the log fractions beyond `TAIL_THRESHOLD`, and the amplitude with the field's roughness.

    The likelihood is almost flat there, so those values and the amplitude constrain only each other.
    """
    log_factor = step_size * draw_bactrian(rng)
    log_fractions = likelihood.basis @ field
    exceedances = np.maximum(log_fractions.max(0) - log_fractions - TAIL_THRESHOLD, 0)
    proposed_field = field - math.expm1(log_factor) * (likelihood.basis.T @ exceedances)
    length_scale = values.get("length_scale")
    statistics, proposed_statistics = (
        compute_spectral_statistics(prior, prior.compute_power_spectrum(candidate), len(field), length_scale)
        for candidate in (field, proposed_field)
    )
    variance_ratio = 1.0
    if statistics.sum_of_squares:
        variance_ratio = proposed_statistics.sum_of_squares / statistics.sum_of_squares
    proposed_amplitude = values["amplitude"] * math.sqrt(variance_ratio)
    log_jacobian = log_factor * np.count_nonzero(exceedances[:, : prior.pixel_count])
    log_density = statistics.compute_log_density(values["amplitude"])
    proposed_log_density = proposed_statistics.compute_log_density(proposed_amplitude)
    return _apply_metropolis_test(
        rng,
        values,
        prior_parameters,
        prior,
        likelihood,
        field,
        proposed_amplitude=proposed_amplitude,
        proposed_field=proposed_field,
        field_log_ratio=log_jacobian + (proposed_log_density - log_density),
    )
