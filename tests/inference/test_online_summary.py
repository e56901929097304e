import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bayesunmix.inference.online_summary import OnlineSummary


@given(st.integers(0, 2**32 - 1), st.integers(1, 3), st.integers(4, 400))
def test_online_summary_matches_batch_statistics(seed, chain_count, draw_count):
    rng = np.random.default_rng(seed)
    shape = chain_count * draw_count, 7, 3
    nonzero_values = 0.5 + rng.normal(0, 1e-4, shape)
    is_present = rng.random(shape) < [0.03, 0.6, 1]
    draws = np.where(is_present, nonzero_values, 0).astype(np.float32)
    monitored_pixels = np.array([1, 5])
    online_summary = OnlineSummary(chain_count, draw_count, np.empty((4, 7, 3), np.float32), monitored_pixels)
    for draw in draws:
        online_summary.add_draw(draw)
    summary = online_summary.compute_summary()

    mean = draws.mean(0, dtype=float)
    lower, upper = np.quantile(draws, [0.05, 0.95], axis=0, method="weibull")
    expected_maps = {
        "abundance_mean": mean,
        "abundance_sd": draws.std(0, ddof=1, dtype=float),
        "abundance_lower": np.minimum(lower, mean),
        "abundance_upper": np.maximum(upper, mean),
        "presence": is_present.mean(0),
    }
    for name, expected in expected_maps.items():
        np.testing.assert_allclose(summary.maps[name], expected, rtol=2e-4, atol=1e-7, err_msg=name)
    np.testing.assert_array_equal(summary.monitored_draws.reshape(-1, 2, 3), draws[:, monitored_pixels])
    kept_indices = (np.arange(4) * 2 + 1) * len(draws) // 8  # the midpoints of 4 equal intervals
    np.testing.assert_array_equal(online_summary.kept_draws, draws[kept_indices])
