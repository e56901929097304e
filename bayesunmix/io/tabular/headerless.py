"""The layout of a table that has only numbers, expressed as the header that it lacks."""

from dataclasses import replace

import numpy as np

from bayesunmix.core.types import Matrix, Vector
from bayesunmix.inputs.bands import MIN_BAND_COUNT, are_band_numbers
from bayesunmix.inputs.sensors import are_sensor_centres
from bayesunmix.io.tabular.band_axis import find_axis_period, is_band_axis
from bayesunmix.io.tabular.csv_table import CSVTable
from bayesunmix.io.tabular.orientation import build_orientation_error

AXIS_HEADING = "X-Axis"  # names an axis without implying its units
SPECTRA_VISTA_HEADER = ["Wavelength (nm)", "Reference", "Target", "Reflectance (%)"]
# The leading columns of a map or a series in long format, by their count.
KEY_HEADINGS = {0: [], 1: ["sample"], 2: ["x", "y"], 3: ["x", "y", "z"]}
MIN_CORNER_GAP_STEPS = 3  # between a placeholder of 0 and the first band centre


def _is_long_format(values: Matrix) -> bool:
    """Return whether the last column but one repeats an axis, along which the earlier ones are constant."""
    if values.shape[1] - 2 not in KEY_HEADINGS:
        return False
    band_count = find_axis_period(values[:, -2])
    return band_count is not None and bool(np.all(values[:band_count, :-2] == values[0, :-2]))


def _is_plot_export(table: CSVTable) -> bool:
    """Return whether the only columns, x and y, are the axes of a plotted spectrum and not positions."""
    if [name.lower() for name in table.header] != ["x", "y"]:
        return False
    return _starts_with_axis(table.parse_columns([0, 1]).T)


def _has_corner_placeholder(values: Matrix) -> bool:
    """Return whether the first cell is a 0 or NaN that belongs neither to the first row nor column."""

    def is_detached_axis(centres: Vector, spectra: Matrix) -> bool:
        if not is_band_axis(centres, spectra):
            return False
        return bool(abs(centres[0]) > MIN_CORNER_GAP_STEPS * np.median(np.abs(np.diff(centres))))

    corner = values[0, 0]
    if not (corner == 0 or np.isnan(corner)) or values.shape[1] == 2:
        return False
    body = values[1:, 1:]
    return is_detached_axis(values[0, 1:], body) or is_detached_axis(values[1:, 0], body.T)


def _starts_with_axis(values: Matrix) -> bool:
    """Return whether the first row is a band axis. Its empty cells are ignored here, and reported later."""
    is_filled = ~np.isnan(values[0])
    return is_band_axis(values[0, is_filled], values[1:, is_filled])


def _is_column_numbering(row: Vector) -> bool:
    """Return whether `row` counts the columns from 0 or 1, as the default header of a DataFrame does."""
    return len(row) >= MIN_BAND_COUNT and row[0] in (0, 1) and bool(np.all(np.diff(row) == 1))


def _find_axis_column(values: Matrix) -> int | None:
    """Return the first column if it is an axis, or the second if the first only numbers the rows."""
    if not _starts_with_axis(values.T):
        return None
    is_numbered = values.shape[1] > 2 and are_band_numbers(values[:, 0])
    return 1 if is_numbered and _starts_with_axis(values.T[1:]) else 0


def complete_header(table: CSVTable, spectra_in: str | None) -> tuple[CSVTable, str | None]:
    """Return the table with the header that its layout implies if it lacks one, and its orientation if known.

    The names of the columns of values are empty, unless the first row holds the band centres.
    Raises `InputError` if both the first row and the first column could be the band axis.
    """
    if _is_plot_export(table):
        return replace(table, header=[AXIS_HEADING, table.header[1]]), spectra_in
    if not table.is_headerless:
        return table, spectra_in
    column_count = len(table.header)
    data = table.insert_header([""] * column_count)
    if column_count == len(SPECTRA_VISTA_HEADER) and any("Spectra Vista" in line for line in table.preamble):
        return replace(data, header=SPECTRA_VISTA_HEADER), "columns"
    values = data.parse_columns(list(data.column_indices))
    if spectra_in is None and _is_long_format(values):
        return replace(data, header=[*KEY_HEADINGS[column_count - 2], AXIS_HEADING, "value"]), None
    if _has_corner_placeholder(values):
        return replace(table, header=["", *table.header[1:]]), spectra_in
    if _is_column_numbering(values[0]):
        return table, spectra_in
    has_axis_row = spectra_in != "columns" and (_starts_with_axis(values) or are_sensor_centres(values[0]))
    axis_index = None if spectra_in == "rows" else _find_axis_column(values)
    if has_axis_row and axis_index is not None:
        raise build_orientation_error("both the first row and the first column may be band centres")
    if has_axis_row:
        return table, "rows"
    if axis_index is None:
        return data, spectra_in
    header = [*["index"] * axis_index, AXIS_HEADING, *data.header[axis_index + 1 :]]
    return replace(data, header=header), "columns"
