"""Cubes from variables with named axes and CF attributes, in a file or in memory."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import xarray as xr

from bayesunmix.core.errors import InputError
from bayesunmix.core.names import format_names
from bayesunmix.inputs.band_variables import VectorsByName, collect_band_vectors, read_band_coordinates
from bayesunmix.inputs.cube import append_notes
from bayesunmix.io.containers.dataset_axes import check_single_date, find_band_dim, sort_spatial_dims
from bayesunmix.io.containers.dataset_bands import MIN_BAND_VARIABLE_COUNT, find_band_variables
from bayesunmix.io.containers.dataset_contents import DatasetContents
from bayesunmix.io.containers.dataset_georeference import georeference_dataset_cube
from bayesunmix.io.containers.stored_values import BandGroup, concatenate_band_groups, read_cf_decoding
from bayesunmix.io.containers.variable_names import (
    CUBE_VARIABLE_NAMES,
    ShapesByName,
    get_base_name,
    select_array_name,
)

IMAGE_DIMS = (("y", "x"), ("lat", "lon"), ("latitude", "longitude"))
MASK_VARIABLE_NAMES = ("mask", "scl", "qa_pixel")
# The arrays of the EMIT granules that accompany the reflectance, and what to do with each.
EMIT_ANCILLARY_REMEDIES = {
    "mask": "pass the RFL granule as the cube, and this one as mask",
    "reflectance_uncertainty": "pass the RFL granule as the cube",
    "obs": "pass the RFL granule as the cube",
}


def collect_vectors(contents: DatasetContents, name: str) -> VectorsByName:
    """Return the vectors that may describe the bands of the variable `name`, preferring its own group."""
    variables = contents.sort_by_proximity(name).variables
    shape = variables[name].shape
    # Another group may have a vector of the same name for another array.
    paths = sorted(variables, key=lambda path: variables[path].size not in shape)
    return collect_band_vectors(
        ((get_base_name(path), variables[path]) for path in paths), contents.collect_attrs(name)
    )


def _assign_metadata(
    cube: xr.DataArray, contents: DatasetContents, name: str, group: BandGroup
) -> xr.DataArray:
    """Return `cube` with the acquisition time, and the georeference or sample names, of variable `name`."""
    attrs = contents.collect_attrs(name)
    if "flight_line" in attrs and "time_coverage_start" in attrs:  # an EMIT granule
        cube = cube.assign_attrs(acquired=str(attrs["time_coverage_start"]))
    if cube.ndim == 3:
        return georeference_dataset_cube(cube, contents, name, group.pixel_dims)
    sample_names = contents.find_variable(group.pixel_dims, len(cube))
    if sample_names is None:
        return cube
    return cube.assign_coords(pixel=list(map(str, sample_names.values)))


def open_layers(contents: DatasetContents, names: Sequence[str], band_coords: dict[str, Any]) -> xr.DataArray:
    """Open a cube that has one 2-D variable per band."""
    layers = [contents.variables[name] for name in names]
    for layer in layers:
        check_single_date(layer)
    groups = [
        BandGroup(layer, sort_spatial_dims(layer.dims), None, read_cf_decoding(layer)) for layer in layers
    ]
    cube = concatenate_band_groups(contents.path, groups).assign_coords(band_coords)
    return _assign_metadata(cube, contents, names[0], groups[0])


def _open_variable(contents: DatasetContents, name: str) -> xr.DataArray:
    """Open a cube that is one variable."""
    source = contents.variables[name]
    check_single_date(source)
    vectors = collect_vectors(contents, name)
    band_dim = find_band_dim(source, vectors)
    pixel_dims = sort_spatial_dims(dim for dim in source.dims if dim != band_dim)
    group = BandGroup(source, pixel_dims, band_dim, read_cf_decoding(source))
    cube = concatenate_band_groups(contents.path, [group])
    cube = cube.assign_coords(read_band_coordinates(vectors, band_dim, group.band_count))
    return _assign_metadata(cube, contents, name, group)


def _get_numeric_shapes(contents: DatasetContents) -> ShapesByName:
    return {name: array.shape for name, array in contents.variables.items() if array.dtype.kind in "iufb"}


def _check_not_emit_ancillary(contents: DatasetContents, name: str) -> None:
    attrs = contents.collect_attrs(name)
    is_emit = "flight_line" in attrs or "downtrack" in contents.variables[name].dims
    if is_emit and name in EMIT_ANCILLARY_REMEDIES:
        raise InputError(
            f"this EMIT granule holds {name!r}, and no reflectance; {EMIT_ANCILLARY_REMEDIES[name]}"
        )


def _check_not_images(contents: DatasetContents, shapes: ShapesByName) -> None:
    """Raise `InputError` if the only matrices are several images, none of which is a table of spectra."""
    names = [name for name, shape in shapes.items() if len(shape) > 1]
    if len(names) > 1 and all(contents.variables[name].dims in IMAGE_DIMS for name in names):
        raise InputError(
            f"fewer than {MIN_BAND_VARIABLE_COUNT} of the variables {format_names(names)} are recognised "
            "as bands; name them such as B04, red or rhos_665, or pass read_cube the result of "
            "Dataset.to_dataarray()"
        )


def open_cf_cube(contents: DatasetContents, variable: str | None) -> xr.DataArray:
    """Open the array or the group of bands `variable`, or by default the only or the conventional one."""
    if variable is not None and variable.strip("/") in contents.attrs_by_group:
        prefix = f"{variable.strip('/')}/".lstrip("/")
        variables = {
            name: array
            for name, array in contents.variables.items()
            if name.startswith(prefix) or array.ndim < 2
        }
        return open_cf_cube(replace(contents, variables=variables), None)
    shapes = _get_numeric_shapes(contents)
    if variable is not None:
        return _open_variable(contents, select_array_name(shapes, variable, (), (3, 2)))
    if "mask" in shapes and "reflectance" not in shapes:  # its granule has a second 3-D array
        _check_not_emit_ancillary(contents, "mask")
    # The number of axes besides time, so that a time series of bands is reported as one.
    ndims = {name: len(shape) - ("time" in contents.variables[name].dims) for name, shape in shapes.items()}
    if 3 not in ndims.values():
        names, band_coords, notes = find_band_variables(
            contents, [name for name, ndim in ndims.items() if ndim == 2]
        )
        if names:
            return append_notes(open_layers(contents, names, band_coords), *notes)
        _check_not_images(contents, shapes)
    all_ndims = set(map(len, shapes.values()))
    if 4 in all_ndims and 3 not in all_ndims:
        raise InputError(
            "there are 4-D arrays, such as a time series, and no 3-D array; "
            "save a single date, or select one with xarray"
        )
    name = select_array_name(shapes, None, CUBE_VARIABLE_NAMES, (3, 2))
    _check_not_emit_ancillary(contents, name)
    return _open_variable(contents, name)


def open_cf_mask(contents: DatasetContents) -> xr.DataArray:
    """Open a mask or a label raster (y, x, band). A 2-D array is an image with one band."""
    shapes = _get_numeric_shapes(contents)
    has_named_image = any(
        len(shape) == 2 and get_base_name(name).lower() in MASK_VARIABLE_NAMES
        for name, shape in shapes.items()
    )
    if not has_named_image and any(len(shape) == 3 for shape in shapes.values()):
        return _open_variable(contents, select_array_name(shapes, None, ("mask", *CUBE_VARIABLE_NAMES), (3,)))
    name = select_array_name(shapes, None, MASK_VARIABLE_NAMES, (2,))
    return open_layers(contents, [name], {"band_name": ("band", [name])})
