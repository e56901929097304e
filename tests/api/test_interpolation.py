"""`interpolate`: against scikit-learn, and its invariances, calibration and input validation."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern

import bayesunmix as bu
from bayesunmix.core.domains import DOMAINS, Domain, build_triangle_indices, simplex
from bayesunmix.core.geometry import closure, ilr, ilr_basis, ilr_inverse
from bayesunmix.simulation.point_samples import (
    SPLIT_COUNT,
    load_survey_split,
    simulate_random_fields,
    simulate_survey,
)
from bayesunmix.simulation.scoring import compute_coverage, compute_rmse
from tests.support.kriging_reference import FLAT_MEAN_VARIANCE
from tests.support.options import requires_data

SUMMARY_NAMES = ["mean", "lower", "upper", "sd", "geodesic_mean"]
AMPLITUDE = 1.2
LENGTH_SCALE = 0.3
NUGGET_SD = 0.4
FIXED_COVARIANCE = {"amplitude": AMPLITUDE, "length_scale": LENGTH_SCALE, "nugget": NUGGET_SD}
# The lowest mean RMSE of the four baselines in `python -m benchmarks interpolation_accuracy`.
BASELINE_RMSE = {"gemas": 0.1226, "kola": 0.01575, "jura": 0.03505, "petrel": 0.1693}


def run_interpolate(*arguments, **options):
    return bu.interpolate(*arguments, **{"random_seed": 1} | options)


def compute_result_coverage(result, truth):
    return compute_coverage(result["lower"], result["upper"], truth)


def assert_summaries_close(first, second, tolerance=1e-6):
    for name in SUMMARY_NAMES:
        np.testing.assert_allclose(first[name], second[name], atol=tolerance)


def fit_scikit_learn_gp(points, values, nu=0.5):
    """Fit the ilr of `values` with the covariance of `FIXED_COVARIANCE` and an unknown mean."""
    kernel = ConstantKernel(AMPLITUDE**2) * Matern(LENGTH_SCALE, nu=nu) + ConstantKernel(FLAT_MEAN_VARIANCE)
    return GaussianProcessRegressor(kernel, alpha=NUGGET_SD**2, optimizer=None).fit(points, ilr(values))


@pytest.mark.parametrize(("kernel", "nu"), [("exponential", 0.5), ("matern32", 1.5), ("matern52", 2.5)])
def test_posterior_with_fixed_hyperparameters_matches_scikit_learn(kernel, nu):
    points, values, targets, _ = simulate_survey(sample_count=250)
    points[200:] = points[:50]
    mean, sd = fit_scikit_learn_gp(points, values, nu).predict(targets, return_std=True)
    for target, noise_sd in ("field", 0), ("sample", NUGGET_SD):
        result = run_interpolate(points, values, targets, target=target, kernel=kernel, **FIXED_COVARIANCE)
        np.testing.assert_allclose(result["latent_mean"], mean, atol=1e-5)
        np.testing.assert_allclose(result["latent_sd"], np.hypot(sd, noise_sd), atol=1e-5)
    draws = ilr_inverse(np.random.default_rng(0).normal(mean, np.hypot(sd, NUGGET_SD), (20_000, *mean.shape)))
    np.testing.assert_allclose(result["geodesic_mean"], ilr_inverse(mean), atol=1e-5)
    assert (abs(result["mean"] - draws.mean(0)) < 4.5 * stats.sem(draws)).all()
    np.testing.assert_allclose(np.mean(draws < result["lower"].values, 0), 0.05, atol=0.008)
    np.testing.assert_allclose(np.mean(draws < result["upper"].values, 0), 0.95, atol=0.008)


@pytest.mark.parametrize(("target", "noise_sd"), [("field", 0), ("sample", NUGGET_SD)])
def test_joint_draws_have_the_posterior_covariance(target, noise_sd):
    points, values, targets, _ = simulate_survey(sample_count=30, target_count=8)
    points[25:] = points[:5]
    targets = np.vstack([targets / 4, targets[:1] / 4, points[:1]])  # with a duplicate, and a sampled site
    mean, covariance = fit_scikit_learn_gp(points, values).predict(targets, return_cov=True)
    covariance = covariance[..., 0] + noise_sd**2 * np.eye(len(targets))
    result = run_interpolate(points, values, targets, draws=4000, target=target, **FIXED_COVARIANCE)
    draws = ilr(result["draws"].values)
    assert (abs(draws.mean(0) - mean) < 4 * stats.sem(draws)).all()
    np.testing.assert_allclose(
        np.cov(draws[..., 1].T), covariance, atol=4 * covariance.max() * (2 / 4000) ** 0.5
    )


def test_draws_on_a_large_grid_have_the_posterior_sd():
    points, values, *_ = simulate_survey(sample_count=400, part_count=2)
    grid = np.indices((45, 45)).reshape(2, -1).T / 45
    result = run_interpolate(
        points, values, grid, draws=500, target="field", **FIXED_COVARIANCE | {"nugget": 0.05}
    )
    sd_ratios = ilr(result["draws"].values).std(0) / result["latent_sd"].values
    assert abs(sd_ratios - 1).max() < 5 / (2 * 500) ** 0.5


def test_draws_match_intervals_with_skewed_heteroscedastic_errors():
    points, values, targets, _ = simulate_survey(sample_count=300, target_count=5, part_count=2, nugget=0)
    noise = np.random.default_rng(0).exponential(size=(300, 1)) - 1
    result = run_interpolate(
        points, ilr_inverse(ilr(values) + 3 * noise * points[:, :1]), targets, draws=4000
    )
    for bound, probability in ("lower", 0.05), ("upper", 0.95):
        np.testing.assert_allclose((result["draws"] < result[bound]).mean("draw"), probability, atol=0.015)


def test_nearest_neighbour_kriging_approximates_exact_kriging():
    points, values, targets, _ = simulate_survey(sample_count=1500, target_count=400)
    exact = run_interpolate(points, values, targets, exact=True, **FIXED_COVARIANCE)
    nearest = run_interpolate(points, values, targets, exact=False, **FIXED_COVARIANCE)
    assert exact.attrs["method"] == "exact"
    assert nearest.attrs["method"] == "nearest"
    assert abs((nearest["latent_mean"] - exact["latent_mean"]) / exact["latent_sd"]).max() < 0.05
    np.testing.assert_allclose(nearest["latent_sd"], exact["latent_sd"], rtol=0.005)


def test_nugget_and_anisotropy_are_recovered():
    rng = np.random.default_rng(0)
    points = rng.random((700, 2))
    values = np.exp(simulate_random_fields(rng, points * [1, 4], 1, 1.0) + rng.normal(0, 0.5, (700, 1)))
    result = run_interpolate(points, values, points[:1], "positive").squeeze()
    assert abs(result["nugget"] * result["loadings"]) == pytest.approx(0.5, rel=0.2)
    assert 2.5 < result["stretch"][1, 1] / result["stretch"][0, 0] < 6
    zero_nugget_result = run_interpolate(points, values, points[:5], "positive", nugget=0)
    np.testing.assert_allclose(zero_nugget_result["mean"], values[:5], rtol=1e-4)


@settings(max_examples=4)
@given(st.permutations(range(4)), st.integers(0, 100))
def test_result_is_invariant_to_part_order_row_order_basis_and_units(part_order, seed):
    points, values, targets, _ = simulate_survey(seed, part_count=4)
    values[values[:, 1] <= np.quantile(values[:, 1], 0.1), 1] = 0
    values[:3, 2] = np.nan
    result = run_interpolate(points, values, targets, draws=3)
    basis = ilr_basis(4) @ stats.ortho_group.rvs(3, random_state=seed)
    transformed_result = run_interpolate(
        1e3 * points[::-1] + 5e5, 100 * values[::-1, part_order], 1e3 * targets + 5e5, simplex(basis), draws=3
    )
    assert_summaries_close(result.isel(part=part_order), transformed_result, 1e-5)
    np.testing.assert_allclose(result["draws"][..., part_order], transformed_result["draws"], atol=1e-5)
    np.testing.assert_allclose(result["mean"].sum("part"), 1)


@pytest.mark.parametrize(
    "domain", [*DOMAINS.values(), Domain("band", np.arctanh, np.tanh)], ids=lambda domain: domain.name
)
def test_intervals_are_calibrated_in_every_domain(domain):
    points, compositions, targets, target_compositions = simulate_survey(
        sample_count=200, target_count=400, part_count=4
    )
    values = domain.inverse(ilr(compositions) / 2)
    truth = domain.inverse(ilr(target_compositions) / 2)
    result = run_interpolate(points, values, targets, domain)
    assert 0.85 < compute_result_coverage(result, truth) < 0.95
    assert compute_rmse(result["mean"], truth) < 0.8 * np.sqrt(truth.var(0).mean())
    assert np.isfinite(domain.forward(result["mean"].values)).all()


def test_matrix_input_gives_matrix_output():
    points, values, targets, _ = simulate_survey(part_count=4, target_count=3)
    triangles = DOMAINS["spd"].inverse(ilr(values))
    matrix_result = run_interpolate(points, triangles[:, build_triangle_indices(3)], targets, "spd")
    triangle_result = run_interpolate(points, triangles, targets, "spd")
    assert matrix_result["mean"].dims == ("point", "row", "column")
    np.testing.assert_allclose(matrix_result["mean"][:, 0, 1], triangle_result["mean"][:, 1])


def test_imputing_censored_values_is_more_accurate_than_substitution():
    points, values, targets, truth = simulate_survey(sample_count=300, target_count=300)
    limit = np.quantile(values[:, 0], 0.4)
    censored_values = np.where(values < [limit, 0, 0], 0, values)
    expected_mean = run_interpolate(points, values, targets)["latent_mean"]
    imputed_result = run_interpolate(points, censored_values, targets, detection_limit={0: limit})
    substituted_result = run_interpolate(
        points, np.where(censored_values > 0, censored_values, 0.65 * limit), targets
    )
    imputation_error = abs(imputed_result["latent_mean"] - expected_mean).mean()
    substitution_error = abs(substituted_result["latent_mean"] - expected_mean).mean()
    assert imputation_error < 0.7 * substitution_error
    assert 0.85 < compute_result_coverage(imputed_result, truth) < 0.95

    unknown_limit_result = run_interpolate(points, censored_values, targets)
    censored_truth = closure(np.where(truth < [limit, 0, 0], 0, truth))
    assert 0.85 < compute_result_coverage(unknown_limit_result, censored_truth) < 0.95


def test_single_missing_part_is_completed_from_a_constant_total():
    points, values, targets, _ = simulate_survey()
    percentages = 100 * values
    percentages[:20, 0] = np.nan
    assert_summaries_close(
        run_interpolate(points, percentages, targets), run_interpolate(points, values, targets)
    )
    percentages[:20, 1:] = 100 * closure(percentages[:20, 1:])
    assert "Missing parts inferred" in run_interpolate(points, percentages, targets).attrs["notes"]


def test_duplicate_and_empty_rows_are_dropped():
    points, values, targets, _ = simulate_survey()
    padded_points = np.vstack([points, points, [[np.nan, 0], [0, 0]]])
    padded_values = np.vstack([values, values, [[1, 2, 3], [0, 0, 0]]])
    result = run_interpolate(padded_points, padded_values, targets)
    assert_summaries_close(result, run_interpolate(points, values, targets))
    assert result.attrs["notes"].count("Rows left out") == 3


def test_longitudes_may_cross_the_antimeridian():
    points, values, targets, _ = simulate_survey()

    def to_degrees(coordinates, west_longitude):
        longitudes = (4 * coordinates[:, 0] + west_longitude + 180) % 360 - 180
        return np.c_[longitudes, 60 + 2 * coordinates[:, 1]]

    def interpolate_in_degrees(west_longitude):
        options = FIXED_COVARIANCE | {"length_scale": 7e4, "crs": "EPSG:4326"}
        return run_interpolate(
            to_degrees(points, west_longitude), values, to_degrees(targets, west_longitude), **options
        )

    result = interpolate_in_degrees(178)
    np.testing.assert_allclose(
        result["geodesic_mean"], interpolate_in_degrees(10)["geodesic_mean"], atol=1e-6
    )
    planar_result = run_interpolate(points, values, targets, **FIXED_COVARIANCE)
    np.testing.assert_allclose(result["distance"], 220e3 * planar_result["distance"], rtol=0.05)


def test_far_targets_are_flagged_and_have_larger_sd():
    points, values, *_ = simulate_survey(sample_count=200)
    result = run_interpolate(points, values, [[0.5, 0.5], [1.5, 0.5], [1e6, 0]])
    assert result["far"].values.tolist() == [False, True, True]
    assert (result["latent_sd"][0] < result["latent_sd"][1:]).all()


def test_cross_validation_assigns_replicates_to_one_fold():
    rng = np.random.default_rng(0)
    points = np.repeat(rng.random((100, 2)), 2, 0)
    latent = np.repeat(rng.normal(size=(100, 2)), 2, 0)
    values = pd.DataFrame(ilr_inverse(latent + rng.normal(0, 0.01, (200, 2))), columns=["a", "b", "c"])
    result = run_interpolate(points, values, points[:0], folds=4)
    np.testing.assert_allclose(result["cv_observed"].sel(part="b"), values["b"])
    # The sites are independent, so only a replicate could improve on the training mean.
    np.testing.assert_allclose(result["cv_rmse"], result["cv_rmse_of_average"], rtol=0.1)
    assert 0.83 < result["cv_coverage"].mean() < 0.97


def test_recorded_seed_reproduces_the_result_on_one_core(tmp_path):
    points, values, targets, _ = simulate_survey(target_count=400)
    values[:4, 0] = 0
    result = bu.interpolate(points, values, targets, draws=2)
    result.to_netcdf(tmp_path / "result.nc", engine="h5netcdf")
    seed = json.loads(result.attrs["settings"])["random_seed"]
    xr.testing.assert_identical(
        result, run_interpolate(points, values, targets, draws=2, random_seed=seed, cores=1)
    )


@pytest.mark.parametrize(
    "degeneracy", ["constant", "fixed ratio", "more parts than samples", "collinear", "near duplicates"]
)
def test_degenerate_surveys_give_finite_results(degeneracy):
    part_count = 70 if degeneracy == "more parts than samples" else 3
    points, values, targets, _ = simulate_survey(sample_count=60, part_count=part_count)
    match degeneracy:
        case "constant":
            values[:] = values[0]
        case "fixed ratio":
            values[:, 1] = 2 * values[:, 0]
        case "collinear":
            points[:, 1] = 0
        case "near duplicates":
            points[30:] = points[:30] + 1e-12
            values[30:] = values[:30]
    result = run_interpolate(points, values, targets[:3], draws=2, kernel="matern52")
    assert all(np.isfinite(variable).all() for variable in result.data_vars.values())
    if degeneracy in ("constant", "fixed ratio"):
        np.testing.assert_allclose(
            result["mean"][:, 1] / result["mean"][:, 0], values[0, 1] / values[0, 0], rtol=1e-4
        )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"values": -np.ones((80, 3))}, "row 0 .* zero or more"),
        ({"values": np.ones((79, 3))}, "one row per point"),
        ({"values": np.ones(80)}, "'positive'"),
        ({"values": np.ones((80, 3)) * [1, 1, 0]}, "part 2 .* only 0 samples"),
        ({"values": [["a", "b"]] * 80}, "numbers only"),
        ({"values": np.ones((80, 2)), "domain": "disk"}, "length below one"),
        ({"values": np.ones((80, 3)) * [1, 2, 1], "domain": "spd"}, "positive definite"),
        ({"values": np.ones((80, 4)), "domain": "spd"}, "upper triangle"),
        ({"points": np.zeros((80, 2))}, "3 or more"),
        ({"targets": np.zeros((4, 3))}, "targets 3"),
        ({"targets": [[0, np.nan]]}, "target 0"),
        ({"targets": [[10, 120]], "crs": 4326}, "longitude first"),
        ({"crs": "mars"}, "CRS 'mars'"),
        ({"domain": "torus"}, "simplex, positive, disk, spd"),
        ({"target": "truth"}, "sample, field"),
        ({"level": 90}, "probability"),
        ({"nugget": -1}, "nugget is -1"),
        ({"folds": 1}, "folds is 1; .* at least 2"),
        ({"draws": 10**9}, "fewer targets or draws"),
        ({"detection_limit": [1, 2]}, "one per part"),
    ],
)
def test_invalid_arguments_raise_input_error(overrides, message):
    points, values, targets, _ = simulate_survey()
    with pytest.raises(bu.InputError, match=message):
        run_interpolate(**{"points": points, "values": values, "targets": targets} | overrides)


@pytest.mark.slow
@pytest.mark.parametrize("sample_count", [8, 40, 200])
@pytest.mark.parametrize("target", ["sample", "field"])
def test_intervals_are_calibrated_with_estimated_hyperparameters(sample_count, target):
    coverages = []
    for seed in range(60):
        points, values, targets, truth = simulate_survey(seed, sample_count, 50)
        if target == "field":
            truth = simulate_survey(seed, sample_count, 50, nugget=0).target_values
        coverages.append(
            compute_result_coverage(run_interpolate(points, values, targets, target=target), truth)
        )
    assert 0.85 < np.mean(coverages) < 0.95


@requires_data
@pytest.mark.slow
@pytest.mark.parametrize("survey_name", BASELINE_RMSE)
def test_real_surveys_are_calibrated_and_as_accurate_as_the_baselines(survey_name):
    coverages = []
    rmses = []
    for seed in range(SPLIT_COUNT):
        points, values, targets, truth = load_survey_split(survey_name, seed)
        result = run_interpolate(points, values, targets, random_seed=0)
        coverages.append(compute_result_coverage(result, truth))
        rmses.append(compute_rmse(result["mean"], truth))
    assert 0.85 < np.mean(coverages) < 0.95
    assert np.mean(rmses) <= BASELINE_RMSE[survey_name]
