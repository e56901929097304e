"""The step that forms a cut posterior: it sets variables to the draws of an earlier stage."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep
from pytensor.tensor import TensorVariable

from bayesunmix.core.types import AnyArray, Point

INNER_STEP_COUNT = 10  # iterations per earlier draw; the other steps need several to re-equilibrate


class CutPosteriorStep(BlockedStep):
    """Sets `vars` from `draws`, which are (chain, draw, ...) by name. The chains must run in sequence."""

    name = "cut_posterior"

    def __init__(
        self, vars: Sequence[TensorVariable], draws: Mapping[str, AnyArray], *, model: pm.Model | None = None
    ) -> None:
        self.vars = [pm.modelcontext(model).rvs_to_values[variable] for variable in vars]
        self.var_names = [variable.name for variable in self.vars]
        self._draws = draws
        self._chain_index = -1
        self._iteration = 0  # negative in warm-up

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self._chain_index += 1
        self._iteration = -tune

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        draw_index = max(self._iteration, 0) // INNER_STEP_COUNT * INNER_STEP_COUNT
        self._iteration += 1
        values = {
            name: np.asarray(self._draws[name][self._chain_index, draw_index]) for name in self.var_names
        }
        return point | values, [{}]
