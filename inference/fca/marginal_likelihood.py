"""Each pixel's untempered density with its fractions integrated out, by quadrature or importance sampling."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from bayesunmix.core.types import AnyArray, FloatArray, Matrix, Point, Vector
from bayesunmix.inference.fca.importance_sampling import FractionPoints, draw_importance_sample
from bayesunmix.inference.fca.parameters import SCALE_VARIABLES, FCAParameters, compute_median_values
from bayesunmix.inference.fca.quadrature import QuadratureBudget, integrate_pixels
from bayesunmix.inference.fca.scale_expansion import ScaleExpansion, stack_scales
from bayesunmix.inference.online_summary import select_kept_draws
from bayesunmix.inference.predictive import compute_student_t_log_constant
from bayesunmix.models.fca.model import FCAPriors

REWEIGHTED_POINT_COUNT = 16  # posterior draws per pixel, reweighted from the median to each global draw
EXPANSION_DRAW_COUNT = 12  # global draws to which the expansion in the scales is fitted
MAX_EXPANSION_ERROR = 0.01  # root mean square, in nats per pixel
MAX_DENSITY_QUADRATURE_CLASS_COUNT = 6  # with more, importance sampling is faster for so few pixels
QUADRATURE_BUDGET = QuadratureBudget(tolerance=0.1, chain_cost_per_pixel=2000, chain_fixed_cost=30_000)


def _sum_log_weights(log_weights: Matrix) -> Vector:
    """Return the log-sum-exp of each row. It has less overhead than SciPy's, and runs once per draw."""
    max_log_weights = log_weights.max(-1, keepdims=True)
    return np.asarray(max_log_weights[..., 0] + np.log(np.exp(log_weights - max_log_weights).sum(-1)))


def estimate_mean_log_density(rng: np.random.Generator, scores: Matrix, parameters: FCAParameters) -> float:
    """Return a low-cost estimate of the mean log density of `scores`, for ranking fits to the same pixels."""
    _, log_weights = draw_importance_sample(rng, scores, parameters, centre_count=5, points_per_centre=4)
    return float(_sum_log_weights(log_weights).mean())


def _integrate_by_importance(
    rng: np.random.Generator, scores: Matrix, parameters: FCAParameters
) -> tuple[Vector, FloatArray]:
    """Return each pixel's log density, and fractions (pixel, point, class) by systematic resampling."""
    fractions, log_weights = draw_importance_sample(
        rng, scores, parameters, centre_count=24, points_per_centre=12
    )
    log_densities = _sum_log_weights(log_weights)
    cumulative_weights = np.cumsum(np.exp(log_weights - log_densities[:, None]), axis=1)
    quantiles = (np.arange(REWEIGHTED_POINT_COUNT) + rng.random()) / REWEIGHTED_POINT_COUNT
    thresholds = quantiles * cumulative_weights[:, -1:]
    point_indices = np.count_nonzero(cumulative_weights[:, None] < thresholds[..., None], axis=2)
    return log_densities, np.take_along_axis(fractions, point_indices[..., None], 1)


def _integrate_fractions(
    rng: np.random.Generator, scores: Matrix, parameters: FCAParameters
) -> tuple[Vector, FloatArray]:
    """Return each pixel's log density, and posterior draws (pixel, point, class) of its fractions.

    Importance sampling is used for many classes, and for pixels that the quadrature does not resolve.
    """
    if parameters.class_count > MAX_DENSITY_QUADRATURE_CLASS_COUNT:
        return _integrate_by_importance(rng, scores, parameters)
    quadrature = integrate_pixels(rng, scores, replace(parameters, tempering_exponent=1.0), QUADRATURE_BUDGET)
    log_densities = np.log(quadrature.mass) + compute_student_t_log_constant(scores.shape[1])
    fraction_draws, _ = quadrature.sample_fractions(rng, REWEIGHTED_POINT_COUNT)
    fractions = fraction_draws.swapaxes(0, 1)
    rows = np.flatnonzero(~quadrature.is_resolved)
    if len(rows) > 0:
        log_densities[rows], fractions[rows] = _integrate_by_importance(rng, scores[rows], parameters)
    return log_densities, fractions


def compute_marginal_log_densities(
    rng: np.random.Generator, scores: Matrix, priors: FCAPriors, global_draws: Mapping[str, AnyArray]
) -> Matrix:
    """Return the log densities (chain * draw, pixel) of `scores` under `global_draws` (chain, draw, ...).

    The fractions are integrated out at the median draw, and reweighted to the other draws. If only the
    scales vary, and a `ScaleExpansion` fits a subset of the draws accurately, it is used for all draws.
    """
    median_parameters = FCAParameters.from_priors(priors, compute_median_values(global_draws))
    median_log_densities, fractions = _integrate_fractions(rng, scores, median_parameters)
    points = FractionPoints(rng, scores, fractions, median_parameters)
    median_log_joint = points.compute_log_joint(median_parameters)
    base_log_weights = median_log_densities[:, None] - np.log(REWEIGHTED_POINT_COUNT) - median_log_joint
    pooled_draws = {name: np.concatenate(draws) for name, draws in global_draws.items()}

    def reweight_points(draw_indices: Iterable[int]) -> Matrix:
        log_densities = []
        for draw_index in draw_indices:
            draw: Point = {name: draws[draw_index] for name, draws in pooled_draws.items()}
            log_joint = points.compute_log_joint(FCAParameters.from_priors(priors, draw))
            log_densities.append(_sum_log_weights(base_log_weights + log_joint))
        return np.array(log_densities)

    draw_count = len(pooled_draws["noise_sd"])
    if pooled_draws.keys() == set(SCALE_VARIABLES) and draw_count > 2 * EXPANSION_DRAW_COUNT:
        scales = stack_scales(pooled_draws)
        # The fit includes the extremes of each scale, so that no scale is extrapolated.
        extreme_indices = [scales.argmin(0), scales.argmax(0)]
        fitted_indices = np.union1d(select_kept_draws(draw_count, EXPANSION_DRAW_COUNT), extreme_indices)
        exact_log_densities = reweight_points(fitted_indices)
        expansion = ScaleExpansion.from_least_squares(scales[fitted_indices], exact_log_densities)
        expanded_log_densities = expansion.predict_targets(scales)
        if np.std(expanded_log_densities[fitted_indices] - exact_log_densities) < MAX_EXPANSION_ERROR:
            return expanded_log_densities
    return reweight_points(range(draw_count))
