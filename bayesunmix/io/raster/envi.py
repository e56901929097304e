"""The ENVI format: a text header and a raw data file."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from spectral.io import envi

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import AnyArray, Vector
from bayesunmix.inputs.bands import as_band_values, build_band_coordinates
from bayesunmix.io.files import check_file_size, find_sibling_files

type Header = Mapping[str, Any]  # by lowercase key

DATA_SUFFIXES = (
    "",
    ".img",
    ".dat",
    ".sli",
    ".bsq",
    ".bil",
    ".bip",
    ".raw",
    ".bin",
    ".envi",
    ".rfl",
    ".hyspex",
    ".tif",
    ".tiff",
)
INTERLEAVE_AXES = {"bip": (0, 1, 2), "bil": (0, 2, 1), "bsq": (2, 0, 1)}
REQUIRED_KEYS = ("samples", "lines", "bands", "data type")
TIFF_SUFFIXES = (".tif", ".tiff")
FIELD_PATTERN = re.compile(r"^([^=\n]+)=[ \t]*(?:\s*\{([^}]*)(\}?)|(.*))", re.MULTILINE)
KEY_ALIASES = {  # the spellings of some camera software
    "wavelengths": "wavelength",
    "wavelength unit": "wavelength units",
    "wavelengths units": "wavelength units",
    "fwhms": "fwhm",
}
MAX_HEADER_BYTES = 2**26


@dataclass(frozen=True)
class DataLayout:
    """The type, offset and shape of the array in a data file."""

    dtype: np.dtype[Any]
    offset: int  # in bytes
    shape: tuple[int, ...]  # (lines, samples, bands)

    @property
    def file_size(self) -> int:
        """The number of bytes up to the end of the array."""
        return self.offset + math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class RawFile:
    """An uncompressed data file that can be memory-mapped."""

    path: Path
    layout: DataLayout
    axes: tuple[int, ...]  # of `layout.shape`, in storage order

    def map_cube(self) -> AnyArray:
        """Return a read-only view (y, x, band). Its pages count as process memory until it is freed."""
        stored_shape = tuple(self.layout.shape[axis] for axis in self.axes)
        memory_map = np.memmap(self.path, self.layout.dtype, "r", self.layout.offset, stored_shape)
        return memory_map.transpose(np.argsort(self.axes))


def _list_data_files(header_path: Path) -> list[Path]:
    return find_sibling_files(header_path, [header_path.stem + suffix for suffix in DATA_SUFFIXES])


def list_raw_data_files(header_path: Path) -> list[Path]:
    """Return the files, other than TIFFs, that are named as the data of `header_path`."""
    return [path for path in _list_data_files(header_path) if path.suffix.lower() not in TIFF_SUFFIXES]


def find_header_and_data(path: Path) -> tuple[Path | None, Path]:
    """Return the paths of the header (None if absent) and the data file, given either of them."""
    if path.suffix.lower() != ".hdr":
        header_paths = find_sibling_files(path, [f"{path.name}.hdr", f"{path.stem}.hdr"])
        return next(iter(header_paths), None), path
    data_paths = _list_data_files(path)
    if not data_paths:
        raise InputError(
            f"no data file such as {path.stem}.img is in the header's directory; pass the data file's path"
        )
    return path, data_paths[0]


def normalize_key(key: str) -> str:
    """Return the standard spelling of a header key: in lower case, and with single spaces."""
    key = " ".join(key.lower().replace("_", " ").split())
    return KEY_ALIASES.get(key, key)


def read_header(path: Path | None) -> Header:
    """Parse the header file `path`, or return an empty header if `path` is None."""
    if path is None:
        return {}
    # Keys and numbers are ASCII, so a description in another encoding does not affect them.
    with path.open(encoding="utf-8", errors="replace") as file:
        text = file.read(MAX_HEADER_BYTES)
    if not text.startswith("ENVI"):
        raise InputError(
            f"{path.name} is not a readable ENVI header; "
            "expected text that starts with 'ENVI', without a byte-order mark"
        )
    header: dict[str, Any] = {}
    lines = [line for line in text.splitlines() if not line.startswith(";")]  # without comments
    for field in FIELD_PATTERN.finditer("\n".join(lines)):
        key, items, closing_brace, value = field.groups()
        key = normalize_key(key)
        if items is None:
            header[key] = value.strip()
        elif closing_brace:
            header[key] = [item.strip() for item in items.split(",")]
        else:
            raise InputError(f"{path.name} is not a readable ENVI header; add the closing brace of {key!r}")
    return header


def is_library(header: Header) -> bool:
    """Return whether `header` declares a spectral library."""
    return "library" in str(header.get("file type", "")).lower()


def get_dtype(header: Header) -> np.dtype[Any] | None:
    """Return the header's data type in native byte order, or None if it is missing or unknown."""
    type_code = envi.envi_to_dtype.get(str(header.get("data type")))
    return None if type_code is None else np.dtype(type_code)


def parse_data_layout(header: Header, data_path: Path) -> DataLayout:
    """Return the layout that `header` declares, after checking it against the size of `data_path`."""
    for key in REQUIRED_KEYS:
        if key not in header:
            raise InputError(f"the ENVI header lacks the required key {key!r}; add it")
    native_dtype = get_dtype(header)
    if native_dtype is None:
        raise InputError(
            f"the ENVI header's data type is {header['data type']!r}; "
            f"expected one of {', '.join(envi.envi_to_dtype)}"
        )
    dtype = native_dtype.newbyteorder(">" if int(header.get("byte order", 0)) else "<")
    offset = int(header.get("header offset", 0))
    shape = tuple(int(header[key]) for key in ("lines", "samples", "bands"))
    if min(shape) < 1:
        raise InputError(
            f"the ENVI header's (lines, samples, bands) are {shape}; expected at least 1 of each"
        )
    layout = DataLayout(dtype, offset, shape)
    check_file_size(data_path.name, layout.file_size, data_path.stat().st_size)
    return layout


def describe_raw_file(header: Header, data_path: Path) -> RawFile | None:
    """Return `data_path` as a `RawFile`, or None unless it is one contiguous, uncompressed array."""
    axes = INTERLEAVE_AXES.get(str(header.get("interleave", "")).strip().lower())
    if axes is None or "major frame offsets" in header or int(header.get("file compression", 0)):
        return None
    return RawFile(data_path, parse_data_layout(header, data_path), axes)


def get_header_list(header: Header, key: str) -> list[str]:
    """Return the non-blank items under `key`, which GDAL's copy of a header stores as one string."""
    items = header.get(key, [])
    if not isinstance(items, list):
        items = items.strip("{} ").split(",")
    return [item for item in items if item.strip()]


def parse_band_coordinates(header: Header, band_count: int) -> dict[str, Any]:
    """Return the band coordinates from the header's wavelengths, FWHM and bad band list."""
    centres = get_header_list(header, "wavelength") or None
    fwhm = get_header_list(header, "fwhm") or None
    band_coords = build_band_coordinates(band_count, centres, str(header.get("wavelength units", "")), fwhm)
    flags = get_header_list(header, "bbl")
    if flags:
        band_coords["good_band"] = ("band", as_band_values(flags, band_count, "bad-band flags") != 0)
    return band_coords


def get_reflectance_scale(header: Header) -> float:
    """Return the divisor that converts stored values to reflectance. A missing or zero factor gives 1."""
    items = get_header_list(header, "reflectance scale factor")
    scale = float(items[0]) if items else 1.0
    return scale or 1.0


def _parse_factors(header: Header, key: str, band_count: int, default: float) -> Vector:
    """Return the number under `key` for each band. A single number applies to all bands."""
    items = get_header_list(header, key) or [str(default)]
    factors = as_band_values(items * band_count if len(items) == 1 else items, band_count, key)
    if not np.isfinite(factors).all():
        raise InputError(f"the {key} include {factors[~np.isfinite(factors)][0]}; expected finite numbers")
    return factors


def parse_gains(header: Header, gain: Vector, offset: Vector) -> tuple[Vector, Vector]:
    """Return the gain and offset (band,) of the stored values, given those in the raster's own tags.

    The header's reflectance gains come first, because its other gains then convert to radiance.
    """
    band_count = len(gain)
    reflectance_gain = _parse_factors(header, "data reflectance gain values", band_count, 1)
    reflectance_offset = _parse_factors(header, "data reflectance offset values", band_count, 0)
    if np.any(reflectance_gain != 1):
        return reflectance_gain, reflectance_offset
    if np.all(gain == 1) and not offset.any():
        gain = _parse_factors(header, "data gain values", band_count, 1)
        offset = _parse_factors(header, "data offset values", band_count, 0)
    divisor = get_reflectance_scale(header)
    if np.allclose(gain * divisor, 1):  # both state the same conversion
        divisor = 1
    return gain / divisor, offset / divisor + reflectance_offset


def get_ignore_value(header: Header) -> float | None:
    """Return the header's nodata value, if any."""
    items = get_header_list(header, "data ignore value")
    return float(items[0]) if items else None


def read_class_names(path: Path) -> dict[int, str]:
    """Return the class names by label from the header of the raster `path`, if it has one."""
    header_path, _ = find_header_and_data(path)
    return dict(enumerate(get_header_list(read_header(header_path), "class names")))


def sanitize_list_item(name: str) -> str:
    """Replace the header's delimiters in `name`, because the format has no escape syntax."""
    return " ".join(name.translate(str.maketrans(",{}=", ";():")).split())


def replace_description(header_path: Path, description: str) -> None:
    """Replace a header's description, in which GDAL stores the path of the file that it wrote."""
    text = header_path.read_text(encoding="utf-8")
    remaining_keys = text[text.index("\nsamples") :]
    header_path.write_text(f"ENVI\ndescription = {{{description}}}{remaining_keys}", encoding="utf-8")
