"""Tables with coordinate columns: an image with one pixel per row, or the labelled pixels of a library."""

import numpy as np
import xarray as xr
from pyproj import Transformer

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import IndexArray, Matrix, Vector
from bayesunmix.geo.georeference import assign_georeference, build_grid_transform, get_transform
from bayesunmix.inputs.bands import MIN_BAND_COUNT
from bayesunmix.io.crs import WGS84, parse_raster_crs
from bayesunmix.io.labelled_spectra import LabelledSpectra
from bayesunmix.io.tabular.band_axis import find_axis_columns
from bayesunmix.io.tabular.columns import (
    CoordinateKind,
    find_class_column,
    find_coordinate_columns,
    parse_class_labels,
)
from bayesunmix.io.tabular.csv_table import CSVTable
from bayesunmix.io.tabular.headings import CLASS_COLUMN_NAMES, SAMPLE_COLUMN_NAMES

MIN_GRID_OCCUPANCY = 0.05  # proportion of cells; scattered points also fit a grid if it is fine enough
MAX_GRID_DEVIATION = 0.1  # of a coordinate from its cell centre, in steps
MAX_GRID_AXIS_LENGTH = 2**31


def _fit_uniform_axis(coordinates: Vector) -> tuple[IndexArray, float] | None:
    """Return the cell index of each coordinate and the step, or None if no uniform axis fits them."""
    centres, centre_indices = np.unique(coordinates, return_inverse=True)
    if len(centres) < 2 or np.isnan(centres[-1]):
        return None
    gaps = np.diff(centres)
    approximate_step = np.median(gaps[gaps < 1.5 * gaps.min()])  # larger gaps span missing cells
    cell_indices = np.r_[0, np.cumsum(np.round(gaps / approximate_step))]
    step = np.ptp(centres) / cell_indices[-1]
    deviation = np.abs(centres - centres[0] - step * cell_indices).max()
    if deviation < MAX_GRID_DEVIATION * step and cell_indices[-1] < MAX_GRID_AXIS_LENGTH:
        return cell_indices[centre_indices].astype(int), float(step)
    return None


def build_table_cube(labelled_spectra: LabelledSpectra, keys: CSVTable | None) -> xr.DataArray:
    """Return a cube (y, x, band) if the coordinates in `keys` form a grid, and (pixel, band) otherwise."""
    spectra, sample_names, band_coords = labelled_spectra
    sample_coords = {"pixel": sample_names} if sample_names else {}
    samples = xr.DataArray(spectra, band_coords | sample_coords, ("pixel", "band"))
    if keys is None or not (indices_by_kind := find_coordinate_columns(keys)):
        return samples
    kind = next(iter(indices_by_kind))
    x, y = keys.parse_columns(indices_by_kind[kind]).T
    samples = samples.assign_coords(x=("pixel", x), y=("pixel", y))
    x_axis = _fit_uniform_axis(x)
    y_axis = _fit_uniform_axis(y)
    if x_axis is None or y_axis is None:
        return samples
    columns, x_step = x_axis
    rows, y_step = y_axis
    height = int(rows.max()) + 1
    width = int(columns.max()) + 1
    has_duplicate_cells = len(np.unique(rows * width + columns)) < len(spectra)
    if has_duplicate_cells or len(spectra) < MIN_GRID_OCCUPANCY * height * width:
        return samples
    are_pixel_indices = kind is CoordinateKind.PIXEL_INDEX or (
        x_step == y_step == 1 and {x.min(), y.min()} <= {0, 1}
    )
    if not are_pixel_indices:
        rows = height - 1 - rows  # north up
    values = np.full((height, width, spectra.shape[1]), np.nan)
    values[rows, columns] = spectra
    cube = xr.DataArray(values, band_coords, ("y", "x", "band"))
    if are_pixel_indices:
        return cube
    crs = parse_raster_crs(WGS84) if kind is CoordinateKind.GEOGRAPHIC else None
    return assign_georeference(cube, crs, build_grid_transform(x.min(), y.max(), x_step, -y_step))


def _convert_to_pixel_indices(x: Vector, y: Vector, kind: CoordinateKind, cube: xr.DataArray) -> Matrix:
    """Return the row and column in `cube` of each point, as (point, 2)."""
    transform = None if kind is CoordinateKind.PIXEL_INDEX else get_transform(cube)
    if transform is not None:
        if kind is CoordinateKind.GEOGRAPHIC and cube.rio.crs:
            x, y = Transformer.from_crs(WGS84, cube.rio.crs, always_xy=True).transform(x, y)
        columns, rows = np.floor(~transform @ (x, y))
        return np.column_stack([rows, columns])
    if kind is CoordinateKind.GEOGRAPHIC:
        raise InputError(
            "the table has longitudes and latitudes, but the cube is not georeferenced; "
            "expected the columns 'row' and 'column'"
        )
    # The indices refer to the whole file, of which the cube may be a window.
    return np.column_stack([y, x]) - np.asarray(cube.attrs.get("origin", (0, 0)))


def parse_labelled_pixels(
    table: CSVTable, cube: xr.DataArray, class_column: str | None
) -> dict[str, Matrix] | None:
    """Return each class's rows and columns (pixel, 2), or None if the table has spectra or no coordinates."""
    indices_by_kind = find_coordinate_columns(table)
    if not indices_by_kind or find_axis_columns(table):
        return None
    numeric_indices = [
        index for index in table.column_indices if any(table.get_column(index)) and table.is_numeric(index)
    ]
    if len(numeric_indices) - 2 * len(indices_by_kind) >= MIN_BAND_COUNT:
        return None
    label_index = find_class_column(table, class_column, (*CLASS_COLUMN_NAMES, *SAMPLE_COLUMN_NAMES))
    if label_index is None:
        raise InputError("the table of pixels has no class column; add a column 'class', or set class_column")
    kind = CoordinateKind.PIXEL_INDEX
    if kind not in indices_by_kind:
        kind = next(iter(indices_by_kind))
    x, y = table.parse_complete_columns(indices_by_kind[kind], "a coordinate").T
    pixels = _convert_to_pixel_indices(x, y, kind, cube)
    labels = np.array(parse_class_labels(table, label_index))
    return {name: pixels[labels == name] for name in dict.fromkeys(labels.tolist())}
