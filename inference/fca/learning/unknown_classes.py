"""Bundles of the classes that have no library spectra, from extracted vertices and short FCA chains."""

from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np

from bayesunmix.core.progress import StartStage
from bayesunmix.core.types import Matrix, Point, Vector
from bayesunmix.diagnostics import match_spectra
from bayesunmix.inference.endmembers.bundles import (
    MIN_PURE_PIXEL_COUNT,
    EndmemberCandidates,
    find_near_pure_pixels,
)
from bayesunmix.inference.endmembers.extraction import (
    MIN_VERTEX_SIGNAL_PROPORTION,
    WeightedPixels,
    extract_endmembers,
    run_mean_shift,
)
from bayesunmix.inference.endmembers.purity import compute_purity
from bayesunmix.inference.fca.gibbs.initialization import get_initial_point, run_warmup
from bayesunmix.inference.fca.gibbs.step import FractionalGibbs
from bayesunmix.inference.fca.marginal_likelihood import estimate_mean_log_density
from bayesunmix.inference.fca.parameters import FCAParameters
from bayesunmix.models.fca.blind_priors import FIXED_MEAN_RELATIVE_SD
from bayesunmix.models.fca.model import FCAPriors, build_fca_model

EXTRACTION_PIXEL_COUNT = 1500  # random pixels in the vertex search, in addition to the targeted ones
RANKING_PIXEL_COUNT = 512
SWEEP_COUNT = 30  # per chain
MEAN_SHIFT_ITERATION_COUNT = 4
# In nats per pixel. Vertex sets within it rank equally, because the isotropic classes are misspecified.
LOG_DENSITY_TIE_TOLERANCE = 0.3
EXTRAPOLATION_CHAIN_COUNT = 2
EXTRAPOLATION_SWEEP_COUNT = 250
MAX_EXTRAPOLATED_RESIDUAL_RATIO = 0.95  # to the vertices' residual, for extrapolated means to be used


def _compute_log_cone_volume(class_means: Matrix) -> float:
    """Return the log volume spanned by the unit vectors along `class_means` (class, component)."""
    directions = class_means / (np.linalg.norm(class_means, axis=1, keepdims=True) + 1e-300)
    return float(np.log(np.linalg.svd(directions, compute_uv=False) + 1e-6).sum())


@dataclass(frozen=True)
class _VertexRefiner:
    """Short FCA chains with free, isotropic classes, which start from sets of vertices."""

    rng: np.random.Generator
    candidates: EndmemberCandidates
    priors: FCAPriors
    weighted_pixels: WeightedPixels

    @property
    def known_count(self) -> int:
        return len(self.candidates.known_means)

    def _build_initial_values(self, vertices: Matrix) -> Point:
        """Return initial means and their priors. The means of known and of rare classes are fixed.

        A free mean of a rare class would gain more likelihood by moving to split a common class.
        """
        norms = np.linalg.norm(vertices, axis=1) + 1e-3
        root_component_count = np.sqrt(vertices.shape[1])
        is_fixed = self.weighted_pixels.evaluate_vertices(vertices, self.known_count).is_rare
        is_fixed[: self.known_count] = True
        free_mean_sd = 3 * root_component_count * norms.max()
        return {
            "class_mean": vertices,
            "library_mean": np.where(is_fixed[:, None], vertices, self.priors.class_moments.mean),
            "mean_sd": np.where(is_fixed, FIXED_MEAN_RELATIVE_SD * norms, free_mean_sd),
            "variability": 0.03 * norms / root_component_count + 1e-3,
        }

    def run_chains(
        self, scores: Matrix, vertex_sets: list[Matrix], *, sweep_count: int = SWEEP_COUNT, threads: int = 1
    ) -> list[Point]:
        """Run one chain from each of `vertex_sets`, and return its last point with the model's data."""
        model = build_fca_model(scores, self.priors)
        step = FractionalGibbs(model.free_RVs, model=model, threads=threads)
        final_values = []
        for vertices in vertex_sets:
            initial_point = get_initial_point(model) | self._build_initial_values(vertices)
            final_values.append(step.data | run_warmup(self.rng, step, initial_point, sweep_count))
        return final_values

    def select_best_sets(self, vertex_sets: list[Matrix]) -> list[Matrix]:
        """Return the `vertex_sets` that tie for the highest marginal density, best first."""
        if len(vertex_sets) == 1:
            return vertex_sets
        scores = self.candidates.scores[-RANKING_PIXEL_COUNT:]
        log_densities = [
            estimate_mean_log_density(self.rng, scores, FCAParameters.from_values(values))
            for values in self.run_chains(scores, vertex_sets)
        ]
        # A narrow cone has a higher density regardless of its materials. The volume term offsets that.
        log_volumes = [_compute_log_cone_volume(vertices) for vertices in vertex_sets]
        variability_factor = self.candidates.relative_class_variability**3
        objectives = np.array(log_densities) + np.array(log_volumes) / variability_factor
        min_objective = objectives.max() - LOG_DENSITY_TIE_TOLERANCE * variability_factor
        return [vertex_sets[index] for index in np.argsort(-objectives) if objectives[index] >= min_objective]

    def draw_bundles(self, vertices: Matrix, final_values: Point, purity_threshold: float) -> list[Matrix]:
        """Return a bundle for each unknown class, from the near-pure pixels at the end of a chain."""
        scores = self.candidates.scores
        class_means = final_values["class_mean"]
        is_near_pure = find_near_pure_pixels(final_values["abundances"], class_means)
        is_eligible = is_near_pure | compute_purity(scores, class_means).find_dominated_pixels(
            purity_threshold
        )
        # A class with too few such pixels uses those at its initial vertex instead.
        has_too_few = is_eligible.sum(0) < MIN_PURE_PIXEL_COUNT
        signal_proportions = compute_purity(scores, vertices).signal_proportions
        is_eligible[:, has_too_few] = signal_proportions[:, has_too_few] >= MIN_VERTEX_SIGNAL_PROPORTION
        _, member_rows = run_mean_shift(
            scores, vertices, self.known_count, purity_threshold, MEAN_SHIFT_ITERATION_COUNT, is_eligible
        )
        return [self.candidates.draw_bundle(self.rng, rows) for rows in member_rows]

    def extrapolate_spectra(self, vertices: Matrix) -> list[list[Matrix]] | None:
        """Return each long chain's single spectra of the unknown classes, or None if they fit no better.

        Without pure pixels, the classes may lie outside the data's hull, which only free means can reach.
        """
        scores = self.candidates.scores
        final_values = self.run_chains(
            scores[-RANKING_PIXEL_COUNT:],
            [vertices] * EXTRAPOLATION_CHAIN_COUNT,
            sweep_count=EXTRAPOLATION_SWEEP_COUNT,
        )
        extrapolated_residual = compute_purity(scores, final_values[0]["class_mean"]).fit_residual.mean()
        vertex_residual = compute_purity(scores, vertices).fit_residual.mean()
        if extrapolated_residual >= MAX_EXTRAPOLATED_RESIDUAL_RATIO * vertex_residual:
            return None
        return [
            list(self.candidates.subspace.reconstruct_spectra(values["class_mean"][self.known_count :, None]))
            for values in final_values
        ]


def _align_unknown_classes(vertex_sets: list[Matrix], known_count: int) -> None:
    """Permute the unknown classes of each of `vertex_sets` in place, to match those of the first."""
    reference = vertex_sets[0][known_count:]
    for vertices in vertex_sets[1:]:
        class_order, _ = match_spectra(vertices[known_count:], reference)
        vertices[known_count:] = vertices[known_count:][class_order]


def learn_unknown_classes(
    rng: np.random.Generator,
    candidates: EndmemberCandidates,
    priors: FCAPriors,
    purity_thresholds: Vector,
    threads: int,
    start_stage: StartStage,
) -> list[list[Matrix]]:
    """Return one draw of the unknown classes' bundles (spectrum, band) for each of `purity_thresholds`.

    The draw from the best vertex set is last, because some callers use only the last library.
    """
    library_count = len(purity_thresholds)
    on_progress = start_stage("Extracting the endmembers")
    scores, pixel_counts = candidates.get_weighted_scores(EXTRACTION_PIXEL_COUNT)
    weighted_pixels = WeightedPixels(scores, pixel_counts, candidates.relative_class_variability)
    vertex_sets = extract_endmembers(
        rng, weighted_pixels, candidates.known_scores, candidates.class_count, on_progress
    )

    on_progress = start_stage("Learning the endmembers")
    refiner = _VertexRefiner(rng, candidates, priors, weighted_pixels)
    vertex_sets = refiner.select_best_sets(vertex_sets)
    on_progress(0.3)
    _align_unknown_classes(vertex_sets, refiner.known_count)
    chain_vertices = [
        vertex_sets[index * len(vertex_sets) // library_count] for index in range(library_count)
    ]
    final_values = refiner.run_chains(candidates.scores, chain_vertices, threads=threads)
    libraries = [
        refiner.draw_bundles(vertices, values, purity_threshold)
        for vertices, values, purity_threshold in zip(
            chain_vertices, final_values, purity_thresholds, strict=True
        )
    ]
    if np.median([len(bundle) for bundle in libraries[0]]) < MIN_PURE_PIXEL_COUNT:
        extrapolated_libraries = refiner.extrapolate_spectra(vertex_sets[0])
        if extrapolated_libraries is not None:
            libraries = list(islice(cycle(extrapolated_libraries), library_count))
    on_progress(0.7)
    return libraries[::-1]
