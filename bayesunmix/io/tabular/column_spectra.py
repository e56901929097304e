"""Spectra in the columns of a table, beside one band axis or each beside its own."""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from bayesunmix.core.errors import InputError
from bayesunmix.io.common_bands import stack_spectra
from bayesunmix.io.labelled_spectra import LabelledSpectra
from bayesunmix.io.tabular.band_axis import find_repeated_axes, parse_axis_columns
from bayesunmix.io.tabular.cells import is_missing, is_number, unescape_formula
from bayesunmix.io.tabular.csv_table import CSVTable
from bayesunmix.io.tabular.headings import (
    CALIBRATED_COLUMN_PATTERN,
    INDEX_COLUMN_NAMES,
    is_quantity_heading,
    normalize_column_name,
    remove_duplicate_suffix,
)
from bayesunmix.io.tabular.options import TableOptions
from bayesunmix.io.tabular.quantities import get_value_divisor, select_value_columns

# The name of a file's only spectrum that denotes the measured quantity or an ASD file, and not a class.
GENERIC_NAME_PATTERN = re.compile(
    r"(reflect|absorb|transmit|emissivit|intensit|counts|value|signal$|y$)|.*\.asd",
    re.IGNORECASE,
)


def _find_value_candidates(table: CSVTable, axis_indices: list[int]) -> list[int]:
    excluded_indices = set(axis_indices)
    return [
        index
        for index, name in enumerate(table.header)
        if index not in excluded_indices
        and any(is_number(row[index]) for row in table.rows)
        and (not name or normalize_column_name(name) not in INDEX_COLUMN_NAMES)
        and (name or index > min(axis_indices, default=-1))
    ]


def _group_by_axis(axis_indices: list[int], value_indices: list[int]) -> dict[tuple[int, ...], list[int]]:
    """Return the value columns of each run of adjacent axis columns, which precedes or else follows them."""
    runs: list[list[int]] = []
    for index in axis_indices:
        if runs and runs[-1][-1] == index - 1:
            runs[-1].append(index)
        else:
            runs.append([index])
    starts = [run[0] for run in runs]
    is_axis_last = bool(runs) and value_indices[-1] < starts[-1] and value_indices[0] < starts[0]
    groups = defaultdict(list)
    for index in value_indices:
        run_index = bisect(starts, index) if is_axis_last else max(bisect(starts, index) - 1, 0)
        groups[tuple(runs[run_index]) if runs else ()].append(index)
    return groups


def _has_generic_names(table: CSVTable, value_indices: list[int]) -> bool:
    """Return whether the header names the quantity in `value_indices`, and not the spectra."""
    names = {remove_duplicate_suffix(table.header[index]) for index in value_indices}
    name = next(iter(names))
    if len(value_indices) == 1:
        is_calibrated = is_quantity_heading(name) and CALIBRATED_COLUMN_PATTERN.search(name) is not None
        return not name or is_calibrated or GENERIC_NAME_PATTERN.match(name) is not None
    return len(names) == 1 and (not name or is_quantity_heading(name))


def _find_spectrum_names(table: CSVTable, groups: dict[tuple[int, ...], list[int]]) -> list[str]:
    """Return the names in the rows above or below a header of quantities, or none if there are none."""
    columns = [(axes, index) for axes, indices in groups.items() for index in indices]
    for row in filter(None, [*table.subheaders, table.superheader]):
        names = [row[index] or (row[axes[0]] if axes else "") for axes, index in columns]
        if all(names) and len(set(names)) > 1:
            return names
    return []


def _parse_group(table: CSVTable, axis_indices: Sequence[int], indices: list[int]) -> LabelledSpectra:
    """Parse the columns `indices`, without the rows in which they and their axis are empty."""
    kept_rows = [
        row_index
        for row_index, row in enumerate(table.rows)
        if not all(is_missing(row[index]) for index in (*axis_indices, *indices))
    ]
    table = table.select_rows(kept_rows)
    return LabelledSpectra(
        table.parse_columns(indices).T, [], parse_axis_columns(table, axis_indices, indices)
    )


def parse_column_spectra(
    table: CSVTable, named_axis_indices: Sequence[int], options: TableOptions
) -> LabelledSpectra:
    """Parse one spectrum per column. `named_axis_indices` are columns of band centres, numbers or names.

    The labels are empty if the table names only the quantity. Percentages are converted to fractions.
    """
    axis_indices = sorted({*named_axis_indices, *find_repeated_axes(table, named_axis_indices)})
    value_indices = select_value_columns(table, _find_value_candidates(table, axis_indices), options)
    groups = _group_by_axis(axis_indices, value_indices)
    has_generic_names = _has_generic_names(table, value_indices)
    names = (
        _find_spectrum_names(table, groups) if has_generic_names else [table.header[i] for i in value_indices]
    )
    if "" in names:
        raise InputError(
            f"column {value_indices[names.index('')] + 1} has values but no name; name it, or remove it"
        )
    spectra, _, band_coords = stack_spectra(
        {f"column {indices[0] + 1}": _parse_group(table, axes, indices) for axes, indices in groups.items()}
    )
    divisors = [
        get_value_divisor(table, index, has_generic_names or is_quantity_heading(table.header[index]))
        for index in value_indices
    ]
    return LabelledSpectra(
        spectra / np.array(divisors)[:, None], list(map(unescape_formula, names)), band_coords
    )
