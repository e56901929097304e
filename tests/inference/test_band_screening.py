"""The detection and exclusion of bands that contain only noise."""

import numpy as np
import pytest
import xarray as xr

import bayesunmix as bu
from bayesunmix.simulation.scenes import mix_held_out_spectra
from bayesunmix.simulation.spectra import simulate_smooth_classes
from tests.support.fca_cases import MEDIUM_RUN_OPTIONS, read_cover_classes, score_result
from tests.support.options import SHORT_RUN_OPTIONS


@pytest.mark.parametrize("model", ["fca", "nmf", "gp"])
def test_noise_bands_are_excluded_and_reported(model):
    scene = mix_held_out_spectra(read_cover_classes(), 0, 144)
    wavelengths = bu.read_library("cover")["wavelength"].values
    is_noise = (wavelengths >= 1100) & (wavelengths <= 1210)
    scene.spectra[:, is_noise] = np.random.default_rng(0).normal(0.3, 0.2, (144, 12))
    coords = {"wavelength": ("band", wavelengths)}
    cube = xr.DataArray(scene.spectra.reshape(12, 12, -1), coords, dims=("y", "x", "band"))
    result = bu.unmix(cube, scene.library, model=model, **SHORT_RUN_OPTIONS)
    np.testing.assert_array_equal(result["classes"]["wavelength"], wavelengths[~is_noise])
    assert "12 of 180 bands were left out as unusable" in result.attrs["notes"]
    assert ": 1100-1210 nm." in result.attrs["notes"]


def test_one_noise_band_of_twelve_has_small_effect_on_rmse():
    scene = mix_held_out_spectra(simulate_smooth_classes(band_count=12), 0, 400)
    noisy_spectra = scene.spectra.copy()
    noisy_spectra[:, 5] = np.random.default_rng(0).normal(0.3, 0.2, 400)
    reduced_library = {name: np.delete(spectra, 5, axis=1) for name, spectra in scene.library.items()}
    reduced_result = bu.unmix(np.delete(noisy_spectra, 5, axis=1), reduced_library, **MEDIUM_RUN_OPTIONS)
    noisy_result = bu.unmix(noisy_spectra, scene.library, **MEDIUM_RUN_OPTIONS)
    max_rmse = 1.2 * score_result(reduced_result, scene.fractions)["rmse"]
    assert score_result(noisy_result, scene.fractions)["rmse"] < max_rmse
