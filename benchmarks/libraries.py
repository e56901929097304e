"""FCA with complete, small and mismatched real libraries, compared with Monte Carlo refits and regression."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

import bayesunmix as bu
from bayesunmix.core.types import Matrix
from bayesunmix.diagnostics import score
from bayesunmix.simulation.cases import truncate_library
from bayesunmix.simulation.datasets import load_arrays, load_real_classes
from bayesunmix.simulation.scenes import (
    DEFAULT_BRIGHTNESS_SD,
    DEFAULT_NOISE_SD,
    Mixtures,
    mix_held_out_spectra,
    mix_spectra,
)
from bayesunmix.simulation.scoring import average_scores, compute_rmse
from benchmarks.baselines.least_squares import sample_monte_carlo_refits
from benchmarks.baselines.regression import predict_neural_network, predict_random_forest
from benchmarks.blind import compute_presence_calibration_error
from benchmarks.common import Rows, get_abundance_draws, get_abundance_mean, run_unmix, score_result

SEEDS = range(5)
LIBRARY_NAMES = "earthlib", "emit", "urban_bundles", "jasper_bundles", "samson_bundles"
BASELINE_PIXEL_COUNT = 500
REGION_PIXEL_COUNT = 1000
FIELD_COUNT = 40
FIELD_PIXEL_COUNT = 25
PURE_REGION_TOLERANCE = 0.005  # per pixel; the total of a pure region can only be underestimated


def _mix_scene(library_name: str, seed: int) -> Mixtures:
    return mix_held_out_spectra(load_real_classes(library_name), seed)


def _mix_with_gain_error(library_name: str, seed: int) -> Mixtures:
    """Return a scene times a sinusoidal gain with amplitude 10% and 0.5 to 1.5 periods over the bands."""
    scene = _mix_scene(library_name, seed)
    extra_periods, phase = np.random.default_rng(seed).random(2)
    band_positions = np.linspace(0, 1, scene.spectra.shape[1])
    gain = 1 + 0.1 * np.sin(2 * np.pi * ((0.5 + extra_periods) * band_positions + phase))
    return replace(scene, spectra=scene.spectra * gain)


def _mix_held_out_subclasses(library_name: str, seed: int) -> Mixtures:
    """Return a scene mixed from half of each class's named subclasses, with the others as its library."""
    arrays = load_arrays(f"libraries/{library_name}")
    rng = np.random.default_rng(seed)
    library = {}
    held_out_classes = []
    for label, members in load_real_classes(library_name).items():
        subclass_labels = arrays["subclasses"][arrays["classes"] == label]
        if len(set(subclass_labels)) == 1:
            subclass_labels = np.arange(len(members))
        shuffled_labels = rng.permutation(np.unique(subclass_labels))
        is_held_out = np.isin(subclass_labels, shuffled_labels[: len(shuffled_labels) // 2])
        library[label] = members[~is_held_out]
        held_out_classes.append(members[is_held_out])
    fractions = _mix_scene(library_name, seed).fractions
    return Mixtures(mix_spectra(rng, held_out_classes, fractions), fractions, library)


SIMULATORS_BY_CONDITION: dict[str, Callable[[str, int], Mixtures]] = {
    "all spectra": _mix_scene,
    "10 per class": lambda library_name, seed: truncate_library(_mix_scene(library_name, seed), 10),
    "3 per class": lambda library_name, seed: truncate_library(_mix_scene(library_name, seed), 3),
    "10% gain error": _mix_with_gain_error,
    "held-out subclasses": _mix_held_out_subclasses,
}


def _iterate_cases(library_names: Sequence[str]) -> Iterator[tuple[dict[str, str], list[Mixtures]]]:
    """Yield each case's label columns, and its scene for each of `SEEDS`."""
    for library_name in library_names:
        for condition, mix_scene in SIMULATORS_BY_CONDITION.items():
            if mix_scene is _mix_held_out_subclasses and library_name != "earthlib":
                continue  # no other library has subclass labels
            scenes = [mix_scene(library_name, seed) for seed in SEEDS]
            yield {"library": library_name, "condition": condition}, scenes


def _compute_totals_coverage(result: xr.DataTree, fractions: Matrix, region_size: int) -> float:
    """Return the coverage of the nonzero class totals, over regions of `region_size` consecutive pixels."""
    totals = bu.totals(result, 1 + np.arange(len(fractions)) // region_size)
    truth = fractions.reshape(-1, region_size, fractions.shape[1]).sum(1)
    tolerance = np.where(np.isclose(truth, region_size), PURE_REGION_TOLERANCE * region_size, 0)
    is_covered = (totals["lower"].values <= truth) & (truth - tolerance <= totals["upper"].values)
    return float(is_covered[truth > 0].mean())


def benchmark_library_conditions() -> Rows:
    """Score the fractions and the regional totals under each condition of the library."""
    for labels, scenes in _iterate_cases(LIBRARY_NAMES):
        scores = []
        for scene in scenes:
            result = run_unmix(scene.spectra, scene.library)
            totals_coverage = _compute_totals_coverage(result, scene.fractions, REGION_PIXEL_COUNT)
            scores.append(score_result(result, scene) | {"totals": totals_coverage})
        yield labels | average_scores(scores)


def _score_methods(scene: Mixtures, include_network: bool) -> dict[str, float]:
    """Return the scores of FCA and of the baselines, on the first `BASELINE_PIXEL_COUNT` pixels."""
    spectra = scene.spectra[:BASELINE_PIXEL_COUNT]
    truth = scene.fractions[:BASELINE_PIXEL_COUNT]
    classes = list(scene.library.values())
    result = run_unmix(scene.spectra, scene.library, draws=100)
    fca_scores = score(get_abundance_draws(result)[:, :BASELINE_PIXEL_COUNT], truth)
    scores = {"CRPS, FCA": fca_scores["crps"]}
    for spectra_per_class in 1, 3, 10:
        draws = sample_monte_carlo_refits(
            spectra, classes, spectra_per_class, normalize=spectra_per_class == 1
        )
        scores[f"CRPS, refits of {spectra_per_class}"] = score(draws, truth)["crps"]
    network_rmse = (
        compute_rmse(predict_neural_network(spectra, classes), truth) if include_network else np.nan
    )
    return scores | {
        "CRPS, forest": score(predict_random_forest(spectra, classes), truth)["crps"],
        "RMSE, FCA": fca_scores["rmse"],
        "RMSE, network": network_rmse,
    }


def benchmark_library_baselines() -> Rows:
    """Compare FCA with the best Monte Carlo refits, a random forest and a neural network."""
    for labels, scenes in _iterate_cases(LIBRARY_NAMES[:3]):
        include_network = labels["condition"] == "all spectra"
        scores = average_scores([_score_methods(scene, include_network) for scene in scenes])
        refit_columns = [column for column in scores if "refits" in column]
        best_refit_crps = min(scores.pop(column) for column in refit_columns)
        yield {
            **labels,
            "CRPS, best refits": best_refit_crps,
            **scores,
            "CRPS over the best baseline's": scores["CRPS, FCA"]
            / min(best_refit_crps, scores["CRPS, forest"]),
        }


def _score_uniform_fields(library_name: str, seed: int) -> dict[str, float]:
    """Score fields whose pixels share one mixture of the same spectra, and differ in brightness and noise."""
    classes = load_real_classes(library_name)
    fields = mix_held_out_spectra(classes, seed, FIELD_COUNT, brightness_sd=0, noise_sd=0)
    rng = np.random.default_rng(seed)
    brightness = rng.lognormal(0, DEFAULT_BRIGHTNESS_SD, (FIELD_COUNT * FIELD_PIXEL_COUNT, 1))
    spectra = rng.normal(fields.spectra.repeat(FIELD_PIXEL_COUNT, 0) * brightness, DEFAULT_NOISE_SD)
    fractions = fields.fractions.repeat(FIELD_PIXEL_COUNT, 0)
    result = run_unmix(spectra, fields.library)
    return {
        "fields: pixel coverage": score(get_abundance_draws(result), fractions)["coverage"],
        "fields: totals coverage": _compute_totals_coverage(result, fractions, FIELD_PIXEL_COUNT),
    }


def _compute_shaded_scene_bias(library_name: str, seed: int) -> float:
    """Return the largest absolute bias of a class, on 6 bands whose brightness is 50 to 100%."""
    scene = mix_held_out_spectra(load_real_classes(library_name, 6), seed)
    illumination = np.random.default_rng(seed).uniform(0.5, 1, (len(scene.spectra), 1))
    estimate = get_abundance_mean(run_unmix(scene.spectra * illumination, scene.library))
    return float(np.abs(np.mean(estimate - scene.fractions, axis=0)).max())


def benchmark_assumption_violations() -> Rows:
    """Report the calibration of `presence`, the bias under shade, and coverage with correlated pixels."""
    for library_name in LIBRARY_NAMES[:2]:
        scenes = [_mix_scene(library_name, seed) for seed in SEEDS]
        presence = np.array([run_unmix(scene.spectra, scene.library)["maps"]["presence"] for scene in scenes])
        is_present = np.array([scene.fractions > 0 for scene in scenes])
        yield {
            "library": library_name,
            "presence calibration error": compute_presence_calibration_error(
                presence, is_present, bin_count=10
            ),
            "6 shaded bands: max bias": np.mean(
                [_compute_shaded_scene_bias(library_name, seed) for seed in SEEDS]
            ),
        } | average_scores([_score_uniform_fields(library_name, seed) for seed in SEEDS])


BENCHMARKS = {
    "libraries": benchmark_library_conditions,
    "library_peers": benchmark_library_baselines,
    "hard_scenes": benchmark_assumption_violations,
}
