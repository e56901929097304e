"""The SIMD type against NumPy. These tests fail if Numba's or llvmlite's extension interfaces change."""

import numba
import numpy as np
import pytest

from bayesunmix.inference.simd.blocks import LANE_COUNT
from bayesunmix.inference.simd.memory import load_lanes, store_lanes
from bayesunmix.inference.simd.vector import (
    absolute,
    compute_pixel_mask,
    maximum,
    minimum,
    reduce_max,
    reduce_sum,
    where,
)


@numba.njit
def apply_operations(operands):
    left = load_lanes(operands, (0,))
    right = load_lanes(operands, (1,))
    results = np.empty((6, LANE_COUNT), np.float32)
    store_lanes(results, (0,), (left + 2) * right - left / 4.0)
    store_lanes(results, (1,), maximum(left, right))
    store_lanes(results, (2,), minimum(left, right))
    store_lanes(results, (3,), absolute(left))
    store_lanes(results, (4,), where(((left >= 0) & (right < 0)) | (left == right), left, 9.0))
    store_lanes(results, (5,), where(compute_pixel_mask(1, LANE_COUNT + 3), left, 0.0))
    return results, reduce_sum(left), reduce_max(left)


@pytest.fixture
def operands():
    """Return two vectors of small integers, for which float32 arithmetic is exact."""
    return np.random.default_rng(0).integers(-4, 5, (2, LANE_COUNT)).astype(np.float32)


def test_elementwise_operations_match_numpy(operands):
    left, right = operands
    expected = [
        (left + 2) * right - left / 4,
        np.maximum(left, right),
        np.minimum(left, right),
        np.abs(left),
        np.where(((left >= 0) & (right < 0)) | (left == right), left, 9),
        np.where(np.arange(LANE_COUNT) < 3, left, 0),
    ]
    results, _, _ = apply_operations(operands)
    np.testing.assert_array_equal(results, expected)


def test_reductions_match_numpy(operands):
    _, total, largest = apply_operations(operands)
    assert total == operands[0].sum()
    assert largest == operands[0].max()
