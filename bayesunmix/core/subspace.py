"""Principal subspaces of spectra, with dimensionless scores."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh

from bayesunmix.core.strips import PIXELS_PER_CHUNK
from bayesunmix.core.types import FloatArray, Matrix, Vector


@dataclass(frozen=True)
class Subspace:
    """A linear subspace of the spectra. Scores are coordinates in `basis`, divided by `scale`."""

    basis: Matrix  # (band, component), orthonormal
    scale: float  # the root mean square of a band, in the cube's units

    @property
    def discarded_count(self) -> int:
        """The dimension of the orthogonal complement."""
        return self.basis.shape[0] - self.basis.shape[1]

    def project_spectra(self, spectra: NDArray[np.floating]) -> Matrix:
        """Return the scores (pixel, component) of `spectra` (pixel, band)."""
        chunk_scores = [
            spectra[start : start + PIXELS_PER_CHUNK] @ self.basis
            for start in range(0, len(spectra), PIXELS_PER_CHUNK)
        ]
        return np.concatenate(chunk_scores) / self.scale

    def reconstruct_spectra(self, scores: FloatArray) -> FloatArray:
        """Return the spectra (..., band) that have these `scores` (..., component)."""
        return np.asarray(self.scale * scores @ self.basis.T)

    def compute_squared_residuals(self, spectra: NDArray[np.floating]) -> Vector:
        """Return each spectrum's squared distance from the subspace, in units of `scale` squared."""
        residuals = spectra - self.reconstruct_spectra(self.project_spectra(spectra))
        return np.asarray(np.sum(residuals**2, axis=1) / self.scale**2)


def fit_principal_subspace(spectra: Matrix, component_count: int, scale: float) -> Subspace:
    """Return the subspace of the leading uncentred principal components of `spectra` (spectrum, band).

    The smaller of the two Gram matrices is decomposed.
    """
    spectra = spectra / scale
    spectrum_count, band_count = spectra.shape
    component_count = min(component_count, band_count)
    if spectrum_count < component_count:
        right_vectors = np.linalg.svd(spectra, full_matrices=False).Vh.T
        padding = np.eye(band_count, component_count - spectrum_count)
        basis = np.linalg.qr(np.c_[right_vectors, padding]).Q
    elif spectrum_count < band_count:
        index_range = spectrum_count - component_count, spectrum_count - 1
        _, left_vectors = eigh(spectra @ spectra.T, subset_by_index=index_range)
        basis = np.linalg.qr(spectra.T @ left_vectors[:, ::-1]).Q
    else:
        index_range = band_count - component_count, band_count - 1
        _, right_vectors = eigh(spectra.T @ spectra, subset_by_index=index_range)
        basis = right_vectors[:, ::-1]
    # LAPACK's signs are arbitrary, so the largest entry of each component is made positive.
    signs = np.sign(basis[np.abs(basis).argmax(0), np.arange(component_count)])
    return Subspace(np.ascontiguousarray(basis * signs), scale)
