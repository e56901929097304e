"""The estimators of the shared residual, the discrepancy covariance and the gains."""

import numpy as np
import pytest

import bayesunmix as bu
from bayesunmix.inference.fca.mismatch.estimation import compute_shared_residual, estimate_discrepancy
from bayesunmix.inference.fca.pilot import PosteriorResiduals
from bayesunmix.simulation.scenes import mix_spectra
from bayesunmix.simulation.spectra import simulate_smooth_classes
from tests.support.fca_cases import GAIN_ERROR, read_settings
from tests.support.options import SHORT_RUN_OPTIONS


def build_residuals(values):
    """Return `values` (pixel, component) as one draw of residuals, under a t with identity covariance."""
    pixel_count, component_count = values.shape
    identity = np.eye(component_count)
    return PosteriorResiduals(
        fractions=np.ones((1, pixel_count, 1)),
        values=values[None],
        whiteners=np.broadcast_to(2**0.5 * identity, (1, pixel_count, *identity.shape)),
        standardized_values=np.ones((1, *values.shape)),  # equal distances give the pixels equal weights
        mean_scale_matrix=identity / 2,
    )


def test_shared_residual_equals_shared_proportion_of_variance():
    independent_values = np.random.default_rng(0).standard_normal((2000, 100))
    assert compute_shared_residual(build_residuals(independent_values)) < 0.001
    assert compute_shared_residual(build_residuals(independent_values + 0.5)) == pytest.approx(0.2, abs=0.01)
    assert compute_shared_residual(build_residuals(independent_values[:1])) == 0


def test_discrepancy_equals_excess_variance_above_threshold():
    values = np.random.default_rng(0).standard_normal((20_000, 5))
    pixel_weights = np.ones(len(values))
    previous_discrepancy = np.zeros((5, 5))
    assert not estimate_discrepancy(build_residuals(values), pixel_weights, previous_discrepancy).any()
    values[:, 2] *= 4
    discrepancy = estimate_discrepancy(build_residuals(values), pixel_weights, previous_discrepancy)
    expected = np.diag([0, 0, 16 / 2 - 1, 0, 0])  # the t's scale matrix, less twice the model's
    np.testing.assert_allclose(discrepancy, expected, atol=0.35)


def test_gain_of_shaded_class_is_estimated(mixtures):
    classes = simulate_smooth_classes()
    shaded_classes = classes | {"grass": 0.6 * classes["grass"]}
    spectra = mix_spectra(np.random.default_rng(0), shaded_classes.values(), mixtures.fractions[:400])
    result = bu.unmix(spectra * GAIN_ERROR, classes, **SHORT_RUN_OPTIONS)
    gains = read_settings(result)["mismatch"]["class_gain"]
    assert gains["grass"] < 0.8 * min(gains["soil"], gains["roof"])
