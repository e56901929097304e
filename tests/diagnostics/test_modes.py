"""The size and the power of the multimodality test."""

import numpy as np
import pytest
from scipy import stats

from bayesunmix.diagnostics import multimodality
from bayesunmix.simulation.distributions import REFERENCE_DISTRIBUTIONS, sample_two_clusters


@pytest.mark.parametrize("name", ["against an edge", "narrow", "uniform", "on an edge", "two parts"])
def test_false_positive_rate_is_at_most_nominal(name):
    rng = np.random.default_rng(0)
    # Repeating each draw imitates an autocorrelated chain.
    chains = [
        REFERENCE_DISTRIBUTIONS[name](rng, 200).repeat(repeat_count, axis=0)
        for repeat_count in (1, 5)
        for _ in range(20)
    ]
    rejection_count = np.count_nonzero([multimodality(draws) <= 0.05 for draws in chains])
    assert rejection_count <= stats.binom.ppf(0.99, len(chains), 0.05)


def test_multimodal_distributions_are_detected():
    rng = np.random.default_rng(0)
    assert np.median([multimodality(sample_two_clusters(rng, 200)) for _ in range(9)]) < 0.01
    assert multimodality(rng.dirichlet([0.4, 0.4], 1000)) < 0.01
    assert multimodality(REFERENCE_DISTRIBUTIONS["three modes"](rng, 50_000)) < 0.01
