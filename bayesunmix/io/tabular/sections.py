"""Separation of a file's rows into a preamble, header rows and data, without footers and annotations."""

import re
from collections import Counter
from itertools import takewhile
from typing import NamedTuple

from bayesunmix.core.errors import InputError
from bayesunmix.io.tabular.cells import SUMMARY_LABEL_PATTERN, is_missing, is_number
from bayesunmix.io.tabular.headings import is_axis_heading, is_label_heading
from bayesunmix.io.tabular.text_rows import Row

MIN_FILLED_CELL_PROPORTION = 0.75  # of the table's width, in a data row
INSPECTED_CELL_COUNT = 8  # per row, to classify it as numeric
MAX_HEADER_ROW_COUNT = 3  # names, units and comments
KEY_PATTERN = re.compile(r"(?!unnamed).*(=|:(\s|$))|[xy] ?units?$", re.IGNORECASE)
DAMAGED_NUMBER_PATTERN = re.compile(r"(\w+ )?[-+]?\d+[^\w\s]\d+\S?|\d+\S\d*|[-+]?inf|#.+[!?]", re.IGNORECASE)
# The first cell of a row of units or of Orange's column types, in a table with text labels.
SUBHEADER_LABEL_PATTERN = re.compile(r"|-|units?|[(\[].*[)\]]|[ds]|discrete|string|text", re.IGNORECASE)


class TableSections(NamedTuple):
    """The parts of a file. If the table has no header, `header` is its first row of numbers."""

    preamble: list[Row]
    header: Row
    subheaders: list[Row]  # such as a row of units
    data_rows: list[Row]


def _count_filled_cells(row: Row) -> int:
    return len(row.cells) - row.cells.count("")


def _get_first_cell(row: Row) -> str:
    return next(filter(None, row.cells))


def _has_numbers(cells: list[str]) -> bool:
    return any(is_number(cell.rstrip("% ")) for cell in cells)


def _is_sparse(row: Row, table_width: int) -> bool:
    """Return whether `row` has so few non-empty cells that it may be a title, comment or footnote."""
    filled_count = _count_filled_cells(row)
    if filled_count < min(2, table_width):
        return True
    return filled_count < min(table_width - 1, MIN_FILLED_CELL_PROPORTION * table_width)


def _is_metadata(row: Row, table_width: int) -> bool:
    """Return whether `row`, which is outside the data, is a title, a comment or a key with its values."""
    first_cell = _get_first_cell(row)
    filled_count = _count_filled_cells(row)
    if _is_sparse(row, table_width):
        return True
    if KEY_PATTERN.match(first_cell) and not is_axis_heading(first_cell):
        return True
    if first_cell.startswith("#") and len(first_cell) > 1:
        return filled_count != table_width and not is_axis_heading(first_cell)
    return filled_count == 2 < table_width and bool(row.cells[0]) and not _has_known_heading(row)


def _has_known_heading(row: Row) -> bool:
    first_cell = _get_first_cell(row)
    return is_axis_heading(first_cell) or is_label_heading(first_cell)


def _find_numeric_rows(rows: list[Row]) -> list[int]:
    """Return the indices of the rows without text, or none if most numbers are in rows that have text."""
    indices = []
    number_surplus = 0
    for index, row in enumerate(rows):
        cells = [cell for cell in row.cells[:INSPECTED_CELL_COUNT] if not is_missing(cell)]
        number_count = sum(map(is_number, cells))
        if number_count == len(cells) > 1:
            indices.append(index)
            number_surplus += number_count
        else:
            number_surplus -= number_count
    return indices if number_surplus > 0 else []


def is_damaged_data_row(cells: list[str]) -> bool:
    """Return whether `cells` are numbers, apart from one that is missing, mistyped or an error code."""
    other_cells = [cell for cell in cells if not is_number(cell)]
    if len(other_cells) != 1 or len(cells) < 2 or (not cells[0] and (len(cells) > 2 or cells[1].isdecimal())):
        return False  # an empty first cell is the corner of a header
    return is_missing(other_cells[0]) or DAMAGED_NUMBER_PATTERN.fullmatch(other_cells[0]) is not None


def _find_numeric_header(rows: list[Row], data_start: int, table_width: int, is_spaced: bool) -> int:
    """Return the index of the header above the numbers at `data_start`, or of the first data row."""
    candidates = [
        index
        for index, row in enumerate(rows[:data_start])
        if not _is_metadata(row, table_width) and (not is_spaced or _count_filled_cells(row) == table_width)
    ]
    named_candidates = [index for index in candidates if _has_known_heading(rows[index])]
    if table_width > 2 and not is_spaced:
        recent_candidates = [
            index for index in named_candidates if index in candidates[-MAX_HEADER_ROW_COUNT:]
        ]
        return next(iter(recent_candidates or named_candidates or candidates), data_start)
    # Here a key with its value, or a sentence, may have as many cells as a header.
    if len(candidates) == 1 and (named_candidates or candidates[0] == data_start - 1):
        return candidates[0]
    text_candidates = [index for index in candidates if not _has_numbers(rows[index].cells)]
    for index in text_candidates[-MAX_HEADER_ROW_COUNT:]:
        if index in named_candidates and index in candidates[-MAX_HEADER_ROW_COUNT:]:
            return index
    is_continued_preamble = table_width == 2 and len(candidates) > 1
    return data_start - 1 if data_start - 1 in text_candidates and not is_continued_preamble else data_start


def _remove_footer(rows: list[Row], data_end: int, table_width: int) -> list[Row]:
    """Remove the keys and values that follow the last row of numbers and a blank line or a title."""
    cell_count = len(rows[data_end - 1].cells)

    def is_data(row: Row) -> bool:
        first_cell = _get_first_cell(row)
        is_full_row = len(row.cells) >= cell_count and table_width > 2 and not KEY_PATTERN.match(first_cell)
        return is_number(first_cell) or (is_full_row and _has_numbers(row.cells))

    for index in range(data_end, len(rows)):
        row = rows[index]
        is_after_gap = row.line_number > rows[index - 1].line_number + 1
        is_title = _is_sparse(row, table_width) and not _has_numbers(row.cells)
        if is_after_gap or is_title or KEY_PATTERN.match(_get_first_cell(row)):
            return rows[:index] + list(filter(is_data, rows[index:]))
    return rows


def _is_subheader(row: Row, is_numeric_table: bool) -> bool:
    if _has_numbers(row.cells):
        return False
    if all(map(is_missing, row.cells[1:])):  # a sample without values, unless it has no name either
        return row.cells[0] in ("", "-")
    return is_numeric_table or SUBHEADER_LABEL_PATTERN.fullmatch(row.cells[0]) is not None


def split_sections(rows: list[Row], is_spaced: bool) -> TableSections:
    """Split non-empty `rows`. `is_spaced` says that spaces delimit the cells, and thus also words."""
    numeric_indices = _find_numeric_rows(rows)
    row_counts = Counter(map(_count_filled_cells, [rows[index] for index in numeric_indices] or rows))
    table_width = max(row_counts, key=lambda width: width * row_counts[width], default=0)
    if numeric_indices:
        data_start = numeric_indices[0]
        while table_width == 2 and data_start > 0 and is_damaged_data_row(rows[data_start - 1].cells):
            data_start -= 1
        start = _find_numeric_header(rows, data_start, table_width, is_spaced)
        if not any(map(is_label_heading, rows[start].cells)):  # labels may be numbers or text
            rows = _remove_footer(rows, numeric_indices[-1] + 1, table_width)
    else:
        start = next((index for index, row in enumerate(rows) if not _is_metadata(row, table_width)), 0)
    body = rows[start + 1 :]
    subheaders = []
    if any(_has_numbers(row.cells) for row in body):
        subheaders = list(takewhile(lambda row: _is_subheader(row, bool(numeric_indices)), body))
    header_cells = [row.cells for row in rows[start : start + 1 + len(subheaders)]]
    if header_cells and all(map(is_number, header_cells[0])):
        header_cells = []
    # A sparse row that contains numbers is a spectrum with missing values.
    data_rows = [
        row
        for row in body[len(subheaders) :]
        if row.cells not in header_cells and (not _is_sparse(row, table_width) or _has_numbers(row.cells[1:]))
    ]
    while data_rows and SUMMARY_LABEL_PATTERN.fullmatch(_get_first_cell(data_rows[-1])):
        data_rows.pop()
    if not data_rows:
        raise InputError("the file has no data rows; expected a header followed by at least one row")
    return TableSections(rows[:start], rows[start], subheaders, data_rows)
