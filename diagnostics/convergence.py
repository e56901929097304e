"""Convergence diagnostics: rank-normalized R-hat and bulk effective sample size (ESS)."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats
from scipy.special import ndtri
from scipy.stats import rankdata

from bayesunmix.core.types import FloatArray, Vector
from bayesunmix.result.fit import INDEPENDENT_ATTRIBUTE, UNORDERED_ATTRIBUTE, DiagnosticWarning


class ConvergenceLimits(NamedTuple):
    """The thresholds that a variable must meet for a verdict."""

    max_r_hat: float
    min_ess: int


CONVERGENCE_LIMITS = {"ok": ConvergenceLimits(1.05, 50), "caution": ConvergenceLimits(1.2, 10)}
CHECKED_BAND_COUNT = 6  # adjacent bands of an endmember are strongly correlated
INDEPENDENT_PIXEL_COUNT = 5  # pixels that are checked if their draws are independent
# Proportion of the monitored fractions that is ignored: among hundreds, a few exceed the limits at random.
TRIMMED_PROPORTION = 0.05

# Other variables affect the result only through these, so they lead to "caution" at worst.
PRIMARY_VARIABLES = ("abundances_monitored", "endmembers")
VARIABLE_DESCRIPTIONS = {
    "abundances_monitored": "the monitored pixels' fractions",
    "endmembers": "the endmember spectra",
    "noise_sd": "the noise level",
    "brightness_sd": "the standard deviation of brightness",
    "variability": "the variability of the classes",
    "amplitude": "the field's amplitude",
    "length_scale": "the field's length scale",
    "baseline_sd": "the standard deviation of the baselines",
    "cell_weight": "the weights of the class subsets",
    "class_sd": "the standard deviations of the classes",
    "prevalence": "the prevalence of the classes",
}


def _normalize_ranks(values: FloatArray) -> FloatArray:
    """Return the normal scores of each element's pooled draws, for `values` (element, chain, draw)."""
    ranks = rankdata(values.reshape(len(values), -1), axis=1)
    return np.asarray(ndtri((ranks - 3 / 8) / (ranks.shape[1] + 1 / 4)).reshape(values.shape))


def _compute_diagnostics(values: FloatArray) -> tuple[Vector, Vector]:
    """Return the rank-normalized R-hat and the bulk ESS of `values` (element, chain, draw).

    They equal ArviZ's defaults, which rank one element at a time and take five times as long.
    """
    draw_count = values.shape[2]
    if draw_count % 2 == 1:  # splitting the chains drops the middle draw
        values = np.delete(values, draw_count // 2, axis=2)
    bulk_scores = _normalize_ranks(values)
    tail_scores = _normalize_ranks(np.abs(values - np.median(values, axis=(1, 2), keepdims=True)))
    bulk_r_hat = array_stats.rhat(bulk_scores, method="split")
    tail_r_hat = array_stats.rhat(tail_scores, method="split")
    return np.fmax(bulk_r_hat, tail_r_hat), array_stats.ess(bulk_scores, method="mean")


def _select_varying_elements(draws: xr.DataArray) -> FloatArray:
    """Return the non-constant elements of `draws` (chain, draw, ...) as (element, chain, draw)."""
    values = draws.values.reshape(*draws.shape[:2], -1).transpose(2, 0, 1).astype(float, order="C")
    return np.asarray(values[np.ptp(values, axis=(1, 2)) > 0])


def convergence(posterior: xr.Dataset) -> pd.DataFrame:
    """Compute the largest R-hat and the smallest bulk ESS over the elements of each variable.

    Constant elements, and variables whose draws form no chain, are skipped. Spectra are checked on six
    evenly spaced bands. For the monitored fractions, the worst 5% of the elements are ignored.

    Parameters
    ----------
    posterior : xarray.Dataset
        Variables with the leading dimensions (chain, draw).

    Returns
    -------
    pandas.DataFrame
        One row per checked variable, with the columns `r_hat` and `ess`.
    """
    if "band" in posterior.dims:
        band_indices = np.linspace(0, posterior.sizes["band"] - 1, CHECKED_BAND_COUNT).astype(int)
        posterior = posterior.isel(band=np.unique(band_indices))
    rows = {}
    for name, draws in posterior.data_vars.items():
        if UNORDERED_ATTRIBUTE in draws.attrs:
            continue
        if INDEPENDENT_ATTRIBUTE in draws.attrs:
            draws = draws.isel(monitored_pixel=slice(INDEPENDENT_PIXEL_COUNT))
        values = _select_varying_elements(draws)
        if values.size == 0:
            continue
        trimmed_proportion = TRIMMED_PROPORTION if name == "abundances_monitored" else 0
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            r_hat, ess = _compute_diagnostics(values)
            rows[name] = {
                "r_hat": np.nanquantile(r_hat, 1 - trimmed_proportion, method="lower"),
                "ess": np.nanquantile(ess, trimmed_proportion, method="higher"),
            }
    return pd.DataFrame.from_dict(rows, orient="index")


def _select_failing_rows(table: pd.DataFrame, limits: ConvergenceLimits) -> pd.DataFrame:
    """Return the rows of `table` that violate `limits`. An ESS of NaN fails; an R-hat of NaN does not."""
    return table[(table["r_hat"] > limits.max_r_hat) | ~(table["ess"] >= limits.min_ess)]


def _describe_failure(failing_rows: pd.DataFrame) -> str:
    names = sorted(failing_rows.index, key=lambda name: name not in PRIMARY_VARIABLES)
    *leading, last = (VARIABLE_DESCRIPTIONS.get(name, name) for name in names)
    variables = f"{', '.join(leading)} or {last}" if leading else last
    max_r_hat = failing_rows["r_hat"].max()
    min_ess = int(np.nan_to_num(failing_rows["ess"].min()))
    statistics = f"the smallest effective sample size is {min_ess}"
    if np.isfinite(max_r_hat):
        statistics = f"R-hat reaches {max_r_hat:.3g}, and {statistics}"
    return f"The chains have not converged for {variables}: {statistics}."


def check_convergence(table: pd.DataFrame) -> list[DiagnosticWarning]:
    """Return one warning if any variable of a `convergence` table has not converged, and none otherwise."""
    if table.empty:
        return []
    failing_rows = _select_failing_rows(table, CONVERGENCE_LIMITS["ok"])
    if failing_rows.empty:
        return []
    severe_rows = _select_failing_rows(failing_rows, CONVERGENCE_LIMITS["caution"])
    warning = DiagnosticWarning(
        reason=_describe_failure(failing_rows),
        advice="Run again with more draws and warm-up.",
        verdict="unreliable" if severe_rows.index.isin(PRIMARY_VARIABLES).any() else "caution",
    )
    return [warning]
