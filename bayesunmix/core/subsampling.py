"""Selection of pixels that keeps rare materials in a subsample."""

import math

import numpy as np
from numpy.typing import NDArray

from bayesunmix.core.types import Float32Array, FloatArray, IndexArray

# Summing adjacent bands into bins is cheap, reduces noise, and gives every chunk the same features.
MAX_BIN_COUNT = 32
MAX_CLUSTER_COUNT = 128
PIXELS_PER_CLUSTER = 6  # enough to distinguish a material from an outlier
# Relative to the median norm. Darker pixels are not scaled to unit norm, which would amplify their noise.
NORM_OFFSET = 0.25


def compute_brightness_normalization_weights(norms: NDArray[np.floating]) -> FloatArray:
    """Return factors that scale `norms` to about 1, so that dark and bright materials have equal weight."""
    return np.asarray((1 + NORM_OFFSET) / (norms + NORM_OFFSET * np.median(norms) + 1e-30), float)


def _compute_shape_features(spectra: NDArray[np.floating]) -> Float32Array:
    """Return binned, brightness-normalized spectra (bin, pixel)."""
    band_count = spectra.shape[1]
    bin_indices = np.arange(band_count) * min(MAX_BIN_COUNT, band_count) // band_count
    binning_matrix = (bin_indices == np.arange(bin_indices[-1] + 1)[:, None]).astype(spectra.dtype)
    binned = binning_matrix @ spectra.T
    binned /= np.abs(binned).max() or 1.0
    weights = compute_brightness_normalization_weights(np.linalg.norm(binned, axis=0))
    return np.asarray(binned * weights, np.float32)


def select_farthest_points(spectra: NDArray[np.floating], count: int) -> IndexArray:
    """Return `count` sorted row indices that cover all clusters of the finite `spectra` (pixel, band).

    Farthest-point traversal (Gonzalez 1985) chooses the cluster centres, and each contributes its nearest
    neighbours. Cluster sizes have no effect, so a second selection from the selections of several chunks
    can replace one from all pixels. The rows are not a uniform sample, and should only supplement one.
    """
    if count <= 0:
        return np.arange(0)
    if count >= len(spectra):
        return np.arange(len(spectra))
    features = _compute_shape_features(spectra)
    features -= features.mean(1, keepdims=True)
    squared_norms = np.einsum("bp,bp->p", features, features)
    min_distances = np.full_like(squared_norms, np.inf)  # squared, to the nearest centre
    labels = np.zeros(len(squared_norms), np.intp)
    for cluster in range(min(math.ceil(count / PIXELS_PER_CLUSTER), MAX_CLUSTER_COUNT)):
        centre = squared_norms.argmax() if cluster == 0 else min_distances.argmax()
        distances = squared_norms - 2 * features[:, centre] @ features + squared_norms[centre]
        labels[distances < min_distances] = cluster
        np.minimum(min_distances, distances, out=min_distances)
    order = np.lexsort((min_distances, labels))
    ranks_in_cluster = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    return np.sort(order[np.argsort(ranks_in_cluster, kind="stable")[:count]])
