"""K-fold cross-validation over sites. The whole model is estimated again for each fold."""

from collections.abc import Callable

import numpy as np
import xarray as xr

from bayesunmix.core.errors import InputError
from bayesunmix.core.progress import ProgressCallback
from bayesunmix.core.types import AnyArray, BoolArray, Matrix, Vector
from bayesunmix.inference.kriging.sites import Sites
from bayesunmix.inputs.point_samples import PointSamples

SUFFICIENT_HELD_OUT_COUNT = 10_000  # predicted samples, after which the remaining folds are skipped


def _compute_masked_mean(values: AnyArray, mask: BoolArray) -> Vector:
    """Return the column means of `values` where `mask` is True, or NaN for a column with no such row."""
    counts = mask.sum(0)
    return np.asarray(np.sum(values, 0, where=mask) / np.where(counts, counts, np.nan))


def cross_validate_kriging(
    rng: np.random.Generator,
    samples: PointSamples,
    fold_count: int,
    predict_summary: Callable[[PointSamples, Matrix], dict[str, Matrix]],
    on_progress: ProgressCallback,
) -> xr.Dataset:
    """Return the ``cv_*`` variables: the prediction of each held-out sample, and scores by part.

    `predict_summary` maps training samples and target coordinates to "mean", "lower" and "upper".
    Replicates at one site share a fold, because they would otherwise predict each other. The predictions
    are NaN in a fold whose training samples cannot be fitted.
    """
    sites = Sites(samples.coordinates)
    fold_indices = (rng.permutation(len(sites)) % fold_count)[sites.site_indices]
    # A composition with a missing part has a NaN total, so none of its fractions is scored.
    totals = samples.values.sum(1, keepdims=True) if samples.domain.closed else 1
    observed = samples.values / totals
    detection_limits = samples.detection_limits / totals
    is_observed = np.isfinite(observed)

    predictions = {name: np.full(observed.shape, np.nan) for name in ("mean", "lower", "upper")}
    training_means = np.full(observed.shape, np.nan)
    for fold_index in np.unique(fold_indices):
        is_held_out = fold_indices == fold_index
        training_samples = samples.select_rows(~is_held_out)
        try:
            training_samples.check_measured_counts()
            summary = predict_summary(training_samples, samples.coordinates[is_held_out])
        except InputError:
            continue
        for name, values in predictions.items():
            values[is_held_out] = summary[name]
        training_means[is_held_out] = _compute_masked_mean(observed[~is_held_out], is_observed[~is_held_out])
        on_progress(is_held_out.mean())
        if np.isfinite(predictions["mean"][:, 0]).sum() >= SUFFICIENT_HELD_OUT_COUNT:
            break

    is_scored = is_observed & np.isfinite(predictions["mean"])
    is_covered = np.where(
        samples.unmeasured_mask,
        predictions["lower"] <= detection_limits,
        (predictions["lower"] <= observed) & (observed <= predictions["upper"]),
    )
    sample_variables = {"observed": observed} | predictions
    part_variables = {
        "rmse": np.sqrt(_compute_masked_mean((predictions["mean"] - observed) ** 2, is_scored)),
        "rmse_of_average": np.sqrt(_compute_masked_mean((training_means - observed) ** 2, is_scored)),
        "coverage": _compute_masked_mean(is_covered, is_scored),
    }
    return xr.Dataset(
        {f"cv_{name}": (("sample", "part"), values) for name, values in sample_variables.items()}
        | {f"cv_{name}": ("part", values) for name, values in part_variables.items()},
        {"sample": samples.row_indices},
    ).sortby("sample")
