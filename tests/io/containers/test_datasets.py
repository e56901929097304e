"""Cubes from NetCDF, HDF5 and Zarr files."""

import h5py
import numpy as np
import pyproj
import pytest
import xarray as xr
import zarr

import bayesunmix as bu
from bayesunmix.simulation.datasets import DATA_DIRECTORY
from tests.support.options import requires_data
from tests.support.products import UTM_CRS, build_utm_transform
from tests.support.reader_data import CUBE, WAVELENGTHS, X_COORDINATES, Y_COORDINATES


@pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
@pytest.mark.parametrize(
    ("engine", "has_band_variables", "has_wkt"),
    [("h5netcdf", False, True), ("scipy", False, False), ("zarr", False, True), ("scipy", True, True)],
)
def test_named_axes_scale_and_grid_mapping_are_read(tmp_path, engine, has_band_variables, has_wkt):
    values = CUBE.copy()
    values[1, 2] = np.nan
    coords = {
        "x": X_COORDINATES,
        "y": Y_COORDINATES,
        "wavelength": ("wavelength", WAVELENGTHS / 1000, {"units": "micrometers"}),
    }
    source = xr.DataArray(values, coords, ("y", "x", "wavelength"), attrs={"grid_mapping": "utm"})
    source = source.transpose("wavelength", "x", "y").expand_dims("time")
    source.encoding = {"dtype": "int16", "scale_factor": 1e-4, "add_offset": -0.1, "_FillValue": -1}
    variables = {"surface": source}
    if has_band_variables:
        variables = {
            f"rhos_{centre}": source[:, band].drop_vars("wavelength")
            for band, centre in enumerate(WAVELENGTHS)
        }
    grid_mapping = pyproj.CRS(UTM_CRS).to_cf()
    if not has_wkt:
        del grid_mapping["crs_wkt"]
    dataset = xr.Dataset(variables | {"utm": xr.DataArray(0, attrs=grid_mapping)})
    if engine == "zarr":
        path = tmp_path / "a.zarr"
        dataset.to_zarr(path)
    else:
        path = tmp_path / "a.nc"
        dataset.to_netcdf(path, engine=engine)
    cube = bu.read_cube(path)
    np.testing.assert_allclose(cube[1:, ::2, 2], values[1:, ::2, 2], atol=1e-6)
    np.testing.assert_allclose(cube, values, atol=1e-6)
    np.testing.assert_allclose(cube["wavelength"], WAVELENGTHS)
    assert (cube.rio.crs.to_epsg(), cube.rio.transform()) == (32632, build_utm_transform(30))


@pytest.mark.filterwarnings("ignore:The Pickle codec")
def test_zarr_store_with_pickle_codec_is_rejected(tmp_path):
    group = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=2)
    group.create_array("band", shape=(4,), dtype=str, compressors={"id": "pickle"})
    with pytest.raises(bu.InputError, match="pickle"):
        bu.read_cube(tmp_path / "a.zarr")


@requires_data
def test_real_emit_lookup_tables_orthorectify_the_swath():
    path = DATA_DIRECTORY / "files/netcdf/EMIT_L2A_MASK_001_20220827T060753_9999999_999.nc"
    cube = bu.read_cube(path, variable="mask")
    orthorectified = bu.place(cube[..., 5], cube)
    assert (orthorectified.shape, orthorectified.count(), orthorectified[150, 170]) == (
        (318, 354),
        57130,
        pytest.approx(0.27182147),
    )
    with h5py.File(path) as file:
        latitude = bu.place(cube[..., 0].copy(data=file["location/lat"][()]), cube)
    assert np.abs(latitude - latitude["y"]).max() < 2 * 0.00054223
    assert bu.read_cube(path, variable="mask", mask=path)[..., 5].isnull().sum() == cube[..., 7].sum() == 21
    cube = bu.read_cube(DATA_DIRECTORY / "files/netcdf/fake_EMIT_L2A_with_good_wavelengths.nc")
    assert cube["good_band"].values.tolist() == [True, False]
    assert bu.place(cube[..., 0], cube).fillna(0).values.tolist() == [[0, 0, 0], [0, 30, 40], [0, 10, 20]]


@pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
@pytest.mark.parametrize(
    "names",
    [
        "B02 B04 B08 B8A B11",
        "b2 b3 b4 b10 b11",
        "blue red nir08 swir16 swir22",
        "rhos_443 rhos_665 rhos_865 rhos_1610 rhos_2200",
    ],
)
def test_zarr_band_variables_are_sorted(tmp_path, names):
    layers = {name: (("y", "x"), np.full((2, 3), index)) for index, name in enumerate(names.split())}
    xr.Dataset(dict(reversed(layers.items()))).to_zarr(tmp_path / "a.zarr")
    assert bu.read_cube(tmp_path / "a.zarr")[0, 0].values.tolist() == [0, 1, 2, 3, 4]


def write_plain_hdf5(path, values, centres, location):
    with h5py.File(path, "w") as file:
        file["scan/data"] = values
        if location == "variable":
            file["wavelength"] = centres
        else:
            file[location].attrs["Wavelengths"] = centres
    return path


@pytest.mark.parametrize("band_axis", range(3))
@pytest.mark.parametrize("location", ["variable", "/", "scan", "scan/data"])
def test_hdf5_band_axis_is_the_one_that_matches_the_wavelengths(tmp_path, band_axis, location):
    values = np.random.default_rng(0).random((3, 5, 4))
    cube = bu.read_cube(
        write_plain_hdf5(
            tmp_path / "a.h5", np.moveaxis(values, -1, band_axis), [400, 500, 600, 700], location
        )
    )
    np.testing.assert_array_equal(cube, values)
    assert cube["wavelength"].values.tolist() == [400, 500, 600, 700]


@pytest.mark.parametrize(("shape", "match_count"), [((4, 5, 4), 2), ((3, 5, 6), 0)])
@pytest.mark.parametrize("location", ["variable", "scan/data"])
def test_ambiguous_hdf5_band_axis_is_refused(tmp_path, shape, match_count, location):
    path = write_plain_hdf5(tmp_path / "a.h5", np.ones(shape), [400, 500, 600, 700], location)
    with pytest.raises(bu.InputError, match=f"{match_count} axes"):
        bu.read_cube(path)


@pytest.mark.parametrize(
    "attrs",
    [
        {"valid_range": np.int16([1, 10000])},
        {"valid_min": np.int16(1), "valid_max": np.int16(10000)},
        {"valid_range": [-0.0999, 0.9]},
    ],
)
def test_values_outside_the_valid_range_are_missing(tmp_path, attrs):
    attrs = attrs | {"scale_factor": 1e-4, "add_offset": -0.1}
    dataset = xr.Dataset({"cube": (("y", "x", "band"), np.int16([[[0, 1, 10000, 10001]]]), attrs)})
    dataset.to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    np.testing.assert_allclose(
        bu.read_cube(tmp_path / "a.nc")[0, 0], [np.nan, -0.0999, 0.9, np.nan], rtol=1e-6
    )


@pytest.mark.parametrize("false_easting", [None, 500, 500_000])
def test_kilometres_and_extended_grid_mapping_give_the_grid(tmp_path, false_easting):
    mapping = pyproj.CRS(UTM_CRS).to_cf()
    if false_easting is not None:
        del mapping["crs_wkt"]
        mapping["false_easting"] = false_easting
    coords = {
        name: (name, values / 1000, {"units": "km"})
        for name, values in (("x", X_COORDINATES), ("y", Y_COORDINATES))
    }
    variables = {
        "cube": (("y", "x", "band"), CUBE, {"grid_mapping": "crs: lat lon utm: x y"}),
        "crs": ((), 0, pyproj.CRS(4326).to_cf()),
        "utm": ((), 0, mapping),
    }
    xr.Dataset(variables, coords).to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    cube = bu.read_cube(tmp_path / "a.nc")
    assert cube.rio.crs.to_epsg() == 32632
    assert cube.rio.transform().almost_equals(build_utm_transform(30))


def test_bands_of_several_groups_are_not_mixed(tmp_path):
    groups = {
        date: xr.Dataset({name: (("y", "x"), np.full((2, 2), value)) for name in ("B2", "B3", "B4")})
        for value, date in enumerate(["may", "june"])
    }
    xr.DataTree.from_dict(groups).to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    with pytest.raises(bu.InputError, match="set variable to one of the groups"):
        bu.read_cube(tmp_path / "a.nc")
    assert bu.read_cube(tmp_path / "a.nc", variable="june")[0, 0].values.tolist() == [1, 1, 1]
