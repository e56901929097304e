"""Detection of pixels that no mixture of the materials explains."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.stats import median_abs_deviation

from bayesunmix.core.strips import PIXELS_PER_CHUNK
from bayesunmix.core.types import AnyArray, Float32Array, Vector
from bayesunmix.diagnostics.predictive import PosteriorPredictiveSample
from bayesunmix.diagnostics.whitening import (
    ResidualWhitener,
    compute_row_norms,
    find_shared_residual_direction,
)

THRESHOLD_QUANTILE = 0.99  # of the simulated pixels
MIN_SCORE_THRESHOLD = 2.0  # if the simulated scores hardly vary, their quantile is too strict a threshold
MAX_ROBUST_Z_SCORE = 4.0


def _estimate_inlier_range(values: Vector) -> tuple[float, float]:
    """Return the median of `values`, and `MAX_ROBUST_Z_SCORE` times their robust standard deviation."""
    return float(np.median(values)), MAX_ROBUST_Z_SCORE * float(median_abs_deviation(values, scale="normal"))


def _compute_shared_threshold(sample: PosteriorPredictiveSample, direction: Vector) -> float:
    """Return the largest projection onto `direction` that is expected of inliers or simulated pixels."""
    centre, half_width = _estimate_inlier_range(sample.residuals @ direction)
    replicate = sample.simulated_residuals[0]
    simulated_projections = replicate @ find_shared_residual_direction(replicate)
    return float(max(centre + half_width, np.quantile(simulated_projections, THRESHOLD_QUANTILE)))


@dataclass(frozen=True)
class OutlierRule:
    """Outlier thresholds, estimated from a sample of the pixels and then applied to all of them."""

    whitener: ResidualWhitener
    score_threshold: float  # on the norm of the whitened residual
    shared_direction: Vector  # (direction,): of the residual that pixels share
    shared_threshold: float  # on the projection onto `shared_direction`; infinite if it is not tested
    absorbed_direction: Vector | None  # (band,): of a missing material that a class has absorbed
    absorbed_range: tuple[float, float]  # centre and half-width of the inliers along `absorbed_direction`
    min_rms: float  # of the fitted mixture; a nearly black pixel has a small residual whatever it contains

    @classmethod
    def from_sample(
        cls,
        sample: PosteriorPredictiveSample,
        *,
        has_shared_residual: bool,
        absorbed_direction: Vector | None,
        min_rms: float,
    ) -> Self:
        """Estimate the thresholds from `sample`.

        If a model check has detected a missing material, pixels are also tested along its direction, which
        is far more sensitive than the norm: that of the shared residual, or `absorbed_direction`.
        """
        simulated_scores = compute_row_norms(sample.simulated_residuals)
        shared_direction = find_shared_residual_direction(sample.residuals)
        shared_threshold = np.inf
        if has_shared_residual:
            shared_threshold = _compute_shared_threshold(sample, shared_direction)
        absorbed_range = (0.0, np.inf)
        if absorbed_direction is not None:
            absorbed_range = _estimate_inlier_range(sample.spectra @ absorbed_direction)
        return cls(
            whitener=sample.whitener,
            score_threshold=max(
                float(np.quantile(simulated_scores, THRESHOLD_QUANTILE)), MIN_SCORE_THRESHOLD
            ),
            shared_direction=shared_direction,
            shared_threshold=shared_threshold,
            absorbed_direction=absorbed_direction,
            absorbed_range=absorbed_range,
            min_rms=min_rms,
        )

    def compute_maps(
        self, spectra: AnyArray, fractions: AnyArray, fitted_rms: AnyArray
    ) -> dict[str, Float32Array]:
        """Return `outlier_score`, the norm of each pixel's whitened residual, and the flag `outlier`.

        `fitted_rms` (pixel,) is the root mean square of each pixel's mixture at its least-squares brightness.
        """
        scores, flags = np.empty((2, len(spectra)), np.float32)
        for start in range(0, len(spectra), PIXELS_PER_CHUNK):
            rows = slice(start, start + PIXELS_PER_CHUNK)
            residuals, _ = self.whitener.compute_residuals(spectra[rows], fractions[rows])
            scores[rows] = compute_row_norms(residuals)
            has_shared_residual = residuals @ self.shared_direction > self.shared_threshold
            flags[rows] = (scores[rows] > self.score_threshold) | has_shared_residual
        flags[fitted_rms < self.min_rms] = 1
        if self.absorbed_direction is not None:
            centre, half_width = self.absorbed_range
            projections = spectra @ self.absorbed_direction.astype(spectra.dtype)
            flags[np.abs(projections - centre) > half_width] = 1
        return {"outlier_score": scores, "outlier": flags}
