"""Band files that are identified by a token anywhere in their names, and their products' metadata."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesunmix as bu
from bayesunmix.io.raster.band_files import find_band_token
from bayesunmix.simulation.datasets import DATA_DIRECTORY
from tests.support.options import requires_data
from tests.support.products import write_image, write_sentinel, write_vrt
from tests.support.reader_data import REFLECTANCE

BAND_NAMES = ["B02", "B03", "B04", "B8A", "B11", "B12"]
BAND_KEYS = ["B2", "B3", "B4", "B8A", "B11", "B12"]
HLS_BAND_NAMES = ["BLUE", "GREEN", "RED", "NIR1", "SWIR1", "SWIR2"]
OLI_CENTRES = [482, 561.5, 654.5, 865, 1608.5, 2200.5]
VALUES = REFLECTANCE[..., :6].astype("float32")
METADATA_DIRECTORY = DATA_DIRECTORY / "files/metadata"


def write_band_files(directory, template, names=BAND_NAMES, values=VALUES):
    return [
        write_image(directory / template.format(name), values[..., band]) for band, name in enumerate(names)
    ]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("T32UPU_20230611T101601_B04_20m_clip.tif", "B4"),
        ("2024-05-09-00_00_2024-05-09-23_59_Sentinel-2_L2A_B8A_(Raw).tiff", "B8A"),
        ("plot_B2_band 11 copy.tif", "B11"),
        ("HLS.S30.T10TEK.2021133T184919.v2.0.NIR-Broad.subset.tif", "nir"),
        ("HLS.S30.T10TEK.2021133T184919.v2.0.RED-EDGE1.subset.tif", "rededge1"),
        ("ortho_red_edge.tif", ""),
        ("S2B_32UPU_dem.tif", ""),
        ("MSK_DETFOO_B02.jp2", ""),
    ],
)
def test_band_token_is_found_anywhere_in_the_name(name, expected):
    assert find_band_token(Path(name)) == expected


@settings(max_examples=10, deadline=None, derandomize=True)
@given(
    order=st.permutations(range(6)),
    template=st.sampled_from(
        ["T32UPU_20230611T101601_{}_20m_clip.tif", "L2A_{}_(Raw).tiff", "{}.masked.tif"]
    ),
)
def test_cube_is_independent_of_file_order_and_suffix(tmp_path_factory, order, template):
    directory = tmp_path_factory.mktemp("bands")
    paths = write_band_files(directory, template)
    for source in [paths[index] for index in order], directory:
        cube = bu.read_cube(source)
        assert cube["band_name"].values.tolist() == BAND_KEYS
        np.testing.assert_array_equal(cube, VALUES)


@pytest.mark.parametrize("product", ["S30", "L30"])
def test_hls_subsets_are_calibrated_with_the_bands_of_oli(tmp_path, product):
    template = f"HLS.{product}.T10TEK.2021133T184919.v2.0.{{}}.subset.tif"
    paths = write_band_files(tmp_path, template, HLS_BAND_NAMES, np.round(VALUES * 1e4).astype("int16"))
    for source in sorted(paths), tmp_path:
        cube = bu.read_cube(source)
        np.testing.assert_allclose(cube, VALUES, atol=1e-4)
        np.testing.assert_array_equal(cube["wavelength"], OLI_CENTRES)


def test_files_are_never_labelled_by_their_count(tmp_path):
    paths = write_band_files(tmp_path, "layer_{}.tif", "uvwxyz")
    with pytest.raises(bu.InputError, match=r"specify no band of landsat-8; list the bands"):
        bu.read_cube(paths, sensor="landsat-8")
    cube = bu.read_cube(paths, sensor="landsat-8:B2,B3,B4,B5,B6,B7")
    np.testing.assert_array_equal(cube["wavelength"], OLI_CENTRES)


def test_repeated_bands_and_a_contradicting_band_list_are_rejected(tmp_path):
    paths = write_band_files(tmp_path, "june_{}_clip.tif")
    with pytest.raises(bu.InputError, match="file names give the order B2,B3,B4,B11,B12,B8A"):
        bu.read_cube(sorted(paths), sensor="sentinel-2:" + ",".join(BAND_KEYS))
    with pytest.raises(bu.InputError, match="are the same band, B2"):
        bu.read_cube(paths + write_band_files(tmp_path, "july_{}_clip.tif"))


def test_derived_file_in_a_product_directory_is_ignored(tmp_path):
    write_band_files(tmp_path, "{}.tif")
    write_image(tmp_path / "B8A_B04_ndvi.tif", VALUES[..., 0])
    np.testing.assert_array_equal(bu.read_cube(tmp_path), VALUES)


def test_vrt_with_a_quality_layer_is_labelled_by_its_sources(tmp_path):
    counts = np.round(REFLECTANCE * 1e4).astype("uint16")
    paths = write_band_files(tmp_path, "{}_clip.tif", ["B11", "B8A", "B04", "SCL"], counts)
    cube = bu.read_cube(
        write_vrt(tmp_path / "stack.vrt", [path.name for path in paths], (12, 18)), sensor="s2"
    )
    assert cube["band_name"][cube["good_band"]].values.tolist() == ["B4", "B8A", "B11"]


def test_band_centres_are_those_of_the_satellite_in_the_product_name(tmp_path):
    product = write_sentinel(tmp_path, REFLECTANCE)
    product = product.rename(product.with_name(product.name.replace("S2A", "S2C")))
    for sensor, expected in (None, 707.1), ("sentinel-2", 707.1), ("sentinel-2a", 704.1):
        assert bu.read_cube(product, sensor=sensor)["wavelength"][4] == expected


@requires_data
def test_band_centres_are_read_from_sentinel_metadata(tmp_path):
    shutil.copy(METADATA_DIRECTORY / "S2B_N0400_T33XWJ_MTD_MSIL2A.xml", tmp_path / "MTD_MSIL2A.xml")
    write_band_files(tmp_path, "{}_20m_clip.tif", values=np.round(VALUES * 1e4 + 1000).astype("uint16"))
    cube = bu.read_cube(tmp_path)
    np.testing.assert_array_equal(cube["wavelength"], [492.3, 559, 665, 864, 1610.4, 2185.7])
    np.testing.assert_allclose(cube, VALUES, atol=1e-4)


@requires_data
@pytest.mark.parametrize("suffix", ["txt", "xml", "json"])
def test_landsat_level_1_is_calibrated_from_any_metadata_format(tmp_path, suffix):
    product_id = "LC08_L1TP_008059_20191201_20200825_02_T1"
    source = METADATA_DIRECTORY / f"{product_id.replace('L1TP', 'L2SP')}_MTL.{suffix}"
    metadata_path = shutil.copy(source, tmp_path / f"{product_id}_MTL.{suffix}")
    counts = np.round((VALUES * np.sin(np.radians(57.08727307)) + 0.1) / 2e-5).astype("uint16")
    write_band_files(tmp_path, f"{product_id}_B{{}}.TIF", "234567", counts)
    np.testing.assert_allclose(bu.read_cube(metadata_path), VALUES, atol=2e-5)
