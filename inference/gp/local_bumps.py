"""Local proposals at pixels whose data support a far larger fraction of a rare class than their neighbours'.

The log fraction there has two regimes: near the value that the data support the likelihood is steep,
and near the neighbours' value it is flat. No single mass matrix suits both, so HMC mixes slowly
between them. A proposal adds a compactly supported bump function to the log fraction.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import convolve, maximum_filter

from bayesunmix.core.types import Float32Array, FloatArray, IndexArray, Matrix, Vector
from bayesunmix.inference.gp.kernels.local_updates import update_bump_heights
from bayesunmix.inference.gp.likelihood import FieldLikelihood, PaddedField, pad_field
from bayesunmix.inference.gp.prior import FieldPrior

BUMP_RADII_PIXELS = (1, 3, 6)
MAX_COVERED_PROPORTION = 0.1  # of the pixels, by the bumps of one radius
MIN_LOG_ODDS = -8.0  # of the flat regime against the steep one, for a bump to be placed
REMOVAL_LOG_DECREMENT = 10.0  # a decrease in a log fraction that effectively removes the class
HEIGHT_PROPOSAL_COUNT = 12  # per bump and update
HEIGHT_STEP_SIZE = 3.0  # in SDs of the conditional prior of a bump's height


def compute_placement_statistics(
    field: PaddedField, prior: FieldPrior, likelihood: FieldLikelihood
) -> Float32Array:
    """Return the two statistics (2, class, y, x) by which bumps are placed.

    They are the negative gradient of the log prior with respect to each log fraction, and the
    decrease in a pixel's log likelihood when the class is removed from it.
    """
    log_densities = likelihood.compute_pixel_log_densities(field)
    removal_costs = np.array(
        [
            log_densities
            - likelihood.compute_pixel_log_densities(field - REMOVAL_LOG_DECREMENT * direction[:, None])
            for direction in likelihood.basis
        ]
    )
    negative_gradients = likelihood.basis @ prior.apply_precision(field)
    return np.array([prior.to_grid(negative_gradients), prior.to_grid(removal_costs)])


def _compute_placement_scores(
    statistics: NDArray[np.floating], profile: Matrix, prior: FieldPrior
) -> FloatArray:
    """Return the prior z-score (class, y, x) of a bump of this `profile` (y, x) at each pixel.

    The score is 0 where the log odds of the flat regime are below `MIN_LOG_ODDS`.
    """
    negative_gradients, removal_costs = statistics
    class_count = len(negative_gradients)
    height, width = prior.lattice.shape
    impulse = np.zeros((1, height, width))
    impulse[0, height // 2, width // 2] = 1
    bump = pad_field(convolve(impulse, profile[None], mode="constant"))
    precision = np.sum(prior.apply_precision(bump) * bump[:, : prior.pixel_count]) * (1 - 1 / class_count)
    z_scores = convolve(negative_gradients, profile[None]) / np.sqrt(precision)
    bump_costs = convolve(removal_costs, np.minimum(2 * profile[None], 1), mode="constant")
    return np.where(z_scores**2 / 2 - bump_costs > MIN_LOG_ODDS, z_scores, 0)


def _select_centres(scores: Matrix, side: int, max_covered_proportion: float) -> IndexArray:
    """Return the flat indices of the highest positive peaks of `scores` (y, x), more than `side` apart."""
    ranks = scores.argsort(None).argsort().reshape(scores.shape)  # unlike the scores, ranks have no ties
    peaks = np.flatnonzero((ranks == maximum_filter(ranks, 2 * side + 1)) & (scores > 0))
    max_count = int(max_covered_proportion * scores.size / side**2)
    return peaks[np.argsort(-ranks.flat[peaks])[:max_count]]


class LocalBumpProposal:
    """Disjoint bumps of one `radius`, in pixels, each in the log fraction of one class.

    `statistics` is the warm-up mean of `compute_placement_statistics`. The bumps stay fixed after
    warm-up, so any placement leaves the posterior invariant.
    """

    def __init__(
        self,
        statistics: NDArray[np.floating],
        radius: int,
        field: PaddedField,
        prior: FieldPrior,
        likelihood: FieldLikelihood,
        max_covered_proportion: float = MAX_COVERED_PROPORTION,
    ) -> None:
        shape = prior.lattice.shape
        side = 2 * radius + 1
        offsets = np.argwhere(np.ones((side, side))) - radius  # (offset, 2)
        profile = np.maximum(1 - np.hypot(*offsets.T) / (radius + 0.8), 0) ** 1.5
        scores = _compute_placement_scores(statistics, profile.reshape(side, side), prior)
        self.centres = _select_centres(scores.max(0), side, max_covered_proportion)
        self.directions = likelihood.basis[scores.argmax(0).flat[self.centres]].T  # (ratio, bump)

        coordinates = np.transpose(np.unravel_index(self.centres, shape))[:, None] + offsets
        is_covered = np.all((coordinates >= 0) & (coordinates < shape), axis=2) & (profile > 0)
        # The next arrays have one entry, or column, for each covered pixel.
        self.bump_indices, offset_indices = map(np.ascontiguousarray, np.nonzero(is_covered))
        self.pixel_indices = np.ravel_multi_index(tuple(coordinates[is_covered].T), shape)
        self.unit_bumps = np.ascontiguousarray(
            self.directions[:, self.bump_indices] * profile[offset_indices]
        )
        self.covered_likelihood = likelihood.select_pixels(self.pixel_indices)

        self.reference_heights = self._compute_heights(field)
        unit_field = self._add_bumps(np.zeros_like(field), np.ones(len(self)))
        self.relative_precisions = self._project_prior_gradient(unit_field, prior) / prior.precisions.mean()

    def __len__(self) -> int:
        return len(self.centres)

    def _compute_heights(self, field: PaddedField) -> Vector:
        """Return the coordinate (bump,) of `field` along each bump's direction, at its centre."""
        projections = np.sum(field[:, self.centres] * self.directions, axis=0, dtype=float)
        return np.asarray(projections / np.sum(self.directions**2, axis=0))

    def _project_prior_gradient(self, field: PaddedField, prior: FieldPrior) -> Vector:
        """Return the derivative (bump,) of the negative log prior with respect to each height."""
        pixel_terms = np.sum(prior.apply_precision(field)[:, self.pixel_indices] * self.unit_bumps, axis=0)
        return np.bincount(self.bump_indices, pixel_terms)

    def _add_bumps(self, field: PaddedField, heights: Vector) -> PaddedField:
        """Return a copy of `field` with bumps of these `heights` (bump,) added."""
        field = field.copy()
        field[:, self.pixel_indices] += self.unit_bumps * heights[self.bump_indices]
        return field

    def update_field(
        self, rng: np.random.Generator, field: PaddedField, prior: FieldPrior, likelihood: FieldLikelihood
    ) -> PaddedField:
        """Return `field` after one surrogate transition of the heights.

        Each height takes Metropolis steps under a surrogate prior in which the bumps are independent.
        One joint Metropolis test then corrects for the exact prior.
        """
        heights = self._compute_heights(field) - self.reference_heights
        base_field = self._add_bumps(field, -heights)  # the surrogate must not depend on the heights
        precisions = self.relative_precisions * prior.precisions.mean()
        proposed_heights = update_bump_heights(
            rng,
            heights,
            np.ascontiguousarray(base_field[:, self.pixel_indices] + likelihood.field_mean),
            self.unit_bumps,
            self.bump_indices,
            self.covered_likelihood.scores,
            self.covered_likelihood.observed_mask,
            likelihood.mixing,
            self._project_prior_gradient(base_field, prior),
            precisions,
            HEIGHT_STEP_SIZE / np.sqrt(precisions),
            HEIGHT_PROPOSAL_COUNT,
        )
        # For a symmetric matrix A, h'ᵀ A h' - hᵀ A h = (h' - h)ᵀ A (h' + h).
        height_sums = proposed_heights + heights
        exact_products = self._project_prior_gradient(
            self._add_bumps(np.zeros_like(field), height_sums), prior
        )
        surrogate_error = (proposed_heights - heights) @ (exact_products - precisions * height_sums)
        if surrogate_error / 2 < rng.standard_exponential():
            return self._add_bumps(base_field, proposed_heights)
        return field


def build_bump_proposals(
    statistics: NDArray[np.floating], field: PaddedField, prior: FieldPrior, likelihood: FieldLikelihood
) -> list[LocalBumpProposal]:
    """Return a proposal for each radius that fits in the lattice and has at least one bump."""
    proposals = [
        LocalBumpProposal(statistics, radius, field, prior, likelihood)
        for radius in BUMP_RADII_PIXELS
        if radius < min(prior.lattice.shape)
    ]
    return [proposal for proposal in proposals if len(proposal) > 0]
