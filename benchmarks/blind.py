"""FCA with endmembers that are estimated from the scene, and the estimation of their number."""

from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np

from bayesunmix.core.types import AnyArray, BoolArray, Matrix, Vector
from bayesunmix.diagnostics import match_spectra, score
from bayesunmix.inference.endmembers.model_order import estimate_endmember_count
from bayesunmix.inputs.cube import extract_valid_pixels
from bayesunmix.simulation.datasets import ClassSpectra, load_arrays, load_real_classes, load_reference_scene
from bayesunmix.simulation.scenes import mix_held_out_spectra
from bayesunmix.simulation.spectra import add_noise, compute_class_means, simulate_uniform_mixtures
from benchmarks.baselines.blind import fit_archetypes
from benchmarks.common import Rows, compute_spectral_angles, get_abundance_draws, get_class_spectra, run_unmix
from benchmarks.hysu import score_target_areas
from benchmarks.timing import measure_cpu_time

SEEDS = range(5)
INTERVAL_SEEDS = range(5, 9)
RARE_MINERAL_SEEDS = range(20, 30)
MODEL_ORDER_SEEDS = range(100, 110)
SCENE_NAMES = "samson", "jasper", "urban", "urban6", "dc2"
MIN_RARE_MINERAL_ANGLE_DEGREES = 12  # from the span of the scene's endmembers
MAX_DETECTION_ANGLE_DEGREES = 5
# Each maps a library to the `endmembers` argument of `unmix`.
LIBRARY_REDUCTIONS: dict[str, Callable[[ClassSpectra], object]] = {
    "none": lambda library: None,
    "one random spectrum": lambda library: [members[0] for members in library.values()],
    "class means": compute_class_means,
}


def _compute_blind_angles(cube: AnyArray, reference: Matrix, endmember_count: int, seed: int) -> Vector:
    """Unmix `cube` without a library, and return the angle in degrees to each `reference` spectrum."""
    result = run_unmix(cube, None, endmember_count, seed=seed)
    return compute_spectral_angles(get_class_spectra(result), reference)


def _load_mineral_spectra(band_count: int = 224) -> Matrix:
    """Return the USGS minerals (spectrum, band) on `band_count` evenly spaced bands."""
    spectra = load_arrays("libraries/usgs1995")["spectra"].astype(float)
    return spectra[:, np.linspace(0, spectra.shape[1] - 1, band_count).round().astype(int)]


def benchmark_spectral_angles() -> Rows:
    """Compare the angles to the reference endmembers, and the CPU time, with archetypal analysis."""
    warmup_scene = mix_held_out_spectra(load_real_classes("earthlib"), 0, 1000)
    run_unmix(warmup_scene.spectra, None, 4)  # compiles the kernels
    for name in SCENE_NAMES:
        cube, reference = load_reference_scene(name)
        runs = [measure_cpu_time(run_unmix, cube, None, len(reference), seed=seed) for seed in SEEDS]
        results, cpu_seconds = zip(*runs, strict=True)
        angles = [compute_spectral_angles(get_class_spectra(result), reference).mean() for result in results]
        spectra = cube.reshape(-1, cube.shape[2]).astype(float)
        archetypes, baseline_seconds = measure_cpu_time(fit_archetypes, spectra, len(reference))
        yield {
            "scene": name,
            "FCA, mean angle": np.mean(angles),
            "worst": max(angles),
            "SPAMS angle": compute_spectral_angles(archetypes, reference).mean(),
            "FCA, CPU s": np.mean(cpu_seconds),
            "SPAMS, CPU s": baseline_seconds,
            "verdicts ok": sum(result.attrs["verdict"] == "ok" for result in results),
        }


def compute_presence_calibration_error(
    probabilities: AnyArray, is_present: BoolArray, bin_count: int
) -> float:
    """Return the largest difference between mean probability and frequency, over bins of `probabilities`."""
    bin_indices = np.minimum(bin_count * probabilities, bin_count - 1).astype(int)
    bin_masks = (bin_indices == index for index in np.unique(bin_indices))
    return max(abs(probabilities[mask].mean() - is_present[mask].mean()) for mask in bin_masks)


def _score_reduced_library(library_name: str, reduction_name: str) -> dict[str, float]:
    """Return the scores of the pooled pixels of `INTERVAL_SEEDS`, with the library reduced as named."""
    draws_by_seed = []
    fractions_by_seed = []
    for seed in INTERVAL_SEEDS:
        scene = mix_held_out_spectra(load_real_classes(library_name), seed)
        endmembers = LIBRARY_REDUCTIONS[reduction_name](scene.library)
        result = run_unmix(scene.spectra, endmembers, len(scene.library))
        draws = get_abundance_draws(result)
        if endmembers is None:
            class_order, _ = match_spectra(get_class_spectra(result), compute_class_means(scene.library))
            draws = draws[..., class_order]
        draws_by_seed.append(draws)
        fractions_by_seed.append(scene.fractions)
    draws = np.hstack(draws_by_seed)
    fractions = np.vstack(fractions_by_seed)
    presence_error = compute_presence_calibration_error(
        np.mean(draws > 0, axis=0), fractions > 0, bin_count=5
    )
    return score(draws, fractions) | {"presence calibration error": presence_error}


def benchmark_interval_coverage() -> Rows:
    """Score held-out mixtures with no library, or with one spectrum per class."""
    for library_name, reduction_name in product(("earthlib", "emit", "jasper_bundles"), LIBRARY_REDUCTIONS):
        row = {"library": library_name, "endmembers": reduction_name}
        yield row | _score_reduced_library(library_name, reduction_name)


def _add_rare_mineral(name: str, seed: int) -> tuple[Matrix, Matrix]:
    """Return pixels of which 0.5% contain 70% or more of a distinct mineral, and the endmembers.

    `name` is a scene or a library. The mineral is the last endmember.
    """
    rng = np.random.default_rng(seed)
    if name in SCENE_NAMES:
        cube, endmembers = load_reference_scene(name)
        spectra = cube.reshape(-1, cube.shape[2]).astype(float)
    else:
        classes = load_real_classes(name)
        spectra = mix_held_out_spectra(classes, seed, 4000).spectra
        endmembers = compute_class_means(classes)
    minerals = _load_mineral_spectra(spectra.shape[1])
    minerals /= np.linalg.norm(minerals, axis=1, keepdims=True)
    cosines = np.linalg.norm(minerals @ np.linalg.qr(endmembers.T).Q, axis=1)
    is_distinct = cosines < np.cos(np.radians(MIN_RARE_MINERAL_ANGLE_DEGREES))
    mineral = rng.choice(minerals[is_distinct]) * np.linalg.norm(spectra, axis=1).mean()
    pixel_indices = rng.choice(len(spectra), len(spectra) // 200, replace=False)
    fractions = np.minimum(rng.uniform(0.7, 1.3, (len(pixel_indices), 1)), 1)
    brightness = rng.lognormal(0, 0.1, fractions.shape)
    mixed_spectra = fractions * mineral * brightness + (1 - fractions) * spectra[pixel_indices]
    spectra[pixel_indices] = rng.normal(mixed_spectra, 0.005)
    return spectra, np.vstack([endmembers, mineral])


def benchmark_rare_endmember() -> Rows:
    """Count the runs that recover a mineral which is in only 0.5% of the pixels."""
    for name in "samson", "jasper", "jasper_bundles", "emit", "earthlib":
        detection_count = 0
        for seed in RARE_MINERAL_SEEDS:
            spectra, endmembers = _add_rare_mineral(name, seed)
            angles = _compute_blind_angles(spectra, endmembers, len(endmembers), seed)
            if angles[-1] < MAX_DETECTION_ANGLE_DEGREES:
                detection_count += 1
        yield {
            "background": name,
            f"recovered within {MAX_DETECTION_ANGLE_DEGREES} degrees": detection_count,
            "runs": len(RARE_MINERAL_SEEDS),
        }


def benchmark_hysu_areas() -> Rows:
    """Score the areas of the HySU targets, in pixels, from one field spectrum per material."""
    arrays = load_arrays("scenes/hysu")
    for seed in SEEDS:
        result = run_unmix(arrays["cube"], arrays["field_endmembers"], seed=seed)
        scores = score_target_areas(get_abundance_draws(result), arrays["size_roi"], arrays)
        yield {
            "seed": seed,
            "covered, of 25": scores.covered_count,
            "3 m, mean error": scores.absolute_errors[0].mean(),
            "3 m, widest interval": scores.interval_widths[0].max(),
        }


def _estimate_model_order(spectra: AnyArray) -> int:
    return estimate_endmember_count(extract_valid_pixels(spectra), lambda _: lambda _: None).count


def _mix_peaked_spectra(endmember_count: int, seed: int) -> Matrix:
    spectra, _, _ = simulate_uniform_mixtures(2000, 100, endmember_count, seed=seed)
    return spectra


def _mix_minerals(endmember_count: int, seed: int, pixel_count: int) -> Matrix:
    rng = np.random.default_rng([endmember_count, seed])
    fractions = rng.dirichlet(np.ones(endmember_count), pixel_count)
    endmembers = rng.permutation(_load_mineral_spectra())[:endmember_count]
    return add_noise(rng, fractions @ endmembers, snr_db=30)


def benchmark_simulated_model_order() -> Rows:
    """Count the seeds for which the number of endmembers is estimated correctly, for each true number."""
    simulators = {
        "peaks, 2,000": _mix_peaked_spectra,
        "minerals, 2,000": partial(_mix_minerals, pixel_count=2000),
        "minerals, 10,000": partial(_mix_minerals, pixel_count=10_000),
    }
    for label, simulate_spectra in simulators.items():
        row = {"spectra and pixels": label}
        for true_count in range(2, 9):
            estimates = [
                _estimate_model_order(simulate_spectra(true_count, seed)) for seed in MODEL_ORDER_SEEDS
            ]
            row[str(true_count)] = estimates.count(true_count)
        yield row


def benchmark_real_model_order() -> Rows:
    """Report the largest angle to a reference endmember when the number of endmembers is estimated."""
    for name in "samson", "jasper":
        cube, reference = load_reference_scene(name)
        endmember_count = _estimate_model_order(cube)
        angles = [_compute_blind_angles(cube, reference, endmember_count, seed) for seed in SEEDS]
        yield {"scene": name, "count": endmember_count, "largest angle, degrees": np.max(angles)}


BENCHMARKS = {
    "blind_angles": benchmark_spectral_angles,
    "blind_intervals": benchmark_interval_coverage,
    "blind_rare": benchmark_rare_endmember,
    "blind_hysu": benchmark_hysu_areas,
    "blind_counts": benchmark_simulated_model_order,
    "blind_counted_scenes": benchmark_real_model_order,
}
