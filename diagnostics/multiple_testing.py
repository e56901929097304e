"""Control of the false discovery rate by the Benjamini-Hochberg procedure."""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bayesunmix.core.types import BoolArray

FALSE_DISCOVERY_RATE = 0.05


def compute_discovery_threshold(
    iterate_chunks: Callable[[], Iterable[NDArray[np.floating]]], rate: float = FALSE_DISCOVERY_RATE
) -> np.float64:
    """Return the Benjamini-Hochberg threshold of p-values that need not fit in memory.

    Each call of `iterate_chunks` must yield all p-values. The threshold is the largest fixed point of
    t = `rate` × the proportion of p-values up to t, which the iteration approaches from above.
    """
    test_count = sum(chunk.size for chunk in iterate_chunks())
    rejection_count = test_count
    while True:
        threshold = np.float64(rate * rejection_count / max(test_count, 1))
        previous_count = rejection_count
        rejection_count = sum(int(np.sum(chunk <= threshold)) for chunk in iterate_chunks())
        if rejection_count == previous_count:
            return threshold


def discoveries(p_values: ArrayLike, rate: float = FALSE_DISCOVERY_RATE) -> BoolArray:
    """Return the hypotheses that the Benjamini-Hochberg procedure rejects.

    Parameters
    ----------
    p_values : array_like
        One p-value per hypothesis, in any shape.
    rate : float, default 0.05
        Upper bound on the expected proportion of false rejections.

    Returns
    -------
    ndarray of bool
        True for each rejected hypothesis, in the shape of `p_values`.
    """
    values = np.asarray(p_values)
    return np.asarray(values <= compute_discovery_threshold(lambda: [values], rate))
