import numba
import numpy as np
from scipy import stats

from bayesunmix.inference.simd.blocks import LANE_COUNT
from bayesunmix.inference.simd.memory import store_lanes
from bayesunmix.inference.simd.uniform import draw_uniform_pair


@numba.njit
def draw_uniforms(keys, block_count):
    uniforms = np.empty((len(keys), 2, block_count, LANE_COUNT), np.float32)
    for key_index in range(len(keys)):
        for block in range(block_count):
            first, second = draw_uniform_pair(keys[key_index], block)
            store_lanes(uniforms, (key_index, 0, block), first)
            store_lanes(uniforms, (key_index, 1, block), second)
    return uniforms


def test_random_streams_are_uniform_and_uncorrelated():
    keys = np.random.default_rng(0).bit_generator.random_raw(3)
    streams = draw_uniforms(keys, 3000).reshape(6, -1)
    assert 0 < streams.min() < streams.max() < 1
    assert stats.kstest(streams.ravel(), "uniform").pvalue > 1e-3
    lagged_streams = np.roll(streams, 1, axis=1)
    correlations = np.corrcoef(np.vstack([streams, lagged_streams])) - np.eye(12)
    assert np.abs(correlations).max() < 4.5 / np.sqrt(streams.shape[1])
