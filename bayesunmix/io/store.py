"""Stores for a run's maps and draws, which are written block by block: in memory, or in a directory.

The directory store is one raw file rather than a Zarr group. Blocks have unequal shapes, and Zarr took over
twice the CPU time to write and read a multispectral scene's arrays.
"""

import io
import math
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Literal, Self

import numpy as np

from bayesunmix.core.errors import InputError
from bayesunmix.core.strips import iterate_strips
from bayesunmix.core.types import AnyArray, Float32Array
from bayesunmix.io.lazy import build_lazy_array
from bayesunmix.io.panels import find_overlaps, plan_panels
from bayesunmix.io.scratch import ScratchDirectory
from bayesunmix.io.write_errors import wrap_write_errors

type ArrayShapes = Mapping[str, tuple[int, ...]]
# By array name: slices of the first axes, and the values for that region.
type ArrayRegions = Mapping[str, tuple[tuple[slice, ...], Float32Array]]
type ArrayKeys = Mapping[str, tuple[slice, ...]]
type BlockArrays = dict[str, AnyArray]  # a block's metadata; empty if it has no mapped pixel

VALUES_FILE_NAME = "values.f32"
FILE_ID_BYTES = 16  # random; they follow the values, and distinguish the files of two runs
STORED_DTYPE = np.dtype("<f4")
DAMAGED_FILE_ERRORS = (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


def _count_bytes(shapes: ArrayShapes) -> int:
    return STORED_DTYPE.itemsize * sum(map(math.prod, shapes.values()))


def _compute_checksum(arrays: Iterable[Float32Array]) -> int:
    checksum = 0
    for values in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(values, STORED_DTYPE), checksum)
    return checksum


class MemoryStore:
    """Arrays in memory. A block is complete once it has an entry in `block_metadata`."""

    def __init__(self, shapes: ArrayShapes) -> None:
        self.shapes = shapes
        self.block_metadata: dict[int, BlockArrays] = {}
        self._arrays = {name: np.empty(shape, np.float32) for name, shape in shapes.items()}

    def write(self, regions: ArrayRegions) -> None:
        """Write `regions`. One that is a whole array is kept without a copy."""
        for name, (key, values) in regions.items():
            if values.shape == self.shapes[name]:
                self._arrays[name] = values
            else:
                self._arrays[name][key] = values

    def mark_complete(self, block_index: int, metadata: BlockArrays, arrays: Iterable[Float32Array]) -> None:
        self.block_metadata[block_index] = metadata

    def get_array(self, name: str) -> Float32Array:
        return self._arrays[name]

    def read(self, name: str, *key: slice) -> Float32Array:
        return self._arrays[name][key]


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` to a temporary file, flush it to the disk, and rename it to `path`."""
    temporary_path = path.with_suffix(".part")
    temporary_path.unlink(missing_ok=True)  # a symbolic link would be followed
    with temporary_path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    temporary_path.replace(path)


def check_disk_space(directory: Path, shapes: ArrayShapes) -> None:
    """Raise `InputError` unless `directory` has space for arrays of these `shapes`."""
    required_bytes = _count_bytes(shapes)
    free_bytes = shutil.disk_usage(directory).free
    if free_bytes < required_bytes:
        raise InputError(
            f"{directory}: the tiles need {required_bytes / 1e9:.3g} GB, and "
            f"{free_bytes / 1e9:.3g} GB are free; free disk space, choose another directory, "
            "or reduce keep_draws"
        )


def _select_region(values: Float32Array, *key: slice) -> Float32Array:
    return values[key]


@dataclass(frozen=True)
class _ArrayReader:
    """Reads one array of a store.

    A copy must not outlive a temporary directory. So a deep copy shares the store, and a pickle holds
    the values.
    """

    store: DirectoryStore
    name: str

    def __call__(self, *key: slice) -> Float32Array:
        return self.store.read(self.name, *key)

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if self.store.is_persistent:
            return _ArrayReader, (self.store, self.name)
        return partial, (_select_region, self(slice(None)))


class DirectoryStore:
    """All arrays in one raw file, and one metadata file per block, which is written after its values.

    An image's arrays are stored in panels that start at the `column_starts`. A block that is as wide as
    its panel then takes one write per draw, and not one per row.
    """

    def __init__(
        self, directory: Path, shapes: ArrayShapes, is_persistent: bool, column_starts: Sequence[int] = ()
    ) -> None:
        self.directory = directory
        self.shapes = shapes
        self.is_persistent = is_persistent
        self.block_metadata: dict[int, BlockArrays] = {}
        self._checksums: dict[int, int] = {}
        self._panels = plan_panels(shapes, column_starts)
        self._values_path = directory / VALUES_FILE_NAME
        self._scratch_directory: ScratchDirectory | None = None
        if (
            self._values_path.is_file()
            and self._values_path.stat().st_size == _count_bytes(shapes) + FILE_ID_BYTES
        ):
            self._load_block_metadata()
        else:
            self._create_files()
        with wrap_write_errors(directory, "the tiles"), self._values_path.open("r+b") as file:
            self._file_id = self._read_file_id(file)

    def _read_file_id(self, file: BinaryIO) -> bytes:
        file.seek(_count_bytes(self.shapes))
        return file.read(FILE_ID_BYTES)

    def _open_values(self, mode: Literal["rb", "r+b"]) -> BinaryIO:
        """Open the values, unless their file was deleted, or replaced by that of another run."""
        with suppress(FileNotFoundError), ExitStack() as stack:
            file = stack.enter_context(self._values_path.open(mode))
            if self._read_file_id(file) == self._file_id:
                stack.pop_all()
                return file
        raise InputError(
            f"{self.directory}: this result's maps were in {VALUES_FILE_NAME}, which has been deleted or "
            "replaced; unmix again, and call write_result before deleting the checkpoint"
        )

    def _load_block_metadata(self) -> None:
        """Read each block's metadata. A block whose file is damaged counts as incomplete."""
        for path in self.directory.glob("block-*.npz"):
            with suppress(*DAMAGED_FILE_ERRORS), np.load(io.BytesIO(path.read_bytes())) as archive:
                metadata = dict(archive)
                block_index = int(metadata.pop("block_index"))
                self._checksums[block_index] = int(metadata.pop("checksum"))
                self.block_metadata[block_index] = metadata

    def discard_corrupt_blocks(self, get_keys: Callable[[int], ArrayKeys]) -> None:
        """Mark as incomplete each block whose values, at `get_keys(block_index)`, have changed on disk."""
        for block_index in list(self.block_metadata):
            arrays = (self.read(name, *key) for name, key in get_keys(block_index).items())
            if _compute_checksum(arrays) != self._checksums[block_index]:
                del self.block_metadata[block_index]

    def _create_files(self) -> None:
        with wrap_write_errors(self.directory, "the tiles"):
            for path in self.directory.glob("block-*.npz"):
                path.unlink()
            with self._values_path.open("wb") as file:
                file.seek(_count_bytes(self.shapes))
                file.write(os.urandom(FILE_ID_BYTES))

    @classmethod
    def create_temporary(cls, shapes: ArrayShapes, column_starts: Sequence[int] = ()) -> Self:
        """Return a store whose directory is deleted when the store is garbage collected."""
        check_disk_space(Path(tempfile.gettempdir()), shapes)
        scratch_directory = ScratchDirectory(Path(tempfile.gettempdir()))
        store = cls(scratch_directory.path, shapes, is_persistent=False, column_starts=column_starts)
        store._scratch_directory = scratch_directory  # removed together with the store
        return store

    def write(self, regions: ArrayRegions) -> None:
        """Write `regions`. The file is not memory-mapped, because a full disk would then raise SIGBUS."""
        with wrap_write_errors(self.directory, "the tiles"), self._open_values("r+b") as file:
            for name, (key, values) in regions.items():
                for panel, panel_key, values_key in find_overlaps(self._panels[name], self.shapes[name], key):
                    for offset, run in panel.split_runs(panel_key, values[values_key]):
                        file.seek(STORED_DTYPE.itemsize * offset)
                        file.write(np.ascontiguousarray(run, STORED_DTYPE).data)
            file.flush()
            if self.is_persistent:
                os.fsync(file.fileno())

    def mark_complete(self, block_index: int, metadata: BlockArrays, arrays: Iterable[Float32Array]) -> None:
        """Record a block, with a checksum of the `arrays` that were written for it."""
        if self.is_persistent:
            checksum = self._checksums[block_index] = _compute_checksum(arrays)
            archive = io.BytesIO()
            np.savez(archive, allow_pickle=False, block_index=block_index, checksum=checksum, **metadata)
            with wrap_write_errors(self.directory, "the tiles"):
                write_atomically(self.directory / f"block-{block_index}.npz", archive.getvalue())
        self.block_metadata[block_index] = metadata

    def get_array(self, name: str) -> Any:
        """Return an array for xarray that reads only the regions that are indexed."""
        return build_lazy_array(self.shapes[name], np.float32, _ArrayReader(self, name))

    def read(self, name: str, *key: slice) -> Float32Array:
        """Return a region. The file is mapped anew for each strip, to bound the resident memory."""
        shape = self.shapes[name]
        key += (slice(None),) * (len(shape) - len(key))
        region_shape = [len(range(size)[axis_slice]) for size, axis_slice in zip(shape, key, strict=True)]
        values = np.empty(region_shape, STORED_DTYPE)
        with self._open_values("rb") as file:
            for panel, (first_slice, *other_slices), values_key in find_overlaps(
                self._panels[name], shape, key
            ):
                destination = values[values_key]
                byte_offset = STORED_DTYPE.itemsize * panel.offset
                for strip in iterate_strips(destination.shape):
                    memory_map = np.memmap(file, STORED_DTYPE, "r", byte_offset, panel.shape)
                    destination[strip] = memory_map[first_slice][strip, *other_slices]
        return values


type Store = MemoryStore | DirectoryStore


def create_temporary_store(shapes: ArrayShapes, column_starts: Sequence[int], max_memory_bytes: int) -> Store:
    """Return a store in memory, or in a temporary directory if the arrays exceed `max_memory_bytes`."""
    if _count_bytes(shapes) <= max_memory_bytes:
        return MemoryStore(shapes)
    return DirectoryStore.create_temporary(shapes, column_starts)
