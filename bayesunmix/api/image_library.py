"""`library_from_image`: from labelled pixels to a library."""

from collections.abc import Mapping

import xarray as xr
from numpy.typing import ArrayLike

from bayesunmix.inputs.cube import CubeLike
from bayesunmix.inputs.image_library import extract_image_library
from bayesunmix.io.containers.memory import XarrayCube, convert_to_cube


def library_from_image(
    cube: CubeLike | XarrayCube,
    labels: ArrayLike | Mapping[str, ArrayLike],
    names: Mapping[int, str] | None = None,
) -> xr.DataArray:
    """Build a library from labelled pixels of a cube.

    Parameters
    ----------
    cube : xarray.DataArray, xarray.Dataset, pandas.DataFrame or array
        An image (y, x, band) or a table (pixel, band). An xarray object is interpreted as by `read_cube`.
    labels : array of shape (y, x), or mapping
        Integer labels, with 0 for no class. Alternatively, a mapping from each class name to its pixels,
        as 0-based (row, column) pairs.
    names : mapping of int to str, optional
        The class name of each integer label. The default is `class_1`, `class_2`, and so on.

    Returns
    -------
    xarray.DataArray
        Spectra (spectrum, band) in the cube's units, with the coordinate `endmember` and the cube's band
        coordinates. Pixels without data are omitted, and each class has at most 2000 spectra.

    Raises
    ------
    InputError
        If `labels` does not match the cube, or if a class has no pixel with data.
    """
    return extract_image_library(convert_to_cube(cube), labels, names)
