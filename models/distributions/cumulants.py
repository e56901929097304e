"""Conversion between moment and cumulant tensors, and the Gram-Charlier series.

A list of tensors starts at order 1, so the tensor at index r - 1 has r axes.
"""

from collections.abc import Iterator
from math import factorial

import numpy as np

from bayesunmix.core.types import FloatArray


def _iterate_set_partitions(element_count: int) -> Iterator[list[list[int]]]:
    """Yield every partition of `range(element_count)` into non-empty blocks."""
    if element_count == 0:
        yield []
        return
    last_element = element_count - 1
    for blocks in _iterate_set_partitions(element_count - 1):
        yield [*blocks, [last_element]]
        for extended_block in blocks:
            yield [[*block, last_element] if block is extended_block else block for block in blocks]


def _sum_over_partitions(tensors: list[FloatArray], coefficients: list[int]) -> list[FloatArray]:
    """Return, for each order, the sum over partitions of its axes of the outer product of `tensors`.

    A partition into n blocks is weighted by `coefficients[n - 1]`.
    """
    sums = [np.zeros_like(tensor) for tensor in tensors]
    for order, total in enumerate(sums, 1):
        for blocks in _iterate_set_partitions(order):
            operands = [operand for block in blocks for operand in (tensors[len(block) - 1], block)]
            total += coefficients[len(blocks) - 1] * np.einsum(*operands, list(range(order)))
    return sums


def to_moments(cumulants: list[FloatArray]) -> list[FloatArray]:
    """Convert cumulant tensors to raw moment tensors of the same orders."""
    return _sum_over_partitions(cumulants, [1] * len(cumulants))


def to_cumulants(moments: list[FloatArray]) -> list[FloatArray]:
    """Convert raw moment tensors to cumulant tensors of the same orders."""
    return _sum_over_partitions(moments, [(-1) ** index * factorial(index) for index in range(len(moments))])


def compute_gram_charlier_factor(
    points: FloatArray, third_cumulant: FloatArray, fourth_cumulant: FloatArray
) -> FloatArray:
    """Return the ratio (point,) of the fourth-order Gram-Charlier series to the standard normal density.

    `points` (point, dimension) and both cumulant tensors are in whitened coordinates.
    """
    dimension = points.shape[1]
    outer_products = (points[:, :, None] * points[:, None]).reshape(len(points), dimension**2)
    third_contraction = outer_products @ third_cumulant.reshape(-1, dimension)
    skewness_term = np.sum((third_contraction - 3 * np.trace(third_cumulant)) * points, axis=1)
    fourth_trace = np.trace(fourth_cumulant)
    fourth_contraction = outer_products @ fourth_cumulant.reshape(dimension**2, -1)
    kurtosis_term = np.sum((fourth_contraction - 6 * fourth_trace.ravel()) * outer_products, axis=1)
    return np.asarray(1 + skewness_term / 6 + (kurtosis_term + 3 * np.trace(fourth_trace)) / 24)
