"""The `sensor`, `wavelengths`, `fwhm` and `wavelength_units` options of the cube and library readers."""

from os import PathLike
from pathlib import Path

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bayesunmix.core.errors import InputError
from bayesunmix.inputs.band_order import ASSUMED_ORDER_ATTRIBUTE
from bayesunmix.inputs.bands import (
    as_band_values,
    build_band_coordinates,
    find_units,
    get_band_names,
    get_stored_centres,
)
from bayesunmix.inputs.cube import append_notes
from bayesunmix.inputs.sensors import build_sensor_bands, is_band_order_assumed
from bayesunmix.io.files import FilePath, wrap_read_errors
from bayesunmix.io.raster import envi
from bayesunmix.io.tabular.cells import is_number
from bayesunmix.io.tabular.text_formats import read_number_list

type BandValues = ArrayLike | FilePath  # numbers, comma-separated text, a text file or an ENVI header

SPECTRAL_COORDINATES = ["wavelength", "wavenumber", "fwhm"]


def _resolve_band_values(values: BandValues, header_key: str) -> ArrayLike:
    """Return the numbers that `values` specifies. An ENVI header supplies its list `header_key`."""
    if isinstance(values, str):
        items = values.replace(",", " ").split()
        if all(map(is_number, items)):
            return np.array(items, float)
    if not isinstance(values, str | PathLike):
        return values
    with wrap_read_errors(values) as path:
        if path.suffix == ".hdr":
            return envi.get_header_list(envi.read_header(path), header_key)
        return read_number_list(path)


def _assign_sensor_bands(array: xr.DataArray, sensor: str) -> xr.DataArray:
    band_coords = build_sensor_bands(sensor, array.sizes["band"], get_band_names(array))
    if "good_band" in array.coords:
        _, is_good, *_ = band_coords["good_band"]
        band_coords["good_band"] = ("band", is_good & array["good_band"].values)
    labelled = array.assign_coords(band_coords)
    if not is_band_order_assumed(sensor, get_band_names(array)):
        return labelled
    subject = "library" if "spectrum" in array.dims else "cube"
    note = (
        f"The {subject}'s band order is assumed from its band count: {','.join(get_band_names(labelled))}. "
        "If it differs, list the bands after the sensor's name and a colon."
    )
    return append_notes(labelled, note).assign_attrs({ASSUMED_ORDER_ATTRIBUTE: 1})


def _assign_fwhm(array: xr.DataArray, fwhm: ArrayLike, centres: ArrayLike) -> xr.DataArray:
    """Assign `fwhm`, which is in the units of `centres`, converted to nm. A scalar applies to all bands."""
    band_count = array.sizes["band"]
    widths = np.asarray(fwhm, float)
    if widths.size == 1:
        widths = np.full(band_count, widths)
    widths = as_band_values(widths, band_count, "band widths")
    widths_nm = widths * array["wavelength"].values / np.asarray(centres, float).ravel()
    return array.assign_coords(fwhm=("band", widths_nm))


def apply_band_options(
    array: xr.DataArray,
    sensor: str | None,
    wavelengths: BandValues | None,
    fwhm: BandValues | None,
    wavelength_units: str | None,
) -> xr.DataArray:
    """Return a cube or library whose band coordinates are overridden by the options that are not None."""
    if wavelength_units and not find_units(wavelength_units):
        raise InputError(f"wavelength_units is {wavelength_units!r}; choose from nm, um, cm-1")
    if sensor:
        array = _assign_sensor_bands(array, sensor)
    centres: ArrayLike | None
    if wavelengths is not None:
        centres = _resolve_band_values(wavelengths, "wavelength")
    elif wavelength_units:
        centres = get_stored_centres(array)
    else:
        centres = next(
            (array[axis].values for axis in ("wavenumber", "wavelength") if axis in array.coords), None
        )
    if centres is None:
        if wavelength_units or fwhm is not None:
            option = "wavelength_units" if wavelength_units else "fwhm"
            raise InputError(f"{option} is set, but the file has no wavelengths; set wavelengths too")
        return array
    if wavelengths is not None or wavelength_units:
        stored_widths = None
        if wavelengths is None and "fwhm" in array.coords and np.isfinite(array["fwhm"]).all():
            stored_widths = array["fwhm"].values / array["wavelength"].values * centres
        band_coords = build_band_coordinates(
            array.sizes["band"], centres, wavelength_units or "", stored_widths
        )
        if wavelength_units and not band_coords:
            raise InputError(
                f"wavelength_units is {wavelength_units!r}, but the bands' labels are indices or not "
                "positive; set wavelengths too"
            )
        array = array.drop_vars(SPECTRAL_COORDINATES, errors="ignore").assign_coords(band_coords)
    if fwhm is None and isinstance(wavelengths, str | PathLike) and Path(wavelengths).suffix == ".hdr":
        fwhm = _resolve_band_values(wavelengths, "fwhm") or None
    if fwhm is not None and "wavelength" in array.coords:
        array = _assign_fwhm(array, _resolve_band_values(fwhm, "fwhm"), centres)
    return array
