"""Normalization of the accepted forms of a cube, and extraction of its valid pixels and bands."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import BoolArray
from bayesunmix.inputs.bands import (
    MIN_BAND_COUNT,
    get_band_variables,
    get_good_band_mask,
    parse_dataframe_bands,
)
from bayesunmix.inputs.fill import (
    find_constant_bands,
    find_incomplete_pixels_and_bands,
    is_fill,
)
from bayesunmix.inputs.pixels import Pixels

type CubeLike = xr.DataArray | pd.DataFrame | ArrayLike

MAX_BAND_COUNT = 20_000
MAX_PIXEL_COUNT = 10**9
MAX_SCENE_VALUES = 10**11
MAX_IN_MEMORY_VALUES = 2 * 10**9
# A larger NumPy array may be memory-mapped, so it is converted to floating point one window at a time.
MAX_EAGERLY_CONVERTED_VALUES = 2**24


def as_numbers(values: ArrayLike, name: str) -> NDArray[np.floating]:
    """Return `values` as a floating-point array, with NaN for masked entries.

    Numeric types of up to 32 bits become float32. `name` is the noun for `values` in an error message.
    """
    try:
        array = np.ma.asanyarray(values)
        if array.dtype.kind != "c":
            dtype = np.float32 if array.dtype.kind in "iuf" and array.itemsize <= 4 else np.float64
            return np.asarray(np.ma.filled(array.astype(dtype, copy=False), np.nan))
    except TypeError, ValueError:
        pass
    raise InputError(
        f"the {name} ({type(values).__name__}) is not an array of real numbers; "
        "expected numeric rows of equal length"
    )


def check_cube_size(shape: tuple[int, ...], max_value_count: int = MAX_IN_MEMORY_VALUES) -> None:
    """Raise `InputError` if a cube of `shape` (..., band) has too many bands, pixels or values."""
    band_count = shape[-1]
    pixel_count = math.prod(shape[:-1])
    if band_count > MAX_BAND_COUNT or pixel_count > MAX_PIXEL_COUNT or math.prod(shape) > max_value_count:
        raise InputError(
            f"the cube's shape {shape} exceeds the limit of {MAX_BAND_COUNT:,} bands, {MAX_PIXEL_COUNT:,} "
            f"pixels and {max_value_count:,} values; crop it, and check that bands are its last axis"
        )


def get_notes(array: object) -> list[str]:
    """Return the lines of the attribute `notes`, which describe how a cube or library was read."""
    return str(array.attrs.get("notes", "")).splitlines() if isinstance(array, xr.DataArray) else []


def append_notes(array: xr.DataArray, *notes: str) -> xr.DataArray:
    """Return `array` with `notes` appended to its attribute `notes`."""
    return array.assign_attrs(notes="\n".join([*get_notes(array), *notes])) if notes else array


def get_pixel_coordinates(cube: xr.DataArray) -> dict[Hashable, xr.DataArray]:
    """Return the coordinates of `cube` that do not depend on the band."""
    return {name: coordinate for name, coordinate in cube.coords.items() if "band" not in coordinate.dims}


def get_fill_value(cube: xr.DataArray) -> float | None:
    """Return the attribute `_FillValue` if it is finite, and otherwise None."""
    fill_value = cube.attrs.get("_FillValue")
    return fill_value if fill_value is not None and np.isfinite(fill_value) else None


def _to_data_array(cube: Any) -> xr.DataArray:
    if isinstance(cube, xr.Dataset | xr.DataTree):
        raise InputError(f"the cube is a {type(cube).__name__}; convert it with bayesunmix.read_cube")
    if hasattr(cube, "columns"):  # a DataFrame, whose index names the samples
        sample_names = cube.index if cube.index.dtype.kind in "iuf" else list(map(str, cube.index))
        coords = {"pixel": np.asarray(sample_names), **parse_dataframe_bands(cube)}
        return xr.DataArray(as_numbers(cube.to_numpy(), "table"), coords, ("pixel", "band"))
    if isinstance(cube, xr.DataArray):
        return cube
    is_numeric_array = type(cube) in (np.ndarray, np.memmap) and cube.dtype.kind in "iuf"
    if is_numeric_array and cube.size > MAX_EAGERLY_CONVERTED_VALUES:
        return xr.DataArray(cube)
    return xr.DataArray(as_numbers(cube, "cube"))


def _standardize_dimensions(cube: xr.DataArray) -> xr.DataArray:
    """Rename and transpose the dimensions to (y, x, band) or (pixel, band)."""
    spectral_dim = next(
        (name for name in ("band", "wavelength", "wavenumber") if name in cube.dims), cube.dims[-1]
    )
    if spectral_dim != "band":
        cube = cube.swap_dims({spectral_dim: "band"})
    if cube.ndim == 1:
        cube = cube.drop_vars("pixel", errors="ignore").expand_dims("pixel")
    cube = cube.transpose(..., "band")
    spatial_dims = ("y", "x") if cube.ndim == 3 else ("pixel",)
    if set(cube.dims[:-1]) == set(spatial_dims):
        return cube.transpose(*spatial_dims, "band")
    return cube.rename(
        {old: new for old, new in zip(cube.dims[:-1], spatial_dims, strict=True) if old != new}
    )


def as_cube(cube: CubeLike) -> xr.DataArray:
    """Return `cube` as a DataArray (y, x, band) or (pixel, band). By default, bands are numbered from 1."""
    array = _to_data_array(cube)
    if array.ndim not in (1, 2, 3):
        raise InputError(f"the cube has {array.ndim} dimensions; expected (y, x, band) or (pixel, band)")
    array = _standardize_dimensions(array)
    check_cube_size(array.shape, MAX_SCENE_VALUES)
    if "band" in array.coords:
        return array
    return array.assign_coords(band=np.arange(1, array.shape[-1] + 1))


class _SpectraFilter:
    """Spectra (pixel, band) from which pixels and bands are removed, with masks of those that remain."""

    def __init__(self, spectra: NDArray[np.floating], min_band_count: int) -> None:
        self.spectra = spectra
        self.valid_mask = np.ones(spectra.shape[0], bool)
        self.band_mask = np.ones(spectra.shape[1], bool)
        self._min_band_count = min_band_count

    def drop_pixels(self, drop_mask: BoolArray) -> None:
        self.valid_mask[self.valid_mask] = ~drop_mask
        if drop_mask.any():
            self.spectra = self.spectra.compress(~drop_mask, axis=0)
        if len(self.spectra) == 0:
            raise InputError(
                "the cube has no valid pixel: all are nodata or constant fill; check the file and its window"
            )

    def drop_bands(self, drop_mask: BoolArray) -> None:
        self.band_mask[self.band_mask] = ~drop_mask
        if drop_mask.any():
            self.spectra = self.spectra.compress(~drop_mask, axis=1)
        if self.spectra.shape[1] < self._min_band_count:
            raise InputError(
                f"unmixing needs {self._min_band_count} bands with data, but the cube has "
                f"{self.spectra.shape[1]}; give all of its bands, in one file or one directory"
            )


def extract_valid_pixels(cube: CubeLike, min_band_count: int = MIN_BAND_COUNT) -> Pixels:
    """Load `cube` without its bad, empty and constant bands, and without the pixels that lack data."""
    cube = as_cube(cube)
    check_cube_size(cube.shape)
    if cube.size == 0:
        raise InputError(f"the cube is empty, with shape {cube.shape}; check the file and its window")
    selection = _SpectraFilter(as_numbers(cube.values, "cube").reshape(-1, cube.shape[-1]), min_band_count)
    selection.drop_bands(~get_good_band_mask(cube))
    fill_value = get_fill_value(cube)
    if fill_value is not None:
        selection.spectra = np.where(selection.spectra == fill_value, np.nan, selection.spectra)
    selection.drop_pixels(is_fill(selection.spectra))
    incomplete_pixels, incomplete_bands = find_incomplete_pixels_and_bands(
        selection.spectra, is_table=cube.ndim == 2
    )
    selection.drop_bands(incomplete_bands)
    selection.drop_pixels(incomplete_pixels)
    constant_bands = find_constant_bands(selection.spectra)
    if constant_bands.any():
        selection.drop_bands(constant_bands)
        selection.drop_pixels(is_fill(selection.spectra))
    valid_mask = selection.valid_mask.reshape(cube.shape[:-1])
    return Pixels(
        spectra=np.ascontiguousarray(selection.spectra),
        valid_mask=xr.DataArray(valid_mask, get_pixel_coordinates(cube), cube.dims[:-1]),
        band_mask=xr.DataArray(selection.band_mask, get_band_variables(cube), "band"),
    )
