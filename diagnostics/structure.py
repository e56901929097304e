"""Statistics of the pixels that need no simulation from the model.

A model that estimates its classes from the pixels reproduces them, so predictive checks alone have low power.
"""

import numpy as np

from bayesunmix.core.least_squares import solve_nnls
from bayesunmix.core.types import AnyArray, Matrix, Vector
from bayesunmix.diagnostics.scoring import FRACTION_RESOLUTION
from bayesunmix.diagnostics.whitening import compute_row_norms

MIN_NOISE_TEST_PIXEL_COUNT = 30
MAX_NOISE_TO_SIGNAL_RATIO = 0.25  # above it, a uniform scene does not count as a measurement of one mixture
MAX_EXTRA_ENDMEMBER_COUNT = 3
# Ratios between singular values.
MIN_GAP_RATIO = 3.0
MIN_GAP_RATIO_AT_NOISE_FLOOR = 1.5
MAX_NOISE_FLOOR_RATIO = 1.1
MIN_RELATIVE_SINGULAR_VALUE = 0.003  # of the RMS pixel norm; a weaker direction does not affect the fractions
MIN_BOUNDARY_PIXEL_COUNT = 4
MAX_BOUNDARY_PIXEL_COUNT = 200


def _compute_gram_matrix(rows: AnyArray) -> AnyArray:
    """Return the smaller of the two Gram matrices of `rows`, which have the same nonzero eigenvalues."""
    return rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows


def _compute_singular_values(rows: AnyArray) -> Vector:
    """Return the singular values in descending order, divided by the square root of the row count."""
    return np.sqrt(np.maximum(np.linalg.eigvalsh(_compute_gram_matrix(rows))[::-1], 0) / len(rows))


def _compute_rms_norm(spectra: AnyArray) -> float:
    return float(np.sqrt(np.mean(compute_row_norms(spectra) ** 2)))


def _has_correlated_bands(standardized_spectra: Matrix) -> bool:
    """Return whether the mean squared correlation between bands exceeds that of independent bands."""
    pixel_count, band_count = standardized_spectra.shape
    off_diagonal_sum = np.sum(_compute_gram_matrix(standardized_spectra) ** 2) / pixel_count**2 - band_count
    pair_count = band_count * (band_count - 1)
    # The sample correlation of independent bands has a mean square of 1 / (pixel_count - 1).
    return bool((pixel_count - 1) * off_diagonal_sum / pair_count > 1.2 + 6 / np.sqrt(pair_count))


def is_noise(spectra: Matrix, known_spectra: list[Matrix]) -> bool:
    """Return whether `spectra` (pixel, band) differ only by noise that is independent between bands.

    Weak noise around one mixture of the classes in `known_spectra` is a valid scene, and gives False.
    """
    mean = spectra.mean(0)
    sd = spectra.std(0)
    if len(spectra) < MIN_NOISE_TEST_PIXEL_COUNT or not sd.all():
        return False
    if _has_correlated_bands((spectra - mean) / sd):
        return False
    if not known_spectra:
        return True
    class_means = np.array([members.mean(0) for members in known_spectra])
    residual_norm = compute_row_norms(mean - solve_nnls(mean[None], class_means)[0] @ class_means)
    noise_norm = compute_row_norms(sd)
    is_mixture = residual_norm <= 3 * noise_norm / np.sqrt(len(spectra))
    return bool(not is_mixture or noise_norm > MAX_NOISE_TO_SIGNAL_RATIO * compute_row_norms(mean))


def count_extra_endmembers(
    spectra: AnyArray, class_count: int, max_count: int = MAX_EXTRA_ENDMEMBER_COUNT
) -> int:
    """Return how many singular values after the first `class_count` precede a gap, up to `max_count`.

    Within-class variation decays gradually. An extra endmember is followed by a large gap, or by a moderate
    gap and then the flat noise floor.
    """
    values = _compute_singular_values(spectra)[class_count:] / _compute_rms_norm(spectra) + 1e-7
    for extra_count in range(min(max_count, len(values) // 2 - 2), 0, -1):
        before_gap = values[extra_count - 1]
        after_gap = values[extra_count]
        is_noise_floor = after_gap < MAX_NOISE_FLOOR_RATIO * values[extra_count + 2]
        min_ratio = MIN_GAP_RATIO_AT_NOISE_FLOOR if is_noise_floor else MIN_GAP_RATIO
        if before_gap > MIN_RELATIVE_SINGULAR_VALUE and before_gap > after_gap * min_ratio:
            return extra_count
    return 0


def find_unexplained_component(spectra: Matrix, endmembers: Matrix) -> tuple[float, Vector]:
    """Return the first principal component of `spectra` orthogonal to the span of `endmembers`.

    The first value is its RMS amplitude in excess of noise, relative to the RMS pixel norm. The second is
    its direction (band,).
    """
    pixel_count, band_count = spectra.shape
    basis = np.linalg.qr(endmembers.T)[0]
    residuals = spectra - spectra @ basis @ basis.T
    eigenvalues, eigenvectors = np.linalg.eigh(_compute_gram_matrix(residuals))
    direction = eigenvectors[:, -1] @ residuals if pixel_count < band_count else eigenvectors[:, -1]
    rank, larger_dimension = sorted((pixel_count, band_count - basis.shape[1]))
    if rank == 0:
        return 0.0, direction
    # The upper edge of the Marchenko-Pastur distribution.
    noise_edge = np.median(eigenvalues[-rank:]) * (1 + np.sqrt(rank / larger_dimension)) ** 2
    amplitude = np.sqrt(max(eigenvalues[-1] - noise_edge, 0) / pixel_count) / _compute_rms_norm(spectra)
    return float(amplitude), direction / (compute_row_norms(direction) + 1e-300)


def compute_boundary_mass_p_value(fractions: AnyArray, class_count: int) -> float:
    """Test whether one class's `fractions` (pixel,) cluster at a nonzero minimum, and return the p-value.

    The null hypothesis is that the mixtures are uniform on the simplex. Conditional on the next larger value,
    the m - 1 values between it and the minimum are then uniform, so they all lie in a proportion r of that
    range with probability r^(m - 1). A Bonferroni correction accounts for testing every m.
    """
    smallest = np.sort(fractions.astype(float))[: min(len(fractions) // 2, MAX_BOUNDARY_PIXEL_COUNT) + 1]
    if len(smallest) <= MIN_BOUNDARY_PIXEL_COUNT:
        return 1.0
    if smallest[MIN_BOUNDARY_PIXEL_COUNT - 1] < FRACTION_RESOLUTION:
        return 1.0
    cdf_values = 1 - (1 - smallest) ** (class_count - 1)  # uniform under the null hypothesis
    offsets = cdf_values - cdf_values[0] + 1e-9
    cluster_sizes = np.arange(MIN_BOUNDARY_PIXEL_COUNT, len(smallest))
    p_values = (offsets[cluster_sizes - 1] / offsets[cluster_sizes]) ** (cluster_sizes - 1)
    return float(min(len(cluster_sizes) * np.min(p_values), 1))
