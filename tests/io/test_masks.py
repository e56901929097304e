"""Binary masks, and the quality bands of Sentinel-2, Landsat and EMIT."""

import numpy as np
import pytest
import rasterio

import bayesunmix as bu
from bayesunmix.inputs.unmixing_input import prepare_input
from tests.support.products import (
    EMIT_FLAGS,
    LANDSAT_PRODUCT_ID,
    build_utm_transform,
    downsample_by_mean,
    write_emit,
    write_image,
    write_landsat,
    write_sentinel,
)
from tests.support.reader_data import REFLECTANCE


def read_excluded_pixels(source, mask, **options):
    return np.isnan(bu.read_cube(source, mask=mask, **options)).all("band").values


def test_sentinel_scene_classification_is_decoded_and_resampled(tmp_path):
    product = write_sentinel(tmp_path, REFLECTANCE)
    classes = np.resize(np.arange(12, dtype="uint8"), (6, 9))
    classes[3:, :5] = 4
    path = write_image(
        next(product.glob("**/R20m")) / "T32UPU_20230611T101601_SCL_20m.jp2", classes, build_utm_transform(20)
    )
    expected = np.isin(classes, [0, 1, 3, 8, 9, 10])
    np.testing.assert_array_equal(read_excluded_pixels(product, product), expected)
    np.testing.assert_array_equal(
        read_excluded_pixels(product, path, resolution=10), expected.repeat(2, 0).repeat(2, 1)
    )
    np.testing.assert_array_equal(
        read_excluded_pixels(product, path, resolution=60), downsample_by_mean(expected, 3) > 0
    )
    np.testing.assert_array_equal(
        read_excluded_pixels(product, path, mask_flags="water"), np.isin(classes, [0, 1, 6])
    )
    renamed_path = write_image(tmp_path / "clouds.tif", classes, build_utm_transform(20))
    with pytest.raises(bu.InputError, match=r"clouds\.tif: .* set mask_kind"):
        read_excluded_pixels(product, renamed_path)
    np.testing.assert_array_equal(read_excluded_pixels(product, renamed_path, mask_kind="scl"), expected)


def test_landsat_quality_bits_and_binary_masks_are_decoded(tmp_path):
    write_landsat(tmp_path, REFLECTANCE[..., :7])
    # Clear, water, fill, dilated cloud, cloud, shadow, cirrus and snow, as the product guide lists them.
    codes = np.resize(np.array([21824, 21952, 1, 21826, 22280, 23888, 54596, 30048], "uint16"), (12, 18))
    quality_path = write_image(tmp_path / f"{LANDSAT_PRODUCT_ID}_QA_PIXEL.TIF", codes, nodata=1)
    is_flagged = ~np.isin(codes, [21824, 21952, 30048])
    lake = np.eye(12, 18, dtype="uint8")
    np.testing.assert_array_equal(read_excluded_pixels(tmp_path, quality_path), is_flagged)
    binary_path = write_image(tmp_path / "lake.tif", 255 * lake, nodata=0)
    np.testing.assert_array_equal(
        read_excluded_pixels(tmp_path, [quality_path, binary_path]), is_flagged | (lake > 0)
    )
    np.save(tmp_path / "lake.npy", lake)
    for mask in lake > 0, tmp_path / "lake.npy":
        np.testing.assert_array_equal(read_excluded_pixels(tmp_path, mask), lake > 0)
    assert (
        "The mask excludes 12 of 216 pixels."
        in prepare_input(bu.read_cube(tmp_path, mask=lake), None, 2).notes
    )
    disjoint_path = write_image(
        tmp_path / "disjoint.tif", lake, build_utm_transform(30) @ rasterio.Affine.translation(99, 0)
    )
    for mask, message in (
        (disjoint_path, "does not overlap"),
        (lake.T, "has shape"),
        (lake + 1 > 0, "excludes all 216 pixels"),
    ):
        with pytest.raises(bu.InputError, match=message):
            read_excluded_pixels(tmp_path, mask)


def test_emit_flags_are_selected_by_name(tmp_path):
    cube = write_emit(tmp_path / "rfl.nc", "reflectance", REFLECTANCE)
    flags = np.zeros((12, 18, 6))
    flags[range(6), 0, range(6)] = 1
    flags[..., 4] = 0.2  # aerosol optical depth, which is not a flag
    names = np.array(EMIT_FLAGS, "S")
    mask = write_emit(tmp_path / "mask.nc", "mask", flags, mask_bands=names)
    assert np.argwhere(read_excluded_pixels(cube, mask))[:, 0].tolist() == [0, 1, 2, 3, 5]
    assert np.argwhere(read_excluded_pixels(cube, mask, mask_flags=["cloud"]))[:, 0].tolist() == [0, 1, 3]
    other_mask = write_emit(tmp_path / "other.nc", "mask", flags, "2024-01-01", mask_bands=names)
    with pytest.raises(bu.InputError, match="acquired"):
        read_excluded_pixels(cube, other_mask)
