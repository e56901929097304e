"""A batch of Wishart matrices, each with its own degrees of freedom, which `pm.Wishart` does not allow."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import CholeskyCovTransform
from pytensor.tensor import TensorVariable
from scipy import special, stats

from bayesunmix.core.types import FloatArray, IndexArray


def BatchedWishart(  # noqa: N802  (PyMC's convention for distributions)
    name: str, degrees_of_freedom: IndexArray, inverse_scales: FloatArray, **kwargs: Any
) -> TensorVariable:
    """Add Wishart matrices for constant `degrees_of_freedom` (batch,) and `inverse_scales` (batch, n, n)."""
    dimension = inverse_scales.shape[-1]
    scales = np.linalg.inv(inverse_scales)
    log_gamma = special.multigammaln(degrees_of_freedom / 2, dimension)
    log_constant = degrees_of_freedom / 2 * np.linalg.slogdet(inverse_scales / 2)[1] - log_gamma

    def compute_logp(value: TensorVariable, _: TensorVariable) -> TensorVariable:
        log_determinant = pt.linalg.slogdet(value)[1]
        trace = (inverse_scales * value).sum((-2, -1))
        return log_constant + ((degrees_of_freedom - dimension - 1) * log_determinant - trace) / 2

    def draw_matrices(_: FloatArray, rng: np.random.Generator, size: tuple[int, ...] | None) -> FloatArray:
        draws = [
            stats.wishart.rvs(degrees, scale, random_state=rng)
            for degrees, scale in zip(degrees_of_freedom, scales, strict=True)
        ]
        return np.reshape(draws, scales.shape)

    return pm.CustomDist(
        name,
        degrees_of_freedom[:, None, None] * scales,  # the mean, from which PyMC infers the shape
        logp=compute_logp,
        random=draw_matrices,
        support_point=lambda variable, size, mean: mean,
        signature="(n,n)->(n,n)",
        default_transform=CholeskyCovTransform(dimension),
        **kwargs,
    )
