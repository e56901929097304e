"""Superpixels, each with its own mean and Mahalanobis metric.

A segment with mean c, metric M of determinant 1 and centroid r has the energy

    sum over its pixels of (f - c)' M (f - c) + variance_floor tr(M) + spatial_weight |x - r|^2

for features f at coordinates x. The variance floor acts as a small noise in every feature, which keeps
segments regular in uniform regions. For fixed pixels the energy is minimal if c is their mean and
M = |U|^(1/d) U^-1, where U is their scatter matrix including the floor. No pixel is reassigned if that
would disconnect a segment.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bayesunmix.core.subspace import fit_principal_subspace
from bayesunmix.core.superpixel_kernels import (
    UNASSIGNED,
    Labels,
    accumulate_moments,
    find_adjacent_pairs,
    fit_segments,
    label_grid_components,
    merge_segments,
    refine_borders,
)
from bayesunmix.core.types import BoolArray, FloatArray, Matrix, Vector

DEFAULT_COMPONENT_COUNT = 5  # a segment of a few dozen pixels cannot determine a much larger metric
DEFAULT_COMPACTNESS = 1.0
DEFAULT_ITERATION_COUNT = 6
PCA_SAMPLE_SIZE = 2000  # pixels
# Initial segments per requested segment. Merging them gives large segments in uniform regions.
OVERSEGMENTATION_FACTOR = 4
MIN_GRID_SPACING = 3  # pixels
# By metric, relative to a feature's variance within the initial segments. A very large floor gives M = I.
VARIANCE_FLOORS = {"mahalanobis": 0.3, "euclidean": 1e6}


@dataclass(frozen=True)
class Segmentation:
    """Segments and the parameters of their energy, in the units of the features."""

    labels: Labels  # (y, x): from 0, with -1 where there is no data
    means: Matrix  # (segment, feature)
    metrics: FloatArray  # (segment, feature, feature)
    variance_floor: float
    spatial_weight: float
    energies: Vector  # the total after merging, and after each later iteration


def compute_principal_scores(
    spectra: NDArray[np.floating], component_count: int = DEFAULT_COMPONENT_COUNT
) -> Matrix:
    """Return the leading principal scores (pixel, component), or the bands if there are no more of them."""
    if spectra.shape[1] <= component_count:
        return spectra.astype(float)
    sample_size = min(len(spectra), PCA_SAMPLE_SIZE)
    sample = np.random.default_rng(0).choice(spectra, sample_size, replace=False).astype(float)
    scale = float(np.abs(sample).max()) or 1.0
    return fit_principal_subspace(sample - sample.mean(0), component_count, scale).project_spectra(spectra)


def _initialize_labels(padded_mask: BoolArray, segment_count: int) -> tuple[Labels, int]:
    """Return the flat labels of a grid with at least `segment_count` segments, and their number."""
    pixel_count = np.count_nonzero(padded_mask)
    spacing = max(np.sqrt(pixel_count / (OVERSEGMENTATION_FACTOR * segment_count)), MIN_GRID_SPACING)
    while True:
        labels = np.where(padded_mask.ravel(), np.int32(UNASSIGNED), np.int32(-1))
        initial_count = label_grid_components(labels, padded_mask.shape[1], spacing)
        if initial_count >= min(segment_count, pixel_count):
            return labels, initial_count
        spacing = max(0.8 * spacing, 1.0)


def _estimate_within_segment_variance(centred_features: Matrix, labels: Labels) -> float:
    """Return the pooled variance of a feature within segments, bounded away from 0."""
    sizes = np.bincount(labels)
    total_scatter = np.einsum("ij,ij->", centred_features, centred_features)
    between_scatter = sum(np.sum(np.bincount(labels, column) ** 2 / sizes) for column in centred_features.T)
    return max(total_scatter - between_scatter, 1e-4 * total_scatter) / centred_features.size or 1.0


def segment_image(
    features: Matrix,
    valid_mask: BoolArray,
    segment_count: int,
    compactness: float = DEFAULT_COMPACTNESS,
    iteration_count: int = DEFAULT_ITERATION_COUNT,
    metric: str = "mahalanobis",
) -> Segmentation:
    """Partition the pixels of `valid_mask` (y, x) into `segment_count` connected segments.

    `features` (pixel, feature) has one row per valid pixel. There are more segments only if `valid_mask`
    has more connected components than `segment_count`.
    """
    padded_mask = np.pad(valid_mask, 1)
    width = padded_mask.shape[1]
    valid_indices = np.flatnonzero(padded_mask)
    labels, initial_count = _initialize_labels(padded_mask, segment_count)

    # The variance within the initial segments is the unit of the variance floor and of the spatial weight.
    feature_mean = features.mean(0)
    centred_features = features - feature_mean
    variance = _estimate_within_segment_variance(centred_features, labels[valid_indices])
    variance_floor = VARIANCE_FLOORS[metric]
    spatial_weight = compactness**2 * segment_count / len(valid_indices)
    points = np.ones((len(labels), features.shape[1] + 3))
    points[valid_indices, 1:-2] = centred_features / np.sqrt(variance)
    points[:, -2:] = np.sqrt(spatial_weight) * np.indices(padded_mask.shape).reshape(2, -1).T

    moments = accumulate_moments(points, labels, initial_count)
    refine_borders(points, labels, width, moments, variance_floor, iteration_count // 2)
    adjacent_pairs = np.unique(find_adjacent_pairs(labels, width, initial_count))
    roots = merge_segments(moments, adjacent_pairs, variance_floor, segment_count)
    unique_roots, merged_labels = np.unique(roots, return_inverse=True)
    labels[valid_indices] = merged_labels[labels[valid_indices]]
    moments = moments[unique_roots]
    energies = refine_borders(points, labels, width, moments, variance_floor, iteration_count)
    means, whiteners, _, _ = fit_segments(moments, variance_floor)
    return Segmentation(
        labels=labels.reshape(padded_mask.shape)[1:-1, 1:-1],
        means=feature_mean + np.sqrt(variance) * means[:, 1:-2],
        metrics=whiteners.mT @ whiteners,
        variance_floor=variance_floor * variance,
        spatial_weight=spatial_weight * variance,
        energies=energies * variance,
    )
