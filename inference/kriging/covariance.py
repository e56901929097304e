"""Spatial covariance functions: sums of Matérn structures, with a nugget and geometric anisotropy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.spatial.distance import cdist

from bayesunmix.core.types import FloatArray, Matrix, Vector

RELATIVE_JITTER = 1e-10  # of the sill; keeps smooth kernels and near-duplicate sites positive definite
MAX_DECAY_EXPONENT = 200.0  # products of smaller correlations would be subnormal, which is slow


class Correlation(NamedTuple):
    """A correlation function evaluated at lags, which are distances over the length scale."""

    value: FloatArray
    negative_derivative: FloatArray  # with respect to the lag


def _compute_decay(exponents: FloatArray) -> FloatArray:
    return np.exp(-np.minimum(exponents, MAX_DECAY_EXPONENT))


def _evaluate_exponential(lags: FloatArray) -> Correlation:
    decay = _compute_decay(lags)
    return Correlation(decay, decay)


def _evaluate_matern32(lags: FloatArray) -> Correlation:
    scaled_lags = 3**0.5 * lags
    decay = _compute_decay(scaled_lags)
    return Correlation((1 + scaled_lags) * decay, 3 * lags * decay)


def _evaluate_matern52(lags: FloatArray) -> Correlation:
    scaled_lags = 5**0.5 * lags
    decay = _compute_decay(scaled_lags)
    return Correlation(
        (1 + scaled_lags + scaled_lags**2 / 3) * decay, 5 / 3 * lags * (1 + scaled_lags) * decay
    )


CORRELATION_FUNCTIONS: dict[str, Callable[[FloatArray], Correlation]] = {
    "exponential": _evaluate_exponential,
    "matern32": _evaluate_matern32,
    "matern52": _evaluate_matern52,
}


@dataclass(frozen=True)
class SpatialCovariance:
    r"""The covariance of a field at coordinates :math:`u` and :math:`u'`.

    .. math:: C(u, u') = \sum_s v_s \, k_s(\lVert (u - u') S \rVert / \ell_s)

    for `variances` :math:`v`, `length_scales` :math:`\ell` and `stretch` :math:`S`. Each sample also has
    independent noise with variance `nugget`.
    """

    kernels: tuple[str, ...]  # (structure,): keys of CORRELATION_FUNCTIONS
    variances: Vector  # (structure,)
    length_scales: Vector  # (structure,)
    nugget: float
    stretch: Matrix  # (axis, axis), symmetric with determinant 1

    @property
    def sill(self) -> float:
        """The marginal variance of the field, without the nugget."""
        return float(self.variances.sum())

    def compute_distances(self, first: Matrix, second: Matrix) -> Matrix:
        """Return the anisotropic distances between two sets of coordinates (point, axis)."""
        return np.asarray(cdist(first @ self.stretch, second @ self.stretch))

    def evaluate_structures(self, distances: Matrix) -> list[Correlation]:
        """Return the correlation of each structure at `distances`."""
        return [
            CORRELATION_FUNCTIONS[kernel](distances / length_scale)
            for kernel, length_scale in zip(self.kernels, self.length_scales, strict=True)
        ]

    def sum_structures(self, structures: list[Correlation]) -> Matrix:
        """Return the covariance matrix for the result of `evaluate_structures`."""
        first, *others = (
            variance * structure.value for variance, structure in zip(self.variances, structures, strict=True)
        )
        return sum(others, first)

    def compute_matrix(self, first: Matrix, second: Matrix) -> Matrix:
        """Return the field's covariance, without the nugget, between two sets of coordinates."""
        return self.sum_structures(self.evaluate_structures(self.compute_distances(first, second)))

    def compute_whitener(self, field_covariance: Matrix, sample_counts: Vector) -> Matrix:
        """Return the inverse Cholesky factor of the covariance of site means of `sample_counts` samples.

        `field_covariance` (site, site) is overwritten.
        """
        site_count = len(field_covariance)
        field_covariance.flat[:: site_count + 1] += self.nugget / sample_counts + RELATIVE_JITTER * self.sill
        cholesky_factor, status = lapack.dpotrf(field_covariance.T, lower=True, overwrite_a=True)
        if status:
            raise np.linalg.LinAlgError(
                f"the covariance matrix of {site_count} sites is not positive definite "
                f"(dpotrf status {status}, sill={self.sill:g}, nugget={self.nugget:g})"
            )
        return np.asarray(lapack.dtrtri(cholesky_factor, lower=True, overwrite_c=True)[0])
