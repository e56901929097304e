"""A library's spectra on the bands of a cube."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import BoolArray, IndexArray, Matrix, Vector
from bayesunmix.inputs.band_matching import (
    UNITS_REMEDY,
    check_positional_match,
    describe_axis,
    get_positive_centres,
    get_shared_axis,
    has_centres,
    match_bands,
)
from bayesunmix.inputs.bands import MIN_BAND_COUNT, get_good_band_mask, get_stored_centres
from bayesunmix.inputs.resampling import MISSING_INDEX, estimate_band_widths, resample_spectra

RESAMPLING_NOTE = "The library was resampled to the cube's wavelengths."
NAME_NOTE = "The library's bands were matched to the cube's by name."
POSITION_NOTE = "The library's bands were matched to the cube's by position."
LABELS_REMEDY = (
    "give both the same band names, or set wavelengths or sensor for the one that lacks them "
    "(--wavelengths, --sensor, --library-wavelengths, --library-sensor)"
)
MIN_AMBIGUOUS_COVERAGE = 0.5  # of the cube's bands, by the library's range if their units were the same


class AlignedSpectra(NamedTuple):
    """A library's spectra on the cube's bands in use."""

    spectra: Matrix  # (spectrum, band); NaN where the library has no value
    notes: list[str]


def _find_placeholder_bands(spectra: Matrix) -> BoolArray:
    """Return a mask of the bands that a library marks as missing, by 0 or one negative value throughout."""
    is_constant = (spectra == spectra[0]).all(0)
    is_placeholder = spectra[0] <= 0 if len(spectra) > 1 else spectra[0] == 0
    return np.asarray(is_constant & is_placeholder)


def _compute_coverage(source: Vector | None, target: Vector | None) -> float:
    """Return the proportion of `target` within the range of `source`."""
    if source is None or target is None:
        return 0.0
    return float(np.mean((target >= np.nanmin(source)) & (target <= np.nanmax(source))))


def _check_axis_units(library: xr.DataArray, used_bands: xr.DataArray) -> None:
    """Raise `InputError` if one axis is in cm⁻¹ and one in nm, and their numbers overlap more unconverted."""
    if ("wavenumber" in library.coords) == ("wavenumber" in used_bands.coords):
        return
    axis = get_shared_axis(library, used_bands)
    if axis is not None:
        converted_coverage = _compute_coverage(library[axis].values, used_bands[axis].values)
        stored_coverage = _compute_coverage(get_stored_centres(library), get_stored_centres(used_bands))
        if stored_coverage <= max(converted_coverage, MIN_AMBIGUOUS_COVERAGE):
            return
    raise InputError(
        f"the library's bands were read as {describe_axis(library)} and the cube's as "
        f"{describe_axis(used_bands)}, so one may have the wrong units; {UNITS_REMEDY}, or if both are "
        "right, set wavelength_range to their overlap"
    )


def _resample_library(library: xr.DataArray, spectra: Matrix, band_mask: xr.DataArray, axis: str) -> Matrix:
    is_used = band_mask.values
    cube_centres = get_positive_centres(band_mask, axis)
    has_fwhm = "fwhm" in band_mask.coords and axis == "wavelength"
    fwhm = band_mask["fwhm"].values if has_fwhm else estimate_band_widths(cube_centres)
    resampled = resample_spectra(
        spectra,
        get_positive_centres(library, axis),
        cube_centres[is_used],
        None if fwhm is None else fwhm[is_used],
    )
    if np.isfinite(resampled).any(0).sum() < min(MIN_BAND_COUNT, is_used.sum()):
        raise InputError(
            f"the library's wavelengths ({describe_axis(library)}) overlap fewer than {MIN_BAND_COUNT} of "
            f"the cube's bands ({describe_axis(band_mask)}); give a library for this sensor, "
            f"or {UNITS_REMEDY}"
        )
    return resampled


def _match_by_position(library: xr.DataArray, band_mask: xr.DataArray) -> IndexArray:
    """Return the library's index of each band in use. It has all of the cube's bands, or its good ones."""
    band_count = library.sizes["band"]
    cube_bands = band_mask if band_count == band_mask.size else band_mask[get_good_band_mask(band_mask)]
    check_positional_match(library, cube_bands, "library", LABELS_REMEDY)
    if band_count != cube_bands.size:
        raise InputError(
            f"the library has {band_count} bands and the cube has {band_mask.size}; "
            "give both the same bands, or give wavelengths for both"
        )
    return np.flatnonzero(cube_bands.values)


def _describe_identical_axes(library: xr.DataArray, band_mask: xr.DataArray) -> str:
    note = "The library's bands were matched to the cube's by their identical centres"
    if has_centres(library) and has_centres(band_mask):
        return f"{note}, although read as {describe_axis(library)} and as {describe_axis(band_mask)}."
    return f"{note}."


def align_library_bands(library: xr.DataArray, band_mask: xr.DataArray) -> AlignedSpectra:
    """Return the spectra of `library` on the cube's bands in use.

    Parameters
    ----------
    library : xarray.DataArray, shape (spectrum, band)
        As from `as_library`.
    band_mask : xarray.DataArray of bool, shape (cube band,)
        True for the bands in use, with the cube's band coordinates.

    Raises
    ------
    InputError
        If the bands' labels conflict, or if there are none and the band counts differ.
    """
    spectra = library.values.astype(float)
    spectra[:, _find_placeholder_bands(spectra)] = np.nan
    match = match_bands(library, band_mask, band_mask.values)
    if match is not None:
        indices = match.indices[band_mask.values]
        selected = np.where(indices == MISSING_INDEX, np.nan, spectra[:, indices])
        if match.criterion == "stored centre":
            return AlignedSpectra(selected, [_describe_identical_axes(library, band_mask)])
        return AlignedSpectra(selected, [NAME_NOTE] if match.criterion == "name" else [])
    if has_centres(library) and has_centres(band_mask):
        _check_axis_units(library, band_mask[band_mask.values])
    axis = get_shared_axis(library, band_mask)
    if axis is not None:
        return AlignedSpectra(_resample_library(library, spectra, band_mask, axis), [RESAMPLING_NOTE])
    return AlignedSpectra(spectra[:, _match_by_position(library, band_mask)], [POSITION_NOTE])
