"""The boxes of FCA's adaptive quadrature, and their nodes. A box has one node in each lane.

Where one class has the largest fraction, the ratio r of each other class to it lies in [0, 1]. A box is
one subclass of that leading class, and an interval of the level u = 2 r / (1 + r) for each other class.
An interval that starts at 0 includes the face on which that class is absent. The vertices of the
simplex are point masses, and are handled separately.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesunmix.core.types import BoolArray, Float32Array, Vector
from bayesunmix.inference.fca.kernels.support_prior import SupportPrior, compute_support_log_prior
from bayesunmix.inference.simd.blocks import LANE_COUNT, LaneArray, Lanes
from bayesunmix.inference.simd.compilation import device_function, jit_kernel
from bayesunmix.inference.simd.elementary import log
from bayesunmix.inference.simd.memory import allocate_lanes, gather_lanes, load_lanes, store_lanes
from bayesunmix.inference.simd.vector import broadcast_scalar, maximum, minimum, where

BISECTION_COUNT = 2  # per split of a box
CHILD_COUNT = 2**BISECTION_COUNT
# Bounds on the proportion of nodes without a class, so that every face that the data may favour gets nodes.
MIN_ABSENT_PROPORTION = 0.1
MAX_ABSENT_PROPORTION = 0.8


class QuadratureBoxes(NamedTuple):
    """The boxes of one round of refinement."""

    leader: NDArray[np.int64]  # (box,)
    subclass: NDArray[np.int64]  # (box,)
    lower: Float32Array  # (box, class): levels; the leader's are unused
    upper: Float32Array  # (box, class)
    # (box,): the possible decrease of a pixel's squared distance between nodes, per squared node spacing
    slack_factor: Float32Array


class Nodes(NamedTuple):
    """The quadrature nodes of each box."""

    fractions: LaneArray  # (box, class, lane)
    subclass: LaneArray  # (box, lane)
    log_weight: LaneArray  # (box, lane): the log prior mass of a node, excluding the weight of its subclass
    # (box, lane): the largest relative change, in a draw, of a node's distance from its leader's vertex
    jitter: LaneArray


class Entries(NamedTuple):
    """The pixels to evaluate in each box, in sparse row format. An entry is a (box, pixel) pair."""

    offsets: NDArray[np.int64]  # (box + 1,): the index of each box's first entry
    pixel_indices: NDArray[np.int32]  # (entry,)


@device_function
def _compute_ratio(level: float) -> float:
    """Return the ratio to the leading class at `level`."""
    return level / (2 - level)


@device_function
def _fill_absent_proportions(
    prior: SupportPrior, boxes: QuadratureBoxes, box: int, masses: Vector, proportions: Float32Array
) -> None:
    """Fill `proportions` (class, count) with the proportion of the nodes of `box` that lack each class.

    A class is optional if its interval starts at 0, and `count` is the number of preceding optional classes
    that are present. The proportions follow the prior, under which the classes are strongly dependent.
    `masses` (count,) is scratch space for the prior mass of the remaining classes.
    """
    leader = boxes.leader[box]
    class_count = len(prior.by_class)
    required_count = 1
    required_sum = 1.0
    optional_count = 0
    optional_sum = 0.0
    for k in range(class_count):
        lower = boxes.lower[box, k]
        ratio = 0.0 if k == leader else _compute_ratio((lower + boxes.upper[box, k]) / 2)
        if lower > 0:
            required_count += 1
            required_sum += ratio
        elif k != leader:
            optional_count += 1
            optional_sum += ratio
    for count in range(optional_count + 1):
        ratio_sum = required_sum + optional_sum * count / max(optional_count, 1)
        support_size = required_count + count
        masses[count] = math.exp(prior.by_size[support_size - 1]) / ratio_sum**support_size
    if required_count == 1:
        masses[0] = 0.0  # the vertex is handled separately
    for k in range(class_count - 1, -1, -1):
        if k == leader or boxes.lower[box, k] > 0:
            proportions[k] = 0
            continue
        odds = math.exp(prior.by_class[k]) * _compute_ratio(boxes.upper[box, k])
        for count in range(optional_count):
            total_mass = masses[count] + odds * masses[count + 1]
            proportion = min(max(masses[count] / total_mass, MIN_ABSENT_PROPORTION), MAX_ABSENT_PROPORTION)
            proportions[k, count] = proportion if masses[count] > 0 else 0.0
            masses[count] = total_mass
        optional_count -= 1


@device_function
def _set_jitter(nodes: Nodes, box: int, leader: int, relative_step: float) -> None:
    """Set the jitter of `box` to `relative_step`, or to less where that could change the leading class."""
    largest = load_lanes(nodes.fractions, (box, leader))
    second_largest = broadcast_scalar(0)
    for k in range(nodes.fractions.shape[1]):
        if k != leader:
            second_largest = maximum(second_largest, load_lanes(nodes.fractions, (box, k)))
    max_step = 0.5 * (largest - second_largest) / (1.0 - largest + second_largest + 1e-9)
    store_lanes(nodes.jitter, (box,), minimum(broadcast_scalar(relative_step), max_step))


@device_function
def _set_fractions(
    boxes: QuadratureBoxes, box: int, absent_proportions: Float32Array, points: LaneArray, nodes: Nodes
) -> Lanes:
    """Map `points` (axis, lane) from the unit cube into `box`, and return the log volume of each node."""
    leader = boxes.leader[box]
    class_count = len(absent_proportions)
    axis = 0
    relative_step = 1.0
    ratio_sum = broadcast_scalar(1)
    volume = broadcast_scalar(1 / LANE_COUNT)
    support_size = broadcast_scalar(1)
    optional_count = broadcast_scalar(0)
    store_lanes(nodes.fractions, (box, leader), broadcast_scalar(1))
    for k in range(class_count):
        if k == leader:
            continue
        absent_proportion = gather_lanes(absent_proportions, optional_count + k * class_count)
        uniform = load_lanes(points, (axis,))
        width = boxes.upper[box, k] - boxes.lower[box, k]
        level_range = width / (1.0 - absent_proportion)
        is_present = uniform > absent_proportion
        level = boxes.lower[box, k] + (uniform - absent_proportion) * level_range
        inverse = 1.0 / (2.0 - level)
        ratio = where(is_present, minimum(level * inverse, broadcast_scalar(0.99999)), 0.0)
        store_lanes(nodes.fractions, (box, k), ratio)
        volume *= where(is_present, 2 * level_range * inverse * inverse, 1.0 / absent_proportion)
        ratio_sum += ratio
        support_size += where(is_present, 1.0, 0.0)
        if boxes.lower[box, k] == 0:
            optional_count += where(is_present, 1.0, 0.0)
        relative_step = min(relative_step, width / boxes.upper[box, k] / LANE_COUNT)
        axis += 1
    for k in range(class_count):
        store_lanes(nodes.fractions, (box, k), load_lanes(nodes.fractions, (box, k)) / ratio_sum)
    _set_jitter(nodes, box, leader, relative_step)
    return log(maximum(volume, broadcast_scalar(1e-37))) - support_size * log(ratio_sum)


@jit_kernel
def build_nodes(
    prior: SupportPrior, boxes: QuadratureBoxes, point_sets: LaneArray, set_indices: NDArray[np.int64]
) -> Nodes:
    """Return the nodes of `boxes`. `set_indices` (box,) selects from `point_sets` (set, axis, lane)."""
    box_count, class_count = boxes.lower.shape
    nodes = Nodes(
        fractions=np.empty((box_count, class_count, LANE_COUNT), np.float32),
        subclass=np.empty((box_count, LANE_COUNT), np.float32),
        log_weight=np.empty((box_count, LANE_COUNT), np.float32),
        jitter=np.empty((box_count, LANE_COUNT), np.float32),
    )
    log_odds = allocate_lanes(1, class_count)
    masses = np.empty(class_count)
    absent_proportions = np.zeros((class_count, class_count), np.float32)
    for k in range(class_count):
        store_lanes(log_odds, (0, k), broadcast_scalar(prior.by_class[k]))
    for box in range(box_count):
        _fill_absent_proportions(prior, boxes, box, masses, absent_proportions)
        log_volume = _set_fractions(boxes, box, absent_proportions, point_sets[set_indices[box]], nodes)
        log_prior = compute_support_log_prior(prior, log_odds, nodes.fractions, box)
        store_lanes(nodes.log_weight, (box,), log_volume + log_prior)
        store_lanes(nodes.subclass, (box,), broadcast_scalar(boxes.subclass[box]))
    return nodes


@jit_kernel
def split_boxes(
    boxes: QuadratureBoxes, entries: Entries, is_refined: BoolArray, extents: Float32Array
) -> tuple[QuadratureBoxes, Entries]:
    """Return the children of the `boxes`, and their entries: those marked in `is_refined` (entry,).

    Each bisection halves the interval of the class with the largest squared `extents` (box, class).
    """
    offsets = entries.offsets
    class_count = extents.shape[1]
    parents = [box for box in range(len(extents)) if is_refined[offsets[box] : offsets[box + 1]].any()]
    child_count = CHILD_COUNT * len(parents)
    children = QuadratureBoxes(
        leader=np.empty(child_count, np.int64),
        subclass=np.empty(child_count, np.int64),
        lower=np.empty((child_count, class_count), np.float32),
        upper=np.empty((child_count, class_count), np.float32),
        slack_factor=np.empty(child_count, np.float32),
    )
    child_offsets = np.zeros(child_count + 1, np.int64)
    pixel_indices = np.empty(CHILD_COUNT * is_refined.sum() + 1, np.int32)
    child_extents = np.empty(class_count, np.float32)
    for child in range(child_count):
        parent = parents[child // CHILD_COUNT]
        children.leader[child] = boxes.leader[parent]
        children.subclass[child] = boxes.subclass[parent]
        children.slack_factor[child] = boxes.slack_factor[parent]
        for k in range(class_count):
            children.lower[child, k] = boxes.lower[parent, k]
            children.upper[child, k] = boxes.upper[parent, k]
            child_extents[k] = extents[parent, k]
        for bisection in range(BISECTION_COUNT):
            axis = child_extents.argmax()
            child_extents[axis] /= 4
            midpoint = (children.lower[child, axis] + children.upper[child, axis]) / 2
            is_upper_half = (child >> bisection) & 1 == 1
            if is_upper_half:
                children.lower[child, axis] = midpoint
            else:
                children.upper[child, axis] = midpoint
        stop = child_offsets[child]
        if child % CHILD_COUNT == 0:
            # Branchless compaction: the next entry overwrites one that is not refined.
            for entry in range(offsets[parent], offsets[parent + 1]):
                pixel_indices[stop] = entries.pixel_indices[entry]
                stop += int(is_refined[entry])
        else:  # siblings have the same pixels
            for entry in range(child_offsets[child - 1], child_offsets[child]):
                pixel_indices[stop] = pixel_indices[entry]
                stop += 1
        child_offsets[child + 1] = stop
    return children, Entries(child_offsets, pixel_indices[:-1])
