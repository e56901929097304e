"""The sparse simplex distribution: fractions with exact zeros.

A support is the non-empty set of classes whose fractions are positive.
"""

from itertools import combinations
from math import comb, lgamma
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayesunmix.core.types import BoolArray, FloatArray, Vector

SUM_TO_ONE_TOLERANCE = 1e-5


def _count_supports_by_size(class_count: int) -> Vector:
    """Return the number of supports of each size from 1 to `class_count`."""
    return np.array([comb(class_count, size) for size in range(1, class_count + 1)], float)


def enumerate_supports(class_count: int) -> BoolArray:
    """Return the mask (support, class) of every support, in order of increasing size."""
    class_indices = range(class_count)
    supports = [
        support for size in range(1, class_count + 1) for support in combinations(class_indices, size)
    ]
    return np.array([np.isin(class_indices, support) for support in supports])


def compute_log_support_probabilities(prevalence: TensorVariable, support_mask: BoolArray) -> TensorVariable:
    """Return the log probability under `SparseSimplex` of each row of `enumerate_supports`."""
    log_support_counts = np.log(_count_supports_by_size(support_mask.shape[1]))[support_mask.sum(1) - 1]
    log_odds = support_mask.astype(float) @ pt.special.logit(prevalence)
    return pt.special.log_softmax(log_odds - log_support_counts, axis=0)


def compute_log_support_normalizer(odds: TensorVariable, class_count: int) -> TensorVariable:
    """Return the log normalising constant of the support probabilities, for prior `odds` (class,)."""
    # After the loop, element s is the elementary symmetric polynomial of degree s in the odds.
    polynomials = pt.as_tensor(np.eye(class_count + 1)[0])
    for index in range(class_count):
        polynomials = pt.inc_subtensor(polynomials[1:], odds[index] * polynomials[:-1])
    return pt.log(polynomials[1:] @ (1 / _count_supports_by_size(class_count)))


def _compute_symmetric_polynomials(odds: FloatArray) -> FloatArray:
    """Return the elementary symmetric polynomials (j, ..., degree) of the first j `odds` (class, ...)."""
    class_count = len(odds)
    polynomials = np.zeros((class_count + 1, class_count + 1, *odds.shape[1:]))
    polynomials[:, 0] = 1
    for k in range(class_count):
        polynomials[k + 1, 1:] = polynomials[k, 1:] + odds[k] * polynomials[k, :-1]
    return np.moveaxis(polynomials, 1, -1)


def draw_sparse_simplex(
    prevalence: FloatArray, rng: np.random.Generator, size: int | tuple[int, ...] | None
) -> FloatArray:
    """Return draws (*size, class) of `SparseSimplex`, for a `prevalence` that broadcasts to that shape.

    The size of the support is drawn first, and then its classes one at a time, from the last to the first.
    """
    odds = np.moveaxis(prevalence / (1 - prevalence), -1, 0)
    class_count = len(odds)
    batch_shape = () if size is None else np.broadcast_shapes(size)
    polynomials = _compute_symmetric_polynomials(odds)
    size_cdf = np.cumsum(polynomials[-1, ..., 1:] / _count_supports_by_size(class_count), axis=-1)
    thresholds = rng.random((*batch_shape, 1)) * size_cdf[..., -1:]
    remaining_count = 1 + np.count_nonzero(size_cdf <= thresholds, axis=-1, keepdims=True)
    amounts = rng.standard_exponential((*batch_shape, class_count))
    for k in reversed(range(class_count)):
        absent_weight, total_weight = (
            np.take_along_axis(np.broadcast_to(table, (*batch_shape, class_count + 1)), remaining_count, -1)
            for table in polynomials[k : k + 2]
        )
        uniform = rng.random(remaining_count.shape)
        is_present = (remaining_count > 0) & (uniform * total_weight >= absent_weight)
        amounts[..., k] = np.where(is_present[..., 0], amounts[..., k], 0.0)
        remaining_count = np.where(is_present, remaining_count - 1, remaining_count)
    return np.asarray(amounts / amounts.sum(-1, keepdims=True))


def SparseSimplex(  # noqa: N802  (PyMC's convention for distributions)
    name: str, prevalence: TensorVariable, class_count: int, **kwargs: Any
) -> TensorVariable:
    r"""Add fractions that are uniform on the face of the simplex of a random support S.

    .. math:: \pi_S \propto \binom{K}{|S|}^{-1} \prod_{k \in S} \frac{p_k}{1 - p_k}

    for `prevalence` p (class,) and `class_count` K. If every p is 1/2, all sizes of support are equally
    probable. The density is :math:`\pi_S (|S| - 1)!` with respect to Lebesgue measure on each face.
    """
    log_face_densities = np.array([lgamma(size) for size in range(1, class_count + 1)])
    log_size_terms = log_face_densities - np.log(_count_supports_by_size(class_count))

    def compute_logp(value: TensorVariable, prevalence: TensorVariable) -> TensorVariable:
        odds = (prevalence / (1 - prevalence)).ravel()
        is_present = value > 0
        log_density = (
            pt.as_tensor(log_size_terms)[is_present.sum(-1) - 1]
            + is_present @ pt.log(odds)
            - compute_log_support_normalizer(odds, class_count)
        )
        is_on_simplex = pt.all(value >= 0, axis=-1) & (abs(value.sum(-1) - 1) < SUM_TO_ONE_TOLERANCE)
        return pt.switch(is_on_simplex, log_density, -np.inf)

    def get_support_point(
        variable: TensorVariable, size: TensorVariable, *_: TensorVariable
    ) -> TensorVariable:
        return pt.full((*size, class_count), 1 / class_count)

    return pm.CustomDist(
        name,
        prevalence,
        logp=compute_logp,
        random=draw_sparse_simplex,
        support_point=get_support_point,
        signature="(k)->(k)",
        **kwargs,
    )
