"""Mahalanobis superpixels, compared with scikit-image's SLIC on Indian Pines."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

import bayesunmix as bu
from bayesunmix.core.superpixels import compute_principal_scores
from bayesunmix.core.types import AnyArray
from bayesunmix.simulation.datasets import load_arrays
from bayesunmix.simulation.scoring import compute_achievable_accuracy
from benchmarks.baselines.spatial import segment_with_slic
from benchmarks.common import Rows
from benchmarks.timing import measure_cpu_time

SLIC_COMPACTNESS_GRID = 0.01, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.3, 0.5, 1, 3, 10
TIMING_REPEAT_COUNT = 5


def _load_indian_pines() -> tuple[dict[str, AnyArray], AnyArray]:
    """Return the image as 3 and 5 principal components and as all bands, and its labels (0 is unlabelled)."""
    arrays = load_arrays("scenes/indian_pines")
    cube = arrays["cube"]
    spectra = cube.reshape(-1, cube.shape[2])
    images = {
        f"{count} components": compute_principal_scores(spectra, count).reshape(*cube.shape[:2], count)
        for count in (3, 5)
    }
    return images | {"all bands": cube}, arrays["labels"]


def benchmark_superpixel_accuracy() -> Rows:
    """Compare the achievable accuracy with SLIC's best input and compactness, at equal segment counts."""
    images, labels = _load_indian_pines()
    for requested_count in 100, 200, 500:
        candidates = [
            segment_with_slic(image, requested_count, compactness)
            for image, compactness in product(images.values(), SLIC_COMPACTNESS_GRID)
        ]
        for name, mask in ("all", labels >= 0), ("labelled", labels > 0):
            accuracies = [
                compute_achievable_accuracy(candidate[mask], labels[mask]) for candidate in candidates
            ]
            segment_count = len(np.unique(candidates[np.argmax(accuracies)]))
            segments = bu.superpixels(images["all bands"], segment_count).values
            yield {
                "pixels": name,
                "segments": int(segments.max()),
                "accuracy": compute_achievable_accuracy(segments[mask], labels[mask]),
                "SLIC's best": max(accuracies),
            }


def _measure_min_milliseconds(function: Callable[..., Any], *arguments: Any) -> float:
    return 1e3 * min(measure_cpu_time(function, *arguments)[1] for _ in range(TIMING_REPEAT_COUNT))


def benchmark_superpixel_speed() -> Rows:
    """Compare the CPU time with SLIC's."""
    images, _ = _load_indian_pines()
    for (name, image), segment_count in product(images.items(), (200, 1000)):
        milliseconds = _measure_min_milliseconds(bu.superpixels, image, segment_count)
        slic_milliseconds = _measure_min_milliseconds(segment_with_slic, image, segment_count, 0.1)
        yield {
            "input": name,
            "segments": segment_count,
            "CPU ms": milliseconds,
            "SLIC, CPU ms": slic_milliseconds,
            "ratio": milliseconds / slic_milliseconds,
        }


BENCHMARKS = {
    "superpixel_accuracy": benchmark_superpixel_accuracy,
    "superpixel_speed": benchmark_superpixel_speed,
}
