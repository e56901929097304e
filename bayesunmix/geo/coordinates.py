"""Validation of point coordinates, and their conversion to a Euclidean space."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pyproj

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import FloatArray, Matrix

if TYPE_CHECKING:
    import rasterio.crs

type CRSLike = str | int | pyproj.CRS | rasterio.crs.CRS

MAX_AXIS_COUNT = 10
MAX_COORDINATE_MAGNITUDE = 1e30  # a larger value is a fill value


def copy_as_floats(name: str, values: Any) -> FloatArray:
    """Return a float64 copy of an array or DataFrame, with NaN for masked or missing entries.

    `name` is the plural noun by which an error message refers to `values`.
    """
    try:
        array = values.to_numpy(float, na_value=np.nan) if hasattr(values, "columns") else values
        if not np.iscomplexobj(array):
            return np.array(np.ma.filled(np.ma.asarray(array, float), np.nan))
    except TypeError, ValueError:
        pass
    raise InputError(
        f"the {name} ({type(values).__name__}) are not an array of real numbers; give numbers only"
    )


def as_coordinates(name: str, values: Any) -> Matrix:
    """Return `values` as coordinates (point, axis). A vector is interpreted as points on one axis."""
    coordinates = copy_as_floats(name, values)
    if coordinates.ndim == 1:
        coordinates = coordinates[:, None]
    if coordinates.ndim != 2 or not 1 <= coordinates.shape[1] <= MAX_AXIS_COUNT:
        raise InputError(
            f"the {name} have the shape {coordinates.shape}; "
            f"expected (point, axis), with 1 to {MAX_AXIS_COUNT} axes"
        )
    invalid_entries = np.argwhere(np.abs(coordinates) > MAX_COORDINATE_MAGNITUDE)
    if len(invalid_entries):
        row, axis = invalid_entries[0]
        raise InputError(
            f"row {row} of the {name} has the coordinate {coordinates[row, axis]:g}, "
            "which is infinite or a fill value; remove that row"
        )
    return coordinates


def parse_crs(crs: CRSLike | None) -> pyproj.CRS | None:
    """Convert any CRS specification that pyproj accepts. None is passed through."""
    try:
        return None if crs is None else pyproj.CRS.from_user_input(crs)
    except pyproj.exceptions.CRSError:
        raise InputError(f"the CRS {crs!r} is unknown; expected an identifier such as EPSG:4326") from None


def to_euclidean(coordinates: Matrix, crs: pyproj.CRS | None) -> Matrix:
    """Convert longitude and latitude to geocentric coordinates in metres, and return others unchanged.

    All Matérn kernels are positive definite in chordal distance, but not in great-circle distance.
    Chordal distance is also continuous at the antimeridian and the poles.
    """
    if crs is None or not crs.is_geographic or crs.ellipsoid is None:
        return coordinates
    if coordinates.shape[1] != 2:
        raise InputError(
            f"the points have {coordinates.shape[1]} coordinates, but the CRS {crs.name!r} is geographic; "
            "expected longitude and latitude"
        )
    longitude, latitude = coordinates.T * crs.axis_info[0].unit_conversion_factor  # radians
    is_out_of_range = (np.abs(latitude) > np.pi / 2 + 1e-9) | (np.abs(longitude) > 2 * np.pi + 1e-9)
    if is_out_of_range.any():
        x, y = coordinates[is_out_of_range][0]
        raise InputError(
            f"({x:g}, {y:g}) is not a valid longitude and latitude; "
            "give longitude first, or the correct CRS of the coordinates"
        )
    semi_major = crs.ellipsoid.semi_major_metre
    semi_minor = crs.ellipsoid.semi_minor_metre
    equatorial = semi_major * np.cos(latitude)
    polar = semi_minor * np.sin(latitude)
    unnormalized = np.c_[
        semi_major * equatorial * np.cos(longitude),
        semi_major * equatorial * np.sin(longitude),
        semi_minor * polar,
    ]
    # Rounding to 0.1 mm makes equivalent longitudes, such as 190° and -170°, identical.
    return np.asarray(np.round(unnormalized / np.hypot(equatorial, polar)[:, None], 4))
