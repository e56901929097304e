"""`fit_em` and the model that it returns, on the simulated two-dimensional experiment."""

import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

import bayesunmix as bu
from bayesunmix.inference.paper import fit_em
from bayesunmix.simulation.kitamoto_experiment import (
    SUPPORT_MASK,
    compute_joint_log_densities,
    compute_support_accuracy,
    match_class_order,
    simulate_points,
)


@pytest.fixture(scope="module")
def training_points():
    return simulate_points(0, 2000)[0]


@pytest.fixture(scope="module")
def fitted_model(training_points):
    return fit_em(training_points, n_endmembers=3, random_seed=0)


def test_classification_accuracy_matches_the_bayes_classifier(fitted_model):
    points, fractions = simulate_points(1, 4000)
    bayes_supports = SUPPORT_MASK[compute_joint_log_densities(points).argmax(1)]
    estimated_supports = fitted_model.classify(points)[:, match_class_order(fitted_model.means)]
    bayes_accuracy = compute_support_accuracy(bayes_supports, fractions)
    assert compute_support_accuracy(estimated_supports, fractions) > bayes_accuracy - 0.01


def test_held_out_log_density_exceeds_that_of_a_gaussian_mixture(fitted_model, training_points):
    points, _ = simulate_points(1, 4000)
    baseline = GaussianMixture(3, n_init=3, random_state=0).fit(training_points)
    assert fitted_model.logpdf(points).mean() > baseline.score(points) + 0.1


def test_unmix_returns_nan_for_a_pixel_with_a_missing_value(fitted_model):
    points, _ = simulate_points(1, 2)
    image = points[None].copy()
    image[0, 1, 1] = np.nan
    expected = [fitted_model.unmix(points[0]), np.full(3, np.nan)]
    np.testing.assert_array_equal(fitted_model.unmix(image)[0], expected)


def test_unmix_rejects_a_different_band_count(fitted_model):
    with pytest.raises(bu.InputError, match=r"shape \(4, 3\).*2 bands"):
        fitted_model.unmix(np.ones((4, 3)))


def test_concentration_is_recovered():
    points, _ = simulate_points(0, 2000, concentration=[2, 4, 6])
    model = fit_em(points, n_endmembers=3, concentration="fit", random_seed=0)
    np.testing.assert_allclose(model.concentration[match_class_order(model.means)], [2, 4, 6], rtol=0.4)
