"""The effect of lower and higher values of each constant of FCA, and leave-one-site-out tuning."""

from dataclasses import replace
from functools import cache
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.stats import gmean

from bayesunmix.inference import global_stage
from bayesunmix.inference.fca import conditional, preparation
from bayesunmix.models.fca.config import CONFIG
from bayesunmix.result.fit import OBSERVED_PIXEL_COUNT
from bayesunmix.simulation.cases import build_measured_cases, build_simulated_cases
from bayesunmix.simulation.laboratory import load_laboratory_case
from bayesunmix.simulation.scenes import Mixtures
from benchmarks.common import Row, Rows, unmix_and_score
from benchmarks.robustness import PADDING_RATIO, add_noise_bands, pad_scene
from benchmarks.scorecard import score_best_baseline

type ConfigOverrides = tuple[tuple[str, float], ...]  # (field name, value); hashable, for the cache

# A value of 0, or a very large threshold, removes the term from the model.
ALTERNATIVE_VALUES = {
    "component_count": (18, 32),
    "variability": (0.05, 0.2),
    "brightness_sd": (0.05, 0.2),
    "correlation_length": (0.12, 0.5),
    "prior_spectrum_count": (2.5, 10),
    "spectra_per_subclass": (4, 10_000),
    "subclass_prior_spectrum_count": (4, 16),
    "untempered_component_count": (2.5, 10),
    "tempering_spectrum_count": (0, 4),
    "min_brightness": (0, 0.8),
    "duplicate_radius": (0.001, 1.0),
    "evidence_pixel_count": (10, 400),
    "support_balance_exponent": (0, 1),
    "em_iteration_count": (1, 6),
    "discrepancy_threshold": (1.5, 1e9),
    "calibration_mode_count": (4, 16),
    "max_calibrated_residual": (0, 0.5),
    "unusable_band_ratio": (2.5, 1e9),
    "unusable_band_min_sd": (0.1, 1e9),
    "unusable_band_min_noise_sd": (0.04, 1e9),
    "min_shared_residual": (-0.1, 0.08),
    "max_shared_residual": (0.06, 0.3),
    "max_alternative_weight": (0, 0.6),
    "min_class_variation": (1e-9, 0.1),
    "alternative_component_count": (14, 24),
    "alternative_tempering_ratio": (1, 2.2),
    "alternative_brightness_sd": (0.07, 0.3),
    "offset_sd": (0, 0.14),
    "fraction_error_sd": (0, 0.8),
    "class_shift_sd": (0, 2),
    "band_gain_sd": (0, 0.3),
    "class_gain_sd": (0, 0.6),
    "white_variation_sd": (0, 0.3),
}
SHORT_RUN_OPTIONS = {"chains": 1, "draws": 60, "tune": 15, "cores": 1}
REPLICATE_SEEDS = 1, 2  # the default configuration with these seeds shows the Monte Carlo error
PADDED_SCORED_PIXEL_COUNT = 60

_get_measured_cases = cache(build_measured_cases)


@cache
def _get_stress_cases() -> dict[str, Mixtures]:
    """Return the cases that exercise constants on which the measured cases do not depend."""
    simulated_cases = build_simulated_cases(0)
    earthlib = simulated_cases["earthlib"]
    pixel_count, band_count = earthlib.spectra.shape
    padded = pad_scene(earthlib, earthlib.library["bare"])
    # A subset with the same ratio of padding suffices, because the global stage reads only a sample.
    scored_count = PADDED_SCORED_PIXEL_COUNT
    padded_rows = np.r_[:scored_count, pixel_count : pixel_count + PADDING_RATIO * scored_count]
    band_gains = 1 + 0.1 * np.sin(np.linspace(0, 7, band_count))
    return {
        "skewed": simulated_cases["earthlib, skewed"],
        "5 a class, noisy bands": add_noise_bands(simulated_cases["earthlib, 5 a class"]),
        "padded": Mixtures(padded.spectra[padded_rows], padded.fractions[:scored_count], padded.library),
        "gain error": replace(earthlib, spectra=earthlib.spectra * band_gains),
        "carbs": load_laboratory_case("carbs"),
    }


@cache
def _score_case(name: str, overrides: ConfigOverrides = (), seed: int = 0) -> dict[str, float]:
    """Return the scores of a short run with `overrides` applied to `CONFIG`."""
    case = (_get_measured_cases() | _get_stress_cases())[name]
    observed_count = min(len(case.spectra), OBSERVED_PIXEL_COUNT)
    zero_log_densities = np.zeros((SHORT_RUN_OPTIONS["chains"], SHORT_RUN_OPTIONS["draws"], observed_count))
    with (
        patch.dict(vars(CONFIG), overrides),
        # These three compute only diagnostics, which no score depends on, so they are skipped for speed.
        patch.object(conditional, "compute_predictive_log_densities", return_value=zero_log_densities),
        patch.object(preparation, "cross_validate_library", return_value={"rmse": 0}),
        patch.object(global_stage, "convergence", return_value=pd.DataFrame()),
    ):
        return unmix_and_score(case, seed=seed, **SHORT_RUN_OPTIONS)


@cache
def _get_baseline_crps(name: str) -> float:
    _, scores = score_best_baseline([_get_measured_cases()[name]])
    return scores["crps"]


def _compute_crps_ratio(names: list[str], overrides: ConfigOverrides = (), seed: int = 0) -> float:
    """Return the geometric mean, over the measured cases `names`, of the CRPS over the best baseline's."""
    return float(
        gmean([_score_case(name, overrides, seed)["crps"] / _get_baseline_crps(name) for name in names])
    )


def _build_row(label: str, overrides: ConfigOverrides = (), seed: int = 0) -> Row:
    """Return the scores of the measured cases, and each stress case's CRPS over that of the defaults."""
    measured_names = list(_get_measured_cases())
    coverages = [_score_case(name, overrides, seed)["coverage"] for name in measured_names]
    row = {
        "setting": label,
        "measured": _compute_crps_ratio(measured_names, overrides, seed),
        "coverage": f"{min(coverages):.2f}-{max(coverages):.2f}",
    }
    for name in _get_stress_cases():
        row[name] = f"{_score_case(name, overrides, seed)['crps'] / _score_case(name)['crps']:.2f}"
    return row


def benchmark_constant_sensitivity() -> Rows:
    """Score each alternative value of each constant, with the other constants at their defaults."""
    yield _build_row("default")
    for seed in REPLICATE_SEEDS:
        yield _build_row(f"default, seed {seed}", seed=seed)
    for constant, values in ALTERNATIVE_VALUES.items():
        for value in values:
            yield _build_row(f"`{constant}` {getattr(CONFIG, constant):g} → {value:g}", ((constant, value),))


def _tune_constants(training_names: list[str]) -> ConfigOverrides:
    """Return the overrides that minimise the CRPS ratio of `training_names`, one constant at a time."""
    overrides: ConfigOverrides = ()
    for constant, values in ALTERNATIVE_VALUES.items():
        candidates = [(), *(((constant, value),) for value in values)]  # the empty tuple keeps the default
        overrides += min(candidates, key=lambda candidate: _compute_crps_ratio(training_names, candidate))
    return overrides


def benchmark_leave_one_site_out() -> Rows:
    """Score each measured case with constants that are tuned on the other sites only."""
    site_by_case = {name: name.partition(",")[0] for name in _get_measured_cases()}
    for name, site in site_by_case.items():
        overrides = _tune_constants(
            [case_name for case_name, case_site in site_by_case.items() if case_site != site]
        )
        yield {
            "case": name,
            "constants changed": len(overrides),
            "coverage": _score_case(name, overrides)["coverage"],
            "CRPS ratio": _compute_crps_ratio([name], overrides),
            "with the defaults": _compute_crps_ratio([name]),
        }


BENCHMARKS = {
    "ablation_constants": benchmark_constant_sensitivity,
    "ablation_sites": benchmark_leave_one_site_out,
}
