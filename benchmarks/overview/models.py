"""The overview of `unmix`. The error is the fractions' RMSE, or with no library the mean spectral angle."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import arviz_stats as azs
import numpy as np
from scipy.ndimage import gaussian_filter

from bayesunmix.core.types import FloatArray, Matrix
from bayesunmix.diagnostics import score
from bayesunmix.simulation.maps import simulate_smooth_fractions
from bayesunmix.simulation.scenes import Mixtures, mix_patches
from bayesunmix.simulation.scoring import compute_rmse, to_chain_array
from bayesunmix.simulation.spectra import add_noise, compute_class_means
from benchmarks.baselines import least_squares
from benchmarks.baselines.blind import fit_archetypes, fit_mcr_endmembers
from benchmarks.common import (
    Row,
    Rows,
    compute_spectral_angles,
    format_number,
    get_abundance_draws,
    get_abundance_mean,
    get_class_spectra,
    run_unmix,
)
from benchmarks.overview.cases import (
    SEED,
    simulate_absorbing_classes,
    simulate_dirichlet_mixtures,
    simulate_overview_scene,
)
from benchmarks.overview.table import MethodMeasurement, build_comparison_rows, format_input_size
from benchmarks.timing import measure_cost, measure_min_cost, measure_nuts_cpu_time

SCORED_PIXEL_COUNT = 1000  # every method is scored on the same leading pixels
MIN_COVERAGE_DRAW_COUNT = 20
TINY_RUN_OPTIONS = {"draws": 10, "tune": 5}
BLUR_SD_PIXELS = 0.7
MONTE_CARLO_NAME = "Monte Carlo, 50 refits"
# Each baseline, and the maximum number of pixels that it is timed on. Its time is linear in that number.
LIBRARY_BASELINES: dict[str, tuple[Callable[..., FloatArray], int]] = {
    MONTE_CARLO_NAME: (
        partial(least_squares.sample_monte_carlo_refits, spectra_per_class=1, normalize=True),
        4000,
    ),
    "mesma": (least_squares.solve_mesma, SCORED_PIXEL_COUNT),
    "pysptools FCLS": (least_squares.solve_pysptools_fcls, SCORED_PIXEL_COUNT),
    "SciPy NNLS": (least_squares.solve_scipy_fcls, 20_000),
    "SPAMS FCLS": (least_squares.solve_spams_fcls, 20_000),
}
BLIND_BASELINES = {"SPAMS archetypes": fit_archetypes, "pyMCR": fit_mcr_endmembers}
# A size is (class count, band count, pixel count).
LIBRARY_SIZES = (
    (4, 200, 1),
    (4, 200, 1000),
    (4, 200, 100_000),
    (4, 10, 1_000_000),
    (2, 4, 10_000),
    (4, 2000, 10_000),
    (8, 200, 10_000),
    (12, 100, 10_000),
)
TINY_LIBRARY_SIZES = (2, 4, 1), (3, 12, 100)
# (model, size, keys of BLIND_BASELINES)
BLIND_CASES = (
    ("fca", (3, 100, 10_000), ["SPAMS archetypes"]),
    ("fca", (6, 200, 5000), ["SPAMS archetypes"]),
    ("nmf", (3, 2000, 30), ["pyMCR"]),
    ("nmf", (4, 200, 1000), ["SPAMS archetypes", "pyMCR"]),
    ("nmf", (8, 100, 5000), ["SPAMS archetypes"]),
)
TINY_BLIND_CASES = ("fca", (3, 12, 60), ["SPAMS archetypes"]), ("nmf", (3, 12, 60), list(BLIND_BASELINES))


def _score_estimate(estimate: FloatArray, truth: Matrix) -> tuple[float, float | None]:
    """Return the RMSE and coverage of draws (draw, pixel, class), or RMSE and None for a point estimate."""
    if estimate.ndim == 2:
        return compute_rmse(estimate[:SCORED_PIXEL_COUNT], truth[:SCORED_PIXEL_COUNT]), None
    scores = score(estimate[:, :SCORED_PIXEL_COUNT], truth[:SCORED_PIXEL_COUNT])
    return scores["rmse"], scores["coverage"]


def _measure_unmix(cube: FloatArray, library: object, truth: Matrix, **options: Any) -> MethodMeasurement:
    result, cost = measure_cost(run_unmix, cube, library, **options)
    rmse, _ = _score_estimate(get_abundance_mean(result).reshape(truth.shape), truth)
    draws = get_abundance_draws(result)
    if len(draws) < MIN_COVERAGE_DRAW_COUNT:
        return MethodMeasurement(cost, rmse)
    _, coverage = _score_estimate(draws.reshape(len(draws), *truth.shape), truth)
    return MethodMeasurement(cost, rmse, coverage)


def _measure_library_baseline(name: str, scene: Mixtures) -> MethodMeasurement:
    baseline, max_pixel_count = LIBRARY_BASELINES[name]
    spectra = scene.spectra[:max_pixel_count].astype(float)
    estimate, cost = measure_min_cost(baseline, spectra, list(scene.library.values()))
    rmse, coverage = _score_estimate(estimate, scene.fractions)
    return MethodMeasurement(cost, rmse, coverage, timed_proportion=len(spectra) / len(scene.spectra))


def _compile_kernels(**options: Any) -> None:
    """Run a small scene with `options`, so that no later measurement includes imports or compilation."""
    scene = simulate_overview_scene(3, 12, 28**2)
    library = None if "n_endmembers" in options else scene.library
    run_unmix(scene.spectra.reshape(28, 28, -1), library, **TINY_RUN_OPTIONS, **options)


def benchmark_library_unmixing(tiny: bool = False) -> Rows:
    """Compare FCA with least-squares methods, given a library."""
    _compile_kernels()
    for size in TINY_LIBRARY_SIZES if tiny else LIBRARY_SIZES:
        scene = simulate_overview_scene(*size)
        measurement = _measure_unmix(scene.spectra, scene.library, scene.fractions)
        baselines = {name: _measure_library_baseline(name, scene) for name in LIBRARY_BASELINES}
        yield from build_comparison_rows("FCA", format_input_size(*size), measurement, baselines)


def _solve_blurred_fcls(cube: FloatArray, endmembers: Matrix) -> Matrix:
    blurred_cube = gaussian_filter(cube, (BLUR_SD_PIXELS, BLUR_SD_PIXELS, 0))
    return least_squares.solve_spams_fcls(blurred_cube.reshape(-1, cube.shape[2]), list(endmembers[:, None]))


def _compare_gp_with_blurring(side: int, run_options: dict[str, int]) -> Rows:
    _compile_kernels(model="gp")
    rng = np.random.default_rng(SEED)
    endmembers = compute_class_means(simulate_absorbing_classes(4, 50))
    truth = simulate_smooth_fractions(rng, (side, side), len(endmembers)).reshape(side**2, -1)
    cube = add_noise(rng, truth @ endmembers, snr_db=15).reshape(side, side, -1)
    estimate, cost = measure_min_cost(_solve_blurred_fcls, cube, endmembers)
    return build_comparison_rows(
        "GP, at 15 dB",
        format_input_size(*endmembers.shape, side**2),
        _measure_unmix(cube, endmembers, truth, model="gp", **run_options),
        {"Blur and SPAMS FCLS": MethodMeasurement(cost, *_score_estimate(estimate, truth))},
    )


def benchmark_model_variants(tiny: bool = False) -> Rows:
    """Compare FCA's variants with Monte Carlo refits, and the GP with FCLS after a Gaussian blur."""
    side = 12 if tiny else 80
    run_options = TINY_RUN_OPTIONS if tiny else {}
    patch_scene = mix_patches(simulate_absorbing_classes(4, 100), SEED, side)
    four_band_scene = simulate_overview_scene(3, 4, side**2)
    for feature, scene, options in (
        ("FCA with context", patch_scene, {"context": "mrf"}),
        ("FCA as published, by EM", four_band_scene, {"sampler": "em"}),
        ("FCA as published, by Gibbs", four_band_scene, {"variant": "paper"}),
    ):
        _compile_kernels(**options)
        cube = scene.spectra.reshape(side, side, -1)
        yield from build_comparison_rows(
            feature,
            format_input_size(len(scene.library), cube.shape[2], side**2),
            _measure_unmix(cube, scene.library, scene.fractions, **options, **run_options),
            {MONTE_CARLO_NAME: _measure_library_baseline(MONTE_CARLO_NAME, scene)},
        )
    yield from _compare_gp_with_blurring(side, run_options)


def _estimate_endmembers(spectra: Matrix, endmember_count: int, **options: Any) -> Matrix:
    return get_class_spectra(run_unmix(spectra, None, endmember_count, **options))


def _measure_blind_method(
    method: Callable[[Matrix, int], Matrix], spectra: Matrix, truth: Matrix
) -> MethodMeasurement:
    estimate, cost = measure_min_cost(method, spectra.astype(float), len(truth))
    return MethodMeasurement(cost, compute_spectral_angles(estimate, truth).mean())


def benchmark_blind_unmixing(tiny: bool = False) -> Rows:
    """Compare blind FCA and NMF with archetypal analysis and pyMCR."""
    run_options = TINY_RUN_OPTIONS if tiny else {}
    for model, size, baseline_names in TINY_BLIND_CASES if tiny else BLIND_CASES:
        if model == "nmf":
            spectra, truth = simulate_dirichlet_mixtures(*size)
        else:
            scene = simulate_overview_scene(*size)
            spectra = scene.spectra
            truth = compute_class_means(scene.library)
        _compile_kernels(model=model, n_endmembers=3)
        yield from build_comparison_rows(
            f"{model.upper()}, blind",
            format_input_size(*size),
            _measure_blind_method(partial(_estimate_endmembers, model=model, **run_options), spectra, truth),
            {name: _measure_blind_method(BLIND_BASELINES[name], spectra, truth) for name in baseline_names},
        )


def _compare_samplers(
    cube: FloatArray, samplers: list[str], chain_options: dict[str, int], **options: Any
) -> Iterator[Row]:
    """Yield the efficiency of nutpie, then that of each of `samplers`."""
    run_unmix(cube, **TINY_RUN_OPTIONS, **options)  # compiles the kernels
    ess_rates = {}
    for sampler in "nuts", *samplers:
        result, seconds = measure_nuts_cpu_time(
            run_unmix, cube, sampler=sampler, chains=1, **chain_options, **options
        )
        min_ess = float(azs.ess(to_chain_array(result["posterior"]["abundances_monitored"])).min())
        ess_rates[sampler] = min_ess / seconds
        yield {
            "model": options["model"],
            "input": format_input_size(len(get_class_spectra(result)), cube.shape[-1], cube[..., 0].size),
            "sampler": "nutpie" if sampler == "nuts" else f"`{sampler}`",
            "CPU s": format_number(seconds),
            "min ESS": round(min_ess),
            "ESS per CPU second": format_number(ess_rates[sampler]),
            "over nutpie's": format_number(ess_rates[sampler] / ess_rates["nuts"]),
        }


def benchmark_samplers(tiny: bool = False) -> Rows:
    """Compare the minimum bulk ESS of the monitored fractions per CPU second, for one chain with warm-up."""
    rng = np.random.default_rng(SEED)
    scene = simulate_overview_scene(3, 6, 20)
    mixtures, endmembers = simulate_dirichlet_mixtures(3, 20, 200)
    image = add_noise(rng, simulate_smooth_fractions(rng, (16, 16), 3) @ endmembers, snr_db=20)
    chain_options = {"draws": 20, "tune": 20} if tiny else {"draws": 500, "tune": 300}
    gp_samplers = ["gibbs", "mirror-langevin", "riemannian-langevin"]
    yield from _compare_samplers(
        scene.spectra, ["gibbs"], chain_options, model="fca", endmembers=scene.library
    )
    yield from _compare_samplers(
        mixtures, ["gibbs", "gibbs-plain"], chain_options, model="nmf", n_endmembers=3
    )
    yield from _compare_samplers(image, gp_samplers, chain_options, model="gp", endmembers=endmembers)
