"""Quadratic approximations to functions of FCA's three scales, over a narrow posterior.

A pixel's scale matrix is a sum of terms, and the square of each scale multiplies one of them. The
polynomial is therefore in log(scale ** 2 + offset), which becomes constant where that term is negligible,
as the likelihood does.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesunmix.core.types import FloatArray, Matrix, Vector
from bayesunmix.inference.fca.parameters import SCALE_VARIABLES, ParameterValues

RELATIVE_OFFSET = 3.0  # times the squared median scale; it represents the other terms of the scale matrix


def stack_scales(draws: ParameterValues) -> Matrix:
    """Return the `SCALE_VARIABLES` of `draws` as an array (draw, scale)."""
    return np.column_stack([np.ravel(draws[name]) for name in SCALE_VARIABLES])


def _build_design_matrix(scales: Matrix, median_scales: Vector) -> Matrix:
    """Return the monomials (point, term) of the transformed `scales` (point, scale), up to degree 2."""
    factors = np.ones((1 + len(median_scales), len(scales)))
    factors[1:] = np.log(((scales / median_scales) ** 2 + RELATIVE_OFFSET) / (1 + RELATIVE_OFFSET)).T
    rows, columns = np.triu_indices(len(factors))
    return np.asarray(factors[rows] * factors[columns]).T


@dataclass(frozen=True)
class ScaleExpansion:
    """A quadratic polynomial in the transformed scales."""

    median_scales: Vector  # (scale,): the expansion point
    coefficients: FloatArray  # (term, ...)

    @classmethod
    def from_least_squares(cls, scales: Matrix, targets: FloatArray, weights: Vector | None = None) -> Self:
        """Fit `targets` (point, ...) at `scales` (point, scale). `weights` multiply the residuals."""
        if weights is None:
            weights = np.ones(len(scales))
        median_scales = np.median(scales, axis=0)
        weighted_design = weights[:, None] * _build_design_matrix(scales, median_scales)
        coefficients, *_ = np.linalg.lstsq(weighted_design, (weights * targets.T).T)
        return cls(median_scales, coefficients)

    def predict_targets(self, scales: Matrix) -> FloatArray:
        """Return the polynomial's values (point, ...) at `scales` (point, scale)."""
        return np.asarray(_build_design_matrix(scales, self.median_scales) @ self.coefficients)
