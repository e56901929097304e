"""Libraries that are built from labelled pixels of a cube."""

import numpy as np
import pytest

import bayesunmix as bu
from bayesunmix.simulation.files import write_envi
from tests.support.products import GRID_ORIGIN, build_utm_transform, write_image

CUBE_VALUES = np.random.default_rng(0).uniform(0.05, 0.6, (4, 6, 5)).astype("f4")
CUBE_VALUES[3, 3] = np.nan
LABELLED_PIXELS = [(0, 1, "class_1"), (2, 5, "class_1"), (3, 2, "b")]  # row, column, class
EXPECTED_SPECTRA = CUBE_VALUES[[0, 2, 3], [1, 5, 2]]


@pytest.fixture
def directory(tmp_path):
    """Write the cube, and its labels in four formats. The rasters also label the pixel without data."""
    write_image(tmp_path / "cube.tif", CUBE_VALUES)
    labels = np.zeros((4, 6), "int16")
    labels[[0, 2], [1, 5]] = 1
    labels[3, 2:4] = 2
    class_names = ["Unclassified", "class_1", "b"]
    write_envi(tmp_path / "roi.img", labels[..., None], dtype="<i2", class_names=class_names)
    write_image(tmp_path / "fine.tif", labels.repeat(3, 0).repeat(3, 1), build_utm_transform(10))
    index_lines = [f"{row},{column},{name}\n" for row, column, name in LABELLED_PIXELS]
    (tmp_path / "indices.csv").write_text("Row,Col,Class\n" + "".join(index_lines))
    coordinate_lines = [
        f"{GRID_ORIGIN[0] + 30 * column + 9};{GRID_ORIGIN[1] - 30 * row - 25};{name}\n"
        for row, column, name in LABELLED_PIXELS
    ]
    (tmp_path / "coordinates.csv").write_text("x;y;class\n" + "".join(coordinate_lines))
    return tmp_path


@pytest.mark.parametrize(
    ("file_name", "second_class"),
    [("roi.hdr", "b"), ("fine.tif", "class_2"), ("indices.csv", "b"), ("coordinates.csv", "b")],
)
def test_library_has_the_labelled_spectra(directory, file_name, second_class):
    cube = bu.read_cube(directory / "cube.tif", wavelengths=[400, 500, 600, 700, 800])
    library = bu.read_library(directory / file_name, cube=cube)
    np.testing.assert_array_equal(library, EXPECTED_SPECTRA)
    assert library["endmember"].values.tolist() == ["class_1", "class_1", second_class]
    np.testing.assert_array_equal(library["wavelength"], cube["wavelength"])


@pytest.mark.parametrize("file_name", ["fine.tif", "indices.csv", "coordinates.csv"])
def test_labels_are_aligned_with_a_cropped_cube(directory, file_name):
    cube = bu.read_cube(directory / "cube.tif", window=(0, 1, 4, 5))
    np.testing.assert_array_equal(bu.read_library(directory / file_name, cube=cube), EXPECTED_SPECTRA)


def test_pixel_outside_the_cube_raises_input_error():
    with pytest.raises(bu.InputError, match=r"pixel \[4, 1\] of class 'a' .* 0-based"):
        bu.library_from_image(CUBE_VALUES, {"a": [(4, 1)]})
