"""Conversion of the accepted forms of region labels to one region index per pixel."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import AnyArray, IndexArray


@dataclass(frozen=True)
class Regions:
    """A partition of some of a scene's pixels into labelled regions."""

    index: NDArray[np.int32]  # (y, x) or (pixel,): the index into `labels`, or -1 outside all regions
    labels: AnyArray  # (region,): ascending integers, or names in order of first occurrence
    is_orthorectified: bool = False  # whether `index` is on the grid of a swath's lookup table


def _align_series(regions: pd.Series, samples: pd.Index) -> AnyArray:
    """Return the label of each of `samples`.

    Rows are matched by name, or by position if `regions` has a default index that does not name samples.
    """
    region_samples = regions.index.astype(str)
    sample_names = samples.astype(str)
    is_positional = isinstance(regions.index, pd.RangeIndex) and not region_samples.isin(sample_names).all()
    if is_positional or region_samples.equals(sample_names):
        return np.asarray(regions)
    if region_samples.has_duplicates:
        duplicate = region_samples[region_samples.duplicated()][0]
        raise InputError(f"the regions list the sample {duplicate!r} twice; list each sample once")
    unknown_samples = region_samples.difference(sample_names)
    if len(unknown_samples):
        raise InputError(
            f"the regions list the unknown sample {unknown_samples[0]!r}; "
            f"expected names such as {sample_names[0]!r}"
        )
    return np.asarray(regions.astype(object).set_axis(region_samples).reindex(sample_names))


def _order_labels(labels: pd.Index) -> tuple[pd.Index, IndexArray]:
    """Return the distinct `labels` as strings or integers, and the indices of the regions among them."""
    if labels.dtype.kind == "O":
        labels = labels.astype(str)
        return labels, np.flatnonzero(~labels.isin(["", "0"]))
    for label in labels:
        if labels.dtype.kind not in "biuf" or label % 1 != 0 or abs(label) >= 2**63:
            raise InputError(f"the regions have the label {label}; expected integers, with 0 for no region")
    labels = labels.astype(np.int64)
    return labels, np.argsort(labels)[np.sort(labels) != 0]


def as_regions(regions: pd.Series | ArrayLike, template: xr.DataArray) -> Regions:
    """Validate one label per pixel of `template`, a cube or map with one axis after those of the pixels."""
    shape = template.shape[:-1]
    if isinstance(regions, pd.Series) and len(shape) == 1:
        regions = _align_series(regions, template["pixel"].to_index())
    try:
        values = np.ma.filled(regions, 0) if np.ma.isMaskedArray(regions) else np.asarray(regions)
    except ValueError:
        raise InputError(
            f"the regions are not a rectangular array; expected one label per pixel, in shape {shape}"
        ) from None
    if values.shape != shape:
        raise InputError(
            f"the regions have shape {values.shape}; expected one label per pixel, in shape {shape}"
        )
    codes, unique_values = pd.factorize(values.ravel())
    labels, order = _order_labels(pd.Index(unique_values.tolist()))
    if len(order) == 0:
        raise InputError("no pixel lies in a region: all labels are 0 or missing; number the regions from 1")
    region_indices = np.full(len(labels) + 1, -1, np.int32)  # the last entry is for NaN, whose code is -1
    region_indices[order] = np.arange(len(order))
    return Regions(index=region_indices[codes].reshape(shape), labels=np.array(labels[order].tolist()))
