"""Tables of fractions that were measured in some of the samples."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesunmix.core.errors import InputError
from bayesunmix.core.names import normalize_name
from bayesunmix.core.types import Matrix, Vector
from bayesunmix.io.files import FilePath, wrap_read_errors
from bayesunmix.io.tabular.cells import SUMMARY_LABEL_PATTERN, is_missing, is_number, unescape_formula
from bayesunmix.io.tabular.columns import (
    find_column,
    parse_text_column,
)
from bayesunmix.io.tabular.csv_table import CSVTable, read_csv_table
from bayesunmix.io.tabular.headings import INDEX_COLUMN_NAMES, SAMPLE_COLUMN_NAMES, normalize_column_name
from bayesunmix.io.tabular.options import check_orientation

PERCENT_SUFFIX_PATTERN = re.compile(r"[ _]*[(\[]?(wt|vol|mol)?\.? ?%[)\]]?$", re.IGNORECASE)
PERCENT_SUM_TOLERANCE = 2  # a row whose sum is this close to 100 implies percentages
MATERIAL_COLUMN_NAMES = ("material", "endmember", "component", "compound", "constituent", "mineral", "class")


def _is_material_column(table: CSVTable, index: int) -> bool:
    name = table.header[index]
    if name.lower() in INDEX_COLUMN_NAMES:
        return False
    if SUMMARY_LABEL_PATTERN.fullmatch(PERCENT_SUFFIX_PATTERN.sub("", name)):
        return False
    return table.is_numeric(index) or any(map(is_number, table.get_column(index)))


def _check_names(sample_names: pd.Index, material_names: pd.Index) -> None:
    if "" in material_names or all(map(is_number, material_names)):
        raise InputError(
            f"the table has the material names {list(material_names[:5])}; "
            "expected a header such as 'sample,sugar,salt'"
        )
    for kind, names in ("sample", sample_names), ("material", material_names):
        is_duplicated = names.map(normalize_name).duplicated()
        if is_duplicated.any():
            raise InputError(f"the {kind} {names[is_duplicated][0]!r} is duplicated; expected unique names")


def _check_range(table: CSVTable, indices: list[int], fractions: Matrix) -> None:
    is_out_of_range = (fractions < 0) | (fractions > 1)
    if is_out_of_range.any():
        row, column = np.argwhere(is_out_of_range)[0]
        raise InputError(
            f"line {table.line_numbers[row]} has {table.rows[row][indices[column]]}; "
            f"expected a fraction from 0 to 1, or % in the column name {table.header[indices[column]]!r}"
        )


def _parse_names(table: CSVTable, index: int) -> list[str]:
    names = parse_text_column(table, index)
    if "" in names:
        raise InputError(
            f"line {table.line_numbers[names.index('')]}, column {table.header[index]!r} is empty; "
            "expected a name in each row"
        )
    return names


def _remove_percent_suffixes(names: Iterable[str]) -> pd.Index:
    return pd.Index([unescape_formula(PERCENT_SUFFIX_PATTERN.sub("", name)) for name in names])


def _has_percent_sum(sums: Vector) -> bool:
    return bool(np.any(np.abs(sums - 100) <= PERCENT_SUM_TOLERANCE))


def _are_samples_in_columns(values: Matrix, label_heading: str) -> bool:
    """Return whether each column of `values` is a sample, from the rows' heading and from the sums."""
    total = 100 if np.any(values > 1) else 1
    tolerance = total * PERCENT_SUM_TOLERANCE / 100
    row_excess = np.nansum(values, axis=1) - total
    column_excess = np.nansum(values, axis=0) - total
    if normalize_column_name(label_heading) in MATERIAL_COLUMN_NAMES:
        return bool(np.all(column_excess <= tolerance) or np.any(row_excess > tolerance))
    if np.all(row_excess <= tolerance) or np.any(np.abs(column_excess) > tolerance):
        return False
    if label_heading:
        raise InputError(
            f"the columns sum to {total}, but the rows under {label_heading!r} do not; "
            "set samples_in (--known-fractions-samples-in) to columns if each column is a sample"
        )
    return True


def _pivot_long_fractions(samples: list[str], materials: list[str], values: Vector) -> pd.DataFrame:
    """Return `values`, which have one row per sample and material, as (sample, material)."""
    pairs = pd.MultiIndex.from_arrays([samples, materials])
    if pairs.has_duplicates:
        sample, material = pairs[pairs.duplicated()][0]
        raise InputError(f"the sample {sample!r} has two fractions of {material!r}; expected one")
    frame = pd.Series(values, pairs).unstack()
    return frame.loc[list(dict.fromkeys(samples)), list(dict.fromkeys(materials))]


def _find_label_column(table: CSVTable) -> int:
    """Return the sample column, else the first column, unless it has fractions and another has text."""
    index = find_column(table, SAMPLE_COLUMN_NAMES)
    if index is not None:
        return index
    cells = [cell for cell in table.get_column(0) if not is_missing(cell)]
    if not all(map(is_number, cells)) or all(map(str.isdecimal, cells)):
        return 0
    return next((index for index in table.column_indices if not table.is_numeric(index)), 0)


def _parse_fractions(raw_table: CSVTable, samples_in: str | None) -> pd.DataFrame:
    table = replace(raw_table, rows=[[cell.rstrip("% ") for cell in row] for row in raw_table.rows])
    label_index = _find_label_column(table)
    indices = [
        index for index in table.column_indices if index != label_index and _is_material_column(table, index)
    ]
    labels = _parse_names(raw_table, label_index)
    column_names = [table.header[index] for index in indices]
    numbers = table.parse_columns(indices)
    is_percent_cell = np.array([["%" in row[index] for index in indices] for row in raw_table.rows], bool)
    is_percent_column = np.array(["%" in table.get_heading(index) for index in indices], bool)
    values = numbers / np.where(is_percent_cell | is_percent_column, 100, 1)
    material_index = find_column(table, MATERIAL_COLUMN_NAMES)
    has_repeated_samples = len(indices) == 1 and len(set(labels)) < len(labels)
    if has_repeated_samples and material_index is not None and material_index not in (label_index, *indices):
        frame = _pivot_long_fractions(labels, _parse_names(raw_table, material_index), values[:, 0])
    elif samples_in == "columns" or (
        samples_in is None and _are_samples_in_columns(numbers, table.header[label_index])
    ):
        is_percent_row = np.array(["%" in label + table.header[label_index] for label in labels])
        values = numbers / np.where(is_percent_cell | is_percent_row[:, None], 100, 1)
        frame = pd.DataFrame(
            values.T, list(map(unescape_formula, column_names)), _remove_percent_suffixes(labels)
        )
    else:
        frame = pd.DataFrame(values, labels, _remove_percent_suffixes(column_names))
    _check_names(frame.index, frame.columns)
    divisor = 100 if _has_percent_sum(np.nansum(frame, axis=1)) else 1
    _check_range(table, indices, values / divisor)
    return (frame / divisor).rename_axis("pixel")


def read_fractions(
    source: FilePath, *, samples_in: str | None = None, sheet: str | None = None
) -> pd.DataFrame:
    """Read measured fractions from a table of samples and materials.

    Values are percentages if their cell or column name contains `%`, or if any row sums to about 100.

    Parameters
    ----------
    source : str or path-like
        A CSV file or a workbook. Sample names are in a column such as `sample` or `name`, or else in the
        first. A table in long format has the columns `sample` and `material`, and one of fractions.
    samples_in : {"rows", "columns"}, optional
        Whether each sample is a row or a column. The default is rows, unless the first column is
        named `material` or only the columns sum to 1.
    sheet : str, optional
        The worksheet to read, if the workbook has several.

    Returns
    -------
    pandas.DataFrame
        Fractions from 0 to 1, of shape (sample, material). An empty cell was not measured, and is NaN.

    Raises
    ------
    InputError
        If the file is unreadable, a name is missing or duplicated, or a value is outside [0, 1].
    """
    check_orientation("samples_in", samples_in)
    with wrap_read_errors(source) as path:
        return _parse_fractions(read_csv_table(path, sheet, "sheet (--known-fractions-sheet)"), samples_in)
