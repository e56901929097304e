"""The pixels whose spectra a result stores, so that the report can display them without the cube."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
import xarray as xr

from bayesunmix.core.types import BoolArray, Float32Array, IndexArray
from bayesunmix.inputs.windows import Window

MAX_PREVIEW_BYTES = 14 * 10**6  # for these pixels in the report
PREVIEW_DRAW_COUNT = 100  # per pixel in the report
MAX_PREVIEW_TABLE_ROWS = 2000
WORST_FIT_PIXEL_COUNT = 20  # pixels with the highest outlier scores, stored in addition to the grid


def estimate_pixel_bytes(band_count: int, class_count: int, draw_count: int) -> int:
    """Return a pixel's size in the report: one byte per band and per drawn fraction, and a few floats."""
    return band_count + class_count * (draw_count + 20) + 32


@dataclass(frozen=True)
class PreviewGrid:
    """The pixels in every `step`-th row and column. For a small cube, `step` is 1."""

    step: int
    max_pixel_count: int

    @classmethod
    def from_shape(cls, shape: tuple[int, ...], mapped_count: int, band_count: int, class_count: int) -> Self:
        """Return the finest grid within `MAX_PREVIEW_BYTES` for `mapped_count` uniformly spread pixels."""
        pixel_bytes = estimate_pixel_bytes(band_count, class_count, PREVIEW_DRAW_COUNT)
        max_pixel_count = max(MAX_PREVIEW_BYTES // pixel_bytes - WORST_FIT_PIXEL_COUNT, 1)
        if len(shape) == 1:
            max_pixel_count = min(max_pixel_count, MAX_PREVIEW_TABLE_ROWS)
        mapped_proportion = mapped_count / math.prod(shape)
        step = 1
        while mapped_proportion * math.prod(math.ceil(length / step) for length in shape) > max_pixel_count:
            step += 1
        return cls(step, max_pixel_count)

    def compute_mask(self, window: Window) -> BoolArray:
        """Return a mask of the pixels of `window` that are on the grid, in the window's shape."""
        return reduce(np.logical_and.outer, [np.r_[axis_slice] % self.step == 0 for axis_slice in window])


@dataclass(frozen=True)
class InspectedPixels:
    """The pixels of one block that are on the preview grid or have the highest outlier scores."""

    pixel_indices: IndexArray  # (pixel,): flat indices into the cube
    spectra: Float32Array  # (pixel, band): NaN for a filled gap
    outlier_scores: Float32Array  # (pixel,): NaN for a filled gap
    grid_mask: BoolArray  # (pixel,): True on the preview grid


def build_inspected_group(blocks: Sequence[InspectedPixels], max_grid_pixel_count: int) -> xr.Dataset:
    """Return the group `inspected`: the spectra of the grid pixels and of the worst-fitting pixels."""
    pixel_indices = np.concatenate([block.pixel_indices for block in blocks])
    spectra = np.concatenate([block.spectra for block in blocks])
    outlier_scores = np.concatenate([block.outlier_scores for block in blocks])
    grid_rows = np.flatnonzero(np.concatenate([block.grid_mask for block in blocks]))
    if len(grid_rows) > max_grid_pixel_count:
        grid_rows = grid_rows[np.arange(max_grid_pixel_count) * len(grid_rows) // max_grid_pixel_count]
    worst_count = min(WORST_FIT_PIXEL_COUNT, np.isfinite(outlier_scores).sum())
    rows = np.union1d(grid_rows, np.argsort(-outlier_scores)[:worst_count])
    rows = rows[np.argsort(pixel_indices[rows])]
    return xr.Dataset(
        {"spectra": (("inspected_pixel", "band"), spectra[rows])},
        coords={"inspected_pixel": pixel_indices[rows]},
    )
