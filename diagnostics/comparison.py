"""Comparison of several fits of one cube by ArviZ's leave-one-out (LOO) cross-validation."""

import json
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import arviz_stats as azs
import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.utils import ELPDData

from bayesunmix.core.errors import InputError
from bayesunmix.core.validation import validate_choice

type NamedResults = Mapping[str, xr.DataTree]

WEIGHTING_METHODS = ("stacking", "bb-pseudo-bma", "pseudo-bma")
REQUIRED_GROUPS = frozenset({"posterior", "observed_data", "log_likelihood", "maps"})
MIN_DRAW_COUNT = 25  # Pareto smoothing fits the largest fifth of the weights, and needs 5 of them
MAX_LISTED_BAND_COUNT = 5
SIGNIFICANT_STANDARD_ERRORS = 2.0
MIN_SIGNIFICANT_ELPD_DIFFERENCE = 4.0  # the standard error of a smaller difference is unreliable
IN_SAMPLE_LIBRARY_REMARK = "library from these pixels"
HIGH_PARETO_K_ATTRIBUTE = "high_pareto_k_models"  # of a ranking: the models with a k above ArviZ's threshold


def _describe_data_mismatch(first: xr.DataArray, second: xr.DataArray) -> str:
    """Return how two arrays of observed spectra differ, with the remedy."""
    unshared_bands = sorted(set(first["band"].values.tolist()) ^ set(second["band"].values.tolist()))
    if unshared_bands:
        band_list = ", ".join(map(str, unshared_bands[:MAX_LISTED_BAND_COUNT]))
        if len(unshared_bands) > MAX_LISTED_BAND_COUNT:
            band_list += ", ..."
        return (
            f"only one of them uses band {band_list}, which a library may lack or screening may have "
            "dropped; remove the same bands from the cube for both fits"
        )
    if not np.array_equal(first["observed_pixel"], second["observed_pixel"]):
        return "their pixels differ; fit both with the same window and mask"
    return "their values differ; fit both to one cube, read with the same scale, offset and data type"


def _validate_result(name: str, result: object) -> None:
    if not isinstance(result, xr.DataTree) or "format_version" not in result.attrs:
        raise InputError(
            f"{name!r} is not an unmixing result (got {type(result).__name__}); "
            "expected the return value of unmix or read_result"
        )
    missing_groups = REQUIRED_GROUPS - set(result.children)
    if missing_groups:
        raise InputError(f"{name!r} lacks the group {min(missing_groups)!r}; pass the complete result")


def _validate_comparable(results: NamedResults) -> None:
    """Raise `InputError` unless there are at least two `results`, and all have scored the same data."""
    if len(results) < 2:
        raise InputError(f"a comparison needs at least two results; got {len(results)}")
    for name, result in results.items():
        _validate_result(name, result)
    first_name, *other_names = results
    first = results[first_name]["observed_data"].dataset
    for name in other_names:
        other = results[name]["observed_data"].dataset
        is_same_cube = first.attrs["input_hash"] == other.attrs["input_hash"]
        if is_same_cube and not np.array_equal(first["observed_pixel"], other["observed_pixel"]):
            raise InputError(
                f"{first_name!r} and {name!r} scored different pixels, because model='gp' fits only windows "
                "of a large scene; compare fits of a crop of at most 250 by 250 pixels"
            )
        if not (is_same_cube and first["spectra"].variable.equals(other["spectra"].variable)):
            mismatch = _describe_data_mismatch(first["spectra"], other["spectra"])
            raise InputError(f"{first_name!r} and {name!r} were fitted to different data: {mismatch}")


def _read_settings(result: xr.DataTree) -> dict[str, Any]:
    return dict(json.loads(result.attrs["settings"]))


def _has_in_sample_library(result: xr.DataTree) -> bool:
    """Return whether a separate stage built the spectra of a variable class from the scene's pixels."""
    settings = _read_settings(result)
    posterior = result["posterior"].dataset
    if settings.get("applied") or "power" not in settings or "endmembers" not in posterior:
        return False
    return bool(np.ptp(posterior["endmembers"].values, axis=(0, 1)).any())


def _needs_uniform_weights(result: xr.DataTree) -> bool:
    """Return whether LOO importance weights are inapplicable to `result`.

    They cannot remove a pixel from draws that were not conditioned on it, or from a few draws of a library,
    and would only select the worst draw. In a spatial field, every pixel influences its neighbours, so the
    weights always apply.
    """
    settings = _read_settings(result)
    if "kernel" in settings:
        return False
    return bool(settings.get("applied")) or _has_in_sample_library(result)


def _estimate_loo(name: str, result: xr.DataTree) -> ELPDData:
    """Return the pointwise LOO estimate of `result`."""
    log_likelihood = result["log_likelihood"].dataset["spectra"].astype(float)
    chain_count, draws_per_chain, _ = log_likelihood.shape
    draw_count = chain_count * draws_per_chain
    if draw_count < MIN_DRAW_COUNT:
        raise InputError(f"{name!r} has {draw_count} draws; fit it again with at least {MIN_DRAW_COUNT}")
    non_finite_count = np.count_nonzero(~np.isfinite(log_likelihood.values))
    if non_finite_count > 0:
        raise InputError(
            f"{name!r} has {non_finite_count} non-finite log-likelihood values; "
            "read its verdict, or remove it from the comparison"
        )
    # ArviZ rejects tied weights, which result from rejected proposals.
    jitter = np.linspace(0, 1e-8, draw_count).reshape(chain_count, draws_per_chain, 1)
    tree = xr.DataTree.from_dict({"log_likelihood": (log_likelihood + jitter).to_dataset()})
    has_uniform_weights = _needs_uniform_weights(result)
    weight_options = {}
    if has_uniform_weights:
        log_weights = xr.full_like(log_likelihood, -np.log(draw_count))
        pareto_k = xr.zeros_like(log_weights.sum(("chain", "draw")))
        weight_options = {"log_weights": log_weights, "pareto_k": pareto_k}
    with warnings.catch_warnings(action="ignore"):  # the comparison table reports the same diagnostics
        loo = azs.loo(tree, pointwise=True, reff=1, **weight_options)
    # Pareto k is infinite if the tail is too heavy to fit. It is NaN for a point estimate, which cannot be
    # cross-validated.
    is_cross_validated = has_uniform_weights | (np.ptp(log_likelihood.values, axis=(0, 1)) > 0)
    loo.pareto_k = loo.pareto_k.fillna(np.inf).where(is_cross_validated)
    return loo


def _estimate_loo_by_model(results: NamedResults) -> dict[str, ELPDData]:
    _validate_comparable(results)
    return {name: _estimate_loo(name, result) for name, result in results.items()}


def get_reference_map(results: NamedResults) -> xr.DataArray:
    """Return a map with the cube's shape and coordinates, from an image in preference to a table."""
    return max((result["maps"].dataset["residual_rmse"] for result in results.values()), key=np.ndim)


def _build_pixel_coordinates(reference_map: xr.DataArray, flat_indices: np.ndarray) -> dict[str, np.ndarray]:
    """Return the row and column of each of `flat_indices`, and the pixel coordinates that the map has."""
    indices = np.unravel_index(flat_indices, reference_map.shape)
    coordinates = dict(zip(("row", "column"), indices, strict=False))  # a table has no columns
    indexers = {
        dim: xr.Variable("observed_pixel", dim_indices)
        for dim, dim_indices in zip(reference_map.dims, indices, strict=True)
    }
    selection = reference_map.isel(indexers)
    return coordinates | {
        name: selection[name].values for name in ("pixel", "x", "y") if name in selection.coords
    }


def pointwise(results: NamedResults) -> xr.Dataset:
    """Compute the leave-one-out score of each scored pixel under each model.

    Parameters
    ----------
    results : mapping of str to xarray.DataTree
        At least two results of `unmix` for the same cube, by name.

    Returns
    -------
    xarray.Dataset
        `elpd`, the expected log predictive density in nats, and `pareto_k`, both (model, observed_pixel).
        The coordinates locate each pixel: `row`, `column` for an image, and `x`, `y` or `pixel` if the cube
        has them.

    Raises
    ------
    InputError
        If the results are of different data, or one is incomplete, has fewer than 25 draws or has a
        non-finite log-likelihood.
    """
    estimates = _estimate_loo_by_model(results)
    model_index = pd.Index(list(estimates), name="model")
    scores = xr.Dataset(
        {
            "elpd": xr.concat([loo.elpd_i for loo in estimates.values()], model_index).drop_attrs(),
            "pareto_k": xr.concat([loo.pareto_k for loo in estimates.values()], model_index).drop_attrs(),
        }
    )
    coordinates = _build_pixel_coordinates(get_reference_map(results), scores["observed_pixel"].values)
    return scores.assign_coords({name: ("observed_pixel", values) for name, values in coordinates.items()})


def _list_remarks(result: xr.DataTree, loo: ELPDData) -> list[str]:
    """Return the limitations of `loo` that ArviZ cannot detect."""
    remarks = []
    if loo.pareto_k.isnull().all():
        remarks.append("not cross-validated")
    if _read_settings(result).get("context") == "mrf":
        remarks.append("context not scored")
    if _has_in_sample_library(result):
        remarks.append(IN_SAMPLE_LIBRARY_REMARK)
    return remarks


def rank_models(results: NamedResults, method: str = "stacking") -> pd.DataFrame:
    """Return ArviZ's comparison table, unrounded, with the added columns `max_pareto_k` and `verdict`."""
    validate_choice("method", str(method).lower(), WEIGHTING_METHODS)
    estimates = _estimate_loo_by_model(results)
    # Stacking exponentiates each pixel's elpd, which overflows if there are many bands. Subtracting each
    # pixel's maximum changes neither the weights nor the differences.
    max_elpd = np.max([loo.elpd_i.values for loo in estimates.values()], axis=0)
    shifted_estimates = {name: replace(loo, elpd_i=loo.elpd_i - max_elpd) for name, loo in estimates.items()}
    with np.errstate(all="ignore"):
        table: pd.DataFrame = azs.compare(shifted_estimates, method, round_to="none")
    for name, loo in estimates.items():
        remarks = [table.loc[name, "diag_elpd"], *_list_remarks(results[name], loo)]
        table.loc[name, "se"] = loo.se
        table.loc[name, "diag_elpd"] = "; ".join(filter(None, remarks))
    table = table.assign(
        weight=table["weight"].clip(0, 1),
        max_pareto_k=[float(estimates[name].pareto_k.values.max()) for name in table.index],
        verdict=[results[name].attrs.get("verdict", "") for name in table.index],
    )
    table.attrs[HIGH_PARETO_K_ATTRIBUTE] = [
        str(name) for name in table.index if (estimates[name].pareto_k > estimates[name].good_k).any()
    ]
    return table


def summarize_ranking(table: pd.DataFrame) -> list[str]:
    """Return the conclusion of a table from `rank_models` and its caveats, one per line."""
    best_name = table.index[0]
    best_row = table.iloc[0]
    other_rows = table.iloc[1:]
    thresholds = np.maximum(SIGNIFICANT_STANDARD_ERRORS * other_rows["dse"], MIN_SIGNIFICANT_ELPD_DIFFERENCE)
    tied_names = [str(name) for name in other_rows.index[-other_rows["elpd_diff"] < thresholds]]
    if tied_names:
        lines = [
            f"{best_name} predicts the spectra best, but not clearly better than {', '.join(tied_names)}."
        ]
    else:
        lines = [f"{best_name} predicts the spectra best, by a clear margin."]
    high_k_names = table.attrs[HIGH_PARETO_K_ATTRIBUTE]
    if high_k_names:
        lines.append(
            f"Some pixels have a high Pareto k under {', '.join(high_k_names)}, so the score is optimistic."
        )
    if IN_SAMPLE_LIBRARY_REMARK in best_row["diag_elpd"]:
        lines.append(
            f"{best_name} estimated its library from this scene, so its score is optimistic. If the "
            "difference is small, fit on part of the scene, apply each fit to the rest, and compare those."
        )
    if best_row["verdict"] != "ok":
        lines.append(
            f"The verdict on {best_name} is '{best_row['verdict']}': read its report before using it."
        )
    return lines
