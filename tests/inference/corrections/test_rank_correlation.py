"""The reordering of draws that induces rank correlation between pixels."""

import numpy as np
import pytest

from bayesunmix.inference.corrections.rank_correlation import induce_rank_correlation


@pytest.mark.parametrize("sample_count", [2, 11, 83, 300])
def test_full_correlation_gives_all_pixels_equal_ranks(sample_count):
    """Each pixel's draws are a permutation of the same values, which vary along one direction."""
    rng = np.random.default_rng(0)
    values = rng.permuted(np.tile(np.linspace(0.2, 0.4, sample_count), (500, 1)), axis=1).T
    draws = np.ascontiguousarray(np.stack([values, values / 2], axis=-1), np.float32)
    induce_rank_correlation(np.random.default_rng(1), draws, np.ones((500, 1)), 1.0)
    field = np.random.default_rng(1).standard_normal((sample_count, 2), np.float32) @ [2, 1]
    expected_ranks = field.argsort().argsort()
    rank_errors = draws[..., 0].argsort(0).argsort(0) - expected_ranks[:, None]
    strip_size = max(int(np.sqrt(sample_count // 3)), 1)
    assert np.abs(rank_errors).max() <= strip_size  # within a strip, the second axis sets the order
