"""Writers of input files for simulated scenes."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bayesunmix.core.types import AnyArray, Matrix

ENVI_AXIS_ORDERS = {"bip": (0, 1, 2), "bil": (0, 2, 1), "bsq": (2, 0, 1)}  # of a cube (y, x, band)
ENVI_DATA_TYPES = {"f4": 4, "i2": 2}


def write_envi(
    path: Path, cube: AnyArray, interleave: str = "bil", dtype: str = "<f4", offset: int = 0, **fields: Any
) -> Path:
    """Write `cube` (y, x, band) as an ENVI image at `path`, and return the path of its header.

    No ENVI library is used, so that tests check the readers against the format itself. `offset` is the
    header offset in bytes. `fields` add or override header fields, with underscores for spaces.
    """
    path.write_bytes(bytes(offset) + cube.transpose(ENVI_AXIS_ORDERS[interleave]).astype(dtype).tobytes())
    row_count, column_count, band_count = cube.shape
    header = {
        "lines": row_count,
        "samples": column_count,
        "bands": band_count,
        "data_type": ENVI_DATA_TYPES[dtype[1:]],
        "byte_order": 1 if dtype.startswith(">") else 0,
        "interleave": interleave,
        "header_offset": offset,
    }
    lines = ["ENVI"]
    for key, value in (header | fields).items():
        text = value if np.isscalar(value) else "{" + ", ".join(map(str, value)) + "}"
        lines.append(f"{key.replace('_', ' ')} = {text!s}")
    header_path = path.with_suffix(".hdr")
    header_path.write_text("\n".join(lines) + "\n")
    return header_path


def write_library_csv(path: Path, classes: Mapping[str, Matrix], wavelengths: Iterable[float]) -> Path:
    """Write `classes` as a CSV library with one spectrum per row, and return `path`."""
    header = ["class", *wavelengths]
    rows = [[f'"{name}"', *spectrum] for name, members in classes.items() for spectrum in members]
    path.write_text("\n".join(",".join(map(str, row)) for row in [header, *rows]))
    return path
