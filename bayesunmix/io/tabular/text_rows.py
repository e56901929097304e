"""The rows of a delimited text file, with detection of the delimiter."""

import csv
import io
import re
from pathlib import Path
from typing import NamedTuple

from bayesunmix.core.errors import InputError

MAX_TEXT_FILE_BYTES = 2**30
DELIMITER_SAMPLE_LENGTH = 2**20  # characters
ASCII_REPLACEMENTS = str.maketrans("\N{MINUS SIGN}\N{NO-BREAK SPACE}", "- ")
NUMERIC_LINE_PATTERN = re.compile(r"[-+\d.,;|eE\s]*")
SPACED_NUMBERS_PATTERN = re.compile(r" *(?:[-+]?\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?(?: +|$)){2,}+")
MIN_NUMERIC_LINE_PROPORTION = 0.25  # above it, the lines of text do not affect the delimiter


class Row(NamedTuple):
    """The stripped cells of a line of text or a worksheet's row."""

    line_number: int  # from 1
    cells: list[str]


def build_row(line_number: int, cells: list[str]) -> Row:
    """Return a row of stripped `cells`, with ASCII minus signs and spaces."""
    if not "".join(cells).isascii():
        cells = [cell.translate(ASCII_REPLACEMENTS) for cell in cells]
    return Row(line_number, list(map(str.strip, cells)))


def read_text(path: Path) -> str:
    """Return the content of a UTF-8 file, without any byte order mark and with U+FFFD for invalid bytes."""
    file_bytes = path.stat().st_size
    if file_bytes > MAX_TEXT_FILE_BYTES:
        raise InputError(
            f"the file has {file_bytes:,} bytes, but the limit for text is {MAX_TEXT_FILE_BYTES:,}; "
            "subsample it, or save it as an ENVI library"
        )
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError("the file has null bytes, so it is not UTF-8 text; save the table as CSV UTF-8")
    return text


def check_decoded(text: str) -> None:
    """Raise `InputError` if `text`, which is a name or a value in use, had bytes that are not UTF-8."""
    if "\N{REPLACEMENT CHARACTER}" in text:
        raise InputError(f"the text {text!r} is not valid UTF-8; save the file as CSV UTF-8")


def detect_delimiter(text: str) -> str:
    """Return the delimiter of most data lines. The comma is tested last, as it may be a decimal mark."""
    lines = [re.sub(r'"[^"]*"', "", line) for line in text[:DELIMITER_SAMPLE_LENGTH].splitlines()]
    lines = [line for line in lines if line.strip()]
    numeric_lines = [line for line in lines if NUMERIC_LINE_PATTERN.fullmatch(line)]
    if len(numeric_lines) > MIN_NUMERIC_LINE_PROPORTION * len(lines):
        lines = numeric_lines
    for delimiter in "\t;|":
        if 2 * sum(delimiter in line for line in lines) > len(lines):
            return delimiter
    if 2 * sum(SPACED_NUMBERS_PATTERN.fullmatch(line) is not None for line in lines) > len(lines):
        return " "
    return "," if any("," in line for line in lines) else " "


def _join_units(cells: list[str]) -> list[str]:
    """Rejoin space-delimited headings such as `Wavelength (nm)`, and remove a leading comment sign."""
    joined_cells: list[str] = []
    for cell in cells[1:] if cells[:1] == ["#"] else cells:
        if joined_cells and cell.startswith(("(", "[", "%")) and not joined_cells[0].startswith(("(", "[")):
            joined_cells[-1] += f" {cell}"
        else:
            joined_cells.append(cell)
    return joined_cells


def split_rows(text: str, delimiter: str) -> list[Row]:
    """Return the non-empty rows of `text`."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [
            build_row(reader.line_num, _join_units(cells) if delimiter == " " else cells) for cells in reader
        ]
    except csv.Error as error:
        raise InputError(
            f"line {reader.line_num} is not valid CSV ({error}); save the file as CSV UTF-8"
        ) from None
    return [row for row in rows if any(row.cells)]
