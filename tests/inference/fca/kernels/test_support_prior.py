import numpy as np
import pytest
from scipy import stats

from bayesunmix.inference.fca.kernels.support_prior import update_prevalence
from tests.support.fca_reference import compute_support_weights


@pytest.mark.parametrize("lower_bound", [0.0, 0.5])
def test_prevalence_posterior_mean_matches_quadrature(lower_bound):
    supports = [(0,), (0,), (0,), (0, 1), (1,)]
    presence_counts = np.array([4.0, 2.0])
    axis = lower_bound + (1 - lower_bound) * (np.arange(80) + 0.5) / 80
    grid = np.stack(np.meshgrid(axis, axis), axis=2).reshape(-1, 2)
    likelihoods = [
        np.prod([weights[support] for support in supports]) for weights in map(compute_support_weights, grid)
    ]
    expected = np.average(grid, axis=0, weights=likelihoods)

    rng = np.random.default_rng(0)
    shape = 4000, 60, 3  # (chain, sweep, move)
    variates = zip(rng.standard_normal(shape), rng.standard_exponential(shape), strict=True)
    draws = np.array(
        [
            update_prevalence(
                np.full(2, 0.7), lower_bound, 1.0, presence_counts, len(supports), normals, exponentials
            )
            for normals, exponentials in variates
        ]
    )
    assert np.all(np.abs(draws.mean(0) - expected) < 4 * stats.sem(draws))
