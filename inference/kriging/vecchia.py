"""Block Vecchia approximation: each group of sites is conditioned on its nearest preceding sites.

Sites are ordered at random, and grouped into levels of increasing size. The first level is therefore a
coarse cover of the region, which represents the long-range correlation.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from bayesunmix.core.types import IndexArray, Matrix, Vector
from bayesunmix.inference.kriging.covariance import SpatialCovariance

FIRST_LEVEL_SIZE = 160  # sites
LEVEL_GROWTH_FACTOR = 4
MAX_RESPONSE_COUNT = 64  # sites whose conditional density one block defines
MAX_CONDITIONING_COUNT = 64
CANDIDATE_NEIGHBOUR_COUNT = 24  # per response site; the conditioning sites are chosen from these
MAX_LIKELIHOOD_BLOCK_COUNT = 80  # sufficient to estimate the few covariance parameters


class VecchiaBlock(NamedTuple):
    """One factor of the approximate density: that of the response sites given the conditioning sites."""

    site_indices: IndexArray  # the conditioning sites, then the response sites
    conditioning_count: int

    @property
    def conditioning_indices(self) -> IndexArray:
        return self.site_indices[: self.conditioning_count]

    @property
    def response_indices(self) -> IndexArray:
        return self.site_indices[self.conditioning_count :]


def bisect_points(coordinates: Matrix, indices: IndexArray) -> list[IndexArray]:
    """Split `indices` at the median of the axis along which their `coordinates` have the largest range."""
    subset = coordinates[indices]
    longest_axis = np.ptp(subset, axis=0).argmax()
    return np.array_split(indices[np.argsort(subset[:, longest_axis], kind="stable")], 2)


def partition_points(coordinates: Matrix, indices: IndexArray, max_size: int) -> Iterator[IndexArray]:
    """Yield spatially compact subsets of `indices`, of at most `max_size` points, by recursive bisection."""
    if len(indices) <= max_size:
        yield indices
    else:
        for half in bisect_points(coordinates, indices):
            yield from partition_points(coordinates, half, max_size)


def build_vecchia_blocks(
    coordinates: Matrix,
    first_level_size: int = FIRST_LEVEL_SIZE,
    max_response_count: int = MAX_RESPONSE_COUNT,
    max_conditioning_count: int = MAX_CONDITIONING_COUNT,
) -> list[VecchiaBlock]:
    """Return blocks in which each site is a response exactly once. They depend only on `coordinates`."""
    site_order = np.random.default_rng(0).permutation(len(coordinates))
    blocks = [VecchiaBlock(site_order[:first_level_size], conditioning_count=0)]
    is_assigned = np.zeros(len(coordinates), bool)
    is_assigned[site_order[:first_level_size]] = True
    level_start = first_level_size
    while level_start < len(coordinates):
        searched_indices = site_order[: LEVEL_GROWTH_FACTOR * level_start]
        tree = KDTree(coordinates[searched_indices])
        level_indices = searched_indices[level_start:]
        for response_indices in partition_points(coordinates, level_indices, max_response_count):
            _, neighbours = tree.query(coordinates[response_indices], CANDIDATE_NEIGHBOUR_COUNT)
            # Ordered by rank: the nearest neighbour of every response site, then the second nearest.
            candidates = searched_indices[neighbours.T.ravel()]
            preceding_indices, ranks = np.unique(candidates[is_assigned[candidates]], return_index=True)
            conditioning_indices = preceding_indices[np.argsort(ranks)[:max_conditioning_count]]
            site_indices = np.concatenate([conditioning_indices, response_indices])
            blocks.append(VecchiaBlock(site_indices, len(conditioning_indices)))
            is_assigned[response_indices] = True
        level_start = len(searched_indices)
    return blocks


def subsample_blocks(blocks: list[VecchiaBlock]) -> list[VecchiaBlock]:
    """Return at most `MAX_LIKELIHOOD_BLOCK_COUNT` blocks: the coarsest, and a regular subset of the others.

    Any subset of the blocks defines a valid composite likelihood.
    """
    coarse_blocks = blocks[: MAX_LIKELIHOOD_BLOCK_COUNT // 4]
    fine_blocks = blocks[len(coarse_blocks) :]
    stride = 1 + len(fine_blocks) // (MAX_LIKELIHOOD_BLOCK_COUNT - len(coarse_blocks))
    return coarse_blocks + fine_blocks[::stride]


def _compute_whitening_rows(
    covariance: SpatialCovariance, coordinates: Matrix, sample_counts: Vector, block: VecchiaBlock
) -> Matrix:
    """Return the matrix (response site, block site) that maps values to independent innovations."""
    block_coordinates = coordinates[block.site_indices]
    field_covariance = covariance.compute_matrix(block_coordinates, block_coordinates)
    whitener = covariance.compute_whitener(field_covariance, sample_counts[block.site_indices])
    return whitener[block.conditioning_count :]


def compute_precision_root(
    covariance: SpatialCovariance, coordinates: Matrix, sample_counts: Vector, blocks: list[VecchiaBlock]
) -> sparse.csr_array:
    """Return R (innovation, site) such that ``R.T @ R`` is the precision of the site means.

    The sparsity pattern depends only on `blocks`.
    """
    values = []
    column_indices = []
    row_lengths = [0]
    for block in blocks:
        response_count = len(block.response_indices)
        values.append(_compute_whitening_rows(covariance, coordinates, sample_counts, block).ravel())
        column_indices.append(np.tile(block.site_indices.astype(np.int32), response_count))
        row_lengths += [len(block.site_indices)] * response_count
    return sparse.csr_array(
        (np.concatenate(values), np.concatenate(column_indices), np.cumsum(row_lengths)),
        shape=(len(coordinates), len(coordinates)),
    )


def sample_prior_field(
    rng: np.random.Generator,
    covariance: SpatialCovariance,
    coordinates: Matrix,
    blocks: list[VecchiaBlock],
    draw_count: int,
) -> Matrix:
    """Return draws (site, draw) of the zero-mean field, without the nugget."""
    values = rng.standard_normal((len(coordinates), draw_count))
    infinite_counts = np.full(len(coordinates), np.inf)  # the nugget is divided by the sample count
    for block in blocks:
        rows = _compute_whitening_rows(covariance, coordinates, infinite_counts, block)
        conditioning_matrix, response_matrix = np.hsplit(rows, [block.conditioning_count])
        conditioning_term = conditioning_matrix @ values[block.conditioning_indices]
        innovations = values[block.response_indices]
        values[block.response_indices] = np.linalg.solve(response_matrix, innovations - conditioning_term)
    return values
