"""Parsing and escaping of the cells of a CSV file."""

import re
from contextlib import suppress

import numpy as np

from bayesunmix.core.errors import InputError

MISSING_VALUE_TOKENS = {"", "na", "nan", "n/a", "#n/a", "null", "none", "-"}
NUMBER_PATTERN = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
DECIMAL_CHARACTERS_PATTERN = re.compile(r"[-+.0-9eE]*")
SUMMARY_LABEL_PATTERN = re.compile(  # the label of a row or column of summary statistics
    r"((sub|grand )?totals?|sum|mean|average|sd|st(an)?d(ard)?[ ._]*(dev\w*)?|stdev|min|max)\W*",
    re.IGNORECASE,
)
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{text}" if text.lstrip(" ").startswith(FORMULA_PREFIXES) else text


def unescape_formula(cell: str) -> str:
    """Remove the apostrophe that `escape_formula` adds."""
    return cell[1:] if escape_formula(cell[1:]) == cell else cell


def is_number(cell: str) -> bool:
    """Return whether `cell` is a finite number, with a point or a comma as its decimal mark."""
    return NUMBER_PATTERN.fullmatch(cell) is not None


def is_missing(cell: str) -> bool:
    """Return whether `cell` is empty or a missing-value token such as NA."""
    return cell.lower() in MISSING_VALUE_TOKENS


def parse_numbers(cells: list[str], line_number: int) -> list[float]:
    """Return `cells` as floats, with NaN for missing values. Raises `InputError` for any other text."""
    if DECIMAL_CHARACTERS_PATTERN.fullmatch("".join(cells)):
        with suppress(ValueError):  # fast path: on these characters, `float` agrees with NUMBER_PATTERN
            return list(map(float, cells))
    for cell in cells:
        if not is_number(cell) and not is_missing(cell):
            raise InputError(f"line {line_number} has {cell!r}; expected a number or an empty cell")
    return [np.nan if is_missing(cell) else float(cell.replace(",", ".")) for cell in cells]
