"""The Markov random field (MRF), against enumeration and against independently simulated fields."""

from dataclasses import replace
from itertools import product
from math import comb

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import ndimage, special, stats

import bayesunmix as bu
from bayesunmix.inference import steps_for
from bayesunmix.inference.fca.gibbs.initialization import get_initial_point, run_warmup
from bayesunmix.inference.fca.gibbs.step import FractionalGibbs
from bayesunmix.inference.runners import advance_chain
from bayesunmix.models import fractional_components
from bayesunmix.models.fca.model import build_fca_model
from bayesunmix.simulation.datasets import load_real_classes
from bayesunmix.simulation.scenes import mix_patches
from bayesunmix.simulation.scoring import average_scores
from bayesunmix.simulation.spectra import simulate_smooth_classes
from tests.support import fca_reference
from tests.support.fca_cases import QUIET_SAMPLE_OPTIONS, build_fixed_priors, read_settings, score_result
from tests.support.options import SEEDED_OPTIONS, SHORT_RUN_OPTIONS, requires_data

SUPPORTS = np.array(list(product([False, True], repeat=3))[1:])  # (support, class)
GLOBAL_VALUES = fca_reference.draw_global_values(np.random.default_rng(2), 3, 6, 0.15)


def build_mrf_model(scores, coordinates, **prior_changes):
    return build_fca_model(scores, replace(build_fixed_priors(GLOBAL_VALUES), **prior_changes), coordinates)


def simulate_mrf_fractions(rng, side, strength):
    """Return the fractions (pixel, class) of a square image, whose supports come from 150 Gibbs sweeps."""
    support_counts = [comb(3, size) for size in SUPPORTS.sum(1)]
    log_priors = SUPPORTS @ special.logit(GLOBAL_VALUES["prevalence"]) - np.log(support_counts)
    neighbourhood = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]])[..., None]
    support_indices = rng.integers(len(SUPPORTS), size=(side, side))
    for _, row_parity, column_parity in product(range(150), range(2), range(2)):
        colour = np.s_[row_parity::2, column_parity::2]
        signs = np.where(SUPPORTS[support_indices], 1.0, -1.0)
        neighbour_counts = ndimage.correlate(signs, neighbourhood, mode="constant")[colour]
        log_odds = log_priors + strength * neighbour_counts @ SUPPORTS.T
        support_indices[colour] = np.argmax(log_odds + rng.gumbel(size=log_odds.shape), axis=2)
    amounts = np.where(SUPPORTS[support_indices.ravel()], rng.standard_exponential((side**2, 3)), 0)
    return amounts / amounts.sum(1, keepdims=True)


@pytest.fixture(scope="module")
def patch_scene():
    return mix_patches(simulate_smooth_classes(variation=0.2), 0, side=48)


@pytest.fixture(scope="module")
def patch_cube(patch_scene):
    """The cube of `patch_scene`, with a missing block, row and pixel."""
    cube = patch_scene.spectra.reshape(48, 48, -1).copy()
    cube[:25, :25] = np.nan
    cube[30] = np.nan
    cube[40, 40] = np.nan
    return cube


@pytest.mark.usefixtures("interpreted")
def test_logp_counts_class_disagreements_between_neighbours():
    coordinates = np.argwhere([[1, 1, 0, 1], [1, 0, 1, 1], [1, 1, 1, 0]])
    fractions, scores = fca_reference.simulate_pixels(
        np.random.default_rng(0), GLOBAL_VALUES, len(coordinates)
    )
    model = build_mrf_model(scores, coordinates, context_strength=0.3)
    is_neighbour = np.abs(coordinates[:, None] - coordinates).max(2) == 1
    supports = fractions > 0
    disagreement_count = np.sum(is_neighbour[..., None] & (supports[:, None] != supports)) / 2
    logp = model.compile_logp(model["context"])
    assert logp({"abundances": fractions}) == pytest.approx(-0.3 * disagreement_count)


def test_support_posterior_matches_enumeration():
    """Copies of a four-pixel graph, separated by gaps, are independent chains."""
    rng = np.random.default_rng(0)
    copy_count = 3001
    strength = 0.6
    graph_coordinates = np.array([[0, 0], [0, 1], [1, 0], [2, 1]])
    graph_edges = (0, 1), (0, 2), (1, 2), (2, 3)
    true_fractions = np.array([[0.9, 0.1, 0], [0.5, 0.5, 0], [0.1, 0.8, 0.1], [0, 0.95, 0.05]])
    scores = fca_reference.simulate_scores(rng, GLOBAL_VALUES, true_fractions)

    independent_probabilities = np.empty((4, len(SUPPORTS)))
    for pixel in range(4):
        nodes, masses, _ = fca_reference.integrate_posterior(
            GLOBAL_VALUES, scores[pixel], true_fractions[pixel], 0.1
        )
        independent_probabilities[pixel] = masses @ np.all((nodes > 0)[:, None] == SUPPORTS, axis=2)
    states = np.array(list(product(range(len(SUPPORTS)), repeat=4)))
    disagreement_counts = sum(
        np.sum(SUPPORTS[states[:, first]] != SUPPORTS[states[:, second]], axis=1)
        for first, second in graph_edges
    )
    state_weights = np.prod(independent_probabilities[np.arange(4), states], axis=1)
    state_weights *= np.exp(-strength * disagreement_counts)
    expected = np.tensordot(state_weights / state_weights.sum(), SUPPORTS[states], 1)
    assert np.abs(expected - independent_probabilities @ SUPPORTS).max() > 0.1

    copy_offsets = np.c_[np.zeros(copy_count, int), 3 * np.arange(copy_count)]
    coordinates = (graph_coordinates + copy_offsets[:, None]).reshape(-1, 2)
    model = build_mrf_model(np.tile(scores, (copy_count, 1)), coordinates, context_strength=strength)
    step = FractionalGibbs(model.free_RVs, model=model, threads=2)
    point = advance_chain([step], run_warmup(rng, step, {}, 10), 60)
    presence = np.mean(point["abundances"].reshape(copy_count, 4, 3) > 0, axis=0)
    assert np.all(np.abs(presence - expected) < 4 * np.sqrt(expected * (1 - expected) / copy_count) + 1e-3)


@pytest.mark.parametrize("strength", [0.1, 0.3])
def test_warmup_recovers_strength_and_prevalence(strength):
    rng = np.random.default_rng(0)
    coordinates = np.argwhere(np.ones((48, 48)))
    estimates = []
    for _ in range(16):
        scores = fca_reference.simulate_scores(rng, GLOBAL_VALUES, simulate_mrf_fractions(rng, 48, strength))
        model = build_mrf_model(scores, coordinates, prevalence_bounds=(0.0, 1.0))
        step = FractionalGibbs(model.free_RVs, model=model)
        point = run_warmup(rng, step, get_initial_point(model), 80)
        next_point, _ = step.step(point)
        assert next_point["context_strength"] == point["context_strength"]
        estimates.append([point["context_strength"], *point["prevalence"]])
    errors = np.mean(estimates, 0) - [strength, *GLOBAL_VALUES["prevalence"]]
    assert abs(errors[0]) < 0.03
    assert np.all(np.abs(errors) < stats.t.isf(0.001, 15) * stats.sem(estimates))


def test_strength_is_near_zero_for_independent_pixels(mixtures, result):
    cube = mixtures.spectra.reshape(30, 40, -1)
    mrf_result = bu.unmix(cube, mixtures.library, context="mrf", **SEEDED_OPTIONS)
    assert read_settings(mrf_result)["context_strength"] < 0.03
    differences = mrf_result["maps"]["abundance_mean"] - result["maps"]["abundance_mean"]
    assert np.abs(differences).mean() < 0.15 * result["maps"]["abundance_sd"].mean()


def test_tiling_adds_no_boundary_error_and_preserves_gaps(monkeypatch, patch_scene, patch_cube):
    # The run without an MRF uses chains too, so that all runs have the Monte Carlo error of 200 draws.
    monkeypatch.setattr("bayesunmix.inference.fca.conditional.MAX_QUADRATURE_CLASS_COUNT", 0)
    options = SEEDED_OPTIONS | {"draws": 100}
    limits = bu.ResourceLimits(max_block_pixels=24 * 24)
    independent = bu.unmix(patch_cube, patch_scene.library, context="none", **options)
    untiled = bu.unmix(patch_cube, patch_scene.library, context="mrf", **options)
    tiled = bu.unmix(patch_cube, patch_scene.library, context="mrf", limits=limits, **options)

    def compute_mse(result):
        return np.nanmean(
            (result["maps"]["abundance_mean"].values.reshape(-1, 3) - patch_scene.fractions) ** 2
        )

    assert max(compute_mse(untiled), compute_mse(tiled)) < 0.85 * compute_mse(independent)
    tiled_means = tiled["maps"]["abundance_mean"].values
    assert np.array_equal(np.isnan(tiled_means[..., 0]), np.isnan(patch_cube[..., 0]))

    differences = np.abs(tiled["maps"]["presence"] - untiled["maps"]["presence"]).values.mean(2)
    is_boundary = np.isin(np.indices(differences.shape), [23, 24]).any(0)
    boundary_differences = differences[is_boundary & np.isfinite(differences)]
    interior_differences = differences[~is_boundary & np.isfinite(differences)]
    standard_error = interior_differences.std() / np.sqrt(len(boundary_differences))
    assert boundary_differences.mean() < interior_differences.mean() + 4 * standard_error

    np.testing.assert_allclose(tiled["draws"]["abundances"].values.mean(0), tiled_means, atol=0.08)
    monitored_draws = tiled["posterior"]["abundances_monitored"]
    mapped_means = tiled_means.reshape(-1, 3)[monitored_draws["monitored_pixel"]]
    monitored_errors = monitored_draws.mean(["chain", "draw"]) - mapped_means
    assert np.abs(monitored_errors).mean() < 0.5 * np.nanmean(untiled["maps"]["abundance_sd"])


def test_draws_are_independent_of_thread_count(monkeypatch, patch_scene, patch_cube):
    monkeypatch.setattr("bayesunmix.inference.parallel.MIN_BLOCKS_PER_THREAD", 2)
    serial_result = bu.unmix(patch_cube, patch_scene.library, context="mrf", cores=1, **SHORT_RUN_OPTIONS)
    parallel_result = bu.unmix(patch_cube, patch_scene.library, context="mrf", cores=3, **SHORT_RUN_OPTIONS)
    xr.testing.assert_equal(serial_result["draws"].to_dataset(), parallel_result["draws"].to_dataset())


@pytest.mark.parametrize("column_count", [1, 30])
def test_single_row_image_is_unmixed(mixtures, column_count):
    cube = mixtures.spectra[None, :column_count]
    result = bu.unmix(cube, mixtures.library, context="mrf", **SHORT_RUN_OPTIONS)
    errors = result["maps"]["abundance_mean"].values[0] - mixtures.fractions[:column_count]
    assert np.abs(errors).mean() < 0.08


@pytest.mark.usefixtures("interpreted")
def test_pm_sample_fixes_strength_after_warmup(patch_scene, patch_cube):
    with fractional_components(patch_cube[25:, 25:], patch_scene.library, context="mrf") as model:
        trace = pm.sample(10, tune=40, step=steps_for(model), chains=1, **QUIET_SAMPLE_OPTIONS)
    strengths = trace["posterior"]["context_strength"].values
    assert np.ptp(strengths) == 0
    assert strengths.min() > 0.2


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((12,), {"context": "mrf"}, "no neighbours"),
        ((3, 4), {"context": "crf"}, "context.*'crf'"),
        (
            (3, 4),
            {"context": "mrf", "sampler": "nuts"},
            "sampler='nuts' cannot be combined with context='mrf'",
        ),
    ],
)
def test_invalid_context_raises_input_error(mixtures, shape, options, message):
    with pytest.raises(bu.InputError, match=message):
        bu.unmix(mixtures.spectra[:12].reshape(*shape, -1), mixtures.library, **options)


@requires_data
@pytest.mark.slow
@pytest.mark.parametrize("patch_type", ["pure", "mixed"])
def test_mrf_reduces_rmse_on_patches_by_a_quarter(patch_type):
    scenes = [mix_patches(load_real_classes("earthlib"), seed, 64, patch_type) for seed in range(5)]

    def score_scenes(context):
        scores = []
        for scene in scenes:
            cube = scene.spectra.reshape(64, 64, -1)
            result = bu.unmix(cube, scene.library, context=context, random_seed=0, progressbar=False)
            scores.append(score_result(result, scene.fractions))
        return average_scores(scores)

    mrf_scores = score_scenes("mrf")
    assert mrf_scores["rmse"] <= 0.75 * score_scenes("none")["rmse"]
    assert 0.85 <= mrf_scores["coverage"] <= 0.95
    assert 0.85 <= mrf_scores["present"] <= 0.95
