"""Each pixel's posterior given FCA's global variables, by adaptive quasi-Monte Carlo quadrature.

All pixels start in the same root boxes, one for each class and subclass. Each round evaluates the exact
density at the nodes of a box for the pixels assigned to it. A pixel is reassigned to the box's children if
one node could hold more than a tolerated proportion of its mass. An entry is one pixel in one box.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.stats import qmc

from bayesunmix.core.types import BoolArray, Float32Array, FloatArray, IndexArray, Matrix, Vector
from bayesunmix.diagnostics.draws import ZERO_REPLACEMENT
from bayesunmix.inference.fca.kernels.boxes import (
    BISECTION_COUNT,
    Entries,
    Nodes,
    QuadratureBoxes,
    build_nodes,
    split_boxes,
)
from bayesunmix.inference.fca.kernels.density import PADDING_LOG_WEIGHT
from bayesunmix.inference.fca.kernels.leaves import (
    Leaves,
    RefinementState,
    add_sums,
    collect_leaves,
    select_refined,
)
from bayesunmix.inference.fca.kernels.node_draws import NodeTable, expand_nodes, mark_nodes, shuffle_nodes
from bayesunmix.inference.fca.kernels.node_weights import NodeWeights, evaluate_boxes
from bayesunmix.inference.fca.kernels.support_prior import SupportPrior
from bayesunmix.inference.fca.parameters import FCAParameters
from bayesunmix.inference.simd.blocks import LANE_COUNT, LaneArray, to_lanes

MAX_QUADRATURE_CLASS_COUNT = 12  # with more classes, too few pixels share each box
POINT_SET_COUNT = 64  # randomised Sobol point sets; each box uses one of them
BOX_COST = 40  # of the Cholesky factors of a box's nodes, in evaluations of one entry
MAX_ROUND_COUNT = 60
MAX_EXPECTED_ROUND_COUNT = 6.5  # deeper boxes have too few pixels each to amortise their factorisation
MAX_SINGLE_PRECISION_DEPTH = 3  # bisections per side; the variance in smaller boxes needs double precision

# The side of a box is measured in tempered posterior SDs, and squared. With a long side, the posterior can
# lie between the nodes, so the slack must cover the distance from any point of a box to its nearest node.
SLACK_FACTOR_BOUNDS = 0.4, 4.0
UNIT_SLACK_SQUARED_SIDE = 500.0  # the slack factor is 1 at this side
RESOLVED_SQUARED_SIDE = 50.0  # a box with this side needs no refinement

MIN_TOLERANCE = 0.03  # for up to `MIN_TOLERANCE_PIXEL_COUNT` pixels; it grows as the root of a larger count
MIN_TOLERANCE_PIXEL_COUNT = 512
MAX_PEAK_TOLERANCE_RATIO = 5.0  # a peak's proportion of the final mass, over the tolerance
MIN_LEAF_TOLERANCE_RATIO = 0.05  # a leaf's proportion of the mass, over the tolerance; see `collect_leaves`


@dataclass(frozen=True)
class QuadratureBudget:
    """The accuracy target and cost limit of the refinement. Costs are in evaluations of one entry.

    Refinement ends when the pixels that still need it have cost as much as Metropolis chains would.
    """

    tolerance: float  # the largest proportion of a pixel's mass, excluding the vertices, in one node
    chain_cost_per_pixel: float
    chain_fixed_cost: float
    tolerance_factor: float = 1.0  # above 1 for a model whose error is averaged with those of other models


@dataclass(frozen=True, kw_only=True)
class Quadrature:
    """The weighted nodes of a set of pixels."""

    mass: Vector  # (pixel,): the integral of prior times tempered likelihood, without the t's constant
    is_resolved: BoolArray  # (pixel,): unresolved pixels have too few nodes for accurate maps
    sums: Matrix | None  # (pixel, statistic): see `add_sums`; normalised to a mass of 1
    node_table: NodeTable
    leaves: list[Leaves]  # one element per round

    def sample_nodes(self, rng: np.random.Generator, draw_count: int) -> NDArray[np.int32]:
        """Return a systematic sample (pixel, draw + 1) of nodes in random order; the last is padding."""
        pixel_count = len(self.mass)
        leaf_mass = sum(np.bincount(leaves.pixel_indices, leaves.mass, pixel_count) for leaves in self.leaves)
        draws_per_mass = draw_count / np.maximum(leaf_mass, 1e-300)
        node_indices = np.zeros((pixel_count, draw_count + 1), np.int32)
        sampling_offsets = rng.random(pixel_count)
        for leaves in self.leaves:
            mark_nodes(leaves, draws_per_mass, sampling_offsets, node_indices)
        shuffle_nodes(node_indices, rng.bit_generator.random_raw(pixel_count))
        return node_indices

    def sample_fractions(self, rng: np.random.Generator, draw_count: int) -> tuple[FloatArray, IndexArray]:
        """Return draws of the fractions (draw, pixel, class) and of the subclasses (draw, pixel)."""
        node_indices = self.sample_nodes(rng, draw_count)
        class_count = self.node_table.fractions.shape[1]
        draws = np.empty((len(self.mass), class_count, draw_count), np.float32)
        seeds = rng.bit_generator.random_raw(len(draws))
        expand_nodes(self.node_table, node_indices, seeds, np.arange(draw_count), draws)
        subclass_indices = self.node_table.subclass.take(node_indices[:, :-1].T).astype(np.int64)
        return draws.transpose(2, 0, 1).astype(float, order="C"), subclass_indices


@cache
def _get_sobol_strata(axis_count: int) -> IndexArray:
    """Return the stratum indices (axis, point) of the first `LANE_COUNT` Sobol points."""
    return (LANE_COUNT * qmc.Sobol(axis_count, scramble=False).random(LANE_COUNT).T).astype(np.int64)


def _draw_point_sets(rng: np.random.Generator, axis_count: int) -> LaneArray:
    """Return Sobol points (set, axis, lane) under random digital shifts. Each is uniform in the unit cube."""
    strata = _get_sobol_strata(axis_count) ^ rng.integers(LANE_COUNT, size=(POINT_SET_COUNT, axis_count, 1))
    return ((strata + rng.uniform(1e-4, 1 - 1e-4, strata.shape)) / LANE_COUNT).astype(np.float32, order="C")


def _build_root_boxes(parameters: FCAParameters) -> QuadratureBoxes:
    """Return one box for each class and subclass, which covers the fractions where that class leads."""
    subclass_weights = np.ones((parameters.class_count, 1))
    if parameters.subclasses is not None:
        subclass_weights = parameters.subclasses.weight
    leading_classes, subclass_indices = np.nonzero(subclass_weights)
    lower = np.zeros((len(leading_classes), parameters.class_count), np.float32)
    slack_factors = np.zeros(len(leading_classes), np.float32)
    return QuadratureBoxes(leading_classes.copy(), subclass_indices.copy(), lower, lower + 1, slack_factors)


def _build_vertices(prior: SupportPrior, roots: QuadratureBoxes) -> tuple[QuadratureBoxes, Nodes]:
    """Return boxes of zero extent, whose nodes are the simplex vertices of `roots`."""
    fractions = to_lanes(np.eye(len(prior.by_class))[roots.leader])
    log_weights = np.full(len(fractions) * LANE_COUNT, PADDING_LOG_WEIGHT, np.float32)
    log_weights[: len(roots.leader)] = prior.by_size[0] + prior.by_class[roots.leader]
    subclass_lanes = to_lanes(roots.subclass[:, None]).reshape(-1, LANE_COUNT)
    jitter = np.zeros_like(subclass_lanes)
    boxes = QuadratureBoxes._make(np.zeros_like(column[: len(fractions)]) for column in roots)
    return boxes, Nodes(fractions, subclass_lanes, log_weights.reshape(-1, LANE_COUNT), jitter)


def _build_full_entries(box_count: int, pixel_count: int) -> Entries:
    """Return the entries that assign every pixel to every box."""
    offsets = np.arange(box_count + 1) * pixel_count
    return Entries(offsets, np.tile(np.arange(pixel_count, dtype=np.int32), box_count))


def _choose_tolerance(budget: QuadratureBudget, squared_side: float, pixel_count: int) -> float:
    """Return the tolerance of `budget`, reduced for few pixels whose root boxes have a short side.

    Such pixels would all use the same few nodes, whose error would not cancel in a sum over pixels.
    """
    min_tolerance = MIN_TOLERANCE * max(pixel_count / MIN_TOLERANCE_PIXEL_COUNT, 1) ** 0.5
    max_tolerance = max(squared_side / UNIT_SLACK_SQUARED_SIDE, min_tolerance)
    return budget.tolerance_factor * min(budget.tolerance, max_tolerance)


class _Integrator:
    """The state of one adaptive quadrature across its rounds."""

    def __init__(
        self,
        rng: np.random.Generator,
        scores: Matrix,
        parameters: FCAParameters,
        budget: QuadratureBudget,
        with_sums: bool,
    ) -> None:
        pixel_count = len(scores)
        class_count = parameters.class_count
        self.rng = rng
        self.scores = np.ascontiguousarray(scores, np.float32)
        self.likelihood = parameters.to_likelihood()._replace(is_isotropic=False)
        self.prior = parameters.to_support_prior()
        self.tempering_exponent = parameters.tempering_exponent
        self.budget = budget
        self.axis_count = class_count - 1
        self.state = RefinementState(
            final_mass=np.zeros(pixel_count),
            mass=np.zeros(pixel_count),
            largest_peak=np.zeros(pixel_count),
            cost=np.zeros(pixel_count),
            carry=rng.random(pixel_count),
            is_active=np.ones(pixel_count, bool),
        )
        self.point_sets = _draw_point_sets(rng, self.axis_count)
        self.sums = np.zeros((pixel_count, class_count * (class_count + 4))) if with_sums else None
        self.node_tables: list[NodeTable] = []
        self.leaves: list[Leaves] = []

    def _draw_nodes(self, boxes: QuadratureBoxes) -> Nodes:
        point_set_indices = self.rng.integers(POINT_SET_COUNT, size=len(boxes.leader))
        return build_nodes(self.prior, boxes, self.point_sets, point_set_indices)

    def _evaluate_entries(
        self, boxes: QuadratureBoxes, nodes: Nodes, entries: Entries
    ) -> tuple[NodeWeights, Float32Array]:
        """Return the node weights of `entries`, and the squared extents (box, class) of `boxes`."""
        entry_count = len(entries.pixel_indices)
        weights = NodeWeights(np.empty((entry_count, LANE_COUNT), np.float32), *np.empty((3, entry_count)))
        extents = np.empty_like(boxes.lower)
        evaluate_boxes(self.likelihood, boxes, nodes, entries, self.scores, weights, extents)
        return weights, extents

    def _record_leaves(
        self,
        boxes: QuadratureBoxes,
        nodes: Nodes,
        entries: Entries,
        weights: NodeWeights,
        is_refined: BoolArray,
    ) -> None:
        """End a round: add the entries that are not refined to the sums and the leaves."""
        if self.sums is not None:
            depth = BISECTION_COUNT * len(self.leaves) / self.axis_count
            has_extent = boxes.upper.any()  # false for the vertices
            # The type of the zero replacement selects the precision of the kernel.
            dtype = np.float32 if depth < MAX_SINGLE_PRECISION_DEPTH and has_extent else np.float64
            add_sums(nodes, entries, weights, is_refined, self.state.mass, dtype(ZERO_REPLACEMENT), self.sums)
        min_leaf_mass = MIN_LEAF_TOLERANCE_RATIO * self.budget.tolerance
        leaves = collect_leaves(entries, weights, is_refined, self.state, min_leaf_mass)

        # The node table keeps only the boxes that have a leaf, so the box indices are renumbered.
        has_leaf = np.bincount(leaves.box_indices, minlength=len(boxes.leader)) > 0
        table_indices = sum(len(table.leader) for table in self.node_tables) + np.cumsum(has_leaf) - 1
        self.leaves.append(leaves._replace(box_indices=table_indices.astype(np.int32)[leaves.box_indices]))
        columns = nodes.fractions, nodes.subclass, nodes.jitter, boxes.leader
        self.node_tables.append(NodeTable._make(column[has_leaf] for column in columns))

    def measure_squared_sides(self, boxes: QuadratureBoxes) -> Float32Array:
        """Return the mean squared side (box,) of each of `boxes`, in tempered posterior SDs."""
        no_entries = _build_full_entries(len(boxes.leader), 0)
        _, extents = self._evaluate_entries(boxes, self._draw_nodes(boxes), no_entries)
        return np.asarray(self.tempering_exponent * extents.sum(1) / self.axis_count)

    def refine_boxes(self, boxes: QuadratureBoxes, squared_side: float) -> BoolArray:
        """Split `boxes` until the tolerance or the budget is reached. Return which pixels are resolved."""
        state = self.state
        budget = self.budget
        tolerance = _choose_tolerance(budget, squared_side, len(self.scores))
        expected_round_count = (
            self.axis_count * np.log2(squared_side / RESOLVED_SQUARED_SIDE) / (2 * BISECTION_COUNT)
        )
        max_round_count = MAX_ROUND_COUNT if expected_round_count <= MAX_EXPECTED_ROUND_COUNT else 0
        entries = _build_full_entries(len(boxes.leader), len(self.scores))
        while len(entries.pixel_indices) > 0:
            nodes = self._draw_nodes(boxes)
            weights, extents = self._evaluate_entries(boxes, nodes, entries)
            is_refined = select_refined(entries, weights, state, tolerance, BOX_COST)
            excess_cost = np.sum(state.cost[state.is_active] - budget.chain_cost_per_pixel)
            if excess_cost > budget.chain_fixed_cost or len(self.leaves) == max_round_count:
                is_refined[:] = False
            self._record_leaves(boxes, nodes, entries, weights, is_refined)
            boxes, entries = split_boxes(boxes, entries, is_refined, extents)
        # A pixel's mass estimate may have decreased since an entry was compared with it.
        max_peak_proportion = MAX_PEAK_TOLERANCE_RATIO * budget.tolerance_factor * budget.tolerance
        return (state.largest_peak <= max_peak_proportion * state.final_mass) & ~state.is_active

    def add_vertices(self, roots: QuadratureBoxes) -> None:
        """Add the point masses at the simplex vertices, as a last round."""
        boxes, nodes = _build_vertices(self.prior, roots)
        entries = _build_full_entries(len(boxes.leader), len(self.scores))
        weights, _ = self._evaluate_entries(boxes, nodes, entries)
        self.state.mass[:] = self.state.final_mass + weights.mass.reshape(len(boxes.leader), -1).sum(0)
        self._record_leaves(boxes, nodes, entries, weights, is_refined=np.zeros(len(weights.mass), bool))

    def build_quadrature(self, is_resolved: BoolArray) -> Quadrature:
        """Return the result of all rounds."""
        node_table = NodeTable._make(map(np.concatenate, zip(*self.node_tables, strict=True)))
        if self.sums is not None:
            # The first statistics are the sums of the fractions, which add up to the total weight.
            self.sums /= self.sums[:, : self.axis_count + 1].sum(1, keepdims=True)
        return Quadrature(
            mass=self.state.mass,
            is_resolved=is_resolved,
            sums=self.sums,
            node_table=node_table,
            leaves=self.leaves,
        )


def integrate_pixels(
    rng: np.random.Generator,
    scores: Matrix,
    parameters: FCAParameters,
    budget: QuadratureBudget,
    *,
    with_sums: bool = False,
) -> Quadrature:
    """Return the quadrature of the pixels with `scores` (pixel, component), given `parameters`.

    `with_sums` also accumulates the sums from which the maps are computed.
    """
    integrator = _Integrator(rng, scores, parameters, budget, with_sums)
    roots = _build_root_boxes(parameters)
    squared_sides = integrator.measure_squared_sides(roots)
    roots.slack_factor[:] = np.clip(squared_sides / UNIT_SLACK_SQUARED_SIDE, *SLACK_FACTOR_BOUNDS)
    is_resolved = integrator.refine_boxes(roots, float(np.median(squared_sides)))
    integrator.add_vertices(roots)
    return integrator.build_quadrature(is_resolved)
