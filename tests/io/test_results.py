"""Writing and reading a result directory."""

import numpy as np
import pytest
import xarray as xr

import bayesunmix as bu
from bayesunmix.io.results import write_result


def test_result_round_trips_through_netcdf(tmp_path, result):
    result.to_netcdf(tmp_path / "result.nc", engine="h5netcdf")
    with bu.read_result(tmp_path) as stored:
        xr.testing.assert_identical(stored, result)
        assert bu.report(stored, tmp_path / "report.html").stat().st_size > 50_000
    xr.DataTree(xr.Dataset(attrs={"format_version": 99})).to_netcdf(tmp_path / "later.nc", engine="h5netcdf")
    with pytest.raises(bu.InputError, match="upgrade"):
        bu.read_result(tmp_path / "later.nc")


def test_only_the_maps_that_a_result_has_are_written(tmp_path, result):
    changed, maps = result.copy(), result["maps"].to_dataset()
    changed["maps"] = maps.drop_vars("presence").assign(filled=maps["total_variance"])
    write_result(changed, tmp_path)
    assert not (tmp_path / "presence.tif").exists()
    np.testing.assert_array_equal(bu.read_cube(tmp_path / "filled.tif")[..., 0], maps["total_variance"])
