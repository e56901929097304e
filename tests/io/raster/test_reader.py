"""Cubes from ENVI and GeoTIFF rasters."""

import numpy as np
import pytest
import rasterio

import bayesunmix as bu
from bayesunmix.simulation.datasets import DATA_DIRECTORY
from bayesunmix.simulation.files import write_envi
from tests.support.options import requires_data
from tests.support.reader_data import WAVELENGTHS

COUNTS = np.random.default_rng(0).integers(1, 9000, (5, 7, 4))


@pytest.mark.parametrize("interleave", ["bip", "bil", "bsq"])
@pytest.mark.parametrize("dtype", ["<f4", ">i2"])
def test_envi_values_and_band_metadata_are_read(tmp_path, interleave, dtype):
    counts = COUNTS.copy()
    counts[1, 2] = -9999
    fields = {"wavelength": np.divide(WAVELENGTHS, 1000), "bbl": [1, 0, 1, 1], "data_ignore_value": -9999}
    header = write_envi(
        tmp_path / "a.b.dat", counts, interleave, dtype, 16, reflectance_scale_factor=10000, **fields
    )
    expected = np.where(counts < 0, np.nan, counts / 1e4)
    for path in header, tmp_path / "a.b.dat":
        cube = bu.read_cube(path)
        np.testing.assert_allclose(cube[::-2, 1::3, [3, 0]], expected[::-2, 1::3][..., [3, 0]], rtol=1e-6)
        np.testing.assert_allclose(cube[2, 3], expected[2, 3], rtol=1e-6)
        np.testing.assert_allclose(cube, expected, rtol=1e-6)
    assert cube.dims == ("y", "x", "band")
    np.testing.assert_allclose(cube["wavelength"], WAVELENGTHS)
    assert list(cube["good_band"]) == [True, False, True, True]


def test_geotiff_scale_mask_and_georeference_are_read(tmp_path):
    transform = rasterio.Affine(30, 0, 5e5, 0, -30, 4e6)
    profile = {
        "count": 4,
        "height": 5,
        "width": 7,
        "dtype": "uint16",
        "crs": "EPSG:32611",
        "transform": transform,
    }
    with rasterio.open(tmp_path / "a.TIF", "w", "GTiff", **profile) as raster:
        raster.write(COUNTS.transpose(2, 0, 1))
        raster.write_mask(~np.eye(5, 7, dtype=bool))
        raster.scales, raster.offsets = [1e-4] * 4, [-0.1] * 4
        for band, wavelength in enumerate(WAVELENGTHS, 1):
            raster.update_tags(band, wavelength=wavelength)
    cube = bu.read_cube(tmp_path / "a.TIF")
    np.testing.assert_allclose(cube, np.where(np.eye(5, 7)[..., None], np.nan, COUNTS / 1e4 - 0.1), atol=1e-6)
    np.testing.assert_allclose(cube["wavelength"], WAVELENGTHS)
    assert (cube.rio.crs.to_epsg(), cube.rio.transform()) == (32611, transform)


@requires_data
@pytest.mark.parametrize(
    ("name", "index", "value", "first_wavelength", "bad_band_count", "epsg"),
    [
        ("envi/emit20250324t221005_jpl_unmix_ex", (3, 5, 71), 0.22836024, 381.006, 41, None),
        (
            "envi/ang20150422t163638_corr_v1e_img_4000-4010_550-560.hdr",
            (3, 5, 108),
            0.30360061,
            346.3,
            59,
            32612,
        ),
        ("envi/caltech_425_7_7_nm.hdr", (2, 3, 106), 0.12634695, 376.86, 53, 32611),
        ("geotiff/Large.tif", (4, 8, 33), 0.0886, 417.4, 0, 32632),
        ("geotiff/caltech_4_100_150_nm_epsg4087.tif", (46, 84, 1), 0.03845462, 472.02, 0, 4087),
        ("geotiff/gdal_wl_fwhm.tif", (0, 2, 1), 12, 400, 0, None),
        ("geotiff/enmapbox_envidomain_dslevel.tif", (0, 2, 1), 12, 400, 1, None),
    ],
)
def test_real_rasters_match_reference_values(name, index, value, first_wavelength, bad_band_count, epsg):
    cube = bu.read_cube(DATA_DIRECTORY / "files" / name)
    assert (cube[index].item(), cube["wavelength"][0].item()) == pytest.approx(
        (value, first_wavelength), rel=1e-5
    )
    assert (~cube["good_band"]).sum() == bad_band_count
    assert epsg is None or cube.rio.crs.to_epsg() == epsg
