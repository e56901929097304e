"""Scores of estimates against the known values of a simulation or a data set."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bayesunmix.core.types import AnyArray


def compute_rmse(estimate: ArrayLike, truth: ArrayLike) -> float:
    """Return the root mean square of `estimate` minus `truth`, over all elements."""
    return float(np.sqrt(np.mean((np.asarray(estimate) - truth) ** 2)))


def compute_coverage(lower: ArrayLike, upper: ArrayLike, truth: AnyArray) -> float:
    """Return the proportion of the elements of `truth` that lie in [`lower`, `upper`]."""
    return float(np.mean((np.asarray(lower) <= truth) & (truth <= np.asarray(upper))))


def average_scores(scores: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Return the mean of each score over several runs."""
    return {name: float(np.mean([run[name] for run in scores])) for name in scores[0]}


def compute_achievable_accuracy(segments: AnyArray, labels: AnyArray) -> float:
    """Return the proportion of pixels whose label is the most frequent one in their segment."""
    pixel_counts = np.zeros((segments.max() + 1, labels.max() + 1))
    np.add.at(pixel_counts, (segments, labels), 1)
    return float(pixel_counts.max(1).sum() / labels.size)


def to_chain_array(draws: ArrayLike) -> xr.DataArray:
    """Flatten `draws` (chain, draw, ...) to (chain, draw, element), for ArviZ's diagnostics."""
    values = np.asarray(draws, float)
    return xr.DataArray(values.reshape(*values.shape[:2], -1), dims=("chain", "draw", "element"))
