"""NUTS with the supports summed out: its model against the reference, and its draws against Gibbs."""

from dataclasses import replace

import arviz_stats as azs
import numpy as np
import pytensor
import pytest
from scipy import special

import bayesunmix as bu
from bayesunmix.inference.fca.gibbs.initialization import get_initial_point
from bayesunmix.inference.fca.marginalized_model import build_marginalized_fca_model
from bayesunmix.inference.fca.student_t_op import compute_student_t_log_densities
from bayesunmix.inference.steps.model_access import get_model_data
from bayesunmix.inputs.unmixing_input import prepare_input
from bayesunmix.models.fca.defaults import build_library_priors
from bayesunmix.simulation.scenes import mix_held_out_spectra
from bayesunmix.simulation.spectra import simulate_smooth_classes
from tests.support import fca_reference
from tests.support.options import SEEDED_OPTIONS


@pytest.mark.usefixtures("interpreted")
def test_marginalized_logp_equals_sum_over_supports(mixtures):
    unmixing_input = prepare_input(mixtures.spectra, mixtures.library, None)
    subspace, priors = build_library_priors(unmixing_input, [list(mixtures.library.values())], 0.6)
    scores = subspace.project_spectra(mixtures.spectra[:4])
    component_count = scores.shape[1]
    priors = replace(priors, discrepancy=np.full((component_count, component_count), 0.01))
    model = build_marginalized_fca_model(scores, priors)
    amounts = np.random.default_rng(0).exponential(size=(4, 3))
    prevalence = np.array([0.2, 0.5, 0.9])
    point = model.initial_point() | {
        "amounts_log__": np.log(amounts),
        "prevalence_interval__": special.logit(prevalence),
    }
    values = get_model_data(model) | get_initial_point(model)
    densities = np.zeros(len(scores))
    for support, weight in fca_reference.compute_support_weights(prevalence).items():
        support_amounts = np.where(np.isin(np.arange(3), support), amounts, 0)
        fractions = support_amounts / support_amounts.sum(1, keepdims=True)
        densities += weight * np.exp(0.6 * fca_reference.compute_log_likelihood(values, scores, fractions))
    assert model.compile_logp(model["summed_cells"])(point) == pytest.approx(np.log(densities).sum())


@pytest.mark.usefixtures("interpreted")
def test_student_t_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    matrix_factors = rng.standard_normal((3, 5, 5))
    scores = rng.standard_normal((37, 5))

    def compute_log_densities(weights, means, brightness_variance):
        matrices = matrix_factors @ matrix_factors.mT
        return compute_student_t_log_densities(weights, means, brightness_variance, matrices, scores, 4.0)

    inputs = [rng.uniform(0.5, 1, (37, 3)), rng.standard_normal((37, 5)), np.array(0.3)]
    pytensor.gradient.verify_grad(compute_log_densities, inputs, rng=rng)


@pytest.mark.executed
def test_nuts_posterior_matches_gibbs():
    scene = mix_held_out_spectra(simulate_smooth_classes(3, 6), 1, 40)

    def estimate_posterior_means(sampler):
        result = bu.unmix(scene.spectra, scene.library, sampler=sampler, draws=1000, **SEEDED_OPTIONS)
        draws = result["posterior"].to_dataset()
        draws["presence"] = (draws["abundances_monitored"] > 0).mean("monitored_pixel")
        return draws.mean(["chain", "draw"]), azs.mcse(draws)

    gibbs_means, gibbs_errors = estimate_posterior_means("gibbs")
    nuts_means, nuts_errors = estimate_posterior_means("nuts")
    for name in gibbs_means:
        differences = np.abs(gibbs_means[name].values - nuts_means[name].values)
        standard_errors = np.hypot(gibbs_errors[name].values, nuts_errors[name].values)
        assert np.all(differences < 4.5 * standard_errors + 1e-3), name
