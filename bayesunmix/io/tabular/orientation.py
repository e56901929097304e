"""Whether a table has one spectrum per row or per column, from its headings and its candidate axes."""

import re
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import Vector
from bayesunmix.inputs.bands import MIN_BAND_COUNT, are_band_numbers, find_axis_units, parse_numbered_columns
from bayesunmix.inputs.sensors import parse_band_key, parse_common_name
from bayesunmix.io.tabular.band_axis import (
    MIN_TYPICAL_CENTRE,
    MIN_UNIFORM_AXIS_LENGTH,
    find_axis_columns,
    is_band_axis,
)
from bayesunmix.io.tabular.columns import find_column
from bayesunmix.io.tabular.csv_table import CSVTable
from bayesunmix.io.tabular.headings import (
    CLASS_COLUMN_NAMES,
    SERIES_COLUMN_PATTERN,
    is_identifier_heading,
    is_label_heading,
    normalize_column_name,
)
from bayesunmix.io.tabular.options import format_option

BAND_PREFIX_PATTERN = re.compile(r"(x|r|b|band|wl|wvl|ref\w*|rrs|rho\w*)?[ _.]*")  # as in X450 or rhos_665
MIN_WAVELENGTH_NM = 170  # air absorbs shorter wavelengths
MIN_DENSE_AXIS_LENGTH = 100  # of a spectrum with a step of 1 nm


class _Evidence(IntEnum):
    """How strongly a row or column of labels indicates bands."""

    NONE = 0
    NUMBERING = 1  # 0, 1, 2, or numbers with an unknown prefix
    BAND_NAMES = 2
    CENTRES = 3


class Orientation(NamedTuple):
    """The direction of a table's spectra."""

    spectra_in: str  # "rows" or "columns"
    axis_indices: tuple[int, ...] = ()  # the columns that label the bands, if the spectra are in columns
    is_assumed: bool = False  # nothing in the table indicates either direction


def build_orientation_error(cause: str) -> InputError:
    """Return the error for a table whose orientation is ambiguous because of `cause`."""
    return InputError(f"{cause}; set {format_option('spectra_in')} to rows or columns")


def _rate_labels(labels: list[str]) -> _Evidence:
    _, numbers, prefix, units = parse_numbered_columns(labels)
    is_numbered = len(numbers) >= MIN_BAND_COUNT
    has_centres = is_numbered and not are_band_numbers(np.sort(numbers), units or prefix)
    if has_centres and (units or BAND_PREFIX_PATTERN.fullmatch(prefix)):
        return _Evidence.CENTRES
    band_names = {label for label in labels if parse_band_key(label) or parse_common_name(label)}
    if len(band_names) >= max(MIN_BAND_COUNT, len(labels) / 3):
        return _Evidence.BAND_NAMES
    return _Evidence.NUMBERING if has_centres or (is_numbered and not prefix) else _Evidence.NONE


def _find_unnamed_axes(table: CSVTable) -> dict[int, Vector]:
    """Return the values of each numeric column that could be a band axis, by index."""
    indices = list(filter(table.is_numeric, table.column_indices))
    columns = table.parse_columns(indices).T
    axes = {}
    for position, (index, values) in enumerate(zip(indices, columns, strict=True)):
        is_label_column = index == 0 and (not table.header[0] or is_identifier_heading(table.header[0]))
        ordered_values = np.sort(values) if is_label_column else values
        if is_band_axis(ordered_values, columns, excluded_index=position):
            axes[index] = values
    return axes


def _orient_by_named_axis(table: CSVTable, axis_indices: list[int], header_evidence: _Evidence) -> str:
    """Return the orientation of a table in which the columns `axis_indices` have the name of an axis."""
    if find_column(table, CLASS_COLUMN_NAMES) is not None:
        return "rows"
    name = table.header[axis_indices[0]]
    column_evidence = max(_rate_labels(table.get_column(index)) for index in axis_indices)
    is_numeric_axis = any(map(table.is_numeric, axis_indices))
    if header_evidence < _Evidence.CENTRES:
        return "columns" if is_numeric_axis or column_evidence >= header_evidence else "rows"
    if any(not table.is_numeric(index) for index in table.column_indices if index not in axis_indices):
        return "rows"  # another column names the spectra
    _, numbers, _, units = parse_numbered_columns(table.header)
    if column_evidence is _Evidence.CENTRES:
        if numbers.min() < MIN_TYPICAL_CENTRE or len(numbers) < len(table.rows):
            return "columns"
    elif column_evidence < _Evidence.BAND_NAMES and (units or not is_numeric_axis or find_axis_units(name)):
        return "rows"
    raise build_orientation_error(f"both the header and column {name!r} may identify the bands")


def _orient_by_text_column(table: CSVTable, header_evidence: _Evidence) -> Orientation:
    """Return the orientation of a table whose first column is text."""
    corner = table.header[0]
    column_evidence = _rate_labels(table.get_column(0))
    if column_evidence < _Evidence.BAND_NAMES or header_evidence >= column_evidence:
        is_assumed = header_evidence is _Evidence.NONE and not any(map(is_label_heading, table.header))
        return Orientation("rows", is_assumed=is_assumed)
    if not is_identifier_heading(corner):
        return Orientation("columns", (0,))
    if header_evidence < _Evidence.BAND_NAMES:
        raise build_orientation_error(f"column {corner!r} has names of bands, such as {table.rows[0][0]!r}")
    return Orientation("rows")


def _are_consecutive(numbers: Vector) -> bool:
    return bool(np.all(numbers % 1 == 0) and np.median(np.diff(np.sort(numbers))) == 1)


def _is_first_column_the_axis(table: CSVTable, values: Vector, header_evidence: _Evidence) -> bool | None:
    """Return whether the first column, whose `values` could be band centres, is the axis. None is unknown."""
    corner = table.header[0]
    is_typical = bool(values.max() >= MIN_TYPICAL_CENTRE)
    are_integers = bool(np.all(values % 1 == 0))
    is_consecutive = _are_consecutive(values)
    is_long = len(values) >= MIN_UNIFORM_AXIS_LENGTH
    if header_evidence is _Evidence.CENTRES:
        _, numbers, *_ = parse_numbered_columns(table.header)
        may_be_spectrum = values.min() >= MIN_WAVELENGTH_NM and len(values) > max(
            len(numbers), MIN_DENSE_AXIS_LENGTH
        )
        if is_consecutive and not may_be_spectrum and not _are_consecutive(numbers):
            return False  # serial numbers of samples
        is_column_longer = len(values) > len(numbers)
        if is_typical != (numbers.max() >= MIN_TYPICAL_CENTRE):
            return is_typical if is_typical == is_column_longer or not is_typical else None
        return None
    if header_evidence is _Evidence.BAND_NAMES:
        return False if are_integers and (is_consecutive or not corner) else None
    if not corner or find_axis_units(table.get_heading(0)):
        return True
    if is_identifier_heading(corner):
        are_serial_numbers = (
            is_consecutive and values.min() < MIN_WAVELENGTH_NM and len(values) < MIN_DENSE_AXIS_LENGTH
        )
        if are_serial_numbers or (are_integers and not is_typical):
            return False
        is_class_column = normalize_column_name(corner) in CLASS_COLUMN_NAMES
        return True if is_typical and (not are_integers or (is_class_column and is_long)) else None
    return True if is_long and not is_consecutive else None


def _orient_by_numeric_column(table: CSVTable, header_evidence: _Evidence, is_library: bool) -> Orientation:
    """Return the orientation of a table whose first column is numeric, and has no axis's name."""
    corner = table.header[0]
    has_labels = not all(map(table.is_numeric, table.column_indices))
    is_labelled = has_labels or is_identifier_heading(corner) or bool(SERIES_COLUMN_PATTERN.match(corner))
    if is_labelled and header_evidence >= _Evidence.BAND_NAMES:
        return Orientation("rows")
    if any(map(is_label_heading, table.header[1:])) or SERIES_COLUMN_PATTERN.match(corner):
        return Orientation("rows")
    axes = _find_unnamed_axes(table)
    if 0 in axes and not are_band_numbers(np.sort(axes[0])):
        is_axis = None if has_labels else _is_first_column_the_axis(table, axes[0], header_evidence)
        if is_axis is None:
            raise build_orientation_error(f"the first column, {corner!r}, may hold band centres or samples")
        return Orientation("columns", (0,)) if is_axis else Orientation("rows")
    if header_evidence > _Evidence.NONE:
        return Orientation("rows")
    for index, values in axes.items():
        name = table.header[index]
        if not are_band_numbers(np.sort(values)) and not SERIES_COLUMN_PATTERN.match(name):
            raise build_orientation_error(f"column {name!r} may hold band centres or measured values")
    if not corner and not has_labels:  # the index that pandas writes
        if not is_library:
            raise build_orientation_error("neither the header nor the first column identifies the bands")
        return Orientation("columns", (0,))
    return Orientation("rows", is_assumed=not is_identifier_heading(corner))


def _find_requested_axis(table: CSVTable) -> tuple[int, ...]:
    """Return the column that labels the bands, if any, given that the spectra are in columns."""
    if not table.header[0] or is_identifier_heading(table.header[0]) or not table.is_numeric(0):
        return (0,)
    return tuple(_find_unnamed_axes(table))[:1]


def find_orientation(table: CSVTable, spectra_in: str | None, is_library: bool) -> Orientation:
    """Return the orientation of a table that has a header.

    Parameters
    ----------
    table : CSVTable
        The table.
    spectra_in : {"rows", "columns"} or None
        The orientation, if the user has stated it.
    is_library : bool
        Whether each spectrum needs a name, which rules out spectra in numbered rows.

    Raises
    ------
    InputError
        If both the header and a column could identify the bands.
    """
    if spectra_in == "rows":
        return Orientation("rows")
    axis_indices = find_axis_columns(table)
    if spectra_in == "columns":
        return Orientation("columns", tuple(axis_indices) or _find_requested_axis(table))
    header_evidence = _rate_labels(table.header)
    if axis_indices:
        return Orientation(_orient_by_named_axis(table, axis_indices, header_evidence), tuple(axis_indices))
    if table.is_numeric(0):
        return _orient_by_numeric_column(table, header_evidence, is_library)
    return _orient_by_text_column(table, header_evidence)
