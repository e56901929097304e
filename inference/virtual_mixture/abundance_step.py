"""The Metropolis step for the supports and abundances of a virtual mixture, given its global draws."""

from collections.abc import Callable

import numpy as np

from bayesunmix.core.types import Matrix, Point
from bayesunmix.inference.steps.cut_posterior import INNER_STEP_COUNT
from bayesunmix.inference.virtual_mixture.kernels.abundances import update_fractions
from bayesunmix.inference.virtual_mixture.parameters import MixtureParameters

MIN_PROPOSAL_WEIGHT = 1e-6  # added to every box, so that the independence proposal can leave any state


class VirtualAbundanceStep:
    """A step for `run_steps` that updates a point's `support_index` (pixel,) and `abundances` (pixel, class).

    `get_parameters(chain, draw)` returns a global draw, which is used for `INNER_STEP_COUNT` iterations, or
    for the whole chain if `is_point_estimate`. The chains must run sequentially, and all draw from `rng`.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        scores: Matrix,
        get_parameters: Callable[[int, int], MixtureParameters],
        is_point_estimate: bool,
    ) -> None:
        self.rng = rng
        self.scores = scores
        self.get_parameters = get_parameters
        self.is_point_estimate = is_point_estimate
        self.chain_index = -1

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        """Start the next chain at its first global draw. The step keeps its own generator."""
        self.chain_index += 1
        self.draw_index = -tune
        self._load_global_draw(0)

    def _load_global_draw(self, draw_index: int) -> None:
        """Set the parameters, and the cumulative weights (pixel, box) of the independence proposal."""
        self.parameters = self.get_parameters(self.chain_index, draw_index)
        weights = self.parameters.compute_box_posterior(self.scores)[0]
        weights += MIN_PROPOSAL_WEIGHT
        self.cumulative_weights = np.cumsum(weights, axis=1, out=weights)

    def step(self, point: Point) -> tuple[Point, list[dict[str, float]]]:
        """Return the updated point, and the acceptance rate of the independence proposal."""
        if not self.is_point_estimate and self.draw_index > 0 and self.draw_index % INNER_STEP_COUNT == 0:
            self._load_global_draw(self.draw_index)
        self.draw_index += 1
        support_index = point["support_index"].copy()
        abundances = point["abundances"].copy()
        acceptance_rate = update_fractions(
            self.rng,
            self.parameters.kernel_classes,
            self.parameters.kernel_layout,
            self.cumulative_weights,
            self.scores,
            support_index,
            abundances,
        )
        new_point = {"support_index": support_index, "abundances": abundances}
        return new_point, [{"jump_acceptance": acceptance_rate}]
