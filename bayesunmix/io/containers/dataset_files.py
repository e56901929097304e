"""Lazy access to the variables of NetCDF, HDF5 and Zarr files."""

import warnings
from pathlib import Path
from typing import Any

import h5py
import xarray as xr

from bayesunmix.core.errors import InputError
from bayesunmix.io.containers.dataset_contents import DatasetContents

DATASET_SUFFIXES = (".nc", ".nc4", ".cdf", ".h5", ".hdf5", ".he5", ".zarr")
ZARR_METADATA_FILE_NAMES = ("zarr.json", ".zgroup")


def is_dataset(path: Path) -> bool:
    """Return whether `path` is a NetCDF file, an HDF5 file or a Zarr store."""
    if path.suffix.lower() in DATASET_SUFFIXES:
        return True
    return any((path / name).exists() for name in ZARR_METADATA_FILE_NAMES)


def _reject_pickle_codecs(path: Path) -> None:
    import zarr

    group = zarr.open_group(path.absolute(), mode="r", use_consolidated=False)
    for name, member in group.members(max_depth=None):
        metadata = member.metadata.to_dict() | {"attributes": ""}
        if "pickle" in str(metadata).lower():
            raise InputError(
                f"array {name!r} uses the pickle codec, which can execute code; save the store without it"
            )


def select_engine_options(path: Path) -> dict[str, Any]:
    """Return xarray's keywords for opening `path`. Raises `InputError` for a Zarr store that uses pickle."""
    if not path.is_file():
        _reject_pickle_codecs(path)
        return {"engine": "zarr", "consolidated": False}
    if h5py.is_hdf5(path):
        return {"engine": "h5netcdf", "phony_dims": "access"}
    return {"engine": "scipy"}


def open_contents(path: Path) -> DatasetContents:
    """Open the variables and attributes of all groups."""
    options = select_engine_options(path)
    options.update(decode_times=False, decode_coords=False, create_default_indexes=False)
    try:
        with warnings.catch_warnings(action="ignore"):  # about deviations from the CF conventions
            if options["engine"] == "scipy":  # NetCDF 3 has no groups
                groups = {"/": xr.open_dataset(path.absolute(), **options)}
            else:
                groups = xr.open_groups(path.absolute(), **options)
    except (TypeError, KeyError, IndexError) as error:
        raise InputError(
            f"xarray's {options['engine']} engine failed with {type(error).__name__}; "
            "expected a complete NetCDF, HDF5 or Zarr file"
        ) from error
    return DatasetContents.from_groups(groups, path.absolute())
