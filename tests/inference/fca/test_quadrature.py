"""The adaptive quadrature, against a dense rule and against the joint distribution."""

import numpy as np
import pytest
from scipy import stats

from bayesunmix.inference.fca import quadrature
from bayesunmix.inference.fca.parameters import FCAParameters
from bayesunmix.inference.fca.pixel_stage.summary import DEFAULT_TOLERANCE
from bayesunmix.inference.fca.quadrature import QuadratureBudget, integrate_pixels
from bayesunmix.inference.predictive import compute_student_t_log_constant
from tests.support import fca_reference
from tests.support.fca_cases import SINGLE_PIXEL_CASES, build_single_pixel_case, compute_rms


def build_unlimited_budget(tolerance):
    return QuadratureBudget(tolerance, chain_cost_per_pixel=1e9, chain_fixed_cost=0)


@pytest.mark.parametrize("case_name", SINGLE_PIXEL_CASES)
def test_mass_matches_dense_rule(case_name, monkeypatch):
    monkeypatch.setattr(quadrature, "MAX_EXPECTED_ROUND_COUNT", np.inf)
    case = build_single_pixel_case(case_name)
    budget = build_unlimited_budget(0.01)
    masses = [
        integrate_pixels(np.random.default_rng(seed), case.scores, case.parameters, budget).mass[0]
        for seed in range(10)
    ]
    log_constant = case.parameters.tempering_exponent * compute_student_t_log_constant(case.scores.shape[1])
    assert compute_rms(np.log(masses) + log_constant - case.log_density) < 0.02


@pytest.mark.parametrize(
    ("class_count", "component_count", "error_scale", "has_subclasses"),
    [(2, 3, 0.3, False), (3, 1, 0.3, True), (4, 9, 0.1, True), (6, 24, 0.5, True), (8, 10, 0.4, False)],
)
def test_draws_preserve_joint_distribution(class_count, component_count, error_scale, has_subclasses):
    """Each batch of pixels has its own nodes, so the batch means are independent."""
    rng = np.random.default_rng(class_count)
    values = fca_reference.draw_global_values(rng, class_count, component_count, error_scale)
    if has_subclasses:
        values = fca_reference.add_subclasses(rng, values)
    parameters = FCAParameters.from_values(values)
    budget = build_unlimited_budget(DEFAULT_TOLERANCE)

    def compute_mean_statistics(scores, fractions, subclasses):
        pixel_values = values | {"subclass": subclasses} if has_subclasses else values
        log_likelihood = fca_reference.compute_log_likelihood(pixel_values, scores, fractions)
        return np.c_[fractions, fractions**2, fractions > 0, subclasses, log_likelihood].mean(0)

    changes = []
    for _ in range(16):
        true_fractions, scores = fca_reference.simulate_pixels(rng, values, 400)
        true_subclasses = values.get("subclass", np.zeros(400, int))
        (fractions,), (subclasses,) = integrate_pixels(rng, scores, parameters, budget).sample_fractions(
            rng, 1
        )
        assert fractions.min() >= 0
        np.testing.assert_allclose(fractions.sum(1), 1, atol=1e-6)
        expected = compute_mean_statistics(scores, true_fractions, true_subclasses)
        changes.append(compute_mean_statistics(scores, fractions, subclasses) - expected)
    assert np.all(np.abs(np.mean(changes, axis=0)) <= stats.t.isf(5e-5, 15) * stats.sem(changes))
