"""The effect of the Markov random field on simulated patches, on measured areas and on CPU time."""

import json
from itertools import product

import numpy as np

from bayesunmix.diagnostics import score
from bayesunmix.simulation.datasets import load_arrays, load_real_classes
from bayesunmix.simulation.scenes import mix_held_out_spectra, mix_patches
from bayesunmix.simulation.scoring import average_scores
from benchmarks.common import Rows, get_abundance_draws, run_unmix
from benchmarks.hysu import score_target_areas
from benchmarks.timing import measure_cpu_time

SEEDS = range(5)
PATCH_SCENE_SIDE = 64
TIMED_SCENE_SIDE = 316  # about 100,000 pixels
# The kind of patch, and whether a patch's pixels share their endmember spectra.
PATCH_SCENES = {
    "pure": ("pure", False),
    "mixed": ("mixed", False),
    "constant": ("constant", False),
    "mixed, shared spectra": ("mixed", True),
}
CONTEXTS = "none", "mrf"
HYSU_TARGET_WINDOW = np.s_[23:61, 43:64]


def _score_patch_scenes(library_name: str, scene_name: str, context: str) -> dict[str, float]:
    """Return the mean scores over `SEEDS`."""
    side = PATCH_SCENE_SIDE
    scores = []
    for seed in SEEDS:
        scene = mix_patches(load_real_classes(library_name), seed, side, *PATCH_SCENES[scene_name])
        result = run_unmix(scene.spectra.reshape(side, side, -1), scene.library, context=context)
        draws = get_abundance_draws(result)
        scores.append(score(draws.reshape(len(draws), side**2, -1), scene.fractions))
    return average_scores(scores)


def benchmark_patch_accuracy() -> Rows:
    """Score images of Voronoi patches without and with the MRF."""
    cases = [*product(["earthlib"], PATCH_SCENES), *product(["emit", "urban_bundles"], ["pure", "mixed"])]
    for library_name, scene_name in cases:
        independent_scores = _score_patch_scenes(library_name, scene_name, "none")
        mrf_scores = _score_patch_scenes(library_name, scene_name, "mrf")
        row = {
            "library": library_name,
            "patches": scene_name,
            "RMSE reduction": f"{1 - mrf_scores['rmse'] / independent_scores['rmse']:.0%}",
        }
        for name in "rmse", "coverage", "present", "crps":
            row[name] = f"{independent_scores[name]:.3f} → {mrf_scores[name]:.3f}"
        yield row


def benchmark_hysu_areas() -> Rows:
    """Score the areas of the HySU targets, in pixels, without and with the MRF."""
    arrays = load_arrays("scenes/hysu")
    cube = arrays["cube"][HYSU_TARGET_WINDOW]
    size_labels = arrays["size_roi"][HYSU_TARGET_WINDOW]
    libraries = {"image": arrays["endmembers"], "field": arrays["field_endmembers"]}
    for source, context in product(libraries, CONTEXTS):
        result = run_unmix(cube, libraries[source], context=context)
        scores = score_target_areas(get_abundance_draws(result), size_labels, arrays)
        errors_by_size = zip(arrays["target_side_m"], scores.absolute_errors.mean(1), strict=True)
        yield {
            "spectra": source,
            "context": context,
            "strength": float(json.loads(result.attrs["settings"]).get("context_strength", 0)),
            **{f"{side_metres:g} m": error for side_metres, error in errors_by_size},
            "covered, of 25": scores.covered_count,
        }


def benchmark_mrf_speed() -> Rows:
    """Measure the CPU time per pixel without and with the MRF."""
    side = TIMED_SCENE_SIDE
    classes = load_real_classes("earthlib")
    scenes = {
        "mixed patches": mix_patches(classes, 0, side),
        "independent pixels": mix_held_out_spectra(classes, 0, side**2),
    }
    warmup_cube = scenes["mixed patches"].spectra[:900].reshape(30, 30, -1)
    run_unmix(warmup_cube, classes, context="mrf")  # compiles the kernels
    for (name, scene), context in product(scenes.items(), CONTEXTS):
        cube = scene.spectra.reshape(side, side, -1)
        _, seconds = measure_cpu_time(run_unmix, cube, scene.library, context=context)
        yield {"scene": name, "context": context, "CPU µs per pixel": round(1e6 * seconds / side**2)}


BENCHMARKS = {
    "context_patches": benchmark_patch_accuracy,
    "context_hysu": benchmark_hysu_areas,
    "context_speed": benchmark_mrf_speed,
}
