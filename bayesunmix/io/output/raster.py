"""Writing of maps as GeoTIFF or ENVI rasters, verified by checksum."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from rasterio.errors import RasterioIOError
from rasterio.io import DatasetWriter
from rasterio.transform import Affine
from rasterio.windows import Window

from bayesunmix.core.errors import InputError
from bayesunmix.core.strips import iterate_strips
from bayesunmix.geo.georeference import get_transform
from bayesunmix.io.output.rounding import SINGLE_PRECISION_BITS, round_mantissa
from bayesunmix.io.raster import envi
from bayesunmix.io.raster.gdal import create_gdal_dataset, open_gdal_dataset

GEOTIFF_TILE_SIZE = 256  # pixels along each side
GEOTIFF_OPTIONS = {
    "compress": "deflate",
    "predictor": 3,  # floating point
    "interleave": "band",
    "bigtiff": "if_safer",
    "zlevel": 1,
    "tiled": True,
    "blockxsize": GEOTIFF_TILE_SIZE,
    "blockysize": GEOTIFF_TILE_SIZE,
}
TRANSFORM_TOLERANCE_PIXELS = 1e-6


def _write_strips(raster: DatasetWriter, layers: xr.DataArray, bit_count: int) -> dict[Window, int]:
    """Write `layers` strip by strip, and return the CRC-32 of each window."""
    checksums = {}
    for rows in iterate_strips(layers.shape, GEOTIFF_TILE_SIZE):
        strip = np.atleast_3d(layers[rows].values).transpose(2, 0, 1)  # (layer, y, x)
        values = round_mantissa(np.ascontiguousarray(strip, np.float32), bit_count)
        window = Window.from_slices(rows, (0, raster.width))
        raster.write(values, window=window)
        checksums[window] = zlib.crc32(values)
    return checksums


def _verify_raster(path: Path, checksums: dict[Window, int]) -> Affine:
    """Check the file against `checksums` and return its transform. GDAL reports no write error on close."""
    with open_gdal_dataset(path) as raster:
        for window, checksum in checksums.items():
            if zlib.crc32(raster.read(window=window)) != checksum:
                raise ValueError(f"{window} of {path.name} does not match its checksum {checksum:#x}")
        return raster.transform


def write_raster(
    path: Path, layers: xr.DataArray, band_names: Sequence[str], bit_count: int = SINGLE_PRECISION_BITS
) -> None:
    """Write `layers` (y, x) or (y, x, layer) with their georeference, as ENVI for `.img` and else GeoTIFF.

    Values are rounded to `bit_count` significant bits. Raises `OSError` if the write fails, and
    `InputError` if an ENVI header cannot represent the transform.
    """
    height, width = layers.shape[:2]
    profile: dict[str, Any] = {"height": height, "width": width, "count": len(band_names)}
    profile.update(dtype="float32", nodata=np.nan)
    transform = get_transform(layers)
    if transform is not None:
        profile.update(crs=layers.rio.crs, transform=transform)
    is_envi = path.suffix == ".img"
    if is_envi:
        band_names = list(map(envi.sanitize_list_item, band_names))
    else:
        profile.update(GEOTIFF_OPTIONS)
    try:
        with create_gdal_dataset(path, "ENVI" if is_envi else "GTiff", **profile) as raster:
            raster.descriptions = tuple(band_names)
            checksums = _write_strips(raster, layers, bit_count)
        if is_envi:
            envi.replace_description(path.with_suffix(".hdr"), path.stem)
        stored_transform = _verify_raster(path, checksums)
    except (RasterioIOError, SystemError, ValueError) as error:
        raise OSError(f"{path.name} is incomplete after writing; the disk may be full") from error
    if is_envi and transform:
        residual_transform = ~transform @ stored_transform
        if not np.allclose(residual_transform, Affine.identity(), atol=TRANSFORM_TOLERANCE_PIXELS):
            raise InputError("format is 'envi', which cannot represent the cube's skewed grid; use 'geotiff'")
