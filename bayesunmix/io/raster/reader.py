"""Lazy cubes from ENVI, GeoTIFF, JPEG 2000 and VRT rasters."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from rasterio.enums import MaskFlags
from rasterio.io import DatasetReader
from rasterio.windows import Window

from bayesunmix.core.errors import InputError
from bayesunmix.core.strips import VALUES_PER_STRIP
from bayesunmix.core.types import Vector
from bayesunmix.geo.georeference import assign_georeference
from bayesunmix.inputs.cube import append_notes
from bayesunmix.io.files import wrap_read_errors
from bayesunmix.io.lazy import build_lazy_cube, select_float_dtype
from bayesunmix.io.raster import dlr_products, envi
from bayesunmix.io.raster.band_metadata import read_raster_band_coordinates
from bayesunmix.io.raster.gdal import get_driver_name, open_gdal_dataset
from bayesunmix.io.raster.signatures import check_raw_data_file
from bayesunmix.io.raster.tiff import check_tiff_blocks
from bayesunmix.io.value_scaling import record_scaling

VALUE_ENCODING_KEYS = (
    "reflectance scale factor",
    "data ignore value",
    "data gain values",
    "data offset values",
    "data reflectance gain values",
    "data reflectance offset values",
)


class LibraryAsImageError(InputError):
    """An ENVI spectral library was opened as an image."""


@dataclass(frozen=True)
class _RasterReader:
    """Reads slices (y, x, band) of a raster, with the gain and offset applied and NaN for nodata."""

    path: Path
    gain: NDArray[np.floating]  # (band,), in the output's dtype
    offset: NDArray[np.floating]  # (band,)
    nodata: Vector  # (band,); NaN for a band without a nodata value
    has_mask: bool
    raw_file: envi.RawFile | None  # if set, it is memory-mapped, which is five times as fast as GDAL

    def __call__(self, rows: slice, columns: slice, bands: slice) -> NDArray[np.floating]:
        row_indices = np.r_[rows]
        band_count = len(np.r_[bands])
        values = np.empty((len(row_indices), len(np.r_[columns]), band_count), self.gain.dtype)
        values_per_row = (columns.stop - columns.start) * band_count * rows.step  # before subsampling
        strip_height = max(VALUES_PER_STRIP // values_per_row, 1)
        dataset: AbstractContextManager[Any] = (
            nullcontext() if self.raw_file else open_gdal_dataset(self.path)
        )
        with wrap_read_errors(self.path), dataset as raster, np.errstate(over="ignore"):
            for start in range(0, len(row_indices), strip_height):
                strip = values[start : start + strip_height]
                strip_rows = slice(row_indices[start], row_indices[start + len(strip) - 1] + 1, rows.step)
                if self.raw_file:
                    strip[:] = self.raw_file.map_cube()[strip_rows, columns, bands]
                else:
                    self._read_with_gdal(raster, strip_rows, columns, bands, out=strip)
                self._calibrate_values(strip, bands)
        return values

    def _read_with_gdal(
        self, raster: DatasetReader, rows: slice, columns: slice, bands: slice, out: NDArray[np.floating]
    ) -> None:
        window = Window.from_slices((rows.start, rows.stop), (columns.start, columns.stop))
        strides = np.s_[:: rows.step, :: columns.step]
        band_numbers = (np.r_[bands] + 1).tolist()
        out[:] = raster.read(band_numbers, window=window).transpose(1, 2, 0)[strides]
        if self.has_mask:
            out[raster.read_masks(1, window=window)[strides] == 0] = np.nan

    def _calibrate_values(self, values: NDArray[np.floating], bands: slice) -> None:
        """Replace nodata by NaN and apply the gain and offset, in place."""
        if not np.isnan(self.nodata).all():
            values[values == self.nodata[bands].astype(values.dtype)] = np.nan
        if np.any(self.gain != 1):
            values *= self.gain[bands]
        if self.offset.any():
            values += self.offset[bands]


def _read_sidecar_header(path: Path) -> tuple[envi.Header, Path]:
    """Return the raster's ENVI header, which is empty if there is none, and the path of its data file."""
    header_path, data_path = envi.find_header_and_data(path)
    header = envi.read_header(header_path)
    if get_driver_name(data_path) == "ENVI":
        check_raw_data_file(data_path, header)
        if envi.is_library(header):
            raise LibraryAsImageError(
                "the file is an ENVI spectral library, but an image is expected; pass it as the library"
            )
        envi.parse_data_layout(header, data_path)  # validates the header and the file size
    return header, data_path


def _drop_value_encoding(header: envi.Header) -> envi.Header:
    return {key: value for key, value in header.items() if key not in VALUE_ENCODING_KEYS}


def _describes_stored_values(header: envi.Header, raster: DatasetReader, data_path: Path) -> bool:
    """Return whether a sidecar header is the raster's own, rather than that of an ENVI copy of it.

    A copy has the same bands, but possibly another scale.
    """
    declared_format = f"{header.get('file type', 'tif')} {header.get('interleave')}".lower()
    if raster.driver == "ENVI" or "tif" in declared_format:
        return True
    header_path, _ = envi.find_header_and_data(data_path)
    has_copy = header_path is not None and bool(envi.list_raw_data_files(header_path))
    return not has_copy and envi.get_dtype(header) == raster.dtypes[0]


def _collect_header(
    raster: DatasetReader, sidecar_header: envi.Header, data_path: Path
) -> tuple[envi.Header, list[str]]:
    """Merge the raster's ENVI tags, sidecar header and EnMAP or DESIS metadata. Also return any notes."""
    if not _describes_stored_values(sidecar_header, raster, data_path):
        sidecar_header = _drop_value_encoding(sidecar_header)
    # GDAL's tags of an ENVI file repeat the header, and may extend it from an .aux.xml file.
    header = {envi.normalize_key(key): value for key, value in raster.tags(ns="ENVI").items()}
    header.update(sidecar_header)
    if not dlr_products.IMAGE_NAME_PATTERN.match(data_path.name):
        return header, []
    metadata_path = dlr_products.find_dlr_metadata(data_path)
    product_header = dlr_products.read_dlr_header(metadata_path, raster.count) if metadata_path else {}
    if "int" not in raster.dtypes[0]:  # a converted image, to which the gains have been applied
        product_header = _drop_value_encoding(product_header)
    elif raster.dtypes[0] == "int16":
        header.setdefault("data ignore value", str(dlr_products.NODATA))
    if product_header or "wavelength" in header:
        return {**header, **product_header}, []
    return header, [f"No METADATA.XML file beside the image describes its {raster.count} bands."]


def _build_reader(
    raster: DatasetReader, header: envi.Header, data_path: Path, gain: Vector, offset: Vector
) -> _RasterReader:
    dtype = select_float_dtype(raster.dtypes[0])
    nodata = [envi.get_ignore_value(header) if value is None else value for value in raster.nodatavals]
    has_mask = MaskFlags.per_dataset in raster.mask_flag_enums[0]
    is_mappable = raster.driver == "ENVI" and not has_mask
    return _RasterReader(
        path=data_path.absolute(),
        gain=gain.astype(dtype),
        offset=offset.astype(dtype),
        nodata=np.array(nodata, float),
        has_mask=has_mask,
        raw_file=envi.describe_raw_file(header, data_path.absolute()) if is_mappable else None,
    )


def open_raster(path: Path) -> xr.DataArray:
    """Open a raster as a lazy cube (y, x, band), with its band coordinates and georeference."""
    sidecar_header, data_path = _read_sidecar_header(path)
    with open_gdal_dataset(data_path) as raster:
        stored_dtype = raster.dtypes[0]
        if "complex" in stored_dtype or len(set(raster.dtypes)) > 1:
            raise InputError(
                f"the bands have data type {', '.join(sorted(set(raster.dtypes)))}; "
                "expected one real type for all bands"
            )
        header, notes = _collect_header(raster, sidecar_header, data_path)
        gain, offset = envi.parse_gains(header, np.array(raster.scales), np.array(raster.offsets))
        reader = _build_reader(raster, header, data_path, gain, offset)
        cube = build_lazy_cube((raster.height, raster.width, raster.count), stored_dtype, reader)
        if raster.driver == "GTiff":
            check_tiff_blocks(raster, data_path)
        cube = cube.assign_coords(read_raster_band_coordinates(raster, header))
        cube = assign_georeference(cube, raster.crs, raster.transform)
        cube.attrs = {"stored_type": stored_dtype}
        cube = record_scaling(cube, gain, offset)
        if raster.transform.is_identity and (raster.gcps[0] or raster.rpcs):
            notes.append(
                "The cube has only ground control points or RPCs, so the maps are not georeferenced."
            )
        return append_notes(cube, *notes)
