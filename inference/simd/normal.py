"""Probabilities and quantiles of the normal and truncated normal on SIMD vectors, accurate in the tails."""

import numpy as np
from scipy.special import erfcx, ndtri_exp

from bayesunmix.core.types import Vector
from bayesunmix.inference.simd.blocks import Lanes
from bayesunmix.inference.simd.compilation import device_function, inline_function
from bayesunmix.inference.simd.elementary import evaluate_polynomial, exp, fit_polynomial, log, sqrt
from bayesunmix.inference.simd.vector import absolute, maximum, minimum, where

# The density counts as constant on an interval narrower than this, relative to the density's local scale.
MAX_FLAT_WIDTH = 3e-3
_SQRT_TWO_PI = float(np.sqrt(2 * np.pi))
_ROOT_AT_MEDIAN = float(np.sqrt(2 * np.log(2)))  # sqrt(-2 log p) at p = 1/2


def _compute_tail_reference(z: Vector) -> Vector:
    """Return `_compute_scaled_tail(x)` / t in double precision, where t = 3 / (3 + x) = (z + 1) / 2."""
    t = (z + 1) / 2
    return erfcx(3 * (1 / t - 1) / np.sqrt(2)) / 2 / t


def _compute_quantile_reference(z: Vector) -> Vector:
    """Return the upper quantile of p minus its asymptote r - log(r) / r, where r = sqrt(-2 log p)."""
    root = 2 * _ROOT_AT_MEDIAN / (z + 1)
    return -ndtri_exp(-(root**2) / 2) - root + np.log(root) / root


_TAIL_COEFFICIENTS = fit_polynomial(_compute_tail_reference, 10)
_QUANTILE_COEFFICIENTS = fit_polynomial(_compute_quantile_reference, 12)


@inline_function
def _compute_scaled_tail(x: Lanes) -> Lanes:
    """Return the upper tail probability of the standard normal times exp(x² / 2), for x ≥ 0."""
    t = 3.0 / (3.0 + x)
    return t * evaluate_polynomial(_TAIL_COEFFICIENTS, 2.0 * t - 1.0)


@inline_function
def _compute_upper_quantile(log_tail: Lanes) -> Lanes:
    """Return the x ≥ 0 whose upper tail probability has the logarithm `log_tail`."""
    root = sqrt(-2.0 * log_tail)
    inverse_root = 1.0 / root
    return (
        root
        - log(root) * inverse_root
        + evaluate_polynomial(_QUANTILE_COEFFICIENTS, 2.0 * _ROOT_AT_MEDIAN * inverse_root - 1.0)
    )


@inline_function
def _compute_interval_terms(lower: Lanes, width: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes, Lanes, Lanes]:
    """Return the terms of an interval's probability, after reflecting it so that its midpoint is positive.

    They are the reflected start; the tail probabilities beyond the start and the end; the interval's
    probability; the logarithm of the factor by which those three were divided; and a mask of the
    intervals on which the density counts as constant.
    """
    start = where(2.0 * lower + width < 0.0, 0.0 - lower - width, lower)
    stop = start + width
    positive_start = maximum(start, 0.0)
    negative_start = minimum(start, 0.0)
    start_tail = _compute_scaled_tail(absolute(start)) * exp(-0.5 * negative_start * negative_start)
    stop_tail = _compute_scaled_tail(absolute(stop)) * exp(
        -0.5 * (width + negative_start) * (stop + positive_start)
    )
    is_flat = width * (1.0 + stop) < MAX_FLAT_WIDTH
    flat_mass = width * (1.0 - 0.5 * width * positive_start) / _SQRT_TWO_PI
    mass = where(is_flat, flat_mass, where(start < 0.0, 1.0 - start_tail, start_tail) - stop_tail)
    return start, start_tail, stop_tail, maximum(1e-30, mass), -0.5 * positive_start * positive_start, is_flat


@device_function
def compute_log_interval_mass(lower: Lanes, width: Lanes) -> Lanes:
    """Return the log probability that a standard normal lies between `lower` and `lower + width`."""
    _, _, _, mass, log_scale, _ = _compute_interval_terms(lower, width)
    return log(mass) + log_scale


@device_function
def compute_truncated_quantile(lower: Lanes, width: Lanes, uniform: Lanes) -> Lanes:
    """Map `uniform` to a standard normal truncated to [`lower`, `lower + width`], by the inverse CDF.

    The result is the relative position in the interval, strictly between 0 and 1.
    """
    start, start_tail, stop_tail, mass, log_scale, is_flat = _compute_interval_terms(lower, width)
    upper_tail = stop_tail + (1.0 - uniform) * mass
    is_negative = (start < 0.0) & (upper_tail > 0.5)
    smaller_tail = where(is_negative, start_tail + uniform * mass, upper_tail)
    magnitude = _compute_upper_quantile(log(smaller_tail) + log_scale)
    quantile = where(is_negative, 0.0 - magnitude, magnitude)
    is_reflected = 2.0 * lower + width < 0.0
    position = where(is_flat, uniform, (where(is_reflected, 0.0 - quantile, quantile) - lower) / width)
    return minimum(maximum(position, 1e-12), 1.0 - 1e-7)


@inline_function
def compute_normal_quantile(probability: Lanes) -> Lanes:
    """Return the quantile of the standard normal at `probability`."""
    magnitude = _compute_upper_quantile(log(minimum(probability, 1.0 - probability)))
    return where(probability < 0.5, 0.0 - magnitude, magnitude)
