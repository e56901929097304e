"""The ilr Gaussian-process model, compared with least squares, Gaussian blurring and nutpie."""

from itertools import product
from typing import Any

import arviz_stats as azs
import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter

from bayesunmix.core.geometry import ilr
from bayesunmix.core.types import BoolArray, FloatArray, Matrix
from bayesunmix.diagnostics import score
from bayesunmix.inference.gp.step import LANGEVIN_SAMPLERS
from bayesunmix.simulation.datasets import load_arrays, load_real_classes
from bayesunmix.simulation.maps import simulate_cloud_mask, simulate_smooth_fractions
from bayesunmix.simulation.scoring import compute_rmse, to_chain_array
from bayesunmix.simulation.spectra import add_noise
from benchmarks.baselines.least_squares import solve_scipy_fcls
from benchmarks.common import Rows, get_abundance_draws, run_unmix
from benchmarks.timing import measure_cost, measure_cpu_time, measure_nuts_cpu_time

BLUR_SDS_PIXELS = 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 1.0, 1.3, 1.6, 2.0
HYPERPARAMETER_NAMES = "amplitude", "length_scale", "noise_sd"
PRIOR_SCENE_BAND_COUNT = 50
PRIOR_SCENE_ENDMEMBER_COUNT = 3
LIBRARY_SCENE_SHAPE = 64, 64
WHITE_GP_OPTIONS = {"model": "gp", "likelihood": "white"}


def _simulate_prior_scene(
    side: int, snr_db: float, amplitude: float = 2.0, length_scale: float = 8.0
) -> tuple[FloatArray, Matrix]:
    """Return a cube from the GP prior with white noise, and its endmembers, which are overlapping peaks."""
    rng = np.random.default_rng(0)
    band_positions = np.linspace(0, 1, PRIOR_SCENE_BAND_COUNT)
    peak_positions = np.linspace(0.2, 0.8, PRIOR_SCENE_ENDMEMBER_COUNT)[:, None]
    peaks = np.exp(-0.5 * ((band_positions - peak_positions) / 0.2) ** 2)
    endmembers = 0.2 + 0.2 * band_positions + 0.35 * peaks
    fractions = simulate_smooth_fractions(rng, (side, side), len(endmembers), amplitude, length_scale)
    return add_noise(rng, fractions @ endmembers, snr_db), endmembers


def _compute_min_ess(result: xr.DataTree) -> float:
    """Return the minimum bulk ESS over the hyperparameters and the ilr coordinates of every pixel."""
    posterior = result["posterior"]
    latent_draws = ilr(np.maximum(get_abundance_draws(result), 1e-30))
    variables = [posterior[name] for name in HYPERPARAMETER_NAMES]
    variables.append(np.split(latent_draws, posterior.sizes["chain"]))
    return min(float(azs.ess(to_chain_array(draws)).min()) for draws in variables)


def benchmark_sampling_speed() -> Rows:
    """Measure the minimum ESS per CPU second of a whole one-chain call, without compilation."""
    options = WHITE_GP_OPTIONS | {"chains": 1, "cores": 1}
    run_unmix(*_simulate_prior_scene(8, 20), draws=20, **options)  # compiles the kernels
    for side, snr_db in product((32, 64), (20, 40)):
        cube, endmembers = _simulate_prior_scene(side, snr_db)
        gibbs_result, gibbs_seconds = measure_cpu_time(
            run_unmix, cube, endmembers, draws=2000, keep_draws=2000, **options
        )
        nuts_result, nuts_seconds = measure_nuts_cpu_time(
            run_unmix, cube, endmembers, sampler="nuts", draws=1000, keep_draws=1000, **options
        )
        yield {
            "side": side,
            "dB": snr_db,
            "Gibbs": _compute_min_ess(gibbs_result) / gibbs_seconds,
            "nutpie": _compute_min_ess(nuts_result) / nuts_seconds,
        }


def benchmark_large_image() -> Rows:
    """Measure the wall time and the minimum ESS for 256 × 256 pixels."""
    cube, endmembers = _simulate_prior_scene(256, 30)
    run_unmix(cube[:8, :8], endmembers, model="gp", draws=20)  # compiles the kernels
    for likelihood in "white", "variable":
        result, cost = measure_cost(
            run_unmix, cube, endmembers, model="gp", likelihood=likelihood, widening=0, keep_draws=800
        )
        yield {"likelihood": likelihood, "wall s": cost.wall_seconds, "min ESS": _compute_min_ess(result)}


def _score_gp(
    cube: FloatArray, library: object, fractions: FloatArray, scored_mask: BoolArray, **options: Any
) -> dict[str, float]:
    """Unmix `cube` with the GP, and return the scores of the pixels in `scored_mask` (y, x)."""
    result = run_unmix(cube, library, model="gp", draws=200, **options)
    scores = score(get_abundance_draws(result)[:, scored_mask], fractions[scored_mask])
    return {name: scores[name] for name in ("rmse", "crps", "coverage", "present")}


def _compute_fcls_rmse(cube: FloatArray, endmembers: Matrix, fractions: FloatArray) -> float:
    estimate = solve_scipy_fcls(cube.reshape(-1, cube.shape[2]), list(endmembers[:, None]))
    return compute_rmse(estimate, fractions.reshape(estimate.shape))


def benchmark_noisy_maps() -> Rows:
    """Score reference maps that are remixed with white noise, and then with 30% of the pixels masked."""
    rng = np.random.default_rng(1)
    for name in "jasper", "dc2":
        arrays = load_arrays(f"scenes/{name}")
        fractions = arrays["abundances"].astype(float)
        endmembers = arrays["endmembers"][:, ::4].astype(float)
        all_pixels = np.ones(fractions.shape[:2], bool)
        for snr_db in 10, 20, 30:
            cube = add_noise(rng, fractions @ endmembers, snr_db)
            blurred_cubes = (gaussian_filter(cube, (sd, sd, 0)) for sd in BLUR_SDS_PIXELS)
            yield {
                "maps": name,
                "case": f"{snr_db} dB",
                "FCLS": _compute_fcls_rmse(cube, endmembers, fractions),
                "best blur": min(
                    _compute_fcls_rmse(blurred, endmembers, fractions) for blurred in blurred_cubes
                ),
            } | _score_gp(cube, endmembers, fractions, all_pixels)
        cloud_mask = simulate_cloud_mask(rng, cube.shape[:2])
        cube[cloud_mask] = np.nan
        row = {"maps": name, "case": "gaps", "FCLS": "", "best blur": ""}
        yield row | _score_gp(cube, endmembers, fractions, cloud_mask)


def benchmark_held_out_spectra() -> Rows:
    """Score images whose pixels mix spectra that are absent from the library, under both likelihoods."""
    rng = np.random.default_rng(1)
    shape = LIBRARY_SCENE_SHAPE
    jasper_fractions = load_arrays("scenes/jasper")["abundances"][: shape[0], : shape[1]].astype(float)
    all_pixels = np.ones(shape, bool)
    for name in "earthlib", "emit":
        classes = {label: rng.permutation(members) for label, members in load_real_classes(name).items()}
        library = {label: members[1::2] for label, members in classes.items()}
        fraction_maps = {
            # Jasper's trailing maps are summed, so that there is one map per class.
            "jasper": np.add.reduceat(jasper_fractions, np.arange(len(classes)), axis=2),
            "smooth": simulate_smooth_fractions(rng, shape, len(classes)),
        }
        for map_name, fractions in fraction_maps.items():
            signal = sum(
                fractions[..., class_index, None] * rng.choice(members[::2], shape)
                for class_index, members in enumerate(classes.values())
            )
            cube = rng.normal(signal * rng.lognormal(0, 0.1, (*shape, 1)), 0.005)
            for likelihood in "variable", "white":
                row = {"library": name, "maps": map_name, "likelihood": likelihood}
                yield row | _score_gp(cube, library, fractions, all_pixels, likelihood=likelihood)


def benchmark_langevin_bias() -> Rows:
    """Compare the maps of the Langevin samplers, with and without Metropolis adjustment, with Gibbs's."""
    cube, endmembers = _simulate_prior_scene(12, 20, amplitude=1.0, length_scale=4.0)
    options = WHITE_GP_OPTIONS | {"draws": 1500}
    gibbs_maps = run_unmix(cube, endmembers, **options)["maps"]
    for sampler, metropolis in product(LANGEVIN_SAMPLERS, (True, False)):
        maps = run_unmix(cube, endmembers, sampler=sampler, metropolis=metropolis, **options)["maps"]
        sd_ratios = maps["abundance_sd"] / gibbs_maps["abundance_sd"]
        mean_shifts = (maps["abundance_mean"] - gibbs_maps["abundance_mean"]) / gibbs_maps["abundance_sd"]
        yield {
            "sampler": sampler,
            "adjusted": metropolis,
            "SD over Gibbs's, median": float(sd_ratios.median()),
            "max": float(sd_ratios.max()),
            "RMS shift, in SDs": float(np.sqrt(np.mean(mean_shifts**2))),
        }


BENCHMARKS = {
    "field_speed": benchmark_sampling_speed,
    "field_size": benchmark_large_image,
    "field_accuracy": benchmark_noisy_maps,
    "field_libraries": benchmark_held_out_spectra,
    "langevin_bias": benchmark_langevin_bias,
}
