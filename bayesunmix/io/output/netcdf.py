"""Writing of a result tree as NetCDF, with the large variables compressed in parallel."""

import io
import zlib
from concurrent.futures import Executor
from pathlib import Path

import h5netcdf
import h5py
import numpy as np
import xarray as xr

from bayesunmix.core.types import AnyArray
from bayesunmix.io.output.deferred_errors import DeferredErrorFile
from bayesunmix.io.output.encoding import ArrayKey, EncodedVariable, EncodedVariables, split_shape

MAX_PENDING_BATCH_COUNT = 16  # compressed ahead of the writer
MIN_COMPRESSED_BYTES = 2**14  # in a smaller variable, the chunk index costs what compression saves
MAX_COMPRESSED_DRAW_BYTES = 2**20  # larger unrounded draws would take seconds to shrink by a quarter
MIN_REPEATED_PROPORTION = 0.6  # of the high bytes of draws, for match search to be worthwhile
HDF5_FILTERS = {"compression": "gzip", "compression_opts": 1, "shuffle": True}


def _select_zlib_strategy(chunk: AnyArray) -> int:
    """Return the zlib strategy for `chunk`.

    Run-length encoding is faster and smaller on noisy bytes. Match search gains only on the draws of narrow
    posteriors, whose non-zero high bytes repeat those of the previous draw.
    """
    if chunk.dtype != np.uint32:
        return zlib.Z_RLE
    first_bytes = chunk[0] >> 24  # 128 for a fraction of 1
    last_bytes = chunk[-1] >> 24
    nonzero_count = np.count_nonzero((first_bytes > 0) & (first_bytes <= 128))
    repeated_count = np.count_nonzero((first_bytes == last_bytes) & (first_bytes > 0) & (first_bytes < 128))
    is_narrow = repeated_count > MIN_REPEATED_PROPORTION * nonzero_count
    return zlib.Z_DEFAULT_STRATEGY if is_narrow else zlib.Z_RLE


def _compress_chunk(chunk: AnyArray, chunk_shape: tuple[int, ...]) -> bytes:
    """Return `chunk` as HDF5's shuffle and deflate filters store it. HDF5 would run them on one thread."""
    compressor = zlib.compressobj(1, strategy=_select_zlib_strategy(chunk))
    if chunk.shape != chunk_shape:
        padding = [(0, expected - actual) for expected, actual in zip(chunk_shape, chunk.shape, strict=True)]
        chunk = np.pad(chunk, padding)
    byte_planes = np.ascontiguousarray(chunk).view(np.uint8).reshape(-1, chunk.itemsize).T
    blocks = [compressor.compress(plane.tobytes()) + compressor.flush(zlib.Z_BLOCK) for plane in byte_planes]
    return b"".join([*blocks, compressor.flush()])


def _compress_batch(variable: EncodedVariable, batch_key: ArrayKey) -> list[tuple[list[int], bytes]]:
    """Return the offset in the variable and the compressed bytes of each chunk of a batch."""
    values = variable.encode_batch(batch_key)
    chunks = []
    for chunk_key in split_shape(values.shape, variable.chunk_shape):
        offset = [batch.start + chunk.start for batch, chunk in zip(batch_key, chunk_key, strict=True)]
        chunks.append((offset, _compress_chunk(values[chunk_key], variable.chunk_shape)))
    return chunks


def _should_compress(variable: xr.Variable) -> bool:
    if "draw" in variable.dims and variable.nbytes > MAX_COMPRESSED_DRAW_BYTES:
        return False
    return variable.dtype.kind in "iuf" and variable.nbytes >= MIN_COMPRESSED_BYTES


def _build_initial_file(base_tree: xr.DataTree, variables: EncodedVariables) -> memoryview:
    """Return the bytes of a NetCDF file that contains `base_tree` and declares `variables` without data."""
    encoding = {
        node.path: {
            name: HDF5_FILTERS.copy()
            for name, variable in node.to_dataset(inherit=False).variables.items()
            if _should_compress(variable)
        }
        for node in base_tree.subtree
    }
    buffer = io.BytesIO()
    base_tree.to_netcdf(buffer, engine="h5netcdf", encoding=encoding)
    with h5netcdf.File(buffer, "r+") as file:
        for (group_name, name), variable in variables.items():
            group = file[group_name]
            for dim, length in variable.source.sizes.items():
                if dim not in group.dimensions:
                    group.dimensions[dim] = length
            stored_variable = group.create_variable(
                name,
                variable.source.dims,
                variable.dtype,
                fillvalue=variable.fill_value,
                chunks=variable.chunk_shape,
                **HDF5_FILTERS,
            )
            stored_variable.attrs.update(variable.attrs)
    return buffer.getbuffer()


def write_netcdf(base_tree: xr.DataTree, variables: EncodedVariables, path: Path, executor: Executor) -> None:
    """Write `base_tree` and `variables` to the file `path`. Raises `OSError` if a write fails."""
    path.write_bytes(_build_initial_file(base_tree, variables))
    tasks = [
        ("/".join(names), variable, batch_key)
        for names, variable in variables.items()
        for batch_key in variable.list_batches()
    ]
    batches = executor.map(lambda task: _compress_batch(*task[1:]), tasks, buffersize=MAX_PENDING_BATCH_COUNT)
    with DeferredErrorFile(path) as raw_file, h5py.File(raw_file, "r+") as file:
        for (variable_path, _, _), chunks in zip(tasks, batches, strict=True):
            if raw_file.error:
                break
            dataset = file[variable_path]
            for offset, content in chunks:
                dataset.id.write_direct_chunk(offset, content)
