"""The pixel weights of the prevalence model."""

import numpy as np
import pytest

from bayesunmix.inference.corrections.support_balancing import balance_pixel_weights


def test_total_weight_of_support_is_proportional_to_root_of_frequency():
    supports = np.eye(2, dtype=bool).repeat([100, 1], axis=0)[None]
    weights = balance_pixel_weights(supports, np.full(101, 0.2))
    assert weights.sum() == pytest.approx(20.2)
    assert weights[:100].sum() / weights[100] == pytest.approx(10)
