"""`FractionalGibbs`, against the model's `logp` and its prior predictive distribution."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayesunmix as bu
from bayesunmix.inference import steps_for
from bayesunmix.inference.fca.gibbs.step import FractionalGibbs
from bayesunmix.inference.fca.gibbs.updates import ScaleMove
from bayesunmix.inference.fca.parameters import pack_likelihood
from bayesunmix.inference.runners import advance_chain
from bayesunmix.models import fractional_components
from bayesunmix.models.fca.model import LogNormalPrior, build_fca_model
from tests.support import fca_reference
from tests.support.fca_cases import QUIET_SAMPLE_OPTIONS, build_fixed_priors, compute_rms

pytestmark = pytest.mark.usefixtures("interpreted")


def build_small_model(model_type, pixel_count):
    """Return a model of three classes, where `model_type` is "library", "subclasses" or "free_means"."""
    values = fca_reference.draw_global_values(np.random.default_rng(2), 3, 5, 0.15)
    if model_type == "subclasses":
        values = fca_reference.add_subclasses(np.random.default_rng(0), values)
    priors = replace(
        build_fixed_priors(values),
        noise_sd=LogNormalPrior(0.05, 0.5),
        brightness_sd=LogNormalPrior(0.08, 0.5),
    )
    if model_type == "free_means":
        priors = replace(
            priors,
            class_moments=replace(priors.class_moments, scatter=np.zeros_like(values["class_scatter"])),
            variability=LogNormalPrior(np.full(3, 0.1), 0.4),
            prevalence_bounds=(0.4, 0.4),
            mean_sd=np.full(3, 0.12),
            discrepancy=None,
        )
    else:
        priors = replace(priors, variability=LogNormalPrior(0.08, 0.5), prevalence_bounds=(0.1, 0.9))
    return build_fca_model(np.ones((pixel_count, 5)), priors)


def iterate_prior_draws(model, draw_count, seed):
    """Yield points from the prior, each with a step for the scores that were drawn given that point."""
    names = [variable.name for variable in model.free_RVs]
    prior_draws = pm.draw([*model.free_RVs, model["scores"]], draw_count, random_seed=seed)
    for *values, scores in zip(*prior_draws, strict=True):
        model.set_data("observed_scores", scores)
        point = {name: np.asarray(value) for name, value in zip(names, values, strict=True)}
        yield point, FractionalGibbs(model.free_RVs, model=model)


def compute_statistics(point):
    fractions = point["abundances"]
    other_values = [np.ravel(value) for name, value in point.items() if name != "abundances"]
    return np.concatenate([*other_values, fractions[0], fractions.mean(0), [np.mean(fractions > 0)]])


@pytest.mark.parametrize("model_type", ["library", "subclasses", "free_means"])
def test_metropolis_ratios_match_logp(model_type):
    model = build_small_model(model_type, pixel_count=40)
    logp = model.compile_logp()
    factor = 1.3
    for prior_point, step in iterate_prior_draws(model, 3, seed=0):
        step.setup_chain(np.random.default_rng(0), 0, 1)
        point, _ = step.step(prior_point)
        values = step.data | point
        state = step.state
        scale_moves = [move for move in step.scale_moves if isinstance(move, ScaleMove)]
        assert len(scale_moves) >= 3
        for move in scale_moves:
            proposal = move.propose_values(values, state, factor)
            likelihood = pack_likelihood(values | proposal.changed_values)
            log_likelihood = state.compute_log_likelihood(likelihood, proposal.fraction_lanes)
            log_ratio = proposal.log_ratio + state.sum_over_pixels(log_likelihood - state.log_likelihood)
            expected = logp(point | proposal.changed_values) - logp(point) + np.log(factor)
            assert log_ratio == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(
    "model_type", ["library", "free_means", pytest.param("subclasses", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("run_count", [150, pytest.param(1500, marks=pytest.mark.slow)])
def test_simulation_based_calibration_ranks_are_uniform(model_type, run_count):
    model = build_small_model(model_type, pixel_count=12)
    initial_point = model.initial_point()
    rng = np.random.default_rng(0)
    warmup_count = 8
    draw_count = 19  # gives 20 ranks, in 5 bins
    ranks = []
    for true_point, step in iterate_prior_draws(model, run_count, seed=1):
        step.sweeps_per_draw = 12
        step.setup_chain(rng, warmup_count, draw_count)
        point = advance_chain([step], initial_point, warmup_count)
        draws = []
        for _ in range(draw_count):
            point, _ = step.step(point)
            draws.append(compute_statistics(point))
        differences = np.array(draws) - compute_statistics({name: true_point[name] for name in point})
        tie_counts = np.sum(differences == 0, 0)
        ranks.append(np.sum(differences < 0, 0) + rng.integers(0, tie_counts + 1))
    bin_counts = [np.bincount(column // 4, minlength=5) for column in np.transpose(ranks)]
    assert stats.chisquare(bin_counts, axis=1).pvalue.min() > 0.002 / len(bin_counts)


@pytest.mark.parametrize("model_type", ["library", "free_means"])
def test_sweeps_preserve_joint_distribution(model_type):
    """The values that generated the scores are an exact posterior draw, and must remain one."""
    model = build_small_model(model_type, pixel_count=6)
    rng = np.random.default_rng(3)
    changes = []
    for true_point, step in iterate_prior_draws(model, 400, seed=4):
        step.setup_chain(rng, 0, 30)
        # The first step adapts the proposals, which must not depend on the true fractions.
        step.step({**true_point, "abundances": np.full((6, 3), 1 / 3)})
        final_point = advance_chain([step], true_point, 30)
        changes.append(compute_statistics(final_point) - compute_statistics(true_point))
    assert np.all(np.abs(np.mean(changes, 0)) < 4 * stats.sem(changes))


@pytest.mark.parametrize("cores", [1, 2])
# PyMC forks its workers, which Python deprecates in a process that has threads.
@pytest.mark.filterwarnings("ignore::DeprecationWarning:multiprocessing")
def test_pm_sample_matches_unmix(mixtures, cores):
    spectra = mixtures.spectra[:60]
    with fractional_components(spectra, mixtures.library, power=1) as model:
        trace = pm.sample(300, step=steps_for(model), chains=2, cores=cores, **QUIET_SAMPLE_OPTIONS)
    maps = bu.unmix(spectra, mixtures.library, power=1, adapt=False, random_seed=0, progressbar=False)["maps"]
    errors = trace["posterior"]["abundances"].mean(["chain", "draw"]).values - maps["abundance_mean"].values
    assert compute_rms(errors) < 0.15 * compute_rms(maps["abundance_sd"].values)


def test_blind_model_returns_endmembers_in_cube_units(mixtures):
    spectra = 1e4 * mixtures.spectra[:300]
    with fractional_components(spectra, n_endmembers=3) as model:
        trace = pm.sample(20, tune=300, step=steps_for(model), chains=1, **QUIET_SAMPLE_OPTIONS)
    last_draw = trace["posterior"].to_dataset().isel(chain=0, draw=-1)
    fitted_spectra = last_draw["abundances"].values @ last_draw["endmembers"].values
    assert np.median(np.abs(fitted_spectra / spectra - 1)) < 0.15


def test_added_variable_is_sampled_by_nuts(mixtures):
    with fractional_components(mixtures.spectra[:3], mixtures.library) as model:
        location = pm.Normal("location", 0, 1)
        pm.Normal("measurement", location, 1, observed=[3.0, 3.0, 3.0])
        pm.Deterministic("cover", model["abundances"].mean(0))
        trace = pm.sample(200, tune=100, step=steps_for(model), chains=1, **QUIET_SAMPLE_OPTIONS)
    assert trace["posterior"]["location"].mean() == pytest.approx(2.25, abs=4 * 0.5 / np.sqrt(50))
    assert "diverging" in trace["sample_stats"]


@pytest.mark.parametrize(
    "extend_model",
    [
        lambda model: pm.Potential("extra", -model["abundances"][:, 0].sum()),
        lambda model: pm.Normal("extra", 2 * model["noise_sd"], 1, observed=0.1),
    ],
)
def test_extension_that_changes_full_conditionals_is_rejected(mixtures, extend_model):
    with fractional_components(mixtures.spectra[:3], mixtures.library) as model:
        extend_model(model)
    with pytest.raises(bu.InputError, match="'extra' depends on"):
        steps_for(model)
