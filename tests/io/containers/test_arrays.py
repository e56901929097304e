"""Cubes from NumPy and MATLAB files."""

import h5py
import numpy as np
import pytest
import scipy.io

import bayesunmix as bu
from tests.support.reader_data import CUBE, WAVELENGTHS

MATLAB_MATRIX = (
    CUBE.transpose(1, 0, 2).reshape(35, 4).T
)  # (band, pixel), with the pixels in column-major order


def write_matlab_hdf5(path, arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in arrays.items():
            file[name] = np.atleast_2d(values).T


def write_npy(path, arrays):
    np.save(path, arrays["cube"])


def write_npz(path, arrays):
    np.savez(path, **arrays)


@pytest.mark.parametrize(
    ("file_name", "write_arrays", "arrays", "has_wavelengths"),
    [
        ("a.npy", write_npy, {"cube": CUBE}, False),
        (
            "a.npz",
            write_npz,
            {"scene": np.moveaxis(CUBE, 2, 0), "wl": WAVELENGTHS, "labels": CUBE[..., 0]},
            True,
        ),
        ("a.mat", scipy.io.savemat, {"paviaU": CUBE, "wavelength": WAVELENGTHS / 1000}, True),
        (
            "a.mat",
            scipy.io.savemat,
            {"V": MATLAB_MATRIX, "A": MATLAB_MATRIX[:3], "nRow": 5, "nCol": 7},
            False,
        ),
        ("a.mat", write_matlab_hdf5, {"scene": CUBE}, False),
        ("a.mat", write_matlab_hdf5, {"Y": MATLAB_MATRIX, "nRow": 5.0, "nCol": 7.0}, False),
    ],
)
def test_cube_and_wavelengths_are_read(tmp_path, file_name, write_arrays, arrays, has_wavelengths):
    write_arrays(tmp_path / file_name, arrays)
    cube = bu.read_cube(tmp_path / file_name)
    np.testing.assert_array_equal(cube, CUBE)
    if has_wavelengths:
        np.testing.assert_allclose(cube["wavelength"], WAVELENGTHS)
    else:
        assert "wavelength" not in cube.coords


def test_variable_selects_among_several_arrays(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"noisy": CUBE + 1, "clean": CUBE})
    with pytest.raises(bu.InputError, match=r"noisy \(5, 7, 4\), clean"):
        bu.read_cube(tmp_path / "a.mat")
    np.testing.assert_array_equal(bu.read_cube(tmp_path / "a.mat", variable="clean"), CUBE)
