"""Validation and zero replacement for draws of fractions."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import FloatArray

ZERO_REPLACEMENT = 1e-3  # substituted for an exact zero before a logarithm is taken
SUM_TOLERANCE = 1e-3  # maximum deviation from 1 of the sum of a composition


def validate_draws(draws: ArrayLike, min_draw_count: int) -> FloatArray:
    """Return `draws` (sample, ..., endmember) as floats. Raises `InputError` unless they are compositions."""
    values = np.asarray(draws, float)
    if values.ndim < 2 or len(values) < min_draw_count or values.shape[-1] < 2:
        raise InputError(
            f"draws has shape {values.shape}; expected (sample, endmember), "
            f"with at least {min_draw_count} samples and 2 endmembers"
        )
    sums = values.sum(-1)
    if not (np.all(values >= 0) and np.allclose(sums, 1, atol=SUM_TOLERANCE)):
        raise InputError(
            f"draws has minimum {values.min():.4g} and sums from {sums.min():.4g} to {sums.max():.4g}; "
            "expected non-negative fractions that sum to 1, from a pixel with data"
        )
    return values


def replace_zeros(fractions: NDArray[np.floating]) -> NDArray[np.floating]:
    """Return `fractions` with `ZERO_REPLACEMENT` for each zero. The other values are not rescaled."""
    return np.where(fractions > 0, fractions, ZERO_REPLACEMENT)
