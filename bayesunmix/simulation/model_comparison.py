"""Scenes simulated from each model, and reference values for the estimates of `compare`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special, stats

from bayesunmix.core.types import FloatArray, IndexArray, Matrix, Vector
from bayesunmix.simulation.maps import simulate_smooth_fractions
from bayesunmix.simulation.spectra import add_noise, simulate_peaked_spectra, simulate_smooth_spectra

type FitFunction = Callable[..., xr.DataTree]  # `unmix`, with the caller's seed and default options

# The options of `unmix` for each generating model. "white" is the GP with the published likelihood.
MODEL_OPTIONS: dict[str, dict[str, Any]] = {
    "fca": {},
    "nmf": {"model": "nmf"},
    "gp": {"model": "gp"},
    "white": {"model": "gp", "likelihood": "white"},
}
RELATIVE_VARIATION_SD = 0.05  # of a class's spectra, and of a pixel's brightness
LIBRARY_MEMBER_COUNT = 100
GAP_DRAW_COUNT = 3000  # over two chains


def _simulate_fractions(rng: np.random.Generator, model: str, side: int, class_count: int) -> FloatArray:
    """Return fractions (y, x, endmember): smooth for the GP, sparse for FCA and uniform for NMF."""
    if model in ("gp", "white"):
        return simulate_smooth_fractions(rng, (side, side), class_count)
    shape = side, side, class_count
    support_sizes = rng.integers(1, class_count + 1, (side, side, 1)) if model == "fca" else class_count
    amounts = rng.standard_exponential(shape) * (rng.random(shape).argsort(2) < support_sizes)
    return amounts / amounts.sum(2, keepdims=True)


def _simulate_members(rng: np.random.Generator, means: Matrix, member_count: int) -> FloatArray:
    """Return spectra (member, class, band) that vary smoothly around `means` (class, band)."""
    deviations = simulate_smooth_spectra(rng, member_count * len(means), means.shape[1])
    return means * (1 + RELATIVE_VARIATION_SD * deviations.reshape(member_count, *means.shape))


def simulate_scene(
    model: str, seed: int, side: int = 24, band_count: int = 40, class_count: int = 3, snr_db: float = 30
) -> tuple[FloatArray, Matrix | dict[str, Matrix]]:
    """Return a cube (y, x, band) from `model`, a key of `MODEL_OPTIONS`, and its library.

    The library has one spectrum per class for "nmf" and "white", and `LIBRARY_MEMBER_COUNT` otherwise.
    """
    rng = np.random.default_rng(seed)
    means = simulate_peaked_spectra(rng, class_count, band_count)
    fractions = _simulate_fractions(rng, model, side, class_count)
    if model in ("nmf", "white"):
        return add_noise(rng, fractions @ means, snr_db), means
    pixel_endmembers = _simulate_members(rng, means, side**2).reshape(side, side, *means.shape)
    cube = np.einsum("yxk,yxkb->yxb", fractions, pixel_endmembers)
    cube *= rng.lognormal(0, RELATIVE_VARIATION_SD, (side, side, 1))
    cube = add_noise(rng, cube, snr_db)
    members = _simulate_members(rng, means, LIBRARY_MEMBER_COUNT).swapaxes(0, 1)
    return cube, dict(zip("abcdefgh", members, strict=False))


def compute_standardized_elpd_gap(table: pd.DataFrame, name: str) -> float:
    """Return the ELPD of the best model minus that of `name`, in standard errors, from `compare`'s table."""
    if table.loc[name, "rank"] == 0:
        return 0.0
    return float(-table.loc[name, "elpd_diff"] / table.loc[name, "dse"])


def compute_held_out_log_density(
    fit_model: FitFunction, cube: FloatArray, pixel_indices: IndexArray, **options: Any
) -> Vector:
    """Return the predictive log density of each of `pixel_indices`, under a fit to the other pixels.

    A GP is always evaluated with the white likelihood.
    """
    if options.get("model") == "gp":
        return _compute_gap_log_density(fit_model, cube, pixel_indices, options["endmembers"])
    spectra = cube.reshape(-1, cube.shape[2])
    training_result = fit_model(np.delete(spectra, pixel_indices, axis=0), **options)
    held_out_result = fit_model(spectra[pixel_indices], apply=training_result, draws=None)
    log_densities = held_out_result["log_likelihood"].to_dataset()["spectra"].values  # (chain, draw, pixel)
    return special.logsumexp(log_densities, axis=(0, 1), b=1 / log_densities[..., 0].size)


def _compute_gap_log_density(
    fit_model: FitFunction, cube: FloatArray, pixel_indices: IndexArray, endmembers: Matrix
) -> Vector:
    """Mask `pixel_indices`, and average their likelihood over the GP's draws of their fractions."""
    spectra = cube.reshape(-1, cube.shape[2])
    masked_spectra = spectra.copy()
    masked_spectra[pixel_indices] = np.nan
    result = fit_model(
        masked_spectra.reshape(cube.shape),
        endmembers,
        draws=GAP_DRAW_COUNT // 2,
        keep_draws=GAP_DRAW_COUNT,
        **MODEL_OPTIONS["white"],
    )
    fractions = result["draws"].to_dataset()["abundances"].values.reshape(GAP_DRAW_COUNT, len(spectra), -1)
    noise_sd = result["posterior"].to_dataset()["noise_sd"].values.reshape(-1, 1, 1)
    predicted = fractions[:, pixel_indices] @ endmembers
    log_densities = stats.norm.logpdf(spectra[pixel_indices], predicted, noise_sd).sum(2)
    return special.logsumexp(log_densities, axis=0, b=1 / len(log_densities))
