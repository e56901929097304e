"""The SIMD gamma generator against SciPy."""

import numpy as np
import pytest
from scipy import stats

from bayesunmix.inference.simd.blocks import LANE_COUNT
from bayesunmix.inference.simd.gamma import draw_gammas


@pytest.mark.parametrize("shape", [0.2, 1.0, 7.0, 1e3, 1e7])
def test_gamma_draws_match_cdf(shape):
    draws = draw_gammas(np.uint64(8), np.full((2000, LANE_COUNT), shape, np.float32))
    assert stats.kstest(draws.ravel(), stats.gamma(shape).cdf).pvalue > 1e-3
