"""The log density of the virtual mixture against SciPy and independent quadrature."""

import numpy as np
import pytest
from scipy import special, stats

from bayesunmix.inference.virtual_mixture.step import VirtualGibbs
from bayesunmix.models.virtual_mixture import build_virtual_mixture_model
from bayesunmix.simulation.kitamoto_experiment import (
    CLASS_COVARIANCES,
    compute_joint_log_densities,
    simulate_points,
)
from tests.support.virtual_mixture import PRIOR_DEGREES, PRIORS, build_true_parameters


@pytest.mark.usefixtures("interpreted")
def test_logp_matches_wishart_priors_and_gauss_jacobi_quadrature():
    """This also fails if PyMC changes the transforms that `VirtualGibbs.encode_parameters` reproduces."""
    points, _ = simulate_points(0, 300)
    parameters = build_true_parameters()
    model = build_virtual_mixture_model(points, PRIORS)
    point = VirtualGibbs(model.free_RVs, model=model).encode_parameters(parameters)

    expected_log_prior = sum(
        stats.wishart(PRIOR_DEGREES, np.linalg.inv(PRIOR_DEGREES * covariance)).logpdf(
            np.linalg.inv(covariance)
        )
        for covariance in CLASS_COVARIANCES
    )
    log_prior = model.compile_logp(model["class_precision"], jacobian=False)(point)
    assert log_prior == pytest.approx(expected_log_prior)
    assert np.isfinite(model.compile_dlogp()(point)).all()

    log_densities = model.compile_logp(model["mixture"], sum=False)(point)[0]
    expected_log_densities = special.logsumexp(compute_joint_log_densities(points), axis=1)
    assert np.abs(log_densities - expected_log_densities).mean() < 0.005
    np.testing.assert_allclose(log_densities, parameters.compute_log_density(points))
