"""Validation of samples at scattered points, with their missing and censored values."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from bayesunmix.core.domains import Domain
from bayesunmix.core.errors import InputError
from bayesunmix.core.names import format_names, normalize_name
from bayesunmix.core.types import AnyArray, BoolArray, IndexArray, Matrix, Vector
from bayesunmix.geo.coordinates import copy_as_floats

type DetectionLimits = Mapping[Any, float] | pd.Series | ArrayLike

MAX_SAMPLE_COUNT = 2_000_000
MAX_PART_COUNT = 200
MIN_MEASURED_COUNT = 3  # samples per part
MAX_CENSORED_TRACE_PROPORTION = 0.15  # of a part's positive values
COMMON_TOTAL_TOLERANCE = 0.02  # the relative deviation of row sums due to rounding and analytical error
# A point at the origin is isolated if its distance from the nearest site exceeds both limits.
MAX_ORIGIN_DISTANCE_IN_SPACINGS = 5  # relative to the 90th percentile of the nearest-neighbour distances
MAX_ORIGIN_DISTANCE_IN_EXTENTS = 0.1  # relative to the diagonal of the sites' bounding box


@dataclass(frozen=True)
class PointSamples:
    """Values in a domain, at scattered points."""

    domain: Domain
    part_names: list[Any]
    row_indices: IndexArray  # (sample,): in the user's input
    coordinates: Matrix  # (sample, axis)
    values: Matrix  # (sample, part): NaN if missing, 0 if censored
    detection_limits: Matrix  # (sample, part): the upper bound of an unmeasured value, or 0 if not stated

    @property
    def unmeasured_mask(self) -> BoolArray:
        """True for the values (sample, part) that are missing or censored."""
        return ~(self.values > 0) if self.domain.log_basis else np.zeros(self.values.shape, bool)

    def select_rows(self, selection: AnyArray) -> Self:
        """Return the samples that `selection`, a mask or an array of indices, selects."""
        return replace(
            self,
            row_indices=self.row_indices[selection],
            coordinates=self.coordinates[selection],
            values=self.values[selection],
            detection_limits=self.detection_limits[selection],
        )

    def check_measured_counts(self) -> None:
        """Raise `InputError` if a part is measured in fewer than `MIN_MEASURED_COUNT` samples."""
        counts = (~self.unmeasured_mask).sum(0)
        min_count = min(MIN_MEASURED_COUNT, len(self.row_indices))
        if counts.min() < min_count:
            raise InputError(
                f"part {self.part_names[counts.argmin()]!r} is above zero and its detection limit in only "
                f"{counts.min()} samples; expected at least {min_count}; "
                "omit it, or merge it with another part"
            )


def _find_missing_fixes(coordinates: Matrix, is_geographic: bool) -> BoolArray:
    """Return a mask of the points at (0, 0), unless the origin is a plausible site of the survey."""
    horizontal = coordinates[:, :2]
    is_origin = np.asarray((horizontal == 0).all(1) & (horizontal.shape[1] == 2))
    if not is_origin.any():
        return is_origin
    sites = np.unique(horizontal[~is_origin & np.isfinite(horizontal).all(1)], axis=0)
    if len(sites) < MIN_MEASURED_COUNT:
        return np.zeros_like(is_origin)
    if is_geographic and sites.all():  # only a grid has a site exactly on the equator or the meridian
        return is_origin
    neighbour_distances, _ = KDTree(sites).query(sites, k=[2])
    max_distance = max(
        MAX_ORIGIN_DISTANCE_IN_SPACINGS * np.quantile(neighbour_distances, 0.9),
        MAX_ORIGIN_DISTANCE_IN_EXTENTS * np.hypot(*np.ptp(sites, axis=0)),
    )
    return np.asarray(is_origin & (np.hypot(*sites.T).min() > max_distance))


def remove_missing_fixes(
    coordinates: Matrix, is_geographic: bool, line_numbers: IndexArray | None = None
) -> tuple[Matrix, list[str]]:
    """Replace the coordinates (0, 0) that a receiver records without a position fix by NaN.

    Parameters
    ----------
    coordinates : ndarray, shape (point, axis)
        The first two axes are horizontal.
    is_geographic : bool
        Whether they are longitude and latitude.
    line_numbers : ndarray of int, shape (point,), optional
        The points' lines in their file. By default the note has 0-based row indices.

    Returns
    -------
    coordinates : ndarray, shape (point, axis)
    notes : list of str
        One note that names the affected points, or none.
    """
    is_missing = _find_missing_fixes(coordinates, is_geographic)
    if not is_missing.any():
        return coordinates, []
    if line_numbers is None:
        labels = [f"row {row} (0-based)" for row in np.flatnonzero(is_missing)]
    else:
        labels = [f"line {number}" for number in line_numbers[is_missing]]
    note = f"The coordinates 0, 0 are treated as a missing position fix: {format_names(labels)}."
    return np.where(is_missing[:, None], np.nan, coordinates), [note]


def broadcast_detection_limits(
    detection_limit: DetectionLimits | None, part_names: list[Any], shape: tuple[int, ...]
) -> Matrix:
    """Return read-only detection limits of `shape` (sample, part), with 0 where none is stated."""
    if isinstance(detection_limit, Mapping | pd.Series):
        names_by_key = {normalize_name(name): name for name in part_names}
        limits_by_part = {}
        for name, limit in detection_limit.items():
            if name not in part_names and normalize_name(name) not in names_by_key:
                raise InputError(
                    f"detection_limit has the unknown part {name!r}; expected one of {part_names}"
                )
            limits_by_part[name if name in part_names else names_by_key[normalize_name(name)]] = limit
        detection_limit = [limits_by_part.get(name, 0) for name in part_names]
    limits = copy_as_floats("detection limits", 0 if detection_limit is None else detection_limit)
    if limits.shape not in ((), (1,), shape[1:], shape):
        raise InputError(
            f"the detection limits have shape {limits.shape}; "
            f"expected one per part, {shape[1:]}, or one per value, {shape}"
        )
    is_invalid = (limits < 0) | np.isinf(limits)
    if is_invalid.any():
        raise InputError(
            f"a detection limit is {limits[is_invalid][0]:g}; expected a finite, non-negative number"
        )
    return np.broadcast_to(np.nan_to_num(limits), shape)


def _impute_from_common_total(values: Matrix, limits: Matrix) -> int:
    """Use a total that all complete rows share to constrain missing parts, in place.

    A single unmeasured part is set to the remainder of its row, and several are each bounded by it.
    Returns the number of values that were set.
    """
    is_missing = np.isnan(values)
    row_sums = np.nansum(values, 1)
    complete_sums = row_sums[~is_missing.any(1)]
    if len(complete_sums) < MIN_MEASURED_COUNT:
        return 0
    total = np.median(complete_sums)
    error = np.quantile(np.abs(complete_sums - total), 0.95)
    if error > COMMON_TOTAL_TOLERANCE * total:
        return 0
    remainders = np.broadcast_to((total - row_sums)[:, None], values.shape)
    # A remainder within the rounding error is uninformative: the row may be normalized without that part.
    is_bounded = is_missing & (remainders > 3 * error + 1e-6 * total)
    unmeasured_counts = (~(values > 0)).sum(1)
    is_determined = is_bounded & (unmeasured_counts == 1)[:, None]
    values[is_determined] = remainders[is_determined]
    limits[is_bounded] = remainders[is_bounded]
    return int(is_determined.sum())


def censor_zeros(samples: PointSamples) -> tuple[PointSamples, Vector]:
    """Assign a detection limit to zeros that have none, and also return the limits (part,) in result units.

    The limit is the part's smallest positive value. If there are many zeros, the logarithms of trace values
    would dominate the part's variance, so the smallest of those are censored too.
    """
    values = samples.values.copy()
    limits = samples.detection_limits.copy()
    zero_limits = np.zeros(len(samples.part_names))
    is_closed = samples.domain.closed
    totals = np.nansum(values, 1) if is_closed else np.ones(len(values))
    # The largest part of a composition is the reference for its ratios, so it is never censored.
    row_maxima = np.nanmax(values, 1) if is_closed else np.inf
    for part in np.flatnonzero((limits == 0).any(0)):
        is_zero = limits[:, part] == 0
        proportions = values[:, part] / totals
        positive_proportions = np.sort(proportions[proportions > 0])
        trace_count = min(is_zero.sum() // 2, int(MAX_CENSORED_TRACE_PROPORTION * len(positive_proportions)))
        zero_limits[part] = positive_proportions[trace_count]
        is_trace = (proportions > 0) & (proportions < zero_limits[part] * (1 - 1e-9))
        is_censored = is_zero | (is_trace & (values[:, part] < row_maxima))
        values[is_censored, part] = 0
        limits[is_censored, part] = zero_limits[part] * totals[is_censored]
    return replace(samples, values=values, detection_limits=limits), zero_limits


def is_outside_domain(values: Matrix, domain: Domain) -> BoolArray:
    """Return a mask of the rows of `values` (sample, part) that violate `domain`. NaN is no violation."""
    if domain.log_basis:
        return np.asarray(((values < 0) | np.isinf(values)).any(1))
    is_outside = np.isinf(values).any(1)
    is_complete = np.isfinite(values).all(1)
    with np.errstate(all="ignore"):
        is_outside[is_complete] = ~np.isfinite(domain.forward(values[is_complete])).all(1)
    return np.asarray(is_outside)


def _check_values(values: Matrix, point_count: int, domain: Domain) -> None:
    """Raise `InputError` unless `values` has one row per point, of a supported size and inside `domain`."""
    if values.ndim != 2 or len(values) != point_count:
        raise InputError(
            f"there are {point_count} points, but values has shape {values.shape}; expected one row per point"
        )
    sample_count, part_count = values.shape
    if domain.closed and part_count == 1:
        raise InputError(
            f"values has 1 part, but the domain {domain.name!r} needs at least 2; "
            "give more parts, or use the domain 'positive'"
        )
    if sample_count > MAX_SAMPLE_COUNT or not 1 <= part_count <= MAX_PART_COUNT:
        raise InputError(
            f"values has {sample_count:,} samples of {part_count} parts; "
            f"expected at most {MAX_SAMPLE_COUNT:,} samples of 1 to {MAX_PART_COUNT} parts"
        )
    is_outside = is_outside_domain(values, domain)
    if is_outside.any():
        row = is_outside.argmax()
        row_text = ", ".join(f"{value:g}" for value in values[row, :8])
        raise InputError(
            f"row {row} (0-based) has the values {row_text}, which must be finite and {domain.rule}; "
            "correct them, or mark them as missing"
        )


def _find_informative_rows(samples: PointSamples) -> BoolArray:
    """Return a mask of the samples that have enough values to constrain the field."""
    if not samples.domain.log_basis:
        return np.asarray(np.isfinite(samples.values).all(1))
    is_measured = samples.values > 0
    is_bounded = is_measured | np.isfinite(samples.detection_limits)
    if samples.domain.closed:  # a ratio needs one measured part and another that is at least bounded
        return np.asarray(is_measured.any(1) & (is_bounded.sum(1) > 1))
    return np.asarray(is_bounded.any(1))


def _drop_duplicates(samples: PointSamples, rows: IndexArray) -> PointSamples:
    """Return the distinct samples among `rows`, in an order that is independent of the input's.

    A duplicated row would act as a perfect replicate, and bias the nugget towards 0.
    """
    part_order = np.argsort(np.nansum(samples.values, 0), kind="stable")
    keys = np.c_[samples.coordinates, samples.values[:, part_order], samples.detection_limits[:, part_order]]
    _, first_occurrences = np.unique(np.nan_to_num(keys[rows], nan=-1), axis=0, return_index=True)
    return samples.select_rows(rows[first_occurrences])


def prepare_point_samples(
    coordinates: Matrix,
    values: Matrix,
    part_names: list[Any],
    domain: Domain,
    detection_limit: DetectionLimits | None,
) -> tuple[PointSamples, list[str]]:
    """Return the usable samples in a canonical order, and notes on the rows and values that were changed."""
    _check_values(values, len(coordinates), domain)
    imputed_count = 0
    if domain.log_basis:
        stated_limits = broadcast_detection_limits(detection_limit, part_names, values.shape)
        values = np.where(values < stated_limits, 0, values)
        limits = np.where(values == 0, stated_limits, np.inf)
        if domain.closed:
            imputed_count = _impute_from_common_total(values, limits)
    elif detection_limit is None:
        limits = np.full(values.shape, np.inf)
    else:
        raise InputError(f"the domain {domain.name!r} does not support detection_limit; omit it")
    all_samples = PointSamples(
        domain=domain,
        part_names=part_names,
        row_indices=np.arange(len(values)),
        coordinates=coordinates,
        values=values,
        detection_limits=limits,
    )
    has_coordinates = np.isfinite(coordinates).all(1)
    is_informative = _find_informative_rows(all_samples)
    usable_rows = np.flatnonzero(is_informative & has_coordinates)
    if len(usable_rows) == 0:
        raise InputError(
            f"none of the {len(values)} samples has both coordinates and enough values; check the columns"
        )
    samples = _drop_duplicates(all_samples, usable_rows)
    samples.check_measured_counts()
    is_censored = samples.unmeasured_mask & (samples.values == 0) & (samples.detection_limits > 0)
    counts = {
        "Rows left out for missing coordinates": (~has_coordinates).sum(),
        "Rows left out for missing values": (has_coordinates & ~is_informative).sum(),
        "Rows left out as exact duplicates": len(usable_rows) - len(samples.row_indices),
        "Zeros treated as censored": (samples.detection_limits == 0).sum(),
        "Values below a detection limit": is_censored.sum(),
        "Missing parts set to the remainder of their row's total": imputed_count,
        "Missing parts inferred from the other parts and the neighbours": np.isnan(samples.values).sum(),
    }
    return samples, [f"{description}: {count}." for description, count in counts.items() if count]
