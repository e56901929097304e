"""Library or sample spectra from a table, with one spectrum per row, per column or per group of rows."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import Matrix
from bayesunmix.inputs.bands import build_band_coordinates, find_axis_units
from bayesunmix.io.labelled_spectra import LabelledSpectra
from bayesunmix.io.tabular.band_axis import check_header_row, find_band_columns, is_band_axis
from bayesunmix.io.tabular.column_spectra import parse_column_spectra
from bayesunmix.io.tabular.columns import (
    MAX_LISTED_COLUMN_COUNT,
    find_class_column,
    find_column,
    get_coordinate_indices,
    parse_class_labels,
    parse_text_column,
)
from bayesunmix.io.tabular.csv_table import CSVTable
from bayesunmix.io.tabular.headerless import complete_header
from bayesunmix.io.tabular.headings import (
    BAND_PROPERTY_PATTERN,
    CLASS_COLUMN_NAMES,
    SAMPLE_COLUMN_NAMES,
    is_axis_heading,
    is_label_heading,
    normalize_column_name,
    remove_duplicate_suffix,
)
from bayesunmix.io.tabular.long_format import parse_long_spectra
from bayesunmix.io.tabular.options import TableOptions, format_option
from bayesunmix.io.tabular.orientation import Orientation, find_orientation
from bayesunmix.io.tabular.quantities import build_value_column_error


class SampleSpectra(NamedTuple):
    """The spectra to unmix from one table."""

    samples: LabelledSpectra
    keys: CSVTable | None = None  # a table with one row per spectrum, which may have coordinates
    is_orientation_assumed: bool = False


def _check_no_value_column(options: TableOptions) -> None:
    if options.value_column is not None:
        raise InputError(
            f"value_column is {options.value_column!r}, but each row is a spectrum; omit value_column"
        )


def _extract_axis_rows(spectra: Matrix, labels: list[str], band_coords: dict[str, Any]) -> LabelledSpectra:
    """Remove the rows of band centres and widths from the spectra, and take the centres as coordinates."""
    is_spectrum = np.ones(len(labels), bool)
    for index, label in enumerate(labels):
        is_unnamed_axis = (
            index == 0 and "wavelength" not in band_coords and (not label or is_label_heading(label))
        )
        if (is_axis_heading(label) and find_axis_units(label)) or (
            is_unnamed_axis and len(labels) > 1 and is_band_axis(spectra[0], spectra[1:])
        ):
            is_spectrum[index] = False
            if "wavelength" not in band_coords:
                band_coords = build_band_coordinates(spectra.shape[1], spectra[index], find_axis_units(label))
        elif BAND_PROPERTY_PATTERN.match(label):
            is_spectrum[index] = False
    if is_spectrum.all():
        return LabelledSpectra(spectra, labels, band_coords)
    return LabelledSpectra(spectra[is_spectrum], np.array(labels)[is_spectrum].tolist(), band_coords)


def _select_class_column(table: CSVTable, class_column: str | None) -> int:
    """Return the index of the class column, else of the only text column, else of the sample column."""
    index = find_class_column(table, class_column)
    if index is not None:
        return index
    text_indices = [index for index in table.column_indices if not table.is_numeric(index)]
    if len(text_indices) > 1:
        choices = ", ".join(table.header[index] for index in text_indices[:MAX_LISTED_COLUMN_COUNT])
        raise InputError(f"the class column is ambiguous; set class_column to one of {choices}")
    index = text_indices[0] if text_indices else find_column(table, SAMPLE_COLUMN_NAMES)
    if index is None:
        raise InputError(
            "the table has no column of labels; add a column 'class', "
            f"or set {format_option('spectra_in')} to columns if each column is a spectrum"
        )
    return index


def _parse_library_rows(table: CSVTable, class_column: str | None, options: TableOptions) -> LabelledSpectra:
    _check_no_value_column(options)
    label_index = _select_class_column(table, class_column)
    label_column_name = table.header[label_index]
    excluded_indices = {label_index, *get_coordinate_indices(table)}
    candidates = [index for index in table.column_indices if index not in excluded_indices]
    band_indices, band_coords = find_band_columns(table, candidates, label_column_name)
    spectra = table.parse_columns(band_indices)
    if class_column is None and options.spectra_in is None:
        check_header_row(table, label_column_name, band_indices, spectra)
    return _extract_axis_rows(spectra, parse_class_labels(table, label_index), band_coords)


def _promote_class_row(table: CSVTable, orientation: Orientation) -> CSVTable:
    """Return `table` with its columns named by a row `class` below the header, if it has one."""
    for row in table.subheaders:
        if any(normalize_column_name(row[index]) in CLASS_COLUMN_NAMES for index in orientation.axis_indices):
            header = [
                name if index in orientation.axis_indices else row[index]
                for index, name in enumerate(table.header)
            ]
            return replace(table, header=header)
    return table


def parse_library_spectra(
    table: CSVTable, class_column: str | None, options: TableOptions, default_label: str
) -> LabelledSpectra:
    """Return the spectra of a library, labelled by class. Unnamed spectra get `default_label`."""
    table, spectra_in = complete_header(table, options.spectra_in)
    if spectra_in != "columns" and not any(table.header):
        raise InputError(
            "the table has no header, and its first column is not a band axis; "
            "add a header such as 'wavelength,soil'"
        )
    long_spectra = None if spectra_in else parse_long_spectra(table, options)
    if long_spectra is not None:
        spectra, keys, band_coords = long_spectra
        if not keys.header:
            return LabelledSpectra(spectra, [default_label] * len(spectra), band_coords)
        return LabelledSpectra(
            spectra, parse_class_labels(keys, _select_class_column(keys, class_column)), band_coords
        )
    orientation = find_orientation(table, "rows" if class_column is not None else spectra_in, is_library=True)
    if orientation.spectra_in == "rows":
        return _parse_library_rows(table, class_column, options)
    table = _promote_class_row(table, orientation)
    spectra, labels, band_coords = parse_column_spectra(table, orientation.axis_indices, options)
    if not labels and len(spectra) > 1 and options.spectra_in is None:
        _check_single_quantity(table, orientation)
    stems = [stem if (stem := remove_duplicate_suffix(label)) in labels else label for label in labels]
    return LabelledSpectra(spectra, stems or [default_label] * len(spectra), band_coords)


def _check_single_quantity(table: CSVTable, orientation: Orientation) -> None:
    """Raise `InputError` if several columns without names could be the quantities of one measurement."""
    indices = [
        index for index, name in enumerate(table.header) if not name and index not in orientation.axis_indices
    ]
    if len(indices) > 1:
        error = build_value_column_error(
            table, indices, f"the file has {len(indices)} columns of values without names"
        )
        raise InputError(f"{error}, or spectra_in to columns if each is a spectrum")


def _parse_sample_rows(table: CSVTable, options: TableOptions) -> LabelledSpectra:
    _check_no_value_column(options)
    coordinate_indices = get_coordinate_indices(table)
    indices = [index for index in table.column_indices if index not in coordinate_indices]
    label_index = find_column(table, SAMPLE_COLUMN_NAMES)
    if label_index is None:
        label_index = next((index for index in indices if not table.is_numeric(index)), None)
    label_column_name = table.header[label_index or 0]
    candidates = [index for index in indices if index != label_index]
    band_indices, band_coords = find_band_columns(table, candidates, label_column_name)
    is_first_column_unused = label_index is None and 0 in indices and 0 not in band_indices
    if is_first_column_unused and len(set(table.get_column(0))) == len(table.rows):
        label_index = 0  # unique numeric identifiers
    spectra = table.parse_columns(band_indices)
    if not coordinate_indices and options.spectra_in is None:
        check_header_row(table, label_column_name, band_indices, spectra)
    if label_index is None:
        return LabelledSpectra(spectra, [], band_coords)
    return _extract_axis_rows(spectra, parse_text_column(table, label_index), band_coords)


def _name_long_samples(keys: CSVTable) -> list[str]:
    """Return the cells of the sample column if they are unique, and otherwise of all keys but coordinates."""
    coordinate_indices = get_coordinate_indices(keys)
    sample_index = find_column(keys, SAMPLE_COLUMN_NAMES)
    if sample_index is not None and len(set(keys.get_column(sample_index))) == len(keys.rows):
        return parse_text_column(keys, sample_index)
    columns = [
        parse_text_column(keys, index) for index in keys.column_indices if index not in coordinate_indices
    ]
    return list(map(" ".join, zip(*columns, strict=True)))


def parse_sample_spectra(
    table: CSVTable, options: TableOptions, is_single_sample: bool = False
) -> SampleSpectra:
    """Return the spectra to unmix, labelled by sample name if the table names them.

    `is_single_sample` says that the file is one of several, so unnamed columns may be other quantities.
    """
    table, spectra_in = complete_header(table, options.spectra_in)
    if not any(table.header):
        _check_no_value_column(options)
        values = table.parse_columns(list(table.column_indices))
        samples = LabelledSpectra(values.T if spectra_in == "columns" else values, [], {})
        return SampleSpectra(samples, is_orientation_assumed=spectra_in is None)
    long_spectra = None if spectra_in else parse_long_spectra(table, options)
    if long_spectra is not None:
        spectra, keys, band_coords = long_spectra
        return SampleSpectra(LabelledSpectra(spectra, _name_long_samples(keys), band_coords), keys)
    if spectra_in is None and get_coordinate_indices(table) and not is_axis_heading(table.header[0]):
        spectra_in = "rows"
    orientation = find_orientation(table, spectra_in, is_library=False)
    if orientation.spectra_in == "rows":
        samples = _parse_sample_rows(table, replace(options, spectra_in=spectra_in))
        return SampleSpectra(samples, table, orientation.is_assumed)
    samples = parse_column_spectra(table, orientation.axis_indices, options)
    if is_single_sample and len(samples.spectra) > 1 and options.spectra_in is None:
        _check_single_quantity(table, orientation)
    return SampleSpectra(samples)
