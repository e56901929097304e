"""The restricted likelihood of a spatial covariance and its gradient, in Vecchia's approximation."""

from dataclasses import dataclass

import numpy as np

from bayesunmix.core.types import FloatArray, Matrix, Vector
from bayesunmix.inference.kriging.covariance import Correlation, SpatialCovariance
from bayesunmix.inference.kriging.sites import Sites
from bayesunmix.inference.kriging.vecchia import VecchiaBlock


@dataclass(frozen=True)
class SiteObservations:
    """Columns of values that share one covariance. Each column has an unknown constant mean."""

    coordinates: Matrix  # (site, axis)
    sample_counts: Vector  # (site,)
    site_means: Matrix  # (site, column)
    within_site_scatter: float  # sum of squared deviations from the site means, averaged over columns
    blocks: list[VecchiaBlock]

    @classmethod
    def from_samples(cls, sites: Sites, values: FloatArray, blocks: list[VecchiaBlock]) -> SiteObservations:
        """Reduce `values` (sample, ...) to sufficient statistics. Trailing axes become the columns."""
        columns = values.reshape(len(values), -1)
        site_means = sites.average_samples(columns)
        scatter = np.square(columns - site_means[sites.site_indices]).mean(1).sum()
        return cls(sites.coordinates, sites.sample_counts, site_means, scatter, blocks)


@dataclass(frozen=True)
class _FactorizedBlock:
    """The covariance of one block's sites, and the data whitened by it."""

    conditioning_count: int
    relative_coordinates: Matrix  # (site, axis), from the block's first site
    sample_counts: Vector  # (site,)
    distances: Matrix  # (site, site)
    structures: list[Correlation]
    whitener: Matrix  # (site, site), lower triangular
    whitened_ones: Vector  # (site,)
    whitened_means: Matrix  # (site, column)


def _factorize_block(
    covariance: SpatialCovariance, observations: SiteObservations, block: VecchiaBlock
) -> _FactorizedBlock:
    coordinates = observations.coordinates[block.site_indices]
    sample_counts = observations.sample_counts[block.site_indices]
    distances = covariance.compute_distances(coordinates, coordinates)
    structures = covariance.evaluate_structures(distances)
    whitener = covariance.compute_whitener(covariance.sum_structures(structures), sample_counts)
    return _FactorizedBlock(
        conditioning_count=block.conditioning_count,
        relative_coordinates=coordinates - coordinates[0],
        sample_counts=sample_counts,
        distances=distances,
        structures=structures,
        whitener=whitener,
        whitened_ones=whitener.sum(1),
        whitened_means=whitener @ observations.site_means[block.site_indices],
    )


def _compute_matrix_gradient(block: _FactorizedBlock, residuals: Matrix, mean_precision: float) -> Matrix:
    """Return the gradient of the block's deviance with respect to its covariance matrix (site, site).

    The conditional deviance is that of all the block's sites minus that of its conditioning sites.
    """
    split = block.conditioning_count
    columns = np.column_stack([residuals, block.whitened_ones / mean_precision**0.5])
    response_rows = block.whitener[split:]
    joint_term = block.whitener.T @ columns
    conditioning_term = block.whitener[:split].T @ columns[:split]
    signed_rows = np.vstack([response_rows, -joint_term.T, conditioning_term.T])
    return signed_rows.T @ np.vstack([response_rows, joint_term.T, conditioning_term.T])


def compute_deviance(
    covariance: SpatialCovariance, observations: SiteObservations
) -> tuple[float, Vector, Matrix]:
    """Return -2 log restricted likelihood per column, up to a constant, and two gradients.

    The first gradient is with respect to the logarithms of the variances, the length scales and the
    nugget. The second is with respect to the stretch (axis, axis).
    """
    blocks = [_factorize_block(covariance, observations, block) for block in observations.blocks]
    column_count = observations.site_means.shape[1]

    # The log determinant, and the generalised least-squares estimate of each column's mean.
    deviance = 0.0
    mean_precision = 0.0
    weighted_sums = np.zeros(column_count)
    for block in blocks:
        responses = slice(block.conditioning_count, None)
        mean_precision += float(block.whitened_ones[responses] @ block.whitened_ones[responses])
        weighted_sums += block.whitened_ones[responses] @ block.whitened_means[responses]
        deviance -= 2 * np.log(block.whitener.diagonal()[responses]).sum()
    column_means = weighted_sums / mean_precision

    variance_gradient = np.zeros(len(covariance.kernels))
    log_length_gradient = np.zeros(len(covariance.kernels))
    nugget_gradient = 0.0
    stretch_gradient = np.zeros_like(covariance.stretch)
    for block in blocks:
        residuals = (block.whitened_means - np.outer(block.whitened_ones, column_means)) / column_count**0.5
        deviance += np.square(residuals[block.conditioning_count :]).sum()
        matrix_gradient = _compute_matrix_gradient(block, residuals, mean_precision)
        nugget_gradient += float(matrix_gradient.diagonal() @ (1 / block.sample_counts))
        pair_weights = np.zeros_like(block.distances)
        for index, structure in enumerate(block.structures):
            scale = covariance.variances[index] / covariance.length_scales[index]
            negative_distance_gradient = matrix_gradient * structure.negative_derivative * scale
            variance_gradient[index] += np.vdot(matrix_gradient, structure.value)
            log_length_gradient[index] += np.vdot(negative_distance_gradient, block.distances)
            pair_weights += negative_distance_gradient
        np.divide(pair_weights, block.distances, out=pair_weights, where=block.distances > 0)
        coordinates = block.relative_coordinates
        laplacian_product = pair_weights.sum(1)[:, None] * coordinates - pair_weights @ coordinates
        stretch_gradient -= 2 * coordinates.T @ laplacian_product

    log_nugget_gradient = nugget_gradient * covariance.nugget
    replicate_count = observations.sample_counts.sum() - len(observations.sample_counts)
    if replicate_count and covariance.nugget:
        scaled_scatter = observations.within_site_scatter / covariance.nugget
        deviance += replicate_count * np.log(covariance.nugget) + scaled_scatter
        log_nugget_gradient += replicate_count - scaled_scatter
    log_gradient = np.r_[variance_gradient * covariance.variances, log_length_gradient, log_nugget_gradient]
    return deviance + np.log(mean_precision), log_gradient, stretch_gradient @ covariance.stretch
