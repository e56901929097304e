"""Vector loads and stores against NumPy indexing. These tests fail if Numba's array internals change."""

import numba
import numpy as np
import pytest

from bayesunmix.inference.simd.blocks import LANE_COUNT
from bayesunmix.inference.simd.memory import (
    CACHE_LINE_BYTES,
    GATHER_COLUMN_COUNT,
    SLICE_LANE_COUNT,
    allocate_lanes,
    gather_columns,
    gather_lanes,
    load_lanes,
    load_slice,
    store_lanes,
    store_slice,
)


@numba.njit
def gather_values(array, indices):
    result = np.empty((1, LANE_COUNT), np.float32)
    store_lanes(result, (0,), gather_lanes(array, load_lanes(indices, (0,))))
    return result[0]


@numba.njit
def gather_table_columns(table, rows, first_column):
    result = np.empty((GATHER_COLUMN_COUNT, LANE_COUNT), np.float32)
    columns = gather_columns(table, load_lanes(rows, (0,)), first_column)
    for index in range(GATHER_COLUMN_COUNT):
        store_lanes(result, (index,), columns[index])
    return result


@numba.njit
def double_by_slices(values):
    result = np.zeros_like(values)
    for row in range(len(values)):
        for lane in range(0, LANE_COUNT, SLICE_LANE_COUNT):
            store_slice(result, (row,), lane, 2.0 * load_slice(values, (row,), lane))
    return result


@pytest.mark.parametrize("dtype", [np.float32, np.uint16])
def test_gather_matches_flat_indexing(dtype):
    rng = np.random.default_rng(0)
    array = rng.integers(0, 2**16, (5, 9)).astype(dtype)
    indices = rng.integers(0, array.size, (1, LANE_COUNT))
    np.testing.assert_array_equal(gather_values(array, indices.astype(np.float32)), array.flat[indices[0]])


def test_column_gather_matches_transposed_rows():
    rng = np.random.default_rng(0)
    table = rng.random((50, GATHER_COLUMN_COUNT + 5), np.float32)
    rows = rng.integers(0, len(table), (1, LANE_COUNT))
    expected = table[rows[0], 3 : 3 + GATHER_COLUMN_COUNT].T
    np.testing.assert_array_equal(gather_table_columns(table, rows.astype(np.float32), 3), expected)


def test_slices_cover_every_lane():
    values = np.random.default_rng(0).random((3, LANE_COUNT), np.float32)
    np.testing.assert_array_equal(double_by_slices(values), 2 * values)


def test_allocated_lanes_are_zeroed_and_aligned():
    for row_count in range(1, 9):
        lanes = allocate_lanes(row_count, 3)
        np.testing.assert_array_equal(lanes, np.zeros((row_count, 3, LANE_COUNT), np.float32), strict=True)
        assert lanes.ctypes.data % CACHE_LINE_BYTES == 0
