"""Decoding of binary masks and of the quality bands of satellite products."""

import re
from collections.abc import Sequence

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import BoolArray
from bayesunmix.core.validation import validate_choice

MASK_FLAGS = ("cloud", "shadow", "water", "snow")
DEFAULT_MASK_FLAGS = ("cloud", "shadow")
# In both tables, "invalid" is excluded whichever flags are selected.
SCL_CLASSES = {"invalid": (0, 1), "cloud": (8, 9, 10), "shadow": (3,), "water": (6,), "snow": (11,)}
QUALITY_BITS: dict[str, dict[str, tuple[int, ...]]] = {
    "qa_pixel": {"invalid": (0,), "cloud": (1, 2, 3), "shadow": (4,), "snow": (5,), "water": (7,)},
    "qa60": {"cloud": (10, 11)},
    "fmask": {"cloud": (1, 2), "shadow": (3,), "snow": (4,), "water": (5,)},
}
# The 0-based bands of each flag, in files that have one binary band per flag.
FLAG_BANDS: dict[str, dict[str, tuple[int, ...]]] = {
    "msk_classi": {"cloud": (0, 1), "snow": (2,)},
    "ql_quality-2": {"shadow": (0,), "snow": (2,), "cloud": (3, 4, 5, 6), "water": (7,)},  # DESIS
}
ENMAP_FLAGS_BY_KIND = {  # EnMAP has one file per flag
    "ql_quality_cloud": "cloud",
    "ql_quality_cirrus": "cloud",
    "ql_quality_haze": "cloud",
    "ql_quality_cloudshadow": "shadow",
    "ql_quality_snow": "snow",
    "ql_quality_classes": "water",
}
ENMAP_WATER_CLASS = 2
QUALITY_BAND_KINDS = ("scl", *QUALITY_BITS)
MASK_KINDS = ("plain", *QUALITY_BAND_KINDS, *FLAG_BANDS)
# Fmask has this encoding only in HLS, whose file names have a version before it.
QUALITY_NAMES = ("scl", "qa_pixel", "qa60", r"(?<=v2\.0\.)fmask", *FLAG_BANDS, *ENMAP_FLAGS_BY_KIND)
QUALITY_NAME_PATTERN = re.compile(rf"(?<![a-z])({'|'.join(QUALITY_NAMES)})(?![a-z])", re.IGNORECASE)
EMIT_FLAG_PATTERNS = {"cloud": "cloud|cirrus", "shadow": "dilated", "water": "water"}
BYTE_NODATA = 255


def find_mask_kind(name: str) -> str:
    """Return the encoding that the name of a file or band implies, such as "scl", or ""."""
    name_match = QUALITY_NAME_PATTERN.search(name)
    return name_match[1].lower() if name_match else ""


def parse_mask_flags(flags: str | Sequence[str] | None) -> Sequence[str] | None:
    """Return `flags`, which may be comma-separated text, as a validated sequence."""
    if isinstance(flags, str):
        flags = flags.split(",")
    for flag in flags or ():
        validate_choice("mask_flags", flag, MASK_FLAGS)
    return flags


def _decode_binary_mask(values: NDArray[np.floating]) -> BoolArray:
    nonzero_values = values[np.isfinite(values) & (values != 0)]
    if len(np.unique(nonzero_values[nonzero_values != BYTE_NODATA])) > 1:
        raise InputError(
            f"the mask has non-zero values from {nonzero_values.min():g} to {nonzero_values.max():g}; "
            f"expected 0 (keep) and one other value (exclude), or set mask_kind to one of "
            f"{', '.join(QUALITY_BAND_KINDS)}"
        )
    if (values == 0).any():
        return np.asarray(values != 0)
    return np.isfinite(values)  # as in rasterized polygons, whose background is nodata


def decode_mask(values: NDArray[np.floating], kind: str, flags: Sequence[str] | None) -> BoolArray:
    """Return True where `values`, encoded as `kind`, exclude a pixel."""
    if kind == "plain":
        return _decode_binary_mask(values)
    if kind in FLAG_BANDS:
        raise InputError(f"mask_kind is {kind!r}, which has one band per flag; pass the file of the mask")
    codes = np.nan_to_num(values).astype(np.uint16)
    if kind == "ql_quality_classes":
        return np.asarray(codes == ENMAP_WATER_CLASS)
    if kind in ENMAP_FLAGS_BY_KIND:  # cirrus has three levels
        return np.asarray(codes != 0)
    selected_flags = {"invalid", *(flags or DEFAULT_MASK_FLAGS)}
    if kind == "scl":
        return np.isin(codes, [code for flag in selected_flags for code in SCL_CLASSES[flag]])
    bit_mask = sum(1 << bit for flag in selected_flags for bit in QUALITY_BITS[kind].get(flag, ()))
    is_excluded = (codes & bit_mask) != 0
    if kind != "qa60":  # its clear value, 0, is often declared as nodata
        is_excluded |= np.isnan(values)
    return is_excluded


def decode_flag_bands(layers: xr.DataArray, kind: str, flags: Sequence[str] | None) -> BoolArray:
    """Return True where one of `flags` is set in `layers` (y, x, band), whose `kind` is in `FLAG_BANDS`."""
    bands_by_flag = FLAG_BANDS[kind]
    min_band_count = max(map(max, bands_by_flag.values())) + 1
    if layers.sizes["band"] < min_band_count:
        raise InputError(
            f"the mask has {layers.sizes['band']} bands; expected {min_band_count} or more for {kind}, "
            "or set mask_kind to plain for a binary mask"
        )
    bands = [band for flag in flags or DEFAULT_MASK_FLAGS for band in bands_by_flag.get(flag, ())]
    if not bands:
        raise InputError(f"{kind} has none of mask_flags {flags}; choose from {', '.join(bands_by_flag)}")
    return np.asarray((layers.isel(band=bands).values > 0).any(axis=-1))


def decode_emit_mask(layers: xr.DataArray, band_names: list[str], flags: Sequence[str] | None) -> BoolArray:
    """Return True where one of `flags`, by default any flag, is set in `layers` (y, x, band).

    Bands are selected by name, because their order differs between product versions.
    """
    pattern = ""
    if flags:
        flag_patterns = [EMIT_FLAG_PATTERNS[flag] for flag in flags if flag in EMIT_FLAG_PATTERNS]
        pattern = "|".join(["spacecraft", *flag_patterns])
    bands = [
        band for band, name in enumerate(band_names) if re.search(f"({pattern}).*flag$", name, re.IGNORECASE)
    ]
    return np.asarray((layers.isel(band=bands).values != 0).any(axis=-1))
