"""Cubes, libraries and masks from NumPy and MATLAB files, whose arrays have no named axes."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from bayesunmix.core.errors import InputError
from bayesunmix.core.strips import VALUES_PER_STRIP
from bayesunmix.core.types import AnyArray
from bayesunmix.inputs.band_variables import WAVELENGTH_VARIABLE_NAMES, WAVENUMBER_VARIABLE_NAMES
from bayesunmix.inputs.bands import build_band_coordinates
from bayesunmix.inputs.cube import as_cube, as_numbers
from bayesunmix.io.containers.array_files import ArrayFile, open_array_file
from bayesunmix.io.containers.variable_names import (
    CUBE_VARIABLE_NAMES,
    LIBRARY_VARIABLE_NAMES,
    select_array_name,
)
from bayesunmix.io.files import wrap_read_errors
from bayesunmix.io.labelled_spectra import LabelledSpectra
from bayesunmix.io.lazy import build_lazy_cube

BAND_CENTRE_NAMES = (*WAVENUMBER_VARIABLE_NAMES, *WAVELENGTH_VARIABLE_NAMES)
UNAMBIGUOUS_BAND_CENTRE_NAMES = {"wavelengths", "wavelength", "wavenumbers", "wavenumber"}
IMAGE_SIZE_NAMES = (  # of the scalars that hold an image's height and width
    ("nrow", "ncol"),
    ("nrows", "ncols"),
    ("nl", "nc"),
    ("lines", "cols"),
    ("lines", "columns"),
)


def _read_band_coordinates(file: ArrayFile, band_count: int) -> dict[str, Any]:
    for names, units in (WAVENUMBER_VARIABLE_NAMES, "cm-1"), (WAVELENGTH_VARIABLE_NAMES, ""):
        centres = file.find_vector(names, [band_count])
        if centres is not None:
            return build_band_coordinates(
                band_count, centres, units, file.find_vector(["fwhm"], [band_count])
            )
    # Centres of another length raise an error, except in MATLAB files: the public benchmark scenes keep
    # the wavelengths of bands that were removed.
    if not file.is_matlab:
        for name in file.shapes.keys() & UNAMBIGUOUS_BAND_CENTRE_NAMES:
            build_band_coordinates(band_count, file[name])
    return {}


def read_array_image(path: Path) -> AnyArray:
    """Read the single image (y, x) of an array file, such as a mask."""
    file = open_array_file(path)
    return as_numbers(file[select_array_name(file.shapes, None, ("mask",), (2,))], "mask")


def _read_npy_slices(path: Path, *slices: slice) -> AnyArray:
    with wrap_read_errors(path):
        memory_map = np.load(path, mmap_mode="r", allow_pickle=False)
        return as_numbers(np.array(memory_map[slices]), "cube")


def _move_band_axis_last(file: ArrayFile, name: str, values: AnyArray) -> AnyArray:
    centres = file.find_vector(BAND_CENTRE_NAMES, values.shape)
    if centres is not None:
        is_band_first = len(centres) == values.shape[0] and len(centres) != values.shape[-1]
    else:
        # By convention in the unmixing literature, the matrices Y and V are (band, pixel).
        is_band_first = file.is_matlab and values.ndim == 2 and name in ("Y", "V")
    return np.moveaxis(values, 0, -1) if is_band_first else values


def _reshape_to_image(file: ArrayFile, name: str, values: AnyArray) -> AnyArray:
    """Return the matrix `values` as (y, x, band) if `file` holds an image size, and otherwise unchanged."""
    for height_name, width_name in IMAGE_SIZE_NAMES:
        stored_height = file.find_vector([height_name], [1])
        stored_width = file.find_vector([width_name], [1])
        if stored_height is None or stored_width is None:
            continue
        height = int(stored_height[0])
        width = int(stored_width[0])
        if height * width not in values.shape:
            raise InputError(
                f"array {name!r} has shape {values.shape}; expected an axis of {height} × {width} pixels, "
                "or set variable to another array"
            )
        if len(values) != height * width:
            values = values.T
        return values.reshape(height, width, -1, order="F" if file.is_matlab else "C")
    return values


def read_array_cube(path: Path, variable: str | None) -> xr.DataArray:
    """Read a cube (y, x, band) or (pixel, band). A large `.npy` file is read lazily."""
    file = open_array_file(path)
    name = select_array_name(file.shapes, variable, CUBE_VARIABLE_NAMES, (3, 2))
    shape = file.shapes[name]
    if path.suffix.lower() == ".npy" and math.prod(shape) > VALUES_PER_STRIP:
        read_slices = partial(_read_npy_slices, path.absolute())
        return as_cube(build_lazy_cube(shape, read_slices(slice(0, 0)).dtype, read_slices))
    values = _move_band_axis_last(file, name, as_numbers(file[name], "cube"))
    if values.ndim == 2:
        values = _reshape_to_image(file, name, values)
    cube = as_cube(values)
    if cube.ndim == 2:
        sample_names = file.find_vector(["samples", "sample_names"], [len(cube)])
        if sample_names is not None:
            cube = cube.assign_coords(pixel=sample_names.astype(str))
    return cube.assign_coords(_read_band_coordinates(file, cube.sizes["band"]))


def _read_class_labels(
    file: ArrayFile, name: str, shape: tuple[int, ...], class_column: str | None
) -> list[str] | None:
    """Return the class of each spectrum of the array `name`, or None if the file has no labels."""
    default_names = [f"{name}_classes", "classes", "groups", f"{name}_names", "names", "cood"]
    lengths = shape if file.is_matlab else shape[:1]
    labels = file.find_vector([class_column] if class_column else default_names, lengths)
    if labels is not None:
        return [f"{label:g}" if labels.dtype.kind == "f" else str(label) for label in labels]
    if class_column or file.shapes.keys() & {"classes", "names"}:
        raise InputError(
            f"no array {class_column or 'classes'!r} has one label for each of the {shape[0]} spectra; "
            f"set class_column to one of {', '.join(file.shapes)}"
        )
    return None


def read_array_library(path: Path, variable: str | None, class_column: str | None) -> LabelledSpectra:
    """Read a library. The band axis is inferred from the lengths of the wavelengths or the labels."""
    file = open_array_file(path)
    name = select_array_name(file.shapes, variable, LIBRARY_VARIABLE_NAMES, (2,))
    spectra = as_numbers(file[name], "library").astype(float)
    row_count, column_count = spectra.shape
    labels = _read_class_labels(file, name, spectra.shape, class_column)
    centres = file.find_vector(BAND_CENTRE_NAMES, spectra.shape)
    if centres is not None:
        is_transposed = len(centres) != column_count
    elif labels is not None:
        is_transposed = len(labels) != row_count
    else:
        is_transposed = file.is_matlab and row_count > column_count
    if is_transposed:
        spectra = spectra.T
    return LabelledSpectra(spectra, labels or [], _read_band_coordinates(file, spectra.shape[1]))
