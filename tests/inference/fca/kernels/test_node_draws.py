"""The interval bounds of the quadrature's draws."""

import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bayesunmix.inference.fca.kernels.node_draws import find_bounds
from bayesunmix.inference.simd.blocks import LANE_COUNT


@given(st.integers(0, 2**32 - 1), st.integers(4, 300), st.floats(0.2, 5))
def test_bounds_match_order_statistics(seed, draw_count, beta_shape):
    draws = np.random.default_rng(seed).beta(beta_shape, 2, (6, draw_count)).astype(np.float32)
    padded_draws = np.full((6, math.ceil(draw_count / LANE_COUNT) * LANE_COUNT), np.nan, np.float32)
    padded_draws[:, :draw_count] = draws
    rank = math.ceil(0.05 * draw_count)
    sd = draws.std(1)
    presence = np.ones(6, np.float32)
    bounds = find_bounds(padded_draws.reshape(6, -1, LANE_COUNT), rank, draws.mean(1), sd, presence, 0.05)
    assert np.all(np.abs(bounds - np.sort(draws)[:, [rank - 1, -rank]].T) <= 0.02 * sd)
