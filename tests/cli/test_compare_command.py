"""`bayesunmix compare`: its output files and its input validation."""

import pandas as pd
import pytest

import bayesunmix as bu
from bayesunmix.cli import main
from tests.support.comparison_results import get_cached_result


def test_compare_prints_ranking_writes_files_and_rejects_invalid_arguments(tmp_path, capsys):
    # The names need escaping: "=" starts a spreadsheet formula, and "$" a Matplotlib formula.
    nmf_directory = tmp_path / "=one" / "out"
    gp_directory = tmp_path / "$two$" / "out"
    output_directory = tmp_path / "comparison"
    bu.write_result(get_cached_result("nmf"), nmf_directory)
    bu.write_result(get_cached_result("white"), gp_directory)
    command = ["compare", str(nmf_directory)]
    valid_arguments = [*command, str(gp_directory / "result.nc"), "--out", str(output_directory)]
    assert main(valid_arguments) == 0
    assert "$two$/out predicts the spectra best" in capsys.readouterr().out

    table = pd.read_csv(output_directory / "comparison.csv", index_col="model")
    assert list(table.index) == ["$two$/out", "'=one/out"]
    expected = bu.compare({0: nmf_directory, 1: gp_directory})
    assert table["elpd"].values == pytest.approx(expected["elpd"].values)
    pixel_table = pd.read_csv(output_directory / "comparison_pixels.csv")
    assert pixel_table["elpd_$two$/out"].sum() == pytest.approx(table["elpd"].iloc[0])
    assert (output_directory / "comparison_map.png").exists()

    for arguments, message in [
        (valid_arguments, "--overwrite"),
        (command, "two results"),
        ([*command, str(nmf_directory / "result.nc")], "twice"),
        ([*command, str(tmp_path)], "no such file"),
    ]:
        assert main(arguments) == 2
        assert message in capsys.readouterr().err
