"""The Benjamini-Hochberg procedure, against SciPy's."""

import numpy as np
from scipy import stats

from bayesunmix.diagnostics import discoveries


def test_discoveries_of_three_p_values():
    assert discoveries(np.array([0.01, 0.03, 0.5])).tolist() == [True, True, False]


def test_discoveries_match_scipy():
    p_values = np.random.default_rng(0).random(500) ** 3
    np.testing.assert_array_equal(discoveries(p_values, 0.1), stats.false_discovery_control(p_values) <= 0.1)
