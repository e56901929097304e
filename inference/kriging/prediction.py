"""The latent posterior at targets, by ordinary kriging from all sites or from the nearest ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas
from scipy.spatial import KDTree

from bayesunmix.core.progress import ProgressCallback
from bayesunmix.core.types import FloatArray, IndexArray, Matrix, Vector
from bayesunmix.inference.kriging.covariance import SpatialCovariance
from bayesunmix.inference.kriging.error_model import ERROR_NEIGHBOUR_COUNT, compute_neighbour_weights
from bayesunmix.inference.kriging.fit import KrigingFit
from bayesunmix.inference.kriging.sites import Sites
from bayesunmix.inference.kriging.vecchia import (
    bisect_points,
    build_vecchia_blocks,
    partition_points,
    sample_prior_field,
)

MAX_EXACT_SITE_COUNT = 2500
MAX_EXACT_MULTIPLICATION_COUNT = 1e12
MIN_NEIGHBOUR_COUNT = 40  # nearest sites that each target is conditioned on
MAX_TILE_SITE_COUNT = 400
MAX_TILE_TARGET_COUNT = 2048
# Random sites that all tiles share, so that they agree on the mean and the long-range structure.
SHARED_SITE_COUNT = 48
COVARIANCES_PER_CHUNK = 2**17
MIN_CHUNK_POINT_COUNT = 128

# The Vecchia blocks of joint draws. A prior draw has no nugget, so an omitted near neighbour would cause a
# visible discontinuity. These blocks therefore have fewer response sites and more conditioning sites.
MAX_EXACT_DRAW_POINT_COUNT = 1500
MAX_DRAW_RESPONSE_COUNT = 24
MAX_DRAW_CONDITIONING_COUNT = 128


class KrigingTile(NamedTuple):
    """Targets that are conditioned on the same sites."""

    target_indices: IndexArray
    site_indices: IndexArray


def is_exact_kriging_affordable(fit: KrigingFit, target_count: int) -> bool:
    """Return whether conditioning every target on all sites is within the limits on cost."""
    site_count = len(fit.sites)
    if site_count <= MAX_TILE_SITE_COUNT:
        return True
    multiplication_count = site_count**2 * target_count * len(fit.covariances)
    return site_count <= MAX_EXACT_SITE_COUNT and multiplication_count <= MAX_EXACT_MULTIPLICATION_COUNT


def _iterate_local_tiles(fit: KrigingFit, targets: Matrix) -> Iterator[KrigingTile]:
    """Bisect `targets` until each tile needs at most `MAX_TILE_SITE_COUNT` sites."""
    tree = KDTree(fit.sites.coordinates @ fit.search_stretch)
    stretched_targets = targets @ fit.search_stretch
    shared_site_indices = np.random.default_rng(0).permutation(tree.n)[:SHARED_SITE_COUNT]
    for target_indices in partition_points(stretched_targets, np.arange(len(targets)), MAX_TILE_TARGET_COUNT):
        coordinates = stretched_targets[target_indices]
        _, neighbour_indices = tree.query(coordinates, min(MIN_NEIGHBOUR_COUNT, tree.n))
        pending_subsets = [np.arange(len(target_indices))]
        while pending_subsets:
            subset = pending_subsets.pop()
            site_indices = np.union1d(neighbour_indices[subset], shared_site_indices)
            if len(site_indices) > MAX_TILE_SITE_COUNT:
                pending_subsets += bisect_points(coordinates, subset)
            else:
                yield KrigingTile(target_indices[subset], site_indices)


def _krige_tiles(
    covariance: SpatialCovariance,
    sites: Sites,
    site_values: Matrix,
    targets: Matrix,
    tiles: list[KrigingTile],
) -> Iterator[tuple[IndexArray, Matrix, Vector]]:
    """Krige each column of `site_values` (site, column), one chunk of targets at a time.

    Yields the chunk's target indices, means (target, column) and field variances (target,).
    """
    for tile in tiles:
        coordinates = sites.coordinates[tile.site_indices]
        chunk_size = max(COVARIANCES_PER_CHUNK // len(coordinates), MIN_CHUNK_POINT_COUNT)
        site_covariance = np.vstack(
            [
                covariance.compute_matrix(coordinates[start : start + chunk_size], coordinates)
                for start in range(0, len(coordinates), chunk_size)
            ]
        )
        whitener = covariance.compute_whitener(site_covariance, sites.sample_counts[tile.site_indices])
        whitened_ones = whitener.sum(1)
        whitened_values = whitener @ site_values[tile.site_indices]
        mean_precision = whitened_ones @ whitened_ones
        column_means = whitened_ones @ whitened_values / mean_precision
        residuals = whitened_values - np.outer(whitened_ones, column_means)
        for start in range(0, len(tile.target_indices), chunk_size):
            target_indices = tile.target_indices[start : start + chunk_size]
            cross_covariance = covariance.compute_matrix(targets[target_indices], coordinates).T
            whitened_cross = blas.dtrmm(1, whitener, cross_covariance, lower=1, overwrite_b=1)
            explained_variances = np.einsum("st,st->t", whitened_cross, whitened_cross)
            mean_error_variances = (1 - whitened_ones @ whitened_cross) ** 2 / mean_precision
            variances = covariance.sill - explained_variances + mean_error_variances
            yield target_indices, column_means + whitened_cross.T @ residuals, np.maximum(variances, 0)


def _compute_sd_multipliers(fit: KrigingFit, targets: Matrix) -> Matrix:
    """Return `fit.sd_inflation` times the error models' local SD ratios, as (target, factor)."""
    multipliers = np.full((len(targets), len(fit.error_models)), fit.sd_inflation)
    if all(model.mean_squared_errors is None for model in fit.error_models):
        return multipliers
    for start in range(0, len(targets), MAX_TILE_TARGET_COUNT):
        chunk = slice(start, start + MAX_TILE_TARGET_COUNT)
        distances, neighbour_indices = fit.sites.tree.query(targets[chunk], ERROR_NEIGHBOUR_COUNT)
        weights = compute_neighbour_weights(distances)
        ratios = [model.compute_variance_ratio(weights, neighbour_indices) for model in fit.error_models]
        multipliers[chunk] *= np.sqrt(ratios).T
    return multipliers


@dataclass(frozen=True)
class KrigingPrediction:
    """The posterior of the factors: independent, and ``mean + sd * transform_scores(z)`` for normal z."""

    fit: KrigingFit
    targets: Matrix  # (target, axis)
    tiles: list[KrigingTile]
    includes_nugget: bool  # True for a new sample, False for the field
    mean: Matrix  # (target, factor)
    sd: Matrix  # (target, factor)
    stationary_sd: Matrix  # (target, factor), before inflation and the local variance correction

    def transform_scores(self, normal_scores: FloatArray) -> FloatArray:
        """Map standard normal values (..., factor) to each factor's distribution of errors.

        That distribution is estimated from samples, nugget included, so the field stays Gaussian.
        """
        if not self.includes_nugget:
            return normal_scores
        errors = [
            model.transform_scores(normal_scores[..., factor_index])
            for factor_index, model in enumerate(self.fit.error_models)
        ]
        return np.stack(errors, -1)

    def sample_latent(self, rng: np.random.Generator, draw_count: int) -> FloatArray:
        """Return joint draws (draw, target, latent) of the latent coordinates."""
        stationary_draws = self._sample_stationary_factors(rng, draw_count)
        divisors = np.where(self.stationary_sd > 0, self.stationary_sd, np.inf)
        normal_scores = (stationary_draws - self.mean) / divisors
        factor_draws = self.mean + self.sd * self.transform_scores(normal_scores)
        return np.asarray(self.fit.factors.centre + factor_draws @ self.fit.factors.loadings)

    def _sample_stationary_factors(self, rng: np.random.Generator, draw_count: int) -> FloatArray:
        """Return draws (draw, target, factor) by Matheron's rule: prior draws plus their kriged residuals."""
        sites = self.fit.sites
        unique_coordinates, point_indices = np.unique(
            np.vstack([sites.coordinates, self.targets]), axis=0, return_inverse=True
        )
        blocks = build_vecchia_blocks(
            unique_coordinates @ self.fit.search_stretch,
            first_level_size=MAX_EXACT_DRAW_POINT_COUNT,
            max_response_count=MAX_DRAW_RESPONSE_COUNT,
            max_conditioning_count=MAX_DRAW_CONDITIONING_COUNT,
        )
        imputation_indices = np.arange(draw_count) % self.fit.scores.shape[1]
        draws = np.empty((draw_count, *self.mean.shape))
        for factor_index, covariance in enumerate(self.fit.covariances):
            prior = sample_prior_field(rng, covariance, unique_coordinates, blocks, draw_count)[point_indices]
            noise = rng.standard_normal(prior.shape) * covariance.nugget**0.5
            site_prior, target_prior = np.split(prior, [len(sites)])
            site_noise, target_noise = np.split(noise, [len(sites)])
            if self.includes_nugget:
                target_prior = target_prior + target_noise
            draws[..., factor_index] = target_prior.T
            site_means = self.fit.compute_site_means(factor_index)[:, imputation_indices]
            residuals = site_means - site_prior - site_noise / np.sqrt(sites.sample_counts)[:, None]
            chunks = _krige_tiles(covariance, sites, residuals, self.targets, self.tiles)
            for target_indices, kriged_residuals, _ in chunks:
                draws[:, target_indices, factor_index] += kriged_residuals.T
        return draws


def predict_factors(
    fit: KrigingFit, targets: Matrix, includes_nugget: bool, exact: bool, on_progress: ProgressCallback
) -> KrigingPrediction:
    """Krige each factor at `targets` (target, axis), from all sites if `exact`, else from the nearest."""
    if exact or len(targets) == 0:
        tiles = [KrigingTile(np.arange(len(targets)), np.arange(len(fit.sites)))]
    else:
        tiles = list(_iterate_local_tiles(fit, targets))
    mean = np.empty((len(targets), len(fit.covariances)))
    stationary_sd = np.empty_like(mean)
    for factor_index, covariance in enumerate(fit.covariances):
        noise_variance = covariance.nugget if includes_nugget else 0.0
        chunks = _krige_tiles(covariance, fit.sites, fit.compute_site_means(factor_index), targets, tiles)
        for target_indices, imputation_means, field_variances in chunks:
            mean[target_indices, factor_index] = imputation_means.mean(1)
            variances = field_variances + imputation_means.var(1) + noise_variance
            stationary_sd[target_indices, factor_index] = np.sqrt(variances)
            on_progress(len(target_indices) / mean.size)
    return KrigingPrediction(
        fit=fit,
        targets=targets,
        tiles=tiles,
        includes_nugget=includes_nugget,
        mean=mean,
        sd=stationary_sd * _compute_sd_multipliers(fit, targets),
        stationary_sd=stationary_sd,
    )
