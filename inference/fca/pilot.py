"""The pilot sample of pixels for the global stages, and draws of its fractions given the global variables."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from bayesunmix.core.least_squares import solve_nnls
from bayesunmix.core.subspace import Subspace
from bayesunmix.core.types import Float32Array, FloatArray, IndexArray, Matrix, Vector
from bayesunmix.inference.fca.gibbs.state import AbundanceState, AbundanceSweep, ProposalType
from bayesunmix.inference.fca.kernels.whiteners import compute_whiteners
from bayesunmix.inference.fca.parameters import FCAParameters
from bayesunmix.inference.fca.quadrature import QuadratureBudget, integrate_pixels
from bayesunmix.inference.runners import advance_chain
from bayesunmix.inference.simd.blocks import LANE_COUNT, to_lanes
from bayesunmix.models.fca.config import CONFIG
from bayesunmix.models.fca.defaults import compute_min_pixel_rms
from bayesunmix.models.fca.model import FCAPriors

PILOT_PIXEL_COUNT = 384
SURROGATE_UPDATE_COUNT = 2  # during a chain's warm-up
SWEEPS_PER_SURROGATE_UPDATE = 3
RESIDUAL_DRAW_COUNT = 6
RESIDUAL_THINNING = 2  # sweeps per draw of the residuals
# Pilot draws are averaged over the pixels, so they need fewer nodes than a map does.
QUADRATURE_BUDGET = QuadratureBudget(tolerance=0.4, chain_cost_per_pixel=200, chain_fixed_cost=100_000)
MIN_RESOLVED_PROPORTION = 0.9  # of the pixels; below it, a chain replaces the quadrature
MAX_PILOT_QUADRATURE_CLASS_COUNT = 8  # with more, so few pixels share a box that a chain is faster


@dataclass(frozen=True)
class PilotSample:
    """The weighted pixels from which the mismatch and the prevalence are estimated."""

    scores: Matrix  # (pixel, component)
    weights: Vector  # (pixel,): those of a group of near-duplicates sum to 1

    @property
    def evidence_weights(self) -> Vector:
        """The exponents of the pixels' likelihoods, whose sum is at most `CONFIG.evidence_pixel_count`."""
        return self.weights * min(CONFIG.evidence_pixel_count / self.weights.sum(), 1)


def select_pilot_sample(
    spectra: Matrix, library: list[Matrix], subspace: Subspace, priors: FCAPriors
) -> PilotSample:
    """Return the scores and weights of the `spectra` (pixel, band) that are informative about `library`.

    Pixels that are too dark to be its mixtures, such as unlisted water, are excluded unless all are.
    """
    class_means = np.array([class_spectra.mean(0) for class_spectra in library])
    fitted_spectra = solve_nnls(spectra, class_means) @ class_means
    is_bright = np.sqrt(np.mean(fitted_spectra**2, axis=1)) >= compute_min_pixel_rms(library)
    scores = subspace.project_spectra(spectra[is_bright] if is_bright.any() else spectra)
    coordinates = scores @ FCAParameters.from_priors(priors).compute_similarity_embedding().projection
    duplicate_counts = np.count_nonzero(cdist(coordinates, coordinates) <= CONFIG.duplicate_radius, axis=1)
    return PilotSample(scores, 1 / duplicate_counts)


@dataclass(frozen=True, kw_only=True)
class PosteriorResiduals:
    """The residuals of the scores under posterior draws of the fractions."""

    fractions: FloatArray  # (draw, pixel, class)
    values: FloatArray  # (draw, pixel, component)
    whiteners: Float32Array  # (draw, pixel, component, component): W, where W'W inverts the scale matrix
    standardized_values: Float32Array  # (draw, pixel, component): W times the residual
    mean_scale_matrix: Matrix  # (component, component)

    @property
    def squared_distances(self) -> Matrix:
        """The squared Mahalanobis distances (draw, pixel)."""
        return np.vecdot(self.standardized_values, self.standardized_values).astype(float)


class _MetropolisChain:
    """A chain of the fractions, which continues from its last state when the parameters change."""

    def __init__(self, rng: np.random.Generator, scores: Matrix, parameters: FCAParameters) -> None:
        self.rng = rng
        self.state = AbundanceState(scores, parameters.class_count, threads=1)
        self.state.set_fractions(parameters.to_likelihood(), parameters.estimate_fractions(scores))
        self.state.draw_subclasses(rng)

    def run_warmup(self, parameters: FCAParameters) -> None:
        """Adapt the proposals to `parameters`, starting from the current fractions."""
        prior = parameters.to_support_prior()
        proposal_types = ProposalType.INDEPENDENCE, ProposalType.RANDOM_WALK
        self.sweep = AbundanceSweep(self.rng, self.state, prior, proposal_types)
        self.state.set_likelihood(parameters.to_likelihood())
        self.state.update_proposal_table(prior)
        for _ in range(SURROGATE_UPDATE_COUNT):
            self.state.update_surrogate()
            advance_chain([self.sweep], {}, SWEEPS_PER_SURROGATE_UPDATE)

    def sample_fractions(self, draw_count: int, thinning: int) -> tuple[FloatArray, IndexArray]:
        """Return fractions (draw, pixel, class) and subclasses (draw, pixel), `thinning` sweeps apart."""
        fraction_draws = []
        subclass_draws = []
        for _ in range(draw_count):
            advance_chain([self.sweep], {}, thinning)
            fraction_draws.append(self.state.get_fractions())
            subclass_draws.append(self.state.get_subclasses())
        return np.array(fraction_draws), np.array(subclass_draws)


class PilotSampler:
    """A sampler of the fractions of the pixels with `scores` (pixel, component), given `parameters`.

    It uses as many leading components as `parameters` has. Draws come from a coarse quadrature, or from
    a Metropolis chain once a quadrature has left too many pixels unresolved.
    """

    def __init__(self, rng: np.random.Generator, scores: Matrix, parameters: FCAParameters) -> None:
        self.rng = rng
        self.scores = scores[:, : parameters.component_count]
        self._chain: _MetropolisChain | None = None
        if parameters.class_count > MAX_PILOT_QUADRATURE_CLASS_COUNT:
            self._chain = _MetropolisChain(rng, self.scores, parameters)
        self.set_parameters(parameters)

    def set_parameters(self, parameters: FCAParameters) -> None:
        """Condition later draws on `parameters`, which must have the same classes and components."""
        self.parameters = parameters
        self._is_prepared = False

    def _prepare_sampling(self) -> None:
        """Compute the quadrature or warm up the chain, for the current parameters."""
        if self._chain is None:
            self._quadrature = integrate_pixels(self.rng, self.scores, self.parameters, QUADRATURE_BUDGET)
            if self._quadrature.is_resolved.mean() < MIN_RESOLVED_PROPORTION:
                self._chain = _MetropolisChain(self.rng, self.scores, self.parameters)
        if self._chain is not None:
            self._chain.run_warmup(self.parameters)
        self._is_prepared = True

    def _sample_pixel_variables(self, draw_count: int, thinning: int) -> tuple[FloatArray, IndexArray]:
        if not self._is_prepared:
            self._prepare_sampling()
        if self._chain is None:
            return self._quadrature.sample_fractions(self.rng, draw_count)
        return self._chain.sample_fractions(draw_count, thinning)

    def sample_fractions(self, draw_count: int, thinning: int = 1) -> FloatArray:
        """Return new draws (draw, pixel, class). A chain runs `thinning` sweeps per draw."""
        fractions, _ = self._sample_pixel_variables(draw_count, thinning)
        return fractions

    def sample_residuals(self, draw_count: int = RESIDUAL_DRAW_COUNT) -> PosteriorResiduals:
        """Return the residuals under `draw_count` new draws."""
        fractions, subclass_indices = self._sample_pixel_variables(draw_count, RESIDUAL_THINNING)
        stacked_fractions = np.concatenate(fractions)
        means, mean_scale_matrix = self.parameters.compute_pooled_moments(
            stacked_fractions, subclass_indices.ravel()
        )
        residuals = self.scores - means.reshape(draw_count, *self.scores.shape)
        fraction_lanes = to_lanes(stacked_fractions)
        subclass_lanes = to_lanes(subclass_indices.reshape(-1, 1)).reshape(-1, LANE_COUNT)
        padded_whiteners = compute_whiteners(self.parameters.to_likelihood(), fraction_lanes, subclass_lanes)
        whiteners = padded_whiteners[: len(stacked_fractions)].reshape(*residuals.shape, -1)
        return PosteriorResiduals(
            fractions=fractions,
            values=residuals,
            whiteners=whiteners,
            standardized_values=np.matvec(whiteners, residuals.astype(np.float32)),
            mean_scale_matrix=mean_scale_matrix,
        )
