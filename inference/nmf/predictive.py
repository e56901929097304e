"""Predictive distributions of NMF: the marginal density of a spectrum, and simulated spectra."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.stats import qmc

from bayesunmix.core.types import Float32Array, Matrix, Vector
from bayesunmix.inference.kernels.nmf.simplex_probability import estimate_log_simplex_probabilities
from bayesunmix.inference.simd.blocks import LANE_COUNT
from bayesunmix.inference.steps.model_access import ModelValues
from bayesunmix.inference.steps.nmf.likelihood import (
    apply_noise_precision,
    compute_baseline_precision,
    compute_brightness_precision,
    compute_principal_axes,
)

# Each group of pixels has its own importance sample, so that the Monte Carlo errors partly cancel.
PIXEL_GROUP_COUNT = 8
MIN_UNIFORM = 1e-5  # distance of a Sobol point from 0 and 1, which keeps its normal quantile finite


def draw_sobol_points(rng: np.random.Generator, class_count: int) -> Float32Array:
    """Draw scrambled Sobol points (group, endmember, lane) for `compute_marginal_log_densities`."""
    points = qmc.Sobol(class_count, rng=rng).random(PIXEL_GROUP_COUNT * LANE_COUNT)
    points = points.reshape(PIXEL_GROUP_COUNT, LANE_COUNT, class_count)
    return np.ascontiguousarray(points.mT.clip(MIN_UNIFORM, 1 - MIN_UNIFORM), np.float32)


def _compute_ridge(class_count: int) -> float:
    """Return the precision that keeps the importance density near the simplex if weights are unidentified.

    Uniform fractions of K classes have a precision of about K². For small K a small part of that is best.
    """
    return 1 + class_count**2 * min(class_count / 40, 0.5)


def _compute_log_determinant(values: ModelValues, eigenvalues: Vector, brightness_precision: float) -> float:
    """Return -2 log of the normalising constant of the normal integral over the weights and baseline."""
    class_count, band_count = values["endmembers"].shape
    log_determinant = np.log(2 * np.pi * np.full(band_count, values["noise_variance"])).sum()
    sum_term = np.log(2 * np.pi / brightness_precision if brightness_precision else class_count)
    log_determinant += np.log(eigenvalues / (2 * np.pi)).sum() + sum_term
    if "baseline_shapes" in values:
        _, baseline_precision = compute_baseline_precision(values)
        log_determinant += np.linalg.slogdet(baseline_precision * values["baseline_variance"])[1]
    return log_determinant


def compute_marginal_log_densities(spectra: Matrix, values: ModelValues, uniforms: Float32Array) -> Vector:
    """Return the log density (pixel,) of `spectra` with their weights integrated out.

    The density is normalised, and in the cube's units. It is a normal integral in closed form, times
    the probability of the simplex, which is estimated from the `uniforms` of `draw_sobol_points`.
    """
    endmembers = values["endmembers"]
    class_count = len(endmembers)
    brightness_precision = compute_brightness_precision(values)
    ridge = _compute_ridge(class_count)
    weighted_endmembers = apply_noise_precision(endmembers, values)
    precision = weighted_endmembers @ endmembers.T + ridge * np.eye(class_count)
    eigenvalues, axes = compute_principal_axes(precision, brightness_precision)
    covariance = axes.T / eigenvalues @ axes
    centroid = np.full(class_count, 1 / class_count)
    modes = centroid + (spectra @ weighted_endmembers.T - precision @ centroid) @ covariance

    residuals = spectra - modes @ endmembers
    quadratic_forms = np.einsum("ij,ij->i", apply_noise_precision(residuals, values), residuals)
    quadratic_forms += ridge * np.sum(modes**2, axis=1) + brightness_precision * (modes.sum(1) - 1) ** 2
    log_determinant = _compute_log_determinant(values, eigenvalues, brightness_precision)

    group_size = math.ceil(len(spectra) / PIXEL_GROUP_COUNT)
    log_probabilities = np.empty(len(spectra))
    for group, start in enumerate(range(0, len(spectra), group_size)):
        rows = slice(start, start + group_size)
        log_probabilities[rows] = estimate_log_simplex_probabilities(
            modes[rows], covariance, ridge, brightness_precision, uniforms[group, None]
        )
    return np.asarray(math.lgamma(class_count) - (quadratic_forms + log_determinant) / 2 + log_probabilities)


def simulate_spectra(draws: Sequence[ModelValues], rng: np.random.Generator, fractions: Matrix) -> Matrix:
    """Simulate spectra (pixel, band) for `fractions` (pixel, endmember), under one random draw."""
    values = draws[int(rng.integers(len(draws)))]
    spectra = fractions @ values["endmembers"]
    spectra *= rng.lognormal(0, np.sqrt(values.get("brightness_variance", 0)), (len(spectra), 1))
    if "baseline_shapes" in values:
        baseline_sds = np.sqrt(values["baseline_variance"])
        spectra += rng.normal(0, baseline_sds, (len(spectra), len(baseline_sds))) @ values["baseline_shapes"]
    return np.asarray(spectra + rng.normal(0, np.sqrt(values["noise_variance"]), spectra.shape))
