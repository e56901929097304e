"""The CRS and the transform or geometry lookup table (GLT) of a cube with named axes."""

import re
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pyproj
import rasterio
import xarray as xr
from rasterio.transform import Affine

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import Vector
from bayesunmix.geo.georeference import (
    assign_georeference,
    assign_lookup_table,
    build_grid_transform,
    find_uniform_step,
)
from bayesunmix.inputs.cube import append_notes
from bayesunmix.io.containers.dataset_contents import DatasetContents
from bayesunmix.io.crs import WGS84, parse_raster_crs

CRS_ATTRIBUTES = ("crs_wkt", "spatial_ref", "crs", "proj:code", "proj:epsg", "proj:wkt2")
AFFINE_ATTRIBUTES = ("transform", "proj:transform")  # in the order of `Affine`, unlike `GeoTransform`
METRES_PER_UNIT = {r"km|kilomet(er|re)s?": 1e3, r"m|met(er|re)s?": 1.0}
EARTH_CIRCUMFERENCE_METRES = 4.0075e7
TRANSFORM_TOLERANCE_PIXELS = 0.01


def _get_metres_per_unit(coordinate: xr.Variable | None) -> float | None:
    units = "" if coordinate is None else str(coordinate.attrs.get("units", "")).strip().lower()
    return next((factor for pattern, factor in METRES_PER_UNIT.items() if re.fullmatch(pattern, units)), None)


def _find_grid_mapping(contents: DatasetContents, attribute: str, x_dim: Hashable) -> xr.Variable | None:
    """Return the grid mapping. `attribute` is its name, or a list such as "utm: x y wgs: lat lon"."""
    mappings = re.findall(r"(\S+):\s*((?:[^\s:]+(?:\s+|$))*)", attribute)
    names = [name for name, coordinates in mappings if str(x_dim) in coordinates.split()]
    return contents.find_variable([*names, attribute, "spatial_ref", "crs"])


def _parse_crs_attributes(attrs: dict[str, Any], metres_per_unit: float) -> rasterio.CRS | None:
    definition = next((attrs[name] for name in CRS_ATTRIBUTES if attrs.get(name)), None)
    if definition:
        return parse_raster_crs(str(definition))
    if "grid_mapping_name" not in attrs:
        return None
    # CF gives the false origin in the units of the coordinates, but some writers always give metres.
    origin = {
        name: attrs[name] * metres_per_unit for name in ("false_easting", "false_northing") if name in attrs
    }
    if all(abs(value) < EARTH_CIRCUMFERENCE_METRES for value in origin.values()):
        attrs = attrs | origin
    try:
        return parse_raster_crs(pyproj.CRS.from_cf(attrs).to_wkt())
    except (pyproj.exceptions.CRSError, KeyError) as error:
        raise InputError(
            f"the CF grid mapping {attrs['grid_mapping_name']!r} is incomplete ({error}); "
            "add the missing attributes"
        ) from None


def _read_crs(
    contents: DatasetContents, attrs: dict[str, Any], mapping_attrs: dict[str, Any], x: xr.Variable | None
) -> rasterio.CRS | None:
    """Return the CRS of the grid mapping, of the attributes, or of stackstac's coordinate `epsg`."""
    metres_per_unit = _get_metres_per_unit(x) or 1.0
    crs = _parse_crs_attributes(mapping_attrs, metres_per_unit) or _parse_crs_attributes(
        attrs, metres_per_unit
    )
    code = contents.find_variable(["epsg"])
    if crs is None and code is not None and code.ndim == 0:
        return parse_raster_crs(f"EPSG:{code.values}")
    return crs


def _georeference_swath(
    cube: xr.DataArray, contents: DatasetContents, attrs: dict[str, Any], crs: rasterio.CRS | None
) -> xr.DataArray:
    """Attach the GLT of an EMIT swath, or a note that says why there is none."""
    glt_y = contents.find_variable(["glt_y"])
    glt_x = contents.find_variable(["glt_x"])
    if glt_y is None or glt_x is None or crs is None or "geotransform" not in attrs:
        return append_notes(
            cube, "The swath has no geometry lookup table, so the maps are in sensor geometry."
        )
    rows = np.nan_to_num(glt_y.values).astype(np.int32)
    columns = np.nan_to_num(glt_x.values).astype(np.int32)
    swath = assign_lookup_table(
        cube, rows, columns, crs, Affine.from_gdal(*map(float, attrs["geotransform"]))
    )
    # `emit_xarray` stores the indices as coordinates, so they remain valid in a slice of the swath.
    row_indices = contents.find_variable(["downtrack"], cube.shape[0])
    column_indices = contents.find_variable(["crosstrack"], cube.shape[1])
    if contents.path is None and row_indices is not None and column_indices is not None:
        return swath.assign_coords(row=("y", row_indices.values), column=("x", column_indices.values))
    if rows.max() > cube.shape[0] or columns.max() > cube.shape[1]:
        return append_notes(
            cube, "The geometry lookup table indexes a larger swath, so the maps are not georeferenced."
        )
    return swath


def _parse_affine(value: Any) -> Affine | None:
    coefficients = np.ravel(tuple(value) if isinstance(value, Affine) else value)
    if coefficients.dtype.kind not in "iuf" or len(coefficients) not in (6, 9):
        return None
    transform = Affine(*map(float, coefficients[:6]))
    return None if transform.is_degenerate else transform


def _parse_transform_attributes(attrs: dict[str, Any]) -> Affine | None:
    coefficients = str(attrs.get("GeoTransform", "")).split()
    if len(coefficients) == 6:
        return Affine.from_gdal(*map(float, coefficients))
    return next(filter(None, (_parse_affine(attrs.get(name)) for name in AFFINE_ATTRIBUTES)), None)


def _matches_coordinates(transform: Affine, x: Vector, y: Vector) -> bool:
    """Return whether `transform` maps the pixel centres to `x` and `y`."""
    columns, _ = ~transform @ (x, np.full_like(x, y[0]))
    _, rows = ~transform @ (np.full_like(y, x[0]), y)
    return all(
        np.allclose(indices, np.arange(len(indices)) + 0.5, rtol=0, atol=TRANSFORM_TOLERANCE_PIXELS)
        for indices in (columns, rows)
    )


def _find_stackstac_grid(
    contents: DatasetContents, attrs: dict[str, Any], x: Vector, y: Vector
) -> Affine | None:
    """Return the transform of the grid that stackstac loaded, or None if the cube is not from stackstac.

    rioxarray deletes the attribute `transform`, but not `spec`. If both are lost, the grid is assumed to have
    stackstac's default bounds, which are multiples of the pixel size.
    """
    grid = _parse_affine(getattr(attrs.get("spec"), "transform", attrs.get("transform")))
    is_stack = contents.path is None or contents.find_variable(["id"]) is not None
    if grid is None and is_stack and contents.find_variable(["epsg"]) is not None:
        x_step = find_uniform_step(x)
        y_step = find_uniform_step(y)
        return Affine.scale(x_step, y_step) if x_step and y_step else None
    return grid


def _are_corners(indices: Vector) -> bool:
    """Return whether the fractional pixel `indices` are corners, or means of blocks of corners."""
    stride = abs(find_uniform_step(indices) or 1)
    blocks = (indices - (stride - 1) / 2) / stride
    return any(
        np.allclose(values, np.round(values), rtol=0, atol=TRANSFORM_TOLERANCE_PIXELS / stride)
        for values in (indices, blocks)
    )


def _shift_corners_to_centres(grid: Affine, x: Vector, y: Vector) -> tuple[Vector, Vector]:
    """Return the pixel centres. By default, the coordinates of stackstac are top-left corners."""
    if _are_corners((x - grid.c) / grid.a) and _are_corners((y - grid.f) / grid.e):
        return x + grid.a / 2, y + grid.e / 2
    return x, y


def _convert_to_crs_units(coordinate: xr.Variable, crs: rasterio.CRS | None) -> Vector:
    """Return `coordinate` in the units of a projected `crs`. Without a CRS, km become metres."""
    values = coordinate.values.astype(float)
    metres_per_unit = _get_metres_per_unit(coordinate)
    if metres_per_unit is None or (crs is not None and not crs.is_projected):
        return values
    return values * (metres_per_unit / (1 if crs is None else float(crs.linear_units_factor[1])))


def _georeference_grid(
    cube: xr.DataArray, crs: rasterio.CRS | None, transform: Affine | None, x: Vector, y: Vector
) -> xr.DataArray:
    """Return `cube` on the grid of the centres `x` and `y`. A declared `transform` may predate a slice."""
    if transform and _matches_coordinates(transform, x, y):
        return assign_georeference(cube, crs, transform)
    x_step = transform.a if transform and len(x) == 1 else find_uniform_step(x)
    y_step = transform.e if transform and len(y) == 1 else find_uniform_step(y)
    if x_step is None or y_step is None:
        if crs is None and min(len(x), len(y)) == 1:
            return cube
        return append_notes(
            cube, "The cube's coordinates are not uniformly spaced, so the maps are not georeferenced."
        )
    if crs is None and x_step == y_step == 1:  # the coordinates are pixel indices
        return cube
    return assign_georeference(cube, crs, build_grid_transform(x[0], y[0], x_step, y_step))


def georeference_dataset_cube(
    cube: xr.DataArray, contents: DatasetContents, name: str, dims: Sequence[Hashable]
) -> xr.DataArray:
    """Return `cube` (y, x, band) with the georeference of the variable `name`, whose `dims` are y and x."""
    contents = contents.sort_by_proximity(name)
    attrs = contents.collect_attrs(name)
    mapping_name = attrs.get("grid_mapping", contents.variables[name].encoding.get("grid_mapping", ""))
    grid_mapping = _find_grid_mapping(contents, str(mapping_name), dims[1])
    mapping_attrs = {} if grid_mapping is None else grid_mapping.attrs
    y_variable = contents.find_variable([dims[0]], cube.shape[0])
    x_variable = contents.find_variable([dims[1]], cube.shape[1])
    crs = _read_crs(contents, attrs, mapping_attrs, x_variable)
    if "downtrack" in dims:
        return _georeference_swath(cube, contents, attrs | mapping_attrs, crs)
    transform = _parse_transform_attributes(attrs | mapping_attrs)
    if x_variable is None or y_variable is None or (transform and not transform.is_rectilinear):
        if transform is None and crs is not None:
            return append_notes(
                cube, "The cube has a CRS but no coordinates, so the maps are not georeferenced."
            )
        return assign_georeference(cube, crs, transform) if transform else cube
    if cube.size == 0 or not {x_variable.dtype.kind, y_variable.dtype.kind} <= set("iuf"):
        return cube
    if crs is None and str(dims[0]).lower() in ("lat", "latitude"):
        crs = parse_raster_crs(WGS84)
    x = _convert_to_crs_units(x_variable, crs)
    y = _convert_to_crs_units(y_variable, crs)
    grid = _find_stackstac_grid(contents, attrs, x, y)
    if grid is not None and grid.is_rectilinear:
        x, y = _shift_corners_to_centres(grid, x, y)
    return _georeference_grid(cube, crs, transform, x, y)
