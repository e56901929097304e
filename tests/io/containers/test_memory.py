"""Cubes from xarray objects in memory."""

import pickle

import numpy as np
import pandas as pd
import pytest
import rasterio
import rioxarray
import xarray as xr
from rasterio.transform import Affine

import bayesunmix as bu
from bayesunmix.geo.georeference import get_transform
from tests.support.products import EMIT_GEOTRANSFORM, write_emit
from tests.support.stacks import (
    STACK_CRS,
    STACK_NAMES,
    STACK_TRANSFORM,
    STACK_VALUES,
    build_odc_dataset,
    build_stackstac_array,
    open_emit_as_xarray,
)

SENTINEL2_CENTRES = [664.6, 559.8, 492.4, 864.7, 1613.7, 2202.4]
EMIT_BANDS = {
    "wavelengths": [400.0, 500, 600, 700, 800, 900],
    "fwhm": [8.0] * 6,
    "good_wavelengths": [1, 1, 0, 1, 1, 1],
}


def assert_grid(cube, transform=STACK_TRANSFORM):
    assert cube.rio.crs == STACK_CRS
    assert get_transform(cube).almost_equals(transform)


@pytest.mark.parametrize("layout", ["dataset", "chunked", "tree", "file", "array"])
def test_odc_stac_output_is_read_with_its_bands_and_grid(tmp_path, layout):
    source = dataset = build_odc_dataset()
    original = dataset.copy(deep=True)
    if layout == "chunked":
        source = dataset.chunk(x=2)
    elif layout == "tree":
        source = xr.DataTree.from_dict({"bands": dataset})
    elif layout == "file":
        dataset.to_netcdf(source := tmp_path / "a.nc", engine="h5netcdf")
    elif layout == "array":
        source = dataset[STACK_NAMES].to_dataarray()
    cube = bu.read_cube(source, sensor="sentinel-2", scale=1e-4, offset=-0.1)
    np.testing.assert_allclose(cube, STACK_VALUES / 1e4 - 0.1, atol=1e-6)
    np.testing.assert_allclose(cube["wavelength"], SENTINEL2_CENTRES)
    assert_grid(cube)
    xr.testing.assert_identical(dataset, original)


def test_nodata_attribute_and_scl_layer_exclude_pixels():
    values = STACK_VALUES.copy()
    values[2, 3, 4] = 0
    dataset = build_odc_dataset(values)
    for mask in dataset["scl"], dataset["scl"] == 9, build_stackstac_array().sel(band="scl"), "auto":
        assert np.argwhere(bu.read_cube(dataset, mask=mask).isnull().any("band").values).tolist() == [
            [0, 0],
            [2, 3],
        ]


def test_unrecognised_layers_are_listed():
    dataset = build_odc_dataset(names=[*STACK_NAMES[:5], "ndvi"])
    assert bu.read_cube(dataset).attrs["notes"].endswith("not read: ndvi.")
    cube = bu.read_cube(dataset.to_dataarray(), sensor="landsat-8")
    assert cube.attrs["notes"].endswith("not used: ndvi.")
    assert cube["good_band"].values.tolist() == [True] * 5 + [False] * 2


def test_time_series_is_refused():
    series = xr.concat([build_odc_dataset()] * 3, "time")
    for source in series, series.to_dataarray(), series["red"]:
        with pytest.raises(bu.InputError, match=r"3 dates.*isel\(time=0\)"):
            bu.read_cube(source)


@pytest.mark.parametrize("pixel_offset", [0, 0.5])
@pytest.mark.parametrize(
    ("modify", "pixel_transform"),
    [
        (lambda stack: stack, Affine.identity()),
        (lambda stack: stack.rio.write_crs(STACK_CRS), Affine.identity()),
        (lambda stack: stack.rio.write_crs(STACK_CRS).rio.write_transform(), Affine.identity()),
        (lambda stack: stack.median("time").drop_attrs(), Affine.identity()),
        (lambda stack: stack[..., 1:, 2:], Affine.translation(2, 1)),
        (lambda stack: stack[..., 1:2, 2:], Affine.translation(2, 1)),
        (lambda stack: stack[..., ::3, ::3], Affine.translation(-1, -1) @ Affine.scale(3)),
    ],
)
def test_stackstac_corners_and_centres_give_the_same_grid(pixel_offset, modify, pixel_transform):
    assert_grid(bu.read_cube(modify(build_stackstac_array(pixel_offset))), STACK_TRANSFORM @ pixel_transform)


def test_coarsened_stackstac_array_keeps_its_extent():
    stack = build_stackstac_array().coarsen(x=2, y=2).mean()
    assert_grid(bu.read_cube(stack), STACK_TRANSFORM @ Affine.scale(2))


def test_stackstac_bands_are_converted_from_micrometres():
    cube = bu.read_cube(build_stackstac_array())
    np.testing.assert_allclose(cube["wavelength"], [665, 560, 490, 865, 1610, 2190, np.nan])
    np.testing.assert_allclose(cube["fwhm"][:6], 40)
    assert cube["good_band"].values.tolist() == [True] * 6 + [False]
    xr.testing.assert_identical(bu.read_cube(cube), cube)


def test_write_crs_without_a_transform_georeferences_by_the_coordinates():
    coords = {name: build_odc_dataset()[name].values for name in "yx"}
    array = xr.DataArray(STACK_VALUES, coords, ("y", "x", "band")).rio.write_crs(STACK_CRS)
    assert_grid(bu.read_cube(array))
    assert_grid(bu.read_cube(array.assign_coords(good_band=("band", [True] * 6))))


def write_described_geotiff(path, scales):
    profile = {"height": 4, "width": 6, "count": 6, "dtype": "uint16", "nodata": STACK_VALUES[0, 0, 0]}
    with rasterio.open(path, "w", "GTiff", crs=STACK_CRS, transform=STACK_TRANSFORM, **profile) as raster:
        raster.write(np.moveaxis(STACK_VALUES, -1, 0))
        raster.descriptions = ("B04", "B03", "B02", "B8A", "B11", "B12")
        raster.scales = scales
        raster.offsets = [-0.1] * 6
    return path


@pytest.mark.filterwarnings("ignore:Scales differ")
@pytest.mark.parametrize("scales", [[1e-4] * 6, [1e-4] * 3 + [2e-4] * 3])
@pytest.mark.parametrize("options", [{}, {"masked": True}, {"chunks": True}])
def test_rioxarray_array_equals_its_file(tmp_path, scales, options):
    path = write_described_geotiff(tmp_path / "a.tif", scales)
    expected = bu.read_cube(path)
    with rioxarray.open_rasterio(path, **options) as array:
        for bands in slice(None), [5, 0, 3]:
            cube = bu.read_cube(array.isel(band=bands))
            np.testing.assert_allclose(cube, expected[..., bands], atol=1e-6)
            np.testing.assert_allclose(cube["wavelength"], expected["wavelength"][bands])
            assert_grid(cube)


def test_values_are_scaled_once(tmp_path):
    path = write_described_geotiff(tmp_path / "a.tif", [1e-4] * 6)
    with (
        rioxarray.open_rasterio(path, masked=True) as packed,
        rioxarray.open_rasterio(path, mask_and_scale=True) as unpacked,
        rioxarray.open_rasterio(path, band_as_variable=True) as dataset,
    ):
        for source in (packed * 1e-4 - 0.1).assign_attrs(packed.attrs), unpacked, dataset:
            cube = bu.read_cube(source)
            np.testing.assert_allclose(cube, bu.read_cube(path), atol=1e-6)
            np.testing.assert_allclose(cube["wavelength"], SENTINEL2_CENTRES)


def test_emit_xarray_swath_and_its_slices_are_orthorectified(tmp_path):
    path = write_emit(tmp_path / "a.nc", "reflectance", STACK_VALUES / 1e4, **EMIT_BANDS)
    dataset = open_emit_as_xarray(path)
    for source, window in (dataset, None), (dataset.isel(downtrack=slice(1, 3)), (1, 0, 2, 6)):
        cube = bu.read_cube(source)
        expected = bu.read_cube(path, window=window)
        xr.testing.assert_equal(bu.place(cube, cube), bu.place(expected, expected))


def test_orthorectified_emit_xarray_has_its_bands_and_grid():
    transform = Affine.from_gdal(*EMIT_GEOTRANSFORM)
    coords = {name: ("wavelengths", values) for name, values in EMIT_BANDS.items()}
    coords["latitude"] = transform.f + (np.arange(4) + 0.5) * transform.e
    coords["longitude"] = transform.c + (np.arange(6) + 0.5) * transform.a
    dataset = xr.Dataset(
        {"reflectance": (("latitude", "longitude", "wavelengths"), STACK_VALUES / 1e4)}, coords
    )
    dataset = dataset.rio.write_crs("EPSG:4326")
    for source in dataset, dataset["reflectance"].transpose("wavelengths", "longitude", "latitude"):
        cube = bu.read_cube(source)
        np.testing.assert_allclose(cube, STACK_VALUES / 1e4)
        assert cube["wavelength"].values.tolist() == EMIT_BANDS["wavelengths"]
        assert cube["good_band"].values.tolist() == EMIT_BANDS["good_wavelengths"]
        assert cube.rio.crs == "EPSG:4326"
        assert get_transform(cube).almost_equals(transform, 1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_order_of_axes_and_bands_does_not_change_the_cube(seed):
    generator = np.random.default_rng(seed)
    array = build_odc_dataset()[list(generator.permutation(STACK_NAMES))].to_dataarray()
    cube = bu.read_cube(array.transpose(*generator.permutation(array.dims).tolist()), sensor="sentinel-2")
    np.testing.assert_array_equal(cube.sortby("wavelength"), STACK_VALUES[..., np.argsort(SENTINEL2_CENTRES)])
    assert_grid(cube)


def test_plain_arrays_keep_their_values_and_coordinates():
    array = xr.DataArray(STACK_VALUES[0], {"time": np.arange(6) / 2, "x": [1, 2, 3, 4, 5, 6]}, ("time", "x"))
    cube = bu.read_cube(array)
    assert np.shares_memory(cube.values, array.values)
    np.testing.assert_array_equal(cube["pixel"], array["time"])
    for source in STACK_VALUES[0], pd.DataFrame(STACK_VALUES[0], columns=STACK_NAMES):
        np.testing.assert_array_equal(bu.read_cube(source, sensor="landsat-8"), STACK_VALUES[0])


def test_pickled_window_does_not_carry_the_scene(tmp_path):
    values = np.ones((1000, 1000, 3), "uint16")
    dataset = build_odc_dataset(values, STACK_NAMES[:3])
    dataset.to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    mask = np.hypot(*np.indices((1000, 1000))) < 700
    for source in dataset, tmp_path / "a.nc":
        window = bu.read_cube(source, mask=mask).variable[490:520:3, 480:510]
        assert len(pickle.dumps(window)) < 30_000
        np.testing.assert_array_equal(np.isnan(window.values[..., 0]), mask[490:520:3, 480:510])


def test_stacked_pixels_can_be_unstacked():
    array = build_odc_dataset()[STACK_NAMES].isel(time=0).to_dataarray()
    cube = bu.read_cube(array.stack(sample=("y", "x")))
    np.testing.assert_array_equal(
        cube.unstack("pixel").sel(y=array["y"]).transpose("y", "x", "band"), STACK_VALUES
    )


def test_selected_band_numbers_are_not_wavelengths():
    array = xr.DataArray(STACK_VALUES, {"band": [10, 50, 90, 130, 170, 200]}, ("y", "x", "band"))
    assert "wavelength" not in bu.read_cube(array).coords
    assert bu.read_cube(array.assign_coords(band=array["band"] + 400))["wavelength"][0] == 410


def test_last_axis_of_dates_is_a_profile():
    array = xr.DataArray(STACK_VALUES, dims=("y", "x", "time"))
    np.testing.assert_array_equal(bu.read_cube(array), STACK_VALUES)


def test_unnamed_band_variables_are_refused_with_a_remedy_that_works():
    dataset = build_odc_dataset(names=list("abcdef")).drop_vars("scl")
    with pytest.raises(bu.InputError, match="to_dataarray"):
        bu.read_cube(dataset)
    np.testing.assert_array_equal(bu.read_cube(dataset.to_dataarray()), STACK_VALUES)


def test_centres_are_not_shifted_again():
    # As on Landsat's grid, the centres are multiples of the pixel size.
    transform = Affine.translation(10, 10) @ STACK_TRANSFORM
    stack = build_stackstac_array().drop_attrs().assign_attrs(transform=transform)
    cube = bu.read_cube(stack.assign_coords(x=stack["x"] + 10, y=stack["y"] + 10))
    assert_grid(bu.read_cube(cube.transpose("band", ...)), transform)
