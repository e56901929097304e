"""The control of the false discovery rate, against SciPy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bayesunmix.diagnostics import discoveries


@given(st.lists(st.floats(0, 1), min_size=1, max_size=50))
def test_discoveries_equal_benjamini_hochberg(roots):
    p_values = np.array(roots) ** 6
    np.testing.assert_array_equal(discoveries(p_values), stats.false_discovery_control(p_values) <= 0.05)
