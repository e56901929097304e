"""Each pixel's approximate posterior mass in the bins of the independence proposal."""

import math
from typing import NamedTuple

import numpy as np

from bayesunmix.core.types import Float32Array, FloatArray, IndexArray, Matrix, Vector
from bayesunmix.inference.fca.gibbs.partition import SimplexPartition, get_simplex_partition
from bayesunmix.inference.fca.kernels.density import FCALikelihood, unpack_subclasses
from bayesunmix.inference.fca.kernels.independence_proposal import (
    ProposalTable,
    allocate_proposal_table,
    fill_proposal_table,
)
from bayesunmix.inference.fca.kernels.support_prior import SupportPrior
from bayesunmix.inference.parallel import run_parallel
from bayesunmix.inference.simd.blocks import LANE_COUNT, LaneArray

BLOCKS_PER_CHUNK = 4  # the masses of one chunk fit in the processor's cache
MIN_RELATIVE_LOG_MASS = -30  # below the pixel's largest, so that every bin can be proposed


class _BinDistributions(NamedTuple):
    """The distributions of the classes followed by those of the subclasses, and their use in each bin."""

    means: Matrix  # (distribution, component)
    covariances: FloatArray  # (distribution, component, component)
    indices: IndexArray  # (bin, class): the distribution that the class has in the bin
    log_weights: Vector  # (bin,): the log prior probability of the bin's subclass


def _collect_bin_distributions(likelihood: FCALikelihood, partition: SimplexPartition) -> _BinDistributions:
    """Return the distribution of each class in each bin. The leading class has that of the subclass."""
    class_count, component_count = likelihood.mean.shape
    bin_count = len(partition.leading_class)
    means = likelihood.mean.astype(float)
    covariances = likelihood.covariance[:, :, :class_count].transpose(2, 0, 1).astype(float)
    indices = np.tile(np.arange(class_count), (bin_count, 1))
    log_weights = likelihood.subclasses.log_weight
    if log_weights.size == 0:
        return _BinDistributions(means, covariances, indices, np.zeros(bin_count))

    subclass_rows = partition.leading_class * log_weights.shape[1] + partition.bins.subclass.astype(int)
    indices[np.arange(bin_count), partition.leading_class] = class_count + subclass_rows
    subclass_means, subclass_covariances = unpack_subclasses(likelihood.subclasses, component_count)
    return _BinDistributions(
        means=np.r_[means, subclass_means],
        covariances=np.r_[covariances, subclass_covariances],
        indices=indices,
        log_weights=log_weights.ravel()[subclass_rows].astype(float),
    )


def _compute_bin_moments(
    likelihood: FCALikelihood, partition: SimplexPartition, distributions: _BinDistributions
) -> tuple[Matrix, FloatArray]:
    """Return the mean (bin, component) and scale matrix of the scores, for fractions uniform in each bin."""
    class_means = distributions.means[distributions.indices]  # (bin, class, component)
    mean_squares = partition.mean**2 + np.diagonal(partition.covariance, axis1=1, axis2=2)
    covariance_weights = np.zeros((len(class_means), len(distributions.means)))
    np.put_along_axis(covariance_weights, distributions.indices, mean_squares, 1)
    amount_covariances = likelihood.brightness_variance * partition.mean[:, :, None] * partition.mean[:, None]
    # The fractions vary within a bin. The exponent cancels the tempering of this term.
    amount_covariances += likelihood.tempering_exponent * partition.covariance
    scale_matrices = (
        np.tensordot(covariance_weights, distributions.covariances, 1)
        + class_means.mT @ amount_covariances @ class_means
    )
    discrepancy = likelihood.covariance[:, :, -1]
    scale_matrices += likelihood.noise_variance * np.eye(len(discrepancy)) + discrepancy
    return np.einsum("pk,pkd->pd", partition.mean, class_means), scale_matrices


def _compute_quadratic_forms(
    likelihood: FCALikelihood, prior: SupportPrior
) -> tuple[Float32Array, Float32Array]:
    """Return the coefficients (product, bin) of each bin's distance, and its log mass (bin,) at distance 0.

    The distance is the squared Mahalanobis distance over the degrees of freedom. It is linear in the
    pairwise products of (y, 1), where y is a pixel's scores less the average of the class means.
    """
    partition = get_simplex_partition(likelihood)
    distributions = _collect_bin_distributions(likelihood, partition)
    bin_means, scale_matrices = _compute_bin_moments(likelihood, partition, distributions)
    component_count = bin_means.shape[1]

    offsets = likelihood.mean.mean(0) - bin_means
    identities = np.broadcast_to(np.eye(component_count), scale_matrices.shape)
    residual_maps = np.concatenate([identities, offsets[:, :, None]], axis=2)  # from (y, 1) to the residual
    forms = residual_maps.mT @ np.linalg.solve(scale_matrices, residual_maps)
    rows, columns = np.triu_indices(component_count + 1)
    coefficients = forms[:, rows, columns] * np.where(rows == columns, 1, 2)

    is_present = partition.mean > 0
    log_masses = (
        prior.by_size[is_present.sum(1) - 1] + is_present @ prior.by_class + distributions.log_weights
    )
    log_determinants = np.linalg.slogdet(scale_matrices).logabsdet
    log_masses += np.log(partition.volume) - likelihood.tempering_exponent / 2 * log_determinants
    return (
        np.ascontiguousarray(coefficients.T / likelihood.degrees_of_freedom, np.float32),
        log_masses.astype(np.float32),
    )


def build_bin_mass_table(
    likelihood: FCALikelihood, prior: SupportPrior, score_lanes: LaneArray, threads: int
) -> ProposalTable:
    """Return the proposal table of the pixels with `score_lanes` (block, component, lane).

    The distances from a chunk of pixels to all bins are computed as one matrix product.
    """
    block_count, component_count, _ = score_lanes.shape
    coefficients, log_masses = _compute_quadratic_forms(likelihood, prior)
    rows, columns = np.triu_indices(component_count + 1)
    centre = likelihood.mean.mean(0)[:, None]
    exponent = -likelihood.tempering_exponent * (likelihood.degrees_of_freedom + component_count) / 2
    table = allocate_proposal_table(block_count * LANE_COUNT, len(log_masses))

    def fill_blocks(start: int, stop: int) -> None:
        # Chunks are aligned to fixed indices, so that BLAS rounding does not depend on the thread count.
        first_block = math.ceil(start / BLOCKS_PER_CHUNK) * BLOCKS_PER_CHUNK
        for block in range(first_block, stop, BLOCKS_PER_CHUNK):
            centred_scores = np.hstack(list(score_lanes[block : block + BLOCKS_PER_CHUNK])) - centre
            augmented_scores = np.vstack([centred_scores, np.ones_like(centred_scores[:1])])
            # One buffer (pixel, bin) holds the distances, then the log masses, then the masses.
            masses = (augmented_scores[rows] * augmented_scores[columns]).T @ coefficients
            np.log1p(np.abs(masses, out=masses), out=masses)
            masses *= exponent
            masses += log_masses
            masses -= masses.max(1, keepdims=True)
            np.exp(np.maximum(masses, MIN_RELATIVE_LOG_MASS, out=masses), out=masses)
            fill_proposal_table(masses, table, block * LANE_COUNT)

    run_parallel(threads, block_count, fill_blocks)
    return table
