"""Migration of results in format 1, which `tests/data/format_1/generate.py` wrote with version 0.1.0."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesunmix as bu
from bayesunmix.cli import main
from bayesunmix.result.groups import FORMAT_VERSION
from tests.support.options import SEEDED_OPTIONS
from tests.support.stored_results import (
    APPLIED_CUBE,
    APPLIED_MAPS,
    get_result_path,
    parametrize_cases,
)

REGIONS = np.repeat([1, 2], 24).reshape(6, 8)


def assert_matches_released_maps(result, case):
    """Assert that the RMS distance from version 0.1.0's maps is within twice their SD across seeds."""
    for index, name in enumerate(["abundance_mean", "abundance_sd"]):
        released = APPLIED_MAPS[case][:, index]
        monte_carlo_error = np.sqrt(released.var(0, ddof=1).mean())
        distance = np.sqrt(np.mean((result["maps"][name].values - released.mean(0)) ** 2))
        assert distance < 2 * monte_carlo_error + 1e-5, name


@parametrize_cases
def test_migration_keeps_every_other_group_and_attribute(case):
    with xr.open_datatree(get_result_path(case)) as stored, bu.read_result(get_result_path(case)) as result:
        assert stored.attrs["format_version"] == 1
        assert result.attrs == stored.attrs | {"format_version": FORMAT_VERSION}
        assert set(result.children) == set(stored.children) - {"learnt"} | {"fitted_model"}
        for name in set(stored.children) - {"learnt"}:
            xr.testing.assert_identical(result[name].to_dataset(), stored[name].to_dataset())
        assert case.startswith(result["fitted_model"].attrs["kind"])


@parametrize_cases
def test_apply_matches_the_released_version(case):
    shade = "dark" if "shade" in case else None
    result = bu.unmix(
        APPLIED_CUBE, apply=get_result_path(case), shade=shade, **SEEDED_OPTIONS | {"random_seed": 100}
    )
    assert_matches_released_maps(result, case)
    with bu.read_result(get_result_path(case)) as migrated:
        expected = migrated["fitted_model"].to_dataset()
        xr.testing.assert_equal(result["fitted_model"].to_dataset(), expected)


@parametrize_cases
def test_report_and_totals_accept_format_1(tmp_path, case):
    with bu.read_result(get_result_path(case)) as result:
        assert bu.report(result, tmp_path / "report.html").stat().st_size > 50_000
        assert bu.totals(result, REGIONS)["mean"].sum() == pytest.approx(REGIONS.size, rel=1e-4)


def test_compare_accepts_format_1():
    assert set(bu.compare({case: get_result_path(case) for case in APPLIED_MAPS}).index) == set(APPLIED_MAPS)


def test_apply_migrates_a_tree_from_xarray_without_modifying_it():
    with xr.open_datatree(get_result_path("nmf_blind")) as stored:
        assert_matches_released_maps(bu.unmix(APPLIED_CUBE, apply=stored, **SEEDED_OPTIONS), "nmf_blind")
        xr.testing.assert_identical(stored, xr.load_datatree(get_result_path("nmf_blind")))


def test_zarr_in_format_1_is_migrated(tmp_path):
    bu.write_result(xr.load_datatree(get_result_path("gp_library")), tmp_path, format="zarr")
    with bu.read_result(tmp_path) as result, bu.read_result(get_result_path("gp_library")) as expected:
        xr.testing.assert_identical(result["fitted_model"], expected["fitted_model"])


def test_commands_accept_format_1(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for case in "fca_mrf", "nmf_blind":
        Path(case).mkdir()
        get_result_path(case).copy(Path(case, "result.nc"))
    np.save("regions.npy", REGIONS)
    np.save("cube.npy", APPLIED_CUBE.values)
    assert main(["report", "fca_mrf"]) == 0
    assert "soil" in Path("fca_mrf/report.html").read_text(encoding="utf-8")
    assert main(["totals", "fca_mrf", "--regions", "regions.npy", "--out", "totals.csv"]) == 0
    assert pd.read_csv("totals.csv")["mean"].sum() == pytest.approx(REGIONS.size, rel=1e-4)
    capsys.readouterr()
    assert main(["compare", "fca_mrf", "nmf_blind"]) == 0
    assert "nmf_blind" in capsys.readouterr().out
    assert (
        main(["unmix", "cube.npy", "--apply", "fca_mrf", "--out", "applied", "--seed", "100", "--quiet"]) == 0
    )
    with bu.read_result("applied") as result:
        assert_matches_released_maps(result, "fca_mrf")
    assert Path("fca_mrf/result.nc").read_bytes() == get_result_path("fca_mrf").read_bytes()


def build_archive(layout):
    archive = io.BytesIO()
    np.savez(archive, layout=np.frombuffer(json.dumps(layout).encode(), np.uint8))
    return archive.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"PK\x03\x04 truncated", "not a zip file"),
        (build_archive({"dict": {}}), "'learnt' is missing"),
        (build_archive({"dict": {"learnt": {"record": ["other", "Model", {}]}}}), "'Model' is unknown"),
    ],
    ids=["truncated", "empty", "unknown_class"],
)
def test_corrupt_fitted_model_fails_only_in_apply(tmp_path, content, cause):
    stored = xr.load_datatree(get_result_path("fca_blind"))
    stored["learnt"] = xr.Dataset({"packed": ("byte", np.frombuffer(content, np.uint8))})
    stored.to_netcdf(tmp_path / "result.nc", engine="h5netcdf")
    with bu.read_result(tmp_path) as result:
        xr.testing.assert_identical(result["maps"].to_dataset(), stored["maps"].to_dataset())
    with pytest.raises(bu.InputError, match=f"fitted model .*{cause}"):
        bu.unmix(APPLIED_CUBE, apply=tmp_path)
