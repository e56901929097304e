"""The moments of fractions after variance inflation."""

import numpy as np
import pytest

from bayesunmix.inference.corrections.variance_inflation import inflate_variance


def test_inflation_preserves_mean_and_unit_sum():
    fractions = np.array([1e-4, 0.02, 0.4799, 0.5])
    draws = inflate_variance(np.random.default_rng(7), np.tile(fractions, (20_000, 1)), 0.02)
    assert draws.sum(1) == pytest.approx(1)
    assert draws.mean(0) == pytest.approx(fractions, abs=5e-4)
    assert draws[:, 1].std() == pytest.approx(0.02 / np.sqrt(2), rel=0.05)
