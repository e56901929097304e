"""EnMAP and DESIS products, with their quality files."""

import numpy as np
import pytest

import bayesunmix as bu
from tests.support.products import (
    DESIS_PRODUCT_ID,
    ENMAP_PRODUCT_ID,
    UTM_CRS,
    build_utm_transform,
    write_dlr_product,
    write_image,
)

COUNTS = np.random.default_rng(0).integers(1, 5000, (8, 7, 4))
WAVELENGTHS = [418.2, 911.7, 902.0, 2445.3]  # the detectors overlap
GAINS = np.array([1e-4, 1e-4, 2e-4, 1e-4])
OFFSETS = np.array([0, 0, -0.01, 0])


def write_product(directory, product_id, counts=COUNTS):
    return write_dlr_product(directory, product_id, counts, WAVELENGTHS, GAINS, OFFSETS)


def read_excluded_rows(source, mask, **options):
    return np.flatnonzero(np.isnan(bu.read_cube(source, mask=mask, **options)).any(["x", "band"])).tolist()


@pytest.mark.parametrize("product_id", [ENMAP_PRODUCT_ID, DESIS_PRODUCT_ID])
def test_product_has_wavelengths_scale_nodata_and_georeference(tmp_path, product_id):
    counts = COUNTS.copy()
    counts[2, 3] = -32768
    for source in tmp_path, *write_product(tmp_path, product_id, counts):
        cube = bu.read_cube(source)
        np.testing.assert_allclose(cube, np.where(counts < 0, np.nan, counts * GAINS + OFFSETS), atol=1e-6)
        np.testing.assert_array_equal(cube["wavelength"], WAVELENGTHS)
        np.testing.assert_allclose(cube["fwhm"], 6.5)
        assert (cube.rio.crs, cube.rio.transform()) == (UTM_CRS, build_utm_transform(30))


def test_derived_images_use_only_the_metadata_that_apply(tmp_path):
    write_product(tmp_path, ENMAP_PRODUCT_ID)
    reflectance = (COUNTS / 1e4).astype("float32")
    cube = bu.read_cube(write_image(tmp_path / f"{ENMAP_PRODUCT_ID}-SPECTRAL_IMAGE_float.TIF", reflectance))
    np.testing.assert_array_equal(cube, reflectance)
    np.testing.assert_array_equal(cube["wavelength"], WAVELENGTHS)
    subset = bu.read_cube(
        write_image(tmp_path / f"{ENMAP_PRODUCT_ID}-SPECTRAL_IMAGE_3.TIF", reflectance[..., :3])
    )
    assert "wavelength" not in subset.coords
    assert "describes its 3 bands" in subset.attrs["notes"]


def test_directory_of_two_products_is_rejected(tmp_path):
    for product_id in ENMAP_PRODUCT_ID, DESIS_PRODUCT_ID:
        write_product(tmp_path, product_id)
    with pytest.raises(bu.InputError, match="has 2 products"):
        bu.read_cube(tmp_path)


def test_enmap_quality_files_are_selected_by_flag(tmp_path):
    image_path, metadata_path = write_product(tmp_path, ENMAP_PRODUCT_ID)
    codes = {
        "CLOUD": 1,
        "CIRRUS": [1, 2, 3, 1, 2, 3, 1],
        "HAZE": 1,
        "CLOUDSHADOW": 1,
        "SNOW": 1,
        "CLASSES": 2,
    }
    for row, (name, code) in enumerate(codes.items()):
        values = np.full((8, 7), name == "CLASSES", "uint8")  # the class 1 is land
        values[row] = code
        write_image(tmp_path / f"{ENMAP_PRODUCT_ID}-QL_QUALITY_{name}.TIF", values)
    for source in tmp_path, image_path, metadata_path:
        assert read_excluded_rows(source, "auto") == [0, 1, 2, 3]
    assert read_excluded_rows(image_path, tmp_path, mask_flags="water,snow") == [4, 5]
    assert read_excluded_rows(image_path, next(tmp_path.glob("*CIRRUS.TIF"))) == [1]
    next(tmp_path.glob("*SNOW.TIF")).unlink()
    with pytest.raises(bu.InputError, match="no QL_QUALITY file for the flag 'snow'"):
        read_excluded_rows(image_path, "auto", mask_flags="snow")


def test_desis_quality_bands_are_selected_by_flag(tmp_path):
    image_path, _ = write_product(tmp_path, DESIS_PRODUCT_ID)
    # Shadow, land, snow, haze over land and water, cloud over land and water, water, aerosol and vapour.
    quality = np.zeros((8, 7, 10), "uint8")
    quality[range(8), :, range(8)] = 1
    quality[..., 8:] = 40
    write_image(tmp_path / f"{DESIS_PRODUCT_ID}-QL_QUALITY-2.tif", quality)
    write_image(tmp_path / f"{DESIS_PRODUCT_ID}-QL_QUALITY.tif", quality[..., :4])
    assert read_excluded_rows(image_path, "auto") == [0, 3, 4, 5, 6]
    assert read_excluded_rows(tmp_path, "auto", mask_flags="snow,water") == [2, 7]
