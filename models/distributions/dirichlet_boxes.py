"""Quadrature over Dirichlet-distributed fractions, for mixtures of normal classes.

The fractions on a support (the set of classes present) are written in stick-breaking coordinates, and
each coordinate is divided into equal bins. A box is one combination of bins; its mass, mean and
covariance have closed forms. The mixture over a box is approximated by the normal distribution with
the same mean and covariance. The rule therefore preserves the first two moments of a virtual PDF, and
stays smooth when the class variances are small relative to the boxes.

Functions with an `xp` parameter accept NumPy arrays (`xp=numpy`) or PyTensor variables
(`xp=pytensor.tensor`).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from types import ModuleType
from typing import Any

import numpy as np
from scipy.special import betainc, poch

from bayesunmix.core.types import BoolArray, FloatArray, IndexArray

MIN_BIN_MASS = 1e-250  # added to every bin, so that no mass underflows to 0
MIN_LOG_PROBABILITY_RATIO = -200  # to a point's most probable box; avoids slow subnormal arithmetic
VALUES_PER_CHUNK = 2**20


@dataclass(frozen=True)
class DirichletBoxes:
    """The boxes of a quadrature rule, sorted by support and then lexicographically by bin indices."""

    support_mask: BoolArray  # (support, class)
    bin_counts: IndexArray  # (support,): bins per stick-breaking coordinate
    support_index: IndexArray  # (box,)
    log_mass: FloatArray  # (box,): conditional on the box's support
    mean: FloatArray  # (box, class): E[a_k]
    second_moment: FloatArray  # (box, class, class): E[a_j a_k]

    @cached_property
    def first_box_index(self) -> IndexArray:
        """The index of the first box of each support, with shape (support,)."""
        return np.searchsorted(self.support_index, np.arange(len(self.support_mask)))

    @cached_property
    def mean_squares(self) -> FloatArray:
        """E[a_k^2], with shape (box, class)."""
        return np.diagonal(self.second_moment, axis1=1, axis2=2).copy()

    @cached_property
    def covariance(self) -> FloatArray:
        """The covariance of the fractions, with shape (box, class, class)."""
        return np.asarray(self.second_moment - self.mean[:, :, None] * self.mean[:, None])


def _compute_partial_beta_moments(alpha: float, beta: float, bin_count: int) -> FloatArray:
    """Return the integrals (i, j, bin) of v^i (1 - v)^j under Beta(alpha, beta), for i and j up to 2."""
    i, j = np.indices((3, 3, 1))[:2]
    edges = np.linspace(0, 1, bin_count + 1)
    cdf = betainc(alpha + i, beta + j, edges)
    survival = betainc(beta + j, alpha + i, edges[::-1])
    # Differencing the smaller tail avoids cancellation.
    probabilities = np.where(cdf[..., 1:] < 0.5, np.diff(cdf), -np.diff(survival))
    min_moments = MIN_BIN_MASS * edges[1:] ** i * (1 - edges[1:]) ** j
    return np.asarray(
        probabilities * poch(alpha, i) * poch(beta, j) / poch(alpha + beta, i + j) + min_moments
    )


def _compute_support_moments(concentration: FloatArray, bin_count: int) -> tuple[FloatArray, FloatArray]:
    """Return the log masses (box,) and second moments (box, class, class) of the boxes of one support."""
    class_count = len(concentration)
    class_indices = np.arange(class_count)
    bin_indices = np.array(list(product(range(bin_count), repeat=class_count - 1)), int)  # (box, coordinate)
    log_mass = np.zeros(len(bin_indices))
    second_moment = np.ones((len(bin_indices), class_count, class_count))
    for k, bin_index in enumerate(bin_indices.T):
        moments = _compute_partial_beta_moments(concentration[k], concentration[k + 1 :].sum(), bin_count)
        # Coordinate v_k enters the fraction a_k as v_k, and every later fraction as 1 - v_k.
        exponents = np.where(class_indices == k, 1, 0)
        complement_exponents = np.where(class_indices > k, 1, 0)
        pair_moments = moments[
            np.add.outer(exponents, exponents), np.add.outer(complement_exponents, complement_exponents)
        ]
        mass = moments[0, 0]
        log_mass += np.log(mass)[bin_index]
        second_moment *= np.moveaxis(pair_moments / mass, 2, 0)[bin_index]
    return log_mass, second_moment


def build_dirichlet_boxes(
    support_mask: BoolArray, concentration: FloatArray, bin_counts: Sequence[int]
) -> DirichletBoxes:
    """Return the boxes of each support in `support_mask` (support, class).

    `concentration` (class,) is the Dirichlet parameter, and `bin_counts` (support,) the number of bins
    per stick-breaking coordinate.
    """
    log_masses = []
    second_moments = []
    for is_present, bin_count in zip(support_mask, bin_counts, strict=True):
        log_mass, support_moment = _compute_support_moments(concentration[is_present], bin_count)
        embedding = np.eye(len(is_present))[is_present]
        log_masses.append(log_mass)
        second_moments.append(embedding.T @ support_moment @ embedding)
    second_moment = np.concatenate(second_moments)
    return DirichletBoxes(
        support_mask=support_mask,
        bin_counts=np.array(bin_counts),
        support_index=np.repeat(np.arange(len(support_mask)), [len(log_mass) for log_mass in log_masses]),
        log_mass=np.concatenate(log_masses),
        mean=second_moment.sum(2),  # the fractions sum to 1
        second_moment=second_moment,
    )


def compute_within_class_covariances(boxes: DirichletBoxes, covariances: Any) -> Any:
    """Return sum_k E[a_k^2] Sigma_k (box, component, component), for class `covariances` Sigma."""
    component_count = covariances.shape[-1]
    flat_covariances = boxes.mean_squares @ covariances.reshape((-1, component_count * component_count))
    return flat_covariances.reshape((-1, component_count, component_count))


def compute_box_moments(boxes: DirichletBoxes, means: Any, covariances: Any) -> tuple[Any, Any]:
    """Return the mixture's mean (box, component) and covariance (box, component, component) in each box.

    The class `means` and `covariances` are NumPy arrays or PyTensor variables.
    """
    within_class = compute_within_class_covariances(boxes, covariances)
    between_classes = means.T @ (boxes.covariance @ means)
    return boxes.mean @ means, within_class + between_classes


def compute_monomials(points: Any, xp: ModuleType = np) -> Any:
    """Return the flattened (x x', x, 1) of each point x, in which every normal log density is linear."""
    outer_products = (points[:, :, None] * points[:, None, :]).reshape((-1, points.shape[1] ** 2))
    return xp.concatenate([outer_products, points, xp.ones_like(points[:, :1])], axis=1)


def compute_log_density_coefficients(
    boxes: DirichletBoxes, log_support_weights: Any, means: Any, covariances: Any, xp: ModuleType = np
) -> Any:
    """Return the matrix (monomial, box) that maps `compute_monomials` to log p(point, box)."""
    box_means, box_covariances = compute_box_moments(boxes, means, covariances)
    precisions = xp.linalg.inv(box_covariances)
    quadratic = -precisions.reshape((len(boxes.support_index), -1)) / 2
    linear = (precisions * box_means[:, None, :]).sum(2)
    log_determinants = xp.linalg.slogdet(box_covariances)[1] + np.log(2 * np.pi) * means.shape[1]
    log_box_weights = log_support_weights[boxes.support_index] + boxes.log_mass
    constant = log_box_weights - (log_determinants + (linear * box_means).sum(1)) / 2
    return xp.concatenate([quadratic, linear, constant[:, None]], axis=1).T


def normalize_in_place(log_joint: FloatArray) -> FloatArray:
    """Overwrite `log_joint` (point, box) with p(box | point), and return log p(point)."""
    row_maxima = log_joint.max(1, keepdims=True)
    log_joint -= row_maxima
    np.maximum(log_joint, MIN_LOG_PROBABILITY_RATIO, out=log_joint)
    np.exp(log_joint, out=log_joint)
    row_sums = log_joint.sum(1, keepdims=True)
    log_joint /= row_sums
    return np.asarray(row_maxima + np.log(row_sums))[:, 0]


def split_into_chunks(points: FloatArray, values_per_point: int) -> list[FloatArray]:
    """Split `points` so that an array of `values_per_point` columns has about `VALUES_PER_CHUNK` values."""
    chunk_count = math.ceil(len(points) * values_per_point / VALUES_PER_CHUNK)
    return np.array_split(points, max(chunk_count, 1))
