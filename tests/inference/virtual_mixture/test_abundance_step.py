"""The Metropolis step for the abundances of a virtual mixture, against Gauss-Jacobi quadrature."""

import numpy as np
import pytest

from bayesunmix.inference.runners import advance_chain
from bayesunmix.inference.virtual_mixture.abundance_step import VirtualAbundanceStep
from bayesunmix.simulation.kitamoto_experiment import (
    CLASS_MEANS,
    SUPPORT_MASK,
    SUPPORT_WEIGHTS,
    build_gauss_jacobi_rule,
    compute_normal_log_densities,
)
from tests.support.virtual_mixture import build_true_parameters


def compute_reference_posterior(pixel, parameters):
    """Return quadrature nodes (node, class) on all supports, and their posterior probabilities."""
    support_nodes = []
    prior_masses = []
    for is_present, support_weight in zip(SUPPORT_MASK, SUPPORT_WEIGHTS, strict=True):
        nodes, weights = build_gauss_jacobi_rule(is_present, parameters.concentration, 400)
        support_nodes.append(nodes)
        prior_masses.append(weights * support_weight)
    nodes = np.vstack(support_nodes)
    likelihoods = np.exp(compute_normal_log_densities(pixel[None], nodes, parameters.covariances)[0])
    masses = np.concatenate(prior_masses) * likelihoods
    return nodes, masses / masses.sum()


@pytest.mark.parametrize(
    ("concentration", "covariance_factor", "true_fractions"),
    [
        ((1, 1, 1), 1, [0.55, 0.4, 0.05]),
        ((0.5, 2, 3), 1, [0.55, 0.4, 0.05]),
        ((1, 1, 1), 0.01, [0.55, 0.44, 0.01]),
    ],
)
def test_abundance_moments_match_quadrature(concentration, covariance_factor, true_fractions):
    parameters = build_true_parameters(concentration, covariance_factor)
    pixel = true_fractions @ CLASS_MEANS
    scores = np.tile(pixel, (5000, 1))  # independent chains
    rng = np.random.default_rng(0)
    step = VirtualAbundanceStep(rng, scores, lambda chain, draw: parameters, is_point_estimate=True)
    step.setup_chain(rng, 0, 60)
    support_index, abundances = parameters.estimate_abundances(scores)
    point = advance_chain([step], {"support_index": support_index, "abundances": abundances}, 60)
    draws = point["abundances"]

    assert np.array_equal(SUPPORT_MASK[point["support_index"]], draws > 0)
    nodes, probabilities = compute_reference_posterior(pixel, parameters)
    for node_values, draw_values in (nodes, draws), (nodes**2, draws**2), (nodes > 0, draws > 0):
        expected_mean = probabilities @ node_values
        standard_error = np.sqrt(probabilities @ (node_values - expected_mean) ** 2 / len(draws))
        assert np.all(np.abs(draw_values.mean(0) - expected_mean) <= 4 * standard_error + 1e-6)
