"""Cubes from xarray objects, such as those of odc-stac, stackstac, rioxarray and `emit_xarray`."""

from collections.abc import Hashable

import xarray as xr

from bayesunmix.core.errors import InputError
from bayesunmix.inputs.cube import CubeLike, append_notes, as_cube
from bayesunmix.io.containers.data_arrays import open_data_array, remove_applied_packing
from bayesunmix.io.containers.dataset_axes import (
    find_named_band_dim,
)
from bayesunmix.io.containers.dataset_contents import DatasetContents
from bayesunmix.io.containers.datasets import check_no_resolution, open_contents_cube
from bayesunmix.io.mask_codes import find_mask_kind

type XarrayCube = xr.DataArray | xr.Dataset | xr.DataTree


def _open_groups(
    source: xr.Dataset | xr.DataTree, variable: str | None, resolution: float | None
) -> xr.DataArray:
    contents = DatasetContents.from_groups(
        source.to_dict() if isinstance(source, xr.DataTree) else {"/": source}
    )
    notes: dict[str, None] = {}
    for name, array in contents.variables.items():
        contents.variables[name], array_notes = remove_applied_packing(array)
        notes |= dict.fromkeys(array_notes)
    cube = append_notes(open_contents_cube(contents, variable, resolution), *notes)
    time = contents.variables.get("time")
    return cube.assign_coords(time=time) if time is not None and time.ndim == 0 else cube


def find_quality_layer(source: XarrayCube) -> xr.DataArray:
    """Return the variable or the band of `source` whose name is that of a quality band, such as scl."""
    layers: dict[Hashable, xr.DataArray] = {}
    if isinstance(source, xr.DataArray):
        band_dim = find_named_band_dim(source.dims)
        if band_dim in source.coords:
            layers = {
                label: source.isel({band_dim: index}) for index, label in enumerate(source[band_dim].values)
            }
    else:
        layers = dict(source.data_vars)
    for name, layer in layers.items():
        if find_mask_kind(str(name)):
            return layer.rename(str(name))
    raise InputError(
        "mask is 'auto', but the cube has no layer such as scl or qa_pixel; "
        "load one with the bands, or pass an array as mask"
    )


def is_loaded(source: XarrayCube) -> bool:
    """Return whether all values of `source` are in memory, and none in a file or a Dask graph."""
    if isinstance(source, xr.DataTree):
        return all(is_loaded(node.to_dataset()) for node in source.subtree)
    arrays = [source] if isinstance(source, xr.DataArray) else source.data_vars.values()
    return all(array.variable._in_memory for array in arrays)  # xarray has no public equivalent


def open_xarray_cube(
    source: XarrayCube, variable: str | None = None, resolution: float | None = None
) -> xr.DataArray:
    """Return `source` as a cube (y, x, band) or (pixel, band), as if it were read from a file.

    `source` is neither modified nor loaded. A cube from `read_cube` is returned as it is.
    """
    if not isinstance(source, xr.DataArray):
        cube = _open_groups(source, variable, resolution)
    elif variable is not None:
        raise InputError(f"variable is {variable!r}, but a DataArray has no named arrays; omit variable")
    else:
        check_no_resolution(resolution)
        cube = open_data_array(source)
    # source.attrs["offset"] declares that no offset remains to be applied.
    if "offset" in source.attrs and "offset" not in cube.attrs:
        return cube.assign_attrs(offset=0.0)
    return cube


def convert_to_cube(cube: CubeLike | XarrayCube) -> xr.DataArray:
    """Return any cube in memory as (y, x, band) or (pixel, band), with the values that `unmix` reads."""
    return as_cube(
        open_xarray_cube(cube) if isinstance(cube, xr.DataArray | xr.Dataset | xr.DataTree) else cube
    )
