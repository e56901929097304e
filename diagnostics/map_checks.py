"""The model checks that need the maps of every pixel."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayesunmix.core.types import AnyArray, BoolArray, Vector
from bayesunmix.diagnostics.check_results import (
    MISSING_MATERIAL_ADVICE,
    NO_PURE_PIXEL_ADVICE,
    Check,
    CheckResults,
    format_names,
)
from bayesunmix.diagnostics.structure import MAX_BOUNDARY_PIXEL_COUNT, compute_boundary_mass_p_value
from bayesunmix.result.fit import DiagnosticWarning

MAX_OUTLIER_PROPORTION = 0.05
TOLERATED_OUTLIER_COUNT = 3  # in a small scene, a few false positives can exceed MAX_OUTLIER_PROPORTION
NEAR_PURE_THRESHOLD = 0.8  # on the lower bound of a fraction's interval
MIN_PURE_PIXEL_COUNT = 5
MIN_PURE_PROPORTION = 0.15  # of a class's area; uniform mixtures of three classes give 0.12
MIN_BOUNDARY_P_VALUE = 0.005


def _select_smallest(abundances: AnyArray) -> AnyArray:
    """Return as many of each column's smallest values as the boundary test reads, in ascending order."""
    count = min(2 * MAX_BOUNDARY_PIXEL_COUNT, len(abundances))
    if count == 0:
        return abundances
    return np.sort(np.partition(abundances.T, count - 1)[:, :count]).T


@dataclass(frozen=True)
class MapStatistics:
    """Sufficient statistics of the maps for `check_maps`. Those of separate blocks are merged with `+`."""

    pixel_count: int  # pixels with data
    outlier_count: int
    pure_pixel_counts: Vector  # (endmember,)
    abundance_sums: Vector  # (endmember,)
    smallest_abundances: AnyArray  # (rank, endmember): each class's smallest posterior means

    @classmethod
    def from_maps(cls, abundance_mean: AnyArray, abundance_lower: AnyArray, outlier: AnyArray) -> Self:
        """Summarize the maps (pixel, ...) of the pixels with data."""
        return cls(
            pixel_count=len(abundance_mean),
            outlier_count=int(outlier.sum()),
            pure_pixel_counts=np.sum(abundance_lower > NEAR_PURE_THRESHOLD, axis=0).astype(float),
            abundance_sums=abundance_mean.sum(0, dtype=float),
            smallest_abundances=_select_smallest(abundance_mean),
        )

    def __add__(self, other: Self) -> MapStatistics:
        return MapStatistics(
            pixel_count=self.pixel_count + other.pixel_count,
            outlier_count=self.outlier_count + other.outlier_count,
            pure_pixel_counts=self.pure_pixel_counts + other.pure_pixel_counts,
            abundance_sums=self.abundance_sums + other.abundance_sums,
            smallest_abundances=_select_smallest(
                np.vstack([self.smallest_abundances, other.smallest_abundances])
            ),
        )


def _check_purity(statistics: MapStatistics, class_names: list[str], is_estimated: BoolArray) -> Check:
    """Check that each estimated class has near-pure pixels.

    A model with exact zeros locates an estimated class at its purest pixels, even if they are mixed.
    """
    pure_counts = statistics.pure_pixel_counts[is_estimated]
    proportions = pure_counts / (statistics.abundance_sums[is_estimated] + 1e-9)
    median_proportion = float(np.median(proportions))
    lacks_pure_pixels = pure_counts < MIN_PURE_PIXEL_COUNT
    if median_proportion < MIN_PURE_PROPORTION:
        lacks_pure_pixels |= proportions < MIN_PURE_PROPORTION
    failing_names = np.array(class_names)[is_estimated][lacks_pure_pixels].tolist()
    warning = DiagnosticWarning(
        f"Few pixels are near-pure in {format_names(failing_names)}. Spectra estimated without such pixels "
        "are mixtures themselves, and the intervals are too narrow.",
        NO_PURE_PIXEL_ADVICE,
    )
    return Check(
        name="Proportion of near-pure pixels of a learnt material",
        value=median_proportion,
        limit=f"at least {MIN_PURE_PROPORTION}, and {MIN_PURE_PIXEL_COUNT} pixels each",
        warning=warning if failing_names else None,
    )


def _check_boundary_mass(statistics: MapStatistics, class_names: list[str]) -> Check:
    """Check that no class's fractions cluster at a nonzero minimum.

    A model without exact zeros expects no pixel on a face of the simplex, and moves the face away from any.
    """
    class_count = len(class_names)
    p_values = np.array(
        [compute_boundary_mass_p_value(column, class_count) for column in statistics.smallest_abundances.T]
    )
    adjusted_p_values = np.minimum(class_count * p_values, 1)  # Bonferroni correction
    failing_names = np.array(class_names)[adjusted_p_values < MIN_BOUNDARY_P_VALUE].tolist()
    warning = DiagnosticWarning(
        f"Several pixels have the same minimum fraction of {format_names(failing_names)}, which suggests "
        "true zeros. This model has no exact zeros, so its fractions are biased towards the centre.",
        "Give the spectra of any pure samples as a library, or the known fractions of a few samples.",
    )
    return Check(
        name="P-value of the concentration of pixels at a face",
        value=float(adjusted_p_values.min()),
        limit=f"at least {MIN_BOUNDARY_P_VALUE}",
        warning=warning if failing_names else None,
    )


def _check_outlier_proportion(statistics: MapStatistics) -> Check:
    proportion = statistics.outlier_count / statistics.pixel_count
    max_count = max(MAX_OUTLIER_PROPORTION * statistics.pixel_count, TOLERATED_OUTLIER_COUNT)
    warning = DiagnosticWarning(
        f"{proportion:.0%} of the pixels fit no mixture of the materials.", MISSING_MATERIAL_ADVICE
    )
    return Check(
        name="Proportion of outliers",
        value=proportion,
        limit=f"at most {MAX_OUTLIER_PROPORTION}",
        warning=warning if statistics.outlier_count > max_count else None,
    )


def check_maps(
    check_results: CheckResults,
    statistics: MapStatistics,
    class_names: list[str],
    known_names: list[str],
    has_exact_zeros: bool,
) -> CheckResults:
    """Return `check_results` with the map checks added. Classes not in `known_names` were estimated."""
    *checks, separation_check = check_results.checks
    is_estimated = ~np.isin(class_names, known_names)
    if is_estimated.any():
        if has_exact_zeros:
            checks.append(_check_purity(statistics, class_names, is_estimated))
        else:
            checks.append(_check_boundary_mass(statistics, class_names))
    checks += [_check_outlier_proportion(statistics), separation_check]
    return replace(check_results, checks=checks)
