"""`unmix(variant="paper")`: EM, Gibbs and NUTS against each other and against the true parameters."""

import json

import arviz_stats as azs
import numpy as np
import pytest
import xarray as xr

import bayesunmix as bu
from bayesunmix.diagnostics import score
from bayesunmix.simulation.kitamoto_experiment import (
    CLASS_COVARIANCES,
    CLASS_MEANS,
    SUPPORT_MASK,
    SUPPORT_WEIGHTS,
    match_class_order,
    simulate_points,
)
from tests.support.options import SEEDED_OPTIONS, SHORT_RUN_OPTIONS

PAPER_VARIANT = {"variant": "paper"}
TRUE_PARAMETERS = np.r_[
    CLASS_MEANS.ravel(),
    np.sqrt(np.diagonal(CLASS_COVARIANCES, axis1=1, axis2=2)).ravel(),
    SUPPORT_WEIGHTS,
]


def get_class_order(result):
    return match_class_order(result["classes"]["spectrum_mean"].values)


def stack_parameter_draws(result):
    """Return the draws (chain, draw, parameter) in the order of `TRUE_PARAMETERS`."""
    class_order = get_class_order(result)
    permuted_supports = SUPPORT_MASK[:, class_order].tolist()
    support_order = [permuted_supports.index(support) for support in SUPPORT_MASK.tolist()]
    posterior = result["posterior"]
    blocks = [
        posterior["endmembers"].values[:, :, class_order],
        posterior["class_sd"].values[:, :, class_order],
        posterior["cell_weight"].values[:, :, support_order],
    ]
    draws = np.concatenate([block.reshape(*block.shape[:2], -1) for block in blocks], axis=2)
    return xr.DataArray(draws, dims=("chain", "draw", "parameter"))


def unmix_points(points, sampler, **options):
    return bu.unmix(points, n_endmembers=3, sampler=sampler, **PAPER_VARIANT | SEEDED_OPTIONS | options)


@pytest.mark.parametrize(
    ("sampler", "point_count", "draw_count"),
    [
        ("gibbs", 500, 125),
        pytest.param("gibbs", 1000, 500, marks=pytest.mark.slow),
        pytest.param("nuts", 1000, 500, marks=pytest.mark.slow),
    ],
)
def test_posterior_covers_the_true_parameters_and_the_em_mode(sampler, point_count, draw_count):
    points, fractions = simulate_points(0, point_count)
    mode = stack_parameter_draws(unmix_points(points, "em", **SHORT_RUN_OPTIONS)).values[0, 0]
    result = unmix_points(points, sampler, draws=draw_count)
    draws = stack_parameter_draws(result).values
    posterior_mean = draws.mean((0, 1))
    posterior_sd = draws.std((0, 1))
    assert np.all(np.abs(posterior_mean - TRUE_PARAMETERS) < 4 * posterior_sd)
    assert np.all(np.abs(posterior_mean - mode) < posterior_sd)
    abundance_draws = result["draws"]["abundances"].values[..., get_class_order(result)]
    assert 0.87 < score(abundance_draws, fractions)["coverage"] < 0.93


@pytest.mark.parametrize(
    ("point_count", "draw_count"),
    [pytest.param(300, 300, marks=pytest.mark.executed), pytest.param(1000, 500, marks=pytest.mark.slow)],
)
def test_nuts_and_gibbs_posterior_means_agree(point_count, draw_count):
    points, _ = simulate_points(0, point_count)
    gibbs_draws = stack_parameter_draws(unmix_points(points, "gibbs", draws=draw_count))
    nuts_draws = stack_parameter_draws(unmix_points(points, "nuts", draws=draw_count))
    differences = gibbs_draws.values.mean((0, 1)) - nuts_draws.values.mean((0, 1))
    standard_errors = np.hypot(azs.mcse(gibbs_draws).values, azs.mcse(nuts_draws).values)
    assert np.all(np.abs(differences) < 4 * standard_errors)


@pytest.mark.parametrize("sampler", ["gibbs", "em"])
def test_scaled_image_with_a_library_is_unmixed_and_stored(mixtures, sampler, tmp_path):
    cube = 1e4 * mixtures.spectra[:300].reshape(15, 20, -1)
    cube[0, 0] = np.nan
    library = {name: 1e4 * spectra for name, spectra in mixtures.library.items()}
    result = bu.unmix(cube, library, sampler=sampler, **PAPER_VARIANT | SHORT_RUN_OPTIONS)
    errors = result["maps"]["abundance_mean"].values.reshape(300, 3) - mixtures.fractions[:300]
    assert np.isnan(errors[0]).all()
    assert np.sqrt(np.mean(errors[1:] ** 2)) < 0.08
    assert json.loads(result.attrs["settings"])["components"] == 5
    result.to_netcdf(tmp_path / "result.nc", engine="h5netcdf")
    assert bu.read_result(tmp_path / "result.nc")["posterior"]["cell"].values[3] == "soil + grass"


@pytest.mark.usefixtures("interpreted")
def test_long_chains_are_thinned_only_for_the_maps(mixtures, monkeypatch):
    monkeypatch.setattr("bayesunmix.inference.conditional.MAP_DRAW_COUNT", 5)
    cube = mixtures.spectra[:80]
    result = bu.unmix(
        cube, mixtures.library, draws=20, tune=5, keep_draws=10, **PAPER_VARIANT | SEEDED_OPTIONS
    )
    for group in "posterior", "sample_stats", "log_likelihood":
        assert result[group].sizes["draw"] == 20
    applied_result = bu.unmix(cube, apply=result, **SEEDED_OPTIONS)
    differences = applied_result["maps"]["abundance_mean"] - result["maps"]["abundance_mean"]
    assert np.abs(differences).mean() < result["maps"]["abundance_sd"].mean()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variant": "book"}, "no variant 'book'"),
        (PAPER_VARIANT | {"power": 0.5}, "no option 'power'"),
        (PAPER_VARIANT | {"context": "mrf"}, "no option 'context'"),
        ({"concentration": 2}, "no option 'concentration'"),
        (PAPER_VARIANT | {"concentration": [1, 2]}, r"concentration is \[1.0, 2.0\].*for all 3 classes"),
        (PAPER_VARIANT | {"concentration": "fit"}, "only the sampler 'em'"),
        (PAPER_VARIANT | {"components": 13}, "components is 13.*at most 12"),
        (PAPER_VARIANT | {"n_endmembers": 7}, "endmembers is 7.*at most 6"),
        ({"variant": "default", "sampler": "em"}, "no variant 'default' with the sampler 'em'"),
        ({"sampler": "nuts", "n_endmembers": 7}, "at most 6"),
    ],
)
def test_invalid_option_raises_input_error(mixtures, options, message):
    with pytest.raises(bu.InputError, match=message):
        bu.unmix(mixtures.spectra[:30], mixtures.library, **options)
