"""The field's local bump proposals: invariance of the joint distribution, and placement."""

import numpy as np
import pytest
from scipy import special, stats

from bayesunmix.core.geometry import ilr_basis
from bayesunmix.inference.gp.conditional_step import CentredFieldLikelihood
from bayesunmix.inference.gp.likelihood import FieldLikelihood, pad_field
from bayesunmix.inference.gp.local_bumps import (
    LocalBumpProposal,
    build_bump_proposals,
    compute_placement_statistics,
)
from bayesunmix.inference.gp.prior import FieldPrior
from bayesunmix.models.distributions.matern_lattice import MaternLattice
from tests.support.gp_reference import CLASS_MEANS, build_dense_covariance

SHAPE = (9, 11)
PIXEL_COUNT = 99


@pytest.fixture
def prior():
    prior = FieldPrior(MaternLattice(SHAPE, 0.5), threads=1)
    prior.set_parameters({"amplitude": 1.5, "length_scale": 3.0})
    return prior


def compute_mixtures(field):
    return special.softmax(field[:, :PIXEL_COUNT].T @ ilr_basis(3).T, axis=1) @ CLASS_MEANS


def build_likelihood(scores, noise_sd, observed_indices, likelihood_class=FieldLikelihood):
    likelihood = likelihood_class(scores[observed_indices], observed_indices, PIXEL_COUNT, 3, threads=1)
    likelihood.set_parameters({"known_mean": CLASS_MEANS, "noise_sd": noise_sd})
    return likelihood


@pytest.mark.parametrize("radius", [1, 3])
def test_update_preserves_joint_distribution(radius, prior):
    rng = np.random.default_rng(radius)
    covariance = build_dense_covariance(SHAPE, 0.5, amplitude=1.5, length_scale=3.0)
    precision = np.linalg.inv(covariance)
    observed_indices = np.flatnonzero(np.arange(PIXEL_COUNT) % 7)
    field_mean = np.array([[1.0], [-1.0]], np.float32)  # nonzero, as in a block of a large scene

    def compute_quadratic_forms(field, scores):
        residuals = (scores - compute_mixtures(field + field_mean))[observed_indices]
        return np.array([np.sum(field @ precision * field), np.sum(residuals**2)])

    changes = []
    for truth in rng.multivariate_normal(np.zeros(PIXEL_COUNT), covariance, (400, 2)):
        scores = rng.normal(compute_mixtures(truth + field_mean), 0.1)
        likelihood = build_likelihood(scores, 0.1, observed_indices, CentredFieldLikelihood)
        likelihood.field_mean = field_mean
        statistics = rng.random((2, 3, *SHAPE)) / 10
        zero_field = pad_field(np.zeros_like(truth))
        proposal = LocalBumpProposal(
            statistics, radius, zero_field, prior, likelihood, max_covered_proportion=1
        )
        proposal.relative_precisions *= 0.7  # a wrong surrogate, which the joint Metropolis test must correct
        updated = proposal.update_field(rng, pad_field(truth), prior, likelihood)[:, :PIXEL_COUNT]
        changes.append(compute_quadratic_forms(updated, scores) - compute_quadratic_forms(truth, scores))
    assert np.mean(np.abs(changes)[:, 0] > 0.01) > 0.3
    assert np.all(np.abs(np.mean(changes, axis=0)) < 4 * stats.sem(changes))


def test_bump_is_centred_on_isolated_pixel_of_rare_class(prior):
    log_fractions = np.zeros((3, *SHAPE))
    log_fractions[2] = -8
    log_fractions[2, 4, 6] = -3
    field = pad_field(ilr_basis(3).T @ log_fractions.reshape(3, -1))
    likelihood = build_likelihood(compute_mixtures(field), 0.01, np.arange(PIXEL_COUNT))
    statistics = compute_placement_statistics(field, prior, likelihood)
    narrowest = build_bump_proposals(statistics, field, prior, likelihood)[0]
    assert np.unravel_index(narrowest.centres[0], SHAPE) == (4, 6)
    assert narrowest.directions[:, 0] == pytest.approx(ilr_basis(3)[2])
