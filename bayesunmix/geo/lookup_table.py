"""The relation between the pixels of a swath and the cells of its geometric lookup table (GLT)."""

import numpy as np
import xarray as xr
from scipy.ndimage import distance_transform_edt

from bayesunmix.core.types import AnyArray
from bayesunmix.geo.georeference import place

INDEX_ATTRIBUTES = ("glt_y", "glt_x")
GRID_ATTRIBUTES = ("glt_crs", "glt_transform")


def has_lookup_table(layers: xr.DataArray) -> bool:
    """Return whether `layers` is a swath with a lookup table in its attributes."""
    return "glt_x" in layers.attrs


def encode_lookup_table(swath: xr.DataArray) -> xr.Dataset:
    """Return the lookup table of `swath` as a dataset that can be stored."""
    dims = "ortho_y", "ortho_x"
    max_index = max(swath.attrs[name].max() for name in INDEX_ATTRIBUTES)
    dtype = np.int16 if max_index <= np.iinfo(np.int16).max else np.int32
    variables = {name: (dims, swath.attrs[name].clip(0).astype(dtype)) for name in INDEX_ATTRIBUTES}
    attrs = {"glt_crs": swath.attrs["glt_crs"], "glt_transform": list(swath.attrs["glt_transform"])}
    return xr.Dataset(variables, attrs=attrs)


def attach_lookup_table(layers: xr.DataArray, table: xr.Dataset) -> xr.DataArray:
    """Return `layers` with the lookup table that `encode_lookup_table` returned."""
    indices = {name: table[name].values for name in INDEX_ATTRIBUTES}
    return layers.assign_attrs(indices | {name: table.attrs[name] for name in GRID_ATTRIBUTES})


def orthorectify_values(values: AnyArray, swath: xr.DataArray) -> xr.DataArray:
    """Return `values` (y, x) of `swath` as a georeferenced array (y, x, 1), with NaN outside the swath."""
    return place(xr.DataArray(values[..., None], dims=("y", "x", "band")), swath)


def build_pixel_index_grid(swath: xr.DataArray) -> xr.DataArray:
    """Return the georeferenced grid (y, x, 1) of each cell's flat pixel index in `swath`, or -1."""
    height, width = swath.shape[:2]
    pixel_indices = np.arange(height * width, dtype=float).reshape(height, width)
    grid = orthorectify_values(pixel_indices, swath)
    return grid.copy(data=np.nan_to_num(grid.values, nan=-1).astype(np.intp))


def reduce_cells_to_pixels(
    cell_values: AnyArray, index_grid: xr.DataArray, shape: tuple[int, ...], fills_gaps: bool
) -> AnyArray:
    """Return the maximum of `cell_values` (y, x) over the cells of each pixel of a swath of `shape`.

    A lookup table skips some pixels. They are NaN, or with `fills_gaps` take the nearest pixel's value.
    """
    cell_pixels = index_grid.values[..., 0]
    has_pixel = cell_pixels >= 0
    maxima = np.full(shape, -np.inf, np.float32)
    with np.errstate(invalid="ignore"):  # NaN propagates
        np.maximum.at(maxima.reshape(-1), cell_pixels[has_pixel], cell_values[has_pixel])
    is_skipped = np.isneginf(maxima)
    if fills_gaps and not is_skipped.all():
        nearest_indices = distance_transform_edt(is_skipped, return_distances=False, return_indices=True)
        return np.asarray(maxima[tuple(nearest_indices)])
    return np.where(is_skipped, np.nan, maxima)
