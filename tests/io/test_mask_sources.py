"""Each scene's own cloud mask, and the refusal of another scene's."""

import numpy as np
import pytest

import bayesunmix as bu
from bayesunmix.io.mask_sources import check_shared_masks
from tests.support.products import (
    EMIT_FLAGS,
    LANDSAT_PRODUCT_ID,
    build_utm_transform,
    write_emit,
    write_image,
    write_landsat,
    write_sentinel,
    write_vrt,
)
from tests.support.reader_data import REFLECTANCE

CLEAR_QA_PIXEL = 21824
CLOUD_QA_PIXEL = 22280


def read_excluded_rows(source, mask="auto", **options):
    return np.flatnonzero(np.isnan(bu.read_cube(source, mask=mask, **options)).any(["x", "band"])).tolist()


def build_mask(row, clear_code=0, cloud_code=1, shape=(12, 18)):
    codes = np.full(shape, clear_code, "uint16")
    codes[row] = cloud_code
    return codes


def write_landsat_scene(directory, date, cloud_row):
    """Return the band files and the quality file of a scene that is acquired on `date`."""
    product_id = LANDSAT_PRODUCT_ID.replace("20230611", date)
    counts = np.full((12, 18), 9000, "uint16")
    band_paths = [write_image(directory / f"{product_id}_SR_B{number}.TIF", counts) for number in (2, 3, 4)]
    codes = build_mask(cloud_row, CLEAR_QA_PIXEL, CLOUD_QA_PIXEL)
    return band_paths, write_image(directory / f"{product_id}_QA_PIXEL.TIF", codes)


def test_sentinel_level_1_mask_is_used_unless_there_is_a_scene_classification(tmp_path):
    product = write_sentinel(tmp_path, REFLECTANCE, "1C")
    granule = next(product.glob("GRANULE/*"))
    flags = np.zeros((2, 3, 3), "uint8")  # opaque cloud, cirrus and snow
    flags[0, 0, 0] = flags[0, 1, 1] = flags[1, 2, 2] = 1
    mask_path = write_image(granule / "QI_DATA/MSK_CLASSI_B00.jp2", flags, build_utm_transform(60))
    band_paths = sorted(granule.glob("IMG_DATA/*.jp2"))
    for source, mask in (product, "auto"), (band_paths, "auto"), (product, product), (product, mask_path):
        is_excluded = np.isnan(bu.read_cube(source, mask=mask, resolution=60)).all("band")
        np.testing.assert_array_equal(is_excluded, flags[..., :2].any(axis=-1))
    assert read_excluded_rows(product, mask_flags="snow") == [3, 4, 5]
    classes = build_mask(5, 4, 9, (6, 9))
    write_image(
        granule / "IMG_DATA/R20m/T32UPU_20230611T101601_SCL_20m.jp2", classes, build_utm_transform(20)
    )
    assert read_excluded_rows(product) == read_excluded_rows(band_paths) == [5]


def test_scenes_in_one_directory_use_their_own_masks(tmp_path):
    scenes = [write_landsat_scene(tmp_path, date, row) for row, date in enumerate(["20230510", "20230526"])]
    for row, (band_paths, _) in enumerate(scenes):
        vrt = write_vrt(tmp_path / "stack.vrt", [path.name for path in band_paths], (12, 18))
        for source, mask in (band_paths, "auto"), (band_paths, tmp_path), (vrt, "auto"):
            assert read_excluded_rows(source, mask) == [row]
    (band_paths, own_mask), (_, other_mask) = scenes
    with pytest.raises(bu.InputError, match="acquired on 2023-05-26 and the cube on 2023-05-10"):
        read_excluded_rows(band_paths, other_mask)
    assert read_excluded_rows(band_paths, [own_mask, other_mask]) == [0, 1]
    own_mask.unlink()
    with pytest.raises(bu.InputError, match="no cloud mask of this scene"):
        read_excluded_rows(band_paths)


def test_stacks_use_the_mask_with_their_name_or_their_own_band(tmp_path):
    values = np.round(REFLECTANCE[..., :3] * 1e4).astype("uint16")
    lake_path = write_image(tmp_path / "lake.tif", build_mask(9))
    for row, stem in enumerate(["scene1", "scene10"]):
        cube_path = write_image(tmp_path / f"{stem}.tif", values)
        write_image(tmp_path / f"{stem}_SCL.tif", build_mask(row, 4, 9))
        write_image(tmp_path / f"masks/{stem}.tif", build_mask(row + 5))
        assert read_excluded_rows(cube_path, ["auto", lake_path], mask_kind="plain") == [row, 9]
        assert read_excluded_rows(cube_path, tmp_path / "masks/{stem}.tif") == [row + 5]
    with pytest.raises(bu.InputError, match=r"scene2\.tif: no cloud mask"):
        read_excluded_rows(write_image(tmp_path / "scene2.tif", values))
    layers = np.dstack([values, build_mask(7, 4, 9)])
    assert read_excluded_rows(
        write_image(tmp_path / "export.tif", layers, names=["B2", "B3", "B4", "SCL"])
    ) == [7]


def test_emit_granules_use_the_mask_of_their_acquisition(tmp_path):
    for row, time in enumerate(["20230611T101601", "20230611T101613"]):
        cube_path = write_emit(
            tmp_path / f"EMIT_L2A_RFL_001_{time}_1_001.nc", "reflectance", REFLECTANCE, time
        )
        flags = np.zeros((12, 18, 6))
        flags[row, :, 0] = 1
        mask_path = tmp_path / f"EMIT_L2A_MASK_001_{time}_1_001.nc"
        write_emit(mask_path, "mask", flags, time, mask_bands=np.array(EMIT_FLAGS, "S"))
        assert read_excluded_rows(cube_path) == [row]


def test_only_static_masks_may_be_shared_between_scenes(tmp_path):
    cube_paths = [write_landsat(tmp_path / name, REFLECTANCE[..., :7]) for name in ("may", "june")]
    names = [
        "x_QA_PIXEL.tif",
        "clouds.tif",
        "june_mask.tif",
        "may/mask.tif",
        f"{LANDSAT_PRODUCT_ID}_mask.tif",
    ]
    scene_masks = [write_image(tmp_path / name, build_mask(0)) for name in names]
    scene_masks.append(write_image(tmp_path / "layer.tif", build_mask(0, 4, 9), names=["SCL"]))
    for mask in *scene_masks, cube_paths[0]:
        with pytest.raises(bu.InputError, match="would apply it to all 2; pass --mask auto"):
            check_shared_masks([mask], cube_paths, None)
    lake_path = write_image(tmp_path / "lake.tif", build_mask(0))
    check_shared_masks(["auto", "{stem}_clouds.tif", lake_path], cube_paths, None)
    check_shared_masks([tmp_path / "clouds.tif"], cube_paths, "plain")
    check_shared_masks(scene_masks, cube_paths[:1], None)
