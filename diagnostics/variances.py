r"""Means and variances of the fractions a, and of their isometric log-ratios z.

The trace ratio (Blondel, Drumetz and Chonavel) divides the total variance of a by the total variance
that a linearized softmax would propagate from z:

.. math:: R = \operatorname{tr} \Sigma_X / \operatorname{tr}(J \Sigma_Z J^T), \quad
          J = (\operatorname{diag}(g) - g g^T) H

where g is the geodesic mean and H the ilr basis.

The `mean`, `scatter` and `covariance` arrays of this module have a leading axis of length 2: index 0
refers to the fractions, and index 1 to their logarithms.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, stdtr

from bayesunmix.core.geometry import ilr_basis
from bayesunmix.core.types import AnyArray, Float32Array, FloatArray
from bayesunmix.diagnostics.draws import replace_zeros, validate_draws

VARIANCE_FLOOR = 1e-14  # float32 rounding error; gives a pixel with constant draws a trace ratio of 1
SECTION_COUNT = 10  # consecutive batches of draws, from which the ratio's Monte Carlo error is estimated
MIN_SECTION_DRAW_COUNT = 4
TRACE_RATIO_TOLERANCE = 1.25  # null hypothesis: the ratio is within this factor of 1
BOUNDARY_THRESHOLD = 0.01  # the ratio is not tested if a part of the geodesic mean is below this


def _compute_geodesic_mean(mean: AnyArray) -> AnyArray:
    """Return the geodesic mean (endmember, pixel). It is 0 for a fraction that is 0 in every draw."""
    fraction_mean, log_mean = mean
    parts = np.exp(log_mean - log_mean.max(0)) * (fraction_mean > 0)
    return np.asarray(parts / parts.sum(0))


def _compute_log_trace_ratio(draw_count: int, geodesic_mean: AnyArray, scatter: AnyArray) -> AnyArray:
    """Return log R (pixel,) from the `scatter` (2, endmember, endmember, pixel) of `draw_count` draws.

    Since J H' = diag(g) - g g', the denominator follows from the scatter of the logarithms, without a basis.
    """
    fraction_scatter, log_scatter = scatter
    cross_terms = np.einsum("ijp,jp->ip", log_scatter, geodesic_mean)
    # The scatter of log a_i - g' log a, for each endmember i.
    centred_scatter = (
        np.einsum("iip->ip", log_scatter)
        - 2 * cross_terms
        + np.einsum("ip,ip->p", cross_terms, geodesic_mean)
    )
    linearized_trace = np.maximum(np.einsum("ip,ip,ip->p", geodesic_mean, geodesic_mean, centred_scatter), 0)
    floor = draw_count * VARIANCE_FLOOR
    return np.asarray(np.log((np.einsum("iip->p", fraction_scatter) + floor) / (linearized_trace + floor)))


def compute_trace_ratio_p_value(log_ratio: AnyArray, standard_error: float) -> AnyArray:
    """Return the p-value of a trace ratio near 1, for a `log_ratio` with a known `standard_error`."""
    return np.asarray(ndtr((math.log(TRACE_RATIO_TOLERANCE) - np.abs(log_ratio)) / standard_error))


def compute_moment_maps(
    mean: AnyArray,
    covariance: AnyArray,
    compute_p_value: Callable[[AnyArray], AnyArray],
    include_covariances: bool,
) -> dict[str, AnyArray]:
    """Return the moment maps (pixel, ...), keyed by their names in the result.

    `mean` is (2, endmember, pixel) and `covariance` is (2, endmember, endmember, pixel).
    `compute_p_value` takes the logarithms of the trace ratios.
    """
    fraction_covariance, log_covariance = covariance
    class_count = mean.shape[1]
    geodesic_mean = _compute_geodesic_mean(mean)
    log_ratio = _compute_log_trace_ratio(1, geodesic_mean, covariance)
    variances = np.maximum(np.einsum("iip->ip", fraction_covariance), 0)
    ilr_trace = np.einsum("iip->p", log_covariance) - log_covariance.sum((0, 1)) / class_count
    maps = {
        "abundance_mean": mean[0].T,
        "abundance_sd": np.sqrt(variances).T,
        "abundance_geodesic_mean": geodesic_mean.T,
        "total_variance": variances.sum(0),
        "total_variance_ilr": np.maximum(ilr_trace, 0),
        "trace_ratio": np.exp(log_ratio),
        "trace_ratio_p": compute_p_value(log_ratio),
    }
    if include_covariances:
        basis = ilr_basis(class_count).astype(log_covariance.dtype)
        ilr_covariance = log_covariance.reshape(class_count**2, -1).T @ np.kron(basis, basis)
        maps["abundance_covariance"] = np.moveaxis(fraction_covariance, -1, 0)
        maps["ilr_covariance"] = ilr_covariance.reshape(-1, class_count - 1, class_count - 1)
    return maps


class MomentAccumulator:
    """Running moments of the fractions and of their logarithms, merged from consecutive sections of draws."""

    mean: AnyArray  # (2, endmember, pixel)
    scatter: AnyArray  # (2, endmember, endmember, pixel): sums of products about `mean`

    def __init__(self) -> None:
        self.draw_count = 0
        self.section_log_ratios: list[AnyArray] = []

    def add_section(self, draw_count: int, mean: AnyArray, scatter: AnyArray) -> None:
        """Merge the moments of `draw_count` draws. The arrays of the first section are updated in place."""
        self.section_log_ratios.append(
            _compute_log_trace_ratio(draw_count, _compute_geodesic_mean(mean), scatter)
        )
        if self.draw_count == 0:
            self.mean = mean
            self.scatter = scatter
        else:
            difference = mean - self.mean
            weight = draw_count / (self.draw_count + draw_count)
            self.mean += weight * difference
            self.scatter += scatter
            self.scatter += (self.draw_count * weight * difference)[:, :, None] * difference[:, None]
        self.draw_count += draw_count

    def _compute_p_value(self, log_ratio: AnyArray) -> AnyArray:
        """Return the p-value of a trace ratio near 1, by a t-test over the sections.

        Deviations are taken from the all-draws estimate `log_ratio`, so the sections' bias counts as error.
        """
        section_count = len(self.section_log_ratios)
        if section_count < 2:
            return np.ones_like(log_ratio)
        sum_of_squares = np.sum((np.array(self.section_log_ratios) - log_ratio) ** 2, axis=0)
        standard_error = np.sqrt(sum_of_squares / (section_count * (section_count - 1))) + 1e-12
        t_statistic = (np.log(TRACE_RATIO_TOLERANCE) - np.abs(log_ratio)) / standard_error
        return np.asarray(stdtr(section_count - 1, t_statistic))

    def compute_maps(self, include_covariances: bool = True) -> dict[str, AnyArray]:
        """Return the moment maps (pixel, ...), keyed by their names in the result."""
        covariance = self.scatter / (self.draw_count - 1)
        return compute_moment_maps(self.mean, covariance, self._compute_p_value, include_covariances)


def moments(draws: ArrayLike) -> dict[str, FloatArray]:
    """Compute the Euclidean and ilr moments of draws of fractions, and their trace ratio.

    Parameters
    ----------
    draws : array_like of shape (sample, ..., endmember)
        At least two draws, in sampling order. An exact zero counts as 0.001 in a logarithm.

    Returns
    -------
    dict of str to ndarray
        Keyed by the names of the result's variables: `abundance_mean`, `abundance_sd` and
        `abundance_geodesic_mean` (..., endmember); `abundance_covariance` (..., endmember, endmember);
        `ilr_covariance` (..., endmember - 1, endmember - 1); and `total_variance`, `total_variance_ilr`,
        `trace_ratio` and its p-value `trace_ratio_p` (...).

    Raises
    ------
    InputError
        If there are too few draws, or they are not non-negative fractions that sum to 1.
    """
    values = validate_draws(draws, min_draw_count=2)
    pixel_shape = values.shape[1:-1]
    flat_draws = values.reshape(len(values), -1, values.shape[-1])
    section_count = np.clip(len(values) // MIN_SECTION_DRAW_COUNT, 1, SECTION_COUNT)
    accumulator = MomentAccumulator()
    for section in np.array_split(flat_draws, section_count):
        stacked = np.stack([section, np.log(replace_zeros(section))])  # (2, sample, pixel, endmember)
        mean = stacked.mean(1)
        centred = (stacked - mean[:, None]).transpose(0, 2, 1, 3)  # (2, pixel, sample, endmember)
        accumulator.add_section(len(section), mean.mT, np.moveaxis(centred.mT @ centred, 1, -1))
    return {
        name: flat_map.reshape(pixel_shape + flat_map.shape[1:])
        for name, flat_map in accumulator.compute_maps().items()
    }


def flag_near_boundary(geodesic_mean: AnyArray) -> Float32Array:
    """Return 1 for the pixels whose trace ratio is not tested, and 0 for the others."""
    return np.asarray(geodesic_mean.min(-1) < BOUNDARY_THRESHOLD, np.float32)
