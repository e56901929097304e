"""Detection of a product scale or offset that was not applied to the cube or the library."""

import numpy as np
import pytest
import xarray as xr

import bayesunmix as bu
from bayesunmix.inputs.resampling import resample_spectra
from bayesunmix.inputs.sensors import build_sensor_bands
from bayesunmix.inputs.unmixing_input import prepare_input

SIX_BAND_ENDMEMBERS = np.array([[0.03, 0.07, 0.04, 0.45, 0.2, 0.09], [0.08, 0.13, 0.2, 0.28, 0.4, 0.35]])


@pytest.mark.parametrize(("sensor", "band_count"), [("sentinel-2", 10), ("landsat-8", 6)])
@pytest.mark.parametrize(
    ("scale", "offset", "factor"),
    [
        (1, 0, 1),
        (1e-4, 0, 1e4),
        (1e-4, -0.1, None),
        (1, -0.1, None),
        (2.75e-5, -0.2, None),
        (0.275, -0.2, None),
    ],
)
def test_scale_is_matched_and_offset_is_rejected(sensor, band_count, scale, offset, factor):
    cover = bu.read_library("cover")
    band_coords = build_sensor_bands(sensor, band_count)
    rng = np.random.default_rng(0)
    spectra = resample_spectra(
        cover.values, cover["wavelength"].values, band_coords["wavelength"][1], band_coords["fwhm"][1]
    )
    members = [rng.choice(spectra[cover["endmember"] == name], 200) for name in np.unique(cover["endmember"])]
    reflectance = np.einsum("pk,kpb->pb", rng.dirichlet([0.5] * 3, 200), members)
    cube = xr.DataArray((reflectance - offset) / scale, band_coords, ("pixel", "band"))
    if factor is None:
        with pytest.raises(bu.InputError, match=f"give scale {scale:g} and offset {offset:g}"):
            prepare_input(cube, cover, None)
    else:
        np.testing.assert_allclose(
            np.concatenate(prepare_input(cube, cover, None).known_spectra), factor * spectra
        )


def test_offset_is_not_inferred_from_one_bright_pixel():
    assert len(prepare_input(SIX_BAND_ENDMEMBERS[:1] + 0.1, SIX_BAND_ENDMEMBERS, None).pixels) == 1
    with pytest.raises(bu.InputError, match="Sentinel-2's offset"):
        prepare_input(
            np.random.default_rng(0).dirichlet([1, 1], 50) @ SIX_BAND_ENDMEMBERS + 0.1,
            SIX_BAND_ENDMEMBERS,
            None,
        )


def test_library_with_product_offset_is_rejected():
    cube = np.random.default_rng(0).dirichlet([1, 1], 50) @ SIX_BAND_ENDMEMBERS
    with pytest.raises(bu.InputError, match="the library appears to include Landsat's offset"):
        prepare_input(cube, (SIX_BAND_ENDMEMBERS + 0.2) / 2.75e-5, None)
    assert prepare_input(cube + 0.2, SIX_BAND_ENDMEMBERS + 0.2, None).known_spectra[0].tolist() == [
        list(SIX_BAND_ENDMEMBERS[0] + 0.2)
    ]
