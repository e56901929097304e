"""The sensitivity of the default model to the rest of the scene, the seed, and bands of pure noise."""

from dataclasses import replace

import numpy as np

from bayesunmix.core.types import Matrix
from bayesunmix.simulation.cases import PIXEL_COUNT, build_measured_cases
from bayesunmix.simulation.datasets import load_real_classes
from bayesunmix.simulation.laboratory import LABORATORY_SET_NAMES, load_laboratory_case
from bayesunmix.simulation.scenes import Mixtures, mix_held_out_spectra, mix_spectra
from bayesunmix.simulation.scoring import compute_rmse
from benchmarks.baselines.least_squares import solve_scipy_fcls
from benchmarks.common import Rows, get_abundance_mean, run_unmix, score_result, unmix_and_score

SEEDS = range(3)
PADDING_RATIO = 10
NOISE_BAND_COUNT = 12
UNIFORM_FIELD_COUNT = 12
UNIFORM_FIELD_PIXEL_COUNT = 400
UNIFORM_FIELD_PROPORTIONS = 0, 0.4, 0.4, 0.2  # of the fields with one to four classes
MIN_SCORED_FRACTION = 0.15


def pad_scene(case: Mixtures, members: Matrix) -> Mixtures:
    """Return `case` followed by `PADDING_RATIO` times as many pure pixels of one class's `members`."""
    fractions = np.ones((PADDING_RATIO * len(case.spectra), 1))
    padding = mix_spectra(np.random.default_rng(0), [members], fractions)
    return replace(case, spectra=np.vstack([case.spectra, padding]))


def add_noise_bands(case: Mixtures) -> Mixtures:
    """Return `case` with `NOISE_BAND_COUNT` adjacent bands replaced by noise with the scene's mean and SD."""
    spectra = case.spectra.copy()
    first_band = spectra.shape[1] // 2
    noise = np.random.default_rng(0).normal(spectra.mean(), spectra.std(), (len(spectra), NOISE_BAND_COUNT))
    spectra[:, first_band : first_band + NOISE_BAND_COUNT] = noise
    return replace(case, spectra=spectra)


def benchmark_scene_perturbations() -> Rows:
    """Report the RMSE of the original pixels after padding the scene, or adding bands of noise."""
    earthlib_classes = load_real_classes("earthlib")
    berlin = build_measured_cases()["Berlin, 6 classes"]
    for name, case, padding_classes in (
        ("earthlib", mix_held_out_spectra(earthlib_classes, 0, PIXEL_COUNT), earthlib_classes),
        ("Berlin, 6 classes", berlin, berlin.library),
    ):
        rmse = unmix_and_score(case)["rmse"]
        padded_rmses = [
            unmix_and_score(pad_scene(case, members))["rmse"] for members in padding_classes.values()
        ]
        yield {
            "case": name,
            "RMSE": rmse,
            "ratio, padded by the worst class": max(padded_rmses) / rmse,
            "ratio, with bands of noise": unmix_and_score(add_noise_bands(case))["rmse"] / rmse,
        }


def benchmark_seed_sensitivity() -> Rows:
    """Report how much each class's mean fraction over the scene varies with the seed."""
    for name, case in build_measured_cases().items():
        means = [get_abundance_mean(run_unmix(case.spectra, case.library, seed=seed)) for seed in SEEDS]
        scene_means = np.nanmean(means, axis=1)  # (seed, class)
        yield {"case": name, "max range of a class's scene mean": np.ptp(scene_means, axis=0).max()}


def benchmark_uniform_fields() -> Rows:
    """Report the lowest `presence` of a class that is present, in scenes of one repeated mixture."""
    rng = np.random.default_rng(0)
    fields = mix_held_out_spectra(
        load_real_classes("earthlib"),
        0,
        UNIFORM_FIELD_COUNT,
        UNIFORM_FIELD_PROPORTIONS,
        brightness_sd=0,
        noise_sd=0,
    )
    min_presences = []
    for spectrum, fractions in zip(fields.spectra, fields.fractions, strict=True):
        spectra = mix_spectra(rng, [spectrum[None]], np.ones((UNIFORM_FIELD_PIXEL_COUNT, 1)))
        presence = run_unmix(spectra, fields.library)["maps"]["presence"].values
        min_presences.append(presence[:, fractions > MIN_SCORED_FRACTION].min())
    yield {
        "fields": UNIFORM_FIELD_COUNT,
        f"min presence of a class above {MIN_SCORED_FRACTION}": min(min_presences),
    }


def benchmark_single_spectrum_libraries() -> Rows:
    """Compare FCA with FCLS on laboratory mixtures, given one spectrum per component."""
    for name in LABORATORY_SET_NAMES:
        case = load_laboratory_case(name)
        result = run_unmix(case.spectra, case.library)
        scores = score_result(result, case)
        fcls_fractions = solve_scipy_fcls(case.spectra, list(case.library.values()))
        yield {
            "set": name,
            "RMSE": scores["rmse"],
            "RMSE of least squares": compute_rmse(fcls_fractions, case.fractions),
            "coverage": scores["coverage"],
            "verdict": result.attrs["verdict"],
        }


BENCHMARKS = {
    "robustness_scenes": benchmark_scene_perturbations,
    "robustness_seeds": benchmark_seed_sensitivity,
    "robustness_uniform_fields": benchmark_uniform_fields,
    "robustness_single_spectra": benchmark_single_spectrum_libraries,
}
