"""Pixel masks and label rasters, on the grid of a cube."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import cast

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from rasterio.warp import Resampling

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import AnyArray, BoolArray
from bayesunmix.core.validation import validate_choice
from bayesunmix.inputs.bands import get_band_names
from bayesunmix.inputs.cube import as_numbers
from bayesunmix.io.files import FilePath, wrap_read_errors
from bayesunmix.io.layers import open_layers
from bayesunmix.io.mask_codes import (
    ENMAP_FLAGS_BY_KIND,
    FLAG_BANDS,
    MASK_KINDS,
    decode_emit_mask,
    decode_flag_bands,
    decode_mask,
    find_mask_kind,
    parse_mask_flags,
)
from bayesunmix.io.mask_sources import AUTO_MASK, check_mask_dates, resolve_mask_paths
from bayesunmix.io.raster import envi
from bayesunmix.io.raster.warping import resample_to_cube_grid

type MaskSource = ArrayLike | FilePath | Sequence[FilePath]


def _check_acquisition_time(layers: xr.DataArray, cube: xr.DataArray) -> None:
    mask_time = layers.attrs.get("acquired")
    cube_time = cube.attrs.get("acquired")
    if mask_time is not None and cube_time is not None and mask_time != cube_time:
        raise InputError(
            f"the mask was acquired at {mask_time} and the cube at {cube_time}; expected the same granule"
        )


def _decode_layers(
    path: Path, layers: xr.DataArray, kind: str | None, flags: Sequence[str] | None
) -> BoolArray:
    """Select the mask's band and decode it. The default `kind` is inferred from the band or file name."""
    band_names = get_band_names(layers)
    if any(name.lower() == "cloud flag" for name in band_names):
        return decode_emit_mask(layers, band_names, flags)
    file_kind = find_mask_kind(path.stem)
    if (kind or file_kind) in FLAG_BANDS:
        return decode_flag_bands(layers, kind or file_kind, flags)
    band = next((band for band, name in enumerate(band_names) if find_mask_kind(name)), None)
    if band is None and layers.sizes["band"] > 1:
        raise InputError(
            f"the mask has {layers.sizes['band']} bands; expected 1, or a band named such as SCL or QA_PIXEL"
        )
    values = layers.isel(band=band or 0).values
    if not kind:
        kind = file_kind if band is None else find_mask_kind(band_names[band])
        is_binary = np.nanmax(values, initial=0) <= 1  # a recoded quality band may retain its name
        if not kind or (is_binary and kind not in ENMAP_FLAGS_BY_KIND):
            kind = "plain"
    return decode_mask(values, kind, flags)


def _read_mask_file(
    source: FilePath, cube: xr.DataArray, kind: str | None, flags: Sequence[str] | None
) -> BoolArray:
    with wrap_read_errors(source, allow_directory=True) as path:
        layers = open_layers(path)
        _check_acquisition_time(layers, cube)
        is_excluded = _decode_layers(path, layers, kind, flags)
        return np.asarray(resample_to_cube_grid(is_excluded, layers, cube, Resampling.max) != 0)


def _read_mask_files(
    masks: Sequence[FilePath],
    cube: xr.DataArray,
    kind: str | None,
    flags: Sequence[str] | None,
    cube_paths: Sequence[Path],
) -> BoolArray:
    """Return the union of `masks`. `kind` does not apply to a product's own mask, whose name specifies it."""
    kinds_by_path = {
        path: None if str(mask) == AUTO_MASK else kind
        for mask in masks
        for path in resolve_mask_paths([mask], cube_paths, flags)
    }
    if cube_paths:
        check_mask_dates(list(kinds_by_path), cube_paths[0])
    is_excluded = np.zeros(cube.shape[:-1], bool)
    for path, path_kind in kinds_by_path.items():
        is_excluded |= _read_mask_file(path, cube, path_kind, flags)
    return is_excluded


def read_pixel_mask(
    mask: MaskSource,
    cube: xr.DataArray,
    kind: str | None = None,
    flags: str | Sequence[str] | None = None,
    cube_paths: Sequence[Path] = (),
) -> BoolArray:
    """Return True at the pixels of `cube` that `mask` excludes. A list of files gives their union.

    `cube_paths` are the files of `cube`, with which the mask "auto" is found.
    """
    validate_choice("mask_kind", kind or "plain", MASK_KINDS)
    flags = parse_mask_flags(flags)
    if isinstance(mask, str | PathLike):
        return _read_mask_files([mask], cube, kind, flags, cube_paths)
    if isinstance(mask, list | tuple) and all(isinstance(item, str | PathLike) for item in mask):
        return _read_mask_files(mask, cube, kind, flags, cube_paths)
    values = as_numbers(cast(ArrayLike, mask), "mask")
    if values.shape != cube.shape[:-1]:
        raise InputError(f"the mask has shape {values.shape}; expected the cube's shape {cube.shape[:-1]}")
    return decode_mask(values, kind or "plain", flags)


def read_labels(path: Path, cube: xr.DataArray) -> tuple[AnyArray, dict[int, str]]:
    """Return a label raster (y, x) on the grid of `cube`, and the class names from its ENVI header."""
    layers = open_layers(path)
    if layers.sizes["band"] > 1:
        raise InputError(
            f"the file is an image with {layers.sizes['band']} bands; "
            "expected a spectral library or a single-band label raster"
        )
    class_names = envi.read_class_names(path)
    labels = np.nan_to_num(layers.isel(band=0).values)
    return resample_to_cube_grid(labels, layers, cube, Resampling.nearest), class_names
