"""Storage of a result tree as `result.nc` or `result.zarr`."""

from concurrent.futures import Executor
from pathlib import Path

import dask
import xarray as xr

from bayesunmix.io.containers.dataset_files import select_engine_options
from bayesunmix.io.output.encoding import (
    DEFAULT_CHUNK_LIMITS,
    ChunkLimits,
    EncodedVariables,
    encode_variables,
)
from bayesunmix.io.output.netcdf import write_netcdf
from bayesunmix.io.output.zarr_store import write_zarr


def open_result_tree(path: Path) -> xr.DataTree:
    """Open the file or Zarr store that `write_tree` wrote at `path`, lazily."""
    options = select_engine_options(path) if path.is_dir() else {"engine": "h5netcdf"}
    return xr.open_datatree(path, **options)


def _drop_encoded_variables(result: xr.DataTree, variables: EncodedVariables) -> xr.DataTree:
    """Return the part of `result` that xarray writes, without the encodings of any source file."""
    datasets = {}
    for node in result.subtree:
        names = [name for group, name in variables if node.path == f"/{group}"]
        datasets[node.path] = node.to_dataset(inherit=False).drop_vars(names).drop_encoding()
    return xr.DataTree.from_dict(datasets)


def write_tree(
    result: xr.DataTree,
    directory: Path,
    format: str,
    executor: Executor,
    limits: ChunkLimits = DEFAULT_CHUNK_LIMITS,
) -> None:
    """Write `result.zarr` if `format` is "zarr", else `result.nc`. Raises `OSError` if a write fails."""
    # Zarr's attributes are JSON, so xarray would read a float64 scale factor and decode integers as float64.
    variables = encode_variables(result, integer_draws=format != "zarr", limits=limits)
    base_tree = _drop_encoded_variables(result, variables)
    with dask.config.set(scheduler="synchronous"):  # otherwise xarray acquires a lock on the user's cluster
        if format == "zarr":
            write_zarr(base_tree, variables, directory / "result.zarr", executor)
        else:
            write_netcdf(base_tree, variables, directory / "result.nc", executor)
