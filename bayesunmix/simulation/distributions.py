"""Distributions on the simplex with known properties, as references for the diagnostics.

The module shares no code with `core.geometry` or `diagnostics`, which it is used to check.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, signal, special

from bayesunmix.core.types import FloatArray, Matrix, Vector

type SimplexSampler = Callable[[np.random.Generator, int], Matrix]  # returns draws (sample, part)

TERNARY_ILR_BASIS = np.array([[1, -1, 0], [1, 1, -2]]).T / np.sqrt([2, 6])  # (part, ilr axis)
QUADRATURE_NODE_COUNT = 60  # per ilr axis
BURN_IN_DRAW_COUNT = 50  # discarded from the start of an autoregressive chain
# Pairs of an ilr mean and a trace ratio on the boundary of the null hypothesis, 0.8 <= ratio <= 1.25.
NULL_BOUNDARY_CASES = [([0, 0], 1 / 1.25), ([1.5, 1], 1.25), ([0, -3], 1.25)]


def map_to_simplex(ilr_coordinates: FloatArray) -> FloatArray:
    """Return the fractions (..., 3) with the given `ilr_coordinates` (..., 2)."""
    return np.asarray(special.softmax(ilr_coordinates @ TERNARY_ILR_BASIS.T, axis=-1))


def sample_with_exact_zeros(rng: np.random.Generator, count: int) -> Matrix:
    """Draw `count` compositions whose second and third parts are zero with probability 0.1 and 0.6."""
    amounts = rng.gamma([6, 3, 1], size=(count, 3))
    amounts *= rng.random((count, 3)) < [1, 0.9, 0.4]
    return np.asarray(amounts / amounts.sum(1, keepdims=True))


def sample_two_clusters(rng: np.random.Generator, count: int) -> Matrix:
    """Draw `count` compositions from two ilr Gaussians with means (-0.8, 0) and (0.8, 0), and SD 0.25."""
    means = rng.choice([-0.8, 0.8], (count, 1)) * [1, 0]
    return map_to_simplex(means + 0.25 * rng.standard_normal((count, 2)))


REFERENCE_DISTRIBUTIONS: dict[str, SimplexSampler] = {
    "three modes": lambda rng, count: map_to_simplex(1.25**0.5 * rng.standard_normal((count, 2))),
    "against an edge": lambda rng, count: rng.dirichlet([3, 3, 0.5], count),
    "narrow": lambda rng, count: map_to_simplex(
        np.array([1, 0]) + rng.standard_normal((count, 2)) @ [[1e-3, 9e-4], [0, 1e-4]]
    ),
    "curved": lambda rng, count: map_to_simplex(rng.standard_normal((count, 2)) * [1, 0.2]),
    "uniform": lambda rng, count: rng.dirichlet([1, 1, 1], count),
    "exact zeros": sample_with_exact_zeros,
    "on an edge": lambda rng, count: np.pad(rng.dirichlet([5, 9], count), ((0, 0), (0, 1))),
    "two parts": lambda rng, count: rng.dirichlet([0.7, 3], count),
}


def integrate_ilr_gaussian_moments(ilr_mean: Vector, covariance_factor: Matrix) -> dict[str, FloatArray]:
    """Return the moments of a ternary ilr Gaussian by Gauss-Hermite quadrature, keyed by map name.

    The ilr covariance is `covariance_factor @ covariance_factor.T`. The Jacobian of the trace ratio is
    computed by central differences.
    """
    nodes, node_weights = np.polynomial.hermite_e.hermegauss(QUADRATURE_NODE_COUNT)
    grid = np.stack(np.meshgrid(nodes, nodes), -1).reshape(-1, 2)
    weights = np.outer(node_weights, node_weights).ravel() / (2 * np.pi)
    fractions = map_to_simplex(ilr_mean + grid @ covariance_factor.T)
    covariance = np.cov(fractions.T, aweights=weights, ddof=0)
    offsets = 1e-6 * np.eye(2)
    jacobian = (map_to_simplex(ilr_mean + offsets) - map_to_simplex(ilr_mean - offsets)).T / 2e-6
    return {
        "abundance_mean": weights @ fractions,
        "abundance_geodesic_mean": map_to_simplex(ilr_mean),
        "abundance_covariance": covariance,
        "ilr_covariance": covariance_factor @ covariance_factor.T,
        "total_variance": np.trace(covariance),
        "total_variance_ilr": np.square(covariance_factor).sum(axis=(0, 1)),
        "trace_ratio": np.trace(covariance) / np.sum((jacobian @ covariance_factor) ** 2),
    }


def sample_chains_with_trace_ratio(
    rng: np.random.Generator,
    ilr_mean: ArrayLike,
    trace_ratio: float,
    draw_count: int,
    pixel_count: int,
    autocorrelation: float,
) -> FloatArray:
    """Return AR(1) draws (draw, pixel, 3) of the isotropic ilr Gaussian with the given `trace_ratio`."""
    mean = np.array(ilr_mean, float)

    def compute_ratio_error(sd: float) -> float:
        return float(integrate_ilr_gaussian_moments(mean, sd * np.eye(2))["trace_ratio"] - trace_ratio)

    sd = optimize.brentq(compute_ratio_error, 0.01, 1.5)
    innovations = rng.standard_normal((draw_count + BURN_IN_DRAW_COUNT, pixel_count, 2))
    chains = signal.lfilter([np.sqrt(1 - autocorrelation**2)], [1, -autocorrelation], innovations, axis=0)
    return map_to_simplex(mean + sd * chains[BURN_IN_DRAW_COUNT:])
