"""FCA with few bands, few pixels, other units and absent classes."""

from itertools import product
from typing import Any

import numpy as np

from bayesunmix.simulation.datasets import load_real_classes
from bayesunmix.simulation.scenes import mix_held_out_spectra
from bayesunmix.simulation.scoring import average_scores, compute_rmse
from bayesunmix.simulation.spectra import compute_class_means
from benchmarks.common import Rows, get_abundance_draws, get_abundance_mean, run_unmix, unmix_and_score

SEEDS = range(5)
BATCHED_PIXEL_COUNT = 120
REFLECTANCE_GAIN = 1e4


def score_held_out_scenes(
    library_name: str, band_count: int | None = None, **options: Any
) -> dict[str, float]:
    """Return the mean scores of held-out mixtures over `SEEDS`. `options` are passed to `unmix`."""
    classes = load_real_classes(library_name, band_count)
    return average_scores([unmix_and_score(mix_held_out_spectra(classes, seed), **options) for seed in SEEDS])


def benchmark_few_bands() -> Rows:
    """Score held-out mixtures on as few bands as a multispectral sensor has."""
    for library_name, band_count in product(("earthlib", "emit"), (4, 6, 10)):
        yield {"library": library_name, "bands": band_count} | score_held_out_scenes(library_name, band_count)


def benchmark_invariance() -> Rows:
    """Measure how the fractions depend on the batch size, the units, and a class that the scene lacks."""
    classes = load_real_classes("earthlib")
    scene = mix_held_out_spectra(classes, 0)
    scene_mean = get_abundance_mean(run_unmix(scene.spectra, scene.library))

    fractions = scene.fractions[:BATCHED_PIXEL_COUNT]
    scene_rmse = compute_rmse(scene_mean[:BATCHED_PIXEL_COUNT], fractions)
    for batch_size in 1, 10:
        batches = np.split(scene.spectra[:BATCHED_PIXEL_COUNT], BATCHED_PIXEL_COUNT // batch_size)
        batched_mean = np.vstack([get_abundance_mean(run_unmix(batch, scene.library)) for batch in batches])
        yield {
            "check": f"RMSE in batches of {batch_size}, over that of one call",
            "value": compute_rmse(batched_mean, fractions) / scene_rmse,
        }

    scaled_library = {name: REFLECTANCE_GAIN * members for name, members in scene.library.items()}
    scaled_mean = get_abundance_mean(run_unmix(REFLECTANCE_GAIN * scene.spectra, scaled_library))
    yield {
        "check": "Largest change of a fraction between units of 0-1 and 0-10000",
        "value": np.abs(scaled_mean - scene_mean).max(),
    }

    for label, reduce_library in ("library", dict), ("class means", compute_class_means):
        absent_fractions = []
        for class_index, class_name in enumerate(classes):
            scene = mix_held_out_spectra(classes, class_index, absent=[class_name])
            draws = get_abundance_draws(run_unmix(scene.spectra, reduce_library(scene.library)))
            absent_fractions.append(draws[..., class_index].mean())
        yield {"check": f"Largest mean fraction of an absent class ({label})", "value": max(absent_fractions)}


BENCHMARKS = {"few_bands": benchmark_few_bands, "fca_invariance": benchmark_invariance}
