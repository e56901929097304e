"""NMF's marginal density of a spectrum, against simple Monte Carlo integration."""

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

from bayesunmix.inference.nmf.predictive import compute_marginal_log_densities, draw_sobol_points
from bayesunmix.simulation.spectra import simulate_peaked_spectra


@pytest.mark.parametrize("class_count", [3, 14])
def test_marginal_density_matches_monte_carlo_for_weakly_identified_fractions(class_count):
    rng = np.random.default_rng(3)
    band_count = 10
    pixel_count = 40
    noise_sd = 0.1
    values = {
        "endmembers": simulate_peaked_spectra(rng, class_count, band_count),
        "noise_variance": noise_sd**2,
    }
    mixtures = rng.dirichlet(np.ones(class_count), 20_000) @ values["endmembers"]
    spectra = rng.normal(mixtures[:pixel_count], noise_sd)
    squared_distances = cdist(spectra, mixtures[pixel_count:], "sqeuclidean")
    normalizer = (2 * np.pi * noise_sd**2) ** (band_count / 2)
    reference = np.exp(-squared_distances / (2 * noise_sd**2)) / normalizer  # (pixel, prior draw)
    log_estimates = np.array(
        [
            compute_marginal_log_densities(spectra, values, draw_sobol_points(rng, class_count))
            for _ in range(100)
        ]
    )
    estimates = np.exp(log_estimates)  # (repetition, pixel)
    standard_errors = np.hypot(stats.sem(estimates), stats.sem(reference, axis=1))
    z_scores = (estimates.mean(0) - reference.mean(1)) / standard_errors
    assert np.abs(z_scores).max() < stats.norm.isf(1e-4 / pixel_count)
    assert log_estimates.std(0).max() < 1
