"""Lookup of a table's class, sample and coordinate columns by their conventional names."""

import re
from dataclasses import replace
from enum import Enum

from bayesunmix.core.errors import InputError
from bayesunmix.inputs.bands import WAVELENGTH_COLUMN_PATTERN
from bayesunmix.io.tabular.cells import unescape_formula
from bayesunmix.io.tabular.csv_table import CSVTable
from bayesunmix.io.tabular.headings import CLASS_COLUMN_NAMES, normalize_column_name

MAX_LISTED_COLUMN_COUNT = 12  # in an error message
UNITS_SUFFIX_PATTERN = re.compile(r"\s*[(\[][^()\[\]]*[)\]]$")


def find_column(table: CSVTable, names: tuple[str, ...]) -> int | None:
    """Return the index of the first of the normalized `names` that is in the header."""
    header = list(map(normalize_column_name, table.header))
    return next((header.index(name) for name in names if name in header), None)


def find_class_column(
    table: CSVTable, class_column: str | None, default_names: tuple[str, ...] = CLASS_COLUMN_NAMES
) -> int | None:
    """Return the index of `class_column`, which must exist, or without it the first of `default_names`."""
    if class_column is None:
        return find_column(table, default_names)
    index = find_column(table, (normalize_column_name(class_column),))
    if index is None:
        choices = [name for name in table.header if not WAVELENGTH_COLUMN_PATTERN.fullmatch(name)]
        raise InputError(
            f"the table has no column {class_column!r}; "
            f"set class_column to one of {', '.join(choices[:MAX_LISTED_COLUMN_COUNT])}"
        )
    return index


def parse_text_column(table: CSVTable, index: int) -> list[str]:
    """Return the cells of column `index` without spreadsheet escapes."""
    return list(map(unescape_formula, table.get_column(index)))


def parse_class_labels(table: CSVTable, index: int) -> list[str]:
    """Return the class labels in column `index`. Raises `InputError` if one is empty."""
    labels = parse_text_column(table, index)
    if "" in labels:
        raise InputError(
            f"line {table.line_numbers[labels.index('')]}, column {table.header[index]!r} is empty; "
            "expected a class name"
        )
    return labels


class CoordinateKind(Enum):
    """The accepted names of the x and y columns for each kind of coordinate, in order of preference."""

    PROJECTED = ("x", "easting", "map_x", "xcoord"), ("y", "northing", "map_y", "ycoord")
    GEOGRAPHIC = ("lon", "long", "longitude"), ("lat", "latitude")
    PIXEL_INDEX = ("col", "column"), ("row", "line")


def find_coordinate_columns(table: CSVTable) -> dict[CoordinateKind, list[int]]:
    """Return the indices of the x and y columns for each kind of coordinate that the table has."""
    table = replace(table, header=[UNITS_SUFFIX_PATTERN.sub("", name) for name in table.header])
    indices_by_kind = {}
    for kind in CoordinateKind:
        x_index, y_index = (find_column(table, names) for names in kind.value)
        if x_index is None or y_index is None:
            continue
        if table.is_numeric(x_index) and table.is_numeric(y_index):
            indices_by_kind[kind] = [x_index, y_index]
    return indices_by_kind


def get_coordinate_indices(table: CSVTable) -> set[int]:
    """Return the indices of all of the table's coordinate columns."""
    return {index for indices in find_coordinate_columns(table).values() for index in indices}
