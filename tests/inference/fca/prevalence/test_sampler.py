"""The robustness of the prevalence, and so of each pixel's estimate, to the rest of the scene."""

import numpy as np

import bayesunmix as bu
from bayesunmix.simulation.scenes import mix_held_out_spectra, mix_spectra
from bayesunmix.simulation.spectra import simulate_smooth_classes
from tests.support.fca_cases import MEDIUM_RUN_OPTIONS, compute_rms


def test_rmse_is_nearly_independent_of_large_single_class_area():
    classes = simulate_smooth_classes(4, 12, variation=0.25)
    scene = mix_held_out_spectra(classes, 0, 150)
    soil_spectra = mix_spectra(np.random.default_rng(0), [classes["soil"]], np.ones((1500, 1)))

    def compute_scene_rmse(spectra):
        means = bu.unmix(spectra, scene.library, **MEDIUM_RUN_OPTIONS)["maps"]["abundance_mean"].values
        return compute_rms(means[:150] - scene.fractions)

    padded_rmse = compute_scene_rmse(np.vstack([scene.spectra, soil_spectra]))
    assert padded_rmse < 1.25 * compute_scene_rmse(scene.spectra)


def test_homogeneous_scene_has_small_effective_sample_size():
    rng = np.random.default_rng(0)
    classes = simulate_smooth_classes(4, 12, variation=0.25)
    spectrum = mix_spectra(rng, classes.values(), np.array([[0.64, 0.18, 0.18, 0]]), 0, 0)
    result = bu.unmix(mix_spectra(rng, [spectrum], np.ones((400, 1))), classes, **MEDIUM_RUN_OPTIONS)
    assert result["maps"]["presence"].values[:, :3].min() > 0.05
    assert result["posterior"]["prevalence"].std(("chain", "draw")).min() > 0.15  # the prior SD is 0.29
