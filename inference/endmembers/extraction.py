"""Endmember extraction: a multi-start search for the vertices of the cone that contains the pixels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesunmix.core.progress import ProgressCallback
from bayesunmix.core.types import BoolArray, IndexArray, Matrix, Vector
from bayesunmix.core.vertices import seed_by_residual_distance
from bayesunmix.diagnostics import match_spectra
from bayesunmix.inference.endmembers.bundles import MAX_RARE_CLASS_PROPORTION
from bayesunmix.inference.endmembers.purity import compute_purity

MIN_VERTEX_SIGNAL_PROPORTION = 0.85  # of a pixel's signal, for it to count towards a vertex
DEFAULT_PURITY_THRESHOLD = 2.2  # see `Purity.select_members`
RANDOM_START_COUNT = 8
SWAPS_PER_UNKNOWN_CLASS = 4
MEAN_SHIFT_ITERATION_COUNTS = 3, 3  # for every start, and then for those that are not abandoned
MAX_VERTEX_SET_COUNT = 8
MIN_DISTINCT_ANGLE_DEGREES = 2.0  # vertex sets with no larger angle between matched vertices are duplicates

# The next three bound the excess of a vertex set's `tail_loss` over the lowest one.
MAX_TAIL_LOSS_EXCESS = 0.25  # a set with a larger excess omits a material
MAX_RARE_TAIL_LOSS_EXCESS = 0.07  # if the best set has a rare class, which a ranking by density would ignore
ABANDONMENT_TAIL_LOSS_EXCESS = 0.5  # a set with a larger excess gets no further mean-shift iterations

# A group of pixels within either limit consists of outliers, and is not a material.
MAX_OUTLIER_PROPORTION = 0.001
MAX_OUTLIER_PIXEL_COUNT = 2


def run_mean_shift(
    scores: Matrix,
    class_means: Matrix,
    known_count: int,
    purity_threshold: float,
    iteration_count: int,
    eligible_mask: BoolArray | None = None,
) -> tuple[Matrix, list[IndexArray]]:
    """Move each of `class_means` after the first `known_count` to the mean of its pure pixels, repeatedly.

    Pure pixels are selected within `eligible_mask` (pixel, class), by default where the class has at least
    `MIN_VERTEX_SIGNAL_PROPORTION` of the signal. Returns the means, and each unknown class's rows.
    """
    class_means = class_means.copy()
    member_rows: list[IndexArray] = []
    for _ in range(iteration_count):
        purity = compute_purity(scores, class_means)
        if eligible_mask is None:
            is_eligible = purity.signal_proportions >= MIN_VERTEX_SIGNAL_PROPORTION
        else:
            is_eligible = eligible_mask
        member_rows = [
            purity.select_members(class_index, is_eligible[:, class_index], purity_threshold)
            for class_index in range(known_count, len(class_means))
        ]
        class_means[known_count:] = [scores[rows].mean(0) for rows in member_rows]
    return class_means, member_rows


@dataclass(frozen=True, kw_only=True)
class VertexSet:
    """Candidate class means, with the losses of their non-negative fit to the pixels."""

    class_means: Matrix  # (class, component)
    mean_loss: float  # the mean log residual
    tail_loss: float  # the log of the residuals' fourth-power mean, which responds to a rare material
    loss_contributions: Vector  # (pixel,): the proportions of that fourth-power mean
    is_rare: BoolArray  # (class,): whether the class dominates few pixels


@dataclass(frozen=True)
class WeightedPixels:
    """A weighted sample of a scene's pixels."""

    scores: Matrix  # (pixel, component)
    pixel_counts: Vector  # (pixel,): the number of scene pixels that each row represents
    relative_class_variability: float  # see `Purity`

    @cached_property
    def brightness_normalization_weights(self) -> Vector:
        """Residual weights (pixel,). Absolute residuals underweight dark pixels; relative ones overweight."""
        norms = np.linalg.norm(self.scores, axis=1)
        return np.asarray(1 / (norms + np.median(norms) + 1e-300))

    def evaluate_vertices(self, class_means: Matrix, known_count: int) -> VertexSet:
        """Return the losses of `class_means`, with the residuals of outliers clipped."""
        purity = compute_purity(self.scores, class_means)
        proportions = self.pixel_counts / self.pixel_counts.sum()
        # With more variable classes, more pixels are needed to distinguish a material from outliers.
        outlier_proportion = max(
            MAX_OUTLIER_PROPORTION * min(self.relative_class_variability**4, 3),
            MAX_OUTLIER_PIXEL_COUNT / self.pixel_counts.sum(),
        )
        residuals = purity.fit_residual * self.brightness_normalization_weights
        descending_rows = np.argsort(-residuals)
        first_inlier_rank = np.argmax(np.cumsum(proportions[descending_rows]) > outlier_proportion)
        clipped_residuals = np.minimum(residuals, residuals[descending_rows[first_inlier_rank]]) + 1e-6

        tail_terms = proportions * clipped_residuals**4
        tail_loss = np.log(tail_terms.sum()) / 4
        if self.relative_class_variability > 1:
            is_at_vertex = purity.signal_proportions[:, known_count:] >= MIN_VERTEX_SIGNAL_PROPORTION
            if np.min(proportions @ is_at_vertex) <= outlier_proportion:
                tail_loss += 1  # penalises a vertex that only outliers support
        dominant_classes = purity.signal_proportions.argmax(1)
        class_proportions = np.bincount(dominant_classes, proportions, len(class_means))
        return VertexSet(
            class_means=class_means,
            mean_loss=float(proportions @ np.log(clipped_residuals)),
            tail_loss=float(tail_loss),
            loss_contributions=tail_terms / tail_terms.sum(),
            is_rare=class_proportions < MAX_RARE_CLASS_PROPORTION,
        )


def _select_distinct_sets(
    vertex_sets: list[VertexSet], known_count: int, relative_variability: float
) -> list[Matrix]:
    """Return the class means of the best distinct `vertex_sets` that omit no material, best first."""
    best_set = min(vertex_sets, key=lambda vertices: vertices.tail_loss)
    max_excess = MAX_TAIL_LOSS_EXCESS
    if best_set.is_rare[known_count:].any():
        max_excess = min(MAX_RARE_TAIL_LOSS_EXCESS * relative_variability**4, max_excess)
    min_angle = MIN_DISTINCT_ANGLE_DEGREES * relative_variability**2

    def compute_combined_loss(vertices: VertexSet) -> float:
        return vertices.mean_loss + vertices.tail_loss / 2 / relative_variability**3

    selected_means: list[Matrix] = []
    for vertices in sorted(vertex_sets, key=compute_combined_loss):
        is_distinct = all(
            match_spectra(vertices.class_means[known_count:], other_means[known_count:])[1].max() > min_angle
            for other_means in selected_means
        )
        if is_distinct and vertices.tail_loss <= best_set.tail_loss + max_excess:
            selected_means.append(vertices.class_means)
    return selected_means[:MAX_VERTEX_SET_COUNT]


def _propose_swap(
    rng: np.random.Generator, scores: Matrix, vertex_sets: list[VertexSet], known_count: int, start_index: int
) -> Matrix:
    """Return the means of a best set, with one unknown class removed or replaced by a poorly fitted pixel.

    Successive values of `start_index` alternate between those two proposals, and cycle through the classes.
    """
    unknown_count = len(vertex_sets[0].class_means) - known_count
    removed_class = known_count + start_index // 2 % unknown_count
    if start_index % 2 == 0:
        best_set = min(vertex_sets, key=lambda vertices: vertices.mean_loss + vertices.tail_loss / 2)
        return np.delete(best_set.class_means, removed_class, axis=0)
    best_set = min(vertex_sets, key=lambda vertices: vertices.tail_loss)
    # The contributions come from clipped residuals, so a distant outlier is unlikely to be drawn.
    replacement = rng.choice(scores, p=best_set.loss_contributions)
    return np.vstack([np.delete(best_set.class_means, removed_class, axis=0), replacement])


def extract_endmembers(
    rng: np.random.Generator,
    pixels: WeightedPixels,
    known_scores: Matrix,
    class_count: int,
    on_progress: ProgressCallback,
) -> list[Matrix]:
    """Return distinct sets of class means (class, component) that omit no material, best first.

    Each set starts with `known_scores`. Random starts are followed by starts that swap one vertex of the
    best set so far. Every start is refined by mean shift.
    """
    known_count = len(known_scores)
    normalized_scores = pixels.scores * pixels.brightness_normalization_weights[:, None]
    start_count = RANDOM_START_COUNT + SWAPS_PER_UNKNOWN_CLASS * (class_count - known_count)
    vertex_sets: list[VertexSet] = []
    for start_index in range(start_count):
        if start_index < RANDOM_START_COUNT:
            retained_means = known_scores
        else:
            retained_means = _propose_swap(rng, pixels.scores, vertex_sets, known_count, start_index)
        class_means = seed_by_residual_distance(rng, normalized_scores, retained_means, class_count)
        for iteration_count in MEAN_SHIFT_ITERATION_COUNTS:
            class_means, _ = run_mean_shift(
                pixels.scores, class_means, known_count, DEFAULT_PURITY_THRESHOLD, iteration_count
            )
            vertices = pixels.evaluate_vertices(class_means, known_count)
            if any(
                vertices.tail_loss > other.tail_loss + ABANDONMENT_TAIL_LOSS_EXCESS for other in vertex_sets
            ):
                break
        vertex_sets.append(vertices)
        on_progress(1 / start_count)
    return _select_distinct_sets(vertex_sets, known_count, pixels.relative_class_variability)
