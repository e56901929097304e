"""Band coordinates from band descriptions and from the options of `read_cube`."""

import numpy as np
import pytest

import bayesunmix as bu
from tests.support.products import write_image
from tests.support.reader_data import REFLECTANCE


@pytest.mark.parametrize(
    ("names", "options", "wavelengths"),
    [
        ((), {"sensor": "Sentinel-2"}, [492, 560, 665, 833]),
        ((), {"sensor": "landsat8:B7,B2,B3,B4"}, [2201, 482, 561, 655]),
        (("red", "green", "blue", "NIR"), {"sensor": "landsat-5"}, [660, 560, 485, 835]),
        (("B4", "B8A", "B11", "SCL"), {}, [665, 865, 1614, np.nan]),
        (("450 nm", "550 nm", "650 nm", "850 nm"), {}, [450, 550, 650, 850]),
        ((), {"wavelengths": "0.45,0.55,0.65,0.85", "fwhm": 0.02}, [450, 550, 650, 850]),
    ],
)
def test_sensor_names_and_wavelengths_define_the_bands(tmp_path, names, options, wavelengths):
    cube = bu.read_cube(write_image(tmp_path / "a.tif", REFLECTANCE[..., :4], names=names), **options)
    np.testing.assert_allclose(cube["wavelength"], wavelengths, atol=1)
    np.testing.assert_array_equal(cube["good_band"], np.isfinite(wavelengths))
    if "fwhm" in options:
        np.testing.assert_allclose(cube["fwhm"], 20)
