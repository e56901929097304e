"""`read_library`, which reads a file or a directory of spectra and applies the user's options."""

from pathlib import Path

import xarray as xr
from numpy.typing import ArrayLike

from bayesunmix.inputs.classes import ClassSelection, select_classes
from bayesunmix.inputs.library import merge_class_spellings
from bayesunmix.io.band_options import BandValues, apply_band_options
from bayesunmix.io.containers.memory import XarrayCube, convert_to_cube
from bayesunmix.io.files import FilePath, wrap_read_errors
from bayesunmix.io.library_directories import read_library_directory
from bayesunmix.io.library_files import read_library_file
from bayesunmix.io.tabular.options import TableOptions
from bayesunmix.io.value_scaling import apply_value_options

BUILTIN_LIBRARIES = {"cover": Path(__file__).parents[1] / "data" / "cover.npz"}


def read_library(
    source: FilePath,
    class_column: str | None = None,
    *,
    classes: ClassSelection | None = None,
    cube: XarrayCube | ArrayLike | None = None,
    variable: str | None = None,
    sensor: str | None = None,
    wavelengths: BandValues | None = None,
    fwhm: BandValues | None = None,
    wavelength_units: str | None = None,
    scale: float | None = None,
    offset: float | None = None,
    spectra_in: str | None = None,
    sheet: str | None = None,
    value_column: str | None = None,
) -> xr.DataArray:
    """Read a spectral library.

    Parameters
    ----------
    source : str or path-like
        A file, a directory of files, or `"cover"` for the built-in library.
    class_column : str, optional
        The column, array or ECOSTRESS field that holds the classes. Class names that differ only in
        case are merged.
    classes : str, sequence or mapping, optional
        The classes to keep and merge, such as `["soil", "pv"]` or `{"soil": "soil", "plant": ["pv", "npv"]}`.
    cube : xarray.DataArray, xarray.Dataset or array-like of shape (y, x, band), optional
        The image that supplies the spectra, if `source` is a label raster or a table of pixels.
    variable, sensor, wavelengths, fwhm, wavelength_units, spectra_in, sheet, value_column : optional
        As in `read_cube`.
    scale, offset : float, optional
        Convert the values that are read without these options: `scale` * value + `offset`.

    Returns
    -------
    xarray.DataArray
        Shape (spectrum, band), with NaN for missing values. The coordinate `endmember` has the class of
        each spectrum, and `wavelength`, if known, the band centres in nm.

    Raises
    ------
    InputError
        If a file is missing, unreadable or ambiguous, or an option is invalid for it.
    """
    options = TableOptions(spectra_in, sheet, value_column)
    if not Path(source).is_file():
        source = BUILTIN_LIBRARIES.get(str(source), source)
    with wrap_read_errors(source, allow_directory=True) as path:
        if path.is_dir():
            library = read_library_directory(path, class_column, options=options)
        else:
            image = None if cube is None else convert_to_cube(cube)
            library = read_library_file(path, class_column, variable, image, options=options)
        library = apply_band_options(library, sensor, wavelengths, fwhm, wavelength_units)
        # Without attributes, the options apply to the values as read, and not to those that a file stores.
        scaled = apply_value_options(
            xr.DataArray(library.values, dims=library.dims), scale, offset, None, None
        )
        library = merge_class_spellings(library.copy(data=scaled.values))
        return library if classes is None else select_classes(library, classes)
