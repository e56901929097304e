"""The accuracy and calibration that the manual reports, on public libraries and scenes."""

import numpy as np
import pytest
from scipy.stats import gmean

import bayesunmix as bu
from bayesunmix.diagnostics import match_spectra, score
from bayesunmix.simulation.cases import build_measured_cases, select_reference_draws, truncate_library
from bayesunmix.simulation.datasets import load_arrays, load_real_classes, load_reference_scene
from bayesunmix.simulation.laboratory import LABORATORY_RUNS, load_laboratory_case, load_laboratory_set
from bayesunmix.simulation.scenes import mix_held_out_spectra
from bayesunmix.simulation.scoring import average_scores, compute_rmse
from bayesunmix.simulation.spectra import compute_class_means
from tests.support.options import SEEDED_OPTIONS, requires_data

pytestmark = [requires_data, pytest.mark.slow]

SEEDS = range(5)
LIBRARY_NAMES = "earthlib", "emit"

# Scores of the baselines in benchmarks/, which are deterministic.
# `blind_angles`: the mean spectral angle of SPAMS's archetypes, in degrees.
ARCHETYPE_ANGLES = {"samson": 1.325, "jasper": 8.35, "urban": 4.05, "urban6": 13.99, "dc2": 0.51}
# `scorecard.score_baseline`: the lowest CRPS of "refits of 1", "refits of 5" and "forest on bands".
BASELINE_CRPS = {
    "Australia, earthlib": 0.0848,
    "Australia, emit": 0.1193,
    "Berlin, 6 classes": 0.1022,
    "Berlin, 4 classes": 0.1364,
    "Potsdam, Berlin's library": 0.1131,
}
# `robustness_single_spectra`: the RMSE of FCLS.
FCLS_RMSE = {"carbs": 0.03068, "nir_ethanol_water": 0.08471, "mars_analog": 0.2396, "feely_tir": 0.1010}
# The runs in `LABORATORY_RUNS` whose intervals are calibrated. The verdict must flag every other run.
CALIBRATED_RUNS = {("carbs", "fca", False), ("carbs", "nmf", True), ("feely_tir", "fca", False)}


def compute_abundance_mean(spectra, library):
    return bu.unmix(spectra, library, **SEEDED_OPTIONS)["maps"]["abundance_mean"].values


def score_case(case, **options):
    """Unmix `case` with its library, and score the pixels and classes that have reference fractions."""
    draws = bu.unmix(case.spectra, case.library, **SEEDED_OPTIONS | options)["draws"]["abundances"].values
    return score(select_reference_draws(draws, case), case.fractions)


@pytest.mark.parametrize("band_count", [None, 4, 6, 10])
@pytest.mark.parametrize("library_name", LIBRARY_NAMES)
def test_intervals_are_calibrated_on_held_out_spectra(library_name, band_count):
    classes = load_real_classes(library_name, band_count)
    scores = average_scores([score_case(mix_held_out_spectra(classes, seed)) for seed in SEEDS])
    assert 0.85 <= scores["coverage"] <= 0.95
    assert 0.85 <= scores["present"] <= 0.95
    if library_name == "earthlib" and band_count is None:
        assert scores["rmse"] <= 0.135
        assert scores["crps"] <= 0.050


@pytest.mark.parametrize("batch_size", [1, 10])
def test_rmse_is_independent_of_pixel_count(batch_size):
    pixel_count = 120
    scene = mix_held_out_spectra(load_real_classes("earthlib"), 0)
    fractions = scene.fractions[:pixel_count]
    scene_mean = compute_abundance_mean(scene.spectra, scene.library)[:pixel_count]
    batches = np.split(scene.spectra[:pixel_count], pixel_count // batch_size)
    batched_mean = np.vstack([compute_abundance_mean(batch, scene.library) for batch in batches])
    assert compute_rmse(batched_mean, fractions) < 1.2 * compute_rmse(scene_mean, fractions)


@pytest.mark.parametrize("use_class_means", [False, True])
@pytest.mark.parametrize("library_name", LIBRARY_NAMES)
def test_mean_fraction_of_an_absent_class_is_small(library_name, use_class_means, request):
    if use_class_means or library_name == "emit":
        reason = "the evidence for a class's prevalence is capped, so an absent class averages 0.05 to 0.07"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    classes = load_real_classes(library_name)
    for class_index, class_name in enumerate(classes):
        scene = mix_held_out_spectra(classes, class_index, absent=[class_name])
        library = compute_class_means(scene.library) if use_class_means else scene.library
        assert compute_abundance_mean(scene.spectra, library)[:, class_index].mean() < 0.02, class_name


@pytest.mark.parametrize("scene_name", ARCHETYPE_ANGLES)
def test_blind_spectral_angle_is_at_most_that_of_archetypes(scene_name):
    cube, reference = load_reference_scene(scene_name)
    angles = []
    for seed in SEEDS:
        result = bu.unmix(cube, None, len(reference), **SEEDED_OPTIONS | {"random_seed": seed})
        angles.append(match_spectra(result["classes"]["spectrum_mean"].values, reference)[1])
    assert np.mean(angles) <= ARCHETYPE_ANGLES[scene_name]


@pytest.mark.parametrize("scene_name", ["dc1", "dc2"])
def test_true_endmembers_recover_noise_free_fractions(scene_name):
    arrays = load_arrays(f"scenes/{scene_name}")
    assert (
        compute_rmse(compute_abundance_mean(arrays["cube"], arrays["endmembers"]), arrays["abundances"])
        < 0.005
    )


def test_mean_fraction_of_an_absent_mineral_is_small_in_noise_free_data():
    arrays = load_arrays("scenes/dc1")
    absent_spectrum = np.delete(arrays["library"], arrays["library_index"], axis=0)[0]
    mean = compute_abundance_mean(arrays["cube"], np.vstack([arrays["endmembers"], absent_spectrum]))
    assert mean[..., -1].mean() < 0.02


@pytest.mark.parametrize(("set_name", "model", "is_blind"), LABORATORY_RUNS)
def test_laboratory_verdict_is_ok_exactly_for_the_calibrated_runs(set_name, model, is_blind):
    samples = load_laboratory_set(set_name)
    library = None if is_blind else samples.library
    result = bu.unmix(
        samples.spectra, library, len(samples.endmembers), model=model, random_seed=0, progressbar=False
    )
    assert ('model="nmf"' in result.attrs["verdict_reasons"]) == (is_blind and model == "fca")
    if (set_name, model, is_blind) not in CALIBRATED_RUNS:
        assert result.attrs["verdict"] != "ok"
        return
    assert result.attrs["verdict"] == "ok"
    draws = result["draws"]["abundances"].values
    if is_blind:
        class_order, _ = match_spectra(result["classes"]["spectrum_mean"].values, samples.endmembers)
        draws = draws[..., class_order]
    assert score(draws, samples.fractions)["coverage"] >= 0.85


def test_verdict_is_ok_on_held_out_mixtures():
    verdicts = []
    for library_name in LIBRARY_NAMES:
        for seed in SEEDS:
            scene = mix_held_out_spectra(load_real_classes(library_name), seed, 1000)
            verdicts.append(bu.unmix(scene.spectra, scene.library, **SEEDED_OPTIONS).attrs["verdict"])
    assert verdicts.count("ok") >= 9


@pytest.mark.parametrize("library_name", LIBRARY_NAMES)
@pytest.mark.parametrize("member_count", [3, 10, None])
def test_intervals_are_calibrated_for_any_library_size(library_name, member_count, request):
    if library_name == "emit" and member_count == 3:
        request.applymarker(
            pytest.mark.xfail(reason="coverage is 0.74 to 0.88 with these libraries", strict=True)
        )
    classes = load_real_classes(library_name)
    cases = [truncate_library(mix_held_out_spectra(classes, seed, 1000), member_count) for seed in SEEDS]
    scores = average_scores([score_case(case) for case in cases])
    assert 0.85 < scores["coverage"] < 0.95
    assert scores["worst"] > 0.8


def test_measured_cases_are_calibrated_and_have_lower_crps_than_the_baselines():
    crps_ratios = []
    for name, case in build_measured_cases().items():
        scores = score_case(case)
        assert 0.8 <= scores["coverage"] <= 0.96, name
        assert scores["worst"] >= 0.7, name
        crps_ratios.append(scores["crps"] / BASELINE_CRPS[name])
    assert max(crps_ratios) <= 1.05
    assert gmean(crps_ratios) <= 0.85


@pytest.mark.parametrize("set_name", FCLS_RMSE)
def test_rmse_with_one_spectrum_per_class_is_close_to_that_of_fcls(set_name):
    assert score_case(load_laboratory_case(set_name), random_seed=0)["rmse"] <= 1.1 * FCLS_RMSE[set_name]
