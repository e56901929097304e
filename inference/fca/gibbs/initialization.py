"""Initial points and warm-up runs for FCA's chains. No draw from this module is reported."""

from collections.abc import Mapping

import numpy as np
import pymc as pm

from bayesunmix.core.types import AnyArray, Matrix, Point
from bayesunmix.inference.fca.gibbs.step import FractionalGibbs
from bayesunmix.inference.fca.parameters import SCALE_VARIABLES, FCAParameters, ParameterValues
from bayesunmix.inference.runners import advance_chain
from bayesunmix.inference.steps.model_access import get_model_data

SCALE_JITTER_LOG_SD = 0.2


def get_initial_point(model: pm.Model) -> Point:
    """Return the initial values that `model` declares, which exclude the fractions."""
    return {
        variable.name: np.asarray(value)
        for variable, value in model.rvs_to_initial_values.items()
        if value is not None
    }


def estimate_initial_fractions(values: ParameterValues, rng: np.random.Generator | None = None) -> Matrix:
    """Return least-squares fractions (pixel, class) at the `values` of a model, jittered with `rng`."""
    return FCAParameters.from_values(values).estimate_fractions(values["observed_scores"], rng)


def draw_initial_points(
    rng: np.random.Generator, model: pm.Model, upstream_draws: Mapping[str, AnyArray], chain_count: int
) -> list[Point]:
    """Return one initial point per chain, with jittered scales and fractions.

    Variables in `upstream_draws` (chain, draw, ...) are centred on the chain's first draw, and the others
    on the initial values of `model`.
    """
    points = []
    for chain_index in range(chain_count):
        first_draws = {name: draws[chain_index, 0] for name, draws in upstream_draws.items()}
        point = get_initial_point(model) | first_draws
        for name, value in point.items():
            if name in SCALE_VARIABLES:
                point[name] = value * rng.lognormal(0, SCALE_JITTER_LOG_SD, value.shape)
        point["abundances"] = estimate_initial_fractions(get_model_data(model) | point, rng)
        points.append(point)
    return points


def run_warmup(
    rng: np.random.Generator,
    step: FractionalGibbs,
    point: Point,
    iteration_count: int,
    *,
    use_independence_moves: bool = True,
) -> Point:
    """Start a chain of `step` at `point`, and return its point after `iteration_count` warm-up iterations.

    A short warm-up is faster without independence moves, whose proposal table is expensive to build.
    """
    if "abundances" not in point:
        point = {**point, "abundances": estimate_initial_fractions(step.data | point)}
    step.setup_chain(rng, iteration_count, 0)
    if not use_independence_moves:
        step.uses_independence_moves = False
    return advance_chain([step], point, iteration_count)
