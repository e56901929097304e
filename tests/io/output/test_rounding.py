"""Quantization of the draws of the fractions."""

import numpy as np
import pytest

import bayesunmix as bu
from bayesunmix.io.output.rounding import decode_draws, quantize_draws


def round_draws(draws):
    return decode_draws(quantize_draws(draws, is_rounded=False)).astype(float)


@pytest.mark.parametrize("concentration", [1, 30, 1e5, 1e9])
@pytest.mark.parametrize("class_count", [2, 4, 12])
def test_rounding_error_is_small_and_unbiased(concentration, class_count):
    rng = np.random.default_rng(0)
    draws = rng.dirichlet(concentration * np.linspace(0.3, 2, class_count), (100, 500)).astype(np.float32)
    rounded = round_draws(draws)
    errors = (rounded - draws) / draws.std(0, dtype=float)
    assert np.sqrt(np.mean(errors**2, axis=(0, 1))).max() < 0.1
    assert np.abs(errors.mean((0, 1))).max() < 4 * 0.1 / np.sqrt(100 * 500)
    np.testing.assert_allclose(rounded.sum(-1), 1, atol=1e-6)
    np.testing.assert_array_equal(rounded > 0, draws > 0)


def test_precision_of_a_low_variance_sum_of_two_fractions_is_preserved():
    rng = np.random.default_rng(0)
    total = rng.normal(0.5, 1e-4, (200, 50))
    first, second = rng.uniform(0.1, 0.9, (2, 200, 50))
    draws = np.stack(
        [total * first, (1 - total) * second, total * (1 - first), (1 - total) * (1 - second)], -1
    )
    rounded = round_draws(draws.astype(np.float32))
    assert np.std(rounded[..., 0] + rounded[..., 2] - total) < 0.15 * 1e-4


def test_draws_outside_the_unit_interval_are_rejected():
    with pytest.raises(bu.InputError, match=r"outside \[0, 1\]"):
        quantize_draws(np.array([[[1.5, -0.5]]]), is_rounded=False)
