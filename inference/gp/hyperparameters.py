"""Metropolis updates of the amplitude and length scale, given the field."""

import math
from typing import NamedTuple

import numpy as np

from bayesunmix.core.types import Float32Array
from bayesunmix.inference.gp.likelihood import PaddedField
from bayesunmix.inference.gp.log_scale import compute_log_scale_prior, draw_bactrian
from bayesunmix.inference.gp.prior import FieldPrior
from bayesunmix.inference.steps.model_access import ModelValues, PriorParameters

LENGTH_SCALE_PROPOSAL_COUNT = 5  # per iteration
INDEPENDENCE_PROPOSAL_PROBABILITY = 0.25  # for the amplitude
OVERRELAXATION_COEFFICIENT = -0.95  # of the amplitude's autoregressive proposal
MIN_COEFFICIENT_COUNT = 8  # with fewer DCT coefficients, the amplitude has a random-walk proposal
RANDOM_WALK_LOG_SD = 0.7


class SpectralStatistics(NamedTuple):
    """The sufficient statistics of a field at one length scale. The sums exclude the constant mode."""

    ratio_count: int
    mode_count: int
    sum_of_squares: float  # of the DCT coefficients, each standardised at amplitude 1
    log_variance_sum: float  # of the modes at amplitude 1
    constant_mode_power: float
    constant_mode_unit_variance: float
    field_mean_variance: float  # added to the constant mode by the unknown field mean

    def compute_log_density(self, amplitude: float) -> float:
        """Return the log prior density of the field at `amplitude`, up to a constant."""
        variance = float(amplitude) ** 2
        constant_mode_variance = variance * self.constant_mode_unit_variance + self.field_mean_variance
        log_determinant = (
            self.log_variance_sum + self.mode_count * math.log(variance) + math.log(constant_mode_variance)
        )
        quadratic_form = self.sum_of_squares / variance + self.constant_mode_power / constant_mode_variance
        return -(quadratic_form + self.ratio_count * log_determinant) / 2


def compute_spectral_statistics(
    prior: FieldPrior, power_spectrum: Float32Array, ratio_count: int, length_scale: float | None
) -> SpectralStatistics:
    """Return the sufficient statistics at `length_scale` of a field with this `power_spectrum` (y, x)."""
    powers = power_spectrum.ravel()
    unit_variances = prior.compute_unit_variances(length_scale).ravel()
    return SpectralStatistics(
        ratio_count=ratio_count,
        mode_count=len(powers) - 1,
        sum_of_squares=float((powers[1:] / unit_variances[1:]).sum(dtype=float)),
        log_variance_sum=float(np.log(unit_variances[1:]).sum(dtype=float)),
        constant_mode_power=float(powers[0]),
        constant_mode_unit_variance=float(unit_variances[0]),
        field_mean_variance=float(prior.lattice.mean_variances[0, 0]),
    )


def _propose_amplitude(
    rng: np.random.Generator, amplitude: float, statistics: SpectralStatistics
) -> tuple[float, float]:
    """Return a proposed amplitude and its log Hastings correction.

    Overrelaxation about a normal approximation mixes best, but never leaves the far tails of that
    approximation. So some proposals are independent draws from the inverse-gamma conditional.
    """
    sum_of_squares = statistics.sum_of_squares
    coefficient_count = statistics.ratio_count * statistics.mode_count
    if coefficient_count < MIN_COEFFICIENT_COUNT:
        return amplitude * rng.lognormal(0, RANDOM_WALK_LOG_SD), 0.0
    if rng.random() < INDEPENDENCE_PROPOSAL_PROBABILITY:
        proposal = np.sqrt(sum_of_squares / rng.chisquare(coefficient_count))
        log_correction = (
            coefficient_count * np.log(proposal / amplitude)
            + sum_of_squares * (proposal**-2 - amplitude**-2) / 2
        )
        return proposal, log_correction
    mode = np.sqrt(sum_of_squares / coefficient_count)
    log_sd = (2 * coefficient_count) ** -0.5
    z_score = np.log(amplitude / mode) / log_sd
    innovation = np.sqrt(1 - OVERRELAXATION_COEFFICIENT**2) * rng.standard_normal()
    proposed_z_score = OVERRELAXATION_COEFFICIENT * z_score + innovation
    return mode * np.exp(log_sd * proposed_z_score), (proposed_z_score**2 - z_score**2) / 2


def update_hyperparameters(
    rng: np.random.Generator,
    values: ModelValues,
    prior_parameters: dict[str, PriorParameters],
    prior: FieldPrior,
    field: PaddedField,
    step_size: float,
) -> float:
    """Update the length scale, if the kernel has one, and the amplitude in `values` and `prior`.

    Returns the acceptance rate of the length scale, whose logarithm takes steps of `step_size`.
    Those steps preserve the geometric mean of the DCT variances, which the field determines far more
    precisely than either parameter. The amplitude is then overrelaxed, to offset its strong
    posterior correlation with the field.
    """
    power_spectrum = prior.compute_power_spectrum(field)
    names = [name for name in ("amplitude", "length_scale") if name in prior_parameters]

    def compute_log_density(candidate: ModelValues, statistics: SpectralStatistics) -> float:
        log_prior = compute_log_scale_prior(prior_parameters, candidate, *names)
        return log_prior + statistics.compute_log_density(candidate["amplitude"])

    statistics = compute_spectral_statistics(prior, power_spectrum, len(field), values.get("length_scale"))
    log_density = compute_log_density(values, statistics)
    acceptance_rate = 0.0
    proposal_count = LENGTH_SCALE_PROPOSAL_COUNT if "length_scale" in prior_parameters else 0
    for _ in range(proposal_count):
        length_scale = values["length_scale"] * np.exp(step_size * draw_bactrian(rng))
        proposed_statistics = compute_spectral_statistics(prior, power_spectrum, len(field), length_scale)
        log_variance_change = statistics.log_variance_sum - proposed_statistics.log_variance_sum
        amplitude = values["amplitude"] * np.exp(log_variance_change / (2 * max(statistics.mode_count, 1)))
        proposal = {"length_scale": length_scale, "amplitude": amplitude}
        proposed_log_density = compute_log_density(proposal, proposed_statistics)
        if proposed_log_density > log_density - rng.standard_exponential():
            values.update(proposal)
            statistics = proposed_statistics
            log_density = proposed_log_density
            acceptance_rate += 1 / proposal_count

    amplitude, log_correction = _propose_amplitude(rng, values["amplitude"], statistics)
    proposed_log_density = compute_log_density(values | {"amplitude": amplitude}, statistics)
    if proposed_log_density + log_correction > log_density - rng.standard_exponential():
        values["amplitude"] = amplitude
    prior.set_parameters(values)
    return acceptance_rate
