"""An xarray backend whose arrays are read on demand by a function.

It implements xarray's interface for lazy backends (`BackendEntrypoint` and `BackendArray`), so
`xr.open_dataset` provides the caching and copy-on-write behaviour of any other file.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike, NDArray
from xarray.backends import BackendArray, BackendEntrypoint
from xarray.core import indexing

from bayesunmix.inputs.cube import MAX_SCENE_VALUES, check_cube_size

type SliceReader = Callable[..., NDArray[np.floating]]  # takes one non-empty, ascending slice per axis

# Limits on a file. They exceed those on a scene, because the user may read a window of the file.
MAX_FILE_VALUES = 10**12
MAX_FILE_AXIS_LENGTH = 10**8
MAX_FILE_BAND_COUNT = 10**5


@dataclass
class _SliceReaderArray(BackendArray):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read_slices: SliceReader

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read_basic_index)

    def _read_basic_index(self, key: tuple[int | slice, ...]) -> NDArray[np.floating]:
        """Read an integer index as a slice of length 1, and then drop its axis."""
        ranges = []
        for length, index in zip(self.shape, key, strict=True):
            selected = range(length)[index]
            ranges.append(selected if isinstance(selected, range) else range(selected, selected + 1))
        if all(ranges):
            slices = [slice(indices[0], indices[-1] + 1, indices.step) for indices in ranges]
            values = self.read_slices(*slices)
        else:
            values = np.empty([len(indices) for indices in ranges], self.dtype)
        squeeze_key = tuple(slice(None) if isinstance(index, slice) else 0 for index in key)
        return np.asarray(values[squeeze_key], self.dtype)


class _SliceReaderBackend(BackendEntrypoint):
    """Opens a `_SliceReaderArray` as the variable `array` of a dataset."""

    open_dataset_parameters = ("filename_or_obj", "drop_variables")

    def open_dataset(self, filename_or_obj: Any, *, drop_variables: object = None) -> xr.Dataset:
        dims = [f"axis_{axis}" for axis in range(filename_or_obj.ndim)]
        return xr.Dataset({"array": (dims, indexing.LazilyIndexedArray(filename_or_obj))})


def build_lazy_array(shape: tuple[int, ...], dtype: DTypeLike, read_slices: SliceReader) -> xr.Variable:
    """Return a lazy variable with placeholder dimensions. `xr.Variable(dims, variable)` names them."""
    source: Any = _SliceReaderArray(shape, np.dtype(dtype), read_slices)
    return xr.open_dataset(source, engine=_SliceReaderBackend).variables["array"]


def select_float_dtype(stored_dtype: DTypeLike) -> type[np.floating]:
    """Return the type in which a file's values are read: float64 if they are stored so, else float32."""
    return np.float64 if np.dtype(stored_dtype) == np.float64 else np.float32


def build_lazy_cube(
    shape: tuple[int, ...], stored_dtype: DTypeLike, read_slices: SliceReader
) -> xr.DataArray:
    """Return a lazy cube (y, x, band) or (pixel, band). Raises `InputError` if `shape` is too large."""
    if (
        math.prod(shape) > MAX_FILE_VALUES
        or max(shape[:-1]) > MAX_FILE_AXIS_LENGTH
        or shape[-1] > MAX_FILE_BAND_COUNT
    ):
        check_cube_size(shape, MAX_SCENE_VALUES)
    dims = ("y", "x", "band") if len(shape) == 3 else ("pixel", "band")
    array = build_lazy_array(shape, select_float_dtype(stored_dtype), read_slices)
    return xr.DataArray(xr.Variable(dims, array))
