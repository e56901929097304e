"""The calibration of credible regions, statistical tests and the verdict, and their cost."""

import cProfile
import json
import pstats
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import bayesunmix as bu
from bayesunmix.core.types import AnyArray, FloatArray
from bayesunmix.diagnostics import ellipsoid, hdr, match_spectra, multimodality, score
from bayesunmix.inference.online_summary import OnlineSummary
from bayesunmix.simulation.datasets import load_real_classes
from bayesunmix.simulation.distributions import (
    NULL_BOUNDARY_CASES,
    REFERENCE_DISTRIBUTIONS,
    sample_chains_with_trace_ratio,
    sample_two_clusters,
)
from bayesunmix.simulation.laboratory import LABORATORY_RUNS, load_laboratory_set
from bayesunmix.simulation.scenes import mix_held_out_spectra
from benchmarks.common import Row, Rows, get_abundance_draws, get_class_spectra, run_unmix
from benchmarks.timing import measure_cpu_time

LIBRARY_NAMES = "earthlib", "emit", "urban_bundles", "jasper_bundles"
VERDICT_PIXEL_COUNT = 1000
VERDICT_SEEDS = range(10, 15)  # the thresholds of the checks were tuned on other seeds
SIGNIFICANCE_LEVELS = 0.05, 0.001
SHORT_CHAIN_DRAW_COUNT = 200
PROFILED_SCENE_SIDE = 300
# The functions whose cumulative time counts as diagnostics. None of them calls another.
DIAGNOSTIC_FUNCTION_NAMES = {
    "convergence",
    "check_model",
    "check_maps",
    "compute_maps",
    "write_nonlinear_map",
    "build_inspected_group",
}


def benchmark_region_coverage() -> Rows:
    """Report the probability mass in 90% regions that are estimated from many draws, and from few."""
    rng = np.random.default_rng(1)
    for name, sample_distribution in REFERENCE_DISTRIBUTIONS.items():
        row: Row = {"distribution": name}
        for build_region in hdr, ellipsoid:
            region = build_region(sample_distribution(rng, 50_000))
            small_sample_masses = [
                build_region(sample_distribution(rng, SHORT_CHAIN_DRAW_COUNT))
                .contains(sample_distribution(rng, 1000))
                .mean()
                for _ in range(100)
            ]
            row[f"{build_region.__name__}, 50,000 draws"] = region.contains(
                sample_distribution(rng, 100_000)
            ).mean()
            row[f"{build_region.__name__}, {SHORT_CHAIN_DRAW_COUNT} draws"] = np.mean(small_sample_masses)
        yield row


def _compute_trace_ratio_p_values(draws: FloatArray) -> AnyArray:
    """Return each pixel's p-value, with `draws` (draw, pixel, class) treated as two consecutive chains."""
    no_kept_draws = np.empty((0, *draws.shape[1:]), np.float32)
    summary = OnlineSummary(2, len(draws) // 2, no_kept_draws, np.arange(0))
    for draw in draws:
        summary.add_draw(draw)
    return summary.compute_summary().maps["trace_ratio_p"]


def _format_rejection_rates(p_values_by_case: list[AnyArray]) -> Row:
    """Return the largest rejection rate of any case, at each of `SIGNIFICANCE_LEVELS`."""
    return {
        f"at {level}": f"{max(np.mean(p_values <= level) for p_values in p_values_by_case):.4f}"
        for level in SIGNIFICANCE_LEVELS
    }


def benchmark_rejection_rates() -> Rows:
    """Report the false-positive rates of the trace-ratio and multimodality tests, and the latter's power."""
    rng = np.random.default_rng(1)
    for autocorrelation in 0, 0.5, 0.8:
        p_values_by_case = [
            _compute_trace_ratio_p_values(
                sample_chains_with_trace_ratio(
                    rng, ilr_mean, trace_ratio, SHORT_CHAIN_DRAW_COUNT, 20_000, autocorrelation
                )
            )
            for ilr_mean, trace_ratio in NULL_BOUNDARY_CASES
        ]
        yield {"test": f"trace ratio, autocorrelation {autocorrelation}"} | _format_rejection_rates(
            p_values_by_case
        )
    unimodal_distributions = {name: REFERENCE_DISTRIBUTIONS[name] for name in ("uniform", "against an edge")}
    for name, sample_distribution in (unimodal_distributions | {"two clusters": sample_two_clusters}).items():
        p_values = np.array(
            [multimodality(sample_distribution(rng, SHORT_CHAIN_DRAW_COUNT)) for _ in range(200)]
        )
        yield {"test": f"multimodality, {name}"} | _format_rejection_rates([p_values])


def _iterate_verdict_cases(library_name: str) -> Iterator[tuple[str, FloatArray, dict[str, Any]]]:
    """Yield a label, spectra and options of `unmix`, for correct libraries and then for three faults."""
    classes = load_real_classes(library_name)
    complete_scenes = [mix_held_out_spectra(classes, seed, VERDICT_PIXEL_COUNT) for seed in VERDICT_SEEDS]
    for scene in complete_scenes:
        yield "complete library", scene.spectra, {"endmembers": scene.library}

    omitted_pixel_count = VERDICT_PIXEL_COUNT // 10
    for seed, omitted_name in enumerate(classes, VERDICT_SEEDS.start):
        scene = mix_held_out_spectra(classes, seed, VERDICT_PIXEL_COUNT, absent=[omitted_name])
        library = {name: members for name, members in scene.library.items() if name != omitted_name}
        pure_pixels = mix_held_out_spectra(classes, seed, omitted_pixel_count, absent=list(library))
        scene.spectra[:omitted_pixel_count] = pure_pixels.spectra
        yield "a class with 10% of the pixels omitted", scene.spectra, {"endmembers": library}

    scene = complete_scenes[-1]
    last_class = list(scene.library.values())[-1]
    yield "one class duplicated", scene.spectra, {"endmembers": scene.library | {"duplicate": last_class}}
    yield "blind, one endmember too few", scene.spectra, {"n_endmembers": len(classes) - 1}


def benchmark_verdicts() -> Rows:
    """Count the runs whose verdict is "ok"."""
    verdicts = defaultdict(lambda: defaultdict(list))  # by case, then by library
    for library_name in LIBRARY_NAMES:
        for label, spectra, options in _iterate_verdict_cases(library_name):
            verdicts[label][library_name].append(run_unmix(spectra, **options).attrs["verdict"])
    for label, verdicts_by_library in verdicts.items():
        yield {"case": label} | {
            library_name: f"{run_verdicts.count('ok')} of {len(run_verdicts)}"
            for library_name, run_verdicts in verdicts_by_library.items()
        }


def benchmark_laboratory_verdicts() -> Rows:
    """Report the coverage and the verdict of each of `LABORATORY_RUNS`."""
    for set_name, model, is_blind in LABORATORY_RUNS:
        samples = load_laboratory_set(set_name)
        library = None if is_blind else samples.library
        result = run_unmix(samples.spectra, library, len(samples.endmembers), model=model)
        draws = get_abundance_draws(result)
        if is_blind:
            class_order, _ = match_spectra(get_class_spectra(result), samples.endmembers)
            draws = draws[..., class_order]
        checks = json.loads(result["checks"].attrs["table"])
        yield {
            "set": set_name,
            "model": model,
            "endmembers": "blind" if is_blind else "library",
            "coverage": score(draws, samples.fractions)["coverage"],
            "verdict": result.attrs["verdict"],
            "checks failed": sum(not check["passed"] for check in checks.values()),
            "recommends nmf": 'model="nmf"' in result.attrs["verdict_reasons"],
        }


def _compute_diagnostics_time_proportion(profile: cProfile.Profile) -> float:
    """Return the proportion of the profiled time that is spent in `DIAGNOSTIC_FUNCTION_NAMES`."""
    statistics = pstats.Stats(profile)
    seconds_by_name = defaultdict(float)
    for (file_name, _, function_name), (_, _, _, cumulative_seconds, _) in statistics.stats.items():
        if function_name in DIAGNOSTIC_FUNCTION_NAMES and "bayesunmix" in file_name:
            seconds_by_name[function_name] += cumulative_seconds
    missing_names = DIAGNOSTIC_FUNCTION_NAMES - seconds_by_name.keys()
    if missing_names:
        raise LookupError(
            f"the profile has no call of {sorted(missing_names)}; update DIAGNOSTIC_FUNCTION_NAMES"
        )
    return sum(seconds_by_name.values()) / statistics.total_tt


def benchmark_diagnostics_cost(side: int = PROFILED_SCENE_SIDE) -> Rows:
    """Measure the CPU seconds of the diagnostics and of the report, for a scene of `side` × `side` pixels."""
    scene = mix_held_out_spectra(load_real_classes("earthlib"), 0, side**2)
    cube = scene.spectra.reshape(side, side, -1).astype(np.float32)
    with tempfile.TemporaryDirectory() as directory:
        report_path = Path(directory, "report.html")
        bu.report(run_unmix(cube[:30, :30], scene.library), report_path)  # imports and compiles
        result, unmix_seconds = measure_cpu_time(run_unmix, cube, scene.library, cores=1)
        _, report_seconds = measure_cpu_time(bu.report, result, report_path)
        report_megabytes = report_path.stat().st_size / 1e6
    with cProfile.Profile() as profile:
        run_unmix(cube, scene.library, cores=1)
    diagnostics_seconds = unmix_seconds * _compute_diagnostics_time_proportion(profile)
    yield {
        "unmix, CPU s": unmix_seconds,
        "of which diagnostics": diagnostics_seconds,
        "report, CPU s": report_seconds,
        "proportion for both": (diagnostics_seconds + report_seconds) / (unmix_seconds + report_seconds),
        "report, MB": report_megabytes,
    }


BENCHMARKS = {
    "regions": benchmark_region_coverage,
    "false_alarms": benchmark_rejection_rates,
    "verdicts": benchmark_verdicts,
    "laboratory_verdicts": benchmark_laboratory_verdicts,
    "diagnostics_cost": benchmark_diagnostics_cost,
}
