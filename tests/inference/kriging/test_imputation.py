"""The Gibbs sampler of unmeasured parts against rejection sampling."""

import numpy as np
from scipy import stats

from bayesunmix.core.domains import DOMAINS
from bayesunmix.core.geometry import ilr, ilr_basis
from bayesunmix.inference.kriging.factors import LatentFactors
from bayesunmix.inference.kriging.imputation import Imputer
from bayesunmix.inference.kriging.sites import Sites
from bayesunmix.inference.kriging.vecchia import build_vecchia_blocks, compute_precision_root
from bayesunmix.inputs.point_samples import prepare_point_samples
from tests.support.kriging_reference import (
    FLAT_MEAN_VARIANCE,
    NUGGET,
    build_exponential_covariance,
    compute_dense_covariance,
)

LOADINGS = np.array([[1, 0.4], [-0.3, 0.7]])
LENGTH_SCALES = 0.2, 0.9  # one per factor


def simulate_incomplete_samples(rng):
    """Return 10 samples. A site with replicates has two censored entries and a missing one."""
    coordinates = rng.random((8, 2))[[0, 0, 0, 1, 2, 3, 4, 5, 6, 7]]
    values = rng.lognormal(size=(10, 3))
    detection_limits = np.zeros((10, 3))
    detection_limits[0, :2] = 0.8
    detection_limits[4, 0] = 0.5
    values[detection_limits > 0] = 0
    values[1, 2] = np.nan
    samples, _ = prepare_point_samples(coordinates, values, [0, 1, 2], DOMAINS["simplex"], detection_limits)
    return samples


def sample_by_rejection(rng, samples):
    """Return ilr draws (draw, sample, latent) from the dense conditional Gaussian, below the limits."""
    factor_weights = ilr_basis(3) @ np.linalg.inv(LOADINGS)
    precision = sum(
        np.kron(
            np.linalg.inv(compute_dense_covariance(samples.coordinates, length_scale) + FLAT_MEAN_VARIANCE),
            np.outer(weights, weights),
        )
        for length_scale, weights in zip(LENGTH_SCALES, factor_weights.T, strict=True)
    )
    mask = samples.unmeasured_mask.ravel()
    covariance = np.linalg.inv(precision[mask][:, mask])
    mean = -covariance @ precision[mask][:, ~mask] @ np.log(samples.values.ravel()[~mask])
    log_draws = rng.multivariate_normal(mean, covariance, 100_000)
    is_accepted = (log_draws < np.log(samples.detection_limits.ravel()[mask])).all(1)
    completed_values = np.tile(samples.values.ravel(), (is_accepted.sum(), 1))
    completed_values[:, mask] = np.exp(log_draws[is_accepted])
    return ilr(completed_values.reshape(-1, *samples.values.shape))


def test_imputation_moments_match_rejection_sampling():
    rng = np.random.default_rng(5)
    samples = simulate_incomplete_samples(rng)
    sites = Sites(samples.coordinates)
    blocks = build_vecchia_blocks(sites.coordinates)
    roots = [
        compute_precision_root(
            build_exponential_covariance(length_scale), sites.coordinates, sites.sample_counts, blocks
        )
        for length_scale in LENGTH_SCALES
    ]
    factors = LatentFactors(np.zeros(2), LOADINGS, np.ones(2, bool))
    imputer = Imputer(rng, samples, ilr_basis(3))
    is_incomplete = samples.unmeasured_mask.any(1)
    draws = imputer.sample_latent(sites, factors, roots, np.full(2, NUGGET), 6000)[is_incomplete]
    expected_draws = sample_by_rejection(rng, samples)[:, is_incomplete]
    for power in 1, 2:
        batch_means = (draws**power).reshape(3, 60, 100, 2).mean(2)
        expected = expected_draws**power
        standard_error = np.hypot(stats.sem(batch_means, 1), stats.sem(expected))
        assert (np.abs(batch_means.mean(1) - expected.mean(0)) < 4 * standard_error + 1e-9).all()
