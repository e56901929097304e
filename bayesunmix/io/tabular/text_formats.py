"""Spectra in the text formats of archives and instruments: ENVI plots, ECOSTRESS, RELAB, USGS and ASD."""

import re
from itertools import takewhile
from pathlib import Path

import numpy as np

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import Matrix, Vector
from bayesunmix.inputs.bands import build_band_coordinates, find_axis_units
from bayesunmix.io.files import TEXT_SUFFIXES, WORKBOOK_SUFFIXES
from bayesunmix.io.labelled_spectra import LabelledSpectra
from bayesunmix.io.tabular.cells import is_number
from bayesunmix.io.tabular.csv_table import CSVTable, read_csv_table
from bayesunmix.io.tabular.options import TableOptions, format_option
from bayesunmix.io.tabular.text_rows import check_decoded, read_text

USGS_TITLE_PATTERN = re.compile(r"\s*s\w+ +Record= ?\d+: *(.*)")
# The titles of USGS records that are not spectra.
USGS_ANCILLARY_PATTERN = re.compile(
    r"\s*(wavelengths|wavenumber|resolution +in|bandpass|error ?bars)\b", re.IGNORECASE
)
ANCILLARY_FILE_PATTERN = re.compile(r"^(readme|licen[cs]e|\.|~\$)|ancillary", re.IGNORECASE)
MAX_TITLE_LENGTH = 500  # characters
MAX_ECOSTRESS_HEADER_LINES = 100
MAX_LISTED_FIELD_COUNT = 6  # in an error message


def _read_nonblank_lines(path: Path) -> list[str]:
    return [line for line in read_text(path).splitlines() if line.strip()]


def _parse_numeric_lines(lines: list[str], row_count: int | None = None) -> Matrix:
    """Return the first `row_count` of `lines`, or all of them, as floats (column, row)."""
    rows = lines[:row_count]
    if len(rows) < (row_count or 1):
        raise InputError(
            f"expected {row_count or '1 or more'} rows of numbers, but the file has {len(rows)}; "
            "copy it again if it is truncated"
        )
    return np.loadtxt(rows, ndmin=2).T


def _parse_envi_plot(lines: list[str]) -> LabelledSpectra:
    header = list(takewhile(lambda line: line.startswith("Column "), lines[1:]))
    axis_name, *labels = (re.sub(r"^Column \d+: *|~~\d+.*", "", line).strip() for line in header or [""])
    centres, *spectra = _parse_numeric_lines(lines[1 + len(header) :])
    if len(spectra) != len(labels):
        raise InputError(
            f"the header lists {len(labels)} spectra, but the data have {len(spectra)}; export the plot again"
        )
    band_coords = build_band_coordinates(len(centres), centres, find_axis_units(axis_name))
    return LabelledSpectra(np.array(spectra), labels, band_coords)


def _split_ecostress_header(lines: list[str]) -> tuple[dict[str, str], list[str]]:
    """Return the header's fields by lowercase key, and the data lines."""
    data_start = 1 + max(index for index, line in enumerate(lines) if ":" in line)
    while data_start < len(lines) and not all(map(is_number, lines[data_start].split())):
        data_start += 1
    fields = {}
    for line in lines[:data_start]:
        key, colon, value = line.partition(":")
        if colon:
            fields[key.strip().lower()] = " ".join(value.split())
    return fields, lines[data_start:]


def _parse_ecostress(lines: list[str], class_column: str | None) -> LabelledSpectra:
    fields, data_lines = _split_ecostress_header(lines)
    class_field = class_column or "name"
    label = fields.get(class_field.lower())
    if not label:
        raise InputError(
            f"the header has no field {class_field!r}; "
            f"set class_column to one of {', '.join(list(fields)[:MAX_LISTED_FIELD_COUNT])}"
        )
    declared_count = fields.get("number of x values", "")
    centres, values = _parse_numeric_lines(
        data_lines, int(declared_count) if declared_count.isdigit() else None
    )[:2]
    if re.search(r"percent|%", fields.get("y units", ""), re.IGNORECASE):
        values = values / 100
    band_coords = build_band_coordinates(len(centres), centres, find_axis_units(fields["x units"]))
    return LabelledSpectra(values[None], [label], band_coords)


def read_number_list(path: Path) -> Vector:
    """Read a list of numbers, one per line or all on one line. Leading lines of text are skipped."""
    rows = [re.split(r"[\s,;]+", line.strip()) for line in _read_nonblank_lines(path)]
    start = next((index for index, row in enumerate(rows) if is_number(row[0])), len(rows))
    rows = rows[start:]
    column_count = max(map(len, rows), default=0)
    if not rows or (len(rows) > 1 and column_count > 1):
        raise InputError(
            f"the file has {len(rows)} numeric rows and {column_count} columns; "
            "expected one number per line, with a point as the decimal mark"
        )
    return np.array(rows, float).ravel()


def _find_usgs_wavelengths(path: Path, title: str, band_count: int) -> Vector | None:
    """Return the wavelengths in µm from their file, in the spectrum's directory or its parent.

    The file is identified by its length, and then by the instrument, which is the title's last word but one.
    """
    candidates = {}
    for directory in path.absolute().parents[:2]:
        for wavelength_path in directory.glob("*_[Ww]avelengths*.txt"):
            centres = read_number_list(wavelength_path)
            if len(centres) == band_count:
                candidates[wavelength_path.name] = centres
    if len(candidates) > 1:
        words = title.split()
        instrument = words[-2] if len(words) > 1 else ""
        candidates = {name: centres for name, centres in candidates.items() if f"_{instrument[:3]}" in name}
    return next(iter(candidates.values())) if len(candidates) == 1 else None


def _read_usgs_spectrum(path: Path, title: str) -> LabelledSpectra:
    if USGS_ANCILLARY_PATTERN.match(title):
        raise InputError(f"the USGS record {title.strip()!r} is ancillary data; expected a spectrum")
    values = read_number_list(path)
    centres = _find_usgs_wavelengths(path, title, len(values))
    return LabelledSpectra(values[None], [title], build_band_coordinates(len(values), centres, "um"))


def _is_ancillary_file(path: Path) -> bool:
    """Return whether a file in a directory is documentation or a USGS record without a spectrum."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        title_match = USGS_TITLE_PATTERN.match(file.readline(MAX_TITLE_LENGTH))
    if title_match and USGS_ANCILLARY_PATTERN.match(title_match[1]):
        return True
    return ANCILLARY_FILE_PATTERN.search(path.name) is not None


def select_spectrum_files(paths: list[Path], suffixes: tuple[str, ...] = TEXT_SUFFIXES) -> list[Path]:
    """Return the files of spectra among a directory's `paths`: those with `suffixes`, or else workbooks."""

    def select_files(accepted_suffixes: tuple[str, ...]) -> list[Path]:
        candidates = [path for path in paths if path.suffix.lower() in accepted_suffixes and path.is_file()]
        return [path for path in candidates if not _is_ancillary_file(path)]

    return select_files(suffixes) or select_files(WORKBOOK_SUFFIXES)


def get_default_label(path: Path) -> str:
    """Return the name of a spectrum that its file does not name: the file name without suffixes."""
    return path.name.partition(".asd")[0] if ".asd" in path.name else path.stem


def read_spectra_table(path: Path, options: TableOptions) -> CSVTable:
    """Read the table in a text file, or in the worksheet that `options` selects."""
    return read_csv_table(path, options.sheet, format_option("sheet"))


def _parse_archive_lines(path: Path, lines: list[str], class_column: str | None) -> LabelledSpectra | None:
    first_line = lines[0] if lines else ""
    if first_line.startswith("ENVI ASCII Plot File"):
        return _parse_envi_plot(lines)
    has_x_units = any(line.startswith("X Units") for line in lines[:MAX_ECOSTRESS_HEADER_LINES])
    if first_line.startswith("Name:") and has_x_units:
        return _parse_ecostress(lines, class_column)
    if title_match := USGS_TITLE_PATTERN.match(first_line):
        return _read_usgs_spectrum(path, title_match[1])
    if first_line.strip().isdigit() and path.suffix.lower() == ".asc":  # RELAB's older format
        centres, values = _parse_numeric_lines(lines[1:], int(first_line))[:2]
        band_coords = build_band_coordinates(len(centres), centres, "nm")
        return LabelledSpectra(values[None], [get_default_label(path)], band_coords)
    return None


def read_archive_spectra(path: Path, class_column: str | None) -> LabelledSpectra | None:
    """Read a file whose first line identifies one of this module's formats. Return None for any other."""
    if path.suffix.lower() not in TEXT_SUFFIXES:
        return None
    spectra = _parse_archive_lines(path, _read_nonblank_lines(path), class_column)
    if spectra is not None:
        check_decoded(", ".join(spectra.labels))
    return spectra
