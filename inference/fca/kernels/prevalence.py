"""Slice sampling of the coarsened posterior of the prevalence."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesunmix.core.types import Vector
from bayesunmix.inference.fca.kernels.support_prior import compute_log_normalizer
from bayesunmix.inference.simd.blocks import LaneArray
from bayesunmix.inference.simd.compilation import device_function, jit_serial_kernel
from bayesunmix.inference.simd.elementary import approximate_exp2, log
from bayesunmix.inference.simd.memory import allocate_lanes, load_lanes, store_lanes
from bayesunmix.inference.simd.vector import broadcast_scalar, maximum, reduce_sum, where

SLICE_WIDTH = 10.0  # in log odds; covers the central 99% of the uniform prior


class PrevalenceData(NamedTuple):
    """The supports among each pixel's draws. The lanes are pixels, and a slot is one distinct support."""

    log2_frequencies: LaneArray  # (block, slot, lane): large and negative in an unused slot
    counts: LaneArray  # (class + 1, block, slot, lane): each class's indicator, then the support size
    slot_counts: NDArray[np.int64]  # (block,): the maximum over the block's pixels
    pixel_weights: LaneArray  # (block, lane)
    bounds: tuple[float, float]  # of the uniform prior


@jit_serial_kernel
def compute_log_prior(logits: Vector, bounds: tuple[float, float], total_weight: float) -> float:
    """Return the pixel-independent terms of the log posterior of `logits`: the prior and the normaliser."""
    log_density = -total_weight * compute_log_normalizer(logits)
    for logit in logits:
        prevalence = 1 / (1 + math.exp(-logit))
        if not bounds[0] < prevalence < bounds[1]:
            return -math.inf
        log_density += math.log(prevalence * (1 - prevalence))
    return log_density


@device_function
def _fill_products(logits: Vector, data: PrevalenceData, products: LaneArray) -> None:
    """Fill `products` (block, slot, lane) with frequency times class odds, scaled to a maximum of 1."""
    for block in range(len(products)):
        largest = broadcast_scalar(-math.inf)
        for slot in range(data.slot_counts[block]):
            log2_product = load_lanes(data.log2_frequencies, (block, slot))
            for k in range(len(logits)):
                log2_product += load_lanes(data.counts, (k, block, slot)) * (logits[k] / math.log(2))
            store_lanes(products, (block, slot), log2_product)
            largest = maximum(log2_product, largest)
        for slot in range(data.slot_counts[block]):
            exponent = maximum(load_lanes(products, (block, slot)) - largest, broadcast_scalar(-60))
            store_lanes(products, (block, slot), approximate_exp2(exponent))


@device_function
def _collect_polynomials(
    products: LaneArray, data: PrevalenceData, index: int, polynomials: LaneArray
) -> None:
    """Fill `polynomials` (degree, block, lane) with the sums of `products` by `data.counts[index]`."""
    for block in range(len(products)):
        for degree in range(len(polynomials)):
            coefficient = broadcast_scalar(0)
            for slot in range(data.slot_counts[block]):
                has_degree = load_lanes(data.counts, (index, block, slot)) == degree
                coefficient += where(has_degree, load_lanes(products, (block, slot)), 0.0)
            store_lanes(polynomials, (degree, block), coefficient)


@device_function
def _scale_products(
    products: LaneArray, data: PrevalenceData, class_index: int, polynomials: LaneArray, shift: float
) -> None:
    """Multiply the `products` that include `class_index` by exp(`shift`), and normalise their sum to 1."""
    for block in range(len(products)):
        total = load_lanes(polynomials, (0, block)) + math.exp(shift) * load_lanes(polynomials, (1, block))
        absent_factor = 1.0 / total
        present_factor = math.exp(shift) * absent_factor
        for slot in range(data.slot_counts[block]):
            is_present = load_lanes(data.counts, (class_index, block, slot)) > 0.0
            factor = where(is_present, present_factor, absent_factor)
            store_lanes(products, (block, slot), factor * load_lanes(products, (block, slot)))


@device_function
def _sum_log_likelihoods(polynomials: LaneArray, weights: LaneArray, shift: float) -> float:
    """Return the weighted sum of the logarithms of `polynomials` (degree, block, lane) at exp(`shift`)."""
    total = broadcast_scalar(0)
    argument = math.exp(shift)
    for block in range(len(weights)):
        value = broadcast_scalar(0)
        for degree in range(len(polynomials) - 1, -1, -1):
            value = value * argument + load_lanes(polynomials, (degree, block))
        total += load_lanes(weights, (block,)) * log(value)
    return reduce_sum(total)


@jit_serial_kernel
def sweep_prevalence(rng: np.random.Generator, logits: Vector, data: PrevalenceData) -> None:
    """Update `logits` in place by slice sampling (Neal 2003): each in turn, and then all by one shift.

    Along each direction, a pixel's likelihood is a polynomial in the exponential of the shift.
    """
    class_count = len(logits)
    block_count, slot_count, _ = data.log2_frequencies.shape
    products = allocate_lanes(block_count, slot_count)
    polynomial_buffer = allocate_lanes(class_count + 1, block_count)
    weights = data.pixel_weights
    total_weight = float(weights.sum())
    _fill_products(logits, data, products)
    for index in range(class_count + 1):
        direction = np.ones(class_count) if index == class_count else np.eye(class_count)[index]
        polynomials = polynomial_buffer[: int(direction.sum()) + 1]
        _collect_polynomials(products, data, index, polynomials)
        log_prior = compute_log_prior(logits, data.bounds, total_weight)
        slice_level = log_prior + _sum_log_likelihoods(polynomials, weights, 0.0) - rng.standard_exponential()
        width = SLICE_WIDTH / math.sqrt(direction.sum())  # also keeps the polynomials in the range of float32
        lower = -width * rng.random()
        upper = lower + width
        while True:
            shift = rng.uniform(lower, upper)
            log_prior = compute_log_prior(logits + shift * direction, data.bounds, total_weight)
            is_rejected = log_prior + _sum_log_likelihoods(polynomials, weights, shift) < slice_level
            if not is_rejected:  # NaN also ends the loop
                break
            if shift < 0:
                lower = shift
            else:
                upper = shift
        logits += shift * direction
        if index < class_count:
            _scale_products(products, data, index, polynomials, shift)
