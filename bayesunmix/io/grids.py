"""The output grid of a spatial interpolation, and the mask that selects its cells."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import xarray as xr
from rasterio.features import geometry_mask, is_valid_geom
from rasterio.transform import Affine
from rasterio.warp import Resampling, transform_geom

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import BoolArray, FloatArray, Matrix
from bayesunmix.geo.coordinates import parse_crs
from bayesunmix.geo.georeference import assign_georeference, get_transform
from bayesunmix.io.files import wrap_read_errors
from bayesunmix.io.raster.reader import open_raster
from bayesunmix.io.raster.warping import resample_to_cube_grid

MAX_GRID_CELL_COUNT = 25_000_000
MIN_DEFAULT_GRID_LENGTH = 200  # cells along the longer side, if no resolution is given
RESOLUTION_MULTIPLIERS = (0.5, 1, 2, 2.5, 5)  # a default resolution is one of these times a power of 10
MIN_RESOLUTION = 1e-30
MAX_RESOLUTION = 1e30
GEOJSON_SUFFIXES = (".geojson", ".json")


@dataclass(frozen=True)
class InterpolationGrid:
    """A regular grid of at most `MAX_GRID_CELL_COUNT` cells."""

    shape: tuple[int, int]  # (y, x)
    transform: Affine
    crs: pyproj.CRS | None

    def __post_init__(self) -> None:
        height, width = self.shape
        if height * width > MAX_GRID_CELL_COUNT:
            raise InputError(
                f"the grid of {height:,} by {width:,} cells exceeds the limit of {MAX_GRID_CELL_COUNT:,}; "
                "set a coarser resolution, in the units of the coordinates"
            )

    def compute_cell_centres(self) -> FloatArray:
        """Return the x and y of each cell centre, as (row, column, 2)."""
        rows, columns = np.indices(self.shape) + 0.5
        return np.stack(self.transform @ (columns, rows), axis=-1)

    def build_template(self) -> xr.DataArray:
        """Return a georeferenced array (y, x, 1) of zeros, without allocating it."""
        zeros = xr.DataArray(np.broadcast_to(0, (*self.shape, 1)), dims=("y", "x", "band"))
        return assign_georeference(zeros, self.crs, self.transform)

    def unstack_points(self, result: xr.Dataset, cell_mask: BoolArray) -> xr.Dataset:
        """Replace the dimension `point`, the cells in `cell_mask`, by (y, x). Other cells are NaN."""
        gridded = result.drop_dims("point")
        for name, variable in result.data_vars.items():
            if "point" in variable.dims:
                variable = variable.transpose("point", ...)
                values = np.full((*self.shape, *variable.shape[1:]), np.nan, np.float32)
                values[cell_mask] = variable.values
                gridded[name] = ("y", "x", *variable.dims[1:]), values
        return gridded.assign_coords(self.build_template().coords)


def reproject_coordinates(
    coordinates: FloatArray, source_crs: pyproj.CRS | None, target_crs: pyproj.CRS | None
) -> FloatArray:
    """Reproject `coordinates` (..., 2), with NaN on failure. An unknown CRS is assumed to equal the other."""
    if source_crs is None or target_crs is None or source_crs == target_crs:
        return coordinates
    transformer = pyproj.Transformer.from_crs(source_crs, target_crs, always_xy=True)
    reprojected = np.stack(transformer.transform(coordinates[..., 0], coordinates[..., 1]), axis=-1)
    return np.where(np.isfinite(reprojected), reprojected, np.nan)


def wrap_longitudes(coordinates: FloatArray, crs: pyproj.CRS | None, central_longitude: float) -> FloatArray:
    """Return `coordinates` (..., 2) within 180 degrees of `central_longitude`, if `crs` is geographic."""
    if crs is None or not crs.is_geographic:
        return coordinates
    return coordinates - np.round((coordinates[..., :1] - central_longitude) / 360) * [360, 0]


def _compute_default_resolution(coordinates: Matrix) -> float:
    max_resolution = (np.ptp(coordinates, axis=0).max() or 1) / MIN_DEFAULT_GRID_LENGTH
    magnitude = 10 ** np.floor(np.log10(max_resolution))
    candidates = [multiplier * magnitude for multiplier in RESOLUTION_MULTIPLIERS]
    return float(max(candidate for candidate in candidates if candidate <= max_resolution))


def build_bounding_grid(
    coordinates: Matrix, crs: pyproj.CRS | None, resolution: float | None
) -> InterpolationGrid:
    """Return square cells that cover `coordinates` (sample, 2), with edges at multiples of `resolution`."""
    is_complete = np.isfinite(coordinates).all(axis=1)
    if not is_complete.any():
        raise InputError(f"none of the {len(coordinates)} samples has both coordinates; check the columns")
    coordinates = coordinates[is_complete]
    if crs and crs.is_geographic:  # the samples may span the antimeridian
        candidates = [
            coordinates,
            wrap_longitudes(coordinates, crs, 0),
            wrap_longitudes(coordinates, crs, 180),
        ]
        coordinates = min(candidates, key=lambda candidate: round(np.ptp(candidate[:, 0]), 6))
    if resolution is None:
        resolution = _compute_default_resolution(coordinates)
    if not MIN_RESOLUTION < resolution < MAX_RESOLUTION:
        raise InputError(f"resolution is {resolution:g}; expected a finite cell size above zero")
    left, bottom = np.floor(coordinates.min(axis=0) / resolution)
    right, top = np.floor(coordinates.max(axis=0) / resolution) + 1
    transform = Affine(resolution, 0, left * resolution, 0, -resolution, top * resolution)
    return InterpolationGrid((int(top - bottom), int(right - left)), transform, crs)


def _open_georeferenced_raster(path: Path) -> tuple[xr.DataArray, Affine]:
    raster = open_raster(path)
    transform = get_transform(raster)
    if transform is None:
        raise InputError("the raster has no geotransform; expected a georeferenced raster")
    return raster, transform


def read_raster_grid(source: Path, default_crs: pyproj.CRS | None) -> InterpolationGrid:
    """Return the grid of the raster `source`."""
    with wrap_read_errors(source) as path:
        raster, transform = _open_georeferenced_raster(path)
        crs = parse_crs(raster.rio.crs) or default_crs
        return InterpolationGrid((raster.sizes["y"], raster.sizes["x"]), transform, crs)


def _read_geojson_polygons(path: Path) -> tuple[list[Any], pyproj.CRS | None]:
    """Return the valid polygons and multipolygons of a GeoJSON file, and their CRS."""
    document = json.loads(path.read_text(encoding="utf-8-sig"))
    try:
        geometries = [item.get("geometry", item) for item in document.get("features", [document])]
        polygons = [
            geometry
            for geometry in geometries
            if geometry and "Polygon" in geometry["type"] and is_valid_geom(geometry)
        ]
        # GeoJSON is in longitude and latitude, unless it names a CRS, which the 2008 specification allowed.
        crs = parse_crs(document["crs"]["properties"]["name"] if document.get("crs") else "OGC:CRS84")
    except AttributeError, KeyError, TypeError:
        polygons = []
    if not polygons:
        raise InputError("the file has no GeoJSON polygon; expected a Polygon or MultiPolygon, or a raster")
    return polygons, crs


def _rasterize_polygon_mask(path: Path, grid: InterpolationGrid) -> BoolArray:
    polygons, polygon_crs = _read_geojson_polygons(path)
    if grid.crs:
        try:
            polygons = transform_geom(polygon_crs, grid.crs, polygons)
        except Exception:  # rasterio's classes for GDAL errors are private
            raise InputError(
                f"the polygons cannot be reprojected to {grid.crs.name}; "
                "expected longitude and latitude (EPSG:4326)"
            ) from None
    cell_mask = np.zeros(grid.shape, bool)
    x_offsets = (-360, 0, 360) if grid.crs and grid.crs.is_geographic else (0,)
    for x_offset in x_offsets:
        transform = Affine.translation(x_offset, 0) @ grid.transform
        cell_mask |= geometry_mask(polygons, grid.shape, transform, invert=True)
    return cell_mask


def _resample_raster_mask(path: Path, grid: InterpolationGrid) -> BoolArray:
    raster, _ = _open_georeferenced_raster(path)
    values = raster.isel(band=0).values
    try:
        resampled = resample_to_cube_grid(values, raster, grid.build_template(), Resampling.nearest)
    except InputError:  # the raster does not overlap the grid
        return np.zeros(grid.shape, bool)
    return np.asarray(np.nan_to_num(resampled) != 0)


def read_grid_mask(source: Path, grid: InterpolationGrid) -> BoolArray:
    """Return True at cells whose centre is in a GeoJSON polygon, or where a raster is not 0 or nodata."""
    with wrap_read_errors(source) as path:
        if path.suffix.lower() in GEOJSON_SUFFIXES:
            cell_mask = _rasterize_polygon_mask(path, grid)
        else:
            cell_mask = _resample_raster_mask(path, grid)
        if not cell_mask.any():
            raise InputError(
                f"the mask keeps no cell of the {cell_mask.size:,} in the grid; "
                "check that it covers the samples, and set their --crs"
            )
    return cell_mask
