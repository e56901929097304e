"""`unmix` with the default model, on scenes that fit in memory."""

import json

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesunmix as bu
from bayesunmix.core.least_squares import solve_fcls
from bayesunmix.diagnostics import match_spectra, score
from bayesunmix.inference.online_summary import OnlineSummary
from bayesunmix.simulation.scenes import mix_held_out_spectra
from bayesunmix.simulation.spectra import compute_class_means, simulate_smooth_classes
from tests.support.options import SEEDED_OPTIONS, SHORT_RUN_OPTIONS

MAP_NAMES = ["abundance_mean", "abundance_sd", "abundance_lower", "abundance_upper", "presence"]


def get_mean_fractions(result):
    return result["maps"]["abundance_mean"].values.reshape(-1, result["maps"].sizes["endmember"])


def compute_rmse(result, truth, order=slice(None)):
    return np.sqrt(np.mean((get_mean_fractions(result)[:, order] - truth) ** 2))


def test_result_has_every_group(result):
    assert set(result.children) == {
        "posterior",
        "sample_stats",
        "observed_data",
        "log_likelihood",
        "classes",
        "checks",
        "covariances",
        "inspected",
        "fitted_model",
        "maps",
        "draws",
    }
    maps = result["maps"]
    assert all(maps[name].dims == ("y", "x", "endmember") for name in MAP_NAMES)
    assert list(maps["endmember"].values) == ["soil", "grass", "roof"]
    assert result["draws"]["abundances"].sizes == {"sample": 200, "y": 30, "x": 40, "endmember": 3}
    np.testing.assert_allclose(maps["abundance_mean"].sum("endmember"), 1, atol=1e-5)
    assert (maps["abundance_lower"] <= maps["abundance_mean"]).all()
    assert (maps["abundance_mean"] <= maps["abundance_upper"]).all()
    assert json.loads(result.attrs["settings"])["random_seed"] == 1
    assert result.attrs["verdict"] == "ok"


def test_intervals_cover_and_absent_classes_have_low_presence(result, mixtures):
    scores = score(result["draws"]["abundances"].values.reshape(200, -1, 3), mixtures.fractions)
    assert 0.85 < scores["coverage"] < 0.97
    presence = result["maps"]["presence"].values.reshape(-1, 3)
    assert presence[mixtures.fractions == 0].mean() < 0.35
    assert presence[mixtures.fractions > 0.3].mean() > 0.97


def test_arviz_accepts_the_result(result):
    assert len(az.summary(result, var_names=["prevalence", "noise_sd"])) == 4
    assert np.isfinite(az.loo(result).elpd)


def test_monitored_and_observed_pixel_indices_match_their_data(result, mixtures):
    monitored, observed = result["posterior"]["abundances_monitored"], result["observed_data"]["spectra"]
    draws = monitored.values.reshape(-1, *monitored.shape[2:])
    kept_draws = result["draws"]["abundances"].values.reshape(-1, *get_mean_fractions(result).shape)[
        :, monitored["monitored_pixel"]
    ]
    assert np.isin(kept_draws, draws).all()
    errors = draws.mean(0) - get_mean_fractions(result)[monitored["monitored_pixel"]]
    assert np.sqrt(np.mean(errors**2)) < np.sqrt(draws.var(0).mean() / len(draws))
    np.testing.assert_array_equal(observed, mixtures.spectra[observed["observed_pixel"]])


@pytest.mark.parametrize("mode", ["library", "one spectrum", "blind"])
def test_result_is_independent_of_thread_count(monkeypatch, mode):
    monkeypatch.setattr("bayesunmix.inference.parallel.MIN_BLOCKS_PER_THREAD", 5)
    scene = mix_held_out_spectra(simulate_smooth_classes(), 2, pixel_count=2000)
    arguments = {
        "library": (scene.library, None),
        "one spectrum": (compute_class_means(scene.library), None),
        "blind": (None, 3),
    }[mode]
    serial, parallel = (
        bu.unmix(scene.spectra, *arguments, cores=cores, **SHORT_RUN_OPTIONS) for cores in (1, 3)
    )
    for group in serial.children:
        xr.testing.assert_equal(serial[group].to_dataset(), parallel[group].to_dataset())
    chains = serial["posterior"]["abundances_monitored"].values
    assert not np.array_equal(chains[0], chains[1])
    assert not np.array_equal(
        get_mean_fractions(serial),
        get_mean_fractions(bu.unmix(scene.spectra, *arguments, **SHORT_RUN_OPTIONS | {"random_seed": 2})),
    )


def test_recorded_seed_reproduces_an_unseeded_run(mixtures):
    first = bu.unmix(mixtures.spectra[:5], mixtures.library, **SHORT_RUN_OPTIONS | {"random_seed": None})
    repeated = bu.unmix(
        mixtures.spectra[:5],
        mixtures.library,
        **SHORT_RUN_OPTIONS | {"random_seed": first.attrs["random_seed"]},
    )
    np.testing.assert_array_equal(get_mean_fractions(first), get_mean_fractions(repeated))


def test_blocks_preserve_pixel_order(mixtures, result):
    limits = bu.ResourceLimits(max_block_pixels=333)
    tiled = bu.unmix(mixtures.spectra, mixtures.library, limits=limits, **SEEDED_OPTIONS)
    assert (
        np.abs(get_mean_fractions(tiled) - get_mean_fractions(result)).mean()
        < 0.15 * result["maps"]["abundance_sd"].mean()
    )
    assert np.abs(tiled["draws"]["abundances"].values.mean(0) - get_mean_fractions(tiled)).max() < 0.05
    monitored = tiled["posterior"]["abundances_monitored"]
    differences = monitored.mean(["chain", "draw"]) - get_mean_fractions(tiled)[monitored["monitored_pixel"]]
    assert np.abs(differences).mean() < 0.15 * result["maps"]["abundance_sd"].mean()


@pytest.mark.parametrize(("cube_unit", "library_unit"), [(1e4, 1e4), (1e4, 1), (1, 100)])
def test_fractions_are_invariant_to_units(result, mixtures, cube_unit, library_unit):
    library = {name: library_unit * spectra for name, spectra in mixtures.library.items()}
    scaled = bu.unmix(cube_unit * mixtures.spectra, library, **SEEDED_OPTIONS)
    assert (
        np.abs(get_mean_fractions(scaled) - get_mean_fractions(result)).mean()
        < 0.15 * result["maps"]["abundance_sd"].mean()
    )
    assert scaled["posterior"]["noise_sd"].values.mean() == pytest.approx(
        cube_unit * result["posterior"]["noise_sd"].values.mean(), rel=0.05
    )
    shift = (
        scaled["log_likelihood"]["spectra"].values.mean() - result["log_likelihood"]["spectra"].values.mean()
    )
    assert shift == pytest.approx(-40 * np.log(cube_unit), abs=0.1)


@pytest.mark.parametrize("band_count", [3, 4, 5, 11, 24, 25, 29])
def test_every_mode_runs_on_few_bands(band_count):
    scene = mix_held_out_spectra(simulate_smooth_classes(4, band_count, 0.03), 0, pixel_count=150)
    baseline_rmse = np.sqrt(np.mean((scene.fractions - 0.25) ** 2))
    for arguments in scene.library, compute_class_means(scene.library):
        assert (
            compute_rmse(bu.unmix(scene.spectra, arguments, **SHORT_RUN_OPTIONS), scene.fractions)
            < 0.7 * baseline_rmse
        )
    np.testing.assert_allclose(
        get_mean_fractions(bu.unmix(scene.spectra, n_endmembers=4, **SHORT_RUN_OPTIONS)).sum(1), 1, atol=1e-5
    )


def test_blind_run_recovers_the_endmembers(mixtures):
    result = bu.unmix(1e4 * mixtures.spectra, n_endmembers=3, **SEEDED_OPTIONS)
    endmembers = result["posterior"]["endmembers"]
    assert endmembers.dims == ("chain", "draw", "endmember", "band")
    expected = compute_class_means(mixtures.library)
    mean = endmembers.mean(["chain", "draw"]).values
    order, angles = match_spectra(mean, expected)
    assert angles.max() < 2
    np.testing.assert_allclose(mean[order].mean(1), 1e4 * expected.mean(1), rtol=0.05)
    assert compute_rmse(result, mixtures.fractions, order) < 0.08
    # The draws come from independent searches, and each search must label the materials alike.
    distinct_draws = np.unique(endmembers.values.reshape(-1, *mean.shape), axis=0)
    assert len(distinct_draws) > 1
    for draw in distinct_draws:
        np.testing.assert_array_equal(match_spectra(draw, expected)[0], order)


def test_class_missing_from_the_library_is_learnt(mixtures):
    known = {name: mixtures.library[name] for name in ("soil", "grass")}
    result = bu.unmix(mixtures.spectra, known, n_endmembers=3, **SEEDED_OPTIONS)
    assert list(result["maps"]["endmember"].values) == ["soil", "grass", "endmember_3"]
    np.testing.assert_allclose(result["classes"]["spectrum_mean"][:2], compute_class_means(known))
    assert compute_rmse(result, mixtures.fractions) < 0.08


def test_single_spectra_are_refined_unless_adapt_is_false(mixtures):
    truth = compute_class_means(mixtures.library)
    tilted = truth * np.linspace(0.85, 1.15, 40)
    adapted, fixed = (
        bu.unmix(mixtures.spectra, tilted, adapt=adapt, **SEEDED_OPTIONS) for adapt in (True, False)
    )
    assert (
        match_spectra(adapted["classes"]["spectrum_mean"].values, truth)[1].max()
        < match_spectra(tilted, truth)[1].min() / 2
    )
    least_squares = solve_fcls(mixtures.spectra, tilted, 1.0)
    assert compute_rmse(adapted, mixtures.fractions) < np.sqrt(
        np.mean((least_squares - mixtures.fractions) ** 2)
    )
    assert "endmembers" not in fixed["posterior"]
    np.testing.assert_array_equal(fixed["classes"]["spectrum_mean"], tilted)


def test_noiseless_mixtures_recover_spectra_and_fractions():
    spectra, rng = compute_class_means(simulate_smooth_classes(4)), np.random.default_rng(0)
    fractions = np.vstack(
        [np.tile([0.1, 0.2, 0.3, 0.4], (500, 1)), rng.dirichlet(np.ones(4), 200), np.eye(4).repeat(8, 0)]
    )
    result = bu.unmix(fractions @ spectra, spectra, **SEEDED_OPTIONS)
    np.testing.assert_allclose(result["classes"]["spectrum_mean"], spectra, rtol=0.005)
    assert compute_rmse(result, fractions) < 0.005


@pytest.mark.parametrize("has_single_spectra", [False, True])
def test_absent_class_has_near_zero_fractions(has_single_spectra):
    scene = mix_held_out_spectra(simulate_smooth_classes(4), 0, pixel_count=600, absent=["roof"])
    result = bu.unmix(
        scene.spectra,
        compute_class_means(scene.library) if has_single_spectra else scene.library,
        **SEEDED_OPTIONS,
    )
    assert get_mean_fractions(result)[:, 2].mean() < 0.02
    np.testing.assert_allclose(result["classes"]["spectrum_mean"][2], compute_class_means(scene.library)[2])


def test_zero_and_duplicate_spectra_give_fractions_that_sum_to_one(mixtures):
    library = mixtures.library | {"shade": np.zeros(40), "twin": mixtures.library["soil"]}
    mean = get_mean_fractions(bu.unmix(0.7 * mixtures.spectra[:200], library, **SEEDED_OPTIONS))
    np.testing.assert_allclose(mean.sum(1), 1, atol=1e-5)
    assert np.abs((mean[:, 0] + mean[:, 4]) / (1 - mean[:, 3]) - mixtures.fractions[:200, 0]).mean() < 0.06


def test_nodata_pixels_are_nan_and_bad_bands_are_excluded(mixtures):
    cube = mixtures.spectra[:200].reshape(10, 20, 40).copy()
    cube[..., 5] = -0.01
    cube[..., 6] = np.nan
    cube[..., 7] = np.random.default_rng(0).normal(0, 50, (10, 20))
    for index, fill_value in enumerate([np.nan, 0, -9999]):
        cube[index, index] = fill_value
    for index, band, fill_value in (3, 20, np.nan), (4, 9, np.inf), (5, 11, -9999), (6, 12, 1e30):
        cube[index, index, band] = fill_value
    cube = xr.DataArray(cube, {"good_band": ("band", np.arange(40) != 7)}, ("y", "x", "band"))
    original = cube.copy()
    result = bu.unmix(cube.transpose("band", "y", "x"), mixtures.library, **SEEDED_OPTIONS)
    empty = np.eye(10, 20, dtype=bool) & (np.arange(20) < 7)
    for name, values in [*result["maps"].data_vars.items(), ("draws", result["draws"]["abundances"][0])]:
        assert np.array_equal(np.isnan(values.values).reshape(10, 20, -1).any(2), empty), name
    assert set(range(1, 41)) - set(result["classes"]["band"].values) == {6, 7, 8}
    assert np.nanmean(np.abs(get_mean_fractions(result) - mixtures.fractions[:200])) < 0.05
    xr.testing.assert_identical(cube, original)


def test_a_table_keeps_its_sample_names(mixtures):
    table = pd.DataFrame(mixtures.spectra[:3], ["p", "q", "r"])
    result = bu.unmix(table, mixtures.library, keep_draws=7, chains=3, **SHORT_RUN_OPTIONS)
    assert list(result["maps"]["pixel"].values) == ["p", "q", "r"]
    assert result["draws"]["abundances"].sizes == {"sample": 7, "pixel": 3, "endmember": 3}
    assert result["posterior"]["noise_sd"].sizes == {"chain": 3, "draw": 20}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"cube": np.full((4, 4, 40), np.nan)}, "no valid pixel"),
        ({"cube": np.zeros((0, 40))}, "empty"),
        ({"cube": np.ones((2, 2, 2, 40))}, "4 dimensions"),
        ({"cube": "scene.hdr"}, "not an array"),
        ({"cube": np.arange(20.0).reshape(10, 2)}, "needs 3 bands"),
        ({"cube": np.arange(300.0).reshape(10, 30)}, "library has 40 bands and the cube has 30"),
        ({"cube": np.random.default_rng(0).uniform(100, 500, (10, 40))}, "units differ"),
        ({"endmembers": np.ones((1, 40))}, "one class"),
        ({"endmembers": np.ones((31, 40))}, "limit of 30"),
        ({"n_endmembers": 1}, "at least 2"),
        ({"n_endmembers": 2.5}, "expected an integer"),
        ({"n_endmembers": 2}, "library has 3 classes"),
        ({"n_endmembers": 20}, "from 10 pixels"),
        ({"cube": np.arange(300.0).reshape(100, 3), "endmembers": None, "n_endmembers": 5}, "at most 4"),
        ({"model": "lda"}, "no model 'lda'"),
        ({"sampler": "slice"}, "no sampler 'slice'"),
        ({"gamma": 1}, "no option 'gamma'"),
        ({"power": 0}, "above 0"),
        ({"draws": 10**7}, "above the limit"),
        ({"variant": "default", "sampler": "em"}, "no variant 'default' with the sampler 'em'"),
        ({"limits": {"max_block_pixels": 5}}, "expected a bayesunmix.ResourceLimits"),
        ({"random_seed": -1}, "seed"),
    ],
)
def test_invalid_input_error_names_the_cause(mixtures, overrides, message):
    with pytest.raises(bu.InputError, match=message):
        bu.unmix(**{"cube": mixtures.spectra[:10], "endmembers": mixtures.library} | overrides)


@pytest.mark.parametrize("draw", [3, 39])
def test_keyboard_interrupt_propagates(monkeypatch, mixtures, draw):
    add_draw, calls = OnlineSummary.add_draw, iter(range(1000))

    def add_draw_or_interrupt(accumulator, fractions):
        if next(calls) == draw:
            raise KeyboardInterrupt
        add_draw(accumulator, fractions)

    monkeypatch.setattr(OnlineSummary, "add_draw", add_draw_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        bu.unmix(mixtures.spectra[:5], mixtures.library, **SHORT_RUN_OPTIONS)
