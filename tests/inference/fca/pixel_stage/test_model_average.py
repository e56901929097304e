"""The schedule that assigns draws to the averaged models."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bayesunmix.inference.fca.pixel_stage.model_average import schedule_models
from bayesunmix.inference.online_summary import select_kept_draws


@given(st.floats(0.1, 0.9), st.integers(100, 2000), st.integers(40, 100))
def test_model_proportions_match_weights_after_thinning(alternative_weight, draw_count, kept_count):
    weights = [1 - alternative_weight, alternative_weight / 2, alternative_weight / 2]
    schedule = schedule_models(weights, draw_count)
    np.testing.assert_allclose(np.bincount(schedule) / draw_count, weights, atol=1.5 / draw_count)
    kept_counts = np.bincount(schedule[select_kept_draws(draw_count, kept_count)], minlength=3)
    np.testing.assert_allclose(kept_counts / kept_count, weights, atol=4 * 0.5 / kept_count**0.5)
