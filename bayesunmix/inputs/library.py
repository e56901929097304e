"""Normalization of the accepted forms of a spectral library."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from bayesunmix.core.errors import InputError
from bayesunmix.core.names import format_names, normalize_name
from bayesunmix.inputs.band_matching import match_bands
from bayesunmix.inputs.band_variables import BAND_VECTOR_NAMES, read_array_band_coordinates
from bayesunmix.inputs.bands import (
    CONVERSION_FACTOR_ATTRIBUTE,
    SPECTRAL_AXES,
    get_band_variables,
    parse_dataframe_bands,
)
from bayesunmix.inputs.cube import append_notes, as_numbers
from bayesunmix.inputs.resampling import MISSING_INDEX

type LibraryLike = xr.DataArray | pd.DataFrame | Mapping[str, ArrayLike] | ArrayLike

# An attribute of a library whose classes were the keys of a mapping, and differ only in their spelling.
EXACT_CLASSES_ATTRIBUTE = "has_exact_class_names"


def build_default_names(start: int, stop: int) -> list[str]:
    """Return the names `endmember_1`, `endmember_2`, ... of the class indices from `start` to `stop`."""
    return [f"endmember_{index + 1}" for index in range(start, stop)]


def _label_class_bands(spectra: ArrayLike) -> xr.DataArray:
    """Return the spectrum or spectra of one class as (spectrum, band), with any labels of their bands."""
    if isinstance(spectra, pd.Series):
        spectra = spectra.to_frame().T
    elif isinstance(spectra, xr.DataArray) and spectra.ndim == 1:
        spectra = spectra.drop_vars(["endmember", "spectrum"], errors="ignore").expand_dims("spectrum")
    return as_library(spectra)


def _align_class_bands(classes: Mapping[str, ArrayLike]) -> tuple[dict[str, ArrayLike], dict[Any, Any]]:
    """Return `classes` with labelled bands in the order of the first such class, and its band coordinates."""
    labelled_classes = {
        name: _label_class_bands(spectra)
        for name, spectra in classes.items()
        if isinstance(spectra, pd.Series | pd.DataFrame | xr.DataArray) and spectra.ndim <= 2 and spectra.size
    }
    labelled_classes = {name: array for name, array in labelled_classes.items() if get_band_variables(array)}
    aligned_classes = dict(classes)
    if not labelled_classes:
        return aligned_classes, {}
    first_name, first = next(iter(labelled_classes.items()))
    for name, array in labelled_classes.items():
        match = match_bands(array, first, np.ones(first.sizes["band"], bool))
        if match is None or MISSING_INDEX in match.indices:
            raise InputError(
                f"the library's classes {first_name!r} and {name!r} have different bands; "
                "give all classes the same wavelengths or band names"
            )
        aligned_classes[name] = array.values[:, match.indices]
    return aligned_classes, get_band_variables(first)


def _concatenate_classes(classes: Mapping[str, ArrayLike]) -> tuple[NDArray[np.floating], list[str]]:
    """Return the spectra (spectrum, band) of all `classes`, and the class name of each."""
    class_spectra = {name: np.atleast_2d(as_numbers(spectra, "library")) for name, spectra in classes.items()}
    shapes = {name: spectra.shape for name, spectra in class_spectra.items()}
    if len({shape[1:] for shape in shapes.values()}) != 1 or any(shape[0] == 0 for shape in shapes.values()):
        raise InputError(
            f"the library's classes have the shapes {shapes}; "
            "expected at least one spectrum per class, all with the same bands"
        )
    labels = [name for name, spectra in class_spectra.items() for _ in spectra]
    return np.concatenate(list(class_spectra.values())), labels


def _unify_spellings(names: list[str]) -> list[str]:
    """Replace names that differ in case, Unicode form, spacing or final periods by their first spelling."""
    first_spellings: dict[str, str] = {}
    spellings = {
        name: first_spellings.setdefault(normalize_name(name).rstrip("."), name)
        for name in dict.fromkeys(names)
    }
    return [spellings[name] for name in names]


def merge_class_spellings(library: xr.DataArray) -> xr.DataArray:
    """Return `library` with one spelling for each class, and a note if that merges classes."""
    names = library["endmember"].values.tolist()
    unified_names = _unify_spellings(names)
    if unified_names == names or EXACT_CLASSES_ATTRIBUTE in library.attrs:
        return library
    replacements = dict.fromkeys(
        f"{name!r} as {unified_name!r}"
        for name, unified_name in zip(names, unified_names, strict=True)
        if name != unified_name
    )
    note = f"Class names that differ only in spelling were merged: {format_names(list(replacements))}."
    return append_notes(library.assign_coords(endmember=("spectrum", unified_names)), note)


def _find_band_dim(library: xr.DataArray) -> Hashable:
    """Return `band`, else the dimension of the band labels, else the last one without class names."""
    if "band" in library.dims:
        return "band"
    for name, coordinate in library.coords.items():
        if coordinate.ndim == 1 and str(name).lower() in BAND_VECTOR_NAMES:
            return coordinate.dims[0]
    return library.dims[0] if library.dims[1] == "endmember" else library.dims[1]


def _read_band_labels(library: xr.DataArray) -> dict[str, Any]:
    """Return the centres and names of the bands along the last dimension, as coordinates along `band`."""
    coordinates = read_array_band_coordinates(library, library.dims[-1])
    if "wavelength" in library.coords and CONVERSION_FACTOR_ATTRIBUTE in library["wavelength"].attrs:
        coordinates["wavelength"] = ("band", library["wavelength"].values, library["wavelength"].attrs)
    return {name: coordinates[name] for name in (*SPECTRAL_AXES, "band_name") if name in coordinates}


def as_library(endmembers: LibraryLike) -> xr.DataArray:
    """Return `endmembers` as a DataArray (spectrum, band), with class names in the coordinate `endmember`."""
    labels: list[Any] | None = None
    band_coords: dict[str, Any] = {}
    attributes = {}
    if isinstance(endmembers, xr.DataArray) and endmembers.ndim == 2:
        array = endmembers.transpose(..., _find_band_dim(endmembers))
        spectra = as_numbers(array.values, "library")
        if "endmember" in array.coords:
            labels = list(array["endmember"].values)
        band_coords = _read_band_labels(array)
        attributes = {name: value for name, value in array.attrs.items() if name not in BAND_VECTOR_NAMES}
    elif isinstance(endmembers, Mapping):
        classes, band_coords = _align_class_bands(endmembers)
        spectra, labels = _concatenate_classes(classes)
    else:
        spectra = as_numbers(endmembers, "library")
        if isinstance(endmembers, pd.DataFrame):
            labels = list(endmembers.index)
            # Default columns are names too, as those of the cube may be a permutation of them.
            band_coords = parse_dataframe_bands(endmembers.rename(columns=str))
    if spectra.ndim != 2 or spectra.size == 0:
        raise InputError(
            f"the library has shape {spectra.shape}; expected an array (endmember, band) or a dict of classes"
        )
    names = build_default_names(0, len(spectra)) if labels is None else [str(label) for label in labels]
    if isinstance(endmembers, Mapping) and _unify_spellings(names) != names:
        attributes[EXACT_CLASSES_ATTRIBUTE] = 1
    coordinates = {"endmember": ("spectrum", names), **band_coords}
    return merge_class_spellings(xr.DataArray(spectra, coordinates, ("spectrum", "band"), attrs=attributes))
