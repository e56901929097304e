"""The GP step method: simulation-based calibration, agreement with NUTS, and use in `pm.sample`."""

import numpy as np
import pymc as pm
import pytest

import bayesunmix as bu
from bayesunmix.inference import steps_for
from bayesunmix.inference.gp.step import LANGEVIN_SAMPLERS, FieldGibbs
from bayesunmix.models import latent_field
from bayesunmix.models.gp.model import build_gp_model
from bayesunmix.simulation.maps import simulate_smooth_fractions
from bayesunmix.simulation.spectra import add_noise, simulate_peaked_spectra
from tests.support.gp_reference import OBSERVED_MASK, PRIORS_BY_VARIANT, simulate_from_prior
from tests.support.options import SEEDED_OPTIONS
from tests.support.sampler_checks import assert_same_posterior, assert_uniform_ranks, compute_truth_ranks


def compute_test_statistics(point):
    """Return the first and last element of each variable, and three more statistics of the field."""
    elements = [np.ravel(value)[index] for value in point.values() for index in {0, np.size(value) - 1}]
    field = point["field"]
    return [*elements, field[0, 0, 1], field.std(), np.diff(field).std()]


def compute_calibration_ranks(priors, run_count, draw_count, thinning):
    """Return the ranks (run, statistic) of prior draws among the posterior draws given their data."""
    rng = np.random.default_rng(2)
    ranks = []
    for _ in range(run_count):
        scores, truth = simulate_from_prior(rng, priors)
        model = build_gp_model(scores, OBSERVED_MASK, priors, transformed=False)
        step = FieldGibbs(model.free_RVs, model=model)
        ranks.append(compute_truth_ranks(rng, step, truth, compute_test_statistics, draw_count, thinning))
    return ranks


@pytest.mark.slow
@pytest.mark.parametrize("variant", PRIORS_BY_VARIANT)
def test_simulation_based_calibration(variant):
    ranks = compute_calibration_ranks(PRIORS_BY_VARIANT[variant], run_count=300, draw_count=9, thinning=12)
    assert_uniform_ranks(ranks, draw_count=9)


@pytest.mark.parametrize("variant", ["variable", "rough"])
def test_step_preserves_joint_distribution(variant):
    ranks = compute_calibration_ranks(PRIORS_BY_VARIANT[variant], run_count=60, draw_count=1, thinning=10)
    assert_uniform_ranks(ranks, draw_count=1, powers=(1,))


@pytest.mark.parametrize(
    ("likelihood", "samplers"),
    [
        pytest.param("white", ["gibbs"], marks=pytest.mark.executed, id="white-gibbs"),
        pytest.param("white", LANGEVIN_SAMPLERS, marks=pytest.mark.slow, id="white-langevin"),
        pytest.param("variable", ["gibbs", *LANGEVIN_SAMPLERS], marks=pytest.mark.slow, id="variable-all"),
    ],
)
def test_posterior_matches_nuts(likelihood, samplers):
    rng = np.random.default_rng(4)
    endmembers = simulate_peaked_spectra(rng, 3, 8)
    cube = add_noise(rng, simulate_smooth_fractions(rng, (5, 6), 3, 1.0, 3.0) @ endmembers, 20)
    cube[1:3, 2] = np.nan
    options = SEEDED_OPTIONS | {
        "model": "gp",
        "likelihood": likelihood,
        "widening": 0,
        "tune": 500,
        "draws": 2000,
    }
    expected = bu.unmix(cube, endmembers, sampler="nuts", **options)["posterior"]
    for sampler in samplers:
        posterior = bu.unmix(cube, endmembers, sampler=sampler, **options)["posterior"]
        for name in expected.data_vars:
            assert_same_posterior(expected[name], posterior[name])


def test_pm_sample_recovers_fractions_of_public_model(interpreted):
    rng = np.random.default_rng(5)
    endmembers = simulate_peaked_spectra(rng, 3, 20)
    fractions = simulate_smooth_fractions(rng, (10, 10), 3)
    with latent_field(add_noise(rng, fractions @ endmembers, 35), endmembers[:2], 3) as model:
        trace = pm.sample(
            50,
            tune=100,
            step=steps_for(model),
            chains=1,
            random_seed=1,
            quiet=True,
            compute_convergence_checks=False,
        )
    estimates = trace["posterior"]["abundances"].mean(("chain", "draw")).values
    correlations = np.corrcoef(estimates.reshape(-1, 3).T, fractions.reshape(-1, 3).T)[:3, 3:]
    assert np.diag(correlations).min() > 0.97
