"""A cube from one file per sample."""

import numpy as np
import pytest

import bayesunmix as bu
from tests.support.tables import make_peak_spectra, write_rows, write_workbook

WAVELENGTHS = np.arange(400.0, 500, 2)
SPECTRA = make_peak_spectra(WAVELENGTHS)
NAMES = ["sample_2", "sample_9", "sample_10"]


@pytest.fixture
def sample_paths(tmp_path):
    (tmp_path / "README.txt").write_text("Measured in May.")
    return [
        write_rows(tmp_path / f"{name}.csv", np.c_[WAVELENGTHS, spectrum])
        for name, spectrum in zip(NAMES, SPECTRA, strict=True)
    ]


def test_directory_is_read_in_natural_order_and_list_in_given_order(tmp_path, sample_paths):
    cube = bu.read_cube(tmp_path)
    np.testing.assert_array_equal(cube, SPECTRA)
    np.testing.assert_array_equal(cube["wavelength"], WAVELENGTHS)
    assert cube["pixel"].values.tolist() == NAMES
    np.testing.assert_array_equal(bu.read_cube(sample_paths[::-1]), SPECTRA[::-1])


def test_sample_with_reversed_axis_is_aligned(tmp_path, sample_paths):
    write_rows(sample_paths[1], ["x,y", *np.c_[WAVELENGTHS, SPECTRA[1]][::-1]])
    np.testing.assert_allclose(bu.read_cube(tmp_path), SPECTRA)


@pytest.mark.usefixtures("sample_paths")
def test_file_that_is_not_a_spectrum_is_named(tmp_path):
    write_rows(tmp_path / "weights.csv", ["sample,sugar,salt,sand", "sample_2,0.1,0.2,0.7"])
    with pytest.raises(bu.InputError, match=r"weights\.csv has no wavelengths"):
        bu.read_cube(tmp_path)


def test_files_with_named_bands_are_aligned_by_name(tmp_path):
    write_rows(tmp_path / "a.csv", ["class,red,green,nir", "soil,0.1,0.2,0.3"])
    write_rows(tmp_path / "b.csv", ["class,NIR,red,green", "leaf,0.6,0.4,0.5"])
    for array in bu.read_cube(tmp_path), bu.read_library(tmp_path):
        np.testing.assert_array_equal(array, [[0.1, 0.2, 0.3], [0.4, 0.5, 0.6]])


def test_samples_on_different_scales_are_rejected(tmp_path, sample_paths):
    write_rows(sample_paths[1], np.c_[WAVELENGTHS, 100 * SPECTRA[1]])
    with pytest.raises(bu.InputError, match=r"sample_9\.csv has values up to 69"):
        bu.read_cube(tmp_path)


@pytest.mark.usefixtures("sample_paths")
def test_workbook_beside_text_files_is_not_read(tmp_path):
    write_workbook(tmp_path / "protocol.xlsx", weights=[["sample", "mass"], ["sample_2", 1.5]])
    assert len(bu.read_cube(tmp_path)) == len(bu.read_library(tmp_path)) == len(NAMES)
