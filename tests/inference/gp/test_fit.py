"""The GP model through `unmix` and the command line."""

import json

import arviz_stats as azs
import numpy as np
import pytest
import rasterio

import bayesunmix as bu
from bayesunmix.cli import main
from bayesunmix.core.least_squares import solve_fcls
from bayesunmix.diagnostics import match_spectra, score
from bayesunmix.simulation.datasets import DATA_DIRECTORY
from bayesunmix.simulation.maps import simulate_cloud_mask, simulate_smooth_fractions
from bayesunmix.simulation.scoring import to_chain_array
from bayesunmix.simulation.spectra import (
    add_noise,
    compute_class_means,
    simulate_peaked_spectra,
    simulate_smooth_classes,
)
from tests.support.options import SEEDED_OPTIONS, SHORT_RUN_OPTIONS, requires_data

GP_OPTIONS = SEEDED_OPTIONS | {"model": "gp", "draws": 100, "tune": 80}
RNG = np.random.default_rng(0)
ENDMEMBERS = simulate_peaked_spectra(RNG, 3, 30)
FRACTIONS = simulate_smooth_fractions(RNG, (40, 36), 3)
CUBE = add_noise(RNG, FRACTIONS @ ENDMEMBERS, 12)


def score_draws(result, fractions, mask=...):
    """Return the scores of the kept draws against the true `fractions`, at the pixels in `mask`."""
    draws = result["draws"]["abundances"].values[:, mask]
    class_count = draws.shape[-1]
    return score(draws.reshape(len(draws), -1, class_count), fractions[mask].reshape(-1, class_count))


def compute_least_squares_rmse(cube, endmembers, fractions):
    estimates = solve_fcls(cube.reshape(-1, cube.shape[2]), endmembers, 1e3)
    return np.sqrt(np.mean((estimates - fractions.reshape(estimates.shape)) ** 2))


@pytest.mark.parametrize("options", [{}, {"likelihood": "white"}, {"kernel": "matern32"}], ids=str)
def test_rmse_is_below_least_squares_with_nominal_coverage(options):
    scores = score_draws(bu.unmix(CUBE, ENDMEMBERS, **options, **GP_OPTIONS), FRACTIONS)
    assert scores["rmse"] < 0.8 * compute_least_squares_rmse(CUBE, ENDMEMBERS, FRACTIONS)
    assert 0.85 < scores["coverage"] < 0.95


@pytest.mark.parametrize("amplitude", [0.5, 4.0])
def test_hyperparameters_are_recovered_from_distant_initial_values(amplitude):
    rng = np.random.default_rng(4)
    cube = add_noise(rng, simulate_smooth_fractions(rng, (32, 32), 3, amplitude, 3.0) @ ENDMEMBERS, 30)
    posterior = bu.unmix(cube, ENDMEMBERS, likelihood="white", **GP_OPTIONS)["posterior"]
    for name, true_value in {"amplitude": amplitude, "length_scale": 3.0}.items():
        log_errors = np.log(posterior[name] / true_value)
        assert np.all(abs(log_errors.mean("draw")) < 4 * log_errors.std("draw"))


def test_gaps_are_filled_and_flagged_with_wider_intervals():
    gap_mask = simulate_cloud_mask(np.random.default_rng(1), CUBE.shape[:2])
    result = bu.unmix(np.where(gap_mask[..., None], np.nan, CUBE), ENDMEMBERS, **GP_OPTIONS)
    maps = result["maps"]
    assert np.array_equal(maps["filled"], gap_mask)
    assert np.array_equal(maps["residual_rmse"].isnull(), gap_mask)
    sds = maps["abundance_sd"].values
    assert sds[gap_mask].mean() > 1.5 * sds[~gap_mask].mean()
    assert score_draws(result, FRACTIONS, gap_mask)["coverage"] > 0.83


def test_result_is_invariant_to_thread_count_class_order_and_units():
    rng = np.random.default_rng(2)
    endmembers = ENDMEMBERS[:, ::3]
    cube = add_noise(rng, simulate_smooth_fractions(rng, (80, 81), 3) @ endmembers, 20)
    options = GP_OPTIONS | {"likelihood": "white", "draws": 50}
    expected = bu.unmix(cube, endmembers, cores=1, **options)["maps"]
    threaded = bu.unmix(cube, endmembers, cores=2, **options)["maps"]
    assert np.array_equal(expected["abundance_mean"], threaded["abundance_mean"])

    order = [2, 0, 1]
    transformed = bu.unmix(1e4 * cube, 1e4 * endmembers[order], **options)
    differences = transformed["maps"]["abundance_mean"].values - expected["abundance_mean"].values[..., order]
    standardized_differences = differences / expected["abundance_sd"].values[..., order]
    effective_sizes = azs.ess(to_chain_array(transformed["posterior"]["abundances_monitored"])).values
    assert np.sqrt(np.mean(standardized_differences**2)) < 1.5 * np.sqrt(np.mean(2 / effective_sizes))


def test_unknown_endmembers_are_recovered():
    rng = np.random.default_rng(3)
    classes = simulate_smooth_classes()
    fractions = simulate_smooth_fractions(rng, (30, 30), 3, 4.0, 4.0)
    cube = sum(
        fractions[..., index, None] * rng.choice(members, (30, 30))
        for index, members in enumerate(classes.values())
    )
    result = bu.unmix(add_noise(rng, cube, 40), {"soil": classes["soil"]}, 3, **GP_OPTIONS)
    order, angles = match_spectra(result["classes"]["spectrum_mean"].values, compute_class_means(classes))
    assert order[0] == 0
    assert angles.max() < 2
    assert result["posterior"]["endmembers"].std(("chain", "draw"))[1:].min() > 0
    assert np.abs(result["maps"]["abundance_mean"].values[..., order] - fractions).mean() < 0.04


def test_table_requires_dirac_kernel():
    table = CUBE[0].copy()
    table[3] = np.nan
    maps = bu.unmix(table, ENDMEMBERS, kernel="dirac", **GP_OPTIONS)["maps"]
    assert maps["abundance_mean"].isnull().sum() == 3
    with pytest.raises(bu.InputError, match=r"table.*'dirac'"):
        bu.unmix(table, ENDMEMBERS, **GP_OPTIONS)


def test_applying_spatial_model_to_table_raises():
    fitted = bu.unmix(CUBE[:6, :6], ENDMEMBERS, model="gp", **SHORT_RUN_OPTIONS)
    with pytest.raises(bu.InputError, match=r"table of 36 spectra.*kernel='dirac'"):
        bu.unmix(CUBE[0], apply=fitted, **SEEDED_OPTIONS)


def test_unadjusted_langevin_is_reported_in_verdict():
    options = GP_OPTIONS | {"draws": 10, "tune": 10, "metropolis": False}
    result = bu.unmix(CUBE[:6, :6], ENDMEMBERS, sampler="mirror-langevin", **options)
    assert "Unadjusted Langevin" in result.attrs["verdict_reasons"]
    with pytest.raises(bu.InputError, match=r"mirror-langevin.*riemannian-langevin"):
        bu.unmix(CUBE, ENDMEMBERS, **options)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_command_line_writes_filled_mask(tmp_path):
    cube = CUBE[:12, :14].copy()
    cube[:, 5] = np.nan
    scene_path = str(tmp_path / "scene.npz")
    np.savez(scene_path, cube=cube, endmembers=ENDMEMBERS)
    output_directory = tmp_path / "out"
    flags = ["--model", "gp", "--kernel", "matern1", "--draws", "40", "--out", str(output_directory)]
    assert main(["unmix", scene_path, "--library", scene_path, *flags]) == 0
    with rasterio.open(output_directory / "filled.tif") as raster:
        assert np.array_equal(raster.read(1), np.isnan(cube[..., 0]))
    with rasterio.open(output_directory / "abundance.tif") as raster:
        assert raster.read().sum(0) == pytest.approx(1, abs=1e-5)
    with bu.read_result(output_directory) as result:
        assert json.loads(result.attrs["settings"])["kernel"] == "matern1"


@pytest.mark.slow
@requires_data
@pytest.mark.parametrize("scene_name", ["jasper", "dc2"])
def test_real_maps_are_recovered_at_low_snr(scene_name):
    arrays = np.load(DATA_DIRECTORY / "scenes" / f"{scene_name}.npz")
    fractions = arrays["abundances"].astype(float)
    endmembers = arrays["endmembers"][:, ::4].astype(float)
    cube = add_noise(np.random.default_rng(0), fractions @ endmembers, 10)
    scores = score_draws(bu.unmix(cube, endmembers, **GP_OPTIONS | {"draws": 200, "tune": 120}), fractions)
    assert scores["rmse"] < 0.7 * compute_least_squares_rmse(cube, endmembers, fractions)
    assert 0.85 < scores["coverage"] < 0.95


@pytest.mark.slow
def test_verdict_is_ok_for_well_specified_model():
    verdicts = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        endmembers = simulate_peaked_spectra(rng, 3, 30)
        fractions = simulate_smooth_fractions(rng, (24, 24), 3, 1.5, 5.0)
        cube = add_noise(rng, fractions @ endmembers, rng.uniform(15, 35))
        verdicts.append(bu.unmix(cube, endmembers, model="gp", **SEEDED_OPTIONS).attrs["verdict"])
    assert verdicts.count("ok") >= 9, verdicts


def test_result_is_independent_of_chain_concurrency_and_draw_retention(monkeypatch, mixtures):
    cube = mixtures.spectra[:60].reshape(6, 10, -1)
    options = SHORT_RUN_OPTIONS | {"model": "gp"}
    expected = bu.unmix(cube, mixtures.library, cores=1, **options)
    monkeypatch.setattr("bayesunmix.inference.gp.fit.MIN_CONCURRENT_PIXELS", 0)
    concurrent = bu.unmix(cube, mixtures.library, cores=2, **options)
    limits = bu.ResourceLimits(max_extension_values=0)
    unretained = bu.unmix(cube, mixtures.library, cores=2, limits=limits, **options)
    for result in (concurrent, unretained):
        assert result["maps"].equals(expected["maps"])
        assert result["posterior"].equals(expected["posterior"])
