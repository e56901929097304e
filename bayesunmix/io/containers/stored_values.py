"""Lazy cubes from named variables, with their packing, nodata and valid range decoded."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import AnyArray, BoolArray
from bayesunmix.io.files import wrap_read_errors
from bayesunmix.io.lazy import build_lazy_cube, select_float_dtype
from bayesunmix.io.value_scaling import record_scaling

type BackgroundReader = Callable[[slice, slice], BoolArray]  # True at the rows and columns without data

NODATA_ATTRIBUTES = ("_FillValue", "missing_value", "nodata")
MAX_UNPACKED_BOUND = 100
DECODING_ATTRIBUTES = (
    *NODATA_ATTRIBUTES,
    "scale_factor",
    "add_offset",
    "valid_range",
    "valid_min",
    "valid_max",
)


@dataclass(frozen=True)
class ValueDecoding:
    """What remains to be done to the values that xarray returns for a variable."""

    gain: ArrayLike = 1.0  # a scalar or (band,), as is `shift`
    shift: ArrayLike = 0.0
    # Intervals of the values before `gain` and `shift`.
    nodata_ranges: tuple[tuple[float, float], ...] = ()
    valid_range: tuple[float, float] = (-np.inf, np.inf)

    @property
    def is_scaled(self) -> bool:
        return bool(np.any(np.not_equal(self.gain, 1)) or np.any(self.shift))


def _get_valid_range(variable: xr.Variable) -> tuple[AnyArray | None, AnyArray | None]:
    attrs = variable.attrs
    bounds = np.ravel(attrs.get("valid_range", []))
    lower, upper = bounds if len(bounds) == 2 else (attrs.get("valid_min"), attrs.get("valid_max"))
    return _as_number(lower), _as_number(upper)


def _as_number(value: object) -> AnyArray | None:
    """Return an attribute as a 0-D array of its own type, or None if it is not one number."""
    array = np.asarray(value)
    return array.reshape(()) if array.size == 1 and array.dtype.kind in "iuf" else None


def read_cf_decoding(variable: xr.Variable) -> ValueDecoding:
    """Return the decoding that the attributes of `variable` specify, as in CF sections 2.5.1 and 8.1.

    xarray moves the attributes that it has applied to the encoding. The remaining ones refer to stored
    values, so they are converted with the encoding's scale and offset.
    """
    scale = float(variable.encoding.get("scale_factor", 1))
    offset = float(variable.encoding.get("add_offset", 0))
    is_stored_as_integer = np.dtype(variable.encoding.get("dtype", variable.dtype)).kind in "iu"
    is_packed = scale != 1 or offset != 0

    def convert_to_range(stored_value: AnyArray) -> tuple[float, float]:
        value = float(stored_value) * scale + offset
        if is_packed and is_stored_as_integer:
            return value - abs(scale) / 2, value + abs(scale) / 2
        return value, value

    nodata_values = [
        _as_number(value) for name in NODATA_ATTRIBUTES for value in np.ravel(variable.attrs.get(name, []))
    ]
    valid_range = [-np.inf, np.inf]
    bounds = _get_valid_range(variable)
    # CF requires bounds of the stored type, but some products give small floats, in the unpacked units.
    are_bounds_unpacked = all(
        bound is None or (bound.dtype.kind == "f" and abs(bound) < MAX_UNPACKED_BOUND) for bound in bounds
    )
    for side, bound in enumerate(bounds):
        if bound is None:
            continue
        if is_packed and is_stored_as_integer and are_bounds_unpacked:
            valid_range[side] = float(bound) + (side - 0.5) * abs(scale)
        elif bound.dtype.kind == "f" or is_stored_as_integer or "dtype" in variable.encoding:
            # Otherwise arithmetic has made floats of the stored integers, and the bound is outdated.
            unpacked_side = side if scale > 0 else 1 - side
            valid_range[unpacked_side] = convert_to_range(bound)[unpacked_side]
    return ValueDecoding(
        gain=float(variable.attrs.get("scale_factor", 1)),
        shift=float(variable.attrs.get("add_offset", 0)),
        nodata_ranges=tuple(
            convert_to_range(value) for value in nodata_values if value is not None and not np.isnan(value)
        ),
        valid_range=(valid_range[0], valid_range[1]),
    )


@dataclass(frozen=True)
class BandGroup:
    """Consecutive bands of a cube that are stored in one variable."""

    variable: xr.Variable
    pixel_dims: Sequence[Hashable]  # of `variable`: (y, x) or (pixel,)
    band_dim: Hashable | None = None  # None if the variable is one band
    decoding: ValueDecoding = field(default_factory=ValueDecoding)

    @property
    def pixel_shape(self) -> tuple[int, ...]:
        return tuple(self.variable.sizes[dim] for dim in self.pixel_dims)

    @property
    def band_count(self) -> int:
        return 1 if self.band_dim is None else self.variable.sizes[self.band_dim]

    @property
    def needs_decoding(self) -> bool:
        """Whether the decoded values differ from those that xarray reads."""
        decoding = self.decoding
        has_invalid_values = bool(decoding.nodata_ranges) or bool(np.isfinite(decoding.valid_range).any())
        return has_invalid_values or decoding.is_scaled

    def read_stored(self, pixel_slices: Sequence[slice], bands: slice) -> AnyArray:
        """Return the values (..., band) as xarray reads them."""
        indexers = dict(zip(self.pixel_dims, pixel_slices, strict=True))
        if self.band_dim is None:
            return self.variable.isel(indexers).load().transpose(*self.pixel_dims).values[..., None]
        window = self.variable.isel(indexers | {self.band_dim: bands}).load()
        return window.transpose(*self.pixel_dims, self.band_dim).values

    def read_decoded(self, pixel_slices: Sequence[slice], bands: slice, out: NDArray[np.floating]) -> None:
        """Write the decoded values (..., band) to `out`."""
        stored = self.read_stored(pixel_slices, bands)
        out[:] = stored
        decoding = self.decoding
        with np.errstate(over="ignore"):  # a bound may exceed the range of float32
            for lower, upper in decoding.nodata_ranges:
                out[(stored >= lower) & (stored <= upper)] = np.nan
            if np.isfinite(decoding.valid_range).any():
                out[(stored < decoding.valid_range[0]) | (stored > decoding.valid_range[1])] = np.nan
        if decoding.is_scaled:
            out *= np.broadcast_to(decoding.gain, self.band_count)[bands]
            out += np.broadcast_to(decoding.shift, self.band_count)[bands]

    def compute_scaling(self) -> NDArray[np.floating]:
        """Return the scale and the offset (2, band) from the stored to the decoded values."""
        gain = np.broadcast_to(self.decoding.gain, self.band_count)
        encoding = self.variable.encoding
        offset = gain * float(encoding.get("add_offset", 0)) + np.asarray(self.decoding.shift)
        return np.array([gain * float(encoding.get("scale_factor", 1)), offset])


def _read_group_slices(
    path: Path | None,
    groups: Sequence[BandGroup],
    dtype: type[np.floating],
    read_background: BackgroundReader | None,
    *slices: slice,
) -> NDArray[np.floating]:
    *pixel_slices, bands = slices
    band_indices = np.r_[bands]
    values = np.empty([len(np.r_[axis_slice]) for axis_slice in slices], dtype)
    first_band = 0
    with nullcontext() if path is None else wrap_read_errors(path, allow_directory=True):
        for group in groups:
            start, stop = np.searchsorted(band_indices, [first_band, first_band + group.band_count])
            if start < stop:
                indices = band_indices[start:stop] - first_band
                group_bands = slice(int(indices[0]), int(indices[-1]) + 1, bands.step)
                group.read_decoded(pixel_slices, group_bands, out=values[..., start:stop])
            first_band += group.band_count
        if read_background is not None:
            values[read_background(*pixel_slices)] = np.nan
    return values


def concatenate_band_groups(
    path: Path | None, groups: Sequence[BandGroup], read_background: BackgroundReader | None = None
) -> xr.DataArray:
    """Return a lazy cube with the bands of `groups`. `path` names their file in error messages."""
    shapes = {group.pixel_shape for group in groups}
    if len(shapes) > 1:
        raise InputError(
            f"the band variables have shapes {sorted(shapes)}; "
            "resample them to one grid, or save one file per band"
        )
    shape = (*shapes.pop(), sum(group.band_count for group in groups))
    dtype = select_float_dtype(groups[0].variable.dtype)
    cube = build_lazy_cube(shape, dtype, partial(_read_group_slices, path, groups, dtype, read_background))
    return record_scaling(cube, *np.hstack([group.compute_scaling() for group in groups]))
