"""FCA with a library: cost relative to 50 NNLS refits, and error relative to long Metropolis chains."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import xarray as xr

from bayesunmix.core.types import AnyArray, Matrix
from bayesunmix.inference.applied_result import AppliedResult
from bayesunmix.inference.conditional import ConditionalSampler
from bayesunmix.inference.pixel_summary import SummaryRequest
from bayesunmix.inputs.cube import extract_valid_pixels
from bayesunmix.simulation.cases import THREE_CLASS_PROPORTIONS, build_measured_cases
from bayesunmix.simulation.datasets import ClassSpectra, load_real_classes
from bayesunmix.simulation.scenes import DEFAULT_SUPPORT_SIZE_PROBABILITIES, Mixtures, mix_held_out_spectra
from benchmarks.baselines.least_squares import sample_monte_carlo_refits
from benchmarks.common import Rows, format_number, run_unmix
from benchmarks.timing import measure_cpu_time

SEED = 17
WARMUP_PIXEL_COUNT = 600
BASELINE_PIXEL_COUNT = 2000  # the baseline's cost is proportional to the number of pixels
SIMULATED_PIXEL_COUNT = 12_000
EXACT_PIXEL_COUNT = 4000
COMPARED_PIXEL_COUNT = 256
COMPARED_MAP_NAMES = "abundance_mean", "abundance_sd"
LONG_DRAW_COUNT = 1500  # of each chain, in two runs of two chains
LONG_WARMUP_COUNT = 50
MIN_COMPARED_SD = 0.001
USGS_CHAPTERS = "mineral", "artificial", "organic", "vegetation"
MAX_MISSING_PROPORTION = 0.05  # of a chapter's spectra, in a band that is kept


def _select_minerals(class_count: int) -> ClassSpectra:
    """Return the `class_count` minerals that have the most spectra in the USGS library of 1995."""
    classes = load_real_classes("usgs1995")
    names = sorted(classes, key=lambda name: len(classes[name]), reverse=True)[:class_count]
    return {name: classes[name] for name in names}


def _select_chapters(band_stride: int = 1) -> ClassSpectra:
    """Return `USGS_CHAPTERS` of library 7: the bands that most spectra have, and the complete spectra."""
    classes = load_real_classes("usgs_splib07")
    band_mask = np.all(
        [np.isnan(classes[name]).mean(0) < MAX_MISSING_PROPORTION for name in USGS_CHAPTERS], axis=0
    )
    classes = {name: classes[name][:, band_mask][:, ::band_stride] for name in USGS_CHAPTERS}
    return {name: members[np.isfinite(members).all(1)] for name, members in classes.items()}


def _mix_scene(classes: ClassSpectra, pixel_count: int, **noise_options: float) -> Mixtures:
    probabilities = THREE_CLASS_PROPORTIONS if len(classes) == 3 else DEFAULT_SUPPORT_SIZE_PROBABILITIES
    return mix_held_out_spectra(classes, SEED, pixel_count, probabilities, **noise_options)


def _repeat_pixels(case: Mixtures, pixel_count: int) -> Mixtures:
    """Return a measured case with its pixels repeated. No stage is faster for repeated pixels."""
    return replace(case, spectra=np.resize(case.spectra, (pixel_count, case.spectra.shape[1])))


def _iterate_speed_cases() -> Iterator[tuple[str, Mixtures, int]]:
    """Yield each case's name, its input, and the target for the baseline's CPU time over that of `unmix`."""
    measured_cases = build_measured_cases()
    potsdam = measured_cases["Potsdam, Berlin's library"]
    for name in "emit", "earthlib", "jasper_bundles":
        yield name, _mix_scene(load_real_classes(name), 10**5), 15
    yield "usgs_splib07", _mix_scene(_select_chapters(), 10**5), 15
    yield "Potsdam, measured", _repeat_pixels(potsdam, 10**5), 15
    yield "emit", _mix_scene(load_real_classes("emit", 6), 10**6), 30
    yield "earthlib", _mix_scene(load_real_classes("earthlib", 10), 10**6), 30
    yield "usgs_splib07", _mix_scene(_select_chapters(band_stride=26), 10**6), 30
    yield "Australia, measured", _repeat_pixels(measured_cases["Australia, emit"], 10**6), 30
    yield "urban_bundles", _mix_scene(load_real_classes("urban_bundles"), 30_000), 5
    yield "Berlin, measured", _repeat_pixels(measured_cases["Berlin, 6 classes"], 30_000), 5
    for class_count in 8, 12:
        yield "usgs1995", _mix_scene(_select_minerals(class_count), 30_000), 5
    for name in "earthlib", "jasper_bundles":
        yield name, _mix_scene(load_real_classes(name), 2000), 2
    yield "Potsdam, measured", _repeat_pixels(potsdam, 2000), 2


def _measure_baseline_time(case: Mixtures) -> float:
    """Return the CPU seconds per pixel of the Monte Carlo refits."""
    spectra = case.spectra[:BASELINE_PIXEL_COUNT]
    _, seconds = measure_cpu_time(
        sample_monte_carlo_refits, spectra, list(case.library.values()), 1, normalize=True
    )
    return seconds / len(spectra)


def benchmark_pixel_speed() -> Rows:
    """Compare the CPU time per pixel of a whole call with the baseline's, timed before and after it."""
    for name, case, target_ratio in _iterate_speed_cases():
        run_unmix(case.spectra[:WARMUP_PIXEL_COUNT], case.library)  # loads the kernels
        first_baseline_seconds = _measure_baseline_time(case)
        result, total_seconds = measure_cpu_time(run_unmix, case.spectra, case.library)
        baseline_seconds = (first_baseline_seconds + _measure_baseline_time(case)) / 2
        seconds = total_seconds / len(case.spectra)
        alternative_count = sum(
            str(variable).endswith("_model_weight") for variable in result["fitted_model"].data_vars
        )
        yield {
            "library": name,
            "classes": len(case.library),
            "bands": case.spectra.shape[1],
            "pixels": f"{len(case.spectra):,}",
            "models": 1 + alternative_count,
            "CPU µs per pixel": format_number(1e6 * seconds),
            "50 refits": format_number(1e6 * baseline_seconds),
            "ratio": format_number(baseline_seconds / seconds),
            "target": target_ratio,
        }


def _mix_exact_minerals(class_count: int, noise_sd: float) -> Mixtures:
    """Return mixtures of exactly the library's spectra, one per mineral, which gives narrow posteriors."""
    # Each spectrum is doubled, so that the library's half equals the held-out half.
    classes = {name: members[:1].repeat(2, 0) for name, members in _select_minerals(class_count).items()}
    return _mix_scene(classes, EXACT_PIXEL_COUNT, brightness_sd=0.0, noise_sd=noise_sd)


def _iterate_accuracy_cases() -> Iterator[tuple[str, Mixtures, bool]]:
    """Yield each case's name, its input, and the `adapt` option of `unmix`."""
    measured_cases = build_measured_cases()
    for name in "Australia, emit", "Berlin, 6 classes":
        yield name, measured_cases[name], True
    for name in "emit", "earthlib", "urban_bundles":
        yield name, _mix_scene(load_real_classes(name), SIMULATED_PIXEL_COUNT), True
    yield "usgs_splib07", _mix_scene(_select_chapters(), SIMULATED_PIXEL_COUNT), True
    for class_count in 8, 12:
        yield (
            f"usgs1995, {class_count} classes",
            _mix_scene(_select_minerals(class_count), SIMULATED_PIXEL_COUNT),
            True,
        )
    for class_count, noise_sd in (3, 0.02), (3, 0.005), (4, 0.02), (4, 0.005), (6, 0.004):
        yield (
            f"{class_count} exact minerals, noise {noise_sd}",
            _mix_exact_minerals(class_count, noise_sd),
            False,
        )


def _sample_long_chains(result: xr.DataTree, spectra: Matrix, seed: int) -> AnyArray:
    """Return the means and SDs (2, pixel, class) of Metropolis chains, given the result's global draws."""
    sampler = AppliedResult(result).fitted_model.conditional_sampler
    global_draws = {
        name: draws.take(range(LONG_DRAW_COUNT), 1, mode="wrap")
        for name, draws in sampler.global_draws.items()
    }
    sampler = replace(
        sampler, draw_count=LONG_DRAW_COUNT, warmup_count=LONG_WARMUP_COUNT, global_draws=global_draws
    )
    pixels = extract_valid_pixels(spectra[:, result["fitted_model"]["band_mask"].values.astype(bool)])
    # The base class's method runs chains, where FCA's override would use quadrature.
    pixel_summary = ConditionalSampler.summarize_pixels(
        sampler, np.random.default_rng(seed), pixels, SummaryRequest(len(pixels), 0), 1, lambda _: None
    )
    return np.array([pixel_summary.summary.maps[name] for name in COMPARED_MAP_NAMES])


def _format_errors(errors: AnyArray) -> str:
    """Return the root mean square of `errors`, and in parentheses the 95th percentile of their magnitude."""
    return f"{np.sqrt(np.mean(errors**2)):.3f} ({np.quantile(np.abs(errors), 0.95):.2f})"


def benchmark_pixel_accuracy() -> Rows:
    """Report the maps' errors in posterior SDs, over the fractions whose SD is at least `MIN_COMPARED_SD`."""
    for name, case, adapt in _iterate_accuracy_cases():
        result = run_unmix(case.spectra, case.library, adapt=adapt)
        actual = np.array(
            [result["maps"][map_name].values[:COMPARED_PIXEL_COUNT] for map_name in COMPARED_MAP_NAMES]
        )
        long_runs = [
            _sample_long_chains(result, case.spectra[:COMPARED_PIXEL_COUNT], seed) for seed in (0, 1)
        ]
        expected = np.mean(long_runs, axis=0)
        _, expected_sd = expected
        is_compared = expected_sd >= MIN_COMPARED_SD
        mean_errors, sd_errors = (actual - expected)[:, is_compared] / expected_sd[is_compared]
        _, monte_carlo_errors = (long_runs[0] - expected)[:, is_compared] / expected_sd[is_compared]
        quadrature_proportion = result["sample_stats"].get("quadrature_share", np.zeros(1)).mean().item()
        yield {
            "case": name,
            "median SD": f"{np.median(expected_sd.max(1)):.2g}",
            "by quadrature": f"{quadrature_proportion:.0%}",
            "error of the means": _format_errors(mean_errors),
            "of the SDs": _format_errors(sd_errors),
            "of the long run's SDs": _format_errors(monte_carlo_errors),
        }


BENCHMARKS = {"speed": benchmark_pixel_speed, "accuracy": benchmark_pixel_accuracy}
