"""Georeferencing of cubes and maps, by an affine transform or by a geometric lookup table (GLT)."""

from collections.abc import Sequence

import numpy as np
import rasterio.crs
import rioxarray  # noqa: F401  (registers the `rio` accessor)
import xarray as xr
from numpy.typing import ArrayLike, NDArray
from rasterio.transform import Affine

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import IndexArray
from bayesunmix.geo.coordinates import CRSLike


def _assign_index_coordinates(cube: xr.DataArray) -> xr.DataArray:
    """Add the coordinates `row` and `column`, which keep the original indices when the cube is cropped."""
    return cube.assign_coords(row=("y", np.arange(cube.sizes["y"])), column=("x", np.arange(cube.sizes["x"])))


def assign_georeference(cube: xr.DataArray, crs: CRSLike | None, transform: Affine) -> xr.DataArray:
    """Return `cube` with a CRS, an affine transform, and the coordinates of its pixel centres."""
    if transform.is_identity and not crs:
        return cube
    if transform.b == transform.d == 0:
        cube = cube.assign_coords(
            x=transform.c + (np.arange(cube.sizes["x"]) + 0.5) * transform.a,
            y=transform.f + (np.arange(cube.sizes["y"]) + 0.5) * transform.e,
        )
    else:  # a rotated grid has no one-dimensional x and y coordinates
        cube = _assign_index_coordinates(cube)
    if crs:
        cube.rio.write_crs(crs, inplace=True)
    cube.rio.write_transform(transform, inplace=True)
    return cube


def get_transform(layers: xr.DataArray) -> Affine | None:
    """Return the affine transform of a cube or map, adjusted for any slicing, or None if it has none.

    rioxarray's recalculation from the coordinates would introduce rounding errors.
    """
    if "spatial_ref" not in layers.coords or "GeoTransform" not in layers["spatial_ref"].attrs:
        return None
    stored_transform = Affine.from_gdal(*map(float, layers["spatial_ref"].attrs["GeoTransform"].split()))
    if "row" in layers.coords:
        columns = layers["column"].values
        rows = layers["row"].values
    elif "x" in layers.coords and "y" in layers.coords and stored_transform.is_rectilinear:
        columns = (layers["x"].values - stored_transform.c) / stored_transform.a - 0.5
        rows = (layers["y"].values - stored_transform.f) / stored_transform.e - 0.5
    else:
        return stored_transform
    origin = np.round([columns[0], rows[0]], 3)
    strides = np.round([np.diff(axis).mean() if len(axis) > 1 else 1 for axis in (columns, rows)], 6)
    return stored_transform @ Affine.translation(*(origin + (1 - strides) / 2)) @ Affine.scale(*strides)


def find_uniform_step(centres: NDArray[np.floating]) -> float | None:
    """Return the spacing of `centres`, or None if they deviate from a uniform axis by a tenth of it."""
    step = (centres[-1] - centres[0]) / max(len(centres) - 1, 1)
    deviations = np.abs(centres - centres[0] - step * np.arange(len(centres)))
    return float(step) if deviations.max() < 0.1 * abs(step) else None


def build_grid_transform(x: float, y: float, pixel_width: float, pixel_height: float) -> Affine:
    """Return the transform of an unrotated grid whose first pixel is centred on (x, y)."""
    return Affine(pixel_width, 0, x - pixel_width / 2, 0, pixel_height, y - pixel_height / 2)


def assign_lookup_table(
    cube: xr.DataArray, rows: ArrayLike, columns: ArrayLike, crs: rasterio.crs.CRS, transform: Affine
) -> xr.DataArray:
    """Return the swath `cube` with a geometric lookup table in its attributes.

    `rows` and `columns` (y, x) give the 1-based swath pixel of each cell of the grid that `crs` and
    `transform` define. A value below 1 marks a cell without a pixel.
    """
    return _assign_index_coordinates(cube).assign_attrs(
        glt_y=rows, glt_x=columns, glt_crs=crs.to_wkt(), glt_transform=transform.to_gdal()
    )


def _resolve_lookup_table(cube: xr.DataArray, coordinate: str, attribute: str) -> IndexArray:
    """Convert one axis of the lookup table to indices into the possibly cropped `cube`, or -1."""
    table = cube.attrs[attribute]
    return cube[coordinate].to_index().get_indexer(table.ravel() - 1).reshape(table.shape)


def place(layers: xr.DataArray, cube: xr.DataArray) -> xr.DataArray:
    """Orthorectify maps of an EMIT swath with the geometric lookup table of their cube.

    Parameters
    ----------
    layers : xarray.DataArray
        Maps (y, x, ...) in the geometry of `cube`, such as `result["maps"]["abundance_mean"]`.
    cube : xarray.DataArray
        The cube that was unmixed, as `read_cube` returns it.

    Returns
    -------
    xarray.DataArray
        The maps (y, x, ...) on the georeferenced grid, with NaN outside the swath. If `cube` has no lookup
        table, `layers` is returned unchanged.
    """
    if "glt_x" not in cube.attrs:
        return layers
    layers = layers.transpose("y", "x", ...)
    rows = _resolve_lookup_table(cube, "row", "glt_y")
    columns = _resolve_lookup_table(cube, "column", "glt_x")
    values = layers.values[rows, columns].astype(np.result_type(layers.dtype, np.float32), copy=False)
    values[(rows < 0) | (columns < 0)] = np.nan
    non_spatial_coords = {
        name: coordinate.variable
        for name, coordinate in layers.coords.items()
        if {"y", "x"}.isdisjoint(coordinate.dims)
    }
    orthorectified = xr.DataArray(values, coords=non_spatial_coords, dims=layers.dims, name=layers.name)
    transform = Affine.from_gdal(*cube.attrs["glt_transform"])
    return assign_georeference(orthorectified, cube.attrs["glt_crs"], transform)


def crop_cube(cube: xr.DataArray, window: Sequence[int]) -> tuple[xr.DataArray, tuple[slice, slice]]:
    """Crop `cube` to `window` (first row, first column, height, width), and also return the two slices."""
    bounds = np.ravel(window)
    is_well_formed = cube.ndim == 3 and bounds.shape == (4,) and bounds.dtype.kind in "iu"
    if not is_well_formed or np.any(bounds < [0, 0, 1, 1]) or np.any(bounds[:2] >= cube.shape[:2]):
        raise InputError(
            f"the window {window} is not in a cube of shape {cube.shape}; "
            "expected four integers: first row, first column, height and width"
        )
    top, left, height, width = bounds
    slices = slice(top, top + height), slice(left, left + width)
    cube = cube[slices].assign_attrs(origin=bounds[:2].tolist())
    transform = get_transform(cube)
    if transform is not None:
        cube = assign_georeference(cube, cube.rio.crs, transform)
    return cube, slices
