"""Uniform access to the arrays of `.npy`, `.npz` and `.mat` files."""

import math
import zipfile
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

import h5py
import numpy as np
import scipy.io
from numpy.lib import format as npy_format

from bayesunmix.core.types import AnyArray
from bayesunmix.inputs.cube import MAX_IN_MEMORY_VALUES, check_cube_size
from bayesunmix.io.containers.variable_names import ShapesByName
from bayesunmix.io.files import check_file_size

ARRAY_SUFFIXES = (".npy", ".npz", ".mat")
UNSUPPORTED_MATLAB_CLASSES = ("struct", "sparse", "object")


@dataclass(frozen=True)
class ArrayFile:
    """The shapes of a file's arrays, and a function that loads one array by name."""

    shapes: ShapesByName
    load_array: Callable[[str], AnyArray]
    is_matlab: bool = False

    def __getitem__(self, name: str) -> AnyArray:
        if math.prod(self.shapes[name]) > MAX_IN_MEMORY_VALUES:
            check_cube_size(self.shapes[name])
        return self.load_array(name)

    def find_vector(self, names: Iterable[str], lengths: Collection[int]) -> AnyArray | None:
        """Return the first of `names`, ignoring case, that is a vector with one of `lengths`."""
        stored_names = {name.lower(): name for name in self.shapes}
        for name in names:
            stored_name = stored_names.get(name.lower())
            if stored_name is None:
                continue
            shape = self.shapes[stored_name]
            length = max(shape, default=1)
            if math.prod(shape) == length and length in lengths:
                return self[stored_name].ravel()
        return None


def _read_npy_shape(file: IO[bytes], name: str, file_bytes: int) -> tuple[int, ...]:
    """Return the shape in an `.npy` header, after checking that the file is not truncated."""
    if npy_format.read_magic(file) == (1, 0):
        shape, _, dtype = npy_format.read_array_header_1_0(file)
    else:
        shape, _, dtype = npy_format.read_array_header_2_0(file)
    if not dtype.hasobject:
        check_file_size(name, file.tell() + math.prod(shape) * dtype.itemsize, file_bytes)
    return shape


def _load_npz_array(path: Path, name: str) -> AnyArray:
    with np.load(path, allow_pickle=False) as archive:
        return np.asarray(archive[name])


def _load_matlab_hdf5_array(path: Path, name: str) -> AnyArray:
    """Load an array of MATLAB 7.3, which reverses the axes and stores text as cells of character codes."""
    with h5py.File(path) as file:
        values = file[name][()].T
        if not h5py.check_ref_dtype(values.dtype):
            return np.asarray(values)
        character_codes = [file[reference][()].ravel().astype(int) for reference in values.ravel()]
        return np.array(["".join(map(chr, codes)) for codes in character_codes])


def _load_matlab_array(path: Path, name: str) -> AnyArray:
    values = scipy.io.loadmat(path, variable_names=[name])[name]
    if values.dtype == object:
        return np.array(["".join(map(str, np.ravel(cell))) for cell in values.ravel()])
    return np.asarray(values)


def _open_matlab_file(path: Path) -> ArrayFile:
    if h5py.is_hdf5(path):
        with h5py.File(path) as file:
            shapes = {name: item.shape[::-1] for name, item in file.items() if isinstance(item, h5py.Dataset)}
        return ArrayFile(shapes, partial(_load_matlab_hdf5_array, path), is_matlab=True)
    try:
        entries = scipy.io.whosmat(path)
    except (scipy.io.matlab.MatReadError, TypeError, IndexError, NotImplementedError) as error:
        raise ValueError(error) from None  # which `wrap_read_errors` reports
    shapes = {
        name: shape for name, shape, matlab_class in entries if matlab_class not in UNSUPPORTED_MATLAB_CLASSES
    }
    return ArrayFile(shapes, partial(_load_matlab_array, path), is_matlab=True)


def _open_npy_file(path: Path) -> ArrayFile:
    with path.open("rb") as file:
        shape = _read_npy_shape(file, path.name, path.stat().st_size)
    return ArrayFile({path.stem: shape}, lambda _: np.load(path, allow_pickle=False))


def _open_npz_file(path: Path) -> ArrayFile:
    shapes = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            with archive.open(member) as file:
                shapes[name] = _read_npy_shape(file, member.filename, member.file_size)
    return ArrayFile(shapes, partial(_load_npz_array, path))


def open_array_file(path: Path) -> ArrayFile:
    """Read the names and shapes of the arrays in `path`, without loading their values."""
    match path.suffix.lower():
        case ".mat":
            return _open_matlab_file(path)
        case ".npy":
            return _open_npy_file(path)
    return _open_npz_file(path)
