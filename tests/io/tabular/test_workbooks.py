"""Tables in workbooks."""

import numpy as np
import pytest

import bayesunmix as bu
from tests.support.tables import write_workbook

LIBRARY_ROWS = [
    ["Field spectra"],
    [],
    ["class", 450, 560.5, 660],
    ["soil", 0.1, 0.2, 0.3],
    ["leaf", 1e-5, 0.1, 1],
]
SPECTRA = [[0.1, 0.2, 0.3], [1e-5, 0.1, 1]]


def test_only_worksheet_with_numbers_is_read(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", empty=[], notes=[["Measured in May"]], spectra=LIBRARY_ROWS)
    for array in bu.read_library(path), bu.read_cube(path):
        np.testing.assert_array_equal(array, SPECTRA)
        np.testing.assert_array_equal(array["wavelength"], [450, 560.5, 660])


def test_one_of_several_worksheets_is_selected_by_sheet(tmp_path):
    path = write_workbook(
        tmp_path / "a.xlsx", spectra=LIBRARY_ROWS, weights=[["sample", "a", "b"], [7, 0.25, 0.75]]
    )
    for read in bu.read_library, bu.read_cube, bu.read_fractions:
        with pytest.raises(bu.InputError, match="worksheets spectra, weights; set sheet"):
            read(path)
        with pytest.raises(bu.InputError, match="no worksheet 'other'"):
            read(path, sheet="other")
    np.testing.assert_array_equal(bu.read_library(path, sheet="spectra"), SPECTRA)
    np.testing.assert_array_equal(bu.read_cube(path, sheet="spectra"), SPECTRA)
    assert bu.read_fractions(path, sheet="weights").to_dict("index") == {"7": {"a": 0.25, "b": 0.75}}


def test_error_cell_is_reported_with_its_row(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", spectra=[*LIBRARY_ROWS, ["sand", 0.1, "#DIV/0!", 0.2]])
    with pytest.raises(bu.InputError, match="line 6 has '#DIV/0!'"):
        bu.read_library(path)


def test_damaged_workbook_is_rejected(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", spectra=LIBRARY_ROWS)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(bu.InputError, match=r"a\.xlsx: the workbook cannot be read"):
        bu.read_library(path)
