"""The coarsened posterior of the prevalence, against the reference density and quadrature."""

import numpy as np
import pytest
from scipy import special, stats

from bayesunmix.inference.fca.prevalence.step import PrevalenceSlice
from bayesunmix.models.fca.prevalence import build_prevalence_model
from tests.support import fca_reference


def draw_supports(rng, class_count):
    """Return non-empty supports (draw, pixel, class) of 12 pixels."""
    supports = rng.random((6, 12, class_count)) < np.linspace(0.2, 0.8, class_count)
    supports[..., -1] |= ~supports.any(2)
    return supports


def compute_reference_log_likelihood(prevalence, supports, pixel_weights):
    target_weights = fca_reference.compute_support_weights(prevalence)
    proposal_weights = fca_reference.compute_support_weights(np.full_like(prevalence, 0.5))

    def compute_weight_ratio(support_mask):
        support = tuple(np.flatnonzero(support_mask))
        return target_weights[support] / proposal_weights[support]

    weight_ratios = [[compute_weight_ratio(support_mask) for support_mask in draw] for draw in supports]
    return pixel_weights @ np.log(np.mean(weight_ratios, axis=0))


@pytest.mark.usefixtures("interpreted")
def test_logp_and_step_match_reference_density():
    rng = np.random.default_rng(0)
    supports = draw_supports(rng, 4)
    pixel_weights = rng.random(12)
    model = build_prevalence_model(list("abcd"), supports, pixel_weights)
    logp = model.compile_logp()
    step = PrevalenceSlice([model["prevalence"]], model=model)
    offsets = []
    for prevalence in rng.uniform(0.05, 0.95, (4, 4)):
        expected = compute_reference_log_likelihood(prevalence, supports, pixel_weights)
        assert logp({"prevalence": prevalence}) == pytest.approx(expected)
        log_jacobian = np.log(prevalence * (1 - prevalence)).sum()
        offsets.append(step.compute_log_posterior(special.logit(prevalence)) - expected - log_jacobian)
    assert np.ptp(offsets) < 1e-9


@pytest.mark.parametrize(("bounds", "grid_start"), [((0.0, 1.0), -3.2), ((0.5, 1.0), 0.0)])
def test_draws_and_mode_match_quadrature(bounds, grid_start):
    rng = np.random.default_rng(1)
    supports = draw_supports(rng, 2)
    pixel_weights = rng.uniform(0.5, 2, 12)
    log_odds_edges = np.sinh(np.linspace(grid_start, 3.2, 121))  # finest at a prevalence of 0.5
    axis_nodes = special.expit((log_odds_edges[1:] + log_odds_edges[:-1]) / 2)
    nodes = np.stack(np.meshgrid(axis_nodes, axis_nodes), -1).reshape(-1, 2)
    areas = np.outer(np.diff(log_odds_edges), np.diff(log_odds_edges)).ravel()
    log_likelihoods = [compute_reference_log_likelihood(node, supports, pixel_weights) for node in nodes]
    log_densities = log_likelihoods + np.log(nodes * (1 - nodes)).sum(1)  # of the log odds
    masses = special.softmax(log_densities + np.log(areas))

    model = build_prevalence_model(list("ab"), supports, pixel_weights, bounds)
    step = PrevalenceSlice([model["prevalence"]], model=model)
    draws = np.empty((8000, 2))
    step.setup_chain(rng, 0, len(draws))
    point = {"prevalence": np.full(2, 0.7)}
    for draw_index in range(len(draws)):
        point, _ = step.step(point)
        draws[draw_index] = point["prevalence"]
    for exponent in 1, 2:
        batch_means = (draws**exponent).reshape(40, -1, 2).mean(1)
        assert np.all(np.abs(batch_means.mean(0) - masses @ nodes**exponent) < 4 * stats.sem(batch_means))
    expected_mode = nodes[np.argmax(log_densities)]
    np.testing.assert_allclose(step.find_mode(), expected_mode, atol=0.03)  # half the grid spacing
