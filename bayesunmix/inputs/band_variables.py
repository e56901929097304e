"""Band coordinates from the named variables and attributes that accompany an array."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from bayesunmix.core.types import Vector
from bayesunmix.inputs.bands import are_band_numbers, build_band_coordinates, parse_band_columns
from bayesunmix.inputs.sensors import parse_band_names

type VectorsByName = dict[str, xr.Variable]  # the names are in lower case

# Each tuple is in order of preference.
WAVELENGTH_VARIABLE_NAMES = ("wavelengths", "wavelength", "wavelen", "wavlen", "wl", "wvl", "lambda", "wave")
WAVENUMBER_VARIABLE_NAMES = ("wavenumbers", "wavenumber", "wn", "raman_shift")
CENTRE_NAMES = (*WAVELENGTH_VARIABLE_NAMES, "center_wavelength", "eo:center_wavelength")
FWHM_NAMES = ("fwhm", "full_width_half_max", "eo:full_width_half_max")
GOOD_BAND_NAMES = ("good_wavelengths", "good_band", "bbl")
LABEL_NAMES = ("band_name", "mask_bands")
BAND_VECTOR_NAMES = (*WAVENUMBER_VARIABLE_NAMES, *CENTRE_NAMES, *FWHM_NAMES, *GOOD_BAND_NAMES, *LABEL_NAMES)
MIN_INTEGER_CENTRE = 300  # nm
MAX_BAND_CENTRE = 1e6  # a coordinate with larger values is not spectral


def decode_text(value: object) -> str:
    """Return a label or an attribute as text."""
    return value.decode() if isinstance(value, bytes) else str(value)


def collect_band_vectors(
    variables: Iterable[tuple[Hashable, xr.Variable]], attrs: Mapping[Any, Any]
) -> VectorsByName:
    """Return the first 1-D variable of each name, and the attributes that have one value per band."""
    vectors: VectorsByName = {}
    for name, variable in variables:
        if variable.ndim == 1:
            vectors.setdefault(str(name).lower(), variable)
    lowercase_attrs = {str(name).lower(): value for name, value in attrs.items()}
    for name in lowercase_attrs.keys() & set(BAND_VECTOR_NAMES):
        if np.ndim(lowercase_attrs[name]) == 1:
            units = lowercase_attrs.get(f"{name}_units", lowercase_attrs.get("wavelength_units", ""))
            vectors.setdefault(
                name, xr.Variable("attribute", np.asarray(lowercase_attrs[name]), {"units": units})
            )
    return vectors


def _find_vector(vectors: VectorsByName, names: Iterable[str], band_count: int) -> xr.Variable | None:
    return next(
        (vectors[name] for name in names if name in vectors and vectors[name].size == band_count), None
    )


def _get_units(vector: xr.Variable) -> str:
    return decode_text(vector.attrs.get("units", vector.attrs.get("Units", "")))


def parse_band_labels(labels: Sequence[str]) -> dict[str, Any]:
    """Return the band coordinates that follow from labels such as B04, nir08 or rhos_665."""
    return parse_band_names(labels) | parse_band_columns(labels)


def _build_centre_coordinates(centres: Vector, units: str, fwhm: xr.Variable | None) -> dict[str, Any]:
    """Return the spectral coordinates. A layer whose centre is NaN, such as a quality band, gets NaN."""
    has_centre = np.isfinite(centres)
    if not has_centre.any():
        return {}
    widths = None if fwhm is None else np.nan_to_num(fwhm.values.astype(float))[has_centre]
    band_coords = {}
    for name, (dim, values, *attrs) in build_band_coordinates(
        int(has_centre.sum()), centres[has_centre], units, widths
    ).items():
        padded_values = np.full(len(centres), np.nan)
        padded_values[has_centre] = values
        band_coords[name] = (dim, padded_values, *attrs)
    return band_coords


def _are_band_indices(labels: xr.Variable, band_dim: str) -> bool:
    """Return whether numeric `labels` number the bands, as rioxarray's do after any selection of bands."""
    is_numbered = band_dim == "band" and labels.dtype.kind in "iu" and not _get_units(labels)
    return (is_numbered and labels.values.min() < MIN_INTEGER_CENTRE) or are_band_numbers(
        labels.values, band_dim
    )


def _read_centres(vectors: VectorsByName, band_dim: str, band_count: int) -> dict[str, Any]:
    """Return the first available of: wavenumbers, wavelengths, and numeric labels of `band_dim`."""
    wavenumbers = _find_vector(vectors, WAVENUMBER_VARIABLE_NAMES, band_count)
    if wavenumbers is not None:
        return build_band_coordinates(band_count, wavenumbers, "cm-1")
    centres = _find_vector(vectors, CENTRE_NAMES, band_count)
    if centres is None:
        centres = _find_vector(vectors, [band_dim], band_count)
        if centres is None or centres.dtype.kind not in "iuf" or band_count == 0:
            return {}
        if centres.max() >= MAX_BAND_CENTRE or _are_band_indices(centres, band_dim):
            return {}
    if centres.dtype.kind in "SUT":  # such as "450 nm"
        return parse_band_columns([decode_text(label) for label in centres.values], _get_units(centres))
    fwhm = _find_vector(vectors, FWHM_NAMES, band_count)
    return _build_centre_coordinates(centres.values.astype(float), _get_units(centres), fwhm)


def read_band_coordinates(vectors: VectorsByName, band_dim: Hashable, band_count: int) -> dict[str, Any]:
    """Return the coordinates along `band` that the `vectors` of length `band_count` define."""
    dim_name = str(band_dim).lower()
    band_coords: dict[str, Any] = {}
    labels = _find_vector(vectors, [*LABEL_NAMES, dim_name], band_count)
    if labels is not None and labels.dtype.kind in "OSUT":  # strings
        band_coords = parse_band_labels([decode_text(label) for label in labels.values])
    is_good = np.ones(band_count, bool)
    if "good_band" in band_coords:
        is_good &= band_coords["good_band"][1]
    centre_coords = _read_centres(vectors, dim_name, band_count)
    if "wavelength" in centre_coords:
        is_good &= np.isfinite(centre_coords["wavelength"][1])
    flags = _find_vector(vectors, GOOD_BAND_NAMES, band_count)
    if flags is not None:
        is_good &= flags.values == 1
    return band_coords | centre_coords | {"good_band": ("band", is_good)}


def read_array_band_coordinates(array: xr.DataArray, band_dim: Hashable) -> dict[str, Any]:
    """Return the coordinates along `band` of a cube or library in memory, whose bands are `band_dim`.

    A coordinate `wavelength` without units is a length, and never a wavenumber.
    """
    band_count = array.sizes[band_dim]
    variables = {}
    for name, coordinate in array.coords.items():
        if coordinate.dims == (band_dim,):
            variables[name] = coordinate.variable
        elif coordinate.ndim == 0 and name in FWHM_NAMES:  # stackstac stores equal values once
            variables[name] = coordinate.variable.set_dims({band_dim: band_count})
    vectors = collect_band_vectors(variables.items(), array.attrs)
    if "wavelength" in vectors and not _get_units(vectors["wavelength"]):
        vectors["wavelength"] = xr.Variable([band_dim], vectors["wavelength"].values, {"units": "nm"})
    return read_band_coordinates(vectors, band_dim, band_count)
