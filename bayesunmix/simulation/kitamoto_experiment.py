"""A two-dimensional experiment modelled on Kitamoto's, with 3 real and 4 virtual PDFs.

The paper does not list its parameters. These reproduce its figure qualitatively: three clusters of pure
pixels, with mixed pixels between them. The module shares no code with the models, so its densities are an
independent reference.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from bayesunmix.core.types import BoolArray, FloatArray, IndexArray, Matrix, Vector

CLASS_MEANS = np.array([[2.0, 2.0], [10.0, 3.0], [5.0, 9.0]])
CLASS_COVARIANCES = np.array([[[0.5, 0.2], [0.2, 0.4]], [[0.7, -0.3], [-0.3, 0.6]], [[0.6, 0.0], [0.0, 0.3]]])
SUPPORT_MASK = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 1], [0, 1, 1], [1, 1, 1]], bool)
SUPPORT_WEIGHTS = np.array([0.2, 0.18, 0.17, 0.13, 0.12, 0.1, 0.1])


def simulate_points(seed: int, point_count: int, concentration: ArrayLike = 1.0) -> tuple[Matrix, Matrix]:
    """Return points (point, 2) and their true fractions (point, class), which are Dirichlet on a support."""
    rng = np.random.default_rng(seed)
    is_present = SUPPORT_MASK[rng.choice(len(SUPPORT_MASK), point_count, p=SUPPORT_WEIGHTS)]
    amounts = np.where(is_present, rng.standard_gamma(np.asarray(concentration), is_present.shape), 0.0)
    fractions = amounts / amounts.sum(1, keepdims=True)
    signals = [
        rng.multivariate_normal(mean, covariance, point_count)
        for mean, covariance in zip(CLASS_MEANS, CLASS_COVARIANCES, strict=True)
    ]
    return np.einsum("pk,kpi->pi", fractions, signals), fractions


def compute_normal_log_densities(
    points: Matrix, fractions: Matrix, covariances: FloatArray = CLASS_COVARIANCES
) -> Matrix:
    """Return the log density (point, row) of each point given each row of `fractions` (row, class)."""
    mixture_covariances = np.einsum("nk,kij->nij", fractions**2, covariances)
    residuals = points[:, None] - fractions @ CLASS_MEANS
    squared_distances = np.einsum("pni,nij,pnj->pn", residuals, np.linalg.inv(mixture_covariances), residuals)
    return -(squared_distances + np.linalg.slogdet(2 * np.pi * mixture_covariances)[1]) / 2


def build_gauss_jacobi_rule(
    is_present: BoolArray, concentration: ArrayLike = (1, 1, 1), order: int = 40
) -> tuple[Matrix, Vector]:
    """Return the nodes (node, class) and weights of a Dirichlet on the support `is_present` (class,).

    The rule is a product of `order` Gauss-Jacobi nodes in each stick-breaking coordinate.
    """
    class_indices = np.flatnonzero(is_present)
    alphas = np.array(concentration, float)[is_present]
    nodes = np.zeros((1, len(is_present)))
    weights = np.ones(1)
    remainder = np.ones(1)
    for index, class_index in enumerate(class_indices[:-1]):
        roots, root_weights = special.roots_jacobi(order, alphas[index + 1 :].sum() - 1, alphas[index] - 1)
        weights = np.outer(weights, root_weights / root_weights.sum()).ravel()
        nodes = nodes.repeat(order, 0)
        nodes[:, class_index] = np.outer(remainder, (1 + roots) / 2).ravel()
        remainder = np.outer(remainder, (1 - roots) / 2).ravel()
    nodes[:, class_indices[-1]] = remainder
    return nodes, weights


def compute_joint_log_densities(points: Matrix) -> Matrix:
    """Return log p(point, support) with shape (point, support), under uniform fractions on each support."""
    log_likelihoods = []
    for is_present in SUPPORT_MASK:
        nodes, weights = build_gauss_jacobi_rule(is_present, order=24)
        log_likelihoods.append(
            special.logsumexp(compute_normal_log_densities(points, nodes), axis=1, b=weights)
        )
    return np.transpose(log_likelihoods) + np.log(SUPPORT_WEIGHTS)


def match_class_order(estimated_means: Matrix) -> IndexArray:
    """Return the index of the nearest of `estimated_means` (class, 2) to each true class mean."""
    return np.linalg.norm(estimated_means - CLASS_MEANS[:, None], axis=2).argmin(1)


def compute_support_accuracy(is_present: BoolArray, true_fractions: Matrix) -> float:
    """Return the proportion of points whose estimated support `is_present` (point, class) is correct."""
    return float(np.mean(np.all(is_present == (true_fractions > 0), axis=1)))
