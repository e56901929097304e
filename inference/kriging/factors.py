"""Linear combinations of the latent coordinates that are kriged independently.

Maximum-autocorrelation factors are uncorrelated both at lag zero and between neighbouring sites. They
are determined by the data, so they do not depend on the order of the parts or on the latent basis.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayesunmix.core.types import BoolArray, FloatArray, Matrix, Vector
from bayesunmix.inference.kriging.sites import Sites

AUTOCORRELATION_NEIGHBOUR_COUNT = 4
MIN_RELATIVE_VARIANCE = 1e-12  # of the largest principal variance
MIN_ABSOLUTE_VARIANCE = 1e-24


@dataclass(frozen=True)
class LatentFactors:
    """The affine map ``latent = centre + scores @ loadings``."""

    centre: Vector  # (latent,)
    loadings: Matrix  # (factor, latent)
    varying_mask: BoolArray  # (factor,); False where parts have a fixed ratio, or outnumber the samples

    @property
    def weights(self) -> Matrix:
        """The inverse (latent, factor) of `loadings`."""
        return np.asarray(np.linalg.inv(self.loadings))

    def compute_scores(self, latent: FloatArray) -> FloatArray:
        """Return the factor scores (..., factor) of `latent` (..., latent)."""
        return np.asarray((latent - self.centre) @ self.weights)


def compute_principal_factors(latent: FloatArray, standardize: bool = True) -> LatentFactors:
    """Return the principal components of `latent` (sample, imputation, latent), by decreasing variance.

    With `standardize` their scores have unit variance. Otherwise the map is a rotation.
    """
    centre = latent.mean((0, 1))
    centred = (latent - centre).reshape(-1, len(centre))
    variances, eigenvectors = np.linalg.eigh(centred.T @ centred / len(centred))
    if standardize:
        min_variance = max(MIN_RELATIVE_VARIANCE * variances[-1], MIN_ABSOLUTE_VARIANCE)
        scales = np.maximum(variances, min_variance) ** 0.5
        varying_mask = variances > min_variance
    else:
        scales = np.ones(len(centre))
        varying_mask = np.ones(len(centre), bool)
    factors = LatentFactors(centre, (eigenvectors * scales).T[::-1], varying_mask[::-1])
    return _normalize_signs(factors, latent)


def compute_autocorrelation_factors(latent: FloatArray, sites: Sites) -> LatentFactors:
    """Return unit-variance factors of `latent` (sample, imputation, latent), most autocorrelated first."""
    principal_factors = compute_principal_factors(latent)
    varying_mask = principal_factors.varying_mask
    site_means = sites.average_samples(principal_factors.compute_scores(latent))[..., varying_mask]
    _, neighbour_indices = sites.find_neighbours(AUTOCORRELATION_NEIGHBOUR_COUNT)
    difference_scatter = np.zeros((varying_mask.sum(), varying_mask.sum()))
    for indices in neighbour_indices.T:
        differences = site_means - site_means[indices]
        difference_scatter += np.tensordot(differences, differences, ((0, 1), (0, 1)))
    loadings = principal_factors.loadings.copy()
    loadings[varying_mask] = np.linalg.eigh(difference_scatter).eigenvectors.T @ loadings[varying_mask]
    return _normalize_signs(replace(principal_factors, loadings=loadings), latent)


def _normalize_signs(factors: LatentFactors, latent: FloatArray) -> LatentFactors:
    """Set each eigenvector's arbitrary sign from the data, so that draws do not depend on the basis."""
    projection = np.random.default_rng(0).standard_normal(len(latent))
    signs = np.where(projection @ factors.compute_scores(latent[:, 0]) < 0, -1, 1)
    return replace(factors, loadings=signs[:, None] * factors.loadings)
