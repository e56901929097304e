"""Matérn fields on a grid with reflecting borders.

Their covariance is diagonal in the basis of the discrete cosine transform (DCT).
"""

from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import fft

from bayesunmix.core.types import FloatArray, Matrix

FIELD_MEAN_SD = 3.0  # prior SD of the field's constant mean, in ilr units


def build_dct_matrix(size: int) -> Matrix:
    """Return the orthonormal DCT matrix (frequency, position) of an axis of `size` pixels."""
    return np.asarray(fft.dct(np.eye(size), axis=0, norm="ortho"))


@dataclass(frozen=True)
class MaternLattice:
    """The variances of a Matérn field's DCT coefficients. A `smoothness` of 0 means independent pixels.

    The methods take numbers with `xp=numpy`, or PyTensor variables with `xp=pytensor.tensor`. Length
    scales are in pixels, and the returned arrays have the lattice's `shape`.
    """

    shape: tuple[int, int]
    smoothness: float
    dtype: type[np.floating] = np.float64

    @cached_property
    def _laplacian_eigenvalues(self) -> Matrix:
        axis_eigenvalues = (2 - 2 * np.cos(np.pi * np.arange(size) / size) for size in self.shape)
        return np.asarray(np.add.outer(*axis_eigenvalues), self.dtype)

    @cached_property
    def _trapezoid_weights(self) -> Matrix:
        """The weights that sum the coefficients' variances to the field's variance far from the borders."""
        weights = np.outer(*(np.r_[0.5, np.ones(size - 1)] for size in self.shape))
        return np.asarray(weights / weights.sum(), self.dtype)

    @cached_property
    def mean_variances(self) -> Matrix:
        """The variance that the unknown constant mean adds to each coefficient: only to frequency 0."""
        variances = np.zeros(self.shape, self.dtype)
        variances[0, 0] = FIELD_MEAN_SD**2 * variances.size
        return variances

    def compute_unit_variances(self, length_scale: Any, xp: ModuleType = np) -> Any:
        """Return the variances (2 nu / length_scale² + lambda)^-(nu + d/2), normalised to amplitude 1."""
        if not self.smoothness:
            return np.ones(self.shape, self.dtype)
        dimension = len([size for size in self.shape if size > 1])
        exponent = self.smoothness + dimension / 2
        eigenvalues = 2 * self.smoothness / length_scale**2 + self._laplacian_eigenvalues
        spectral_density = xp.exp(-exponent * xp.log(eigenvalues))
        return spectral_density / (self._trapezoid_weights * spectral_density).sum()

    def compute_variances(self, amplitude: Any, length_scale: Any, xp: ModuleType = np) -> Any:
        """Return the variances for a field of SD `amplitude` around an unknown constant mean."""
        return amplitude**2 * self.compute_unit_variances(length_scale, xp) + self.mean_variances


def LatticeField(  # noqa: N802  (PyMC's convention for distributions)
    name: str, variances: TensorVariable, shape: tuple[int, int], **kwargs: Any
) -> TensorVariable:
    """Add independent Gaussian fields (..., y, x) whose DCT coefficients have `variances` (y, x)."""
    row_transform = build_dct_matrix(shape[0])
    column_transform = build_dct_matrix(shape[1])

    def compute_logp(value: TensorVariable, variances: TensorVariable) -> TensorVariable:
        coefficients = row_transform @ value @ column_transform.T
        return -0.5 * (coefficients**2 / variances + pt.log(2 * np.pi * variances)).sum((-2, -1))

    def draw_fields(variances: Matrix, rng: np.random.Generator, size: tuple[int, ...]) -> FloatArray:
        coefficients = np.sqrt(variances) * rng.standard_normal((*size, *shape))
        return np.asarray(fft.idctn(coefficients, axes=(-2, -1), norm="ortho"))

    def get_support_point(
        variable: TensorVariable, size: TensorVariable, *_: TensorVariable
    ) -> TensorVariable:
        return pt.zeros((*size, *shape))

    return pm.CustomDist(
        name,
        variances,
        logp=compute_logp,
        random=draw_fields,
        support_point=get_support_point,
        signature="(y,x)->(y,x)",
        **kwargs,
    )
