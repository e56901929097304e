"""Libraries that are learnt from the scene."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesunmix as bu
from bayesunmix.diagnostics import match_spectra
from bayesunmix.inference.config import SamplerConfig
from bayesunmix.inference.fca.learning.library_ensemble import learn_library
from bayesunmix.inputs.unmixing_input import prepare_input
from bayesunmix.simulation.scenes import mix_held_out_spectra, mix_spectra
from bayesunmix.simulation.spectra import compute_class_means, simulate_smooth_classes
from tests.support.fca_cases import MEDIUM_RUN_OPTIONS, score_result


def learn_ensemble(spectra, known_spectra=None, class_count=None):
    return learn_library(
        np.random.default_rng(0),
        prepare_input(spectra, known_spectra, class_count),
        SamplerConfig("gibbs", draws=20, tune=10, chains=2, cores=1, keep_draws=0),
        adapt=True,
        start_stage=lambda label: lambda increment: None,
    )


def learn_class_means(spectra, known_spectra=None, class_count=None):
    return learn_ensemble(spectra, known_spectra, class_count).endmembers.mean((0, 1))


def test_rare_material_is_extracted_and_outliers_are_ignored():
    classes = simulate_smooth_classes(4, variation=0.04)
    spectra = mix_held_out_spectra(classes, 0, 10_000, absent=["water"]).spectra
    spectra[:50] = classes["water"][:50]
    spectra[50:54] = np.random.default_rng(0).random((4, 40))
    _, angles = match_spectra(learn_class_means(spectra, class_count=4), compute_class_means(classes))
    assert angles.max() < 2


def test_unlisted_material_does_not_bias_listed_classes():
    classes = simulate_smooth_classes(4, variation=0.04)
    true_means = compute_class_means(classes)[:3]
    given_spectra = true_means * np.linspace(0.9, 1.1, 40)
    learnt_means = learn_class_means(mix_held_out_spectra(classes, 0).spectra, given_spectra)
    _, learnt_angles = match_spectra(learnt_means, true_means)
    _, given_angles = match_spectra(given_spectra, true_means)
    assert learnt_angles.max() < given_angles.min()


def test_unknown_classes_are_learnt_with_partial_library():
    classes = simulate_smooth_classes(4, variation=0.04)
    true_means = compute_class_means(classes)
    learnt_means = learn_class_means(mix_held_out_spectra(classes, 0).spectra, true_means[:2], class_count=4)
    class_order, angles = match_spectra(learnt_means, true_means)
    assert list(class_order[:2]) == [0, 1]
    assert angles.max() < 2


def test_brightness_of_dark_class_is_recovered():
    classes = simulate_smooth_classes(3, variation=0.03)
    classes["roof"] = classes["roof"] / 10
    true_means = compute_class_means(classes)
    learnt_means = learn_class_means(mix_held_out_spectra(classes, 0, noise_sd=0.001).spectra, class_count=3)
    class_order, _ = match_spectra(learnt_means, true_means)
    np.testing.assert_allclose(learnt_means[class_order].mean(1), true_means.mean(1), rtol=0.08)


@pytest.mark.parametrize("noise_sd", [0.0, 0.01])
def test_true_spectra_are_preserved_without_pure_pixels(noise_sd):
    rng = np.random.default_rng(0)
    true_means = compute_class_means(simulate_smooth_classes(3))
    spectra = rng.normal(rng.dirichlet(np.ones(3), 3000) @ true_means, noise_sd)
    ensemble = learn_ensemble(spectra, true_means)
    used_means = true_means if ensemble is None else ensemble.endmembers.mean((0, 1))
    np.testing.assert_allclose(used_means, true_means, rtol=0.01)


def test_single_spectra_are_kept_if_one_class_has_no_near_pure_pixels():
    """In a powder that one material dominates, all mixtures would be learnt as that material."""
    rng = np.random.default_rng(0)
    classes = simulate_smooth_classes()
    class_means = compute_class_means(classes)
    fractions = rng.dirichlet([3, 1, 1], 300)
    fractions = fractions[fractions[:, 1:].max(1) < 0.5]
    result = bu.unmix(mix_spectra(rng, classes.values(), fractions), class_means, **MEDIUM_RUN_OPTIONS)
    np.testing.assert_allclose(result["classes"]["spectrum_mean"], class_means)
    assert "endmembers" not in result["posterior"]
    assert score_result(result, fractions)["rmse"] < 0.08


def test_library_uncertainty_increases_with_class_variability():
    def compute_endmember_sd(variation):
        scene = mix_held_out_spectra(simulate_smooth_classes(3, variation=variation), 0)
        return learn_ensemble(scene.spectra, class_count=3).endmembers.std((0, 1)).mean()

    assert 0 < 3 * compute_endmember_sd(0.02) < compute_endmember_sd(0.15)


@settings(max_examples=8)
@given(st.integers(12, 80), st.integers(3, 9), st.integers(2, 4), st.integers(0, 4))
def test_small_inputs_give_finite_libraries(pixel_count, band_count, class_count, known_count):
    rng = np.random.default_rng(pixel_count)
    class_means = rng.random((class_count, band_count))
    spectra = rng.normal(rng.dirichlet(np.full(class_count, 0.3), pixel_count) @ class_means, 0.01)
    ensemble = learn_ensemble(spectra, class_means[:known_count] if known_count else None, class_count)
    if ensemble is None:
        assert known_count >= class_count  # only a complete library may be left unchanged
        return
    assert ensemble.endmembers.shape == (2, 20, class_count, band_count)
    assert np.isfinite(ensemble.endmembers).all()
