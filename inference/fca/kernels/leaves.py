"""The leaves of the quadrature, which are the entries that are not refined, and the sums over their nodes."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesunmix.core.types import BoolArray, Float32Array, Matrix, Vector
from bayesunmix.inference.fca.kernels.boxes import CHILD_COUNT, Entries, Nodes
from bayesunmix.inference.fca.kernels.node_weights import NodeWeights
from bayesunmix.inference.simd.blocks import LANE_COUNT, LaneArray
from bayesunmix.inference.simd.compilation import device_function, jit_kernel
from bayesunmix.inference.simd.elementary import log
from bayesunmix.inference.simd.memory import load_lanes, store_lanes
from bayesunmix.inference.simd.vector import where

MIN_SUMMED_MASS = 1e-6  # entries with a smaller proportion of their pixel's mass are left out of the sums
ENTRIES_PER_BATCH = 128  # in one matrix product


class RefinementState(NamedTuple):
    """The progress of the refinement, by pixel. Masses exclude the vertices until the last round."""

    final_mass: Vector  # of the leaves
    mass: Vector  # of the leaves, plus a conservative estimate for the entries of the current round
    largest_peak: Vector  # among the leaves
    cost: Vector  # of the refinement, in evaluations of one entry
    carry: Vector  # from 0 to 1: the position in the systematic sample of the low-mass entries
    is_active: BoolArray  # whether any entry of the current round is refined


class Leaves(NamedTuple):
    """The leaves from which draws are made."""

    pixel_indices: NDArray[np.int32]  # (leaf,)
    box_indices: NDArray[np.int32]  # (leaf,): nondecreasing
    mass: Vector  # (leaf,)
    probabilities: LaneArray  # (leaf, lane): of the nodes, given the leaf


@jit_kernel
def select_refined(
    entries: Entries, weights: NodeWeights, state: RefinementState, tolerance: float, box_cost: float
) -> BoolArray:
    """Return a mask of the entries in which one node could hold more than `tolerance` of the pixel's mass.

    Updates `state` for this round. Each child of a box adds `box_cost`, divided among its pixels.
    """
    pixel_indices = entries.pixel_indices
    for index in range(len(state.mass)):
        state.mass[index] = state.final_mass[index]
        state.is_active[index] = False
    for entry in range(len(pixel_indices)):
        # The mass of a box that one node dominates is unreliable. Discounting it keeps an overestimate
        # from ending the refinement of the pixel's other boxes.
        pixel = np.uintp(pixel_indices[entry])
        mass = weights.mass[entry]
        state.mass[pixel] += mass * math.sqrt(math.sqrt(min(mass / weights.peak[entry], 1.0)))
    is_refined = np.empty(len(pixel_indices), np.bool_)
    refined_pixels = np.empty(len(state.mass) + 1, np.uintp)
    for box in range(len(entries.offsets) - 1):
        refined_count = 0
        for entry in range(entries.offsets[box], entries.offsets[box + 1]):
            pixel = np.uintp(pixel_indices[entry])
            is_refined[entry] = not weights.peak[entry] <= tolerance * state.mass[pixel]  # true for NaN
            refined_pixels[refined_count] = pixel  # branchless: overwritten unless the count advances
            refined_count += int(is_refined[entry])
        for pixel in refined_pixels[:refined_count]:
            state.cost[pixel] += CHILD_COUNT * (1 + box_cost / refined_count)
            state.is_active[pixel] = True
    return is_refined


@device_function
def _fill_statistics(fractions: LaneArray, logarithms: LaneArray, statistics: NDArray[np.floating]) -> None:
    """Fill `statistics` (statistic, node) from arrays (class, node), in the order that `add_sums` gives."""
    class_count = len(fractions)
    row = 3 * class_count
    for i in range(class_count):
        for node in range(LANE_COUNT):
            statistics[i, node] = fractions[i, node]
            statistics[class_count + i, node] = logarithms[i, node]
            statistics[2 * class_count + i, node] = 1.0 if fractions[i, node] > 0 else 0.0
        for j in range(i + 1):
            for node in range(LANE_COUNT):
                statistics[row, node] = statistics[i, node] * statistics[j, node]
                statistics[row + 1, node] = (
                    statistics[class_count + i, node] * statistics[class_count + j, node]
                )
            row += 2


@jit_kernel
def add_sums(
    nodes: Nodes,
    entries: Entries,
    weights: NodeWeights,
    is_refined: BoolArray,
    pixel_mass: Vector,
    zero_replacement: np.floating,
    sums: Matrix,
) -> None:
    """Add the mass-weighted statistics of the nodes of the unrefined entries to `sums` (pixel, statistic).

    The statistics are each class's fraction; its logarithm, with `zero_replacement` for 0; its presence;
    and for each pair of classes in the lower triangle, the product of their fractions and that of their
    logarithms. The sums within one entry are computed in the dtype of `zero_replacement`.
    """
    class_count = nodes.fractions.shape[1]
    statistic_count = sums.shape[1]
    statistics = np.full((statistic_count, LANE_COUNT), zero_replacement)
    products = np.full((ENTRIES_PER_BATCH, statistic_count), zero_replacement)
    masses = np.full((ENTRIES_PER_BATCH, LANE_COUNT), zero_replacement)
    logarithms = np.empty((class_count, LANE_COUNT), np.float32)
    selected = np.empty(len(sums) + 1, np.uintp)
    for box in range(len(entries.offsets) - 1):
        selected_count = 0
        for entry in range(entries.offsets[box], entries.offsets[box + 1]):
            min_mass = MIN_SUMMED_MASS * pixel_mass[np.uintp(entries.pixel_indices[entry])]
            is_selected = (weights.mass[entry] > min_mass) & (not is_refined[entry])
            selected[selected_count] = entry  # branchless: overwritten unless the count advances
            selected_count += int(is_selected)
        if selected_count == 0:
            continue
        for k in range(class_count):
            fractions = load_lanes(nodes.fractions, (box, k))
            store_lanes(logarithms, (k,), log(where(fractions > 0.0, fractions, zero_replacement)))
        _fill_statistics(nodes.fractions[box], logarithms, statistics)
        for start in range(0, selected_count, ENTRIES_PER_BATCH):
            batch_size = min(ENTRIES_PER_BATCH, selected_count - start)
            for row in range(batch_size):
                entry = selected[start + row]
                for node in range(LANE_COUNT):
                    masses[row, node] = weights.relative[entry, node]
            np.dot(masses[:batch_size], statistics.T, products[:batch_size])
            for row in range(batch_size):
                entry = selected[start + row]
                pixel = np.uintp(entries.pixel_indices[entry])
                scale = weights.scale[entry]
                for column in range(statistic_count):
                    sums[pixel, column] += scale * products[row, column]


@jit_kernel
def centre_sums(sums: Matrix, presence: Float32Array, mean: Float32Array, covariance: Float32Array) -> None:
    """Fill `presence` (class, pixel), `mean` (2, class, pixel) and `covariance` (2, class, class, pixel).

    `sums` come from `add_sums`, normalised to a mass of 1. The axis of length 2 is the fractions, then
    their logarithms.
    """
    class_count = len(presence)
    for pixel in range(len(sums)):
        column = 3 * class_count
        for i in range(class_count):
            presence[i, pixel] = sums[pixel, 2 * class_count + i]
            mean[0, i, pixel] = sums[pixel, i]
            mean[1, i, pixel] = sums[pixel, class_count + i]
            for j in range(i + 1):
                for transform in range(2):
                    offset = transform * class_count
                    centred = sums[pixel, column] - sums[pixel, offset + i] * sums[pixel, offset + j]
                    covariance[transform, i, j, pixel] = centred
                    covariance[transform, j, i, pixel] = centred
                    column += 1


@jit_kernel
def collect_leaves(
    entries: Entries, weights: NodeWeights, is_refined: BoolArray, state: RefinementState, min_mass: float
) -> Leaves:
    """Add the unrefined entries to `state.final_mass`, and return those from which draws are made.

    Entries with less than the proportion `min_mass` of their pixel's mass are sampled systematically in
    proportion to their mass. The sampled ones are assigned that minimum mass.
    """
    pixel_mass = state.mass
    carry = state.carry
    leaf_count = 0
    entry_indices = np.empty(len(is_refined) + 1, np.int32)
    box_indices = np.empty(len(is_refined) + 1, np.int32)
    for box in range(len(entries.offsets) - 1):
        # The loop is branchless, because both of its conditions are unpredictable.
        for entry in range(entries.offsets[box], entries.offsets[box + 1]):
            pixel = np.uintp(entries.pixel_indices[entry])
            leaf_indicator = 1 - int(is_refined[entry])
            mass = weights.mass[entry] * leaf_indicator
            state.final_mass[pixel] += mass
            state.largest_peak[pixel] = max(state.largest_peak[pixel], weights.peak[entry] * leaf_indicator)
            position = carry[pixel] + min(mass / (min_mass * pixel_mass[pixel]), 1.0)
            sampled_count = int(position >= 1)
            carry[pixel] = position - sampled_count
            entry_indices[leaf_count] = entry
            box_indices[leaf_count] = box
            leaf_count += sampled_count
    leaves = Leaves(
        pixel_indices=np.empty(leaf_count, np.int32),
        box_indices=box_indices[:leaf_count].copy(),
        mass=np.empty(leaf_count),
        probabilities=np.empty((leaf_count, LANE_COUNT), np.float32),
    )
    for leaf in range(leaf_count):
        entry = entry_indices[leaf]
        pixel = entries.pixel_indices[entry]
        leaves.pixel_indices[leaf] = pixel
        leaves.mass[leaf] = max(weights.mass[entry], min_mass * pixel_mass[pixel])
        factor = weights.scale[entry] / weights.mass[entry]
        store_lanes(leaves.probabilities, (leaf,), factor * load_lanes(weights.relative, (entry,)))
    return leaves
