"""Seeded fits of several models to one scene, for the tests of `compare`."""

import bayesunmix as bu
from bayesunmix.diagnostics import pointwise
from bayesunmix.simulation.model_comparison import (
    compute_held_out_log_density,
)

HELD_OUT_STRIDE = 10  # between the scored pixels that are held out


def fit_model(cube, endmembers=None, seed=1, draws=200, **options):
    return bu.unmix(cube, endmembers, random_seed=seed, progressbar=False, draws=draws, **options)


def compare_models(cube, options_by_name, seed=1):
    """Fit `cube` with each set of options, and return the table of `compare`."""
    return bu.compare(
        {name: fit_model(cube, seed=seed, **options) for name, options in options_by_name.items()}
    )


def compute_elpd_errors(cube, **options):
    """Return the estimated pointwise ELPD minus the held-out log density, for a subset of the pixels."""
    result = fit_model(cube, **options)
    elpd = pointwise({"first": result, "second": result})["elpd"][0, ::HELD_OUT_STRIDE]
    pixel_indices = elpd["observed_pixel"].values
    return elpd.values - compute_held_out_log_density(fit_model, cube, pixel_indices, **options)
