"""Alignment of a library with a cube's bands."""

import numpy as np
import pytest
import xarray as xr

import bayesunmix as bu
from bayesunmix.inputs.sensors import build_sensor_bands
from bayesunmix.inputs.unmixing_input import prepare_input

CUBE_VALUES = np.random.default_rng(0).uniform(0.05, 0.6, (4, 6, 5)).astype("f4")


@pytest.mark.parametrize(
    ("header", "expected_order", "criterion"),
    [("B08,B02,B03,B04", [1, 2, 3, 0], "name"), ("a,b,c,d", [0, 1, 2, 3], "position")],
)
def test_bands_without_wavelengths_are_matched_by_name_or_position(
    tmp_path, header, expected_order, criterion
):
    cube = xr.DataArray(CUBE_VALUES[..., :4], build_sensor_bands("s2", 4), ("y", "x", "band"))
    path = tmp_path / "library.csv"
    path.write_text(f"class,{header}\nsoil,.4,.1,.2,.3\nleaf,.5,.05,.1,.04\ntotal,.9,.15,.3,.34")
    unmixing_input = prepare_input(cube, bu.read_library(path), None)
    assert unmixing_input.class_names == ["soil", "leaf"]
    expected_spectra = np.array([[0.4, 0.1, 0.2, 0.3]])[:, expected_order]
    np.testing.assert_array_equal(unmixing_input.known_spectra[0], expected_spectra)
    assert unmixing_input.notes == [f"The library's bands were matched to the cube's by {criterion}."]


def test_missing_and_zeroed_library_bands_do_not_bias_adjacent_bands():
    library_wavelengths = np.arange(400.0, 1000, 5)
    spectrum = library_wavelengths / 2000
    spectra = np.array([spectrum, 1.1 * spectrum, spectrum, spectrum[::-1]])
    spectra[:, 60:70] = 0
    spectra[1, 20] = np.nan
    spectra[2, 80:] = np.nan
    library_coords = {"wavelength": ("band", library_wavelengths), "endmember": ("spectrum", list("aaab"))}
    library = xr.DataArray(spectra, library_coords, ("spectrum", "band"))
    cube_wavelengths = np.arange(422.0, 960, 10)
    cube_values = np.outer(CUBE_VALUES[..., 0] + 0.5, cube_wavelengths / 2000)
    cube = xr.DataArray(cube_values, {"wavelength": ("band", cube_wavelengths)}, ("pixel", "band"))

    unmixing_input = prepare_input(cube, library, None)

    used_wavelengths = unmixing_input.pixels.band_coords["wavelength"].values
    assert set(cube_wavelengths) - set(used_wavelengths) == {702, 712, 722, 732, 742}
    expected_spectra = np.outer([1, 1.1], used_wavelengths / 2000)
    np.testing.assert_allclose(unmixing_input.known_spectra[0], expected_spectra, rtol=1e-3)
