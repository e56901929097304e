"""The state of the fractions in FCA's Metropolis moves, stored in the kernels' SIMD layout."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np
from scipy.special import logsumexp

from bayesunmix.core.types import AnyArray, IndexArray, Matrix, Point
from bayesunmix.inference.fca.gibbs.partition import get_simplex_partition
from bayesunmix.inference.fca.gibbs.proposal_table import build_bin_mass_table
from bayesunmix.inference.fca.kernels.density import FCALikelihood, evaluate_log_likelihoods
from bayesunmix.inference.fca.kernels.independence_proposal import ProposalTable, run_independence_step
from bayesunmix.inference.fca.kernels.random_walk import draw_move_schedule, run_random_walk_step
from bayesunmix.inference.fca.kernels.support_prior import SupportPrior
from bayesunmix.inference.fca.kernels.surrogate import allocate_surrogate, build_surrogates
from bayesunmix.inference.parallel import run_parallel
from bayesunmix.inference.simd.blocks import LANE_COUNT, LaneArray, from_lanes, to_lanes

# The lower bound on each fraction at the expansion point keeps the surrogate valid on unvisited faces.
MIN_EXPANSION_FRACTION = 0.05


class ProposalType(Enum):
    """The Metropolis proposals for a pixel's fractions."""

    INDEPENDENCE = auto()
    RANDOM_WALK = auto()


class AbundanceState:
    """The fractions, subclasses and log-likelihoods of the pixels with `scores` (pixel, component).

    Call `set_fractions` first. A random-walk move also requires `update_surrogate`, and an independence
    move `update_proposal_table`.
    """

    def __init__(self, scores: Matrix, class_count: int, threads: int) -> None:
        self.pixel_count = len(scores)
        self.class_count = class_count
        self.threads = threads
        self.scores = to_lanes(scores)
        self.block_count = len(self.scores)
        self.surrogate = allocate_surrogate(self.block_count, class_count)
        self.proposal_table: ProposalTable | None = None
        self._acceptance_lanes = np.zeros((self.block_count, LANE_COUNT), np.float32)
        self.reset_moments()

    def _to_lanes(self, pixel_values: AnyArray) -> LaneArray:
        return to_lanes(pixel_values)

    def _from_lanes(self, lanes: LaneArray) -> Matrix:
        return from_lanes(lanes, self.pixel_count)

    def set_fractions(
        self, likelihood: FCALikelihood, fractions: Matrix, subclass_indices: IndexArray | int = 0
    ) -> None:
        """Set the `fractions` (pixel, class) and `subclass_indices` (pixel,), and evaluate `likelihood`."""
        subclass_column = np.broadcast_to(subclass_indices, self.pixel_count)[:, None]
        self.fraction_lanes = self._to_lanes(fractions)
        self.subclass_lanes = self._to_lanes(subclass_column).reshape(-1, LANE_COUNT)
        self.set_likelihood(likelihood)

    def set_likelihood(self, likelihood: FCALikelihood) -> None:
        """Replace the likelihood, and evaluate it at the current fractions."""
        self.likelihood = likelihood
        self.log_likelihood = self.compute_log_likelihood(likelihood, self.fraction_lanes)

    def compute_log_likelihood(self, likelihood: FCALikelihood, fraction_lanes: LaneArray) -> LaneArray:
        """Return the log-likelihoods (block, lane) of `fraction_lanes`, with the current subclasses."""
        log_likelihood = np.empty((self.block_count, LANE_COUNT), np.float32)
        arguments = likelihood, self.scores, fraction_lanes, self.subclass_lanes, log_likelihood
        run_parallel(self.threads, self.block_count, evaluate_log_likelihoods, *arguments)
        return log_likelihood

    def get_fractions(self) -> Matrix:
        """Return the fractions (pixel, class)."""
        return self._from_lanes(self.fraction_lanes)

    def get_subclasses(self) -> IndexArray:
        """Return the subclass (pixel,) of each pixel's leading class."""
        return self._from_lanes(self.subclass_lanes[:, None])[:, 0].astype(np.int64)

    def sum_over_pixels(self, lanes: LaneArray) -> float:
        """Return the sum of `lanes` (block, lane), excluding the padding of the last block."""
        return float(lanes.ravel()[: self.pixel_count].sum(dtype=np.float64))

    def reset_moments(self) -> None:
        """Clear the moments that determine the next expansion point of the surrogate."""
        self._accumulated_count = 0
        # The sums of the squared fractions, and of the indicators that a class is present.
        self._moment_sums = np.zeros((2, self.block_count, self.class_count, LANE_COUNT), np.float32)

    def accumulate_moments(self) -> None:
        """Add the current fractions to the moments."""
        self._accumulated_count += 1
        self._moment_sums[0] += self.fraction_lanes**2
        self._moment_sums[1] += self.fraction_lanes > 0

    def update_surrogate(self) -> None:
        """Expand each pixel's surrogate about its accumulated moments. This is valid during warm-up only."""
        self.accumulate_moments()
        mean_squares, presence = self._moment_sums / np.float32(self._accumulated_count)
        mean_squares += MIN_EXPANSION_FRACTION**2
        arguments = self.likelihood, self.scores, mean_squares, presence, self.surrogate
        run_parallel(self.threads, self.block_count, build_surrogates, *arguments)
        self.reset_moments()

    def update_proposal_table(self, prior: SupportPrior) -> None:
        """Tabulate the independence proposal of each pixel under the current likelihood and `prior`."""
        self.proposal_table = build_bin_mass_table(self.likelihood, prior, self.scores, self.threads)

    def run_random_walk_move(self, rng: np.random.Generator, prior: SupportPrior) -> float:
        """Update every pixel with a random-walk proposal, and return the acceptance rate."""

        def draw_proposal_arguments() -> tuple[Any, ...]:
            return self.surrogate, draw_move_schedule(rng, self.class_count)

        return self._run_kernel(run_random_walk_step, prior, draw_proposal_arguments)

    def run_independence_move(self, rng: np.random.Generator, prior: SupportPrior) -> float:
        """Update every pixel with an independence proposal, and return the acceptance rate."""
        bins = get_simplex_partition(self.likelihood).bins

        def draw_proposal_arguments() -> tuple[Any, ...]:
            return bins, self.proposal_table, rng.bit_generator.random_raw(self.class_count + 1)

        return self._run_kernel(run_independence_step, prior, draw_proposal_arguments)

    def run_move(self, rng: np.random.Generator, prior: SupportPrior, proposal_type: ProposalType) -> float:
        """Update every pixel with a proposal of `proposal_type`, and return the acceptance rate."""
        if proposal_type is ProposalType.INDEPENDENCE:
            return self.run_independence_move(rng, prior)
        return self.run_random_walk_move(rng, prior)

    def draw_subclasses(self, rng: np.random.Generator) -> LaneArray:
        """Draw the subclasses from their full conditional, at one likelihood evaluation per subclass.

        Returns the log-likelihoods (block, lane) with the subclass summed out.
        """
        subclass_count = self.likelihood.subclasses.log_weight.shape[1]
        if subclass_count == 0:
            return self.log_likelihood
        log_likelihoods = np.empty((subclass_count, self.block_count, LANE_COUNT), np.float32)
        for subclass_index in range(subclass_count):
            self.subclass_lanes[:] = subclass_index
            log_likelihoods[subclass_index] = self.compute_log_likelihood(
                self.likelihood, self.fraction_lanes
            )
        drawn_subclasses = np.argmax(log_likelihoods + rng.gumbel(size=log_likelihoods.shape), axis=0)
        self.subclass_lanes[:] = drawn_subclasses
        self.log_likelihood = np.take_along_axis(log_likelihoods, drawn_subclasses[None], 0)[0]
        return np.asarray(logsumexp(log_likelihoods, axis=0))

    def _iterate_independent_groups(self) -> Iterator[tuple[range, LaneArray]]:
        """Yield ranges of conditionally independent blocks, with the log odds that their neighbours add."""
        yield range(self.block_count), np.empty((0, self.class_count, LANE_COUNT), np.float32)

    def _run_kernel(
        self,
        kernel: Callable[..., None],
        prior: SupportPrior,
        draw_proposal_arguments: Callable[[], tuple[Any, ...]],
    ) -> float:
        """Apply a Metropolis `kernel` to each independent group in turn, and return the acceptance rate."""

        def run_blocks(start: int, stop: int, block_offset: int, *arguments: Any) -> None:
            kernel(block_offset + start, block_offset + stop, *arguments)

        state_arrays = (
            self.scores,
            self.fraction_lanes,
            self.subclass_lanes,
            self.log_likelihood,
            self._acceptance_lanes,
        )
        for blocks, neighbour_log_odds in self._iterate_independent_groups():
            arguments = self.likelihood, prior, neighbour_log_odds, *draw_proposal_arguments(), *state_arrays
            run_parallel(self.threads, len(blocks), run_blocks, blocks.start, *arguments)
        return self.sum_over_pixels(self._acceptance_lanes) / self.pixel_count


@dataclass(frozen=True)
class AbundanceSweep:
    """A step for `advance_chain` that updates `state` in place, with the global variables fixed."""

    rng: np.random.Generator
    state: AbundanceState
    prior: SupportPrior
    proposal_types: Sequence[ProposalType]

    def step(self, point: Point) -> tuple[Point, list[dict[str, float]]]:
        """Run one move for each of `proposal_types`, and return `point` unchanged."""
        for proposal_type in self.proposal_types:
            self.state.run_move(self.rng, self.prior, proposal_type)
        return point, [{}]
