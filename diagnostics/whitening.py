"""Residuals from the nearest non-negative mixture, whitened by the covariance that the model predicts."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import nnls

from bayesunmix.core.least_squares import solve_nnls
from bayesunmix.core.types import AnyArray, Matrix, Vector

COSINE_COUNT = 32  # smooth basis vectors of the residual space, in addition to the endmembers
SHRINKAGE = 1e-4  # ridge, relative to the covariance's trace, so that low-variance directions do not dominate
REWEIGHTING_ITERATION_COUNT = 4
SHARED_RESIDUAL_PROPORTION = 0.1  # of the pixels, among which a shared residual is sought


def compute_row_norms(rows: AnyArray) -> AnyArray:
    """Return the Euclidean norms along the last axis of `rows`."""
    return np.asarray(np.sqrt(np.einsum("...i,...i->...", rows, rows)))


def _compute_whitening_matrix(covariance: Matrix, shrinkage: float) -> Matrix:
    ridge = shrinkage * np.trace(covariance) * np.eye(len(covariance))
    return np.linalg.inv(np.linalg.cholesky(covariance + ridge)).T


def _build_residual_basis(endmembers: Matrix) -> Matrix:
    """Return an orthonormal basis (band, direction) for the span of `endmembers` and the first cosines."""
    band_count = endmembers.shape[1]
    frequencies = np.arange(min(band_count, COSINE_COUNT))[:, None]
    cosines = np.cos(np.pi * frequencies * (np.arange(band_count) + 0.5) / band_count)
    return np.linalg.qr(np.vstack([endmembers, cosines]).T)[0]


def _estimate_robust_covariance(residuals: Matrix) -> Matrix:
    """Return the covariance of `residuals` (pixel, direction), with Student-t weights against heavy tails."""
    weights = np.ones(len(residuals))
    for _ in range(REWEIGHTING_ITERATION_COUNT):
        covariance = (weights * residuals.T) @ residuals / weights.sum()
        squared_distances = compute_row_norms(residuals @ _compute_whitening_matrix(covariance, 1e-9)) ** 2
        weights = 1 / (squared_distances / np.median(squared_distances) + 0.2)
    return np.asarray(covariance)


def _build_variance_terms(fractions: AnyArray) -> Matrix:
    """Return the regressors (pixel, endmember + 1) of the residual variance.

    Within-class variance scales with the squared fraction of the class. Noise variance is constant.
    """
    return np.c_[np.square(fractions), np.ones(len(fractions))]


def _regress_squared_norms(squared_norms: Vector, terms: Matrix) -> Vector:
    """Return the non-negative coefficients of `squared_norms` on `terms`, by reweighted least squares."""
    # With few bands most pixels fit exactly, so the scale is at least the variance of one direction.
    scale = max(float(np.median(squared_norms)), 1.0)
    coefficients = np.zeros(terms.shape[1])
    coefficients[-1] = scale
    for _ in range(REWEIGHTING_ITERATION_COUNT):
        expected = terms @ coefficients
        coefficients = nnls(terms / expected[:, None], np.minimum(squared_norms / expected, 4))[0]
        coefficients[-1] += 1e-2 * scale
    return coefficients


@dataclass(frozen=True)
class ResidualWhitener:
    """Standardizes residuals. It is estimated from simulated spectra alone, so it applies to every model."""

    matrix: Matrix  # (band, direction): gives the simulated residuals unit variance in each direction
    endmembers: Matrix  # (endmember, direction): the whitened endmembers
    variances: Vector  # (endmember + 1,): the coefficients of `_build_variance_terms`

    @classmethod
    def from_simulation(cls, endmembers: Matrix, simulated_spectra: AnyArray, fractions: Matrix) -> Self:
        """Estimate the whitener from `simulated_spectra` (pixel, band) and their true `fractions`."""
        basis = _build_residual_basis(endmembers)
        covariance = _estimate_robust_covariance(simulated_spectra @ basis - fractions @ (endmembers @ basis))
        matrix = basis @ _compute_whitening_matrix(covariance, SHRINKAGE)
        unit_variances = np.append(np.zeros(len(endmembers)), 1.0)
        unscaled = cls(matrix, endmembers @ matrix, unit_variances)
        residuals, _ = unscaled.compute_residuals(simulated_spectra, fractions)
        variances = _regress_squared_norms(
            compute_row_norms(residuals) ** 2, _build_variance_terms(fractions)
        )
        return replace(unscaled, variances=variances)

    def compute_residuals(self, spectra: AnyArray, fractions: AnyArray) -> tuple[Matrix, Vector]:
        """Return the residuals (pixel, direction) from the nearest mixtures, and their brightness (pixel,).

        Residuals are scaled by the norm expected at `fractions`, so a typical one has a norm of about 1.
        """
        residuals = (spectra @ self.matrix.astype(spectra.dtype)).astype(float)
        weights = solve_nnls(residuals, self.endmembers)
        residuals -= weights @ self.endmembers
        residuals /= np.sqrt(_build_variance_terms(fractions) @ self.variances)[:, None]
        return residuals, weights.sum(1)

    def compute_pairwise_distances(self, spectra: Matrix) -> Matrix:
        """Return the distance between each pair of `spectra`, in standard deviations of a pixel."""
        whitened = spectra @ self.matrix
        return compute_row_norms(whitened[:, None] - whitened)


def find_shared_residual_direction(residuals: Matrix) -> Vector:
    """Return the unit vector around which the largest `residuals` cluster, as a missing material's do.

    The residuals are normalized before they are averaged, so that no single outlier dominates.
    """
    norms = compute_row_norms(residuals)
    cluster_size = max(3, int(SHARED_RESIDUAL_PROPORTION * len(residuals)))
    unit_residuals = residuals / (norms[:, None] + 1e-12)
    candidates = unit_residuals[np.argsort(norms)[-cluster_size:]]
    similarities = np.square(np.square(np.maximum(candidates @ candidates.T, 0)))
    direction = candidates[np.argmax(similarities.sum(1))]
    for _ in range(REWEIGHTING_ITERATION_COUNT):
        direction = unit_residuals[np.argsort(residuals @ direction)[-cluster_size:]].sum(0)
        direction /= np.linalg.norm(direction) + 1e-12
    return np.asarray(direction)
