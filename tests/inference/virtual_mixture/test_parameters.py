"""The point estimate of the abundances, given the global variables of a virtual mixture."""

import numpy as np

from bayesunmix.simulation.kitamoto_experiment import (
    SUPPORT_MASK,
    build_gauss_jacobi_rule,
    compute_normal_log_densities,
    simulate_points,
)
from tests.support.virtual_mixture import build_true_parameters


def test_estimated_abundances_maximise_the_posterior_on_their_support():
    concentration = np.array([1, 2, 3])
    points, _ = simulate_points(0, 60)
    support_index, estimates = build_true_parameters(concentration).estimate_abundances(points)
    for point, is_present, estimate in zip(points, SUPPORT_MASK[support_index], estimates, strict=True):
        grid, _ = build_gauss_jacobi_rule(is_present)
        candidates = np.vstack([estimate, grid])
        log_prior = np.log(candidates[:, is_present]) @ (concentration - 1)[is_present]
        log_posterior = compute_normal_log_densities(point[None], candidates)[0] + log_prior
        assert log_posterior[0] > log_posterior.max() - 1e-4
