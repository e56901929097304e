"""Matching of a cube's bands with those of a library or a result: by centre, by name, or by position."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import xarray as xr

from bayesunmix.core.errors import InputError
from bayesunmix.core.names import format_names
from bayesunmix.core.types import BoolArray, IndexArray, Vector
from bayesunmix.inputs.band_names import (
    compute_band_key,
    infer_spectral_order,
    is_enumeration,
    match_band_names,
)
from bayesunmix.inputs.bands import SPECTRAL_AXES, get_band_names, get_stored_centres
from bayesunmix.inputs.resampling import WAVENUMBER_OFFSET, find_same_bands

IDENTICAL_AXIS_TOLERANCE = 0.01  # of the median step; allows for rounding
UNITS_REMEDY = "set wavelength_units (--wavelength-units, or --library-wavelength-units)"


@dataclass(frozen=True)
class BandMatch:
    """The band of a source that corresponds to each band of a target."""

    indices: IndexArray  # (target band,): into the source's bands, or `MISSING_INDEX`
    criterion: Literal["centre", "stored centre", "name"]


def get_shared_axis(source: xr.DataArray, target: xr.DataArray) -> str | None:
    """Return the first of `SPECTRAL_AXES` that both arrays have, or None."""
    return next((axis for axis in SPECTRAL_AXES if axis in source.coords and axis in target.coords), None)


def get_positive_centres(array: xr.DataArray, axis: str) -> Vector:
    """Return the coordinate `axis`. Wavenumbers are shifted, so that they can be treated as wavelengths."""
    return array[axis].values.astype(float) + (WAVENUMBER_OFFSET if axis == "wavenumber" else 0)


def has_centres(array: xr.DataArray) -> bool:
    """Return whether `array` has wavelengths or wavenumbers."""
    return any(axis in array.coords for axis in SPECTRAL_AXES)


def describe_axis(array: xr.DataArray) -> str:
    """Return the range of the band centres of `array`, such as "400 to 2500 nm"."""
    axis, units = ("wavenumber", "cm-1") if "wavenumber" in array.coords else ("wavelength", "nm")
    return f"{np.nanmin(array[axis].values):g} to {np.nanmax(array[axis].values):g} {units}"


def _get_wavelengths(array: xr.DataArray) -> Vector | None:
    return array["wavelength"].values.astype(float) if "wavelength" in array.coords else None


def _match_stored_centres(source: xr.DataArray, target: xr.DataArray) -> IndexArray | None:
    """Return the source index of each target band, if both axes hold the same numbers in any order."""
    source_centres = get_stored_centres(source)
    target_centres = get_stored_centres(target)
    if source_centres is None or target_centres is None or not len(source_centres) == len(target_centres) > 1:
        return None
    target_ranks = np.argsort(np.argsort(target_centres, kind="stable"))
    indices = np.argsort(source_centres, kind="stable")[target_ranks]
    tolerance = IDENTICAL_AXIS_TOLERANCE * np.median(np.diff(np.sort(target_centres)))
    return indices if np.all(np.abs(source_centres[indices] - target_centres) <= tolerance) else None


def match_bands(source: xr.DataArray, target: xr.DataArray, is_used: BoolArray) -> BandMatch | None:
    """Find the bands of `target` among those of `source`, without resampling.

    Parameters
    ----------
    source, target : xarray.DataArray
        Arrays with the dimension `band`. Only their coordinates are read.
    is_used : ndarray of bool, shape (target band,)
        The bands of `target` that are required.

    Returns
    -------
    BandMatch or None
        None if the coordinates do not establish a correspondence. Names are compared only if a side has
        no band centres.
    """
    axis = get_shared_axis(source, target)
    if axis is not None:
        source_centres = get_positive_centres(source, axis)
        indices = find_same_bands(source_centres, get_positive_centres(target, axis), is_used)
        if indices is not None:
            return BandMatch(indices, "centre")
    if has_centres(source) or has_centres(target):
        indices = _match_stored_centres(source, target)
        if indices is not None:
            return BandMatch(indices, "stored centre")
    if has_centres(source) and has_centres(target):
        return None
    indices = match_band_names(
        get_band_names(source),
        get_band_names(target),
        is_used,
        _get_wavelengths(source),
        _get_wavelengths(target),
    )
    return None if indices is None else BandMatch(indices, "name")


def _infer_band_order(array: xr.DataArray) -> IndexArray | None:
    """Return the indices that sort the bands by wavelength, or None if their labels do not determine it."""
    wavelengths = _get_wavelengths(array)
    if wavelengths is not None:
        return np.argsort(wavelengths, kind="stable")
    return infer_spectral_order(get_band_names(array))


def _is_ordered_enumeration(array: xr.DataArray) -> bool:
    names = get_band_names(array)
    order = infer_spectral_order(names)
    return is_enumeration(names) and order is not None and bool(np.all(np.diff(order) > 0))


def _describe_bands(array: xr.DataArray) -> str:
    names = get_band_names(array)
    if names:
        return format_names(names)
    return format_names([f"{centre:g}" for centre in array["wavelength"].values]) + " nm"


def _describe_name_conflict(
    array: xr.DataArray, other: xr.DataArray, subject: str, other_subject: str
) -> str | None:
    """Return the repeated or unmatched band names of `array` as a clause, or None if there are none."""
    names = get_band_names(array)
    keys = list(map(compute_band_key, names))
    other_keys = set(map(compute_band_key, get_band_names(other)))
    last_indices = {key: index for index, key in enumerate(keys)}
    repeated_names = [name for index, name in enumerate(names) if last_indices[keys[index]] != index]
    if repeated_names:
        return f"the {subject} repeats the band name {repeated_names[0]!r}"
    unmatched_names = [name for name, key in zip(names, keys, strict=True) if key not in other_keys]
    return (
        f"the {other_subject} lacks the {subject}'s {format_names(unmatched_names)}"
        if unmatched_names
        else None
    )


def check_positional_match(source: xr.DataArray, cube: xr.DataArray, subject: str, remedy: str) -> None:
    """Raise `InputError` if the band labels contradict a match of `source` and `cube` by position.

    `subject` is the noun for `source` in the message, which ends with `remedy`.
    """
    for array, array_subject in (source, subject), (cube, "cube"):
        names = get_band_names(array)
        if all(map(str.isdecimal, names)) and is_enumeration(names) and not _is_ordered_enumeration(array):
            raise InputError(
                f"the {array_subject}'s band names ({format_names(names)}) are indices out of order, "
                f"so the order of the bands is ambiguous; sort them, or {remedy}"
            )
    if any(_is_ordered_enumeration(array) and not has_centres(array) for array in (source, cube)):
        return
    source_names = get_band_names(source)
    cube_names = get_band_names(cube)
    source_order = _infer_band_order(source)
    cube_order = _infer_band_order(cube)
    has_orders = source_order is not None and cube_order is not None
    shares_names = not set(map(compute_band_key, source_names)).isdisjoint(map(compute_band_key, cube_names))
    has_only_names = source_names and cube_names and not has_centres(source) and not has_centres(cube)
    if shares_names or (has_only_names and not has_orders):
        conflicts = (
            _describe_name_conflict(cube, source, "cube", subject),
            _describe_name_conflict(source, cube, subject, "cube"),
        )
        cause = ", and ".join(filter(None, conflicts)) or "they may be indices"
        raise InputError(f"the bands cannot be matched by name: {cause}; {remedy}")
    if has_orders and source.sizes["band"] == cube.sizes["band"] and np.any(source_order != cube_order):
        raise InputError(
            f"the {subject}'s bands ({_describe_bands(source)}) are in another order than the cube's "
            f"({_describe_bands(cube)}), and their labels cannot be matched; {remedy}"
        )
