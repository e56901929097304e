"""The conventional names of a table's columns: labels, the band axis and measured quantities."""

import re

from bayesunmix.core.names import normalize_name
from bayesunmix.inputs.bands import UNITS_PATTERN

# Each tuple holds normalized names, in order of preference.
CLASS_COLUMN_NAMES = (
    "class",
    "classes",
    "class_name",
    "classname",
    "endmember",
    "material",
    "category",
    "label",
    "cover",
)
SAMPLE_COLUMN_NAMES = (
    "name",
    "names",
    "spectra_names",
    "spectrum",
    "sample",
    "sample_name",
    "sample_id",
    "pixel",
    "id",
)
INDEX_COLUMN_NAMES = ("", "id", "index", "fid", "no", "#", "unnamed:_0")

WAVELENGTH_WORDS = r"wave[ _]?lengths?|wl|wvl|wavel|lambda|λ"
AXIS_WORDS = (
    rf"{WAVELENGTH_WORDS}|wave|length|wn|bands?|chan(?:nel)?|cent(?:er|re|ral)|shift|x[-_ ]?axis|rel"
    rf"|{UNITS_PATTERN}"
)
# Every word of the name must match, so that a material such as "center pivot" does not.
# The numeric suffix is the one that pandas adds to a duplicate name.
AXIS_COLUMN_PATTERN = re.compile(
    rf"[#(\[]?\s*(?:{AXIS_WORDS})(?:[\W_]*(?:{AXIS_WORDS}|in|no|nr|number|index|id|name))*+[\W_]*"
    r"(?:(?<=\.)\d+)?$",
    re.IGNORECASE,
)
# Variables along which a series of spectra is measured.
SERIES_COLUMN_PATTERN = re.compile(
    r"(time|date|day|year|depth|temp(erature)?|conc(entration)?|ph|distance|replicate|scan|t|z)(?![a-z\d])",
    re.IGNORECASE,
)
CALIBRATED_WORDS = (
    r"refl(?:ect(?:ance|ivity|ion)?)?|abs(?:orbance|orption)?|trans(?:mittance|mission)|emissivity"
    r"|tgt\W*/\W*ref|%\s*[rt]|[rt]\s*%"
)
INSTRUMENT_WORDS = (
    r"ref(?:erence)?|white|dark|background|target|tgt|sample|raw|norm|dn|counts?|cts|ccd|scope|signal"
    r"|intensity|(?:ir)?rad(?:iance)?|values?|y|a\.? ?u|arb|units?|percent|factor|relative"
)
# Names that consist of these words, with any units in brackets, denote a quantity and not a spectrum.
QUANTITY_COLUMN_PATTERN = re.compile(
    rf"(?:[\W_]*?(?:{CALIBRATED_WORDS}|{INSTRUMENT_WORDS})(?![a-z\d]))++[\W_]*?(?:[(\[][^()\[\]]*[)\]])?",
    re.IGNORECASE,
)
CALIBRATED_COLUMN_PATTERN = re.compile(rf"(?<![a-z])(?:{CALIBRATED_WORDS})(?![a-z])", re.IGNORECASE)
BAND_PROPERTY_PATTERN = re.compile(r"fwhm|bbl", re.IGNORECASE)


def normalize_column_name(name: str) -> str:
    """Return `name` in lowercase, with underscores for spaces."""
    return normalize_name(name).replace(" ", "_")


def is_label_heading(name: str) -> bool:
    """Return whether `name` is a conventional name for the column of classes or samples."""
    return normalize_column_name(name) in (*CLASS_COLUMN_NAMES, *SAMPLE_COLUMN_NAMES)


def is_identifier_heading(name: str) -> bool:
    """Return whether `name` is a conventional name for a column of labels or row numbers."""
    return is_label_heading(name) or (bool(name) and normalize_column_name(name) in INDEX_COLUMN_NAMES)


def is_axis_heading(name: str) -> bool:
    """Return whether `name` denotes band centres, numbers or names."""
    return AXIS_COLUMN_PATTERN.match(name) is not None


def is_quantity_heading(name: str) -> bool:
    """Return whether `name` denotes a measured quantity, such as `Reflect. %` or `Norm. DN (Ref.)`."""
    return QUANTITY_COLUMN_PATTERN.fullmatch(name) is not None


def remove_duplicate_suffix(name: str) -> str:
    """Remove the suffix that pandas adds to a duplicate column name, as in soil.1."""
    return re.sub(r"(?<=\D)\.\d+$", "", name)
