"""The densities of pixels in the quadrature boxes of the virtual mixture, and categorical draws from them."""

import numpy as np

from bayesunmix.core.types import Float32Array, IndexArray
from bayesunmix.inference.simd.blocks import LANE_COUNT, LaneArray, Lanes
from bayesunmix.inference.simd.compilation import device_function, jit_kernel
from bayesunmix.inference.simd.elementary import exp
from bayesunmix.inference.simd.memory import allocate_lanes, load_lanes, store_lanes
from bayesunmix.inference.simd.uniform import draw_uniform_pair
from bayesunmix.inference.simd.vector import broadcast_scalar, maximum, where


@jit_kernel
def tabulate_boxes(
    scores: LaneArray, means: Float32Array, whiteners: Float32Array, log_constants: Float32Array
) -> LaneArray:
    """Return the densities (block, box, lane) of `scores`, scaled to a maximum of 1 for each pixel.

    `scores` is (block, component, lane). Each box is a normal with `means` (box, component), lower
    triangular `whiteners` (box, component, component) and the additive `log_constants` (box,).
    """
    box_count, component_count = means.shape
    densities = np.empty((len(scores), box_count, LANE_COUNT), np.float32)
    residuals = allocate_lanes(1, component_count)
    for block in range(len(scores)):
        max_log_density = broadcast_scalar(-np.inf)
        for box in range(box_count):
            squared_distance = broadcast_scalar(0)
            for i in range(component_count):
                store_lanes(residuals, (0, i), load_lanes(scores, (block, i)) - means[box, i])
                whitened = broadcast_scalar(0)
                for j in range(i + 1):
                    whitened += whiteners[box, i, j] * load_lanes(residuals, (0, j))
                squared_distance += whitened * whitened
            log_density = log_constants[box] - 0.5 * squared_distance
            store_lanes(densities, (block, box), log_density)
            max_log_density = maximum(max_log_density, log_density)
        for box in range(box_count):
            store_lanes(densities, (block, box), exp(load_lanes(densities, (block, box)) - max_log_density))
    return densities


@device_function
def _draw_index(densities: LaneArray, block: int, weights: Float32Array, uniform: Lanes) -> Lanes:
    """Invert the cumulative sum of `weights` times `densities[block]` at the proportion `uniform`."""
    total = broadcast_scalar(0)
    for index in range(len(weights)):
        total += weights[index] * load_lanes(densities, (block, index))
    threshold = uniform * total
    cumulative = broadcast_scalar(0)
    selected = broadcast_scalar(0)
    for index in range(len(weights) - 1):
        cumulative += weights[index] * load_lanes(densities, (block, index))
        selected = where(cumulative < threshold, index + 1, selected)
    return selected


@jit_kernel
def draw_indices(key: np.uint64, densities: LaneArray, weights: Float32Array) -> IndexArray:
    """Draw an index for each pixel, in proportion to `weights` times `densities` (block, index, lane)."""
    indices = np.empty((len(densities), LANE_COUNT), np.float32)
    for block in range(len(densities)):
        uniform, _ = draw_uniform_pair(key, block)
        store_lanes(indices, (block,), _draw_index(densities, block, weights, uniform))
    return indices.ravel().astype(np.intp)
