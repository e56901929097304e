"""Detection of the band axis of a table, which may run along its header or down a column."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import Matrix, Vector
from bayesunmix.inputs.bands import (
    MIN_BAND_COUNT,
    are_band_numbers,
    build_band_coordinates,
    find_axis_units,
    find_units,
    parse_band_columns,
    parse_numbered_columns,
)
from bayesunmix.inputs.sensors import parse_band_names
from bayesunmix.io.tabular.cells import SUMMARY_LABEL_PATTERN, is_number
from bayesunmix.io.tabular.csv_table import GROUPED_THOUSANDS_PATTERN, TYPE_INFERENCE_ROW_COUNT, CSVTable
from bayesunmix.io.tabular.headings import (
    AXIS_WORDS,
    INDEX_COLUMN_NAMES,
    SERIES_COLUMN_PATTERN,
    is_axis_heading,
    is_label_heading,
    normalize_column_name,
)
from bayesunmix.io.tabular.options import format_option

X_UNITS_KEY = r"x[-_ ]?(?:axis[-_ ]?)?units?|axisunit\[1\]|x[-_ ]?axis"  # in a preamble
# Wavelengths with digit grouping, non-finite values, and spreadsheet error codes.
MALFORMED_WAVELENGTH_PATTERN = re.compile(
    r"\d+[ .,']\d{3}[.,]\d+|\d+[ ']\d{3}|nan|inf|n/a|#.+[!?]|#n/a", re.IGNORECASE
)
MIN_MONOTONICITY = 0.8  # the absolute mean sign of the steps between band centres
MAX_STEP_VARIATION = 0.02  # the median change of step over the median step, on a uniform axis
MIN_UNIFORM_AXIS_LENGTH = 9
MAX_DECIMAL_COUNT = 6  # of an axis whose steps vary by rounding
MIN_TYPICAL_CENTRE = 100  # in nm or cm⁻¹; smaller numbers are as likely to be codes or measured values
MAX_AXIS_OFFSET = 0.25  # between the axes of two spectra in one table, relative to the range


def _is_monotonic(values: Vector) -> bool:
    """Return whether `values` are sorted, apart from a few steps back where detectors overlap."""
    return len(values) >= MIN_BAND_COUNT and bool(abs(np.mean(np.sign(np.diff(values)))) > MIN_MONOTONICITY)


def _is_uniform(values: Vector) -> bool:
    """Return whether `values` are sorted, with a step that changes slowly or only by rounding."""
    if len(values) < MIN_UNIFORM_AXIS_LENGTH or not _is_monotonic(values):
        return False
    steps = np.diff(values)
    step = np.median(np.abs(steps))
    decimal_counts = (
        count for count in range(MAX_DECIMAL_COUNT) if np.array_equal(values.round(count), values)
    )
    resolution = 10.0 ** -next(decimal_counts, np.inf)
    rounding_tolerance = resolution if 2 * resolution < step else 0
    return bool(np.median(np.abs(np.diff(steps))) < MAX_STEP_VARIATION * step + rounding_tolerance)


def is_band_axis(values: Vector, spectra: Matrix, excluded_index: int | None = None) -> bool:
    """Return whether unlabelled `values` are band centres.

    They must be sorted, and either far above `spectra` or the only uniformly spaced series.
    The row `excluded_index` of `spectra` (spectrum, band) is ignored.
    """
    if not _is_monotonic(values):
        return False
    if excluded_index is not None:
        spectra = np.delete(spectra, excluded_index, axis=0)
    if not np.any(spectra >= values.min() / 2):
        return True
    # In a series of mixtures with evenly spaced fractions, every band is uniform.
    others = spectra[:MIN_UNIFORM_AXIS_LENGTH]
    is_series = len(others) > 1 and values.max() < MIN_TYPICAL_CENTRE and all(map(_is_uniform, others))
    return _is_uniform(values) and not is_series


def find_axis_period(values: Vector) -> int | None:
    """Return the number of bands if `values` start with two copies of a sorted axis, and otherwise None."""
    repeat_indices = np.flatnonzero(values == values[0])
    if len(repeat_indices) < 2:
        return None
    band_count = int(repeat_indices[1])
    axis = values[:band_count]
    return (
        band_count
        if _is_monotonic(axis) and np.array_equal(values[band_count : 2 * band_count], axis)
        else None
    )


def find_axis_columns(table: CSVTable) -> list[int]:
    """Return the columns that are named as band centres, numbers or names, in the header or below it."""
    has_text_header = 2 * sum(map(is_number, table.header)) < len(table.header)
    indices = [
        index
        for index in table.column_indices
        if any(is_axis_heading(row[index]) for row in (table.header, *table.subheaders))
        and (has_text_header or table.is_numeric(index))
    ]
    return indices if 2 * len(indices) <= max(len(table.header), 2 * MIN_BAND_COUNT) else []


def find_repeated_axes(table: CSVTable, axis_indices: Sequence[int]) -> list[int]:
    """Return the columns that repeat the first of `axis_indices`, exactly or with a shift, under any name."""
    if not axis_indices or not table.is_numeric(axis_indices[0]):
        return []
    table = table.select_rows(range(min(len(table.rows), TYPE_INFERENCE_ROW_COUNT)))
    indices = [axis_indices[0], *filter(table.is_numeric, table.column_indices)]
    axis, *columns = table.parse_columns(indices).T

    def is_repeated_axis(values: Vector) -> bool:
        if np.array_equal(values, axis):
            return True
        is_close = np.abs(values - axis).max() < MAX_AXIS_OFFSET * np.ptp(axis)
        return bool(is_close and axis.max() >= MIN_TYPICAL_CENTRE and _is_uniform(values))

    return [index for index, values in zip(indices[1:], columns, strict=True) if is_repeated_axis(values)]


def _check_digit_grouping(labels: list[str], table: CSVTable) -> None:
    """Raise `InputError` if a mark in the band centres `labels` could separate thousands, as in 1,000."""
    numbers = [match[0] for label in labels if (match := re.search(r"\d[\d.,]*", label))]
    for mark in ",.":
        marked_numbers = [number for number in numbers if mark in number]
        if not marked_numbers or not all(map(GROUPED_THOUSANDS_PATTERN.fullmatch, marked_numbers)):
            continue
        if any(int(number.partition(mark)[0]) >= MIN_TYPICAL_CENTRE for number in marked_numbers):
            continue
        has_hundreds = any(number.isdecimal() and int(number) >= MIN_TYPICAL_CENTRE for number in numbers)
        cells = [cell for row in table.rows[:TYPE_INFERENCE_ROW_COUNT] for cell in row if is_number(cell)]
        is_decimal_mark = mark == "." or any(mark in cell for cell in cells)
        if has_hundreds or not is_decimal_mark:
            raise InputError(
                f"the band centre {marked_numbers[0]!r} may have a thousands separator; "
                "save the file without digit grouping"
            )


def _describe_axis(table: CSVTable, heading: str) -> str:
    """Return `heading`, followed by the units of the band axis that the preamble states."""
    text = f"{heading} {table.get_preamble_value(X_UNITS_KEY)}"
    if table.delimiter == " " and table.preamble and re.match(AXIS_WORDS, table.preamble[-1], re.IGNORECASE):
        return f"{text} {table.preamble[-1]}"  # a header that spaces have split into too many cells
    return text


def _are_numbered_bands(labels: list[str], heading: str) -> bool:
    """Return whether `labels`, such as B2 or 450, are band numbers. Their prefix outranks `heading`."""
    _, numbers, prefix, units = parse_numbered_columns(labels)
    return are_band_numbers(np.sort(numbers), units or prefix or find_axis_units(heading))


def parse_axis_columns(
    table: CSVTable, axis_indices: Sequence[int], value_indices: list[int]
) -> dict[str, Any]:
    """Return the band coordinates that the columns `axis_indices` give the spectra in `value_indices`."""
    name_coords: dict[str, Any] = {}
    for index in axis_indices:
        heading = _describe_axis(table, table.get_heading(index))
        cells = table.get_column(index)
        if not table.is_numeric(index):
            band_coords = parse_band_columns(cells, heading)
            if band_coords and not _are_numbered_bands(cells, heading):
                _check_digit_grouping(cells, table)
                return band_coords
            name_coords = parse_band_names(cells)
            continue
        _check_digit_grouping(cells, table)
        centres = table.parse_columns([index, *value_indices])[:, 0]  # the spectra determine the decimal mark
        if np.isnan(centres).any():
            line_number = table.line_numbers[np.isnan(centres).argmax()]
            raise InputError(
                f"line {line_number}, column {table.header[index]!r} is empty; expected a wavelength"
            )
        if len(centres) > 1 and not are_band_numbers(np.sort(centres), heading):
            return build_band_coordinates(len(centres), centres, find_axis_units(heading))
        name_coords = name_coords or parse_band_names(cells)
    return name_coords


def _build_wavelength_error(column_name: str) -> InputError:
    return InputError(
        f"column name {column_name!r} is not a wavelength; expected a number such as 450.5, "
        "or remove the column"
    )


def _is_named_band(table: CSVTable, index: int) -> bool:
    name = table.header[index]
    if normalize_column_name(name) in INDEX_COLUMN_NAMES or SUMMARY_LABEL_PATTERN.fullmatch(name):
        return False
    return table.is_numeric(index) and not (index == 0 and SERIES_COLUMN_PATTERN.fullmatch(name))


def _check_skipped_columns(table: CSVTable, candidates: list[int], band_indices: list[int]) -> None:
    """Raise `InputError` if a candidate outside `band_indices` appears to be a band with a malformed name."""
    for index in sorted(set(candidates) - set(band_indices)):
        name = table.header[index]
        if not table.is_numeric(index) and not re.search(r"\d", name):
            continue
        is_unnamed_band = not name and any(table.header[:index])
        is_between_bands = band_indices[0] < index < band_indices[-1]
        if is_unnamed_band or is_between_bands or re.search(r"\d{3}", name):
            raise _build_wavelength_error(name)


def find_band_columns(
    table: CSVTable, candidates: list[int], label_column_name: str
) -> tuple[list[int], dict[str, Any]]:
    """Return the `candidates` that are bands, and their coordinates. `label_column_name` may hold units."""
    names = [table.header[index] for index in candidates]
    for name in names:
        if MALFORMED_WAVELENGTH_PATTERN.fullmatch(name):
            raise _build_wavelength_error(name)
    numbered_indices, _, prefix, _ = parse_numbered_columns(names)
    if len(numbered_indices) < MIN_BAND_COUNT:  # names such as red and nir
        indices = [index for index in candidates if _is_named_band(table, index)]
    elif _are_numbered_bands(names, _describe_axis(table, label_column_name)):
        band_pattern = re.compile(rf"{re.escape(prefix)}\d", re.IGNORECASE)  # also matches B8A
        indices = [index for index in candidates if band_pattern.match(table.header[index])]
    else:
        indices = [candidates[index] for index in numbered_indices]
        _check_skipped_columns(table, candidates, indices)
        names = [table.header[index] for index in indices]
        _check_digit_grouping(names, table)
        return indices, parse_band_columns(names, _describe_axis(table, label_column_name))
    return indices, parse_band_names([table.header[index] for index in indices])


def check_header_row(
    table: CSVTable, label_column_name: str, band_indices: list[int], spectra: Matrix
) -> None:
    """Raise `InputError` if the first row could be a labelled spectrum rather than a header."""
    names = [table.header[index] for index in band_indices]
    if (
        not names
        or not label_column_name
        or is_label_heading(label_column_name)
        or is_axis_heading(label_column_name)
        or find_units(label_column_name)
        or not all(map(is_number, names))
    ):
        return
    _, numbers, *_ = parse_numbered_columns(names)
    if not are_band_numbers(numbers) and not is_band_axis(
        np.sort(numbers) if numbers.min() >= MIN_TYPICAL_CENTRE else numbers, spectra
    ):
        raise InputError(
            f"the row {label_column_name!r} may be a spectrum or the header; "
            f"add a header of wavelengths, or set {format_option('spectra_in')} to rows if it is the header"
        )
