"""The field's compiled likelihood against the PyMC model."""

from dataclasses import replace

import numpy as np
import pytensor
import pytest

from bayesunmix.inference.gp.likelihood import pad_field
from bayesunmix.inference.gp.step import FieldGibbs
from bayesunmix.models.gp.model import build_gp_model
from tests.support.gp_reference import OBSERVED_MASK, PRIORS_BY_VARIANT, simulate_from_prior


@pytest.mark.parametrize("variant", PRIORS_BY_VARIANT)
def test_log_density_and_gradients_match_model(variant, interpreted):
    priors = PRIORS_BY_VARIANT[variant]
    scores, truth = simulate_from_prior(np.random.default_rng(1), priors)
    if priors.variation:
        priors = replace(priors, variation=replace(priors.variation, tempering_exponent=0.6))
    else:
        priors = replace(priors, discarded_residual=(0.3, 40))
    model = build_gp_model(scores, OBSERVED_MASK, priors, transformed=False)
    log_density = model.logp(model["pixels"])
    variables = [model.rvs_to_values[model[name]] for name in ("field", "class_mean") if name in truth]
    outputs = [log_density, *pytensor.grad(log_density, variables)]
    evaluate_model = model.compile_fn(outputs, inputs=model.value_vars, on_unused_input="ignore")
    expected_log_density, *expected_gradients = evaluate_model(truth)

    step = FieldGibbs(model.free_RVs, model=model)
    step.likelihood.set_parameters(step.data | truth)
    field = pad_field(truth["field"])
    gradient = np.empty_like(field)
    assert step.likelihood.compute_log_density(field, gradient) == pytest.approx(
        expected_log_density, abs=1e-3
    )
    assert step.prior.to_grid(gradient) == pytest.approx(expected_gradients[0], abs=1e-3)
    if "class_mean" in truth:
        _, mean_gradient = step.likelihood.compute_class_mean_gradient(field)
        assert mean_gradient[-len(priors.mean_sd) :] == pytest.approx(expected_gradients[1], abs=1e-2)
