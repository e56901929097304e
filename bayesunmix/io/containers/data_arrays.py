"""Cubes from a DataArray, whose other coordinates and attributes are retained."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import AnyArray
from bayesunmix.geo.georeference import get_transform
from bayesunmix.inputs.band_variables import (
    BAND_VECTOR_NAMES,
    collect_band_vectors,
    parse_band_labels,
    read_array_band_coordinates,
)
from bayesunmix.inputs.bands import SPECTRAL_AXES, get_good_band_mask
from bayesunmix.inputs.cube import append_notes, as_cube
from bayesunmix.io.containers.dataset_axes import (
    check_single_date,
    find_band_dim,
    find_named_band_dim,
    sort_spatial_dims,
)
from bayesunmix.io.containers.dataset_contents import DatasetContents, drop_single_date
from bayesunmix.io.containers.dataset_georeference import georeference_dataset_cube
from bayesunmix.io.containers.stored_values import (
    DECODING_ATTRIBUTES,
    BandGroup,
    ValueDecoding,
    concatenate_band_groups,
    read_cf_decoding,
)
from bayesunmix.io.value_scaling import record_scaling

STANDARD_DIMS = (("y", "x", "band"), ("pixel", "band"))
PACKING_ATTRIBUTES = ("scale_factor", "add_offset", "scales", "offsets")
# The attributes that would be wrong for the cube that is returned.
CONSUMED_ATTRIBUTES = {
    *DECODING_ATTRIBUTES,
    *PACKING_ATTRIBUTES,
    *BAND_VECTOR_NAMES,
    "scale",
    "offset",
    "long_name",
    "grid_mapping",
    "crs",
    "transform",
    "spec",
}
# Floats under this magnitude are not integers that were packed with a scale under its inverse.
MAX_UNPACKED_MAGNITUDE = 10
PACKING_SAMPLE_LENGTH = 64  # along each axis


def _is_standard_cube(array: xr.DataArray) -> bool:
    """Return whether `array` is as `read_cube` returns it."""
    lacks_transform = "spatial_ref" in array.coords and array.ndim == 3 and get_transform(array) is None
    return (
        array.dims in STANDARD_DIMS
        and "good_band" in array.coords
        and array.attrs.keys().isdisjoint(DECODING_ATTRIBUTES)
        and not lacks_transform
    )


def remove_applied_packing[T: (xr.DataArray, xr.Variable)](array: T) -> tuple[T, list[str]]:
    """Return `array` without packing attributes that arithmetic has retained, and a note if it had any."""
    scale = np.asarray(array.attrs.get("scales", array.attrs.get("scale_factor", 1)), float).max()
    if array.dtype.kind != "f" or scale * MAX_UNPACKED_MAGNITUDE > 1:
        return array, []
    strides = {
        dim: slice(None, None, length // PACKING_SAMPLE_LENGTH + 1) for dim, length in array.sizes.items()
    }
    sample = array.isel(strides).values
    sample = sample[np.isfinite(sample) & (sample % 1 != 0)]
    if sample.size == 0 or np.median(np.abs(sample)) > MAX_UNPACKED_MAGNITUDE:
        return array, []
    unpacked = array.copy(deep=False)
    unpacked.attrs = {name: value for name, value in array.attrs.items() if name not in PACKING_ATTRIBUTES}
    return unpacked, [
        f"The values are already scaled, so their scale_factor of {scale:g} and offset are not applied."
    ]


def _select_band_attribute(array: xr.DataArray, band_dim: Hashable, name: str) -> AnyArray | None:
    """Return the values for the current bands of an attribute that rioxarray has read for all of a file's."""
    if np.ndim(array.attrs.get(name, 0)) != 1:
        return None
    values = np.asarray(array.attrs[name])
    if band_dim in array.coords:
        numbers = array[band_dim].values
        if numbers.dtype.kind in "iu" and np.all((numbers >= 1) & (numbers <= len(values))):
            return values[numbers - 1]
    if len(values) == array.sizes[band_dim]:
        return values
    if name == "long_name":
        return None
    raise InputError(
        f"the attribute {name!r} has {len(values)} values, but there are {array.sizes[band_dim]} bands; "
        "correct or delete it"
    )


def _read_array_decoding(array: xr.DataArray, band_dim: Hashable) -> ValueDecoding:
    decoding = read_cf_decoding(array.variable)
    scales = _select_band_attribute(array, band_dim, "scales")
    offsets = _select_band_attribute(array, band_dim, "offsets")
    return replace(
        decoding,
        gain=decoding.gain if scales is None else scales,
        shift=decoding.shift if offsets is None else offsets,
    )


def _read_band_coordinates(array: xr.DataArray, band_dim: Hashable) -> dict[str, Any]:
    """Return the band coordinates, from the band descriptions of a raster if there are no others."""
    band_coords = read_array_band_coordinates(array, band_dim)
    descriptions = _select_band_attribute(array, band_dim, "long_name")
    if descriptions is None or band_coords.keys() != {"good_band"}:
        return band_coords
    label_coords = parse_band_labels([str(description or "") for description in descriptions])
    is_good = band_coords["good_band"][1] & get_good_band_mask(
        xr.DataArray(descriptions, label_coords, "band")
    )
    return label_coords | {"good_band": ("band", is_good)}


def _find_array_band_dim(array: xr.DataArray) -> Hashable:
    """Return the band dimension. The last axis of a table is the default, whatever its name."""
    vectors = collect_band_vectors(array.coords.variables.items(), array.attrs)
    if array.ndim == 2 and vectors.keys().isdisjoint(BAND_VECTOR_NAMES):
        return find_named_band_dim(array.dims) or array.dims[-1]
    band_dim = find_band_dim(array.variable, vectors)
    if array.ndim == 3 and band_dim == "time" != array.dims[-1]:  # a last axis of dates is a temporal profile
        check_single_date(array.variable)
    return band_dim


def _is_obsolete_coordinate(coordinate: xr.DataArray, cube: xr.DataArray, band_dim: Hashable) -> bool:
    """Return whether `cube` has the same information in its own coordinates, or could not store it."""
    if coordinate.name == "epsg":
        return "spatial_ref" in cube.coords
    if coordinate.name == "fwhm" and "wavenumber" in cube.coords:
        return False
    if coordinate.name in BAND_VECTOR_NAMES:
        return not cube.coords.keys().isdisjoint(SPECTRAL_AXES)
    is_object = coordinate.dtype.kind == "O"  # such as stackstac's sets and dicts
    return is_object and coordinate.name != "band" and coordinate.dims in ((), (band_dim,))


def _copy_other_coordinates(array: xr.DataArray, cube: xr.DataArray, dims: list[Hashable]) -> xr.DataArray:
    """Return `cube` with the coordinates of `array` that it lacks. `dims` are in the order of `cube`."""
    new_dims = dict(zip(dims, cube.dims, strict=True))
    coords = {}
    for name, coordinate in array.coords.items():
        if _is_obsolete_coordinate(coordinate, cube, dims[-1]):
            continue
        new_name = new_dims[name] if name in dims[:-1] else name
        variable = xr.Variable([new_dims[dim] for dim in coordinate.dims], coordinate.data, coordinate.attrs)
        if new_name not in cube.coords:
            coords[new_name] = variable
        elif name in dims[:-1] and np.allclose(variable, cube[new_name], rtol=1e-12, atol=0):
            coords[new_name] = variable  # without rounding errors, so that the maps align with `array`
    cube = cube.assign_coords(coords)
    index = array.indexes.get(dims[0])
    if cube.ndim == 2 and isinstance(index, pd.MultiIndex):  # so that the maps can be unstacked
        return cube.assign_coords(xr.Coordinates.from_pandas_multiindex(index, "pixel"))
    return cube


def open_data_array(array: xr.DataArray) -> xr.DataArray:
    """Return `array` as a decoded, georeferenced cube (y, x, band) or (pixel, band)."""
    if _is_standard_cube(array):
        return array
    if array.ndim > 3:
        array = drop_single_date(array)
    if array.ndim > 3:
        check_single_date(array.variable)
    if array.ndim not in (2, 3):
        array = as_cube(array)  # a single spectrum, or an error
    array, notes = remove_applied_packing(array)
    band_dim = _find_array_band_dim(array)
    pixel_dims = sort_spatial_dims(dim for dim in array.dims if dim != band_dim)
    new_dims = STANDARD_DIMS[0] if array.ndim == 3 else STANDARD_DIMS[1]
    group = BandGroup(array.variable, pixel_dims, band_dim, _read_array_decoding(array, band_dim))
    if group.needs_decoding:
        cube = concatenate_band_groups(None, [group])
    else:  # the values are not copied, and stay in their own container, such as a Dask array
        cube = xr.DataArray(xr.Variable(new_dims, array.variable.transpose(*pixel_dims, band_dim)))
        cube.attrs = {}
        cube = record_scaling(cube, *group.compute_scaling())
    cube = cube.assign_coords(_read_band_coordinates(array, band_dim))
    cube.attrs |= {name: value for name, value in array.attrs.items() if name not in CONSUMED_ATTRIBUTES}
    cube = append_notes(cube, *notes)
    if cube.ndim == 3 and not {"row", "column"} <= array.coords.keys() - set(array.dims):
        variables = {str(name): variable for name, variable in array.coords.variables.items()}
        contents = DatasetContents(variables | {"array": array.variable}, {})
        cube = georeference_dataset_cube(cube, contents, "array", pixel_dims)
    return _copy_other_coordinates(array, cube, [*pixel_dims, band_dim])
