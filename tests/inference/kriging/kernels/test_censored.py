"""The quantile function of a normal distribution with an upper bound."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bayesunmix.inference.kriging.kernels.censored import compute_censored_quantile


@given(st.floats(-60, 60), st.floats(1e-12, 0.999))
def test_censored_quantile_matches_scipy(upper_bound, probability):
    expected = stats.truncnorm.ppf(probability, -np.inf, upper_bound)
    tolerance = 0.02 if upper_bound < -30 else 1e-7
    assert compute_censored_quantile(upper_bound, probability) == pytest.approx(expected, abs=tolerance)
