"""The prior that NMF's conditional draws use, against the PyMC model."""

from dataclasses import replace

import numpy as np
import pytest

from bayesunmix.inference.kernels.nmf.endmembers import compute_log_spectral_prior, compute_volume_gradient
from bayesunmix.inference.steps.model_access import get_model_data
from bayesunmix.inference.steps.nmf.conditionals import build_spectral_prior
from bayesunmix.models.nmf.model import build_nmf_model
from bayesunmix.models.options import VOLUME_MEASURES
from tests.support.nmf_reference import PROPER_PRIORS, compute_volume, simulate_from_prior


@pytest.mark.parametrize("volume_measure", VOLUME_MEASURES)
def test_endmember_conditional_matches_model(volume_measure, interpreted):
    rng = np.random.default_rng(0)
    priors = replace(PROPER_PRIORS, volume_measure=volume_measure)
    spectra, known_fractions, point = simulate_from_prior(rng, priors, pixel_count=20)
    model = build_nmf_model(spectra, known_fractions, priors, transformed=False)
    prior = build_spectral_prior(get_model_data(model))
    original = point["unknown_endmembers"]
    modified = original.copy()
    modified[:, 2] = rng.random(3)

    def compute_log_conditional(endmembers):
        sum_of_squares = np.sum((spectra - point["abundances"] @ endmembers) ** 2)
        log_prior = compute_log_spectral_prior(endmembers @ endmembers.T, prior, np.empty((3, 3)))
        return log_prior - sum_of_squares / (2 * point["noise_variance"])

    compute_logp = model.compile_logp()
    expected_change = compute_logp(point | {"unknown_endmembers": modified}) - compute_logp(point)
    assert compute_log_conditional(modified) - compute_log_conditional(original) == pytest.approx(
        expected_change
    )

    # The volume is a quadratic function of the endmembers' values in one band.
    other_bands = np.delete(original, 2, axis=1)
    quadratic_form = np.empty((3, 3))
    compute_volume_gradient(other_bands @ other_bands.T, prior, np.empty((2, 3, 3)), quadratic_form)
    volume_increase = compute_volume(modified, volume_measure) - compute_volume(other_bands, volume_measure)
    band = modified[:, 2]
    assert band @ quadratic_form @ band == pytest.approx(np.exp(priors.log_gamma) * volume_increase)
