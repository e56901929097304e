"""Gamma random numbers on SIMD vectors, by the rejection method of Marsaglia and Tsang (2000)."""

import numpy as np

from bayesunmix.inference.simd.blocks import LaneArray
from bayesunmix.inference.simd.compilation import jit_kernel
from bayesunmix.inference.simd.elementary import exp, log, sqrt
from bayesunmix.inference.simd.memory import allocate_lanes, load_lanes, store_lanes, sum_lanes
from bayesunmix.inference.simd.normal import compute_normal_quantile
from bayesunmix.inference.simd.uniform import draw_uniform_pair
from bayesunmix.inference.simd.vector import MIN_POSITIVE, absolute, broadcast_scalar, maximum, where

MAX_SERIES_ARGUMENT = 0.05  # for smaller |t|, the direct log acceptance ratio cancels in float32


@jit_kernel
def draw_gammas(key: np.uint64, shapes: LaneArray) -> LaneArray:
    """Return a gamma variate of unit scale for each of `shapes` (block, lane), at least about e^-40."""
    draws = np.empty_like(shapes)
    buffer = allocate_lanes(1, 1)
    for block in range(len(shapes)):
        shape = maximum(load_lanes(shapes, (block,)), MIN_POSITIVE)
        # Gamma(shape) is distributed as Gamma(shape + 1) times a uniform to the power 1 / shape.
        offset = shape + 2 / 3
        scale = 1.0 / sqrt(9.0 * offset)
        draw = broadcast_scalar(0)
        pending = broadcast_scalar(1)  # 1 in the lanes that have not accepted a proposal
        counter = block
        while sum_lanes(pending, buffer) > 0:
            counter += len(shapes)
            proposal_uniform, acceptance_uniform = draw_uniform_pair(key, counter)
            t = scale * compute_normal_quantile(proposal_uniform)
            base = maximum(1.0 + t, MIN_POSITIVE)
            direct = 3.0 * log(base) - t * (3.0 - t * (1.5 - t))
            series = t * t * t * t * (-0.75 + t * (0.6 - 0.5 * t))
            log_uniform = log(acceptance_uniform)
            is_rejected = log_uniform > offset * where(absolute(t) < MAX_SERIES_ARGUMENT, series, direct)
            draw = where(pending > 0.0, offset * base * base * base, draw)
            pending = where(is_rejected, pending, 0)
        store_lanes(draws, (block,), draw * exp(log(draw_uniform_pair(key, block)[0]) / shape))
    return draws
