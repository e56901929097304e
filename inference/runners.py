"""The chain loops: run PyMC step methods, and pass each draw to a callback as it is made.

`pm.sample` is not used, because it compiles the graph, copies every draw, catches Ctrl-C, sets global flags,
and cannot continue a chain.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched, islice
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.step_methods.compound import BlockedStep

from bayesunmix.core.progress import ProgressCallback
from bayesunmix.core.types import Point
from bayesunmix.inference.config import (
    ResourceLimits,
)

type StepStatistics = dict[str, Any]
type PointCallback = Callable[[Point], None]

ITERATIONS_PER_BATCH = 10  # concurrent chains report progress, and can be interrupted, between batches


def list_global_variables(model: pm.Model) -> list[str]:
    """Return the names of the free variables that have no pixel dimension."""
    names = (variable.name for variable in model.free_RVs)
    return [name for name in names if {"pixel", "y"}.isdisjoint(model.named_vars_to_dims.get(name, ()))]


def _apply_steps(steps: Sequence[BlockedStep], point: Point) -> tuple[Point, StepStatistics]:
    """Run one iteration, and return the new point and the statistics of all `steps`."""
    statistics: StepStatistics = {}
    for step in steps:
        point, (step_statistics,) = step.step(point)
        statistics |= step_statistics
    return point, statistics


def advance_chain(steps: Sequence[BlockedStep], point: Point, iteration_count: int) -> Point:
    """Return the point after `iteration_count` iterations. `setup_chain` must have been called on `steps`."""
    for _ in range(iteration_count):
        point, _ = _apply_steps(steps, point)
    return point


def _iterate_chain(
    rng: np.random.Generator, steps: Sequence[BlockedStep], point: Point, tune: int, draws: int
) -> Iterator[tuple[Point, StepStatistics]]:
    """Set up `steps`, and yield the point and statistics of every iteration, warm-up included."""
    for step in steps:
        step.setup_chain(rng.spawn(1)[0], tune, draws)
    while True:
        point, statistics = _apply_steps(steps, point)
        yield point, statistics


def _build_dataset(rows: list[Point], chain_count: int, model: pm.Model | None = None) -> xr.Dataset:
    """Stack `rows`, which are in chain order, by chain and draw. `model` names the other dimensions."""
    draw_count = len(rows) // chain_count
    model_dims = model.named_vars_to_dims if model else {}
    model_coords = model.coords if model else {}
    coords: dict[str, Any] = {"chain": np.arange(chain_count), "draw": np.arange(draw_count)}
    variables = {}
    for name in rows[0]:
        values = np.array([row[name] for row in rows])
        shape = values.shape[1:]
        dims = model_dims.get(name, [f"{name}_dim_{axis}" for axis in range(len(shape))])
        for dim, size in zip(dims, shape, strict=True):
            labels = model_coords.get(dim)
            coords[dim] = np.arange(size) if labels is None else np.array(labels)
        variables[name] = ("chain", "draw", *dims), values.reshape(chain_count, draw_count, *shape)
    return xr.Dataset(variables, coords)


def run_steps(
    rng: np.random.Generator,
    steps: Sequence[BlockedStep],
    initial_points: list[Point],
    tune: int,
    draws: int,
    on_draw: PointCallback,
    on_progress: ProgressCallback,
) -> xr.Dataset:
    """Run one chain from each of `initial_points` in sequence, and return the statistics (chain, draw).

    An initial point holds every value variable. `on_draw` receives each point after warm-up, and no point
    is retained. Threads may call this function concurrently.
    """
    rows = []
    for initial_point in initial_points:
        chain = _iterate_chain(rng, steps, initial_point, tune, draws)
        for iteration, (point, statistics) in enumerate(islice(chain, tune + draws)):
            if iteration >= tune:
                on_draw(point)
                rows.append(statistics)
            on_progress(1 / ((tune + draws) * len(initial_points)))
    return _build_dataset(rows, len(initial_points))


def can_retain_draws(value_count: int, limits: ResourceLimits) -> bool:
    """Return whether a run that draws `value_count` values could be doubled within `limits`."""
    return 2 * value_count <= limits.max_extension_values


class ResumableChains:
    """Chains that a later `run` continues, giving the same draws as one run of the greater length.

    Parameters
    ----------
    build_steps
        Returns the steps of one chain. They must not depend on the number of draws.
    pixel_variable
        The per-pixel variable that each draw holds, in float32, besides the global variables.
    constrain_point
        Maps a point of a model with transforms to the variables' own scales.
    thread_count
        Chains that run concurrently, for as long as `can_retain_draws` holds under `limits`.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        model: pm.Model,
        build_steps: Callable[[], Sequence[BlockedStep]],
        initial_points: list[Point],
        tune: int,
        pixel_variable: str | None = None,
        *,
        constrain_point: Callable[[Point], Point] = dict,
        thread_count: int = 1,
        limits: ResourceLimits | None = None,
    ) -> None:
        self.model = model
        self.is_resumable = True  # until a run's pixel draws are too large to retain
        self._global_variables = list_global_variables(model)
        self._pixel_variable = pixel_variable
        self._constrain_point = constrain_point
        self._thread_count = thread_count
        self._limits = limits or ResourceLimits()
        self._remaining_tune = tune
        self._pixel_values_per_draw = 0
        if pixel_variable:
            self._pixel_values_per_draw = len(initial_points) * initial_points[0][pixel_variable].size
        self._chains = [
            _iterate_chain(chain_rng, build_steps(), initial_point, tune, 0)
            for chain_rng, initial_point in zip(rng.spawn(len(initial_points)), initial_points, strict=True)
        ]
        self._histories: list[list[tuple[Point, StepStatistics]]] = [[] for _ in initial_points]

    def run(
        self, draws: int, on_draw: PointCallback, on_progress: ProgressCallback
    ) -> tuple[xr.Dataset, xr.Dataset]:
        """Extend each chain to `draws` draws, and pass all of them to `on_draw`, chain by chain.

        Returns the posterior of the global variables, and the steps' statistics.
        """
        if not self.is_resumable:
            raise RuntimeError(f"cannot extend the chains to {draws} draws: the pixel draws were discarded")
        self.is_resumable = can_retain_draws(draws * self._pixel_values_per_draw, self._limits)
        iterations = range(len(self._histories[0]) - self._remaining_tune, draws)  # negative in warm-up
        self._remaining_tune = 0
        if self.is_resumable:
            self._run_concurrently(iterations, on_progress)
        for chain_index, history in enumerate(self._histories):
            for draw, _ in history:
                on_draw(draw)
            if not self.is_resumable:
                self._stream_chain(chain_index, iterations, on_draw, on_progress)
        rows = [row for history in self._histories for row in history]
        global_draws = [self._select_global_variables(draw) for draw, _ in rows]
        posterior = _build_dataset(global_draws, len(self._chains), self.model)
        return posterior, _build_dataset([statistics for _, statistics in rows], len(self._chains))

    def _select_global_variables(self, draw: Point) -> Point:
        return {name: draw[name] for name in self._global_variables}

    def _run_concurrently(self, iterations: range, on_progress: ProgressCallback) -> None:
        """Run `iterations` of every chain, and retain the draws."""
        chain_count = len(self._chains)
        with ThreadPoolExecutor(self._thread_count) as executor:
            map_chains = executor.map if self._thread_count > 1 else map
            for batch in batched(iterations, ITERATIONS_PER_BATCH, strict=False):
                for _ in map_chains(partial(self._run_iterations, iterations=batch), range(chain_count)):
                    on_progress(len(batch) / (chain_count * len(iterations)))

    def _stream_chain(
        self, chain_index: int, iterations: range, on_draw: PointCallback, on_progress: ProgressCallback
    ) -> None:
        """Run `iterations` of one chain, and discard each pixel draw once `on_draw` has received it."""
        history = self._histories[chain_index]
        for iteration in iterations:
            self._run_iterations(chain_index, [iteration])
            if iteration >= 0:
                draw, statistics = history.pop()
                on_draw(draw)
                history.append((self._select_global_variables(draw), statistics))
            on_progress(1 / (len(self._chains) * len(iterations)))

    def _run_iterations(self, chain_index: int, iterations: Sequence[int]) -> None:
        """Advance one chain, and append its draws after warm-up to its history."""
        for iteration in iterations:
            unconstrained_point, statistics = next(self._chains[chain_index])
            if iteration < 0:
                continue
            point = self._constrain_point(unconstrained_point)
            draw = {name: np.array(point[name]) for name in self._global_variables}
            if self._pixel_variable:
                draw[self._pixel_variable] = point[self._pixel_variable].astype(np.float32)
            self._histories[chain_index].append((draw, statistics))
