"""`interpolate`, compared with scikit-learn's Gaussian process and inverse-distance weighting."""

import resource
import time

import numpy as np
import pandas as pd

import bayesunmix as bu
from bayesunmix.core.geometry import ilr_inverse
from bayesunmix.simulation.point_samples import (
    SPLIT_COUNT,
    SURVEY_TABLES,
    load_survey_split,
    simulate_random_fields,
)
from bayesunmix.simulation.scoring import compute_coverage, compute_rmse
from benchmarks.baselines.spatial import interpolate_by_inverse_distance, interpolate_with_scikit_learn
from benchmarks.common import Rows
from benchmarks.timing import measure_cpu_time

BASELINE_RMSE_COLUMNS = ["GP mean", "GP geodesic", "IDW 12", "IDW all"]
INTERVAL_SCORE_PENALTY = 20  # 2 / alpha, for a 90% interval
TIMED_SAMPLE_COUNT = 1500
TIMED_TARGET_COUNT = 300
LARGE_SAMPLE_COUNT = 10**5
LARGE_GRID_SIDE = 1000
SCORED_CELL_COUNT = 2000


def _score_split(survey_name: str, seed: int) -> dict[str, float]:
    """Return each method's RMSE on one split, and the coverage and interval score of those with intervals."""
    points, values, targets, truth = load_survey_split(survey_name, seed)
    result = bu.interpolate(points, values, targets, random_seed=0)
    baseline = interpolate_with_scikit_learn(points, values, targets)
    estimates = {
        "RMSE": result["mean"],
        "GP mean": baseline["mean"],
        "GP geodesic": baseline["geodesic_mean"],
        "IDW 12": interpolate_by_inverse_distance(points, values, targets, 12),
        "IDW all": interpolate_by_inverse_distance(points, values, targets, len(points)),
    }
    scores = {label: compute_rmse(estimate, truth) for label, estimate in estimates.items()}
    for prefix, summary in ("", result), ("GP ", baseline):
        lower = np.asarray(summary["lower"])
        upper = np.asarray(summary["upper"])
        exceedances = np.maximum(lower - truth, 0) + np.maximum(truth - upper, 0)
        scores[f"{prefix}coverage"] = compute_coverage(lower, upper, truth)
        scores[f"{prefix}interval score"] = np.mean(upper - lower + INTERVAL_SCORE_PENALTY * exceedances)
    return scores


def benchmark_survey_accuracy() -> Rows:
    """Report the mean scores on real surveys, and how often the RMSE is at most the best baseline's."""
    for name in SURVEY_TABLES:
        scores = pd.DataFrame([_score_split(name, seed) for seed in range(SPLIT_COUNT)])
        best_baseline = scores[BASELINE_RMSE_COLUMNS].mean().idxmin()
        yield {
            "survey": name,
            **{label: f"{value:#.4g}" for label, value in scores.mean().items()},
            "splits won": f"{(scores['RMSE'] <= scores[best_baseline]).sum()} of {SPLIT_COUNT}",
        }


def benchmark_interpolation_speed() -> Rows:
    """Measure the CPU seconds to fit and predict the GEMAS survey."""
    points, values, targets, _ = load_survey_split(
        "gemas", 0, TIMED_SAMPLE_COUNT + TIMED_TARGET_COUNT, TIMED_TARGET_COUNT
    )
    # The zero makes this first call load the imputation kernel too.
    bu.interpolate(points[:50], np.vstack([[1, 1, 0], values[1:50]]), targets)
    _, seconds = measure_cpu_time(bu.interpolate, points, values, targets, random_seed=0)
    _, baseline_seconds = measure_cpu_time(interpolate_with_scikit_learn, points, values, targets)
    yield {
        "samples": len(points),
        "seconds": seconds,
        "scikit-learn": baseline_seconds,
        "ratio": baseline_seconds / seconds,
    }


def benchmark_large_survey() -> Rows:
    """Measure a large survey in which 5% of one part is censored.

    The peak memory is that of the process, so it is valid only if no other benchmark ran before.
    """
    rng = np.random.default_rng(0)
    points = rng.random((LARGE_SAMPLE_COUNT, 2))
    cells = (np.indices((LARGE_GRID_SIDE, LARGE_GRID_SIDE)).reshape(2, -1).T + 0.5) / LARGE_GRID_SIDE
    scored_indices = rng.choice(len(cells), SCORED_CELL_COUNT)
    field = simulate_random_fields(rng, np.vstack([points, cells[scored_indices]]), 2, length_scale=0.05)
    values, truth = np.split(ilr_inverse(field + rng.normal(0, 0.3, field.shape)), [len(points)])
    values[values[:, 0] < np.quantile(values[:, 0], 0.05), 0] = 0
    start_seconds = time.perf_counter()
    result = bu.interpolate(points, values, cells, random_seed=0).isel(point=scored_indices)
    yield {
        "samples": len(points),
        "cells": len(cells),
        "wall seconds": time.perf_counter() - start_seconds,
        "peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
        "coverage": compute_coverage(result["lower"], result["upper"], truth),
    }


BENCHMARKS = {
    "interpolation_accuracy": benchmark_survey_accuracy,
    "interpolation_speed": benchmark_interpolation_speed,
    "interpolation_scale": benchmark_large_survey,
}
