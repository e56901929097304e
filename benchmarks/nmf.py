"""Volume-prior NMF, compared with nutpie, VCA, archetypal analysis, pyMCR and PLS."""

from itertools import product
from typing import Any

import arviz_stats as azs
import numpy as np
import pandas as pd
import xarray as xr

from bayesunmix.core.types import BoolArray, Matrix
from bayesunmix.diagnostics import match_spectra
from bayesunmix.simulation.datasets import load_arrays, load_reference_scene
from bayesunmix.simulation.scoring import average_scores, compute_coverage, compute_rmse, to_chain_array
from bayesunmix.simulation.spectra import add_noise, simulate_uniform_mixtures
from benchmarks.baselines.blind import extract_vca_endmembers, fit_archetypes, fit_mcr_fractions
from benchmarks.baselines.regression import predict_pls
from benchmarks.common import (
    Row,
    Rows,
    compute_spectral_angles,
    get_abundance_interval,
    get_abundance_mean,
    get_class_spectra,
    run_unmix,
)
from benchmarks.timing import measure_cpu_time, measure_nuts_cpu_time

NOISE_SEEDS = range(10)
TABLE_SEEDS = range(100, 160)
# (pixel count, band count, options of `unmix`)
SPEED_CASES = (
    (10_000, 200, {"sampler": "gibbs", "draws": 2000}),
    (10_000, 200, {"sampler": "gibbs-plain", "draws": 2000}),
    (1000, 100, {"sampler": "gibbs", "draws": 2000}),
    (1000, 100, {"sampler": "nuts", "draws": 300, "tune": 300, "chains": 1}),
)
# (label, endmember count, options of `simulate_peaked_spectra`)
TABLE_CASES = ("broad", 3, {}), ("broad", 5, {}), ("peaks on zero", 3, {"level": 0, "width": 0.008})
LABORATORY_COVERAGE_TOLERANCE = 0.005  # of a fraction


def _run_blind_nmf(spectra: Matrix, endmember_count: int, **options: Any) -> xr.DataTree:
    return run_unmix(spectra, None, endmember_count, model="nmf", **options)


def _summarize_convergence(result: xr.DataTree, cpu_seconds: float) -> Row:
    """Return the minimum ESS and the maximum R-hat over all values of the endmembers."""
    draws = to_chain_array(result["posterior"]["endmembers"])
    min_ess = float(azs.ess(draws).min())
    return {
        "min ESS": round(min_ess),
        "R-hat": float(azs.rhat(draws).max()),
        "CPU s": cpu_seconds,
        "ESS/s": min_ess / cpu_seconds,
    }


def _score_blind_result(result: xr.DataTree, endmembers: Matrix, fractions: Matrix) -> dict[str, float]:
    """Return the coverage of `fractions`, and the mean angle to `endmembers` in degrees."""
    class_order, angles = match_spectra(get_class_spectra(result), endmembers)
    lower, upper = get_abundance_interval(result)
    coverage = compute_coverage(lower[..., class_order], upper[..., class_order], fractions)
    return {"coverage": coverage, "angle": angles.mean()}


def benchmark_sampling_speed() -> Rows:
    """Measure the ESS per CPU second of a whole call with 4 endmembers, without compilation."""
    warmup_spectra, _, _ = simulate_uniform_mixtures(200, 20, 4)
    _run_blind_nmf(warmup_spectra, 4, draws=20)  # compiles the kernels
    for pixel_count, band_count, options in SPEED_CASES:
        spectra, _, _ = simulate_uniform_mixtures(pixel_count, band_count, 4)
        result, seconds = measure_nuts_cpu_time(_run_blind_nmf, spectra, 4, **options)
        yield {"pixels": pixel_count, "sampler": options["sampler"]} | _summarize_convergence(result, seconds)


def benchmark_convergence() -> Rows:
    """Report convergence and coverage for each number of endmembers and signal-to-noise ratio."""
    for endmember_count, snr_db in product(range(3, 9), (20, 30, 40)):
        spectra, endmembers, fractions = simulate_uniform_mixtures(
            10_000, 200, endmember_count, snr_db, seed=endmember_count
        )
        result, seconds = measure_cpu_time(_run_blind_nmf, spectra, endmember_count)
        yield (
            {"K": endmember_count, "dB": snr_db}
            | _summarize_convergence(result, seconds)
            | _score_blind_result(result, endmembers, fractions)
        )


def benchmark_highly_mixed_scenes() -> Rows:
    """Compare the mean spectral angles on two published scenes that have no pure pixel."""
    for name in "sim1", "sim2":
        cube, reference = load_reference_scene(name)
        angles_by_seed = []
        for seed in NOISE_SEEDS:
            spectra = add_noise(np.random.default_rng(seed), cube.reshape(-1, cube.shape[2]), snr_db=30)
            estimates = {
                "NMF": get_class_spectra(_run_blind_nmf(spectra, len(reference), seed=seed, draws=200)),
                "VCA": extract_vca_endmembers(spectra, len(reference), seed),
                "SPAMS": fit_archetypes(spectra, len(reference)),
            }
            angles_by_seed.append(
                {
                    method: compute_spectral_angles(estimate, reference).mean()
                    for method, estimate in estimates.items()
                }
            )
        angles = pd.DataFrame(angles_by_seed)
        ratios = angles["NMF"] / angles[["VCA", "SPAMS"]].min(axis=1)
        yield {"scene": name, **angles.mean(), "max ratio to the best baseline": ratios.max()}


def benchmark_small_tables() -> Rows:
    """Score tables of 30 spectra with 1,000 bands."""
    for label, endmember_count, peak_options in TABLE_CASES:
        scores = []
        for seed in TABLE_SEEDS:
            spectra, endmembers, fractions = simulate_uniform_mixtures(
                30, 1000, endmember_count, seed=seed, **peak_options
            )
            result = _run_blind_nmf(spectra, endmember_count, seed=seed, draws=150, tune=50)
            vca_endmembers = extract_vca_endmembers(spectra, endmember_count, seed)
            vca_angle = compute_spectral_angles(vca_endmembers, endmembers).mean()
            scores.append(_score_blind_result(result, endmembers, fractions) | {"VCA angle": vca_angle})
        yield {"spectra": label, "K": endmember_count} | average_scores(scores)


def _score_laboratory_estimate(estimate: xr.DataTree | Matrix, truth: Matrix, scored_mask: BoolArray) -> Row:
    """Score the rows in `scored_mask` of a result of `unmix`, or of a baseline's fractions."""
    is_baseline = isinstance(estimate, np.ndarray)
    fractions = estimate if is_baseline else get_abundance_mean(estimate)
    class_order, _ = match_spectra(fractions.T, truth.T)
    selection = np.ix_(scored_mask, class_order)
    rmse = compute_rmse(fractions[selection], truth[scored_mask])
    if is_baseline:
        return {"RMSE": rmse, "coverage": "", "verdict": ""}
    lower, upper = get_abundance_interval(estimate)
    coverage = compute_coverage(
        lower[selection] - LABORATORY_COVERAGE_TOLERANCE,
        upper[selection] + LABORATORY_COVERAGE_TOLERANCE,
        truth[scored_mask],
    )
    return {"RMSE": rmse, "coverage": coverage, "verdict": estimate.attrs["verdict"]}


def benchmark_laboratory_mixtures() -> Rows:
    """Score laboratory mixtures of 3 components, blind and with the fractions of some rows known."""
    for name in "carbs", "nir_ethanol_water":
        arrays = load_arrays(f"mixtures/{name}")
        spectra = arrays["spectra"].astype(float)
        truth = arrays["fractions"].astype(float)
        every_third_row = np.arange(len(truth)) % 3 == 0
        training_mask = arrays.get("training", every_third_row).astype(bool)
        known_fractions = np.where(training_mask[:, None], truth, np.nan)
        all_rows = np.ones(len(truth), bool)
        runs = {
            "NMF": (_run_blind_nmf(spectra, 3), all_rows),
            "NMF, baseline": (_run_blind_nmf(spectra, 3, baseline=True), all_rows),
            "pyMCR": (fit_mcr_fractions(spectra, 3), all_rows),
            "NMF, known fractions": (
                _run_blind_nmf(spectra, 3, known_fractions=known_fractions),
                ~training_mask,
            ),
            "PLS": (predict_pls(spectra, truth, training_mask), ~training_mask),
        }
        for method, (estimate, scored_mask) in runs.items():
            yield {"data": name, "method": method} | _score_laboratory_estimate(estimate, truth, scored_mask)


BENCHMARKS = {
    "nmf_speed": benchmark_sampling_speed,
    "nmf_convergence": benchmark_convergence,
    "nmf_scenes": benchmark_highly_mixed_scenes,
    "nmf_tables": benchmark_small_tables,
    "nmf_laboratory": benchmark_laboratory_mixtures,
}
