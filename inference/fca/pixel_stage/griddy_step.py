"""The griddy Gibbs step method for FCA's fractions."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep
from pytensor.tensor import TensorVariable

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import IndexArray, Matrix, Point
from bayesunmix.inference.fca.gibbs.step import FractionalGibbs
from bayesunmix.inference.fca.parameters import PIXEL_VARIABLES, FCAParameters
from bayesunmix.inference.fca.pixel_stage.summary import choose_quadrature_budget
from bayesunmix.inference.fca.quadrature import integrate_pixels

BATCH_DRAW_COUNT = 64  # draws per quadrature, which are used while the global variables are unchanged


class GriddyGibbs(BlockedStep):
    """Draw FCA's `abundances`, and `subclass` if the model has it, from their conditional by quadrature.

    This is the pixel stage of `unmix` as a PyMC step method. Pixels that the quadrature does not resolve
    are updated by the Metropolis moves of `FractionalGibbs`. The statistic `quadrature_share` is the
    proportion of the pixels that it resolves.

    Parameters
    ----------
    vars : sequence of TensorVariable
        `abundances` (pixel, endmember), and `subclass` (pixel,) if the model has it. Other steps must
        sample the remaining variables.
    model : pymc.Model, optional
        A model from `fractional_components`, without `context="mrf"`. The default is the model in context.

    Raises
    ------
    InputError
        If `vars` holds other variables than those, or if `model` has a Markov random field.
    """

    name = "griddy_gibbs"
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {"quadrature_share": (float, [])}

    def __init__(self, vars: Sequence[TensorVariable], *, model: pm.Model | None = None) -> None:
        model = pm.modelcontext(model)
        self.vars = [model.rvs_to_values.get(variable, variable) for variable in vars]
        self.var_names = [variable.name for variable in self.vars]
        expected_names = [name for name in PIXEL_VARIABLES if name in model]
        if set(self.var_names) != set(expected_names):
            raise InputError(f"`vars` is {self.var_names}, but GriddyGibbs samples exactly {expected_names}")
        if "context" in model:
            raise InputError(
                "`model` has context='mrf', but GriddyGibbs requires independent pixels; use steps_for(model)"
            )
        self.metropolis_step = FractionalGibbs(self.vars, model=model)
        self.global_names = [
            variable.name for variable in model.free_RVs if variable.name not in PIXEL_VARIABLES
        ]

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        """Reset the step for a new chain. PyMC calls this method.

        Parameters
        ----------
        rng : numpy.random.Generator
            The chain's random number generator.
        tune, draws : int
            The numbers of warm-up and of retained iterations.
        """
        super().setup_chain(rng, tune, draws)
        self.metropolis_step.setup_chain(self.rng.spawn(1)[0], tune, draws)
        self.batch: list[tuple[Matrix, IndexArray]] = []
        self.batch_point: Point = {}

    def _is_batch_usable(self, point: Point) -> bool:
        """Return whether draws remain that were made under the global variables of `point`."""
        return bool(self.batch) and all(
            np.array_equal(point[name], self.batch_point[name]) for name in self.global_names
        )

    def _sample_batch(self, point: Point) -> None:
        values = self.metropolis_step.data | point
        budget = choose_quadrature_budget(BATCH_DRAW_COUNT)
        quadrature = integrate_pixels(
            self.rng, values["observed_scores"], FCAParameters.from_values(values), budget
        )
        self.batch = list(zip(*quadrature.sample_fractions(self.rng, BATCH_DRAW_COUNT), strict=True))
        self.batch_point = point
        self.is_resolved = quadrature.is_resolved

    def step(self, point: Point) -> tuple[Point, list[dict[str, float]]]:
        """Draw the pixels' variables, given the other values of `point`.

        Parameters
        ----------
        point : dict of str to numpy.ndarray
            The current value of every free variable.

        Returns
        -------
        point : dict of str to numpy.ndarray
            A copy of `point`, with new values of `vars`.
        stats : list of dict
            One dictionary, which holds `quadrature_share`.
        """
        if not self._is_batch_usable(point):
            self._sample_batch(point)
        draws = dict(zip(PIXEL_VARIABLES, self.batch.pop(), strict=True))
        if not self.is_resolved.all():
            metropolis_point, _ = self.metropolis_step.step(point)
            for name in self.var_names:
                draws[name][~self.is_resolved] = metropolis_point[name][~self.is_resolved]
        statistics = {"quadrature_share": float(self.is_resolved.mean())}
        return point | {name: draws[name] for name in self.var_names}, [statistics]
