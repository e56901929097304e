"""The lazy backend, whose indexing depends on xarray's backend interface."""

import numpy as np
import pytest
import xarray as xr

from bayesunmix.io.lazy import build_lazy_array, build_lazy_cube
from tests.support.reader_data import CUBE


def build_recording_cube(read_sizes):
    def read_slices(*slices):
        read_sizes.append(CUBE[slices].size)
        return CUBE[slices].copy()

    return build_lazy_cube(CUBE.shape, CUBE.dtype, read_slices)


@pytest.mark.parametrize("key", [np.s_[2], np.s_[-1, -1], np.s_[::-2, 1::3], np.s_[1:4, 2, :2], np.s_[3:3]])
def test_indexing_reads_only_the_selected_values(key):
    read_sizes = []
    selection = build_recording_cube(read_sizes)[key]
    assert not read_sizes
    np.testing.assert_array_equal(selection.values, CUBE[key])
    assert sum(read_sizes) == CUBE[key].size


def test_loaded_values_are_cached():
    read_sizes = []
    cube = build_recording_cube(read_sizes)
    np.testing.assert_array_equal(cube.values, CUBE)
    np.testing.assert_array_equal(cube[1:].values, CUBE[1:])
    assert read_sizes == [CUBE.size]


def test_assignment_does_not_modify_the_source():
    source = CUBE.copy()
    cube = build_lazy_cube(source.shape, source.dtype, lambda *slices: source[slices])
    cube[0, 0] = -1
    np.testing.assert_array_equal(cube[0, 0], -1)
    np.testing.assert_array_equal(source, CUBE)


def test_lazy_array_is_not_read_when_added_to_a_dataset():
    def fail_read(*slices):
        pytest.fail(f"the slices {slices} were read")

    dataset = xr.Dataset({"values": (("y", "x"), build_lazy_array((2, 3), np.float32, fail_read))})
    assert dataset["values"].sizes == {"y": 2, "x": 3}
