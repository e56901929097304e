"""The ground area of the pixels of a map."""

from collections.abc import Callable

import numpy as np
import pyproj
import xarray as xr
from scipy.interpolate import RectBivariateSpline

from bayesunmix.core.types import FloatArray, IndexArray, Matrix
from bayesunmix.geo.coordinates import parse_crs
from bayesunmix.geo.georeference import get_transform
from bayesunmix.geo.lookup_table import build_pixel_index_grid, has_lookup_table

type AreaFunction = Callable[[IndexArray, IndexArray], Matrix]  # rows and columns to areas (row, column)
type MapPoints = tuple[FloatArray, ...]  # x and y

NODES_PER_AXIS = 200  # of the interpolation grid; the area varies slowly between nodes
# Within this relative tolerance the nominal pixel area is used, as is customary for UTM and national grids.
NOMINAL_AREA_TOLERANCE = 0.01


def _compute_parallelogram_areas(
    crs: pyproj.CRS, origin: MapPoints, first: MapPoints, second: MapPoints
) -> FloatArray:
    """Return the ellipsoidal areas, in m², spanned by the edges from `origin` to `first` and to `second`."""
    geographic_crs = pyproj.crs.GeographicCRS(datum=crs.datum)
    transformer = pyproj.Transformer.from_crs(crs, geographic_crs, always_xy=True)
    ellipsoid = crs.get_geod()
    assert ellipsoid is not None  # every projected or geographic CRS has one
    origin_degrees = transformer.transform(origin[0], origin[1])
    first_azimuth, _, width = ellipsoid.inv(*origin_degrees, *transformer.transform(first[0], first[1]))
    second_azimuth, _, height = ellipsoid.inv(*origin_degrees, *transformer.transform(second[0], second[1]))
    return np.asarray(width * height * np.abs(np.sin(np.radians(first_azimuth - second_azimuth))))


def compute_cell_areas(index_grid: xr.DataArray) -> Matrix:
    """Return the area in m² (y, x) of each cell of a swath's lookup table."""
    height, width = index_grid.shape[:2]
    area = compute_pixel_areas(index_grid)
    return (
        area(np.arange(height), np.arange(width)) if callable(area) else np.full((height, width), area, float)
    )


def _build_swath_area_function(swath: xr.DataArray) -> AreaFunction:
    """Return a function for the area of each pixel of `swath`, which is the sum of those of its cells."""
    index_grid = build_pixel_index_grid(swath)
    cell_pixels = index_grid.values[..., 0]
    has_pixel = cell_pixels >= 0
    height, width = swath.shape[:2]
    areas = np.bincount(cell_pixels[has_pixel], compute_cell_areas(index_grid)[has_pixel], height * width)
    return lambda rows, columns: areas.reshape(height, width)[np.ix_(rows, columns)]


def compute_pixel_areas(layers: xr.DataArray) -> float | AreaFunction | None:
    """Return the pixel area in m², or None if `layers` is not georeferenced.

    The area is a function of rows and columns if it varies, as in a swath, in geographic coordinates or in
    Web Mercator.
    """
    if has_lookup_table(layers):
        return _build_swath_area_function(layers)
    transform = get_transform(layers) if "y" in layers.dims else None
    if transform is None:
        return None
    crs = parse_crs(layers.rio.crs)
    if crs is None or not (crs.is_projected or crs.is_geographic):
        return None
    nodes = [np.linspace(0, max(layers.sizes[dim] - 1, 1), NODES_PER_AXIS) for dim in ("y", "x")]
    rows, columns = np.meshgrid(*nodes, indexing="ij")
    # The edges are 0.1 pixels long, so the parallelogram covers 1 / 100 of a pixel.
    areas = 100 * _compute_parallelogram_areas(
        crs,
        origin=transform @ (columns + 0.5, rows + 0.5),
        first=transform @ (columns + 0.6, rows + 0.5),
        second=transform @ (columns + 0.5, rows + 0.6),
    )
    nominal_area = abs(transform.determinant) * crs.axis_info[0].unit_conversion_factor ** 2
    areas[~np.isfinite(areas)] = nominal_area  # the corners of a world map may be outside the projection
    if crs.is_projected and np.allclose(areas, nominal_area, rtol=NOMINAL_AREA_TOLERANCE, atol=0):
        return float(nominal_area)
    return RectBivariateSpline(*nodes, areas, kx=1, ky=1)
