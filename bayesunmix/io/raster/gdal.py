"""Opening of rasters with GDAL, such that no file can cause network access.

GDAL follows the names that it finds in files, and opens sidecar files with any driver that accepts them,
web services included. Each file is therefore opened with one explicit driver, after every file that it
refers to has been validated in the same way.
"""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import rasterio
from rasterio.errors import NotGeoreferencedWarning
from rasterio.io import DatasetReader, DatasetWriter

from bayesunmix.core.errors import InputError
from bayesunmix.core.locks import global_state_lock
from bayesunmix.io.files import find_sibling_files
from bayesunmix.io.raster.tiff import check_tiff_tags
from bayesunmix.io.raster.vrt import sanitize_vrt

DRIVERS_BY_SUFFIX = {
    ".tif": "GTiff",
    ".tiff": "GTiff",
    ".gtiff": "GTiff",
    ".jp2": "JP2OpenJPEG",
    ".vrt": "VRT",
}
SIGNATURES_BY_DRIVER = {"GTiff": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"), "HFA": (b"EHFA_HEADER_TAG\0",)}
SIGNATURE_BYTES = 16
WRITE_CACHE_BYTES = 2**25
MAX_REFERENCE_DEPTH = 4  # of nested VRT sources and sidecar files


def get_driver_name(path: Path) -> str:
    """Return the GDAL driver for the suffix of `path`. ENVI data files may have any suffix."""
    return DRIVERS_BY_SUFFIX.get(path.suffix.lower(), "ENVI")


def _validate_vrt_source(path: Path, depth: int) -> str:
    """Validate a VRT source, and return a name that restricts GDAL to the source's driver."""
    with open_gdal_dataset(path, depth=depth) as raster:
        if raster.driver == "VRT":
            return str(raster.name)  # the sanitized XML
        return f"vrt://{path}?if={raster.driver}"


def list_sidecar_files(path: Path) -> list[Path]:
    """Return the overview, mask and auxiliary rasters that GDAL opens with `path`."""
    names = [f"{path.name}.ovr", f"{path.name}.msk", f"{path.name}.aux", f"{path.stem}.aux"]
    return find_sibling_files(path, names)


def _validate_sidecar_files(path: Path, depth: int) -> None:
    for sidecar_path in list_sidecar_files(path):
        driver = "HFA" if sidecar_path.suffix.lower() == ".aux" else "GTiff"
        with sidecar_path.open("rb") as file:
            signature = file.read(SIGNATURE_BYTES)
        if not signature.startswith(SIGNATURES_BY_DRIVER[driver]):
            raise InputError(f"the sidecar file {sidecar_path.name} is not in {driver} format; remove it")
        if sidecar_path != path:
            with open_gdal_dataset(sidecar_path, driver, depth):
                pass


@contextmanager
def _open_offline(source: Path | str, mode: str, config: dict[str, str], **options: Any) -> Iterator[Any]:
    """Call `rasterio.open` with GDAL's HTTP file systems disabled, and with the GDAL options `config`."""
    with rasterio.Env(CPL_VSIL_CURL_ALLOWED_FILENAME="none", **config):
        with global_state_lock, warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
            raster = rasterio.open(source, mode, **options)
        with raster:
            yield raster


@contextmanager
def open_gdal_dataset(path: Path, driver: str | None = None, depth: int = 0) -> Iterator[DatasetReader]:
    """Validate `path` and open it for reading. `depth` is the number of references that led to it."""
    if depth > MAX_REFERENCE_DEPTH:
        raise InputError(
            f"{path.name} is nested {depth} file references deep, but the limit is {MAX_REFERENCE_DEPTH}; "
            "convert the raster with gdal_translate"
        )
    driver = driver or get_driver_name(path)
    path = path.absolute()  # GDAL could interpret a relative path as a URL
    source: Path | str = path
    if driver == "VRT":
        source = sanitize_vrt(path, partial(_validate_vrt_source, depth=depth + 1))
    else:
        _validate_sidecar_files(path, depth + 1)
    with _open_offline(source, "r", {}, driver=driver) as raster:
        if raster.get_tag_item("OVERVIEW_FILE", "OVERVIEWS"):
            raise InputError(f"{path.name} refers to an external overview file; remove its OVERVIEW_FILE tag")
        if driver == "GTiff":
            check_tiff_tags(path)
        yield raster


def create_gdal_dataset(path: Path, driver: str, **profile: Any) -> AbstractContextManager[DatasetWriter]:
    """Open a new raster for writing, without an `.aux.xml` sidecar file."""
    return _open_offline(path.absolute(), "w", {"GDAL_PAM_ENABLED": "NO"}, driver=driver, **profile)


def limit_block_cache() -> AbstractContextManager[Any]:
    """Limit GDAL's process-wide block cache, which would otherwise retain a whole raster during a write."""
    return rasterio.Env(GDAL_CACHEMAX=WRITE_CACHE_BYTES)
