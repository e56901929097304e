"""Scores of abundance draws and of estimated spectra against reference values."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from bayesunmix.core.types import FloatArray, IndexArray, Vector

# Fractions are rounded to this step before ranking, so that methods without exact zeros can cover a true 0.
FRACTION_RESOLUTION = 0.01


def _compute_coverage(draws: FloatArray, truth: NDArray[np.floating], level: float) -> FloatArray:
    """Return the probability (pixel, endmember) that the rank of `truth` is in the central `level`."""
    tail_probability = (1 - level) / 2
    rounded_draws = np.rint(draws / FRACTION_RESOLUTION)
    rounded_truth = np.rint(truth / FRACTION_RESOLUTION)
    # With ties broken at random, the normalized rank is uniform between these bounds.
    min_rank = np.sum(rounded_draws < rounded_truth, axis=0) / (len(draws) + 1)
    max_rank = 1 - np.sum(rounded_draws > rounded_truth, axis=0) / (len(draws) + 1)
    overlap = np.minimum(max_rank, 1 - tail_probability) - np.maximum(min_rank, tail_probability)
    return np.asarray(np.maximum(overlap, 0) / (max_rank - min_rank))


def _compute_crps(sorted_draws: FloatArray, truth: NDArray[np.floating]) -> FloatArray:
    """Return the unbiased estimate (pixel, endmember) of the CRPS, E|X - truth| - E|X - X'| / 2."""
    draw_count = len(sorted_draws)
    ranks = np.arange(1, draw_count)
    pair_counts = ranks * (draw_count - ranks)  # pairs of draws that span each gap between order statistics
    distance_sums = np.tensordot(pair_counts, np.diff(sorted_draws, axis=0), 1)
    half_mean_distance = distance_sums / (draw_count * (draw_count - 1))
    return np.asarray(np.abs(sorted_draws - truth).mean(0) - half_mean_distance)


def score(draws: NDArray[np.floating], truth: NDArray[np.floating], level: float = 0.9) -> dict[str, float]:
    """Compute the coverage, RMSE and CRPS of abundance draws.

    Coverage is the probability that the rank of the true fraction among the draws, with ties broken at
    random, lies in the central `level`. Fractions are rounded to 0.01 before they are ranked.

    Parameters
    ----------
    draws : ndarray of shape (sample, pixel, endmember)
        Posterior draws of the fractions.
    truth : ndarray of shape (pixel, endmember)
        True fractions.
    level : float, default 0.9
        Nominal probability of the central interval.

    Returns
    -------
    dict of str to float
        `coverage` over all fractions; `worst`, the lowest coverage of any class; `present`, the coverage
        of the nonzero true fractions; `rmse` of the posterior mean; and the mean `crps`.
    """
    sorted_draws = np.sort(draws, axis=0).astype(float)
    coverage = _compute_coverage(sorted_draws, truth, level)
    return {
        "coverage": float(coverage.mean()),
        "worst": float(coverage.mean(0).min()),
        "present": float(coverage[truth > 0].mean()),
        "rmse": float(np.sqrt(np.mean((sorted_draws.mean(0) - truth) ** 2))),
        "crps": float(np.mean(_compute_crps(sorted_draws, truth))),
    }


def match_spectra(found: NDArray[np.floating], reference: NDArray[np.floating]) -> tuple[IndexArray, Vector]:
    """Assign estimated spectra to reference spectra so that the sum of the spectral angles is minimal.

    Parameters
    ----------
    found : ndarray of shape (endmember, band)
        Estimated spectra.
    reference : ndarray of shape (endmember, band)
        Reference spectra on the same bands.

    Returns
    -------
    order : ndarray of shape (endmember,)
        Indices such that `found[order]` corresponds to `reference` row by row.
    angles : ndarray of shape (endmember,)
        Spectral angle of each matched pair, in degrees.
    """
    unit_reference = reference / np.linalg.norm(reference, axis=1, keepdims=True)
    unit_estimates = found / np.linalg.norm(found, axis=1, keepdims=True)
    angles = np.degrees(np.arccos(np.clip(unit_reference @ unit_estimates.T, -1, 1)))
    reference_indices, order = linear_sum_assignment(angles)
    return order, angles[reference_indices, order]
