"""Approximate joint diagonalization of several covariance matrices."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from bayesunmix.core.subspace import Subspace
from bayesunmix.core.types import FloatArray, Matrix, Vector


@dataclass(frozen=True)
class JointDiagonalization:
    """Coordinates of a subspace in which several covariance matrices are nearly diagonal."""

    subspace: Subspace
    axes: Matrix  # (component, axis): unit vectors, not necessarily orthogonal

    def project_spectra(self, spectra: NDArray[np.floating]) -> Matrix:
        """Return the scores (pixel, axis) of `spectra` (pixel, band)."""
        return self.subspace.project_spectra(spectra) @ self.axes

    def reconstruct_spectra(self, scores: FloatArray) -> FloatArray:
        """Return the spectra (..., band) that have these `scores` (..., axis)."""
        return self.subspace.reconstruct_spectra(scores @ np.linalg.inv(self.axes))

    def project_variances(self, covariances: FloatArray) -> FloatArray:
        """Return the variances (..., axis) of `covariances` (..., component, component) along the axes."""
        return np.asarray(np.sum(covariances @ self.axes * self.axes, axis=-2))


def diagonalize_jointly(covariances: FloatArray) -> Matrix:
    """Return axes (component, axis) that nearly diagonalize `covariances` (matrix, component, component).

    The criterion is that of Pham (2001): the Gaussian log likelihood that is lost by ignoring correlations.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(covariances.mean(0))
    whitener = (eigenvectors / np.sqrt(eigenvalues)).T
    whitened_covariances = whitener @ covariances @ whitener.T

    def compute_loss_and_gradient(parameters: Vector) -> tuple[float, Vector]:
        transform = parameters.reshape(whitener.shape)
        products = transform @ whitened_covariances
        variances = np.sum(products * transform, axis=2, keepdims=True)
        loss = np.log(variances).mean(0).sum() / 2 - np.linalg.slogdet(transform).logabsdet
        gradient = (products / variances).mean(0) - np.linalg.inv(transform).T
        return loss, gradient.ravel()

    initial_parameters = np.eye(len(eigenvalues)).ravel()
    solution = minimize(
        compute_loss_and_gradient, initial_parameters, method="L-BFGS-B", jac=True, options={"maxiter": 200}
    )
    transform = solution.x.reshape(whitener.shape) @ whitener
    return np.asarray(transform.T / np.linalg.norm(transform, axis=1))
