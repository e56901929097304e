"""The options that disable a correction."""

import json

import numpy as np
import pytest
import xarray as xr

import bayesunmix as bu
from bayesunmix.simulation.spectra import simulate_uniform_mixtures
from tests.support.options import SEEDED_OPTIONS, SHORT_RUN_OPTIONS


@pytest.mark.parametrize("model", ["fca", "gp"])
def test_shared_errors_change_only_the_order_of_the_draws(mixtures, model):
    cube = mixtures.spectra[:300].reshape(15, 20, -1)
    correlated, independent = (
        bu.unmix(cube, mixtures.library, model=model, shared_errors=value, **SHORT_RUN_OPTIONS)
        for value in (True, False)
    )
    xr.testing.assert_equal(correlated["maps"].dataset, independent["maps"].dataset)
    correlated_draws, independent_draws = (
        run["draws/abundances"].values for run in (correlated, independent)
    )
    np.testing.assert_array_equal(np.sort(correlated_draws, axis=0), np.sort(independent_draws, axis=0))
    assert correlated_draws.sum((1, 2)).std(0).mean() > independent_draws.sum((1, 2)).std(0).mean()
    applied = bu.unmix(cube, apply=independent, **SEEDED_OPTIONS)
    assert json.loads(applied.attrs["settings"])["shared_errors"] is False


def test_widening_sets_the_variance_inflation_of_nmf():
    spectra, endmembers, _ = simulate_uniform_mixtures(200, 40, 3)
    plain_sd, inflated_sd = (
        bu.unmix(spectra, endmembers, model="nmf", widening=value, **SHORT_RUN_OPTIONS)[
            "maps/abundance_sd"
        ].mean()
        for value in (0, 0.1)
    )
    assert plain_sd < 0.05 < inflated_sd < 0.1
