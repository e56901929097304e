"""Identification of the spatial and spectral axes of a variable."""

from collections.abc import Hashable, Iterable

import xarray as xr

from bayesunmix.core.errors import InputError
from bayesunmix.inputs.band_variables import CENTRE_NAMES, WAVENUMBER_VARIABLE_NAMES, VectorsByName

Y_DIM_NAMES = ("y", "lat", "latitude", "northing", "downtrack", "row", "rows", "line", "lines")
X_DIM_NAMES = ("x", "lon", "longitude", "easting", "crosstrack", "col", "column", "columns", "samples")
SPECTRAL_AXIS_NAMES = (*WAVENUMBER_VARIABLE_NAMES, *CENTRE_NAMES)
BAND_DIM_NAMES = ("band", "bands", "channel", "variable", *SPECTRAL_AXIS_NAMES)


def sort_spatial_dims(dims: Iterable[Hashable]) -> list[Hashable]:
    """Return `dims` with the x dimension last."""
    return sorted(dims, key=lambda dim: str(dim).lower() in X_DIM_NAMES)


def find_named_band_dim(dims: Iterable[Hashable]) -> Hashable | None:
    """Return the dimension whose name denotes bands, if there is one."""
    dims_by_name = {str(dim).lower(): dim for dim in dims}
    return next((dims_by_name[name] for name in BAND_DIM_NAMES if name in dims_by_name), None)


def check_single_date(variable: xr.Variable) -> None:
    """Raise `InputError` if `variable` has a time axis."""
    for dim, length in variable.sizes.items():
        if str(dim).lower() == "time":
            raise InputError(
                f"dimension {dim!r} has {length} dates; save a single date, or select one with xarray, "
                f"as in isel({dim}=0)"
            )


def find_band_dim(variable: xr.Variable, vectors: VectorsByName) -> Hashable:
    """Return the dimension that is named as bands, or else the one that matches the band centres.

    Without centres it is the last non-spatial one. Raises `InputError` if they match no axis or several.
    """
    named_dim = find_named_band_dim(variable.dims)
    if named_dim is not None:
        return named_dim
    candidates = [dim for dim in variable.dims if str(dim).lower() not in (*Y_DIM_NAMES, *X_DIM_NAMES)]
    candidates = candidates or list(variable.dims)
    axes = [vectors[name] for name in SPECTRAL_AXIS_NAMES if name in vectors]
    if not axes or len(candidates) == 1:
        return candidates[-1]
    matches = [dim for dim in candidates if any(axis.size == variable.sizes[dim] for axis in axes)]
    # h5netcdf invents the dimensions of plain HDF5 from their lengths, so sharing one of those means nothing.
    shared_dims = [
        dim
        for dim in matches
        if not str(dim).startswith("phony_dim") and any(dim in axis.dims for axis in axes)
    ]
    matches = shared_dims or matches
    if len(matches) != 1:
        raise InputError(
            f"{len(matches)} axes of the array of shape {variable.shape} match its {axes[0].size} band "
            "centres; expected 1, or pass read_cube an xarray.DataArray with the dimensions y, x and band"
        )
    return matches[0]
