"""Identification of pixels that may be pure, from spectral shape and a set of class means."""

from dataclasses import dataclass

import numpy as np

from bayesunmix.core.least_squares import solve_nnls
from bayesunmix.core.types import BoolArray, IndexArray, Matrix, Vector

MIN_MEMBER_COUNT = 3
MIN_SIGNAL_PROPORTION = 0.5  # of a class in a pixel that is a member of it
INVERSE_CLASS_SEPARATION = 3.5  # class means are typically 1 / 3.5 of their norm apart
OVERLAP_VARIATION = 0.025  # the relative variation above which classes overlap
OUTLIER_RESIDUAL_RATIO = 3.0  # relative to the typical residual of a class's pixels


def _estimate_typical_residual(residuals: Vector) -> float:
    """Return the median, capped by a multiple of the lower quartile in case a material is missing."""
    ranks = [len(residuals) // 4, len(residuals) // 2]
    quartile, median = np.partition(residuals, ranks)[ranks]
    return float(min(median, 1.6 * quartile))


def _compute_row_norms(rows: Matrix) -> Vector:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


@dataclass(frozen=True)
class Purity:
    """The non-negative least-squares fit of pixels by class means. Distances are in the pixels' units."""

    signal_proportions: Matrix  # (pixel, class)
    admixture_distance: Matrix  # (pixel, class): from the fit to the line through the class mean
    span_residual: Vector  # (pixel,): distance from the span of the means, due to variability and noise
    fit_residual: Vector  # (pixel,): distance from the fit
    relative_variation: float  # typical residual over the pixel's norm; reduced for well-separated classes

    @property
    def relative_class_variability(self) -> float:
        """At least 1. It exceeds 1 if classes vary so much that dissimilar spectra may be one material."""
        return max(float(self.relative_variation) / OVERLAP_VARIATION, 1.0)

    def find_dominated_pixels(self, purity_threshold: float) -> BoolArray:
        """Return a mask (pixel, class) of where variability could explain the other classes' signal."""
        tolerance = INVERSE_CLASS_SEPARATION * purity_threshold * self.relative_variation
        return np.asarray(self.signal_proportions >= max(1 - tolerance, MIN_SIGNAL_PROPORTION))

    def select_members(
        self, class_index: int, candidate_mask: BoolArray, purity_threshold: float
    ) -> IndexArray:
        """Return the indices of the candidates whose admixture the class's variability could explain.

        Variability towards other classes is not identifiable. It is assumed to be at most
        `purity_threshold` times that orthogonal to the means. The purest `MIN_MEMBER_COUNT` candidates
        are always included.
        """
        rows = np.flatnonzero(candidate_mask)
        if len(rows) < MIN_MEMBER_COUNT:
            return np.argsort(-self.signal_proportions[:, class_index], kind="stable")[:MIN_MEMBER_COUNT]
        # A dark class has as much noise as the others, even if its own variability is small.
        typical_residual = max(
            _estimate_typical_residual(self.span_residual[rows]),
            _estimate_typical_residual(self.span_residual),
        )
        max_residual = OUTLIER_RESIDUAL_RATIO * self.relative_class_variability * typical_residual
        rows = rows[self.span_residual[rows] <= max_residual]
        admixture = self.admixture_distance[rows, class_index]
        max_admixture = max(purity_threshold * typical_residual, np.sort(admixture)[:MIN_MEMBER_COUNT][-1])
        return rows[admixture <= max_admixture]


def _estimate_relative_variation(span_scores: Matrix, residuals: Matrix) -> float:
    """Return the typical residual of unit-norm pixels, from their parts in and outside the means' span.

    A single dominant direction of the residuals is attributed to a missing material.
    """
    min_eigenvalue = np.linalg.eigvalsh(span_scores.T @ span_scores)[0]
    min_score_rms = np.sqrt(max(min_eigenvalue, 0) / len(span_scores))
    minor_residuals = residuals @ np.linalg.eigh(residuals.T @ residuals).eigenvectors[:, :-1]
    typical_residual = min(
        _estimate_typical_residual(_compute_row_norms(residuals)),
        1.6 * _estimate_typical_residual(_compute_row_norms(minor_residuals)),
    )
    return float(typical_residual * OVERLAP_VARIATION / max(OVERLAP_VARIATION, min_score_rms / 2))


def compute_purity(points: Matrix, means: Matrix) -> Purity:
    """Fit `points` (pixel, component) by non-negative combinations of `means` (class, component)."""
    unit_means = means / (_compute_row_norms(means)[:, None] + 1e-300)
    weights = solve_nnls(points, unit_means)
    fitted = weights @ unit_means
    squared_admixture = _compute_row_norms(fitted)[:, None] ** 2 - (fitted @ unit_means.T) ** 2
    basis = np.linalg.qr(unit_means.T).Q
    span_scores = points @ basis
    residuals = points - span_scores @ basis.T
    norms = _compute_row_norms(points)[:, None] + 1e-300
    return Purity(
        signal_proportions=weights / (weights @ np.ones((len(means), 1)) + 1e-300),
        admixture_distance=np.sqrt(np.maximum(squared_admixture, 0)),
        span_residual=_compute_row_norms(residuals),
        fit_residual=_compute_row_norms(points - fitted),
        relative_variation=_estimate_relative_variation(span_scores / norms, residuals / norms),
    )
