"""Access in strips of rows to arrays that may be on disk and larger than memory."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from bayesunmix.core.types import AnyArray, IndexArray

VALUES_PER_STRIP = 2**22
VALUES_PER_LOOKUP_STRIP = 2**20  # for a strip that is read to extract a few pixels
PIXELS_PER_CHUNK = 4096  # processed at once, where a temporary copy of all spectra would be too large


def iterate_strips(shape: tuple[int, ...], row_multiple: int = 1) -> Iterator[slice]:
    """Yield slices of the first axis, each of about `VALUES_PER_STRIP` values.

    All but the last have a multiple of `row_multiple` rows.
    """
    row_size = max(math.prod(shape[1:]), 1)
    height = row_multiple * max(VALUES_PER_STRIP // (row_multiple * row_size), 1)
    for top in range(0, shape[0], height):
        yield slice(top, min(top + height, shape[0]))


def read_pixel_values(
    array: xr.DataArray, pixel_indices: IndexArray, axis_count: int, first_axis: int = 0
) -> AnyArray:
    """Return the values at `pixel_indices`, which are flat indices into `axis_count` axes from `first_axis`.

    Those axes are replaced by one. Only the rows around the pixels are read, one strip at a time.
    """
    shape = array.shape
    leading_shape = shape[:first_axis]
    trailing_shape = shape[first_axis + axis_count :]
    leading_slices: tuple[Any, ...] = (slice(None),) * first_axis
    row_size = math.prod(shape[first_axis + 1 : first_axis + axis_count])
    rows = pixel_indices // row_size
    strip_height = max(VALUES_PER_LOOKUP_STRIP * shape[first_axis] // max(array.size, 1), 1)
    strip_indices = rows // strip_height
    values = np.empty((*leading_shape, len(pixel_indices), *trailing_shape), array.dtype)
    for strip_index in np.unique(strip_indices):
        selection = np.flatnonzero(strip_indices == strip_index)
        top = rows[selection].min()
        bottom = rows[selection].max() + 1
        strip = array.variable[*leading_slices, top:bottom].values
        strip = strip.reshape(*leading_shape, (bottom - top) * row_size, *trailing_shape)
        values[*leading_slices, selection] = strip.take(pixel_indices[selection] - top * row_size, first_axis)
    return values
