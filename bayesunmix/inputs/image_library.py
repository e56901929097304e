"""Construction of a library from labelled pixels of a cube."""

from collections.abc import Mapping

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from bayesunmix.core.errors import InputError
from bayesunmix.core.strips import read_pixel_values
from bayesunmix.core.types import IndexArray
from bayesunmix.inputs.bands import get_band_variables, get_good_band_mask
from bayesunmix.inputs.cube import CubeLike, as_cube, as_numbers
from bayesunmix.inputs.fill import is_fill
from bayesunmix.inputs.library import as_library

MAX_PIXELS_PER_CLASS = 2000  # a larger class is subsampled with a stride
MAX_LABEL_COUNT = 255


def _group_pixels_by_label(
    labels: ArrayLike, shape: tuple[int, ...], names: Mapping[int, str]
) -> dict[str, IndexArray]:
    """Return the indices (pixel, axis) of each class in the label raster, by class name."""
    raster = np.nan_to_num(as_numbers(labels, "label raster"))
    if raster.shape != shape:
        raise InputError(f"the label raster has shape {raster.shape}; expected the cube's shape {shape}")
    if np.any(raster % 1):
        raise InputError(
            f"the label raster has the value {raster[raster % 1 != 0][0]:g}; "
            "expected integers, with 0 for no class"
        )
    unique_labels = np.unique(raster[raster > 0]).astype(int)
    if len(unique_labels) > MAX_LABEL_COUNT:
        raise InputError(
            f"the label raster has {len(unique_labels)} distinct values; "
            f"expected one per class, and at most {MAX_LABEL_COUNT}"
        )
    return {names.get(label, f"class_{label}"): np.argwhere(raster == label) for label in unique_labels}


def _read_class_spectra(cube: xr.DataArray, class_name: str, pixels: ArrayLike) -> NDArray[np.floating]:
    """Return the spectra (spectrum, band) of those `pixels` (pixel, axis) that have data."""
    shape = cube.shape[:-1]
    indices = np.reshape(pixels, (-1, len(shape)))
    is_invalid = ((indices < 0) | (indices >= shape) | (indices % 1 != 0)).any(1)
    if is_invalid.any():
        raise InputError(
            f"the pixel {indices[is_invalid][0].tolist()} of class {class_name!r} is not in a cube of shape "
            f"{shape}; expected 0-based row and column indices inside any window"
        )
    stride = len(indices) // MAX_PIXELS_PER_CLASS + 1
    flat_indices = np.ravel_multi_index(tuple(indices[::stride].astype(int).T), shape)
    spectra = as_numbers(read_pixel_values(cube, flat_indices, len(shape)), "cube")
    spectra = spectra[~is_fill(spectra[:, get_good_band_mask(cube)])]
    if len(spectra) == 0:
        raise InputError(
            f"none of the {len(indices)} pixels of class {class_name!r} has data; label other pixels"
        )
    return spectra


def extract_image_library(
    cube: CubeLike, labels: ArrayLike | Mapping[str, ArrayLike], names: Mapping[int, str] | None = None
) -> xr.DataArray:
    """Return the library (spectrum, band) of the pixels of `cube` that have `labels`."""
    cube = as_cube(cube)
    pixels_by_class = (
        labels
        if isinstance(labels, Mapping)
        else _group_pixels_by_label(labels, cube.shape[:-1], names or {})
    )
    if not pixels_by_class:
        raise InputError("`labels` assigns no pixel to a class; check that the labels overlap the cube")
    classes = {name: _read_class_spectra(cube, name, pixels) for name, pixels in pixels_by_class.items()}
    return as_library(classes).assign_coords(get_band_variables(cube))
