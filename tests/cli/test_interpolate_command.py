"""The files and the exit status of ``bayesunmix interpolate``."""

import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr

import bayesunmix as bu
from bayesunmix.cli import main
from tests.support.survey_files import (
    COORDINATE_COLUMNS,
    PART_COLUMNS,
    SURVEY_CRS,
    simulate_survey_table,
    write_survey_csv,
)


def run_command(survey_path, *flags, parts="sand,silt,clay"):
    """Run the command with the output directory ``out`` next to `survey_path`, and return its exit status."""
    arguments = [
        "interpolate",
        survey_path,
        "--parts",
        parts,
        "--xy",
        "x,y",
        "--out",
        survey_path.parent / "out",
    ]
    return main([*map(str, [*arguments, *flags]), "--seed", "1", "--quiet"])


def test_output_files_match_the_python_result(tmp_path, capsys):
    table = simulate_survey_table()
    survey_path = write_survey_csv(tmp_path, table)
    assert run_command(survey_path, "--resolution", 100, "--crs", SURVEY_CRS, "--draws", 2) == 0
    assert "90% intervals held" in capsys.readouterr().out

    output_directory = tmp_path / "out"
    with rasterio.open(output_directory / "upper.tif") as raster:
        assert raster.crs == SURVEY_CRS
        assert raster.res == (100, 100)
        assert raster.descriptions == tuple(PART_COLUMNS)
        expected = bu.interpolate(
            table[COORDINATE_COLUMNS], table[PART_COLUMNS], [raster.xy(2, 7)], random_seed=1
        )
        np.testing.assert_allclose(raster.read()[:, 2, 7], expected["upper"][0], atol=1e-6)
    assert xr.load_dataset(output_directory / "interpolation.nc")["draws"].dims == ("y", "x", "draw", "part")
    validation_table = pd.read_csv(output_directory / "cross_validation.csv")
    assert validation_table["line"].tolist() == list(range(2, 42))
    np.testing.assert_allclose(validation_table["silt_observed"], table["silt"] / 100, atol=1e-3)
    assert (output_directory / "report.html").read_text().count("data:image/png") == 3

    assert run_command(survey_path) == 2
    assert "--overwrite" in capsys.readouterr().err


def test_part_names_are_escaped_in_csv_and_html(tmp_path):
    table = simulate_survey_table().rename(columns={"sand": "=1+1", "silt": r"<b>$\x$"})
    survey_path = write_survey_csv(tmp_path, table)
    assert run_command(survey_path, "--at", survey_path, "--folds", 0, parts=r"=1+1,<b>$\x$") == 0
    output_table = pd.read_csv(tmp_path / "out" / "interpolation.csv")
    assert list(output_table)[:4] == ["x", "y", "far", "'=1+1"]
    np.testing.assert_array_equal(output_table[COORDINATE_COLUMNS], table[COORDINATE_COLUMNS])
    assert "<b>" not in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--resolution", "0.001"], "coarser"),
        (["--resolution", "-5"], "above zero"),
        (["--crs", "4326"], "not a valid longitude and latitude"),
        (["--like", "none.tif"], "no such file"),
        (["--domain", "disk"], "line 2"),
        (["--detection-limit", "1,2"], "one per part"),
    ],
)
def test_invalid_flags_print_one_error_line_and_write_no_files(flags, message, tmp_path, capsys):
    survey_path = write_survey_csv(tmp_path, simulate_survey_table())
    assert run_command(survey_path, *flags) == 2
    (error_line,) = capsys.readouterr().err.splitlines()
    assert message in error_line
    assert list(tmp_path.iterdir()) == [survey_path]
