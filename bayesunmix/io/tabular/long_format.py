"""Spectra in long format: one value per row, beside its band and the keys that identify its spectrum."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import IndexArray, Matrix
from bayesunmix.inputs.bands import MIN_BAND_COUNT
from bayesunmix.io.common_bands import stack_spectra
from bayesunmix.io.labelled_spectra import LabelledSpectra
from bayesunmix.io.tabular.band_axis import find_axis_columns, find_axis_period, parse_axis_columns
from bayesunmix.io.tabular.columns import get_coordinate_indices
from bayesunmix.io.tabular.csv_table import CSVTable
from bayesunmix.io.tabular.headings import (
    INDEX_COLUMN_NAMES,
    is_identifier_heading,
    is_label_heading,
    is_quantity_heading,
    normalize_column_name,
)
from bayesunmix.io.tabular.options import TableOptions
from bayesunmix.io.tabular.quantities import build_value_column_error, get_value_divisor, select_value_columns

MIN_FILLED_PROPORTION = 0.75  # of (spectrum, band) pairs, if the spectra share one axis
MAX_DISTINCT_BAND_PROPORTION = 0.7  # of the rows, if the axis repeats
MAX_LONG_COLUMN_COUNT = 30


class LongSpectra(NamedTuple):
    """The spectra of a table in long format."""

    spectra: Matrix  # (spectrum, band)
    keys: CSVTable  # the columns that identify the spectra, with one row per spectrum
    band_coords: dict[str, Any]


def _encode_column(table: CSVTable, index: int) -> IndexArray:
    """Return the index of each cell among the column's distinct cells, in order of appearance."""
    return np.asarray(pd.factorize(np.array(table.get_column(index), object))[0])


def _combine_codes(first_codes: IndexArray, second_codes: IndexArray) -> IndexArray:
    return np.asarray(pd.factorize(first_codes * (second_codes.max() + 1) + second_codes)[0])


def _is_key_column(table: CSVTable, index: int, band_codes: IndexArray, has_repeated_bands: bool) -> bool:
    """Return whether column `index` is constant within each spectrum, and is not a property of the bands."""
    name = table.header[index]
    codes = _encode_column(table, index)
    min_row_count = int(np.bincount(codes).min())
    if is_label_heading(name):
        return bool(len(codes) >= (codes.max() + 1) * MIN_BAND_COUNT)
    if has_repeated_bands and index in get_coordinate_indices(table):
        return True
    if not has_repeated_bands or (is_quantity_heading(name) and table.is_numeric(index)):
        return False
    depends_on_band = codes.max() > 0 and _combine_codes(codes, band_codes).max() == band_codes.max()
    return not depends_on_band and min_row_count >= max(MIN_BAND_COUNT, (int(band_codes.max()) + 1) / 2)


def _number_replicates(
    table: CSVTable, spectrum_codes: IndexArray, band_codes: IndexArray, axis_index: int
) -> IndexArray:
    """Return spectrum codes that separate consecutive spectra with equal keys."""
    pair_codes = _combine_codes(spectrum_codes, band_codes)
    replicate_numbers = pd.Series(pair_codes).groupby(pair_codes).cumcount().to_numpy()
    replicate_codes = _combine_codes(spectrum_codes, replicate_numbers)
    row_counts = np.bincount(replicate_codes)[replicate_codes]
    first_row_counts = np.bincount(spectrum_codes[replicate_numbers == 0])[spectrum_codes]
    if np.any(row_counts != first_row_counts):
        row_index = int(np.argmax(row_counts != first_row_counts))
        raise InputError(
            f"line {table.line_numbers[row_index]} repeats the band {table.rows[row_index][axis_index]} "
            "of its spectrum; remove the row, or add a column 'sample' that names each spectrum"
        )
    return replicate_codes


def _find_repeating_axis(table: CSVTable) -> list[int]:
    """Return the first of the only two columns of measurements, if it repeats a sorted axis."""
    coordinate_indices = get_coordinate_indices(table)
    indices = [
        index
        for index, name in enumerate(table.header[:MAX_LONG_COLUMN_COUNT])
        if index not in coordinate_indices
        and not is_identifier_heading(name)
        and name
        and table.is_numeric(index)
    ]
    if len(indices) != 2 or find_axis_period(table.parse_columns(indices)[:, 0]) is None:
        return []
    return indices[:1]


def _get_first_rows(codes: IndexArray) -> IndexArray:
    return np.unique(codes, return_index=True)[1]


def parse_long_spectra(table: CSVTable, options: TableOptions) -> LongSpectra | None:
    """Return the spectra of a table in long format, or None if it has another layout."""
    axis_indices = find_axis_columns(table) or _find_repeating_axis(table)
    headings = {table.header[index].lower() for index in axis_indices}
    if not axis_indices or len(headings) < len(axis_indices) or len(table.header) > MAX_LONG_COLUMN_COUNT:
        return None
    band_codes = _encode_column(table, axis_indices[0])
    for index in axis_indices[1:]:
        band_codes = _combine_codes(band_codes, _encode_column(table, index))
    band_count = int(band_codes.max()) + 1
    has_repeated_bands = band_count <= MAX_DISTINCT_BAND_PROPORTION * len(table.rows)
    other_indices = [index for index in table.column_indices if index not in axis_indices]
    key_indices = [
        index for index in other_indices if _is_key_column(table, index, band_codes, has_repeated_bands)
    ]
    if band_count < MIN_BAND_COUNT or not (has_repeated_bands or key_indices):
        return None
    candidates = [
        index
        for index in other_indices
        if index not in key_indices
        and table.is_numeric(index)
        and normalize_column_name(table.header[index]) not in INDEX_COLUMN_NAMES
    ]
    value_indices = select_value_columns(table, candidates, options)
    if len(value_indices) > 1:
        cause = f"column {table.header[axis_indices[0]]!r} repeats its bands beside several columns of values"
        error = build_value_column_error(table, value_indices, cause)
        raise InputError(f"{error}, or spectra_in to rows or columns if the table is not in long format")
    values = table.parse_columns(value_indices)[:, 0] / get_value_divisor(table, value_indices[0], True)
    spectrum_codes = np.zeros(len(values), int)
    for index in key_indices:
        spectrum_codes = _combine_codes(spectrum_codes, _encode_column(table, index))
    spectrum_codes = _number_replicates(table, spectrum_codes, band_codes, axis_indices[0])
    spectrum_count = int(spectrum_codes.max()) + 1
    if len(values) >= MIN_FILLED_PROPORTION * spectrum_count * band_count:
        spectra = np.full((spectrum_count, band_count), np.nan)
        spectra[spectrum_codes, band_codes] = values
        bands = table.select_rows(_get_first_rows(band_codes))
        band_coords = parse_axis_columns(bands, axis_indices, value_indices)
    else:
        row_groups = np.split(
            np.argsort(spectrum_codes, kind="stable"), np.bincount(spectrum_codes).cumsum()[:-1]
        )
        spectra, _, band_coords = stack_spectra(
            {
                f"the spectrum at line {table.line_numbers[rows[0]]}": LabelledSpectra(
                    values[None, rows],
                    [],
                    parse_axis_columns(table.select_rows(rows), axis_indices, value_indices),
                )
                for rows in row_groups
            }
        )
    keys = table.select_rows(_get_first_rows(spectrum_codes))
    key_rows = [[row[index] for index in key_indices] for row in keys.rows]
    keys = replace(keys, header=[table.header[index] for index in key_indices], rows=key_rows, subheaders=[])
    return LongSpectra(spectra, keys, band_coords)
