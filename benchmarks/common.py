"""The row type of the benchmarks' tables, a seeded `unmix`, and accessors of its result."""

from collections.abc import Iterator
from typing import Any

import xarray as xr

import bayesunmix as bu
from bayesunmix.core.types import AnyArray, Matrix, Vector
from bayesunmix.diagnostics import match_spectra, score
from bayesunmix.simulation.cases import select_reference_draws
from bayesunmix.simulation.scenes import Mixtures

type Row = dict[str, Any]  # cells by column name
type Rows = Iterator[Row]


def run_unmix(*arguments: Any, seed: int = 0, **options: Any) -> xr.DataTree:
    """Call `unmix` with a fixed seed and no progress bar."""
    return bu.unmix(*arguments, random_seed=seed, progressbar=False, **options)


def get_abundance_draws(result: xr.DataTree) -> AnyArray:
    """Return the kept draws (draw, ..., endmember) of the fractions."""
    return result["draws"]["abundances"].values


def get_abundance_mean(result: xr.DataTree) -> AnyArray:
    """Return the posterior mean (..., endmember) of the fractions."""
    return result["maps"]["abundance_mean"].values


def get_abundance_interval(result: xr.DataTree) -> tuple[AnyArray, AnyArray]:
    """Return the lower and upper bounds (..., endmember) of the fractions' credible intervals."""
    return result["maps"]["abundance_lower"].values, result["maps"]["abundance_upper"].values


def get_class_spectra(result: xr.DataTree) -> Matrix:
    """Return the posterior mean spectra (endmember, band)."""
    return result["classes"]["spectrum_mean"].values


def compute_spectral_angles(estimate: Matrix, reference: Matrix) -> Vector:
    """Return the angle in degrees between each `reference` spectrum and its match in `estimate`."""
    _, angles = match_spectra(estimate, reference)
    return angles


def score_result(result: xr.DataTree, case: Mixtures) -> dict[str, float]:
    """Return the `score` of the pixels and classes that have reference fractions in `case`."""
    return score(select_reference_draws(get_abundance_draws(result), case), case.fractions)


def unmix_and_score(case: Mixtures, **options: Any) -> dict[str, float]:
    """Unmix `case` with its own library, and return the `score` of the result."""
    return score_result(run_unmix(case.spectra, case.library, **options), case)


def format_number(value: float | None) -> str:
    """Format `value` with at least three significant digits. None gives an empty cell."""
    if value is None:
        return ""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
