"""The flags that control how a cube is read. They become keywords of `read_cube`."""

import argparse
from pathlib import Path
from typing import Any

from bayesunmix.cli.flags import FlagSpecs, add_flags, collect_keywords


def parse_window(text: str) -> list[int]:
    return [int(number) for number in text.split(",")]


READING_FLAGS: FlagSpecs = {
    "variable": {"metavar": "NAME", "help": "the array to read, where the file holds several"},
    "sheet": {"metavar": "NAME", "help": "the worksheet to read, where a workbook has several"},
    "spectra_in": {
        "choices": ("rows", "columns"),
        "help": "whether each spectrum of a table is a row or a column (default: by its headings)",
    },
    "value_column": {
        "metavar": "NAME",
        "help": "a table's column of measured values, by name or number, where it has several quantities",
    },
    "sensor": {
        "metavar": "NAME",
        "help": "sentinel-2 or landsat-8 (4 to 9); it may list bands, as in s2:B2,B3,B4",
    },
    "wavelengths": {"metavar": "LIST", "help": "the bands' centres, with commas, or a file of them"},
    "fwhm": {"metavar": "LIST", "help": "the bands' widths, or one for all"},
    "wavelength_units": {"metavar": "UNITS", "help": "nm, um or cm-1"},
    "wavelength_range": {"metavar": "RANGES", "help": "the bands to use, as in 400-2400"},
    "exclude": {"metavar": "RANGES", "help": "the bands to exclude, as in 1340-1460,1790-1960"},
    "scale": {"type": float, "metavar": "X", "help": "the factor for the stored values, as in 0.0001"},
    "offset": {"type": float, "metavar": "X", "help": "the offset that is added after scaling, as in -0.1"},
    "nodata": {"type": float, "metavar": "X", "help": "the stored value that marks missing data"},
    "mask": {
        "type": Path,
        "action": "append",
        "metavar": "FILE",
        "help": "pixels to exclude: 'auto' for the product's own cloud mask, or a raster that is not 0 "
        "there; {stem} in its path is the cube's name",
    },
    "mask_kind": {
        "metavar": "KIND",
        "help": "plain, scl, qa_pixel, qa60, fmask, msk_classi or ql_quality-2 (default: by name)",
    },
    "mask_flags": {"metavar": "LIST", "help": "which of cloud,shadow,water,snow a coded mask excludes"},
    "window": {
        "type": parse_window,
        "metavar": "ROW,COL,HEIGHT,WIDTH",
        "help": "the window to read, with indices from 0",
    },
    "resolution": {
        "type": float,
        "metavar": "X",
        "help": "the pixel size for band files (default: coarsest)",
    },
    "crs": {"metavar": "CRS", "help": "such as EPSG:32633, where the file gives coordinates without one"},
}


def add_reading_flags(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, "reading the cube", READING_FLAGS)


def collect_reading_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the keywords of `read_cube` that the flags of `add_reading_flags` set."""
    return collect_keywords(arguments, READING_FLAGS)
