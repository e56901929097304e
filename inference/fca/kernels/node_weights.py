"""FCA's density at the quadrature nodes, for many pixels. Here the lanes are nodes, not pixels.

All pixels in a box have the same nodes, so each node's scale matrix is factored once. A pixel's distances
are then one triangular matrix product.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesunmix.core.types import Float32Array, Vector
from bayesunmix.inference.fca.kernels.boxes import Entries, Nodes, QuadratureBoxes
from bayesunmix.inference.fca.kernels.density import FCALikelihood
from bayesunmix.inference.fca.kernels.surrogate import UNIFORM_PRECISION
from bayesunmix.inference.fca.kernels.whiteners import allocate_whitener_workspace, build_whitener
from bayesunmix.inference.simd.blocks import LANE_COUNT, LaneArray, Lanes
from bayesunmix.inference.simd.compilation import device_function, inline_function, jit_kernel
from bayesunmix.inference.simd.elementary import LOG2_E, approximate_exp2, approximate_log2
from bayesunmix.inference.simd.memory import allocate_lanes, load_lanes, store_lanes
from bayesunmix.inference.simd.vector import broadcast_scalar, maximum, reduce_max, reduce_sum

PIXELS_PER_BATCH = 32  # all distances of a batch are computed before its weights
# A peak is at least 2.5 times its node's mass. Otherwise about a dozen nodes could hold a pixel's whole mass.
LOG2_MIN_PEAK_RATIO = math.log2(2.5)


class NodeWeights(NamedTuple):
    """The masses of each entry: prior weight times tempered likelihood, without the t density's constant."""

    relative: LaneArray  # (entry, lane): the nodes' masses divided by `scale`
    scale: Vector  # (entry,)
    mass: Vector  # (entry,): the sum over the nodes
    peak: Vector  # (entry,): the largest mass that a node could have anywhere within its cell


@device_function
def _measure_box(
    boxes: QuadratureBoxes, nodes: Nodes, box: int, work: LaneArray, extents: Float32Array
) -> Lanes:
    """Set `extents[box]` to the squared whitened length of each side, and return the squared node spacing.

    The effective dimension of a box is the number of its sides that have comparable lengths.
    """
    leader = boxes.leader[box]
    component_count = work.shape[1]
    squared_diagonal = broadcast_scalar(0)
    total = 1e-15
    total_of_squares = 0.0
    for k in range(extents.shape[1]):
        if k == leader:
            extents[box, k] = 0
            continue
        lower = boxes.lower[box, k]
        upper = boxes.upper[box, k]
        squared_side = broadcast_scalar(0)
        for i in range(component_count):
            direction = load_lanes(work, (component_count + 2 + k, i))
            squared_side += direction * direction
        step = load_lanes(nodes.fractions, (box, leader)) * (upper / (2 - upper) - lower / (2 - lower))
        squared_side *= step * step
        squared_diagonal += squared_side
        mean = reduce_sum(squared_side) / LANE_COUNT
        total += mean
        total_of_squares += mean * mean
        extents[box, k] = mean + UNIFORM_PRECISION * (upper - lower) ** 2
    dimension_count = total**2 / (total_of_squares + 1e-40)
    return squared_diagonal * (LANE_COUNT ** (-2 / dimension_count) / dimension_count)


@device_function
def _compute_distances(
    whitener: LaneArray, scores: Float32Array, pixel_indices: NDArray[np.int32], distances: LaneArray
) -> None:
    """Set `distances[0]` to the pixels' squared Mahalanobis distances. Each load serves two pixels."""
    last_index = len(pixel_indices) - 1
    for index in range(0, last_index + 1, 2):
        first_pixel = np.uintp(pixel_indices[index])
        second_pixel = np.uintp(pixel_indices[min(index + 1, last_index)])
        store_lanes(distances, (0, index), broadcast_scalar(0))
        store_lanes(distances, (0, index + 1), broadcast_scalar(0))
        row_start = 0
        for i in range(scores.shape[1]):
            first = load_lanes(whitener, (0, row_start))
            second = first
            for j in range(i + 1):
                coefficient = load_lanes(whitener, (0, row_start + 1 + j))
                first += coefficient * scores[first_pixel, np.uintp(j)]
                second += coefficient * scores[second_pixel, np.uintp(j)]
            row_start += i + 2
            store_lanes(distances, (0, index), load_lanes(distances, (0, index)) + first * first)
            store_lanes(distances, (0, index + 1), load_lanes(distances, (0, index + 1)) + second * second)


@inline_function
def _compute_power_of_two(exponent: float) -> float:
    """Return 2 ** `exponent` for an integer value, which is clipped to ±1000. NaN is treated as -1000."""
    clipped = np.int64(min(exponent, 1000)) if exponent > -1000 else np.int64(-1000)
    return np.int64((clipped + 1023) << 52).view(np.float64)  # the exponent's bias and position in float64


@device_function
def _set_weights(
    likelihood: FCALikelihood,
    distances: LaneArray,
    log2_weight: Lanes,
    slack: Lanes,
    entry_range: tuple[int, int],
    weights: NodeWeights,
) -> None:
    """Fill `weights` in `entry_range` from `distances[0]`. A peak's squared distance is less by `slack`."""
    degrees_of_freedom = likelihood.degrees_of_freedom
    exponent = likelihood.tempering_exponent * (degrees_of_freedom + likelihood.mean.shape[1]) / 2
    start, stop = entry_range
    for entry in range(start, stop):
        shifted_distance = load_lanes(distances, (0, entry - start)) + degrees_of_freedom
        min_distance = maximum(shifted_distance - slack, broadcast_scalar(degrees_of_freedom))
        log2_mass = log2_weight - exponent * approximate_log2(shifted_distance)
        log2_peak_mass = log2_weight - exponent * approximate_log2(min_distance)
        weights.peak[entry] = reduce_max(maximum(log2_mass + LOG2_MIN_PEAK_RATIO, log2_peak_mass))
        store_lanes(distances, (0, entry - start), log2_mass)
    for entry in range(start, stop):
        log2_peak = weights.peak[entry]
        log2_scale = np.floor(log2_peak)
        log2_relative = load_lanes(distances, (0, entry - start)) - log2_scale
        relative = approximate_exp2(maximum(log2_relative, broadcast_scalar(-100)))
        store_lanes(weights.relative, (entry,), relative)
        scale = _compute_power_of_two(log2_scale)
        weights.scale[entry] = scale
        weights.mass[entry] = scale * reduce_sum(relative)
        weights.peak[entry] = scale * (1 + log2_peak - log2_scale)  # linear between integer exponents


@jit_kernel
def evaluate_boxes(
    likelihood: FCALikelihood,
    boxes: QuadratureBoxes,
    nodes: Nodes,
    entries: Entries,
    scores: Float32Array,
    weights: NodeWeights,
    extents: Float32Array,
) -> None:
    """Fill `weights` for the `entries`, whose pixels have `scores` (pixel, component).

    Also fills `extents` (box, class) with the squared whitened lengths of the boxes' sides.
    """
    workspace = allocate_whitener_workspace(likelihood)
    distances = allocate_lanes(1, PIXELS_PER_BATCH)
    degrees_of_freedom = likelihood.degrees_of_freedom
    exponent = likelihood.tempering_exponent * (degrees_of_freedom + scores.shape[1]) / 2
    log_constant = exponent * math.log(degrees_of_freedom)
    for box in range(len(extents)):
        log_weight = build_whitener(
            likelihood, nodes.fractions, box, load_lanes(nodes.subclass, (box,)), workspace
        )
        log_weight += load_lanes(nodes.log_weight, (box,)) + log_constant
        slack = boxes.slack_factor[box] * _measure_box(boxes, nodes, box, workspace.work, extents)
        for start in range(entries.offsets[box], entries.offsets[box + 1], PIXELS_PER_BATCH):
            stop = min(start + PIXELS_PER_BATCH, entries.offsets[box + 1])
            _compute_distances(workspace.whitener, scores, entries.pixel_indices[start:stop], distances)
            _set_weights(likelihood, distances, LOG2_E * log_weight, slack, (start, stop), weights)
