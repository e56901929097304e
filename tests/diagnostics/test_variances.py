"""Moments and the trace ratio against quadrature, and the trace ratio's test against known ratios."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesunmix as bu
from bayesunmix.diagnostics import moments
from bayesunmix.diagnostics.variances import TRACE_RATIO_TOLERANCE, flag_near_boundary
from bayesunmix.inference.online_summary import OnlineSummary
from bayesunmix.inference.tiling.nonlinear_map import write_nonlinear_map
from bayesunmix.io.store import MemoryStore
from bayesunmix.simulation.distributions import (
    NULL_BOUNDARY_CASES,
    integrate_ilr_gaussian_moments,
    map_to_simplex,
    sample_chains_with_trace_ratio,
)


def compute_online_maps(draws):
    """Return the maps of an `OnlineSummary` that receives `draws` as two chains."""
    no_kept_draws = np.empty((0, *draws.shape[1:]), np.float32)
    summary = OnlineSummary(2, len(draws) // 2, no_kept_draws, np.arange(0))
    for draw in draws:
        summary.add_draw(draw)
    return summary.compute_summary().maps


@pytest.mark.parametrize("compute_maps", [moments, compute_online_maps])
@pytest.mark.parametrize(
    ("ilr_mean", "covariance_factor"),
    [([0, 0], [[1.1, 0], [0, 1.1]]), ([1, 2], [[0.8, 0], [0.5, 0.4]]), ([0.3, -1], [[1e-3, 0], [0, 2e-3]])],
)
def test_moments_match_quadrature(compute_maps, ilr_mean, covariance_factor):
    ilr_mean = np.array(ilr_mean, float)
    covariance_factor = np.array(covariance_factor)
    pixel_count = 50
    normal_draws = np.random.default_rng(0).standard_normal((4000, pixel_count, 2))
    maps = compute_maps(map_to_simplex(ilr_mean + normal_draws @ covariance_factor.T))
    for name, expected in integrate_ilr_gaussian_moments(ilr_mean, covariance_factor).items():
        values = maps[name].astype(float)
        standard_error = values.std(0) / np.sqrt(pixel_count)
        assert np.all(np.abs(values.mean(0) - expected) < 4.5 * standard_error), name


@given(st.integers(0, 2**32 - 1), st.integers(2, 12), st.integers(2, 150), st.integers(1, 70))
def test_online_moments_equal_batch_moments(seed, class_count, draws_per_chain, pixel_count):
    rng = np.random.default_rng(seed)
    amounts = rng.exponential(size=(2 * draws_per_chain, pixel_count, class_count))
    uniforms = rng.random(amounts[..., 1:].shape)
    inclusion_probabilities = rng.choice([0, 0.3, 1], (pixel_count, class_count - 1))
    amounts[..., 1:] *= uniforms < inclusion_probabilities
    fractions = amounts / amounts.sum(-1, keepdims=True)
    actual = compute_online_maps(fractions)
    expected = moments(fractions)
    assert all(np.isfinite(values).all() for values in actual.values())
    assert ("ilr_covariance" in actual) == (class_count <= 8)
    for name in (actual.keys() & expected.keys()) - {"trace_ratio_p"}:
        np.testing.assert_allclose(actual[name], expected[name], rtol=2e-3, atol=2e-5, err_msg=name)


def test_batches_preserve_pixel_order(monkeypatch):
    monkeypatch.setattr("bayesunmix.inference.online_summary.MOMENT_BATCH_PRODUCT_COUNT", 1)
    draws = np.random.default_rng(0).dirichlet([1, 2, 3], (40, 100))
    np.testing.assert_allclose(
        compute_online_maps(draws)["trace_ratio"], moments(draws)["trace_ratio"], rtol=1e-4
    )


def test_pure_pixel_has_unit_trace_ratio_and_zero_variance():
    maps = moments(np.tile([1.0, 0, 0], (50, 1)))
    assert maps["trace_ratio"] == pytest.approx(1)
    assert maps["total_variance_ilr"] == pytest.approx(0, abs=1e-20)
    np.testing.assert_array_equal(maps["abundance_geodesic_mean"], [1, 0, 0])


def test_exact_zero_counts_as_one_thousandth_in_geodesic_mean():
    maps = moments(np.tile([[1, 0], [0.9, 0.1]], (25, 1)))
    odds = np.sqrt(0.001 * 0.1 / 0.9)
    assert maps["abundance_geodesic_mean"][1] == pytest.approx(odds / (1 + odds))


@pytest.mark.parametrize("autocorrelation", [0, 0.5])
@pytest.mark.parametrize(("ilr_mean", "trace_ratio"), NULL_BOUNDARY_CASES)
def test_false_positive_rate_at_null_boundary_is_at_most_nominal(ilr_mean, trace_ratio, autocorrelation):
    pixel_count = 5000
    rng = np.random.default_rng(0)
    draws = sample_chains_with_trace_ratio(rng, ilr_mean, trace_ratio, 200, pixel_count, autocorrelation)
    p_values = compute_online_maps(draws)["trace_ratio_p"]
    for level in 0.05, 0.01, 0.001:
        assert np.mean(p_values <= level) <= level + 3 * np.sqrt(level / pixel_count)


def test_nonlinear_map_flags_wide_posteriors_and_excludes_boundary_pixels():
    rng = np.random.default_rng(0)
    null_draws = sample_chains_with_trace_ratio(rng, [0, 0], 1 / TRACE_RATIO_TOLERANCE, 500, 500, 0)
    wide_draws = sample_chains_with_trace_ratio(rng, [0, 0], 0.55, 500, 500, 0)
    boundary_draws = rng.dirichlet([0.1, 3, 3], (500, 500))
    maps = compute_online_maps(np.hstack([null_draws, wide_draws, boundary_draws]))
    maps["near_boundary"] = flag_near_boundary(maps["abundance_geodesic_mean"])
    store = MemoryStore(dict.fromkeys(("trace_ratio_p", "near_boundary", "nonlinear"), (1500,)))
    store.write({name: ((slice(None),), maps[name]) for name in ("trace_ratio_p", "near_boundary")})
    write_nonlinear_map(store)
    false_positives, true_positives, boundary_positives = store.get_array("nonlinear").reshape(3, -1).sum(1)
    assert true_positives > 475
    assert false_positives <= 0.05 * (false_positives + true_positives)
    assert boundary_positives == 0
    np.testing.assert_array_equal(maps["near_boundary"], np.arange(1500) >= 1000)


@pytest.mark.parametrize(
    ("draws", "message"),
    [
        (np.full((9, 3), np.nan), "draws has minimum nan"),
        (np.ones((9, 3)), "sums from 3 to 3"),
        ([0.5, 0.5], r"draws has shape \(2,\)"),
    ],
)
def test_invalid_draws_raise_input_error(draws, message):
    with pytest.raises(bu.InputError, match=message):
        moments(draws)
