"""Tables of point samples and target coordinates for spatial interpolation."""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

import numpy as np

from bayesunmix.core.domains import Domain
from bayesunmix.core.errors import InputError
from bayesunmix.core.names import normalize_name
from bayesunmix.core.types import BoolArray, IndexArray, Matrix
from bayesunmix.inputs.point_samples import is_outside_domain
from bayesunmix.io.files import FilePath, wrap_read_errors
from bayesunmix.io.tabular.cells import unescape_formula
from bayesunmix.io.tabular.columns import MAX_LISTED_COLUMN_COUNT
from bayesunmix.io.tabular.csv_table import CSVTable, read_csv_table

UNITS_SUFFIX_PATTERN = re.compile(r"\s*([(\[].*[)\]]|%)$")
BELOW_LIMIT_PATTERN = re.compile(r"(<=?|≤)\s*(?=[\d.,])")  # the prefix of "<0.5"
UNDETECTED_PATTERN = re.compile(r"(<\s*|b\.?)(m?d\.?l|lo[dq])\.?", re.IGNORECASE)  # "<LOD" or "b.d.l."
NODATA_PATTERN = re.compile(r"-9{3,}([.,]0*)?")
LONGITUDE_COLUMN_PATTERN = re.compile(r"(decimal|[a-z]+_)?(lon|lng|long|longitude)([_ ].*)?", re.IGNORECASE)
LATITUDE_COLUMN_PATTERN = re.compile(r"(decimal|[a-z]+_)?(lat|latitude)([_ ].*)?", re.IGNORECASE)


@dataclass(frozen=True)
class SampleTable:
    """Point samples as read from a file. A censored value is 0."""

    line_numbers: IndexArray  # (sample,)
    coordinates: Matrix  # (sample, axis)
    values: Matrix  # (sample, part)
    detection_limits: Matrix | None  # (sample, part); 0 where the cell has no limit


def find_geographic_axes(axes: Sequence[Hashable]) -> list[int] | None:
    """Return the indices of longitude and latitude in the column names `axes`, or None for other names."""
    if len(axes) != 2:
        return None
    names = list(map(normalize_name, axes))
    for first, second in (0, 1), (1, 0):
        if LONGITUDE_COLUMN_PATTERN.fullmatch(names[first]) and LATITUDE_COLUMN_PATTERN.fullmatch(
            names[second]
        ):
            return [first, second]
    return None


def _normalize_column_name(name: str) -> str:
    return normalize_name(name.replace("_", " "))


def _remove_units(name: str) -> str:
    return _normalize_column_name(UNITS_SUFFIX_PATTERN.sub("", name))


def _find_named_column(table: CSVTable, name: str) -> int:
    """Return the index of column `name`: an exact match, else ignoring case and spacing, else also units."""
    header = list(map(unescape_formula, table.header))
    for normalize in (str, _normalize_column_name, _remove_units):
        matches = [index for index, candidate in enumerate(header) if normalize(candidate) == normalize(name)]
        if len(matches) > 1:
            raise InputError(f"{len(matches)} columns are named {name!r}; expected unique column names")
        if matches:
            return matches[0]
    choices = header
    if len(header) > MAX_LISTED_COLUMN_COUNT:
        choices = get_close_matches(name, header, n=MAX_LISTED_COLUMN_COUNT, cutoff=0)
    raise InputError(f"the table has no column {name!r}; choose from {', '.join(choices)}")


def _find_named_columns(table: CSVTable, names: Sequence[str]) -> list[int]:
    indices = [_find_named_column(table, name) for name in names]
    for name, index in zip(names, indices, strict=True):
        if indices.count(index) > 1:
            raise InputError(f"column {name!r} is requested {indices.count(index)} times; list it once")
    return indices


def _strip_qualifiers(cell: str) -> str:
    """Return `cell` without "<" and "%". A non-detect without a limit becomes "0"."""
    if UNDETECTED_PATTERN.fullmatch(cell):
        return "0"
    return BELOW_LIMIT_PATTERN.sub("", cell, count=1).rstrip("% ") or cell


def _match_cells(cells: list[list[str]], match: Callable[[str], re.Match[str] | None]) -> BoolArray:
    return np.array([[match(cell) is not None for cell in row] for row in cells])


def _reject_cells(table: CSVTable, cells: list[list[str]], is_invalid: BoolArray, reason: str) -> None:
    """Raise `InputError` for the first of `cells` (row, column) that `is_invalid` marks."""
    if is_invalid.any():
        row, column = np.argwhere(is_invalid)[0]
        raise InputError(f"line {table.line_numbers[row]} has {cells[row][column]!r}, {reason}")


def read_samples(
    source: FilePath, axes: Sequence[str], parts: Sequence[str], domain: Domain, negative_limits: bool = False
) -> SampleTable:
    """Read the coordinate columns `axes` and the value columns `parts`.

    A cell such as "<0.5" is censored at that detection limit. With `negative_limits`, so is "-0.5".
    """
    with wrap_read_errors(source) as path:
        table = read_csv_table(path)
        indices = _find_named_columns(table, [*axes, *parts])
        axis_indices = indices[: len(axes)]
        part_indices = indices[len(axes) :]
        cells = [[row[index] for index in part_indices] for row in table.rows]
        stripped_rows = [
            [row[index] for index in axis_indices] + [_strip_qualifiers(row[index]) for index in part_indices]
            for row in table.rows
        ]
        numbers = replace(table, rows=stripped_rows).parse_columns(list(range(len(indices))))
        coordinates, values = np.hsplit(numbers, [len(axes)])
        is_censored = _match_cells(cells, BELOW_LIMIT_PATTERN.match)
        if domain.log_basis is None:
            is_undetected = _match_cells(cells, UNDETECTED_PATTERN.fullmatch)
            reason = (
                f"but the domain {domain.name!r} has no detection limits; expected a number or an empty cell"
            )
            _reject_cells(table, cells, is_censored | is_undetected, reason)
        else:
            reason = "which appears to be a code for no data; expected an empty cell"
            _reject_cells(table, cells, _match_cells(cells, NODATA_PATTERN.fullmatch), reason)
            if negative_limits:
                is_censored |= values < 0
                values = np.abs(values)
            reason = (
                "which is negative; correct it, or pass --negative-limits if it encodes a detection limit"
            )
            _reject_cells(table, cells, values < 0, reason)
        joined_cells = [[", ".join(row)] for row in cells]
        is_outside = is_outside_domain(values, domain)[:, None]
        _reject_cells(table, joined_cells, is_outside, f"but values must {domain.rule}; correct them")
    return SampleTable(
        line_numbers=np.array(table.line_numbers),
        coordinates=coordinates,
        values=np.where(is_censored, 0, values),
        detection_limits=np.where(is_censored, values, 0) if is_censored.any() else None,
    )


def read_targets(source: FilePath, axes: Sequence[str]) -> Matrix:
    """Read the coordinate columns `axes` as (point, axis). Raises `InputError` if a value is missing."""
    with wrap_read_errors(source) as path:
        table = read_csv_table(path)
        return table.parse_complete_columns(_find_named_columns(table, axes), "a coordinate")
