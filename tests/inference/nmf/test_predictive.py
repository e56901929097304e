"""NMF's marginal density of a spectrum against simple Monte Carlo."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from bayesunmix.inference.nmf.predictive import compute_marginal_log_densities, draw_sobol_points
from tests.support.nmf_reference import BAND_COUNT, PRIORS_BY_VARIANT, simulate_from_prior


@pytest.mark.parametrize("variant", PRIORS_BY_VARIANT)
def test_marginal_density_matches_simple_monte_carlo(variant):
    rng = np.random.default_rng(4)
    priors = replace(PRIORS_BY_VARIANT[variant], noise_variance_prior=(8.0, 0.3))
    spectra, _, values = simulate_from_prior(rng, priors, pixel_count=4)
    values["endmembers"] = np.vstack([priors.known_endmembers, values["unknown_endmembers"]])
    covariance = np.diag(np.full(BAND_COUNT, values["noise_variance"]))
    if len(priors.nuisance_basis) > 0:
        values["baseline_shapes"] = priors.nuisance_basis
        covariance += priors.nuisance_basis.T * values["baseline_variance"] @ priors.nuisance_basis
    mixtures = rng.dirichlet(np.ones(3), 200_000) @ values["endmembers"]
    mixtures *= rng.lognormal(0, values.get("brightness_variance", 0) ** 0.5, (len(mixtures), 1))

    log_densities = [
        compute_marginal_log_densities(spectra, values, draw_sobol_points(rng, 3)) for _ in range(50)
    ]
    for spectrum, estimates in zip(spectra, np.exp(log_densities).T, strict=True):
        likelihoods = stats.multivariate_normal(spectrum, covariance).pdf(mixtures)
        standard_error = np.hypot(stats.sem(likelihoods), stats.sem(estimates))
        assert estimates.mean() == pytest.approx(likelihoods.mean(), abs=4 * standard_error)
