"""Reading point samples from CSV files."""

import numpy as np
import pytest

import bayesunmix as bu
from bayesunmix.core.domains import DOMAINS
from bayesunmix.io.tabular.points import read_samples

VALID_CSV = "id,x,y,sand,silt,clay\na,1.5,2,70.5,29.3,<0.5\nb,2.25,3,10,,50\nc,4,1,0,40,60\n"
CSV_DIALECTS = {
    "plain": VALID_CSV,
    "decimal comma": VALID_CSV.replace(",", ";").replace(".", ","),
    "BOM, title, blank rows and CRLF": "\ufeffSoil survey\n\n"
    + VALID_CSV.replace("\nb", "\n\n,,,,,\nb").replace("\n", "\r\n"),
    "units in column names": VALID_CSV.replace("x,y,sand,silt,clay", "X, Y ,Sand (%),SILT [wt%],clay %"),
    "units and codes in cells": (
        "id,x,y,sand,silt,clay\na,1.5,2,70.5%,29.3,< 0.5 %\nb,2.25,3,10,NA,50\nc,4,1,<LOD,40,60\n"
    ),
}


def read_csv_text(directory, text, **options):
    path = directory / "points.csv"
    path.write_bytes(text.encode())
    return read_samples(path, ["x", "y"], ["sand", "silt", "clay"], DOMAINS["simplex"], **options)


@pytest.mark.parametrize("dialect", CSV_DIALECTS)
def test_csv_dialects_give_equal_samples(dialect, tmp_path):
    samples = read_csv_text(tmp_path, CSV_DIALECTS[dialect])
    np.testing.assert_array_equal(samples.coordinates, [[1.5, 2], [2.25, 3], [4, 1]])
    np.testing.assert_array_equal(samples.values, [[70.5, 29.3, 0], [10, np.nan, 50], [0, 40, 60]])
    np.testing.assert_array_equal(samples.detection_limits, [[0, 0, 0.5], [0, 0, 0], [0, 0, 0]])


@pytest.mark.parametrize(
    ("valid_text", "invalid_text", "message"),
    [
        ("<0.5", "-0.5", "line 2 has '-0.5'.*--negative-limits"),
        ("<0.5", "-9999", "line 2 .* no data"),
        ("<0.5", ">90", "line 2 has '>90'"),
        ("<0.5", "n.d.", "line 2 has 'n.d.'"),
        ("<0.5", "<", "line 2 has '<'"),
        ("2.25", "<2.25", "line 3 has '<2.25'"),
        ("silt", "loam", "no column 'silt'; choose from id, x, y, sand, loam"),
        ("id", "sand", "2 columns are named 'sand'"),
    ],
)
def test_invalid_cells_raise_input_error(valid_text, invalid_text, message, tmp_path):
    with pytest.raises(bu.InputError, match=message):
        read_csv_text(tmp_path, VALID_CSV.replace(valid_text, invalid_text))


def test_negative_limits_option_reads_negative_values_as_detection_limits(tmp_path):
    samples = read_csv_text(tmp_path, VALID_CSV.replace("<", "-"), negative_limits=True)
    assert samples.values[0, 2] == 0
    assert samples.detection_limits[0, 2] == 0.5
