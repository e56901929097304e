"""Writing of a result tree as a Zarr store, with the large variables written in parallel."""

import warnings
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from bayesunmix.io.output.encoding import ArrayKey, EncodedVariable, EncodedVariables


def _write_batch(array: Any, variable: EncodedVariable, batch_key: ArrayKey) -> None:
    array[batch_key] = variable.encode_batch(batch_key)


def write_zarr(base_tree: xr.DataTree, variables: EncodedVariables, path: Path, executor: Executor) -> None:
    """Write `base_tree` and `variables` to the store `path`. Raises `OSError` if a write fails."""
    import zarr
    from xarray.backends.zarr import FillValueCoder
    from zarr.codecs import BloscCodec
    from zarr.errors import UnstableSpecificationWarning

    # Zarr 3 does not specify fixed-length strings, which the coordinates use.
    with warnings.catch_warnings(action="ignore", category=UnstableSpecificationWarning):
        base_tree.to_zarr(path, consolidated=False)
    for names, variable in variables.items():
        attrs = {name: np.asarray(value).tolist() for name, value in variable.attrs.items()}
        attrs["_FillValue"] = FillValueCoder.encode(variable.fill_value, variable.dtype)
        array = zarr.create_array(
            path,
            name="/".join(names),
            shape=variable.source.shape,
            dtype=variable.dtype,
            chunks=variable.chunk_shape,
            compressors=BloscCodec(cname="zstd", clevel=3, shuffle="shuffle"),
            fill_value=variable.fill_value,
            dimension_names=list(map(str, variable.source.dims)),
            attributes=attrs,
        )
        list(executor.map(partial(_write_batch, array, variable), variable.list_batches()))
