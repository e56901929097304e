"""The rows of a worksheet in an Excel or OpenDocument workbook."""

import zipfile
from collections.abc import Iterable
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

from bayesunmix.core.errors import InputError
from bayesunmix.core.names import format_names
from bayesunmix.io.tabular.cells import is_number
from bayesunmix.io.tabular.text_rows import MAX_TEXT_FILE_BYTES, Row, build_row


def _format_cell(value: object) -> str:
    if isinstance(value, CellError):
        return value.value
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _check_uncompressed_size(path: Path) -> None:
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        byte_count = sum(member.file_size for member in archive.infolist())
    if byte_count > MAX_TEXT_FILE_BYTES:
        raise InputError(
            f"the workbook has {byte_count:,} bytes uncompressed, but the limit is {MAX_TEXT_FILE_BYTES:,}; "
            "save the worksheet as CSV"
        )


def _read_rows(workbook: CalamineWorkbook, sheet: str) -> list[Row]:
    worksheet = workbook.get_sheet_by_name(sheet, load_merged_cells=False)
    if not worksheet.height:
        return []
    cell_rows: Iterable[Iterable[object]] = worksheet.iter_rows(preserve_errors=True)
    rows = [
        build_row(line_number, list(map(_format_cell, cells)))
        for line_number, cells in enumerate(cell_rows, 1)
    ]
    return [row for row in rows if any(row.cells)]


def _read_only_table(workbook: CalamineWorkbook, sheet_option: str) -> list[Row]:
    """Return the rows of the only visible worksheet that has numbers, or else of the only one with cells."""
    names = [entry.name for entry in workbook.sheets_metadata if entry.visible == SheetVisibleEnum.Visible]
    filled_sheets = {name: rows for name in names if (rows := _read_rows(workbook, name))}
    numeric_sheets = {
        name: rows
        for name, rows in filled_sheets.items()
        if any(any(map(is_number, row.cells)) for row in rows)
    }
    candidates = numeric_sheets or filled_sheets
    if len(candidates) > 1:
        remedy = f"set {sheet_option} to one of them" if sheet_option else "save one of them as CSV"
        raise InputError(f"the workbook has the worksheets {format_names(list(candidates))}; {remedy}")
    return next(iter(candidates.values()), [])


def read_worksheet_rows(path: Path, sheet: str | None, sheet_option: str) -> list[Row]:
    """Return the non-empty rows of a worksheet as text. A formula yields its stored result.

    `sheet_option` is the option that sets `sheet`, for error messages, or empty if the caller has none.
    """
    _check_uncompressed_size(path)
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            if sheet is None:
                return _read_only_table(workbook, sheet_option)
            if sheet not in workbook.sheet_names:
                choices = format_names(workbook.sheet_names)
                raise InputError(f"the workbook has no worksheet {sheet!r}; choose from {choices}")
            return _read_rows(workbook, sheet)
    except CalamineError as error:
        raise InputError(f"the workbook cannot be read ({error}); save the table as CSV UTF-8") from None
