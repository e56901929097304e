"""The importance sampler's estimate of the marginal density, against the reference quadrature."""

import numpy as np
import pytest
from scipy import special, stats

from bayesunmix.inference.fca.importance_sampling import draw_importance_sample
from bayesunmix.inference.fca.parameters import FCAParameters
from tests.support import fca_reference
from tests.support.fca_cases import SINGLE_PIXEL_CASES, build_single_pixel_case


def estimate_log_densities(rng, scores, parameters):
    _, log_weights = draw_importance_sample(rng, scores, parameters, centre_count=24, points_per_centre=12)
    return special.logsumexp(log_weights, axis=1)


@pytest.mark.parametrize("has_discrepancy", [False, True])
@pytest.mark.parametrize("case_name", [name for name in SINGLE_PIXEL_CASES if name != "tempered"])
def test_marginal_density_matches_quadrature(case_name, has_discrepancy, request):
    if has_discrepancy and case_name == "narrow, near an edge":
        reason = "the weights are heavy-tailed, so most estimates are about 1% low and a few far too high"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    case = build_single_pixel_case(case_name, has_discrepancy)
    estimates = estimate_log_densities(np.random.default_rng(0), case.scores.repeat(300, 0), case.parameters)
    ratios = np.exp(estimates - case.log_density)
    assert ratios.std() < 0.2
    assert ratios.mean() == pytest.approx(1, abs=4 * stats.sem(ratios))


def test_marginal_density_matches_quadrature_with_subclasses():
    rng = np.random.default_rng(1)
    values = fca_reference.add_subclasses(rng, fca_reference.draw_global_values(rng, 3, 6, 0.2))
    true_fractions = np.array([0.6, 0.1, 0.3])
    means, scale_matrices = fca_reference.compute_moments(values | {"subclass": 1}, true_fractions[None])
    scores = rng.multivariate_normal(means[0], scale_matrices[0])
    subclass_log_densities = []
    for subclass_index, weights in enumerate(values["subclass_weight"].T):
        nodes, masses, log_density = fca_reference.integrate_posterior(
            values | {"subclass": subclass_index}, scores, true_fractions, 0.2
        )
        subclass_log_densities.append(log_density + np.log(masses @ weights[nodes.argmax(1)]))
    estimates = estimate_log_densities(rng, np.tile(scores, (200, 1)), FCAParameters.from_values(values))
    ratios = np.exp(estimates - special.logsumexp(subclass_log_densities))
    assert ratios.mean() == pytest.approx(1, abs=4 * stats.sem(ratios))
