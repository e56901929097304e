"""The posterior predictive check: observed pixels against replicates that the fitted model simulates."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesunmix.core.types import AnyArray, IndexArray, Matrix, Vector
from bayesunmix.diagnostics.whitening import (
    SHARED_RESIDUAL_PROPORTION,
    ResidualWhitener,
    compute_row_norms,
    find_shared_residual_direction,
)
from bayesunmix.result.fit import PilotRun

MAX_CHECKED_PIXEL_COUNT = 1000
MIN_PIXEL_BUDGET = 200  # applies even if MAX_SIMULATED_VALUE_COUNT is then exceeded
MAX_SIMULATED_VALUE_COUNT = 10**7  # lowers the pixel budget if there are many bands
MIN_REPLICATE_COUNT = 3  # a scene below the pixel budget gets proportionally more
MAX_SCORED_REPLICATE_COUNT = 100
RELATIVE_NOISE_FLOOR = 1e-3  # of the contrast between the endmembers; smaller residuals are negligible
# The test statistics, each with a lower bound on its reference value, which is 0 if pixels can fit exactly.
STATISTIC_FLOORS = {"residual_norm": 0.1, "shared_residual": 0.1, "brightness_deviation": 0.005}


def _compute_statistics(residuals: Matrix, brightness: Vector) -> dict[str, float]:
    """Return the test statistics of whitened `residuals` (pixel, direction) and `brightness` (pixel,)."""
    projections = residuals @ find_shared_residual_direction(residuals)
    return {
        "residual_norm": float(np.median(compute_row_norms(residuals))),
        "shared_residual": float(np.quantile(projections, 1 - SHARED_RESIDUAL_PROPORTION / 2)),
        "brightness_deviation": float(np.median(np.abs(brightness - 1))),
    }


def compute_scaled_residuals(spectra: AnyArray, mixtures: AnyArray) -> AnyArray:
    """Return `spectra` (..., band) minus `mixtures`, each scaled by its least-squares brightness."""
    squared_norms = compute_row_norms(mixtures) ** 2 + 1e-300
    brightness = np.maximum(np.sum(spectra * mixtures, axis=-1), 0) / squared_norms
    return np.asarray(spectra - brightness[..., None] * mixtures)


def _resample_fractions(rng: np.random.Generator, draws: AnyArray, replicate_count: int) -> Matrix:
    """Select one of `draws` (sample, pixel, endmember) at random for each replicate of each pixel."""
    draw_count, pixel_count, class_count = draws.shape
    draw_indices = rng.integers(draw_count, size=(replicate_count, pixel_count))
    return np.asarray(draws[draw_indices, np.arange(pixel_count)].reshape(-1, class_count).astype(float))


def _get_map_indices(pilot: PilotRun, rows: IndexArray) -> IndexArray:
    """Convert `rows` of the pilot run's spectra to indices into its maps, which may include gaps."""
    return np.flatnonzero(pilot.pixels.valid_mask.values)[rows] if pilot.fills_gaps else rows


@dataclass(frozen=True)
class PosteriorPredictiveSample:
    """A sample of the pixels and simulated replicates of it, with their residuals and test statistics."""

    spectra: Matrix  # (pixel, band)
    fractions: Matrix  # (pixel, endmember): posterior means
    simulated_spectra: AnyArray  # (replicate, pixel, band)
    whitener: ResidualWhitener
    residuals: Matrix  # (pixel, direction), whitened
    simulated_residuals: AnyArray  # (replicate, pixel, direction), whitened
    statistics: dict[str, float]
    simulated_statistics: list[dict[str, float]]  # one per replicate

    @classmethod
    def from_pilot_run(cls, rng: np.random.Generator, pilot: PilotRun, spectrum_mean: Matrix) -> Self:
        """Simulate replicates of a sample of the pilot pixels. `spectrum_mean` is (endmember, band)."""
        band_count = pilot.pixels.spectra.shape[1]
        pixel_budget = MAX_SIMULATED_VALUE_COUNT // (MIN_REPLICATE_COUNT * band_count)
        pixel_budget = min(max(pixel_budget, MIN_PIXEL_BUDGET), MAX_CHECKED_PIXEL_COUNT)
        rows = pilot.pixels.sample_rows(pixel_budget)
        replicate_count = MIN_REPLICATE_COUNT * pixel_budget // len(rows)
        spectra = pilot.pixels.spectra[rows].astype(float)

        map_indices = _get_map_indices(pilot, rows)
        mean_fractions = pilot.summary.maps["abundance_mean"][map_indices].astype(float)
        draws = pilot.kept_draws[:, map_indices] if len(pilot.kept_draws) > 0 else mean_fractions[None]
        fractions = _resample_fractions(rng, draws, replicate_count)
        simulated_spectra = pilot.simulate_spectra(rng, fractions / fractions.sum(1, keepdims=True))
        contrast = np.sqrt(spectrum_mean.var(0).mean() + RELATIVE_NOISE_FLOOR * np.mean(spectra**2))
        noise = rng.standard_normal(simulated_spectra.shape, np.float32)
        simulated_spectra = simulated_spectra + RELATIVE_NOISE_FLOOR * contrast * noise

        whitener = ResidualWhitener.from_simulation(spectrum_mean, simulated_spectra, fractions)
        residuals, brightness = whitener.compute_residuals(spectra, mean_fractions)
        simulated_residuals, simulated_brightness = whitener.compute_residuals(
            simulated_spectra, np.tile(mean_fractions, (replicate_count, 1))
        )
        simulated_residuals = simulated_residuals.reshape(replicate_count, len(rows), -1)
        simulated_brightness = simulated_brightness.reshape(replicate_count, len(rows))
        return cls(
            spectra=spectra,
            fractions=mean_fractions,
            simulated_spectra=simulated_spectra.reshape(replicate_count, len(rows), -1),
            whitener=whitener,
            residuals=residuals,
            simulated_residuals=simulated_residuals,
            statistics=_compute_statistics(residuals, brightness),
            simulated_statistics=[
                _compute_statistics(simulated_residuals[index], simulated_brightness[index])
                for index in range(min(replicate_count, MAX_SCORED_REPLICATE_COUNT))
            ],
        )

    def compute_ratio(self, statistic: str, limit: float) -> float:
        """Return the observed value of `statistic` divided by its median over the replicates.

        The statistic of a few pixels has a large sampling error. The denominator is therefore raised so that
        the ratio exceeds `limit` only if the observed value is 20% above the replicates' 99th percentile.
        """
        replicated = np.array([statistics[statistic] for statistics in self.simulated_statistics])
        sampling_floor = 1.2 * np.quantile(replicated, 0.99) / limit
        reference = max(np.median(replicated), sampling_floor, STATISTIC_FLOORS[statistic])
        return float(self.statistics[statistic] / reference)
