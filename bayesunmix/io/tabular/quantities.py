"""Selection of the measured values among columns of references, raw counts and uncertainties."""

import re

from bayesunmix.core.errors import InputError
from bayesunmix.core.names import normalize_name
from bayesunmix.io.tabular.cells import SUMMARY_LABEL_PATTERN
from bayesunmix.io.tabular.columns import MAX_LISTED_COLUMN_COUNT
from bayesunmix.io.tabular.csv_table import CSVTable
from bayesunmix.io.tabular.headings import (
    BAND_PROPERTY_PATTERN,
    CALIBRATED_COLUMN_PATTERN,
    is_quantity_heading,
    remove_duplicate_suffix,
)
from bayesunmix.io.tabular.options import TableOptions, format_option

UNCERTAINTY_PATTERN = re.compile(
    r"(?:(?P<stem>.+?)[\W_]+)?(sd|std|stdev|stderr|se|err|error|sigma|unc|uncertainty)\W*", re.IGNORECASE
)
PERCENT_PATTERN = re.compile(r"%|percent", re.IGNORECASE)
Y_UNITS_KEY = r"y ?units?|axisunit\[0\]"


def _is_ancillary(name: str, names: set[str]) -> bool:
    """Return whether column `name` is a statistic or a band property. `names` are all names, normalized."""
    if SUMMARY_LABEL_PATTERN.fullmatch(name) or BAND_PROPERTY_PATTERN.match(name):
        return True
    match = UNCERTAINTY_PATTERN.fullmatch(name)
    if match is None:
        return False
    stem = match["stem"]
    if stem is None:
        return len(name) > 2  # "Se" may be selenium
    return normalize_name(stem) in names or is_quantity_heading(stem)


def build_value_column_error(table: CSVTable, indices: list[int], cause: str) -> InputError:
    """Return an error that offers the columns `indices` as choices for `value_column`."""
    choices = list(dict.fromkeys(table.header[index] or str(index + 1) for index in indices))
    return InputError(
        f"{cause}; set {format_option('value_column')} to one of "
        f"{', '.join(map(repr, choices[:MAX_LISTED_COLUMN_COUNT]))}"
    )


def _find_requested_columns(table: CSVTable, candidates: list[int], value_column: str) -> list[int]:
    requested_name = normalize_name(str(value_column))
    indices = [index for index in candidates if normalize_name(table.header[index]) == requested_name]
    indices = indices or [index for index in candidates if str(index + 1) == requested_name]
    if not indices:
        raise build_value_column_error(table, candidates, f"there is no column of values {value_column!r}")
    return indices


def select_value_columns(table: CSVTable, candidates: list[int], options: TableOptions) -> list[int]:
    """Return those of the numeric columns `candidates` that hold spectra.

    Among columns that are named by their quantity, the reflectance, absorbance or transmittance is selected.
    Raises `InputError` if there are several quantities, unless `options` says what to read.
    """
    if not candidates:
        raise InputError("the table has no column of values; expected numbers beside the band axis")
    if options.value_column is not None:
        return _find_requested_columns(table, candidates, options.value_column)
    all_names = set(map(normalize_name, table.header))
    indices = [index for index in candidates if not _is_ancillary(table.header[index], all_names)]
    if not indices:
        raise build_value_column_error(table, candidates, "every column of values is a statistic")
    names = {index: normalize_name(remove_duplicate_suffix(table.header[index])) for index in indices}
    quantity_indices = [index for index in indices if is_quantity_heading(names[index])]
    calibrated_indices = [
        index for index in quantity_indices if CALIBRATED_COLUMN_PATTERN.search(names[index])
    ]
    if quantity_indices == indices and len({names[index] for index in calibrated_indices}) == 1:
        return calibrated_indices
    if options.spectra_in == "columns" or len(set(names.values())) == 1:
        return indices
    if quantity_indices == indices or (calibrated_indices and 2 * len(quantity_indices) >= len(indices)):
        error = build_value_column_error(table, indices, "the columns appear to be different quantities")
        raise InputError(f"{error}, or spectra_in to columns if each is a spectrum")
    return indices


def get_value_divisor(table: CSVTable, index: int, is_quantity: bool) -> float:
    """Return 100 if column `index` is in percent, and otherwise 1. Only a quantity's name states units."""
    units = [row[index] for row in table.subheaders if is_quantity_heading(row[index]) or len(row[index]) < 4]
    units.append(table.get_preamble_value(Y_UNITS_KEY))
    if is_quantity:
        units.append(table.header[index])
    return 100 if any(map(PERCENT_PATTERN.search, units)) else 1
