"""The figures of a model comparison."""

import numpy as np
import pytest
import xarray as xr

import bayesunmix as bu
from bayesunmix.diagnostics import pointwise
from bayesunmix.report import plot_comparison, plot_ranking
from bayesunmix.simulation.maps import simulate_smooth_fractions
from bayesunmix.simulation.model_comparison import MODEL_OPTIONS
from tests.support.comparison_results import CUBE, ENDMEMBERS, SHORT_NMF_OPTIONS
from tests.support.model_comparison import fit_model


@pytest.fixture(scope="module")
def table_results():
    return {
        name: fit_model(CUBE[0, :3], ENDMEMBERS, seed, **SHORT_NMF_OPTIONS) for seed, name in enumerate("ab")
    }


def test_map_favours_spatial_model_only_where_fractions_are_smooth():
    rng = np.random.default_rng(1)
    fractions = simulate_smooth_fractions(rng, (16, 24), 3, amplitude=1)
    fractions[:, 18:] = rng.dirichlet(np.ones(3), (16, 6))
    coords = {"y": 500 - 10.0 * np.arange(16), "x": 10.0 * np.arange(24)}
    cube = xr.DataArray(rng.normal(fractions @ ENDMEMBERS, 0.003), coords, ("y", "x", "band"))
    results = {
        name: fit_model(cube, ENDMEMBERS, draws=100, **MODEL_OPTIONS[name]) for name in ("white", "nmf")
    }
    scores = pointwise(results)
    assert np.array_equal(cube.sel(y=scores["y"], x=scores["x"]), results["nmf"]["observed_data"]["spectra"])
    differences = plot_comparison(results, "white").axes[0].images[0].get_array()
    assert differences[:, :15].mean() > 0 > differences[:, 19:].mean()


def test_table_has_one_marker_per_row_and_one_tick_per_model(table_results):
    assert len(plot_comparison(table_results).axes[0].collections[0].get_offsets()) == 3
    assert len(plot_ranking(bu.compare(table_results)).axes[0].get_yticks()) == 2


def test_unknown_reference_raises_input_error(table_results):
    with pytest.raises(bu.InputError, match="reference is 'gp'"):
        plot_comparison(table_results, "gp")
