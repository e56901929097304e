"""Rectangular windows of a cube, which are read on demand."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from bayesunmix.core.types import BoolArray, IndexArray
from bayesunmix.inputs.cube import as_numbers
from bayesunmix.inputs.fill import is_fill, iterate_gap_masks, may_have_gaps
from bayesunmix.inputs.pixels import Pixels

type Window = tuple[slice, ...]  # rows and, for an image, columns


def get_window_shape(window: Window) -> tuple[int, ...]:
    """Return the length of each slice of `window`."""
    return tuple(axis_slice.stop - axis_slice.start for axis_slice in window)


def get_relative_window(inner: Window, outer: Window) -> Window:
    """Return `inner` relative to the origin of `outer`."""
    return tuple(
        slice(inner_slice.start - outer_slice.start, inner_slice.stop - outer_slice.start)
        for inner_slice, outer_slice in zip(inner, outer, strict=True)
    )


def compute_flat_indices(window: Window, shape: tuple[int, ...]) -> IndexArray:
    """Return the flat indices of the pixels of `window` in an array of `shape`, in the window's shape."""
    indices = np.r_[window[0]]
    for axis_slice, length in zip(window[1:], shape[1:], strict=True):
        indices = np.add.outer(indices * length, np.r_[axis_slice])
    return np.asarray(indices, np.intp)


@dataclass(frozen=True)
class CubeWindow:
    """A window of a cube whose values may not be loaded yet. It can be sent to another process."""

    values: xr.Variable  # (y, x, band) or (pixel, band)
    window: Window  # in the scene
    scene_shape: tuple[int, ...]  # without the band axis
    mask: BoolArray | None  # in the window's shape: True for excluded pixels
    fill_value: float | None
    fill_threshold: float  # the magnitude from which a value is undeclared fill

    def load_values(self) -> Self:
        """Return the window with its values in memory."""
        return replace(self, values=self.values.compute())

    def select_window(self, window: Window) -> Self:
        """Return a part of this window. `window` is relative to the scene."""
        relative_window = get_relative_window(window, self.window)
        mask = None if self.mask is None else self.mask[relative_window]
        return replace(self, values=self.values[relative_window], window=window, mask=mask)

    def read_spectra(self, band_mask: BoolArray) -> tuple[NDArray[np.floating], BoolArray]:
        """Return all spectra (pixel, band) on `band_mask`, and a mask of those neither excluded nor fill."""
        # A lazy array caches what it reads, so a temporary view is read instead.
        spectra = as_numbers(self.values[...].values, "cube").reshape(-1, len(band_mask))
        spectra = np.ascontiguousarray(spectra) if band_mask.all() else spectra.compress(band_mask, axis=1)
        if self.fill_value is not None:
            spectra = np.where(spectra == self.fill_value, np.nan, spectra)
        valid_mask = ~is_fill(spectra)
        if self.mask is not None:
            valid_mask &= ~self.mask.ravel()
        return spectra, valid_mask

    def read_pixels(self, band_mask: BoolArray) -> Pixels:
        """Return the pixels that have a valid value in every band of `band_mask`."""
        spectra, valid_mask = self.read_spectra(band_mask)
        if may_have_gaps(spectra, self.fill_threshold):
            gap_masks = iterate_gap_masks(spectra, self.fill_threshold)
            valid_mask &= np.concatenate([~gaps.any(1) for gaps in gap_masks])
        return Pixels(
            spectra=spectra if valid_mask.all() else spectra[valid_mask],
            valid_mask=xr.DataArray(valid_mask.reshape(get_window_shape(self.window))),
            band_mask=xr.DataArray(band_mask, dims="band"),
            source_indices=compute_flat_indices(self.window, self.scene_shape).ravel()[valid_mask],
        )
