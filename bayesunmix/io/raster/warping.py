"""Resampling of an auxiliary raster, such as a mask, to the grid of a cube."""

import numpy as np
import xarray as xr
from rasterio.warp import Resampling, reproject

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import AnyArray
from bayesunmix.geo.georeference import get_transform
from bayesunmix.geo.lookup_table import (
    build_pixel_index_grid,
    has_lookup_table,
    orthorectify_values,
    reduce_cells_to_pixels,
)

PLACEHOLDER_CRS = "EPSG:3857"  # GDAL requires a CRS; any will do if both grids have the same


def resample_to_cube_grid(
    values: AnyArray, source: xr.DataArray, cube: xr.DataArray, method: Resampling
) -> AnyArray:
    """Resample `values` (y, x) from the grid of `source` to that of `cube`, with NaN outside their extent.

    A swath is related to a georeferenced grid by its lookup table. Otherwise, if either has no transform,
    the shapes must be equal. A missing CRS is assumed to equal the other.
    """
    source_transform = get_transform(source)
    cube_transform = get_transform(cube)
    shape = cube.shape[:-1]
    if source_transform is not None and has_lookup_table(cube):
        index_grid = build_pixel_index_grid(cube)
        cell_values = resample_to_cube_grid(values, source, index_grid, method)
        return reduce_cells_to_pixels(cell_values, index_grid, shape, fills_gaps=method == Resampling.max)
    if cube_transform is not None and has_lookup_table(source):
        orthorectified = orthorectify_values(values, source)
        return resample_to_cube_grid(orthorectified.values[..., 0], orthorectified, cube, method)
    if source_transform is None or cube_transform is None:
        if values.shape != shape:
            raise InputError(f"the raster has shape {values.shape}; expected the cube's shape {shape}")
        return values
    if source_transform == cube_transform and source.rio.crs == cube.rio.crs and values.shape == shape:
        return values
    source_crs = source.rio.crs or cube.rio.crs or PLACEHOLDER_CRS
    resampled = np.full(shape, np.nan, np.float32)
    reproject(
        values.astype(np.float32),
        resampled,
        src_transform=source_transform,
        src_crs=source_crs,
        dst_transform=cube_transform,
        dst_crs=cube.rio.crs or source_crs,
        src_nodata=np.nan,
        dst_nodata=np.nan,
        resampling=method,
    )
    if np.isnan(resampled).all():
        raise InputError("the raster does not overlap the cube; check that both are of the same scene")
    return resampled
