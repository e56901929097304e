"""Sentinel-2 and Landsat products, and other stacks of band files."""

import pickle

import numpy as np
import pytest
import rasterio

import bayesunmix as bu
from tests.support.products import (
    LANDSAT_PRODUCT_ID,
    UTM_CRS,
    build_utm_transform,
    downsample_by_mean,
    write_image,
    write_landsat,
    write_sentinel,
    write_vrt,
)
from tests.support.reader_data import REFLECTANCE

SURFACE_BANDS = [1, 2, 3, 4, 5, 6, 7, 8, 10, 11]


@pytest.mark.parametrize(("level", "offset"), [("2A", -1000), ("2A", 0), ("1C", -1000)])
def test_sentinel_product_is_calibrated_and_resampled(tmp_path, level, offset):
    reflectance = REFLECTANCE.copy()
    reflectance[0, 0] = np.nan
    product = write_sentinel(tmp_path, reflectance, level, offset)
    cube = bu.read_cube(product)
    assert list(cube["band_name"].values[[0, 7, 8, 9]]) == ["B1", "B8", "B8A", "B9"]
    assert np.all(np.diff(cube["wavelength"]) > 0)
    assert np.flatnonzero(cube["good_band"]).tolist() == SURFACE_BANDS
    assert (cube.rio.crs, cube.rio.transform()) == (UTM_CRS, build_utm_transform(20))
    np.testing.assert_allclose(
        cube[..., SURFACE_BANDS], downsample_by_mean(reflectance, 2)[..., SURFACE_BANDS], atol=1e-4
    )
    fine_cube = bu.read_cube(product / f"MTD_MSIL{level}.xml", resolution=10, window=(1, 2, 6, 9))
    assert fine_cube.rio.transform() == build_utm_transform(10) @ rasterio.Affine.translation(2, 1)
    np.testing.assert_allclose(fine_cube[..., 1], reflectance[1:7, 2:11, 1], atol=1e-4)
    upsampled = downsample_by_mean(reflectance[..., 11], 2).repeat(2, 0).repeat(2, 1)
    np.testing.assert_allclose(
        pickle.loads(pickle.dumps(fine_cube))[::2, :, 11], upsampled[1:7:2, 2:11], atol=1e-4
    )


def test_band_files_and_their_vrt_are_sorted_by_wavelength(tmp_path):
    files = sorted(write_sentinel(tmp_path, REFLECTANCE).glob("**/R20m/*.jp2"))
    vrt = write_vrt(tmp_path / "stack.vrt", [file.relative_to(tmp_path) for file in files], (6, 9), 20)
    for source in files, files[0].parent, vrt:
        cube = bu.read_cube(source)
        np.testing.assert_allclose(
            cube, downsample_by_mean(REFLECTANCE, 2)[..., [1, 2, 3, 4, 5, 6, 8, 10, 11]], atol=1e-4
        )


@pytest.mark.parametrize("is_surface_reflectance", [True, False])
def test_landsat_product_is_calibrated(tmp_path, is_surface_reflectance):
    reflectance = REFLECTANCE[..., :7].copy()
    reflectance[3, 4] = np.nan
    cube = bu.read_cube(write_landsat(tmp_path, reflectance, is_surface_reflectance))
    np.testing.assert_allclose(cube, reflectance, atol=3e-5)
    np.testing.assert_allclose(cube["wavelength"], [443, 482, 561, 655, 865, 1609, 2201], atol=1)
    rescaled_cube = bu.read_cube(tmp_path, scale=cube.attrs["scale"], offset=cube.attrs["offset"])
    np.testing.assert_allclose(rescaled_cube, cube, atol=1e-6)


def test_two_scenes_in_one_directory_are_rejected(tmp_path):
    write_landsat(tmp_path, REFLECTANCE[..., :7])
    write_image(
        tmp_path / f"{LANDSAT_PRODUCT_ID.replace('0611', '0627')}_SR_B2.TIF", np.ones((12, 18), "uint16")
    )
    with pytest.raises(bu.InputError, match="same band"):
        bu.read_cube(tmp_path)
