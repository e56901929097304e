"""`read_cube`, which opens a cube and applies the user's options."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import BoolArray
from bayesunmix.geo.georeference import crop_cube
from bayesunmix.inputs.bands import WavelengthRanges, select_bands
from bayesunmix.inputs.cube import MAX_IN_MEMORY_VALUES, CubeLike, append_notes, as_cube, get_notes
from bayesunmix.inputs.sensors import ANCILLARY_LAYER_PATTERN
from bayesunmix.inputs.stack_order import name_reordered_stack
from bayesunmix.io.band_options import BandValues, apply_band_options
from bayesunmix.io.containers.dataset_axes import sort_spatial_dims
from bayesunmix.io.containers.memory import XarrayCube, find_quality_layer, is_loaded, open_xarray_cube
from bayesunmix.io.crs import parse_raster_crs
from bayesunmix.io.cube_formats import open_cube_files
from bayesunmix.io.files import FilePath, wrap_read_errors
from bayesunmix.io.mask_codes import find_mask_kind
from bayesunmix.io.mask_sources import AUTO_MASK
from bayesunmix.io.masks import MaskSource, read_pixel_mask
from bayesunmix.io.tabular.options import TableOptions
from bayesunmix.io.value_scaling import apply_value_options


def _append_mask_note(cube: xr.DataArray, mask: BoolArray) -> xr.DataArray:
    if mask.all():
        raise InputError(f"the mask excludes all {mask.size:,} pixels; expected 0 at the pixels to keep")
    return append_notes(cube, f"The mask excludes {mask.sum():,} of {mask.size:,} pixels.")


def _append_unrecognized_band_note(cube: xr.DataArray) -> xr.DataArray:
    """Return `cube` with a note that lists the named layers without a wavelength, except quality bands."""
    if "wavelength" not in cube.coords or "band_name" not in cube.coords:
        return cube
    names = map(str, cube["band_name"].values[np.isnan(cube["wavelength"].values)])
    listing = ", ".join(name for name in names if not ANCILLARY_LAYER_PATTERN.search(name))
    note = f"These layers are not recognised as bands, and are not used: {listing}."
    return append_notes(cube, note) if listing and note not in get_notes(cube) else cube


def _list_paths(source: object) -> list[Path]:
    """Return the paths that `source` gives, or an empty list if it is an array."""
    if isinstance(source, str | PathLike):
        return [Path(source)]
    if isinstance(source, xr.DataArray | xr.Dataset | xr.DataTree | pd.DataFrame) or not isinstance(
        source, Iterable
    ):
        return []
    if isinstance(source, np.ndarray) and source.dtype.kind not in "OU":
        return []
    items = list(source)
    if not items:
        raise InputError("source is an empty list; expected at least one band file")
    return list(map(Path, items)) if all(isinstance(item, str | PathLike) for item in items) else []


def _as_xarray(source: Any) -> XarrayCube:
    return source if isinstance(source, xr.DataArray | xr.Dataset | xr.DataTree) else as_cube(source)


def _wrap_source_errors(paths: list[Path]) -> AbstractContextManager[object]:
    return wrap_read_errors(paths[0], allow_directory=True) if paths else nullcontext()


def read_cube_mask(
    mask: MaskSource,
    cube: xr.DataArray,
    kind: str | None = None,
    flags: str | Sequence[str] | None = None,
    cube_paths: Sequence[Path] = (),
) -> BoolArray:
    """Return True at the excluded pixels, as `read_pixel_mask` does, but also for a layer of a stack.

    The name of a DataArray, or its band label, gives the default `kind`.
    """
    if not isinstance(mask, xr.DataArray):
        return read_pixel_mask(mask, cube, kind, flags, cube_paths)
    if mask.ndim >= cube.ndim:
        mask = mask.squeeze([dim for dim in ("time", "band") if mask.sizes.get(dim) == 1])
    values = mask.transpose(*sort_spatial_dims(mask.dims)).values
    is_binary = np.nanmax(values, initial=0) <= 1  # a recoded quality band retains its name
    if kind is None and not is_binary:
        kind = (
            find_mask_kind(f"{mask.name} {mask.coords['band'].values if 'band' in mask.coords else ''}")
            or None
        )
    return read_pixel_mask(values, cube, kind, flags)


def read_cube(
    source: FilePath | Sequence[FilePath] | XarrayCube | CubeLike,
    *,
    variable: str | None = None,
    sensor: str | None = None,
    wavelengths: BandValues | None = None,
    fwhm: BandValues | None = None,
    wavelength_units: str | None = None,
    wavelength_range: WavelengthRanges | None = None,
    exclude: WavelengthRanges | None = None,
    scale: float | None = None,
    offset: float | None = None,
    nodata: float | None = None,
    mask: MaskSource | None = None,
    mask_kind: str | None = None,
    mask_flags: str | Sequence[str] | None = None,
    window: Sequence[int] | None = None,
    resolution: float | None = None,
    crs: str | None = None,
    spectra_in: str | None = None,
    sheet: str | None = None,
    value_column: str | None = None,
) -> xr.DataArray:
    """Open an image or a table of spectra.

    Rasters, NetCDF and Zarr are lazy: their values are read when they are first needed.

    Parameters
    ----------
    source : path, sequence of paths, xarray object, pandas.DataFrame or array
        A file, a product's directory, a list of files with one band each, or a directory or list of text
        files with one sample each. A DataArray, Dataset or DataTree, such as one from odc-stac, stackstac,
        rioxarray or `emit_xarray`, is interpreted as a NetCDF file would be, and is not modified.
    variable : str, optional
        The array, or the group of band variables, to read if there are several.
    sensor : str, optional
        The sensor that defines the bands, such as `"sentinel-2"` or `"landsat-8:B2,B3,B4"`.
    wavelengths : array-like of shape (band,), str or path, optional
        The band centres: numbers, comma-separated text, a text file or an ENVI header.
    fwhm : float, array-like of shape (band,), str or path, optional
        The full width at half maximum of the bands, in the units of the band centres.
    wavelength_units : {"nm", "um", "cm-1"}, optional
        The units of the band centres. By default they are read from the file or inferred.
    wavelength_range, exclude : str or array-like of shape (2,) or (range, 2), optional
        The ranges (low, high) to use and to exclude, in nm, or in cm⁻¹ on a wavenumber axis. They set
        `good_band`, and remove no band.
    scale, offset : float, optional
        Replace those of the file: value = `scale` * stored value + `offset`.
    nodata : float, optional
        A stored value to read as NaN.
    mask : array-like of shape (y, x) or (pixel,), path or sequence of paths, optional
        The pixels to set to NaN: those where the mask is not 0, or those that a quality band flags.
        `"auto"` selects the product's own cloud mask. `{stem}` in a path is the name of the cube's file
        without its suffix.
    mask_kind : {"plain", "scl", "qa_pixel", "qa60", "fmask", "msk_classi", "ql_quality-2"}, optional
        The encoding of `mask`. By default it is inferred from the name of the file or its band.
    mask_flags : str or sequence of str, optional
        The flags of a quality band to exclude, from `cloud`, `shadow`, `water` and `snow`. The default
        is cloud and shadow, or all flags of an EMIT mask.
    window : sequence of 4 int, optional
        The region to read: first row and first column, from 0, then height and width, in pixels.
    resolution : float, optional
        The pixel size for band files or EOPF Zarr, in CRS units. The default is that of the coarsest
        good band.
    crs : str, optional
        The CRS, for a file that has coordinates without one.
    spectra_in : {"rows", "columns"}, optional
        Whether each spectrum of a table is a row or a column. By default, this is established from its
        headings and its axis.
    sheet : str, optional
        The worksheet to read, if a workbook has several.
    value_column : str, optional
        The column of measured values, by name or by number from 1, if a file has several quantities.

    Returns
    -------
    xarray.DataArray
        Shape (y, x, band) for an image, or (pixel, band) for a table. Scale factors are applied, and
        nodata is NaN. The coordinates along `band` are `good_band` and, if known, `wavelength` and
        `fwhm` in nm. `cube.rio` has the CRS and transform.

    Raises
    ------
    InputError
        If a file is missing, unreadable or ambiguous, or an option is invalid for it.
    """
    paths = _list_paths(source)
    table_options = TableOptions(spectra_in, sheet, value_column)
    with _wrap_source_errors(paths):
        if paths:
            cube, is_stack = open_cube_files(paths, variable, sensor, resolution, table_options)
        else:
            table_options.check_unset()
            source = _as_xarray(source)
            cube = name_reordered_stack(open_xarray_cube(source, variable, resolution), sensor)
            is_stack = False
        # The band centres that a product declares are more accurate than its sensor's nominal ones.
        has_sensor_bands = is_stack or (sensor is not None and cube.attrs.get("sensor") == sensor.lower())
        cube = apply_band_options(
            cube, None if has_sensor_bands else sensor, wavelengths, fwhm, wavelength_units
        )
        if is_stack and "wavelength" in cube.coords and np.any(np.diff(cube["wavelength"]) < 0):
            cube = cube.isel(band=np.argsort(cube["wavelength"].values, kind="stable"))
        if crs is not None:
            cube = cube.copy(deep=False)
            cube.rio.write_crs(parse_raster_crs(crs), inplace=True)
    if not paths and isinstance(mask, str) and mask == AUTO_MASK:
        mask = find_quality_layer(_as_xarray(source))
    # Outside the context, so that errors in the mask are not prefixed with the path of the cube.
    pixel_mask = None if mask is None else read_cube_mask(mask, cube, mask_kind, mask_flags, paths)
    with _wrap_source_errors(paths):
        cube = apply_value_options(cube, scale, offset, nodata, pixel_mask)
        if window is not None:
            cube, window_slices = crop_cube(cube, window)
            if pixel_mask is not None:
                pixel_mask = pixel_mask[window_slices]
        if pixel_mask is not None:
            cube = _append_mask_note(cube, pixel_mask)
        cube = _append_unrecognized_band_note(select_bands(as_cube(cube), wavelength_range, exclude))
    # Otherwise every window that is sent to a Dask worker would carry the whole source array.
    if (
        isinstance(source, xr.DataArray | xr.Dataset | xr.DataTree)
        and is_loaded(source)
        and cube.size <= MAX_IN_MEMORY_VALUES
    ):
        return cube.compute()
    return cube
