"""The rounding, chunking and compression of a result's files."""

import json
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
import xarray as xr

import bayesunmix as bu
from bayesunmix.io.output.datatree import write_tree
from bayesunmix.io.output.encoding import SIGNIFICANT_BITS, ChunkLimits
from tests.support.options import SEEDED_OPTIONS

OPEN_OPTIONS = {
    "geotiff": {"engine": "h5netcdf"},
    "zarr": {"engine": "zarr", "consolidated": False},
}
SMALLEST_NORMAL = np.finfo(np.float32).smallest_normal  # smaller values have fewer bits
FILE_NAMES = {"geotiff": "result.nc", "zarr": "result.zarr"}
# Many chunks, some of them partial.
SMALL_CHUNK_LIMITS = ChunkLimits(values_per_chunk=2000, values_per_draw=100, values_per_batch=20_000)


def write_and_load_result(result, directory, format):
    bu.write_result(result, directory, format=format)
    return xr.load_datatree(directory / FILE_NAMES[format], **OPEN_OPTIONS[format])


@pytest.fixture(scope="module")
def result(mixtures):
    cube = mixtures.spectra.reshape(30, 40, -1).astype(np.float32)
    cube[:3, :7] = np.nan
    return bu.unmix(cube, mixtures.library, draws=25, tune=10, **SEEDED_OPTIONS)


@pytest.mark.parametrize("format", FILE_NAMES)
def test_xarray_decodes_the_result_and_rewriting_is_idempotent(result, format, tmp_path):
    with ThreadPoolExecutor(1) as executor:
        write_tree(result, tmp_path, format, executor, SMALL_CHUNK_LIMITS)
    stored = xr.load_datatree(tmp_path / FILE_NAMES[format], **OPEN_OPTIONS[format])
    for group in set(result.children) - {"draws", "inspected"}:
        assert set(stored[group].coords) == set(result[group].coords)
        for name, expected in result[group].data_vars.items():
            if name in SIGNIFICANT_BITS or group in ("observed_data", "log_likelihood"):
                tolerance = 2.0 ** -SIGNIFICANT_BITS.get(name, 24)
                xr.testing.assert_allclose(
                    stored[group][name], expected, rtol=tolerance, atol=SMALLEST_NORMAL
                )
            else:
                xr.testing.assert_identical(stored[group][name], expected)
    draws = stored["draws"]["abundances"]
    expected = result["draws"]["abundances"]
    assert draws.dtype == np.float32
    xr.testing.assert_allclose(draws, expected, atol=2**-5)
    np.testing.assert_array_equal(draws == 0, expected == 0)
    errors = abs(stored["inspected"]["spectra"] - result["inspected"]["spectra"]).max("band")
    assert (errors <= result["maps"]["residual_rmse"].values.flat[errors["inspected_pixel"]] / 7.9).all()
    assert write_and_load_result(stored, tmp_path / "second", "geotiff").identical(stored)


def test_draws_compress_fourfold_and_are_independent_of_thread_count(result, tmp_path):
    multicore_result = result.copy()
    multicore_result.attrs["settings"] = json.dumps(json.loads(result.attrs["settings"]) | {"cores": 3})
    bu.write_result(result, tmp_path / "default")
    with h5py.File(tmp_path / "default" / "result.nc") as file:
        assert file["draws/abundances"].id.get_storage_size() < result["draws"]["abundances"].nbytes / 4
    assert write_and_load_result(multicore_result, tmp_path / "three", "geotiff")["draws"].identical(
        xr.load_datatree(tmp_path / "default" / "result.nc")["draws"]
    )
