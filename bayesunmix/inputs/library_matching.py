"""Alignment of a library with the bands and units of a cube."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from bayesunmix.core.errors import InputError
from bayesunmix.core.names import format_names
from bayesunmix.core.strips import read_pixel_values
from bayesunmix.core.types import BoolArray, IndexArray, Matrix
from bayesunmix.inputs.band_order import ASSUMED_ORDER_ATTRIBUTE, find_better_band_order
from bayesunmix.inputs.bands import MIN_BAND_COUNT, get_band_names
from bayesunmix.inputs.cube import as_numbers, get_notes
from bayesunmix.inputs.library import LibraryLike, as_library
from bayesunmix.inputs.library_bands import (
    LABELS_REMEDY,
    NAME_NOTE,
    POSITION_NOTE,
    RESAMPLING_NOTE,
    align_library_bands,
)
from bayesunmix.inputs.pixels import Pixels
from bayesunmix.inputs.resampling import MAX_MULTISPECTRAL_BANDS
from bayesunmix.inputs.units import (
    UNIT_CHECK_SAMPLE_SIZE,
    check_product_offset,
    estimate_library_scale,
    get_spectral_order,
    is_radiance_like,
)

# The proportion of bands that a spectrum may lack beyond those that its class's most complete one lacks.
MAX_EXCESS_GAP_PROPORTION = 0.1
ORDER_CHECK_SAMPLE_SIZE = 200  # pixels
SENSOR_ORDER_REMEDY = "list the bands in their stored order after the sensor, as in sentinel-2:B4,B3,B2,B8"
# The brightness ratio of cube and library that may remain after a change of units. A resampled library
# comes from another instrument, such as a laboratory spectrometer, and may be twice as bright.
MAX_BRIGHTNESS_RATIO = 1.6
MAX_RESAMPLED_BRIGHTNESS_RATIO = 3.0


@dataclass(frozen=True)
class Library:
    """Spectra with a class label each. Classes are ordered by their first occurrence."""

    spectra: Matrix  # (spectrum, band)
    labels: NDArray[np.str_]  # (spectrum,)

    @property
    def class_names(self) -> list[str]:
        return list(dict.fromkeys(self.labels.tolist()))

    @property
    def class_spectra(self) -> list[Matrix]:
        return [self.spectra[self.labels == name] for name in self.class_names]


def _select_complete_spectra(library: Library) -> BoolArray:
    """Return a mask of the spectra with few gaps for their class, as any gap removes a band for all."""
    gap_proportions = np.mean(~np.isfinite(library.spectra), axis=1)
    is_selected = np.zeros(len(library.labels), bool)
    for name in library.class_names:
        is_member = library.labels == name
        class_gaps = gap_proportions[is_member]
        is_selected[is_member] = class_gaps <= class_gaps.min() + MAX_EXCESS_GAP_PROPORTION
    return is_selected


def _remove_gaps(library: Library, pixels: Pixels, lists_names: bool) -> tuple[Library, Pixels, list[str]]:
    """Remove the least complete spectra, and then every band that a remaining spectrum lacks.

    With `lists_names`, the note on the removed bands has their names.
    """
    notes = []
    is_selected = _select_complete_spectra(library)
    if not is_selected.all():
        notes.append(
            f"{np.sum(~is_selected)} of the library's spectra were excluded, as they lack many bands."
        )
    spectra = library.spectra[is_selected]
    labels = library.labels[is_selected]
    is_missing = ~np.isfinite(spectra).all(0)
    complete_band_count = (~is_missing).sum()
    if complete_band_count < min(MIN_BAND_COUNT, len(is_missing)):
        worst_label = str(labels[np.isnan(spectra).sum(1).argmax()])
        raise InputError(
            f"only {complete_band_count} of the cube's bands have a value in every library spectrum, and "
            f"{MIN_BAND_COUNT} are required; remove the spectra with gaps, such as {worst_label!r}"
        )
    if is_missing.any():
        note = f"{is_missing.sum()} of the cube's bands were excluded, as the library lacks them"
        names = get_band_names(pixels.band_mask[pixels.band_mask.values][is_missing]) if lists_names else []
        notes.append(f"{note}: {format_names(names)}." if names else f"{note}.")
    return Library(spectra[:, ~is_missing], labels), pixels.drop_bands(is_missing), notes


def _read_all_bands(cube: xr.DataArray, pixels: Pixels) -> tuple[Matrix, IndexArray]:
    """Return a sample of `pixels` in every band of `cube` that has data, and the indices of these bands."""
    indices = pixels.pixel_indices[pixels.sample_rows(ORDER_CHECK_SAMPLE_SIZE)]
    if pixels.source_indices is not None:  # adjacent pixels of a large scene are read from few rows
        start = max(len(pixels) - ORDER_CHECK_SAMPLE_SIZE, 0) // 2
        indices = np.sort(pixels.source_indices)[start : start + ORDER_CHECK_SAMPLE_SIZE]
    sample = as_numbers(read_pixel_values(cube, indices, cube.ndim - 1), "cube").astype(float)
    band_indices = np.flatnonzero(np.isfinite(sample).all(0))
    return sample[:, band_indices], band_indices


def check_band_order(cube: xr.DataArray, pixels: Pixels, class_means: Matrix, remedy: str) -> None:
    """Raise `InputError`, which ends with `remedy`, if `class_means` fit another band order far better."""
    used_indices = np.flatnonzero(pixels.band_mask.values)
    sample = pixels.spectra[pixels.sample_rows(ORDER_CHECK_SAMPLE_SIZE)].astype(float)
    band_indices = used_indices
    if ASSUMED_ORDER_ATTRIBUTE in cube.attrs and len(used_indices) < cube.sizes["band"]:
        # The bands that the assumed order marks as atmospheric may be among the required ones.
        sample, band_indices = _read_all_bands(cube, pixels)
    columns = find_better_band_order(sample, class_means, np.searchsorted(band_indices, used_indices))
    if columns is not None:
        raise InputError(
            "the data contradict the assumed band order: the endmembers fit the cube's bands "
            f"{format_names((band_indices[columns] + 1).tolist())} (counted from 1) far better than "
            f"{format_names((used_indices + 1).tolist())}; {remedy}"
        )


def _compare_units(
    source: xr.DataArray, library: Library, pixels: Pixels, is_offset_known: bool, is_library_complete: bool
) -> list[str]:
    """Raise `InputError` for a product's offset, and return notes on other signs of differing units."""
    if "wavenumber" in pixels.band_mask.coords or "wavenumber" in source.coords:
        return []
    order = get_spectral_order(pixels)
    sample = pixels.spectra[pixels.sample_rows(UNIT_CHECK_SAMPLE_SIZE)].astype(float)
    has_wavelengths = "wavelength" in pixels.band_mask.coords
    notes = check_product_offset(
        sample[:, order],
        [spectra[:, order] for spectra in library.class_spectra],
        checks_cube=not is_offset_known,
        checks_library=source.sizes["band"] <= MAX_MULTISPECTRAL_BANDS,
        has_wavelengths=has_wavelengths,
        is_library_complete=is_library_complete,
    )
    if has_wavelengths:
        wavelengths = pixels.band_coords["wavelength"].values
        if is_radiance_like(sample, wavelengths) and not is_radiance_like(library.spectra, wavelengths):
            notes.append(
                "The cube looks like radiance and the library does not, so the fractions are unreliable."
            )
    return notes


def match_library(
    endmembers: LibraryLike, cube: xr.DataArray, pixels: Pixels, class_count: int | None
) -> tuple[Library, Pixels, list[str]]:
    """Return the library and the pixels on their common bands, in the cube's units, and notes for the user.

    `pixels` are the valid pixels of `cube`, or a sample of them. `class_count` is the requested number of
    known and unknown classes, if any.
    """
    source = as_library(endmembers)
    spectra, band_notes = align_library_bands(source, pixels.band_mask)
    library, pixels, gap_notes = _remove_gaps(
        Library(spectra, source["endmember"].values), pixels, lists_names=NAME_NOTE in band_notes
    )
    is_library_complete = class_count is None or class_count <= len(library.class_names)
    is_sensor_order_assumed = any(ASSUMED_ORDER_ATTRIBUTE in array.attrs for array in (cube, source))
    if is_library_complete and (is_sensor_order_assumed or POSITION_NOTE in band_notes):
        class_means = np.array([spectra.mean(0) for spectra in library.class_spectra])
        remedy = LABELS_REMEDY if POSITION_NOTE in band_notes else SENSOR_ORDER_REMEDY
        check_band_order(cube, pixels, class_means, remedy)
    unit_notes = _compare_units(source, library, pixels, "offset" in cube.attrs, is_library_complete)
    notes = get_notes(source) + band_notes + gap_notes + unit_notes
    sample = pixels.spectra[pixels.sample_rows(UNIT_CHECK_SAMPLE_SIZE)].astype(float)
    max_ratio = MAX_RESAMPLED_BRIGHTNESS_RATIO if RESAMPLING_NOTE in notes else MAX_BRIGHTNESS_RATIO
    scale = estimate_library_scale(sample, library.class_spectra, max_ratio)
    if scale != 1:
        notes.append(f"The library was multiplied by {scale:g} to match the cube's units.")
    return Library(library.spectra * scale, library.labels), pixels, notes
