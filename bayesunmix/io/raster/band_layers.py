"""Single-band rasters that are calibrated and resampled as they are read."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import xarray as xr
from rasterio.transform import Affine

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import Float32Array, IndexArray
from bayesunmix.geo.georeference import get_transform
from bayesunmix.io.files import wrap_read_errors
from bayesunmix.io.raster.products import RadiometricCalibration, read_radiometric_calibration
from bayesunmix.io.raster.reader import open_raster
from bayesunmix.io.value_scaling import SCALING_COORDINATES

STRIP_ROW_COUNT = 1024  # the height of Sentinel-2's JPEG 2000 tiles, each of which is decoded in full


def _get_file_scaling(values: xr.DataArray) -> tuple[float, float]:
    """Return the scale and offset that the reader of the band `values` has applied."""
    scale = values.coords.get(SCALING_COORDINATES["scale"], values.attrs.get("scale", 1))
    offset = values.coords.get(SCALING_COORDINATES["offset"], values.attrs.get("offset", 0))
    return float(scale), float(offset)


@dataclass(frozen=True)
class BandLayer:
    """One band at one resolution."""

    path: Path
    values: xr.DataArray  # (y, x), lazy
    calibration: RadiometricCalibration

    @classmethod
    def from_values(cls, path: Path, values: xr.DataArray) -> Self:
        """Pair `values` with the calibration of their file `path`, unless they are already scaled."""
        calibration = read_radiometric_calibration(path)
        if _get_file_scaling(values) != (1, 0) or "int" not in values.attrs["stored_type"]:
            calibration = RadiometricCalibration(calibration.sensor)
        return cls(path, values, calibration)

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Open a raster that has exactly one band."""
        with wrap_read_errors(path):
            raster = open_raster(path)
            if raster.sizes["band"] != 1:
                raise InputError(
                    f"the file has {raster.sizes['band']} bands, but each file of a stack must have 1; "
                    "pass it alone, or split it by band"
                )
            return cls.from_values(path, raster.isel(band=0))

    @property
    def scaling(self) -> tuple[float, float]:
        """The scale and offset from the stored values to those of `read_resampled`."""
        if self.calibration.scale:
            return self.calibration.scale, self.calibration.offset
        return _get_file_scaling(self.values)

    @property
    def transform(self) -> Affine:
        return get_transform(self.values) or Affine.identity()

    @property
    def resolution(self) -> float:
        return float(np.hypot(self.transform.a, self.transform.d))

    def read_resampled(self, target_transform: Affine, rows: IndexArray, columns: IndexArray) -> Float32Array:
        """Return calibrated values (row, column) on another grid.

        A target pixel is the mean of the finer pixels in it, or the nearest coarser pixel.
        """
        to_source = ~self.transform @ target_transform
        factor = max(round(abs(to_source.a)), 1)  # source pixels along each side of a target pixel
        offsets = (np.arange(factor) + 0.5) / factor
        source_rows = np.floor(to_source.f + to_source.e * (rows[:, None] + offsets)).astype(int).ravel()
        source_columns = (
            np.floor(to_source.c + to_source.a * (columns[:, None] + offsets)).astype(int).ravel()
        )
        y = source_rows.clip(0, self.values.shape[0] - 1)
        x = source_columns.clip(0, self.values.shape[1] - 1)
        window = self.values.variable[y.min() : y.max() + 1, x.min() : x.max() + 1].values
        samples = window.take(y - y.min(), axis=0).take(x - x.min(), axis=1)
        samples[y != source_rows] = np.nan
        samples[:, x != source_columns] = np.nan
        samples[np.isin(samples, self.calibration.nodata)] = np.nan
        means = samples.reshape(len(rows), factor, len(columns), factor).mean(axis=(1, 3))
        return np.asarray(means * (self.calibration.scale or 1) + self.calibration.offset)


def read_stack_slices(
    layers: list[BandLayer], transform: Affine, rows: slice, columns: slice, bands: slice
) -> Float32Array:
    """Return slices (y, x, band) of `layers`, resampled to the grid of `transform`."""
    row_indices = np.r_[rows]
    column_indices = np.r_[columns]
    values = np.empty((len(row_indices), len(column_indices), len(layers[bands])), np.float32)
    strip_height = max(STRIP_ROW_COUNT // rows.step, 1)
    for band, layer in enumerate(layers[bands]):
        for start in range(0, len(row_indices), strip_height):
            strip = slice(start, start + strip_height)
            values[strip, :, band] = layer.read_resampled(transform, row_indices[strip], column_indices)
    return values
