"""NUTS on a whole model. This is the only module that uses nutpie."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pymc as pm
import xarray as xr

from bayesunmix.core.errors import InputError
from bayesunmix.core.progress import ProgressCallback
from bayesunmix.core.types import Point, Vector
from bayesunmix.inference.runners import PointCallback, list_global_variables

if TYPE_CHECKING:
    from nutpie.compile_pymc import CompiledPyMCModel

MAX_TRACE_BYTES = 2**32  # nutpie holds every draw of a chain, warm-up included
TRACE_BYTES_PER_VALUE = 24
TARGET_ACCEPTANCE = 0.9
INITIAL_JITTER_SD = 1e-9  # nutpie rejects an initial point whose gradient has an entry of exactly 0
REPORTED_STATISTICS = ("diverging", "energy", "depth", "n_steps", "step_size")


def _to_unconstrained_vector(model: pm.Model, initial_point: Point) -> Vector:
    """Return `initial_point`, transformed and flattened in the order of the model's value variables."""
    point = pm.initial_point.make_initial_point_fn(model=model, overrides=initial_point)(0)
    return np.concatenate([np.ravel(point[variable.name]) for variable in model.value_vars]).astype(float)


def compile_nuts(model: pm.Model) -> CompiledPyMCModel:
    """Compile the log density of `model` and its gradient."""
    import nutpie

    return nutpie.compile_pymc_model(model, backend="numba")


def _sample_chain(
    compiled_model: CompiledPyMCModel, initial_vector: Vector, tune: int, draws: int, seed: int
) -> xr.DataTree:
    import nutpie

    # `initial_point_func` is internal to nutpie. Replacing it starts the chain exactly at `initial_vector`.
    trace = nutpie.sample(
        replace(compiled_model, initial_point_func=lambda seed: initial_vector),
        draws=draws,
        tune=tune,
        chains=1,
        seed=seed,
        target_accept=TARGET_ACCEPTANCE,
        save_warmup=False,
        progress_bar=False,
    )
    if trace["posterior"].sizes.get("draw", 0) < draws:  # on Ctrl-C, nutpie returns a partial trace
        raise KeyboardInterrupt
    return trace


def run_nuts(
    rng: np.random.Generator,
    model: pm.Model,
    initial_points: list[Point],
    tune: int,
    draws: int,
    on_draw: PointCallback,
    on_progress: ProgressCallback,
    compiled_model: CompiledPyMCModel | None = None,
) -> tuple[xr.Dataset, xr.Dataset]:
    """Run one chain from each of `initial_points`. Returns the global variables' draws and the statistics.

    `model` has transforms. `initial_points` and the points that `on_draw` receives are on the variables'
    own scales, and the latter hold the deterministics too.
    """
    initial_vectors = [_to_unconstrained_vector(model, point) for point in initial_points]
    trace_bytes = TRACE_BYTES_PER_VALUE * len(initial_vectors[0]) * (tune + draws)
    if trace_bytes > MAX_TRACE_BYTES:
        raise InputError(
            f"the cube is too large for NUTS: one chain's trace needs {trace_bytes / 2**30:.1f} GiB, above "
            f"the limit of {MAX_TRACE_BYTES // 2**30} GiB; use sampler='gibbs'"
        )
    compiled_model = compiled_model or compile_nuts(model)
    posteriors = []
    statistics = []
    for initial_vector in initial_vectors:
        initial_vector += INITIAL_JITTER_SD * rng.standard_normal(len(initial_vector))
        trace = _sample_chain(compiled_model, initial_vector, tune, draws, int(rng.integers(2**32)))
        posterior = trace["posterior"].to_dataset()
        arrays = {str(name): variable.values[0] for name, variable in posterior.data_vars.items()}
        for draw in range(draws):
            on_draw({name: values[draw] for name, values in arrays.items()})
        posteriors.append(posterior[list_global_variables(model)])
        statistics.append(trace["sample_stats"].to_dataset()[list(REPORTED_STATISTICS)])
        on_progress(1 / len(initial_points))
    return _concatenate_chains(posteriors), _concatenate_chains(statistics)


def _concatenate_chains(chains: list[xr.Dataset]) -> xr.Dataset:
    return xr.concat(chains, "chain").assign_coords(chain=np.arange(len(chains))).drop_attrs()


@dataclass(frozen=True)
class NutsChains:
    """NUTS with the interface of `ResumableChains`. nutpie cannot continue a chain."""

    rng: np.random.Generator
    model: pm.Model
    initial_points: list[Point]
    tune: int
    is_resumable = False

    def run(
        self, draws: int, on_draw: PointCallback, on_progress: ProgressCallback
    ) -> tuple[xr.Dataset, xr.Dataset]:
        """Run the chains, as `run_nuts` does."""
        return run_nuts(self.rng, self.model, self.initial_points, self.tune, draws, on_draw, on_progress)
