"""The SIMD truncated normal distribution against SciPy."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numba import njit
from scipy import stats

from bayesunmix.inference.simd.blocks import LANE_COUNT
from bayesunmix.inference.simd.memory import load_lanes, store_lanes
from bayesunmix.inference.simd.normal import compute_log_interval_mass, compute_truncated_quantile

UNIFORMS = (np.arange(LANE_COUNT) + 0.5) / LANE_COUNT


@njit
def evaluate_in_place(table):
    """Replace the rows (lower bound, width, uniform) of `table` with (log mass, quantile, uniform)."""
    lower = load_lanes(table, (0,))
    width = load_lanes(table, (1,))
    store_lanes(table, (0,), compute_log_interval_mass(lower, width))
    store_lanes(table, (1,), compute_truncated_quantile(lower, width, load_lanes(table, (2,))))


def evaluate_interval(lower, width):
    """Return the log masses (lane,) of an interval, and its quantiles at `UNIFORMS` as proportions of it."""
    table = np.array([np.full(LANE_COUNT, lower), np.full(LANE_COUNT, width), UNIFORMS], np.float32)
    evaluate_in_place(table)
    return table[0], table[1].astype(float)


def round_to_float32(value):
    return float(np.float32(value))


def is_limited_by_float32(lower, width):
    """Return whether an interval is too wide to count as flat, yet spans few float32 values."""
    return width * (1 + abs(lower)) > 2e-3 and width < 400 * np.spacing(np.float32(abs(lower)))


def assert_quantiles_match_scipy(lower, width):
    _, proportions = evaluate_interval(lower, width)
    probabilities = stats.truncnorm(lower, lower + width).cdf(lower + proportions * width)
    assert np.sort(probabilities) == pytest.approx(UNIFORMS, abs=0.01)


LOWER_BOUNDS = st.floats(-60, 60).map(round_to_float32)
WIDTHS = st.floats(-6, 2.5).map(lambda exponent: round_to_float32(10**exponent))


@given(LOWER_BOUNDS, WIDTHS)
def test_log_mass_matches_scipy_in_extreme_tails(lower, width):
    log_masses, _ = evaluate_interval(lower, width)
    mode = np.clip(0, lower, lower + width)
    expected = stats.norm.logpdf(mode) - stats.truncnorm(lower, lower + width).logpdf(mode)
    assert log_masses == pytest.approx(expected, abs=5e-4)


@given(LOWER_BOUNDS, WIDTHS)
def test_quantiles_match_scipy_in_extreme_tails(lower, width):
    assume(not is_limited_by_float32(lower, width))
    assert_quantiles_match_scipy(lower, width)


@pytest.mark.xfail(
    raises=AssertionError,
    strict=True,
    reason="the quantile is rounded to float32 before the lower bound is subtracted",
)
def test_quantiles_match_scipy_in_interval_of_few_float32_values():
    assert_quantiles_match_scipy(29.0, round_to_float32(1e-4))
