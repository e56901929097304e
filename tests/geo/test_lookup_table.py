"""Georeferenced masks, regions and areas for an EMIT swath."""

import numpy as np
import pyproj
import pytest
import xarray as xr
from rasterio import Affine

import bayesunmix as bu
from bayesunmix.api.totals import compute_totals
from bayesunmix.geo.georeference import assign_lookup_table
from bayesunmix.inputs.scene import Scene
from bayesunmix.io.masks import read_pixel_mask
from bayesunmix.result.groups import DRAWS_VARIABLE, build_pixel_groups
from bayesunmix.simulation.datasets import DATA_DIRECTORY
from tests.support.options import requires_data
from tests.support.products import EMIT_FLAGS, EMIT_GEOTRANSFORM, write_emit, write_image
from tests.support.reader_data import REFLECTANCE

GRID_TRANSFORM = Affine.from_gdal(*EMIT_GEOTRANSFORM)
WGS84 = "EPSG:4326"


def build_swath_result(swath, seed):
    """Return a result with random fractions on the pixels of `swath`, a tenth of which have no data."""
    generator = np.random.default_rng(seed)
    draws = generator.dirichlet([1, 2, 3], (59, *swath.shape[:2]))
    draws[:, generator.random(swath.shape[:2]) < 0.1] = np.nan
    arrays = {"abundance_mean": draws.mean(0), "abundance_sd": draws.std(0), DRAWS_VARIABLE: draws}
    return xr.DataTree.from_dict(build_pixel_groups(Scene(swath), ["a", "b", "c"], arrays))


def compute_cell_areas(row_count):
    """Return the area in m² of a cell in each row of the grid, from geodesic polygons."""
    corners = [
        GRID_TRANSFORM @ (np.array([0, 0, 1, 1]), row + np.array([0, 1, 1, 0])) for row in range(row_count)
    ]
    return np.array([pyproj.Geod(ellps="WGS84").polygon_area_perimeter(*xy)[0] for xy in corners])


def test_georeferenced_mask_excludes_the_pixels_of_its_cells(tmp_path):
    cube_path = write_emit(tmp_path / "rfl.nc", "reflectance", REFLECTANCE)
    expected = np.random.default_rng(0).random((12, 18)) < 0.3
    cells = np.pad(np.rot90(expected), 1).astype("uint8")
    mask_path = write_image(tmp_path / "lake.tif", cells, GRID_TRANSFORM, crs=WGS84)
    np.testing.assert_array_equal(np.isnan(bu.read_cube(cube_path, mask=mask_path)).all("band"), expected)
    window = bu.read_cube(cube_path, window=(2, 3, 5, 6))
    np.testing.assert_array_equal(read_pixel_mask(mask_path, window), expected[2:7, 3:9])


def test_mask_granule_applies_to_an_orthorectified_cube(tmp_path):
    flags = np.zeros((12, 18, 6))
    flags[2:5, 3, 0] = 1
    mask_path = write_emit(tmp_path / "mask.nc", "mask", flags, mask_bands=np.array(EMIT_FLAGS, "S"))
    cube_path = write_image(tmp_path / "ortho.tif", np.ones((20, 14, 3)), GRID_TRANSFORM, crs=WGS84)
    expected = np.pad(np.rot90(flags[..., 0]), 1, constant_values=1)
    np.testing.assert_array_equal(np.isnan(bu.read_cube(cube_path, mask=mask_path)).all("band"), expected)


@pytest.mark.parametrize(("seed", "values_per_block"), [(0, 1), (1, 100), (2, 10**6)])
def test_totals_equal_sums_over_the_orthorectified_maps(tmp_path, seed, values_per_block):
    generator = np.random.default_rng(seed)
    swath = xr.DataArray(REFLECTANCE, dims=("y", "x", "band"))
    # The table repeats some pixels, skips others, and has empty cells.
    rows, columns = generator.integers(0, [13, 19], (20, 14, 2)).transpose(2, 0, 1)
    swath = assign_lookup_table(swath, rows, columns, pyproj.CRS(WGS84), GRID_TRANSFORM)[1:, 2:]
    result = build_swath_result(swath, seed)
    labels = generator.integers(0, 4, (20, 14)).astype("uint8")
    regions_path = write_image(tmp_path / "fields.tif", labels, GRID_TRANSFORM, crs=WGS84)
    totals = compute_totals(result, regions_path, values_per_block)
    draws = bu.place(result["draws"][DRAWS_VARIABLE], swath).values  # (y, x, sample, endmember)
    areas = draws * compute_cell_areas(20)[:, None, None, None]
    for label in 1, 2, 3:
        region = totals.sel(region=label)
        area_draws = np.nansum(areas[labels == label], axis=0)
        np.testing.assert_allclose(region["area_mean"], area_draws.mean(0), rtol=1e-4)
        np.testing.assert_allclose(region["area_lower"], np.sort(area_draws, axis=0)[2], rtol=1e-4)
        assert region["pixels"] == np.isfinite(draws[labels == label, 0, 0]).sum()
    swath_totals = compute_totals(result, np.ones(swath.shape[:2], int), values_per_block)
    np.testing.assert_allclose(swath_totals["area_mean"][0], np.nansum(areas, (0, 1)).mean(0), rtol=1e-4)
    assert swath_totals["pixels"] + swath_totals["missing"] == 11 * 16


@requires_data
def test_real_lookup_table_transfers_a_mask_to_every_pixel(tmp_path):
    path = DATA_DIRECTORY / "files/netcdf/EMIT_L2A_MASK_001_20220827T060753_9999999_999.nc"
    swath = bu.read_cube(path, variable="mask")
    expected = np.indices((200, 200))[0] < 100
    cells = bu.place(xr.DataArray(expected, dims=("y", "x")), swath)
    mask_path = write_image(
        tmp_path / "lake.tif", (cells.values == 1).astype("uint8"), cells.rio.transform(), crs=WGS84
    )
    differing_rows, _ = np.nonzero(read_pixel_mask(mask_path, swath) != expected)
    assert set(differing_rows) <= {99, 100}  # a pixel without a cell takes a neighbour's value


def test_stored_lookup_table_gives_the_same_totals(tmp_path):
    result = build_swath_result(bu.read_cube(write_emit(tmp_path / "rfl.nc", "reflectance", REFLECTANCE)), 0)
    regions_path = write_image(tmp_path / "field.tif", np.ones((9, 9), "uint8"), GRID_TRANSFORM, crs=WGS84)
    result.to_netcdf(tmp_path / "result.nc", engine="h5netcdf")
    with xr.open_datatree(tmp_path / "result.nc", engine="h5netcdf") as stored_result:
        totals = bu.totals(stored_result, regions_path)
    xr.testing.assert_allclose(totals, bu.totals(result, regions_path))
    assert totals["pixels"] + totals["missing"] == 8 * 8
