"""Linear algebra of NMF's normal likelihood: products with the data, and precision matrices."""

import math
from functools import cache

import numpy as np
from scipy.linalg import helmert

from bayesunmix.core.subspace import fit_principal_subspace
from bayesunmix.core.types import Matrix, Vector
from bayesunmix.inference.steps.model_access import ModelValues

MAX_SUBSPACE_PIXELS = 500  # in the sample to which the principal subspace is fitted


class FactoredSpectra:
    """The `spectra` (pixel, band) as `rank` principal components plus a residual.

    The residual is small, so its products lose little accuracy in float32.
    """

    def __init__(self, spectra: Matrix, rank: int) -> None:
        stride = math.ceil(len(spectra) / MAX_SUBSPACE_PIXELS)
        self.basis = fit_principal_subspace(spectra[::stride], rank, 1.0).basis
        self.scores = spectra @ self.basis
        reconstruction = self.scores @ self.basis.T
        self.residual_scale = float(np.abs(self.scores).mean()) + 1e-300
        self.residuals = ((spectra - reconstruction) / self.residual_scale).astype(np.float32)
        reconstruction += self.residual_scale * self.residuals.astype(float)
        self.band_sum_of_squares = np.einsum("ij,ij->j", reconstruction, reconstruction)

    def compute_projections(self, rows: Matrix) -> Matrix:
        """Return the inner products (pixel, row) of the spectra with `rows` (row, band)."""
        residual_products = self.residuals @ (self.residual_scale * rows.T).astype(np.float32)
        return np.asarray(self.scores @ (rows @ self.basis).T + residual_products)

    def compute_weighted_sums(self, weights: Matrix) -> Matrix:
        """Return the sums (band, column) of the spectra, weighted by `weights` (pixel, column)."""
        residual_sums = (weights.T.astype(np.float32) @ self.residuals).astype(float)
        return np.asarray(self.basis @ (self.scores.T @ weights) + self.residual_scale * residual_sums.T)


def compute_baseline_precision(values: ModelValues) -> tuple[Matrix, Matrix]:
    """Return the baseline basis (term, band) over the noise variance, and its coefficients' precision.

    The precision (term, term) is that of one pixel's coefficients, given its weights.
    """
    weighted_basis = values["baseline_shapes"] / values["noise_variance"]
    precision = weighted_basis @ values["baseline_shapes"].T + np.diag(1 / values["baseline_variance"])
    return weighted_basis, precision


def apply_noise_precision(rows: Matrix, values: ModelValues) -> Matrix:
    """Multiply `rows` (row, band) by the precision matrix of the noise, with the baseline integrated out."""
    weighted_rows = rows / values["noise_variance"]
    if "baseline_shapes" in values:
        weighted_basis, baseline_precision = compute_baseline_precision(values)
        weighted_rows -= rows @ weighted_basis.T @ np.linalg.solve(baseline_precision, weighted_basis)
    return np.asarray(weighted_rows)


def compute_brightness_precision(values: ModelValues) -> float:
    """Return the prior precision of the log brightness. The value 0 means that the brightness is fixed."""
    return 1 / float(values.get("brightness_variance", np.inf))


@cache
def _get_sum_zero_basis(size: int) -> Matrix:
    return np.asarray(helmert(size))


def compute_principal_axes(precision: Matrix, brightness_precision: float) -> tuple[Vector, Matrix]:
    """Return the eigenvalues and eigenvectors (axis, endmember) of the posterior precision of the weights.

    `precision` is that of the likelihood. If `brightness_precision` is 0 the weights sum to 1, and the
    axes span only the directions that preserve that sum.
    """
    class_count = len(precision)
    basis = np.eye(class_count) if brightness_precision else _get_sum_zero_basis(class_count)
    eigenvalues, eigenvectors = np.linalg.eigh(basis @ (precision + brightness_precision) @ basis.T)
    return eigenvalues, eigenvectors.T @ basis
