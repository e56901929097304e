"""A table of text cells from a delimited file or a worksheet, and its conversion to numbers."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import Matrix
from bayesunmix.io.files import WORKBOOK_SUFFIXES
from bayesunmix.io.tabular.cells import is_missing, is_number, parse_numbers
from bayesunmix.io.tabular.sections import TableSections, is_damaged_data_row, split_sections
from bayesunmix.io.tabular.text_rows import check_decoded, detect_delimiter, read_text, split_rows
from bayesunmix.io.tabular.workbooks import read_worksheet_rows

TYPE_INFERENCE_ROW_COUNT = 200
GROUPED_THOUSANDS_PATTERN = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")

type CellsByMark = dict[str, list[tuple[int, str]]]  # the line number and text of cells with "," and "."


@dataclass(frozen=True)
class CSVTable:
    """The header and data rows of a CSV file or a worksheet, as stripped strings."""

    header: list[str]
    rows: list[list[str]]
    line_numbers: list[int]  # of the rows in the file, from 1
    delimiter: str  # empty for a worksheet
    header_line_number: int = 1
    subheaders: list[list[str]] = field(default_factory=list)  # rows of text below the header, such as units
    superheader: list[str] = field(default_factory=list)  # the row above the header, which may name columns
    preamble: list[str] = field(default_factory=list)  # the lines above the header

    @property
    def column_indices(self) -> range:
        return range(len(self.header))

    @property
    def is_headerless(self) -> bool:
        """Whether `header` is a row of numbers, and thus band centres or data."""
        is_numeric = is_number(self.header[0]) and all(
            is_number(cell) or is_missing(cell) for cell in self.header
        )
        return is_numeric or is_damaged_data_row(self.header)

    def get_heading(self, index: int) -> str:
        """Return the name of column `index`, followed by its cells in the subheaders."""
        return " ".join(row[index] for row in (self.header, *self.subheaders)).strip()

    def get_preamble_value(self, key_pattern: str) -> str:
        """Return the rest of the first preamble line whose key matches `key_pattern`, or an empty string."""
        pattern = re.compile(rf"\W*(?:{key_pattern})[\s:=]+(.*)", re.IGNORECASE)
        return next((match[1] for match in map(pattern.match, self.preamble) if match), "")

    def insert_header(self, header: list[str]) -> CSVTable:
        """Return a headerless table under `header`, with its first row among the data rows."""
        line_numbers = [self.header_line_number, *self.line_numbers]
        return replace(
            self, header=header, rows=[self.header, *self.rows], line_numbers=line_numbers, superheader=[]
        )

    def select_rows(self, row_indices: Collection[int]) -> CSVTable:
        """Return a table of the rows `row_indices`."""
        return replace(
            self,
            rows=[self.rows[index] for index in row_indices],
            line_numbers=[self.line_numbers[index] for index in row_indices],
        )

    def get_column(self, index: int) -> list[str]:
        """Return the cells of column `index`."""
        return [row[index] for row in self.rows]

    def is_numeric(self, index: int) -> bool:
        """Return whether at least half of a column's values are numbers.

        A column with a typing error thus stays numeric, and `parse_columns` reports the error.
        """
        cells = [row[index] for row in self.rows[:TYPE_INFERENCE_ROW_COUNT] if not is_missing(row[index])]
        return 2 * sum(map(is_number, cells)) >= len(cells)

    def parse_columns(self, indices: list[int]) -> Matrix:
        """Return the columns `indices` as floats (row, column), with NaN for missing values."""
        values = np.full((len(self.rows), len(indices)), np.nan)
        cells_by_mark: CellsByMark = {",": [], ".": []}
        for row_index, (line_number, row) in enumerate(zip(self.line_numbers, self.rows, strict=True)):
            cells = [row[index] for index in indices]
            values[row_index] = parse_numbers(cells, line_number)
            for mark, marked_cells in cells_by_mark.items():
                marked_cells += [(line_number, cell) for cell in cells if mark in cell]
        self._check_decimal_marks(cells_by_mark)
        return values

    def parse_complete_columns(self, indices: list[int], expected: str) -> Matrix:
        """Return the columns `indices` as floats. A missing value raises an error that names `expected`."""
        values = self.parse_columns(indices)
        if np.isnan(values).any():
            row, column = np.argwhere(np.isnan(values))[0]
            raise InputError(
                f"line {self.line_numbers[row]}, column {self.header[indices[column]]!r} is empty; "
                f"expected {expected}"
            )
        return values

    def _check_decimal_marks(self, cells_by_mark: CellsByMark) -> None:
        """Raise `InputError` if the marks are mixed, or if all could be thousands separators."""
        if cells_by_mark[","] and cells_by_mark["."]:
            line_number, cell = min(cells_by_mark.values(), key=len)[0]
            raise InputError(
                f"line {line_number} has {cell!r}, but other numbers have another decimal mark; "
                "use one decimal mark throughout"
            )
        candidates = cells_by_mark[","]
        if not candidates and self.delimiter == ";":  # locales with this delimiter group digits by points
            candidates = cells_by_mark["."]
        if candidates and all(GROUPED_THOUSANDS_PATTERN.fullmatch(cell) for _, cell in candidates):
            line_number, cell = candidates[0]
            raise InputError(
                f"line {line_number} has {cell!r}, with either a decimal or thousands separator; "
                "save the file comma-delimited and without digit grouping"
            )


def _align_header(sections: TableSections) -> list[str]:
    """Return the header without comment signs, and without padding tabs that the data rows lack."""
    header = [re.sub(r"^#+ *(?=\w[^!?/]*$)", "", name) for name in sections.header.cells]
    names = list(filter(None, header))
    first_cells = sections.data_rows[0].cells
    is_padded = len(header) > len(first_cells) and len(names) == len(list(filter(None, first_cells)))
    return names if is_padded and first_cells[0] else header


def _select_cells(cells: list[str], indices: list[int]) -> list[str]:
    return [cells[index] if index < len(cells) else "" for index in indices]


def _build_table(sections: TableSections, delimiter: str) -> CSVTable:
    header = _align_header(sections)
    data_rows = sections.data_rows
    indices = [
        index
        for index, name in enumerate(header)
        if name or any(index < len(cells) and cells[index] for _, cells in data_rows)
    ]
    for line_number, cells in data_rows:
        if len(cells) <= indices[-1] or any(cells[len(header) :]):
            raise InputError(
                f"line {line_number} has {len(cells)} cells; expected {len(header)}, as in the header"
            )
    for row in sections.header, *sections.subheaders, *data_rows:
        if not "".join(row.cells).isascii():
            for cell in row.cells:
                check_decoded(cell)
    return CSVTable(
        header=_select_cells(header, indices),
        rows=[[cells[index] for index in indices] for _, cells in data_rows],
        line_numbers=[row.line_number for row in data_rows],
        delimiter=delimiter,
        header_line_number=sections.header.line_number,
        subheaders=[_select_cells(row.cells, indices) for row in sections.subheaders],
        superheader=_select_cells(sections.preamble[-1].cells, indices) if sections.preamble else [],
        preamble=[" ".join(row.cells).strip() for row in sections.preamble],
    )


def read_csv_table(path: Path, sheet: str | None = None, sheet_option: str = "") -> CSVTable:
    """Read the table in a text file or a workbook, without footers, totals, and empty rows or columns.

    `sheet` is the name of a worksheet, and `sheet_option` the option that sets it, for error messages.
    """
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        delimiter = ""
        rows = read_worksheet_rows(path, sheet, sheet_option)
    elif sheet is not None:
        raise InputError(f"sheet is {sheet!r}, but the file is not a workbook; omit sheet")
    else:
        text = read_text(path)
        delimiter = detect_delimiter(text)
        rows = split_rows(text, delimiter)
    return _build_table(split_sections(rows, is_spaced=delimiter == " "), delimiter)
