import numba
import numpy as np

from bayesunmix.inference.simd.blocks import LANE_COUNT
from bayesunmix.inference.simd.elementary import MAX_EXP_ARGUMENT, exp, log
from bayesunmix.inference.simd.memory import load_lanes, store_lanes


@numba.njit
def compute_logarithms(values):
    results = np.empty_like(values)
    for block in range(len(values)):
        store_lanes(results, (block,), log(load_lanes(values, (block,))))
    return results


@numba.njit
def compute_exponentials(values):
    results = np.empty_like(values)
    for block in range(len(values)):
        store_lanes(results, (block,), exp(load_lanes(values, (block,))))
    return results


def test_log_has_float32_accuracy():
    values = np.geomspace(1e-35, 1e35, 500 * LANE_COUNT).astype(np.float32).reshape(500, -1)
    np.testing.assert_allclose(compute_logarithms(values), np.log(values, dtype=float), rtol=3e-7, atol=2e-7)


def test_log_of_nan_and_infinity_is_nan():
    values = np.tile(np.float32([np.nan, np.inf]), (1, LANE_COUNT // 2))
    assert np.isnan(compute_logarithms(values)).all()


def test_exp_matches_numpy_at_clipped_arguments():
    values = np.linspace(-50, 50, 500 * LANE_COUNT).astype(np.float32).reshape(500, -1)
    expected = np.exp(np.clip(values, -MAX_EXP_ARGUMENT, MAX_EXP_ARGUMENT), dtype=float)
    # The relative error of the result is the absolute rounding error of the scaled argument.
    tolerance = MAX_EXP_ARGUMENT * np.finfo(np.float32).eps
    np.testing.assert_allclose(compute_exponentials(values), expected, rtol=tolerance)
