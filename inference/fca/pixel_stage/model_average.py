"""Model averaging with fixed weights, by interleaving the draws of each model's chains."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pymc.step_methods.compound import BlockedStep

from bayesunmix.core.types import IndexArray, Point


@dataclass(frozen=True)
class ModelChains:
    """The steps of one model, and the initial point of each chain."""

    steps: list[BlockedStep]
    initial_points: list[Point]


def schedule_models(weights: Sequence[float], draw_count: int) -> IndexArray:
    """Return the model index of each draw, in proportion to `weights`.

    The order is shuffled, because a periodic one would be biased under some thinning. Its seed is fixed,
    so that every block of a scene gets the same order.
    """
    quantiles = (np.random.default_rng(0).permutation(draw_count) + 0.5) / draw_count
    return np.searchsorted(np.cumsum(weights[:-1]), quantiles * np.sum(weights))


class ModelAverageStep:
    """A compound step for `run_steps`. Warm-up advances every model, and a draw only the scheduled one.

    `schedule` concatenates the model indices of all chains, which must run in that order.
    """

    def __init__(self, models: list[ModelChains], schedule: IndexArray) -> None:
        self.models = models
        self.schedule = iter(schedule)
        self.chain_index = -1

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        """Start the next chain of every model."""
        self.chain_index += 1
        self.remaining_warmup_count = tune
        self.points = [model.initial_points[self.chain_index] for model in self.models]
        for model in self.models:
            for step in model.steps:
                step.setup_chain(rng.spawn(1)[0], tune, draws)

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        """Return the scheduled model's next point and statistics. Each model continues from its own point."""
        model_indices = range(len(self.models)) if self.remaining_warmup_count > 0 else [next(self.schedule)]
        self.remaining_warmup_count -= 1
        statistics: dict[str, Any] = {}
        for model_index in model_indices:
            for step in self.models[model_index].steps:
                self.points[model_index], (step_statistics,) = step.step(self.points[model_index])
                statistics |= step_statistics
        return self.points[model_indices[-1]], [statistics]
