"""Model averaging for scenes that differ from their library, and the warnings on that mismatch."""

import numpy as np
import pytest

import bayesunmix as bu
from bayesunmix.simulation.scenes import mix_held_out_spectra, mix_spectra
from bayesunmix.simulation.spectra import compute_class_means, simulate_smooth_classes
from tests.support.fca_cases import (
    GAIN_ERROR,
    MEDIUM_RUN_OPTIONS,
    read_cover_classes,
    read_settings,
    score_result,
)
from tests.support.options import SEEDED_OPTIONS, SHORT_RUN_OPTIONS


def test_matching_library_uses_single_model(result):
    settings = read_settings(result)
    assert settings["mismatch"]["model_weights"] == {"library": 1.0}
    assert not settings["adapted"]


@pytest.mark.parametrize("model", ["fca", "gp"])
def test_adaptation_maintains_coverage_under_gain_error(model):
    scene = mix_held_out_spectra(simulate_smooth_classes(variation=0.03), 1, 400)
    cube = (scene.spectra * GAIN_ERROR + 0.02).reshape(20, 20, -1)
    adapted_result = bu.unmix(cube, scene.library, model=model, adapt=True, **MEDIUM_RUN_OPTIONS)
    fixed_result = bu.unmix(cube, scene.library, model=model, adapt=False, **MEDIUM_RUN_OPTIONS)
    adapted_scores = score_result(adapted_result, scene.fractions)
    assert adapted_scores["coverage"] > 0.85
    assert adapted_scores["rmse"] < score_result(fixed_result, scene.fractions)["rmse"]
    assert "differs from the library" in adapted_result.attrs["notes"]


def test_applied_result_uses_all_averaged_models(mixtures, tmp_path):
    spectra = mixtures.spectra[:300] * GAIN_ERROR
    fitted_result = bu.unmix(spectra, mixtures.library, **MEDIUM_RUN_OPTIONS)
    assert len(read_settings(fitted_result)["mismatch"]["model_weights"]) == 3
    bu.write_result(fitted_result, tmp_path / "result")
    applied_result = bu.unmix(spectra, apply=tmp_path / "result", **SEEDED_OPTIONS)
    for name in "abundance_mean", "abundance_sd":
        expected = fitted_result["maps"][name].values.mean(0)
        np.testing.assert_allclose(applied_result["maps"][name].values.mean(0), expected, atol=0.003)


def test_explicit_options_disable_adaptation_and_cross_validation(mixtures):
    spectra = mixtures.spectra[:200] * GAIN_ERROR
    result = bu.unmix(spectra, mixtures.library, adapt=False, power=0.5, subclasses=1, **SHORT_RUN_OPTIONS)
    settings = read_settings(result)
    assert settings["power"] == 0.5
    assert settings["adapted"] is False
    assert settings["subclasses"] == [1, 1, 1]
    assert "calibration" not in settings
    assert "discrepancy_covariance" not in result["fitted_model"]
    with pytest.raises(bu.InputError, match="subclasses is 99"):
        bu.unmix(mixtures.spectra, mixtures.library, subclasses=99, **SHORT_RUN_OPTIONS)


@pytest.mark.parametrize("spectrum_count", [5, None])
def test_coverage_is_nominal_with_built_in_library(spectrum_count):
    scores = []
    for seed in range(3):
        scene = mix_held_out_spectra(read_cover_classes(), seed, 400)
        library = {name: spectra[:spectrum_count] for name, spectra in scene.library.items()}
        scores.append(score_result(bu.unmix(scene.spectra, library, **MEDIUM_RUN_OPTIONS), scene.fractions))
    assert 0.85 < np.mean([scene_scores["coverage"] for scene_scores in scores]) < 0.95
    assert np.mean([scene_scores["worst"] for scene_scores in scores]) > 0.8


def test_unlisted_water_is_flagged_without_changing_model_weights():
    scene = mix_held_out_spectra(read_cover_classes(), 0, 300)
    wavelengths = bu.read_library("cover")["wavelength"].values
    water_spectrum = 0.06 * np.exp(-(((wavelengths - 550) / 150) ** 2)) + 0.005
    water_pixels = mix_spectra(
        np.random.default_rng(0), [water_spectrum[None]], np.ones((300, 1)), noise_sd=0.002
    )
    result = bu.unmix(np.vstack([scene.spectra, water_pixels]), scene.library, **MEDIUM_RUN_OPTIONS)
    is_outlier = result["maps"]["outlier"].values
    assert is_outlier[300:].all()
    assert is_outlier[:300].mean() < 0.05
    assert "fit no mixture" in result.attrs["verdict_reasons"]
    assert read_settings(result)["mismatch"]["model_weights"] == {"library": 1.0}


def test_shared_residual_of_fixed_spectra_raises_warning():
    rng = np.random.default_rng(0)
    endmembers = compute_class_means(simulate_smooth_classes())
    baseline = 0.01 * np.sin(np.arange(40) * 1.5)
    spectra = rng.normal(rng.dirichlet(np.ones(3), 200) @ endmembers + baseline, 0.001)
    result = bu.unmix(spectra, endmembers, **MEDIUM_RUN_OPTIONS)
    assert "of their residual, as with a baseline" in result.attrs["verdict_reasons"]
