"""Correlation between the errors of spectrally similar pixels, induced in their joint draws.

The model draws each pixel's endmember spectra independently, so errors would cancel in a sum over pixels.
In real scenes, similar pixels consist of the same materials and have similar errors, and all pixels depend
on one library. Each pixel's draws are therefore reordered to follow a Gaussian random field over the spectra.
"""

from dataclasses import dataclass

import numpy as np

from bayesunmix.core.types import Float32Array, FloatArray, IndexArray, Matrix
from bayesunmix.inference.corrections.rank_correlation import induce_rank_correlation

MIN_BASE_CORRELATION = 0.05  # from the model error that remains with any library
MAX_BASE_CORRELATION = 0.9
LENGTH_SCALE = 0.9  # of the random field, in the coordinates of `SimilarityEmbedding`
FOURIER_FEATURE_COUNT = 24  # random frequencies that approximate the field's Gaussian kernel


@dataclass(frozen=True)
class SimilarityEmbedding:
    """A linear map under which pixels of the same materials are within about 1, and others about 3 apart."""

    projection: Matrix  # (component, coordinate)
    variability_proportion: float  # of the fractions' error variance, due to class variability and not noise


def compute_base_correlation(library: list[Matrix], shared_residual: float) -> float:
    """Return the random field's correlation between dissimilar pixels.

    It increases as `library` has fewer spectra per class, and with the scene's `shared_residual`.
    """
    mean_inverse_size = np.mean([1 / len(class_spectra) for class_spectra in library])
    correlation = MIN_BASE_CORRELATION + 0.8 * mean_inverse_size + shared_residual
    # Only two directions of a pixel's draws follow the field, which dilutes its effect on many classes.
    dilution_factor = max((len(library) - 1) / 3, 1) ** 2
    return float(min(correlation * dilution_factor, MAX_BASE_CORRELATION))


def compute_similarity_embedding(
    class_means: Matrix, class_covariances: FloatArray, error_covariance: Matrix, brightness_variance: float
) -> SimilarityEmbedding:
    """Return the embedding for classes with `class_means` (class, component) and `class_covariances`.

    `error_covariance` (component, component) is the covariance that does not depend on the fractions.
    """
    centre = class_means.mean(0)
    variability_covariance = class_covariances.mean(0) / 2  # that of an equal mixture of two classes
    brightness_covariance = brightness_variance * np.outer(centre, centre)
    precision = np.linalg.inv(variability_covariance + error_covariance + brightness_covariance)

    # The projection gives the conditional mean of a pixel's standardised class deviations.
    eigenvalues, eigenvectors = np.linalg.eigh(variability_covariance)
    projection = precision @ eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))
    projected_variance = np.trace(projection.T @ variability_covariance @ projection)

    # The generalised least-squares estimator of the fractions propagates each covariance to their error.
    contrasts = class_means - centre
    estimator = np.linalg.pinv(contrasts @ precision @ contrasts.T, 1e-8) @ contrasts @ precision
    variability_error = np.trace(estimator @ variability_covariance @ estimator.T)
    noise_error = np.trace(estimator @ (error_covariance + brightness_covariance) @ estimator.T)
    return SimilarityEmbedding(
        projection=projection / np.sqrt(projected_variance + 1e-12),
        variability_proportion=float(variability_error / (variability_error + noise_error + 1e-300)),
    )


def _draw_factor_loadings(
    rng: np.random.Generator, scores: Matrix, projection: Matrix, base_correlation: float
) -> Float32Array:
    """Return loadings (pixel, factor): one constant factor, then random Fourier features of `scores`."""
    frequencies = projection @ rng.standard_normal((len(projection), FOURIER_FEATURE_COUNT)) / LENGTH_SCALE
    phases = (frequencies.T @ scores.T).astype(np.float32)
    loadings = np.empty((1 + 2 * FOURIER_FEATURE_COUNT, len(scores)), np.float32)
    loadings[0] = base_correlation**0.5
    np.cos(phases, out=loadings[1 : 1 + FOURIER_FEATURE_COUNT])
    np.sin(phases, out=loadings[1 + FOURIER_FEATURE_COUNT :])
    loadings[1:] *= np.float32(((1 - base_correlation) / FOURIER_FEATURE_COUNT) ** 0.5)
    return loadings.T


def correlate_similar_pixels(
    rng: np.random.Generator,
    draws: Float32Array,
    scores: Matrix,
    embedding: SimilarityEmbedding,
    *,
    tempering_exponent: float,
    base_correlation: float,
    group_indices: IndexArray,
) -> None:
    """Reorder `draws` (sample, pixel, class) in place, so that pixels with similar `scores` are correlated.

    `group_indices` (sample,) gives the library or model of each draw. Draws are permuted within their
    group only, which preserves the error that all pixels share under that library or model.
    """
    # The error variance that tempering adds counts as shared, and not as noise.
    shared_proportion = 1 - tempering_exponent * (1 - embedding.variability_proportion)
    loadings = _draw_factor_loadings(rng, scores, embedding.projection, base_correlation)
    for group_index in np.unique(group_indices):
        sample_indices = np.flatnonzero(group_indices == group_index)
        induce_rank_correlation(rng, draws, loadings, shared_proportion, sample_indices)
