"""Concatenation of spectra whose files or columns differ in their bands."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from bayesunmix.core.errors import InputError
from bayesunmix.core.names import normalize_name
from bayesunmix.core.types import Matrix
from bayesunmix.inputs.bands import build_band_coordinates, get_band_names, get_band_variables
from bayesunmix.inputs.cube import MAX_IN_MEMORY_VALUES
from bayesunmix.inputs.resampling import WAVENUMBER_OFFSET, resample_spectra
from bayesunmix.io.labelled_spectra import LabelledSpectra

MAX_MERGED_VALUES = MAX_IN_MEMORY_VALUES // 10
# A file's maximum indicates its scale. Below the first limit it may be a dark spectrum in percent.
MIN_UNIT_SCALE_MAXIMUM = 0.02
MIN_PERCENT_SCALE_MAXIMUM = 10


def check_common_scale(spectra_by_file: Mapping[str, Matrix]) -> None:
    """Raise `InputError` if one file's values are from 0 to 1, and another's are far larger."""
    maxima = {name: np.nanmax(spectra, initial=0) for name, spectra in spectra_by_file.items()}
    unit_names = [name for name, maximum in maxima.items() if MIN_UNIT_SCALE_MAXIMUM < maximum <= 1]
    percent_names = [name for name, maximum in maxima.items() if maximum > MIN_PERCENT_SCALE_MAXIMUM]
    if unit_names and percent_names:
        raise InputError(
            f"{percent_names[0]} has values up to {maxima[percent_names[0]]:g} and {unit_names[0]} up to "
            f"{maxima[unit_names[0]]:g}; convert all files to the same scale"
        )


def _align_band_names(arrays: dict[str, xr.DataArray]) -> list[xr.DataArray]:
    """Return arrays without band centres in the band order of the first."""
    first_source, first_array = next(iter(arrays.items()))
    expected_names = list(map(normalize_name, get_band_names(first_array)))
    aligned_arrays = []
    for source, array in arrays.items():
        names = list(map(normalize_name, get_band_names(array)))
        if array.shape[1] != first_array.shape[1] or sorted(names) != sorted(expected_names):
            raise InputError(
                f"{source} has other bands than {first_source}, and no wavelengths to align them by; "
                "give all spectra the same bands"
            )
        band_order = np.argsort(names, kind="stable")[np.argsort(np.argsort(expected_names, kind="stable"))]
        aligned_arrays.append(array.isel(band=band_order) if names else array)
    return aligned_arrays


def align_bands(arrays: dict[str, xr.DataArray], uses_all_centres: bool) -> list[xr.DataArray]:
    """Return `arrays` (spectrum, band) on common bands, with NaN outside the range of each.

    Parameters
    ----------
    arrays : dict
        The spectra by the name of their source, which appears in error messages.
    uses_all_centres : bool
        Whether differing axes are interpolated to the union of their centres, or to the longest axis.
    """
    axis = "wavenumber" if all("wavenumber" in array.coords for array in arrays.values()) else "wavelength"
    sources_without_axis = [source for source, array in arrays.items() if axis not in array.coords]
    if len(sources_without_axis) == len(arrays):
        return _align_band_names(arrays)
    if sources_without_axis:
        raise InputError(
            f"{sources_without_axis[0]} has no wavelengths, so it cannot be aligned with the other spectra; "
            "add them, or remove it"
        )
    axes = [array[axis].values for array in arrays.values()]
    if all(np.array_equal(centres, axes[0]) for centres in axes):
        return list(arrays.values())
    if uses_all_centres:
        centres = np.unique(np.concatenate(axes))
        band_coords = build_band_coordinates(len(centres), centres, "cm-1" if axis == "wavenumber" else "nm")
    else:
        longest_array = max(arrays.values(), key=lambda array: array.shape[1])
        centres = longest_array[axis].values
        band_coords = {str(name): variable for name, variable in get_band_variables(longest_array).items()}
    spectrum_count = sum(map(len, arrays.values()))
    if len(centres) * spectrum_count > MAX_MERGED_VALUES:
        raise InputError(
            f"{spectrum_count:,} spectra on {len(centres):,} distinct wavelengths exceed the limit of "
            f"{MAX_MERGED_VALUES:,} values; keep only the required spectra"
        )
    offset = WAVENUMBER_OFFSET if axis == "wavenumber" else 0
    resampled_arrays = []
    for array, source_centres in zip(arrays.values(), axes, strict=True):
        spectra = resample_spectra(array.values, source_centres + offset, centres + offset, None)
        label_coords = {name: array[name].variable for name in ("endmember", "name") if name in array.coords}
        resampled_arrays.append(xr.DataArray(spectra, label_coords | band_coords, array.dims))
    return resampled_arrays


def stack_spectra(parts: dict[str, LabelledSpectra]) -> LabelledSpectra:
    """Concatenate `parts`, which are keyed by their source, on the longest of their band axes."""
    if len(parts) == 1:
        return next(iter(parts.values()))
    arrays = align_bands(
        {
            source: xr.DataArray(part.spectra, part.band_coords, ("spectrum", "band"))
            for source, part in parts.items()
        },
        uses_all_centres=False,
    )
    return LabelledSpectra(
        np.concatenate([array.values for array in arrays]),
        [label for part in parts.values() for label in part.labels],
        {str(name): variable for name, variable in get_band_variables(arrays[0]).items()},
    )
