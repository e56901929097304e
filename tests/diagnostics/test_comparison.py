"""`compare`: its table, its input validation, and its estimate against quadrature and held-out pixels."""

import arviz_stats as azs
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import bayesunmix as bu
from bayesunmix.diagnostics import pointwise
from bayesunmix.diagnostics.comparison import summarize_ranking
from bayesunmix.simulation.kitamoto_experiment import build_gauss_jacobi_rule
from bayesunmix.simulation.model_comparison import (
    MODEL_OPTIONS,
    compute_standardized_elpd_gap,
    simulate_scene,
)
from bayesunmix.simulation.spectra import simulate_peaked_spectra
from tests.support.comparison_results import CUBE, ENDMEMBERS, SHORT_NMF_OPTIONS, get_cached_results
from tests.support.model_comparison import compare_models, compute_elpd_errors, fit_model


@pytest.fixture(scope="module")
def results():
    return get_cached_results("nmf", "fca", "white", "dirac")


def replace_log_likelihood(result, values):
    copy = result.copy(deep=True)
    copy["log_likelihood"]["spectra"].values[:] = values
    return copy


def test_spatial_model_ranks_first_on_smooth_scene(results):
    table = bu.compare(results)
    assert table.index[0] == "white"
    assert min(compute_standardized_elpd_gap(table, name) for name in table.index[1:]) > 4
    assert "clear margin" in summarize_ranking(table)[0]


@pytest.mark.filterwarnings("ignore")
def test_table_matches_arviz(results):
    estimates = {name: azs.loo(result, pointwise=True, reff=1) for name, result in results.items()}
    expected = azs.compare(estimates, round_to="none")
    table = bu.compare(results)
    assert list(table.columns) == [*expected.columns, "max_pareto_k", "verdict"]
    numeric_columns = ["rank", "elpd", "se", "elpd_diff", "dse", "p"]
    pd.testing.assert_frame_equal(table[numeric_columns], expected[numeric_columns], atol=1e-3)


@settings(max_examples=5)
@given(st.floats(-5000, 5000), st.sampled_from(["stacking", "bb-pseudo-BMA", "pseudo-BMA"]))
def test_weights_are_invariant_to_log_likelihood_offset(results, offset, method):
    original_results = {name: results[name] for name in ("nmf", "dirac")}
    shifted_results = {
        name: replace_log_likelihood(result, result["log_likelihood"]["spectra"] + offset)
        for name, result in original_results.items()
    }
    expected = bu.compare(original_results, method)
    actual = bu.compare(shifted_results, method)
    for column in "weight", "elpd_diff", "dse", "se":
        assert actual[column].values == pytest.approx(expected[column].values, abs=0.01)
    assert actual["weight"].sum() == pytest.approx(1, abs=1e-4)


def test_image_and_its_flattened_table_tie(results):
    table_result = fit_model(CUBE.reshape(-1, 12), ENDMEMBERS, model="nmf")
    ranking = bu.compare({"image": results["nmf"], "table": table_result})
    assert "not clearly better" in summarize_ranking(ranking)[0]


@pytest.mark.parametrize(
    ("cube", "cause"),
    [
        (CUBE[1:], "pixels differ"),
        (CUBE * 100, "values differ"),
        (np.where(np.arange(12) == 4, np.nan, CUBE), "band 5"),
    ],
)
def test_fits_of_different_data_are_rejected(results, cube, cause):
    with pytest.raises(bu.InputError, match=f"'a' and 'b' were fitted to different data.*{cause}"):
        bu.compare({"a": results["nmf"], "b": fit_model(cube, n_endmembers=3, **SHORT_NMF_OPTIONS)})


def test_difference_in_unscored_pixel_is_rejected(results):
    scored_indices = results["nmf"]["observed_data"]["observed_pixel"].values
    unscored_index = np.setdiff1d(np.arange(256), scored_indices)[-1]
    cube = CUBE.copy()
    cube.reshape(-1, 12)[unscored_index] *= 1.1
    with pytest.raises(bu.InputError, match="values differ"):
        bu.compare({"a": results["nmf"], "b": fit_model(cube, ENDMEMBERS, **SHORT_NMF_OPTIONS)})


def test_gaussian_process_fitted_on_windows_is_rejected(monkeypatch):
    monkeypatch.setattr("bayesunmix.inference.gp.conditional.MAX_JOINT_PIXELS", 100)
    monkeypatch.setattr("bayesunmix.inference.gp.conditional.WINDOW_SIDE_PIXELS", 3)
    results = {
        name: fit_model(CUBE, ENDMEMBERS, **SHORT_NMF_OPTIONS | MODEL_OPTIONS[name])
        for name in ("nmf", "white")
    }
    with pytest.raises(bu.InputError, match="compare fits of a crop"):
        bu.compare(results)


@pytest.mark.parametrize(
    ("build_argument", "message"),
    [
        (lambda result: [result, result], "dict"),
        (lambda result: result, "dict"),
        (lambda result: {"a": result}, "two results; got 1"),
        (lambda result: {"a": result, "b": CUBE}, "'b' is not an unmixing result"),
        (lambda result: {"a": result, "b": result.drop_nodes("log_likelihood")}, "lacks the group"),
        (lambda result: {"a": result, "b": result.isel(draw=slice(5))}, "10 draws"),
        (lambda result: {"a": result, "b": replace_log_likelihood(result, -np.inf)}, "non-finite"),
    ],
)
def test_invalid_results_raise_input_error(results, build_argument, message):
    with pytest.raises(bu.InputError, match=message):
        bu.compare(build_argument(results["nmf"]))


def test_unknown_method_raises_input_error(results):
    with pytest.raises(bu.InputError, match="method is 'waic'"):
        bu.compare(results, "waic")


def test_point_estimates_and_heavy_tails_are_flagged(results):
    log_likelihood = results["nmf"]["log_likelihood"]["spectra"].values
    noisy_log_likelihood = np.random.default_rng(0).normal(log_likelihood, 500)
    table = bu.compare(
        {
            "constant": replace_log_likelihood(results["nmf"], log_likelihood[0, 0]),
            "heavy_tailed": replace_log_likelihood(results["nmf"], noisy_log_likelihood),
        }
    )
    assert table.loc["constant", "elpd"] == pytest.approx(log_likelihood[0, 0].sum())
    assert table.loc["constant", "diag_elpd"] == "not cross-validated"
    assert table.loc["heavy_tailed", "max_pareto_k"] > 1
    assert "high Pareto k under heavy_tailed," in summarize_ranking(table)[1]


def test_applied_result_is_scored_without_importance_weights(results):
    fits = {"blind": fit_model(CUBE[:3], n_endmembers=3, **SHORT_NMF_OPTIONS), "known": results["nmf"]}
    applied_results = {name: fit_model(CUBE[10:], apply=fit, draws=None) for name, fit in fits.items()}
    log_likelihood = applied_results["blind"]["log_likelihood"]["spectra"].values
    row = bu.compare(applied_results).loc["blind"]
    assert row["elpd"] == pytest.approx(special.logsumexp(log_likelihood, axis=(0, 1), b=1 / 40).sum())
    assert row["diag_elpd"] == ""


def test_in_sample_library_is_averaged_uniformly_and_flagged(results):
    blind = results["fca"].copy(deep=True)
    blind["posterior"]["endmembers"] = results["nmf"]["classes"]["spectrum_mean"] * blind["posterior"]["draw"]
    blind["log_likelihood"]["spectra"].values[:, 50:] += 30
    table = bu.compare({"blind": blind, "known": results["fca"]})
    assert table.loc["known", "elpd_diff"] / 200 == pytest.approx(np.log(2) - 30, abs=0.2)
    assert ["library" in remarks for remarks in table["diag_elpd"]] == [True, False]
    assert "blind estimated its library from this scene" in " ".join(summarize_ranking(table))


def test_predictive_density_of_every_model_is_normalized_in_cube_units():
    """The expectation of q / p under p is 1 for any density q, minus the mass of q in unsampled tails."""
    rng = np.random.default_rng(2)
    endmembers = 1000 * simulate_peaked_spectra(rng, 3, 4, width=0.15)
    cube = rng.normal(rng.dirichlet(np.ones(3), (16, 16)) @ endmembers, 30)
    results = {
        name: fit_model(cube, endmembers, draws=100, adapt=False, **options)
        for name, options in MODEL_OPTIONS.items()
    }
    spectra = results["nmf"]["observed_data"]["spectra"].values
    nodes, weights = build_gauss_jacobi_rule(np.ones(3, bool))
    node_log_densities = stats.norm.logpdf(spectra[:, None], nodes @ endmembers, 30).sum(2)
    true_log_densities = special.logsumexp(node_log_densities, axis=1, b=weights)
    for ratios in np.exp(pointwise(results)["elpd"].values - true_log_densities):
        tolerance = 4 * stats.sem(ratios)
        assert 0.9 - tolerance < ratios.mean() < 1 + tolerance


@pytest.mark.slow
@pytest.mark.parametrize(("name", "is_blind"), [("fca", False), ("nmf", True), ("white", False)])
def test_loo_estimate_matches_held_out_log_density(name, is_blind):
    cube, library = simulate_scene(name, 20, snr_db=15)
    class_options = {"n_endmembers": 3} if is_blind else {"endmembers": library}
    errors = compute_elpd_errors(cube, **MODEL_OPTIONS[name], **class_options)
    assert abs(errors.mean()) < 4 * stats.sem(errors)
    assert np.abs(errors).mean() < 0.3


@pytest.mark.slow
@pytest.mark.parametrize("true_model", ["fca", "nmf", "gp"])
def test_generating_model_is_within_two_standard_errors_of_the_best(true_model):
    gaps = []
    for seed in range(10):
        cube, library = simulate_scene(true_model, seed, side=20)
        options_by_name = {
            name: MODEL_OPTIONS[name] | {"endmembers": library} for name in ("fca", "nmf", "gp")
        }
        gaps.append(compute_standardized_elpd_gap(compare_models(cube, options_by_name, seed), true_model))
    assert np.count_nonzero(np.less(gaps, 2)) >= 9


@pytest.mark.slow
@pytest.mark.parametrize("true_model", ["fca", "nmf", "white"])
def test_true_endmember_count_ranks_above_a_smaller_one(true_model):
    cube, _ = simulate_scene(true_model, 0)
    options_by_count = {count: MODEL_OPTIONS[true_model] | {"n_endmembers": count} for count in (2, 3)}
    conclusion = summarize_ranking(compare_models(cube, options_by_count))[0]
    assert conclusion == "3 predicts the spectra best, by a clear margin."
