"""NMF's step method: calibration, agreement with quadrature and NUTS, and use in `pm.sample`."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, stats

import bayesunmix as bu
from bayesunmix.inference import steps_for
from bayesunmix.inference.steps.nmf import VolumeGibbs
from bayesunmix.models import volume_nmf
from bayesunmix.models.nmf.model import build_nmf_model
from bayesunmix.simulation.spectra import simulate_uniform_mixtures
from tests.support.nmf_reference import PRIORS_BY_VARIANT, PROPER_PRIORS, compute_volume, simulate_from_prior
from tests.support.options import SEEDED_OPTIONS
from tests.support.sampler_checks import assert_same_posterior, assert_uniform_ranks, compute_truth_ranks

DRAW_COUNTS = {"nuts": 1500, "gibbs": 3000, "gibbs-plain": 10_000}
OPTIONS_BY_VOLUME = {
    "simplex": {"gamma": 20.0},
    "parallelepiped": {"gamma": 10.0, "brightness": True, "endmember_prior": "flat"},
    "distance": {"gamma": 10.0, "band_noise": True},
}


def compute_calibration_ranks(
    rng, priors, pixel_count, measured_count, *, run_count, draw_count, collapsed=True
):
    """Return the ranks (run, statistic) of prior draws among the posterior draws given their data."""

    def compute_statistics(point):
        endmembers = np.vstack([priors.known_endmembers, point["unknown_endmembers"]])
        elements = [np.ravel(value)[index] for value in point.values() for index in {0, np.size(value) - 1}]
        fractions = point["abundances"]
        return [*elements, compute_volume(endmembers, "simplex"), fractions.min(), *fractions.std(0)]

    ranks = []
    for _ in range(run_count):
        spectra, known_fractions, truth = simulate_from_prior(rng, priors, pixel_count, measured_count)
        model = build_nmf_model(spectra, known_fractions, priors, transformed=False)
        step = VolumeGibbs(model.free_RVs, model=model, collapsed=collapsed)
        ranks.append(compute_truth_ranks(rng, step, truth, compute_statistics, draw_count, thinning=4))
    return ranks


@pytest.mark.slow
@pytest.mark.parametrize(("pixel_count", "measured_count"), [(8, 0), (70, 0), (70, 2)])
@pytest.mark.parametrize("variant", PRIORS_BY_VARIANT)
def test_simulation_based_calibration(variant, pixel_count, measured_count):
    rng = np.random.default_rng(2)
    priors = PRIORS_BY_VARIANT[variant]
    ranks = compute_calibration_ranks(rng, priors, pixel_count, measured_count, run_count=300, draw_count=9)
    assert_uniform_ranks(ranks, draw_count=9)


@pytest.mark.parametrize("collapsed", [True, False])
def test_step_preserves_joint_distribution(collapsed):
    rng = np.random.default_rng(3)
    ranks = compute_calibration_ranks(
        rng, PROPER_PRIORS, pixel_count=64, measured_count=2, run_count=100, draw_count=1, collapsed=collapsed
    )
    assert_uniform_ranks(ranks, draw_count=1, powers=(1,))


def test_fraction_moments_match_quadrature():
    endmembers = np.array([[0.1, 0.5, 0.9], [0.6, 0.4, 0.2], [0.3, 0.8, 0.1]])
    spectrum = np.array([-0.05, 0.6, 0.45]) @ endmembers  # outside the simplex, so that its bounds matter
    noise_sd = 0.1

    def evaluate_integrand(second, first, power):
        mixture = np.array([first, second, 1 - first - second]) @ endmembers
        return first**power * np.exp(-np.sum((spectrum - mixture) ** 2) / (2 * noise_sd**2))

    def integrate_moment(power):
        return integrate.dblquad(evaluate_integrand, 0, 1, 0, lambda first: 1 - first, (power,))[0]

    shape = (20_000, 3)  # each pixel is an independent chain
    priors = replace(PROPER_PRIORS, known_endmembers=endmembers)
    model = build_nmf_model(np.full(shape, spectrum), np.full(shape, np.nan), priors, transformed=False)
    step = VolumeGibbs([model["abundances"]], model=model)
    step.setup_chain(np.random.default_rng(0), 0, 20)
    point = {"abundances": np.full(shape, 1 / 3), "noise_variance": np.array(noise_sd**2)}
    for _ in range(20):
        point, _ = step.step(point)
    for power in (1, 2):
        draws = point["abundances"][:, 0] ** power
        expected = integrate_moment(power) / integrate_moment(0)
        assert draws.mean() == pytest.approx(expected, abs=4 * stats.sem(draws))


@pytest.mark.parametrize(
    ("volume", "samplers"),
    [
        pytest.param("simplex", ["gibbs"], marks=pytest.mark.executed, id="simplex-collapsed"),
        pytest.param("simplex", ["gibbs-plain"], marks=pytest.mark.slow, id="simplex-plain"),
        pytest.param("parallelepiped", ["gibbs", "gibbs-plain"], marks=pytest.mark.slow, id="parallelepiped"),
        pytest.param("distance", ["gibbs", "gibbs-plain"], marks=pytest.mark.slow, id="distance"),
    ],
)
def test_posterior_matches_nuts(volume, samplers):
    spectra, _, _ = simulate_uniform_mixtures(70, 8, 3, 26, seed=1)
    options = (
        SEEDED_OPTIONS | {"model": "nmf", "n_endmembers": 3, "volume": volume} | OPTIONS_BY_VOLUME[volume]
    )
    expected = bu.unmix(spectra, sampler="nuts", draws=DRAW_COUNTS["nuts"], **options)["posterior"]
    for sampler in samplers:
        posterior = bu.unmix(spectra, sampler=sampler, draws=DRAW_COUNTS[sampler], **options)["posterior"]
        for name in expected.data_vars:
            assert_same_posterior(expected[name], posterior[name])


def test_pm_sample_combines_step_with_nuts_for_independent_variables(interpreted):
    spectra, _, fractions = simulate_uniform_mixtures(100, 20, 3)
    with volume_nmf(spectra, n_endmembers=3, brightness=True) as model:
        pm.Normal("readings", pm.Normal("offset", 0, 1), 1, observed=[2.0, 2.0, 2.0])
        steps = steps_for(model)
        trace = pm.sample(
            200, tune=100, step=steps, chains=1, random_seed=1, quiet=True, compute_convergence_checks=False
        )
        pm.Normal("assay", model["abundances"][0, 0], 0.1, observed=0.5)
    assert trace["posterior"]["offset"].mean() == pytest.approx(1.5, abs=4 * 0.5 / np.sqrt(50))
    estimates = trace["posterior"]["abundances"].mean(("chain", "draw")).values
    assert np.corrcoef(estimates.T, fractions.T)[:3, 3:].max(0).min() > 0.97
    with pytest.raises(bu.InputError, match="'assay' depends on 'abundances'"):
        steps_for(model)
