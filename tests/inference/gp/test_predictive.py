"""The GP model's leave-one-out predictive density against quadrature."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

from bayesunmix.core.geometry import ilr_basis
from bayesunmix.core.joint_diagonalization import JointDiagonalization
from bayesunmix.core.subspace import Subspace
from bayesunmix.inference.gp.predictive import FieldConditionals, compute_predictive_log_densities
from bayesunmix.inference.gp.step import FieldGibbs
from bayesunmix.models.fca.model import LogNormalPrior
from bayesunmix.models.gp.model import build_gp_model
from tests.support.gp_reference import (
    OBSERVED_MASK,
    PRIORS_BY_VARIANT,
    build_dense_covariance,
    build_pixel_distribution,
    simulate_from_prior,
)

DRAW_COUNT = 1000
SUBSPACE_SCALE = 2.0


def build_conditional_quadrature(priors, point):
    """Return nodes (node, ratio) and weights for the first pixel's field, given all other pixels."""
    covariance = build_dense_covariance(
        OBSERVED_MASK.shape, priors.smoothness, point["amplitude"], point["length_scale"]
    )
    precision_row = np.linalg.inv(covariance)[0]
    flat_field = point["field"].reshape(2, -1)
    conditional_mean = flat_field[:, 0] - flat_field @ precision_row / precision_row[0]
    axis = np.linspace(-5, 5, 41)
    standard_nodes = np.stack(np.meshgrid(axis, axis), 2).reshape(-1, 2)
    weights = special.softmax(-np.sum(standard_nodes**2, axis=1) / 2)
    return conditional_mean + standard_nodes * precision_row[0] ** -0.5, weights


@pytest.mark.parametrize(
    ("variant", "tempering_exponent"), [("white", 1), ("variable", 1), ("variable", 0.5)]
)
def test_predictive_density_matches_quadrature(variant, tempering_exponent):
    rng = np.random.default_rng(3)
    priors = replace(PRIORS_BY_VARIANT[variant], noise_sd=LogNormalPrior(0.2, 0.01))
    scores, truth = simulate_from_prior(rng, priors)
    nodes, weights = build_conditional_quadrature(priors, truth)
    node_fractions = special.softmax(nodes @ ilr_basis(3).T, 1)
    score_densities = [build_pixel_distribution(priors, truth, row).pdf(scores[0]) for row in node_fractions]
    likelihoods = np.array(score_densities) / SUBSPACE_SCALE**4
    posterior_weights = weights * likelihoods**tempering_exponent

    model = build_gp_model(scores, OBSERVED_MASK, priors, transformed=False)
    step = FieldGibbs(model.free_RVs, model=model)
    conditionals = FieldConditionals(step.prior, np.zeros(1, int))
    for node in rng.choice(nodes, DRAW_COUNT, p=posterior_weights / posterior_weights.sum()):
        truth["field"][:, 0, 0] = node
        conditionals.add_draw(truth)
    draws = [step.data | truth | {"power": tempering_exponent}] * DRAW_COUNT
    diagonalization = JointDiagonalization(Subspace(np.eye(4), SUBSPACE_SCALE), np.eye(4))
    spectra = SUBSPACE_SCALE * scores[:1]
    log_densities = compute_predictive_log_densities(rng, diagonalization, spectra, conditionals, draws)

    reciprocals = np.exp(-log_densities[:, 0])
    assert reciprocals.mean() == pytest.approx(1 / (weights @ likelihoods), abs=5 * stats.sem(reciprocals))
