"""The maps and draws of the quadrature, against a dense rule, their own moments and Metropolis chains."""

from dataclasses import replace

import numpy as np
import pytest

import bayesunmix as bu
from bayesunmix.diagnostics.variances import moments
from bayesunmix.inference.fca import quadrature
from bayesunmix.inference.fca.parameters import FCAParameters
from bayesunmix.inference.fca.pixel_stage import summary
from bayesunmix.inference.fca.pixel_stage.summary import (
    LOG_TRACE_RATIO_ERROR_FACTOR,
    AveragedModels,
    choose_quadrature_budget,
    summarize_by_quadrature,
)
from bayesunmix.inference.pixel_summary import SummaryRequest
from tests.support import fca_reference
from tests.support.fca_cases import SINGLE_PIXEL_CASES, build_single_pixel_case, compute_rms
from tests.support.options import SEEDED_OPTIONS


def summarize_models(seed, scores, model_parameters, weights=(1.0,), draw_count=200):
    """Return the summary of `scores`, all of which the quadrature must resolve."""
    schedule = np.searchsorted(np.cumsum(weights), (np.arange(draw_count) + 0.5) / draw_count).reshape(2, -1)
    return summarize_by_quadrature(
        np.random.default_rng(seed),
        AveragedModels(scores, model_parameters, list(weights), schedule),
        SummaryRequest(len(scores), draw_count),
        summarize_by_chains=lambda rows, *_: pytest.fail(f"the quadrature did not resolve rows {rows}"),
        on_progress=lambda increment: None,
    )


def simulate_scores(class_count, error_scale, pixel_count):
    rng = np.random.default_rng(0)
    values = fca_reference.draw_global_values(rng, class_count, 8, error_scale)
    _, scores = fca_reference.simulate_pixels(rng, values, pixel_count)
    return scores, FCAParameters.from_values(values)


@pytest.mark.parametrize("case_name", SINGLE_PIXEL_CASES)
def test_maps_match_dense_rule(case_name, monkeypatch):
    monkeypatch.setattr(quadrature, "MAX_EXPECTED_ROUND_COUNT", np.inf)
    parameters, scores, nodes, masses, _ = build_single_pixel_case(case_name)
    mean = masses @ nodes
    sd = np.sqrt(masses @ (nodes - mean) ** 2)
    runs = [summarize_models(seed, scores, [parameters]).summary.maps for seed in range(20)]
    maps = {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}
    assert compute_rms((maps["abundance_mean"] - mean) / sd) < 0.1
    assert compute_rms(maps["abundance_sd"] / sd - 1) < 0.1
    assert compute_rms(maps["presence"] - masses @ (nodes > 0)) < 0.05

    lower, upper = np.quantile(nodes, [0.05, 0.95], axis=0, weights=masses, method="inverted_cdf")
    expected_bounds = {"abundance_lower": np.minimum(lower, mean), "abundance_upper": np.maximum(upper, mean)}
    for name, expected in expected_bounds.items():
        # The error is the mass between the two values, because a quantile is ill-conditioned near a face.
        starts = np.minimum(maps[name], expected)[:, None]
        stops = np.maximum(maps[name], expected)[:, None]
        errors = masses @ ((nodes > starts) & (nodes < stops))
        assert compute_rms(errors) < np.sqrt(0.05 * 0.95 / 100)  # the error of 100 independent draws


def test_maps_match_draw_moments_and_weighted_model_average():
    scores, parameters = simulate_scores(class_count=4, error_scale=0.2, pixel_count=100)
    other_parameters = replace(parameters, class_means=np.roll(parameters.class_means, 1, axis=0))
    average = summarize_models(0, scores, [parameters, other_parameters], (0.75, 0.25), draw_count=4000)
    maps = average.summary.maps
    for name, expected in moments(average.kept_draws).items():
        if name != "trace_ratio_p":
            assert compute_rms(maps[name] - expected) < 0.02 * compute_rms(expected), name
    first_means = summarize_models(1, scores, [parameters]).summary.maps["abundance_mean"]
    second_means = summarize_models(1, scores, [other_parameters]).summary.maps["abundance_mean"]
    assert compute_rms(maps["abundance_mean"] - 0.75 * first_means - 0.25 * second_means) < 0.005


def test_trace_ratio_error_is_within_stated_bound():
    scores, parameters = simulate_scores(class_count=3, error_scale=0.1, pixel_count=500)
    runs = [summarize_models(seed, scores, [parameters]).summary.maps for seed in range(8)]
    is_interior = runs[0]["abundance_geodesic_mean"].min(1) > 0.01
    errors = np.std([np.log(run["trace_ratio"][is_interior]) for run in runs], axis=0, ddof=1)
    assert is_interior.sum() > 50
    assert compute_rms(errors) < LOG_TRACE_RATIO_ERROR_FACTOR * choose_quadrature_budget(200).tolerance


def test_draws_of_different_pixels_are_independent():
    case = build_single_pixel_case("wide")
    draws = summarize_models(0, case.scores.repeat(400, 0), [case.parameters]).kept_draws[:, :, 0]
    assert draws.sum(1).var() / draws.var(0).sum() == pytest.approx(1, abs=4 * np.sqrt(2 / 200))
    is_mixed = (draws[:, 0] > 0) & (draws[:, 0] < 1)
    assert len(np.unique(draws[is_mixed, 0])) > 0.99 * is_mixed.sum()


def test_unresolved_pixels_are_sampled_by_chains_in_row_order(mixtures, monkeypatch):
    def integrate_three_quarters(*arguments, **keywords):
        pixel_quadrature = quadrature.integrate_pixels(*arguments, **keywords)
        return replace(pixel_quadrature, is_resolved=np.arange(len(pixel_quadrature.mass)) % 4 > 0)

    expected = bu.unmix(mixtures.spectra[:200], mixtures.library, draws=100, **SEEDED_OPTIONS)
    monkeypatch.setattr(summary, "integrate_pixels", integrate_three_quarters)
    result = bu.unmix(mixtures.spectra[:200], mixtures.library, draws=100, **SEEDED_OPTIONS)
    assert expected["sample_stats"]["quadrature_share"].min() == 1
    assert result["sample_stats"]["quadrature_share"].max() == 0.75

    expected_means = expected["maps"]["abundance_mean"].values
    tolerance = 0.1 * compute_rms(expected["maps"]["abundance_sd"].values)
    monitored_draws = result["posterior"]["abundances_monitored"]
    monitored_means = monitored_draws.mean(["chain", "draw"]).values
    assert compute_rms(result["maps"]["abundance_mean"].values - expected_means) < tolerance
    assert compute_rms(result["draws"]["abundances"].mean("sample").values - expected_means) < tolerance
    assert compute_rms(monitored_means - expected_means[monitored_draws["monitored_pixel"]]) < tolerance
