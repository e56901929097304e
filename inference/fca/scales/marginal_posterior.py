"""The posterior of FCA's scales with the fractions integrated out, if many pixels make it narrow.

The marginal likelihood is estimated by reweighting posterior draws of the fractions, and is then
approximated by a quadratic expansion about its mode. The expansion is validated at new points. If that
fails, the caller uses Gibbs sampling.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self

import numpy as np
from scipy.special import softmax

from bayesunmix.core.types import FloatArray, Matrix, Vector
from bayesunmix.inference.fca.gibbs.state import AbundanceState
from bayesunmix.inference.fca.parameters import FCAParameters
from bayesunmix.inference.fca.pilot import PilotSampler
from bayesunmix.inference.fca.scale_expansion import ScaleExpansion
from bayesunmix.models.fca.model import FCAPriors

MIN_PIXEL_COUNT = 128  # with fewer, the posterior is too wide to be covered by reweighting one set of draws

# The search for the mode
FIRST_ROUND_DRAW_COUNT = 2  # of each pixel's fractions; this round only locates the mode approximately
ROUND_DRAW_COUNT = 12
MAX_ROUND_COUNT = 4  # after the first
MAX_MODE_SHIFT_SDS = 3.0  # from the scales at which the fractions were drawn to the mode that they give
MAX_NEWTON_STEP_COUNT = 12
MAX_LOG_SCALE_STEP = 1.0
FINITE_DIFFERENCE_STEP = 0.03  # in a log scale

# The fit of the expansion
INITIAL_DESIGN_POINT_COUNT = 14
VALIDATION_POINT_COUNT = 8  # each set of points tests the last fit, and is then added to the design
MAX_VALIDATION_COUNT = 3
HALF_WEIGHT_LOG_DENSITY_GAP = 5.0  # a design point this far below the best one has half the weight
MAX_EXPANSION_ERROR = 0.5  # the SD over the posterior, in nats

# The independence sampler
PROPOSAL_DEGREES_OF_FREEDOM = 4
MAX_PROPOSAL_SDS = 6.0  # above the centre
ADAPTATION_PROPOSAL_COUNT = 2000
METROPOLIS_STEP_COUNT = 25  # per draw


@dataclass(frozen=True)
class _LogScalePrior:
    """Independent normal priors of the log scales."""

    mean: Vector  # (scale,)
    sd: Vector  # (scale,)

    def compute_log_density(self, log_scales: FloatArray) -> FloatArray:
        """Return the log density of `log_scales` (..., scale), up to a constant."""
        return np.asarray(-0.5 * np.sum(((log_scales - self.mean) / self.sd) ** 2, axis=-1))


def _replace_scales(parameters: FCAParameters, log_scales: Vector) -> FCAParameters:
    """Return `parameters` at `log_scales`, which are in the order of `SCALE_VARIABLES`."""
    noise_sd, brightness_sd, variability = np.exp(log_scales).tolist()
    return replace(parameters, noise_sd=noise_sd, brightness_sd=brightness_sd, variability=variability)


class _MarginalLikelihood:
    """An importance-sampling estimate from `draw_count` draws of the fractions at `reference_log_scales`."""

    def __init__(self, sampler: PilotSampler, reference_log_scales: Vector, draw_count: int) -> None:
        self.draw_count = draw_count
        self.parameters = _replace_scales(sampler.parameters, reference_log_scales)
        sampler.set_parameters(self.parameters)
        fractions = np.concatenate(sampler.sample_fractions(draw_count))
        scores = np.tile(sampler.scores, (draw_count, 1))
        self.state = AbundanceState(scores, self.parameters.class_count, threads=1)
        self.state.set_fractions(self.parameters.to_likelihood(), fractions)

    def compute_log_ratio(self, log_scales: Vector) -> float:
        """Return the log marginal likelihood at `log_scales`, less its value at the reference."""
        state = self.state
        likelihood = _replace_scales(self.parameters, log_scales).to_likelihood()
        ratio_lanes = state.compute_log_likelihood(likelihood, state.fraction_lanes) - state.log_likelihood
        log_ratios = ratio_lanes.ravel()[: state.pixel_count].reshape(self.draw_count, -1)
        max_log_ratios = log_ratios.max(0)
        pixel_log_ratios = max_log_ratios + np.log(np.exp(log_ratios - max_log_ratios).mean(0))
        return float(np.sum(pixel_log_ratios, dtype=float))


def _estimate_derivatives(
    compute_value: Callable[[Vector], float], point: Vector, value: float
) -> tuple[Vector, Matrix]:
    """Return the gradient and the negative Hessian at `point` by finite differences, given its `value`."""
    increments = FINITE_DIFFERENCE_STEP * np.eye(len(point))
    forward_values = np.array([compute_value(point + increment) for increment in increments])
    backward_values = np.array([compute_value(point - increment) for increment in increments])
    second_differences = np.diag(2 * value - forward_values - backward_values)
    for row, column in combinations(range(len(point)), 2):
        diagonal_value = compute_value(point + increments[row] + increments[column])
        mixed_difference = forward_values[row] + forward_values[column] - value - diagonal_value
        second_differences[row, column] = mixed_difference
        second_differences[column, row] = mixed_difference
    gradient = (forward_values - backward_values) / (2 * FINITE_DIFFERENCE_STEP)
    return gradient, second_differences / FINITE_DIFFERENCE_STEP**2


def _find_mode(
    likelihood: _MarginalLikelihood, prior: _LogScalePrior, point: Vector
) -> tuple[Vector, Matrix]:
    """Return the posterior mode of the log scales and its precision, by Newton's method from `point`."""

    def compute_log_posterior(log_scales: Vector) -> float:
        return likelihood.compute_log_ratio(log_scales) + float(prior.compute_log_density(log_scales))

    value = compute_log_posterior(point)
    for _ in range(MAX_NEWTON_STEP_COUNT):
        gradient, negative_hessian = _estimate_derivatives(compute_log_posterior, point, value)
        eigenvalues, eigenvectors = np.linalg.eigh(negative_hessian)
        precision = eigenvectors * np.maximum(np.abs(eigenvalues), prior.sd.max() ** -2) @ eigenvectors.T
        step = np.linalg.solve(precision, gradient)
        step /= max(np.abs(step).max() / MAX_LOG_SCALE_STEP, 1)
        # Backtrack until the posterior increases. A step within one posterior SD ends the search.
        while step @ precision @ step > 1:
            new_value = compute_log_posterior(point + step)
            if new_value > value:
                break
            step /= 2
        else:
            return point + step, precision
        point = point + step
        value = new_value
    return point, precision


@dataclass(frozen=True)
class MarginalScales:
    """The approximate posterior of the log scales, with a multivariate t proposal for sampling it."""

    prior: _LogScalePrior
    log_likelihood: ScaleExpansion
    proposal_mean: Vector  # (scale,)
    proposal_factor: Matrix  # (scale, scale): the Cholesky factor of the proposal's scale matrix

    def _draw_proposals(self, rng: np.random.Generator, proposal_count: int) -> tuple[Matrix, Vector]:
        """Return log scales (proposal, scale), and their unnormalised log importance weights."""
        degrees = PROPOSAL_DEGREES_OF_FREEDOM
        scale_count = len(self.proposal_mean)
        variates = rng.standard_normal((proposal_count, scale_count))
        variates *= np.sqrt(degrees / rng.chisquare(degrees, (proposal_count, 1)))
        proposals = self.proposal_mean + variates @ self.proposal_factor.T
        log_weights = (degrees + scale_count) / 2 * np.log1p(np.vecdot(variates, variates) / degrees)
        log_weights += self.prior.compute_log_density(proposals)
        # The expansion is not valid for scales far above those that it was fitted to.
        upper_bounds = self.proposal_mean + MAX_PROPOSAL_SDS * np.linalg.norm(self.proposal_factor, axis=1)
        is_valid = np.all(proposals < upper_bounds, axis=1)
        log_weights[is_valid] += self.log_likelihood.predict_targets(np.exp(proposals[is_valid]))
        return proposals, np.where(is_valid, log_weights, -np.inf)

    def adapt_proposal(self, rng: np.random.Generator) -> Self:
        """Return a copy whose proposal has the posterior's importance-weighted mean and covariance."""
        proposals, log_weights = self._draw_proposals(rng, ADAPTATION_PROPOSAL_COUNT)
        weights = softmax(log_weights)
        mean = weights @ proposals
        regularization = self.proposal_factor @ self.proposal_factor.T / 10
        covariance = weights * (proposals - mean).T @ (proposals - mean) + regularization
        return replace(self, proposal_mean=mean, proposal_factor=np.linalg.cholesky(covariance))

    def sample_log_scales(self, rng: np.random.Generator, draw_count: int) -> Matrix:
        """Return independent draws (draw, scale). Each is the last state of its own independence sampler."""
        proposals, log_weights = self._draw_proposals(rng, METROPOLIS_STEP_COUNT * draw_count)
        indices_by_step = np.arange(len(proposals)).reshape(METROPOLIS_STEP_COUNT, draw_count)
        current_indices = indices_by_step[0]
        for proposed_indices in indices_by_step[1:]:
            thresholds = log_weights[proposed_indices] + rng.standard_exponential(draw_count)
            is_accepted = thresholds > log_weights[current_indices]
            current_indices = np.where(is_accepted, proposed_indices, current_indices)
        return np.asarray(proposals[current_indices])


def _fit_expansion(
    rng: np.random.Generator,
    likelihood: _MarginalLikelihood,
    prior: _LogScalePrior,
    mode: Vector,
    precision: Matrix,
) -> MarginalScales | None:
    """Return the expanded posterior, or None if it does not predict the likelihood at its own draws.

    The first design points come from the Laplace approximation, and later ones from the latest fit.
    """
    laplace_factor = np.linalg.cholesky(np.linalg.inv(precision))

    def evaluate_points(points: Matrix) -> Vector:
        return np.array([likelihood.compute_log_ratio(point) for point in points])

    def fit_posterior(points: Matrix, log_likelihoods: Vector) -> MarginalScales:
        log_posteriors = log_likelihoods + prior.compute_log_density(points)
        weights = 1 / (1 + ((log_posteriors.max() - log_posteriors) / HALF_WEIGHT_LOG_DENSITY_GAP) ** 2)
        expansion = ScaleExpansion.from_least_squares(np.exp(points), log_likelihoods, weights)
        return MarginalScales(prior, expansion, mode, laplace_factor).adapt_proposal(rng)

    design_points = mode + rng.standard_normal((INITIAL_DESIGN_POINT_COUNT, len(mode))) @ laplace_factor.T
    design_values = evaluate_points(design_points)
    posterior = fit_posterior(design_points, design_values)
    for _ in range(MAX_VALIDATION_COUNT):
        validation_points = posterior.sample_log_scales(rng, VALIDATION_POINT_COUNT)
        validation_values = evaluate_points(validation_points)
        predicted_values = posterior.log_likelihood.predict_targets(np.exp(validation_points))
        design_points = np.r_[design_points, validation_points]
        design_values = np.r_[design_values, validation_values]
        posterior = fit_posterior(design_points, design_values)
        if np.std(predicted_values - validation_values, ddof=1) < MAX_EXPANSION_ERROR:
            return posterior
    return None


def fit_marginal_scales(rng: np.random.Generator, scores: Matrix, priors: FCAPriors) -> MarginalScales | None:
    """Return the posterior of the scales of a model without subclasses, or None if the expansion fails."""
    if len(scores) < MIN_PIXEL_COUNT:
        return None
    scale_priors = priors.noise_sd, priors.brightness_sd, priors.variability
    prior = _LogScalePrior(
        mean=np.log(np.array([scale_prior.median for scale_prior in scale_priors])),
        sd=np.array([scale_prior.log_sd for scale_prior in scale_priors]),
    )
    sampler = PilotSampler(rng, scores, FCAParameters.from_priors(priors))
    mode, _ = _find_mode(_MarginalLikelihood(sampler, prior.mean, FIRST_ROUND_DRAW_COUNT), prior, prior.mean)
    for _ in range(MAX_ROUND_COUNT):
        reference = mode
        likelihood = _MarginalLikelihood(sampler, reference, ROUND_DRAW_COUNT)
        mode, precision = _find_mode(likelihood, prior, reference)
        if (mode - reference) @ precision @ (mode - reference) < MAX_MODE_SHIFT_SDS**2:
            return _fit_expansion(rng, likelihood, prior, mode, precision)
    return None
