"""Draws of the fractions from the weighted quadrature nodes, by systematic sampling."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesunmix.core.types import Float32Array, Vector
from bayesunmix.inference.fca.kernels.leaves import Leaves
from bayesunmix.inference.simd.blocks import LANE_COUNT, LaneArray
from bayesunmix.inference.simd.compilation import inline_function, jit_kernel
from bayesunmix.inference.simd.memory import load_lanes
from bayesunmix.inference.simd.vector import broadcast_scalar, maximum, reduce_max, reduce_sum, where

QUANTILE_BISECTION_COUNT = 8  # locates an order statistic to within 0.02 standard deviations
# By Cantelli's inequality, less than 5% of any distribution lies further below its mean.
MAX_QUANTILE_DISTANCE_SDS = 4.4


class NodeTable(NamedTuple):
    """The boxes from which draws are made. A node's index is `LANE_COUNT` times its box's, plus its lane."""

    fractions: LaneArray  # (box, class, lane)
    subclass: LaneArray  # (box, lane)
    jitter: LaneArray  # (box, lane): see `Nodes`
    leader: NDArray[np.int64]  # (box,)


@jit_kernel
def mark_nodes(
    leaves: Leaves, draws_per_mass: Vector, positions: Vector, node_indices: NDArray[np.int32]
) -> None:
    """Continue a systematic sample of each pixel's nodes from `positions`, which are initially in [0, 1).

    Each node is written to the first draw of `node_indices` (pixel, draw + 1) that it could receive. If it
    receives none, the next node overwrites it. `shuffle_nodes` fills in its further draws.
    """
    discard_index = np.float32(node_indices.shape[1] - 1)
    for leaf in range(len(leaves.mass)):
        pixel = np.uintp(leaves.pixel_indices[leaf])
        expected_count = leaves.mass[leaf] * draws_per_mass[pixel]
        position = np.float32(positions[pixel])
        positions[pixel] += expected_count
        first_node = LANE_COUNT * leaves.box_indices[leaf]
        factor = np.float32(expected_count)
        for lane in range(LANE_COUNT):
            probability = leaves.probabilities[leaf, lane]
            # Neither a node without mass nor a NaN position may receive a draw through rounding.
            is_valid = (position < discard_index) & (probability > 1e-12)
            draw = position if is_valid else discard_index
            node_indices[pixel, np.uintp(np.int32(draw))] = first_node + lane
            position += factor * probability


@inline_function
def _advance_generator(state: np.uint64) -> np.uint64:
    """Return the next state of Knuth's 64-bit linear congruential generator. Use only its high bits."""
    return state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)


@jit_kernel
def shuffle_nodes(node_indices: NDArray[np.int32], seeds: NDArray[np.uint64]) -> None:
    """Forward-fill the output of `mark_nodes`, and shuffle each pixel's draws by Fisher-Yates."""
    for pixel in range(len(node_indices)):
        node = np.int32(0)
        state = seeds[pixel]
        for draw in range(node_indices.shape[1] - 1):
            node = max(node, node_indices[pixel, draw])
            state = _advance_generator(state)
            swap_index = ((state >> np.uint64(32)) * np.uint64(draw + 1)) >> np.uint64(32)
            node_indices[pixel, draw] = node_indices[pixel, swap_index]
            node_indices[pixel, swap_index] = node


@jit_kernel
def expand_nodes(
    table: NodeTable,
    node_indices: NDArray[np.int32],
    seeds: NDArray[np.uint64],
    slots: NDArray[np.int64],
    draws: Float32Array,
) -> None:
    """Write the jittered nodes `node_indices` (pixel, draw) to `slots` of `draws` (pixel, class, slot)."""
    fractions = table.fractions.reshape(-1)
    jitter = table.jitter.reshape(-1)
    class_count = draws.shape[1]
    for pixel in range(len(draws)):
        state = seeds[pixel]
        for draw in range(len(slots)):
            state = _advance_generator(state)
            node = np.uintp(node_indices[pixel, draw])
            slot = np.uintp(slots[draw])
            signed_uniform = np.float32(np.int32(state >> np.uint64(32))) * np.float32(2.0**-31)
            step = jitter[node] * signed_uniform
            box = node // np.uintp(LANE_COUNT)
            factor = np.float32(1) + step
            first_index = node + box * np.uintp((class_count - 1) * LANE_COUNT)
            for k in range(class_count):
                draws[pixel, k, slot] = factor * fractions[first_index + np.uintp(k * LANE_COUNT)]
            draws[pixel, np.uintp(table.leader[box]), slot] -= step


@jit_kernel
def copy_slots(
    draws: Float32Array, slots: NDArray[np.int64], kept_draws: Float32Array, first_pixel: int
) -> None:
    """Copy `slots` of `draws` (pixel, class, slot) to `kept_draws` (slot, pixel, class) at `first_pixel`."""
    source = draws.reshape(-1, draws.shape[2])
    for index in range(len(slots)):
        target = kept_draws[index, first_pixel:].reshape(-1)
        slot = np.uintp(slots[index])
        for row in range(len(source)):
            target[row] = source[row, slot]


@inline_function
def _find_order_statistic(
    draws: LaneArray, row: int, sign: float, rank: int, mean: float, sd: float
) -> float:
    """Return approximately the draw of `draws[row]` (batch, lane) at `rank`, in the order of `sign` * draw.

    Bisection brackets the order statistic, and the first draw in the bracket is returned. NaN is ignored.
    """
    lower = np.float32(sign * mean - MAX_QUANTILE_DISTANCE_SDS * sd)
    upper = np.float32(sign * mean)
    for _ in range(QUANTILE_BISECTION_COUNT):
        midpoint = (lower + upper) * np.float32(0.5)
        counts = broadcast_scalar(0)
        for batch in range(draws.shape[1]):
            counts += where(sign * load_lanes(draws, (row, batch)) < midpoint, 1.0, 0.0)
        is_above = reduce_sum(counts) >= rank
        lower = lower if is_above else midpoint
        upper = midpoint if is_above else upper
    negated_minimum = broadcast_scalar(-sign * mean)
    for batch in range(draws.shape[1]):
        values = sign * load_lanes(draws, (row, batch))
        negated_minimum = maximum(where(values >= lower, -1.0 * values, negated_minimum), negated_minimum)
    return -sign * reduce_max(negated_minimum)


@jit_kernel
def find_bounds(
    draws: LaneArray,
    rank: int,
    mean: Float32Array,
    sd: Float32Array,
    presence: Float32Array,
    tail_probability: float,
) -> Float32Array:
    """Return the lower and upper order statistics (2, row) at `rank` from each end, extended to the `mean`.

    `draws` (row, batch, lane) is padded with NaN. The quantiles at `tail_probability` from each end are
    treated as 0 where `presence` (row,) implies it.
    """
    bounds = np.zeros((2, len(draws)), np.float32)
    for row in range(len(draws)):
        if presence[row] > 1 - tail_probability:
            bounds[0, row] = _find_order_statistic(draws, row, 1.0, rank, mean[row], sd[row])
        bounds[1, row] = mean[row]
        if presence[row] > tail_probability:
            bounds[1, row] = _find_order_statistic(draws, row, -1.0, rank, mean[row], sd[row])
    return bounds
