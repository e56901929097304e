"""The distinct coordinates of point samples. Replicates at one site differ only by the nugget."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from bayesunmix.core.types import FloatArray, IndexArray, Matrix


class Sites:
    """The unique rows of `sample_coordinates` (sample, axis), and the mapping from samples to them.

    Attributes
    ----------
    coordinates : ndarray of shape (site, axis)
    site_indices : ndarray of shape (sample,)
        The site of each sample.
    sample_counts : ndarray of shape (site,)
        The number of samples at each site, as floats.
    """

    def __init__(self, sample_coordinates: Matrix) -> None:
        self.coordinates, self.site_indices, sample_counts = np.unique(
            sample_coordinates, axis=0, return_inverse=True, return_counts=True
        )
        self.sample_counts = sample_counts.astype(float)
        weights = 1 / self.sample_counts[self.site_indices]
        sample_indices = np.arange(len(sample_coordinates))
        self._averaging_matrix = sparse.csr_array((weights, (self.site_indices, sample_indices)))

    def __len__(self) -> int:
        return len(self.coordinates)

    def average_samples(self, values: FloatArray) -> FloatArray:
        """Return the means (site, ...) of `values` (sample, ...) over each site's samples."""
        means = self._averaging_matrix @ values.reshape(len(values), -1)
        return np.asarray(means).reshape(-1, *values.shape[1:])

    @cached_property
    def tree(self) -> KDTree:
        """The spatial index of `coordinates`."""
        return KDTree(self.coordinates)

    def find_neighbours(self, neighbour_count: int) -> tuple[Matrix, IndexArray]:
        """Return the distances and indices (site, neighbour) of the nearest other sites.

        If there is only one site, it is returned as its own neighbour.
        """
        max_rank = min(neighbour_count + 1, len(self))  # rank 1 is the site itself
        ranks = list(range(2, max_rank + 1)) if len(self) > 1 else [1]
        distances, indices = self.tree.query(self.coordinates, ranks)
        return distances, indices

    @cached_property
    def spacing(self) -> float:
        """The median distance to the nearest other site, or 1 if there is only one site."""
        distances, _ = self.find_neighbours(1)
        return float(np.median(distances)) or 1.0

    @property
    def radius(self) -> float:
        """The root mean square distance from the centroid, or 1 if there is only one site."""
        return float(self.coordinates.var(0).sum() ** 0.5) or 1.0

    @property
    def far_distance(self) -> float:
        """The default distance from the nearest site beyond which a target is flagged as far.

        If the sites are uniformly random, fewer than 1 in 10,000 interior points exceed it.
        """
        distances, _ = self.find_neighbours(4)
        return 1.25 * float(np.quantile(distances[:, -1], 0.95))
