"""The fractions under a Markov random field (MRF) on their supports, and the estimation of its parameters."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy.special import expit, logit

from bayesunmix.core.types import AnyArray, BoolArray, FloatArray, IndexArray, Matrix, Point, Vector
from bayesunmix.inference.fca.gibbs.state import AbundanceState
from bayesunmix.inference.fca.kernels.support_prior import count_neighbour_classes
from bayesunmix.inference.simd.blocks import LANE_COUNT, LaneArray, from_lanes
from bayesunmix.models.distributions.mrf import MAX_CONTEXT_STRENGTH, find_neighbour_indices
from bayesunmix.models.distributions.sparse_simplex import draw_sparse_simplex

MIN_PREVALENCE = 1e-3  # the estimates stay at least this far from 0 and from 1
MAX_LOG_ODDS_STEP = 0.3  # per Newton step, in a pixel's log odds of a class
AVERAGED_WARMUP_PROPORTION = 0.3  # the final estimate is the mean over this last proportion of warm-up


class MRFAbundanceState(AbundanceState):
    """The state of pixels at `coordinates` (pixel, 2), stored in the order of a four-colouring of the grid.

    Pixels of one colour are not neighbours, so they are conditionally independent and updated together.
    """

    def __init__(self, scores: Matrix, class_count: int, threads: int, coordinates: IndexArray) -> None:
        colours = 2 * (coordinates[:, 0] % 2) + coordinates[:, 1] % 2
        self.strength = 0.0
        self.storage_order = np.argsort(colours, kind="stable")
        self.inverse_order = np.argsort(self.storage_order)
        self.colour_boundaries = np.unique(np.r_[0, np.cumsum(np.bincount(colours))]).tolist()
        self.neighbour_indices = find_neighbour_indices(coordinates[self.storage_order])
        super().__init__(scores[self.storage_order], class_count, threads)
        self._neighbour_lanes = np.empty((self.block_count, class_count, LANE_COUNT), np.float32)

    def _to_lanes(self, pixel_values: AnyArray) -> LaneArray:
        return super()._to_lanes(pixel_values[self.storage_order])

    def _from_lanes(self, lanes: LaneArray) -> Matrix:
        return super()._from_lanes(lanes).take(self.inverse_order, axis=0)

    def _count_neighbours(self, start: int, stop: int) -> None:
        """Write the neighbour counts of the pixels from `start` to `stop` to `_neighbour_lanes`."""
        count_neighbour_classes(
            start, stop, self.neighbour_indices, self.fraction_lanes, self._neighbour_lanes
        )

    def get_supports_and_neighbour_counts(self) -> tuple[BoolArray, Matrix]:
        """Return the supports and the neighbour counts, both (pixel, class) in storage order.

        A count is the number of neighbours that contain the class, less the number that do not.
        """
        self._count_neighbours(0, self.pixel_count)
        supports = from_lanes(self.fraction_lanes, self.pixel_count) > 0
        return supports, from_lanes(self._neighbour_lanes, self.pixel_count)

    def _iterate_independent_groups(self) -> Iterator[tuple[range, LaneArray]]:
        for start, stop in pairwise(self.colour_boundaries):
            blocks = range(start // LANE_COUNT, math.ceil(stop / LANE_COUNT))
            # The first and last blocks may hold pixels of another colour. NaN rejects their proposals.
            self._neighbour_lanes[[blocks[0], blocks[-1]]] = np.nan
            self._count_neighbours(start, stop)
            self._neighbour_lanes[blocks.start : blocks.stop] *= self.strength
            yield blocks, self._neighbour_lanes


def _estimate_gradient_and_information(
    rng: np.random.Generator, estimate: Vector, state: MRFAbundanceState
) -> tuple[Vector, Matrix]:
    """Return the gradient and the regularised Fisher information of the log pseudo-likelihood.

    Both are Monte Carlo estimates from two draws of each support, conditional on its neighbours.
    """
    supports, neighbour_counts = state.get_supports_and_neighbour_counts()
    probabilities = expit(estimate[:-1] + estimate[-1] * neighbour_counts)
    drawn_supports = draw_sparse_simplex(probabilities, rng, (2, len(neighbour_counts))) > 0

    def compute_sufficient_statistics(pixel_supports: BoolArray) -> Matrix:
        return np.asarray(np.c_[pixel_supports, np.einsum("pk,pk->p", pixel_supports, neighbour_counts)])

    observed = compute_sufficient_statistics(supports)
    first_draw, second_draw = map(compute_sufficient_statistics, drawn_supports)
    gradient = np.sum(observed - (first_draw + second_draw) / 2, axis=0)
    information = (first_draw - second_draw).T @ (first_draw - second_draw) / 2 + np.eye(len(estimate))
    return gradient, information


class MRFEstimator:
    """Stochastic EM for the prevalence and the MRF strength, over `sweep_count` warm-up sweeps.

    It maximises the pseudo-likelihood of each support given its neighbours, which does not involve the
    field's normalising constant. If `prevalence_bounds` is None, the prevalence stays fixed.
    """

    def __init__(self, prevalence_bounds: tuple[FloatArray, ...] | None, sweep_count: int) -> None:
        self.prevalence_bounds = prevalence_bounds
        self.sweep_count = sweep_count
        self.history: list[Vector] = []  # estimates: the log odds of the prevalence, then the strength

    def _compute_bounds(self, prevalence: Vector) -> tuple[Vector, Vector]:
        """Return the lower and upper bounds of an estimate."""
        bounds = self.prevalence_bounds or (prevalence, prevalence)
        clipped_bounds = np.clip(bounds, MIN_PREVALENCE, 1 - MIN_PREVALENCE)
        lower, upper = np.broadcast_to(clipped_bounds, (2, len(prevalence)))
        return np.r_[logit(lower), 0], np.r_[logit(upper), MAX_CONTEXT_STRENGTH]

    def update_parameters(self, rng: np.random.Generator, values: Point, state: MRFAbundanceState) -> None:
        """Take one projected Newton step, and write `context_strength` and `prevalence` to `values`."""
        estimate = np.r_[logit(values["prevalence"]), values["context_strength"]]
        gradient, information = _estimate_gradient_and_information(rng, estimate, state)
        lower, upper = self._compute_bounds(values["prevalence"])
        is_free = np.where(gradient > 0, estimate < upper - 1e-9, estimate > lower + 1e-9)
        newton_step = np.zeros(len(estimate))
        newton_step[is_free] = np.linalg.solve(information[np.ix_(is_free, is_free)], gradient[is_free])
        typical_neighbour_count = state.neighbour_indices.shape[1] / 2
        max_step = MAX_LOG_ODDS_STEP / np.r_[np.ones(state.class_count), typical_neighbour_count]
        estimate = np.clip(estimate + np.clip(newton_step, -max_step, max_step), lower, upper)

        self.history.append(estimate)
        if len(self.history) == self.sweep_count:
            first_averaged_index = int((1 - AVERAGED_WARMUP_PROPORTION) * self.sweep_count)
            estimate = np.mean(self.history[first_averaged_index:], axis=0)
        values["context_strength"] = estimate[-1]
        if self.prevalence_bounds is not None:
            values["prevalence"] = expit(estimate[:-1])
