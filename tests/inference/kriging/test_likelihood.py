"""The restricted likelihood against a dense Gaussian, and its gradient against finite differences."""

import numpy as np
import pytest
from scipy import linalg, stats

from bayesunmix.inference.kriging.covariance import CORRELATION_FUNCTIONS, SpatialCovariance
from bayesunmix.inference.kriging.likelihood import SiteObservations, compute_deviance
from bayesunmix.inference.kriging.sites import Sites
from bayesunmix.inference.kriging.vecchia import build_vecchia_blocks
from tests.support.kriging_reference import build_exponential_covariance, compute_dense_covariance


def build_observations(coordinates, values):
    sites = Sites(coordinates)
    return SiteObservations.from_samples(sites, values, build_vecchia_blocks(sites.coordinates))


def test_deviance_with_replicates_matches_dense_likelihood_up_to_a_constant():
    rng = np.random.default_rng(0)
    coordinates = rng.random((30, 2))[rng.integers(30, size=60)]
    values = rng.normal(3, 1, (60, 1))
    observations = build_observations(coordinates, values)
    contrasts = linalg.null_space(np.ones((1, 60)))
    offsets = []
    for length_scale, nugget in (0.3, 0.2), (0.1, 0.7):
        deviance, _, _ = compute_deviance(build_exponential_covariance(length_scale, nugget), observations)
        contrast_covariance = (
            contrasts.T @ compute_dense_covariance(coordinates, length_scale, nugget) @ contrasts
        )
        log_likelihood = stats.multivariate_normal(cov=contrast_covariance).logpdf(values[:, 0] @ contrasts)
        offsets.append(deviance + 2 * log_likelihood)
    assert offsets[0] == pytest.approx(offsets[1], abs=1e-6)


@pytest.mark.parametrize("kernel", CORRELATION_FUNCTIONS)
def test_deviance_gradient_matches_finite_differences(kernel):
    rng = np.random.default_rng(1)
    coordinates = rng.random((300, 2))[rng.integers(300, size=500)]
    observations = build_observations(coordinates, rng.normal(size=(500, 2)))

    def evaluate_deviance(parameters):
        variances, length_scales, (nugget,) = np.split(np.exp(parameters[:5]), [2, 4])
        stretch = parameters[5:].reshape(2, 2)
        covariance = SpatialCovariance((kernel, kernel), variances, length_scales, nugget, stretch)
        return compute_deviance(covariance, observations)

    parameters = np.array([-1, -0.5, -3, -1, -0.7, 1.2, 0.3, 0.3, 0.9])
    expected = [
        (evaluate_deviance(parameters + step)[0] - evaluate_deviance(parameters - step)[0]) / 2e-5
        for step in 1e-5 * np.eye(9)
    ]
    _, log_gradient, stretch_gradient = evaluate_deviance(parameters)
    np.testing.assert_allclose(np.r_[log_gradient, stretch_gradient.ravel()], expected, atol=1e-4)
