"""The scale and offset that a reader has applied, and the options that replace them."""

from functools import partial

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import BoolArray, Vector
from bayesunmix.io.lazy import build_lazy_cube, select_float_dtype
from bayesunmix.io.packed_mask import PackedMask

NODATA_TOLERANCE_ULPS = 4  # nodata is compared after the file's scale and offset, which round
# Factors that differ between bands are coordinates, so that they follow a selection or sort of the bands.
SCALING_COORDINATES = {"scale": "band_scale", "offset": "band_offset"}


def record_scaling(cube: xr.DataArray, scale: ArrayLike, offset: ArrayLike = 0.0) -> xr.DataArray:
    """Record that the values of `cube` are `scale` * stored value + `offset`.

    Each is a scalar or has shape (band,). The attributes `scale` and `offset` get the first band's, but an
    offset of 0 in all bands is omitted, as it may be undeclared.
    """
    for name, factor in ("scale", scale), ("offset", offset):
        factors = np.broadcast_to(np.asarray(factor, float), cube.sizes["band"])
        if factors.any():
            cube = cube.assign_attrs({name: float(factors[0])})
        if np.any(factors != factors[:1]):
            cube = cube.assign_coords({SCALING_COORDINATES[name]: ("band", factors)})
    return cube


def _get_factors(cube: xr.DataArray, name: str, default: float) -> Vector:
    """Return the recorded "scale" or "offset" of each band."""
    if SCALING_COORDINATES[name] in cube.coords:
        return cube[SCALING_COORDINATES[name]].values
    return np.full(cube.sizes["band"], cube.attrs.get(name, default), float)


def _read_adjusted_slices(
    source: xr.Variable,
    *slices: slice,
    gain: Vector,
    shift: Vector,
    nodata: Vector | None,
    nodata_magnitude: Vector,
    mask: PackedMask | None,
) -> NDArray[np.floating]:
    values = np.array(source[slices].values, select_float_dtype(source.dtype))
    bands = slices[-1]
    if nodata is not None:
        tolerance = NODATA_TOLERANCE_ULPS * np.spacing(nodata_magnitude[bands].astype(values.dtype))
        values[np.abs(values - nodata[bands].astype(values.dtype)) <= tolerance] = np.nan
    if mask is not None:
        values[mask.read_slices(*slices[:-1])] = np.nan
    values *= gain[bands].astype(values.dtype)
    values += shift[bands].astype(values.dtype)
    return values


def apply_value_options(
    cube: xr.DataArray,
    scale: float | None,
    offset: float | None,
    nodata: float | None,
    mask: BoolArray | None,
) -> xr.DataArray:
    """Return a lazy cube with the options applied. `scale` and `offset` replace those of every band."""
    if scale is not None and not (np.isfinite(scale) and scale > 0):
        raise InputError(f"scale is {scale}; expected a finite number above 0, such as 0.0001")
    if offset is not None and not np.isfinite(offset):
        raise InputError(f"offset is {offset}; expected a finite number, such as -0.1")
    adjusted = cube.drop_vars(SCALING_COORDINATES.values(), errors="ignore")
    if scale is None and offset is None and nodata is None and mask is None:
        return adjusted
    file_scale = _get_factors(cube, "scale", 1.0)
    file_offset = _get_factors(cube, "offset", 0.0)
    gain = np.ones_like(file_scale) if scale is None else scale / file_scale
    scaled_nodata = (nodata or 0) * file_scale
    read_slices = partial(
        _read_adjusted_slices,
        cube.variable,
        gain=gain,
        shift=(file_offset if offset is None else offset) - gain * file_offset,
        nodata=None if nodata is None else scaled_nodata + file_offset,
        nodata_magnitude=np.abs(scaled_nodata) + np.abs(file_offset),
        mask=None if mask is None else PackedMask(mask),
    )
    options = {name: value for name, value in (("scale", scale), ("offset", offset)) if value is not None}
    lazy_cube = build_lazy_cube(cube.shape, cube.dtype, read_slices)
    return lazy_cube.assign_coords(adjusted.coords).assign_attrs(cube.attrs | options)
