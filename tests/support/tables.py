"""Writers of small tables, as delimited text and as workbooks."""

import zipfile
from html import escape

import numpy as np

SCHEMA = "http://schemas.openxmlformats.org"


def make_peak_spectra(axis, count=3):
    """Return `count` spectra of one Gaussian peak each, with shape (count, len(axis)) and 6 decimals."""
    positions = (axis - axis.min()) / np.ptp(axis)
    peak_positions = np.linspace(0.2, 0.8, count)[:, None]
    return np.round(0.1 + 0.6 * np.exp(-(((positions - peak_positions) / 0.1) ** 2)), 6)


def write_rows(path, rows, delimiter=",", encoding="utf-8"):
    """Write `rows`, each of which is a line of text or a sequence of cells, and return `path`."""
    lines = [
        row
        if isinstance(row, str)
        else delimiter.join(cell if isinstance(cell, str) else f"{cell:.10g}" for cell in row)
        for row in rows
    ]
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(lines) + "\n", encoding=encoding)
    return path


def _format_relationships(kind, targets):
    entries = "".join(
        f'<Relationship Id="r{index}" Type="{SCHEMA}/officeDocument/2006/relationships/{kind}" '
        f'Target="{target}"/>'
        for index, target in enumerate(targets)
    )
    return f'<Relationships xmlns="{SCHEMA}/package/2006/relationships">{entries}</Relationships>'


def _format_cell(cell):
    if not isinstance(cell, str):
        return f"<c><v>{cell}</v></c>"
    if cell.startswith("#"):
        return f'<c t="e"><v>{cell}</v></c>'
    return f'<c t="inlineStr"><is><t>{escape(cell)}</t></is></c>'


def write_workbook(path, **rows_by_sheet):
    """Write an xlsx file with one worksheet per keyword, and return `path`."""
    namespace = f'xmlns="{SCHEMA}/spreadsheetml/2006/main"'
    sheets = "".join(
        f'<sheet name="{name}" sheetId="{index + 1}" r:id="r{index}"/>'
        for index, name in enumerate(rows_by_sheet)
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("_rels/.rels", _format_relationships("officeDocument", ["xl/workbook.xml"]))
        archive.writestr(
            "xl/_rels/workbook.xml.rels",
            _format_relationships("worksheet", [f"{name}.xml" for name in rows_by_sheet]),
        )
        archive.writestr(
            "xl/workbook.xml",
            f'<workbook {namespace} xmlns:r="{SCHEMA}/officeDocument/2006/relationships">'
            f"<sheets>{sheets}</sheets></workbook>",
        )
        for name, rows in rows_by_sheet.items():
            cells = "".join(f"<row>{''.join(map(_format_cell, row))}</row>" for row in rows)
            archive.writestr(
                f"xl/{name}.xml", f"<worksheet {namespace}><sheetData>{cells}</sheetData></worksheet>"
            )
    return path
