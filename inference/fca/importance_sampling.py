"""An importance sampler of each pixel's fractions, whose weights estimate the marginal likelihood."""

from dataclasses import dataclass, replace

import numpy as np

from bayesunmix.core.types import FloatArray, Matrix
from bayesunmix.inference.fca.gibbs.state import AbundanceState, AbundanceSweep, ProposalType
from bayesunmix.inference.fca.kernels.surrogate import UNIFORM_PRECISION
from bayesunmix.inference.fca.parameters import FCAParameters
from bayesunmix.inference.predictive import compute_student_t_log_constant
from bayesunmix.inference.runners import advance_chain
from bayesunmix.inference.simd.blocks import LaneArray
from bayesunmix.models.distributions.sparse_simplex import draw_sparse_simplex
from bayesunmix.models.fca.model import DEGREES_OF_FREEDOM

CENTRE_TEMPERING_EXPONENT = 0.8  # makes the proposal's centres overdispersed relative to the posterior
SURROGATE_UPDATE_COUNT = 2  # in the chains that draw the centres
SWEEPS_PER_SURROGATE_UPDATE = 5


class FractionPoints:
    """Fixed `fractions` (pixel, point, class), whose untempered densities are evaluated repeatedly.

    Each point gets one subclass, which is drawn under `parameters`.
    """

    def __init__(
        self, rng: np.random.Generator, scores: Matrix, fractions: FloatArray, parameters: FCAParameters
    ) -> None:
        pixel_count, point_count, class_count = fractions.shape
        self._shape = pixel_count, point_count
        self._presence_indicators = (fractions > 0).astype(np.float32)
        self._support_sizes = np.count_nonzero(fractions, axis=2)
        self._state = AbundanceState(scores.repeat(point_count, 0), class_count, threads=1)
        likelihood = replace(parameters, tempering_exponent=1.0).to_likelihood()
        self._state.set_fractions(likelihood, fractions.reshape(-1, class_count))
        # (pixel, point), with the subclass summed out
        self.marginal_log_likelihood = self._from_lanes(self._state.draw_subclasses(rng))

    def _from_lanes(self, lanes: LaneArray) -> LaneArray:
        return lanes.ravel()[: self._state.pixel_count].reshape(self._shape)

    def compute_log_prior(self, parameters: FCAParameters) -> Matrix:
        """Return the log prior densities (pixel, point) of the fractions."""
        prior = parameters.to_support_prior()
        size_terms = prior.by_size[self._support_sizes - 1]
        return np.asarray(size_terms + self._presence_indicators @ prior.by_class, float)

    def compute_log_joint(self, parameters: FCAParameters) -> Matrix:
        """Return the log joint densities (pixel, point) with the scores, without the t's constant."""
        likelihood = replace(parameters, tempering_exponent=1.0).to_likelihood()
        log_likelihood = self._state.compute_log_likelihood(likelihood, self._state.fraction_lanes)
        return self._from_lanes(log_likelihood) + self.compute_log_prior(parameters)


def _draw_centres(
    rng: np.random.Generator, scores: Matrix, parameters: FCAParameters, centre_count: int
) -> FloatArray:
    """Return approximate posterior draws (pixel, centre, class), each from a short independent chain."""
    repeated_scores = scores.repeat(centre_count, 0)
    likelihood = replace(parameters, tempering_exponent=CENTRE_TEMPERING_EXPONENT).to_likelihood()
    state = AbundanceState(repeated_scores, parameters.class_count, threads=1)
    state.set_fractions(likelihood, parameters.estimate_fractions(repeated_scores, rng))
    sweep = AbundanceSweep(rng, state, parameters.to_support_prior(), [ProposalType.RANDOM_WALK])
    for _ in range(SURROGATE_UPDATE_COUNT):
        state.draw_subclasses(rng)
        state.update_surrogate()
        advance_chain([sweep], {}, SWEEPS_PER_SURROGATE_UPDATE)
    return state.get_fractions().reshape(-1, centre_count, parameters.class_count)


def _approximate_precisions(scores: Matrix, parameters: FCAParameters, centres: FloatArray) -> FloatArray:
    """Return the Gauss-Newton precision (pixel, class, class) of the fractions, at the mean of `centres`."""
    class_count = parameters.class_count
    means, scale_matrices = parameters.compute_mixture_moments(centres.mean(1), np.mean(centres**2, axis=1))
    designs = np.broadcast_to(
        parameters.class_means.T, (len(scores), parameters.component_count, class_count)
    )
    # One solve gives the whitened inner products of the class means and, in the last column, the residual.
    columns = np.concatenate([designs, (scores - means)[:, :, None]], axis=2)
    products = columns.mT @ np.linalg.solve(scale_matrices, columns)
    squared_distances = products[:, -1:, -1:]
    student_weights = (DEGREES_OF_FREEDOM + parameters.component_count) / (
        DEGREES_OF_FREEDOM + class_count + squared_distances
    )
    return np.asarray(student_weights * products[:, :-1, :-1] + UNIFORM_PRECISION * np.eye(class_count))


@dataclass(frozen=True)
class _FaceGaussians:
    """Gaussians on faces of the simplex, one for each pixel and centre.

    The free coordinates of a face are its fractions except the largest, which the unit sum determines.
    """

    centres: FloatArray  # (pixel, centre, class)
    free_indicators: FloatArray  # (pixel, centre, class): 1 for a free coordinate, and otherwise 0
    directions: FloatArray  # (pixel, centre, coordinate, class): the change of the fractions per coordinate
    precision_factors: FloatArray  # (pixel, centre, coordinate, coordinate): lower Cholesky factors

    def draw_points(self, rng: np.random.Generator, point_count: int) -> FloatArray:
        """Return `point_count` draws of each Gaussian as (pixel, point, class). Some may be negative."""
        pixel_count, centre_count, class_count = self.centres.shape
        normal_variates = rng.standard_normal((pixel_count, centre_count, point_count, class_count))
        offsets = normal_variates @ np.linalg.solve(self.precision_factors, self.directions)
        return (self.centres[:, :, None] + offsets).reshape(pixel_count, -1, class_count)

    def add_densities(self, fractions: FloatArray, total_density: Matrix) -> None:
        """Add each Gaussian's density at `fractions` (pixel, point, class) to `total_density`, in place."""
        class_bits = 1 << np.arange(fractions.shape[2])
        point_supports = (fractions > 0) @ class_bits
        centre_supports = (self.centres > 0) @ class_bits
        log_determinants = np.log(np.diagonal(self.precision_factors, axis1=2, axis2=3)).sum(2)
        log_constants = log_determinants - self.free_indicators.sum(2) * np.log(2 * np.pi) / 2
        for index in range(self.centres.shape[1]):
            whiteners = self.free_indicators[:, index, :, None] * self.precision_factors[:, index]
            deviations = (fractions - self.centres[:, index, None]) @ whiteners
            squared_distances = np.einsum("pij,pij->pi", deviations, deviations)
            density = np.exp(log_constants[:, index, None] - squared_distances / 2)
            total_density += np.where(point_supports == centre_supports[:, index, None], density, 0)


def _build_face_gaussians(centres: FloatArray, precisions: FloatArray) -> _FaceGaussians:
    """Return Gaussians at `centres`, with `precisions` (pixel, class, class) restricted to their faces."""
    identity = np.eye(centres.shape[2])
    leading_indicators = identity[centres.argmax(2)]
    free_indicators = (centres > 0).astype(float) - leading_indicators
    directions = free_indicators[..., None] * (identity - leading_indicators[..., None, :])
    # A unit diagonal for the coordinates that are not free makes the matrices positive definite.
    padding = (1 - free_indicators)[..., None] * identity
    face_precisions = directions @ precisions[:, None] @ directions.mT + padding
    return _FaceGaussians(centres, free_indicators, directions, np.linalg.cholesky(face_precisions))


def draw_importance_sample(
    rng: np.random.Generator,
    scores: Matrix,
    parameters: FCAParameters,
    *,
    centre_count: int,
    points_per_centre: int,
) -> tuple[FloatArray, Matrix]:
    """Return fractions (pixel, point, class), and log weights that sum to the untempered marginal density.

    The proposal is a defensive mixture: `points_per_centre` points from each of `centre_count` Gaussians
    around approximate posterior draws, and as many from the prior.
    """
    centres = _draw_centres(rng, scores, parameters, centre_count)
    gaussians = _build_face_gaussians(centres, _approximate_precisions(scores, parameters, centres))
    gaussian_points = gaussians.draw_points(rng, points_per_centre)
    prior_points = draw_sparse_simplex(parameters.prevalence, rng, (len(scores), points_per_centre))
    fractions = np.concatenate([gaussian_points, prior_points], axis=1)

    # Points outside the simplex are evaluated at their absolute values, and get a weight of 0 below.
    points = FractionPoints(rng, scores, np.abs(fractions), parameters)
    log_prior = points.compute_log_prior(parameters)
    proposal_density = np.exp(log_prior)
    gaussians.add_densities(fractions, proposal_density)
    log_joint = points.marginal_log_likelihood + log_prior + compute_student_t_log_constant(scores.shape[1])
    log_weights = log_joint - np.log(points_per_centre * proposal_density)
    return fractions, np.where((fractions < 0).any(2), -np.inf, log_weights)
