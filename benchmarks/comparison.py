"""Whether `compare` ranks the generating model first, and the bias of its ELPD estimate."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.stats import sem

import bayesunmix as bu
from bayesunmix.core.types import FloatArray
from bayesunmix.diagnostics import pointwise
from bayesunmix.simulation.model_comparison import (
    MODEL_OPTIONS,
    compute_held_out_log_density,
    compute_standardized_elpd_gap,
    simulate_scene,
)
from benchmarks.common import Rows, run_unmix

SEEDS = range(10)
HELD_OUT_SEEDS = range(5)
HELD_OUT_STRIDE = 10  # between the scored pixels that are held out
# (what is known of the endmembers, generating models, the misspecified option)
MISSPECIFICATIONS = (
    ("library", ("gp", "white"), {"kernel": "dirac"}),
    ("count", tuple(MODEL_OPTIONS), {"n_endmembers": 2}),
)
HELD_OUT_MODELS = {"library": ("fca", "nmf", "white"), "count": ("fca", "nmf")}


def _build_options(model: str, known_input: str, library: object) -> dict[str, Any]:
    """Return the options of `unmix` for `model`. `known_input` is "library" or "count"."""
    endmember_options = {"endmembers": library} if known_input == "library" else {"n_endmembers": 3}
    return MODEL_OPTIONS[model] | endmember_options


def _fit_model(*arguments: Any, **options: Any) -> xr.DataTree:
    return run_unmix(*arguments, **{"seed": 1, "draws": 200} | options)


def _compare_models(cube: FloatArray, options_by_name: dict[str, dict[str, Any]], seed: int) -> pd.DataFrame:
    return bu.compare(
        {name: _fit_model(cube, seed=seed, **options) for name, options in options_by_name.items()}
    )


def benchmark_model_ranks() -> Rows:
    """Report the generating model's ELPD minus that of its best alternative, in standard errors."""
    for known_input, true_model in product(("library", "count"), MODEL_OPTIONS):
        candidates = "fca", "nmf", "white" if true_model == "white" else "gp"
        margins = []
        for seed in SEEDS:
            cube, library = simulate_scene(true_model, seed)
            options = {name: _build_options(name, known_input, library) for name in candidates}
            table = _compare_models(cube, options, seed)
            if table.index[0] == true_model:
                margins.append(compute_standardized_elpd_gap(table, table.index[1]))
            else:
                margins.append(-compute_standardized_elpd_gap(table, true_model))
        yield {
            "true model": true_model,
            "known": known_input,
            "ranked first": np.sum(np.greater(margins, 0)),
            "within 2 SE": np.sum(np.greater(margins, -2)),
            "median margin in SE": np.median(margins),
        }


def benchmark_misspecified_models() -> Rows:
    """Report the ELPD that a model loses through one misspecified option, in standard errors."""
    for known_input, true_models, misspecification in MISSPECIFICATIONS:
        for true_model in true_models:
            margins = []
            for seed in SEEDS:
                cube, library = simulate_scene(true_model, seed)
                options = _build_options(true_model, known_input, library)
                table = _compare_models(cube, {"correct": options, "wrong": options | misspecification}, seed)
                gaps = {name: compute_standardized_elpd_gap(table, name) for name in table.index}
                margins.append(gaps["wrong"] - gaps["correct"])
            yield {
                "true model": true_model,
                "misspecification": misspecification,
                "min margin in SE": min(margins),
                "median": np.median(margins),
            }


def benchmark_elpd_bias() -> Rows:
    """Report the estimated pointwise ELPD minus the log density of the same pixels when they are held out."""
    for known_input, models in HELD_OUT_MODELS.items():
        for model in models:
            errors = []
            for seed in HELD_OUT_SEEDS:
                cube, library = simulate_scene(model, seed, snr_db=15 if model == "white" else 30)
                options = _build_options(model, known_input, library)
                result = _fit_model(cube, **options)
                elpd = pointwise({"first": result, "second": result})["elpd"][0, ::HELD_OUT_STRIDE]
                held_out = compute_held_out_log_density(
                    _fit_model, cube, elpd["observed_pixel"].values, **options
                )
                errors.extend(elpd.values - held_out)
            yield {"model": model, "known": known_input, "bias per pixel": np.mean(errors), "SE": sem(errors)}


BENCHMARKS = {
    "comparison_ranks": benchmark_model_ranks,
    "comparison_rejections": benchmark_misspecified_models,
    "comparison_held_out": benchmark_elpd_bias,
}
