"""Iterative refinement of libraries: FCA under the current bundles selects the pixels of the next ones.

A class that is given by one spectrum therefore moves only to pixels that it already explains.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayesunmix.core.progress import ProgressCallback
from bayesunmix.core.types import BoolArray, FloatArray, Matrix, Vector
from bayesunmix.inference.endmembers.bundles import (
    MAX_RARE_CLASS_PROPORTION,
    MIN_NEAR_PURE_PROPORTION,
    MIN_PURE_PIXEL_COUNT,
    EndmemberCandidates,
    find_near_pure_pixels,
)
from bayesunmix.inference.endmembers.extraction import DEFAULT_PURITY_THRESHOLD
from bayesunmix.inference.endmembers.purity import MIN_SIGNAL_PROPORTION, compute_purity
from bayesunmix.inference.fca.gibbs.initialization import (
    estimate_initial_fractions,
    get_initial_point,
    run_warmup,
)
from bayesunmix.inference.fca.gibbs.step import FractionalGibbs
from bayesunmix.inference.runners import advance_chain
from bayesunmix.inputs.unmixing_input import UnmixingInput
from bayesunmix.models.fca.defaults import build_library_priors
from bayesunmix.models.fca.model import build_fca_model

type Library = list[Matrix]  # the bundle (spectrum, band) of each class

ROUND_COUNT = 2
SCALE_PIXEL_COUNT = 512  # pixels in the run that estimates the scales
SCALE_SWEEP_COUNT = 60
FRACTION_WARMUP_COUNT = 8  # sweeps, given those scales
CORE_ITERATION_COUNT = 3

RELAXED_THRESHOLD_FACTOR = 2.0  # on the purity threshold, where the model's fractions also select the pixels
MAX_DISTANCE_GAP_RATIO = 2.0  # of successive distances from a class; pixels beyond it are another material
MAX_SPAN_RESIDUAL_RATIO = 2.5  # to the lower quartile of a class's distances from the given spectra's span
MIN_SEPARABLE_CLASS_FRACTION = 0.97  # for common, separable classes, which a lower limit would draw together
# At this squared error relative to its class's variance, a given spectrum has half the weight in the mean.
HALF_WEIGHT_SQUARED_ERROR = 0.3

# A given class is unconfirmed if it is below both of the next two proportions.
MIN_CONFIDENT_PROPORTION = 0.02  # of its near-pure pixels, that are so with `CONFIDENT_PROBABILITY`
MIN_NEAR_PURE_ELIGIBLE_PROPORTION = 1 / 3  # of its eligible pixels, that are near-pure
CONFIDENT_PROBABILITY = 0.9
UNCONFIRMED_CLASS_PREVALENCE = 0.05


def _find_eligible_pixels(scores: Matrix, class_means: Matrix, purity_threshold: float) -> BoolArray:
    """Return a mask (pixel, class) of the pixels whose spectral shape is compatible with being pure.

    Pixels beyond the first large gap in the sorted distances from a class mean are excluded.
    """
    purity = compute_purity(scores, class_means)
    variability = purity.relative_class_variability
    relaxed_threshold = RELAXED_THRESHOLD_FACTOR * purity_threshold * variability**2
    is_dominant = purity.signal_proportions >= MIN_SIGNAL_PROPORTION / variability
    is_eligible = np.zeros_like(is_dominant)
    for class_index, class_mean in enumerate(class_means):
        rows = purity.select_members(class_index, is_dominant[:, class_index], relaxed_threshold)
        distances = np.linalg.norm(scores[rows] - class_mean, axis=1)
        sorted_distances = np.sort(distances)[MIN_PURE_PIXEL_COUNT - 1 :]
        max_next_distances = MAX_DISTANCE_GAP_RATIO * sorted_distances[:-1] + 0.1 * np.linalg.norm(class_mean)
        precedes_gap = sorted_distances[1:] > max_next_distances
        max_distance = sorted_distances[:-1][precedes_gap].min(initial=np.inf)
        is_eligible[rows[distances <= max_distance], class_index] = True
    return is_eligible


def _find_core_members(
    member_scores: Matrix, class_means: Matrix, class_index: int, purity_threshold: float
) -> BoolArray:
    """Return a mask of the purest members of a rare class, most of whose pixels are mixed edge pixels."""
    class_means = class_means.copy()
    is_core = np.ones(len(member_scores), bool)
    for _ in range(CORE_ITERATION_COUNT):
        class_means[class_index] = member_scores[is_core].mean(0)
        purity = compute_purity(member_scores, class_means)
        distances = purity.admixture_distance[:, class_index]
        min_limit = np.sort(distances)[MIN_PURE_PIXEL_COUNT - 1]
        is_core = distances <= max(purity_threshold * np.median(purity.span_residual), min_limit)
    return is_core


def _estimate_spectrum_error(member_scores: Matrix, given_means: Matrix) -> float:
    """Return the squared error of a class's given spectrum, relative to the variance of `member_scores`.

    Only the directions outside the span of `given_means` are used, because mixing does not affect them.
    """
    span_basis, _ = np.linalg.qr(given_means.T)
    component_count, span_dimension = span_basis.shape
    if span_dimension == component_count:
        return HALF_WEIGHT_SQUARED_ERROR
    residuals = member_scores - member_scores @ span_basis @ span_basis.T
    squared_error = np.sum(residuals.mean(0) ** 2) / (residuals.var(0, ddof=1).sum() + 1e-8)
    sampling_bias = 1 / len(residuals)
    return float(max(squared_error - sampling_bias, 0))


class _InitialSelection(NamedTuple):
    """The libraries for the first round, and the restrictions that the given spectra impose on all rounds."""

    libraries: list[Library]
    unconfirmed_counts: Vector  # (class,): 1 plus the near-pure pixel count if unconfirmed, and otherwise 0
    is_near_span: BoolArray  # (pixel, class): whether the pixel is close enough to the given spectra's span


@dataclass(frozen=True, kw_only=True)
class _BundleRefiner:
    """The inputs that all rounds of the refinement share."""

    rng: np.random.Generator
    unmixing_input: UnmixingInput
    candidates: EndmemberCandidates
    original_libraries: list[Library]
    refined_classes: list[int]
    purity_thresholds: Vector  # (library,)
    threads: int

    def _project_class_means(self, library: Library) -> Matrix:
        return self.candidates.subspace.project_spectra(np.array([bundle.mean(0) for bundle in library]))

    def _sample_fractions(
        self, libraries: list[Library], draw_count: int, fixed_prevalence: Vector | None = None
    ) -> Iterator[FloatArray]:
        """Yield the candidates' fractions (draw, pixel, class) under each of `libraries`.

        The scales, and the prevalence unless it is fixed, come from one run on a subset of the pixels.
        """
        subspace, priors = build_library_priors(self.unmixing_input, libraries)
        if fixed_prevalence is not None:
            priors = replace(priors, prevalence_bounds=(fixed_prevalence, fixed_prevalence))
        scores = subspace.project_spectra(self.candidates.pixels.spectra)
        scale_model = build_fca_model(scores[-SCALE_PIXEL_COUNT:], priors)
        sampled_variables = [variable for variable in scale_model.free_RVs if variable.name != "library"]
        scale_step = FractionalGibbs(sampled_variables, model=scale_model)
        global_point = run_warmup(
            self.rng,
            scale_step,
            get_initial_point(scale_model),
            SCALE_SWEEP_COUNT,
            use_independence_moves=False,
        )

        model = build_fca_model(scores, priors)
        for library_index in range(len(libraries)):
            step = FractionalGibbs([model["abundances"]], model=model, threads=self.threads)
            point = dict(global_point)
            if "library" in point:
                point["library"] = np.asarray(library_index)
            point["abundances"] = estimate_initial_fractions(step.data | point, self.rng)
            point = run_warmup(self.rng, step, point, FRACTION_WARMUP_COUNT, use_independence_moves=False)
            draws = []
            for _ in range(draw_count):
                point = advance_chain([step], point, 1)
                draws.append(point["abundances"])
            yield np.array(draws)

    def select_initial_pixels(self) -> _InitialSelection:
        """Replace the given single spectra with bundles of the pixels that they explain.

        No minimum fraction applies yet, because a dark class could be confused with the error of a
        spectrum that is too bright. A class that is absent from the scene attracts outliers only, and
        loses them once the other classes have their own variability.
        """
        scores = self.candidates.scores
        library = self.original_libraries[-1]
        class_means = self._project_class_means(library)
        purity = compute_purity(scores, class_means)
        is_eligible = _find_eligible_pixels(scores, class_means, DEFAULT_PURITY_THRESHOLD)
        (fraction_draws,) = self._sample_fractions([library], 2 * len(self.original_libraries))
        is_near_pure = is_eligible & np.array(
            [find_near_pure_pixels(fractions, class_means, min_fraction=0) for fractions in fraction_draws]
        )

        near_pure_counts = is_near_pure.sum(1).mean(0)
        confident_counts = np.sum(is_near_pure.mean(0) >= CONFIDENT_PROBABILITY, axis=0)
        has_few_confident = confident_counts < MIN_CONFIDENT_PROPORTION * near_pure_counts + 1e-9
        has_few_near_pure = near_pure_counts < MIN_NEAR_PURE_ELIGIBLE_PROPORTION * is_eligible.sum(0)
        is_unconfirmed = has_few_confident & has_few_near_pure

        # This limit uses the given spectra. With its updated mean, a class could drift to another material.
        residual_quartiles = [
            np.quantile(purity.span_residual[mask], 0.25) if mask.any() else 0
            for mask in is_near_pure.any(0).T
        ]
        max_ratio = MAX_SPAN_RESIDUAL_RATIO * self.candidates.relative_class_variability**3
        is_near_span = purity.span_residual[:, None] <= max_ratio * np.array(residual_quartiles)

        is_dominated = np.array([purity.find_dominated_pixels(value) for value in self.purity_thresholds])
        is_selected = is_near_pure[::2] | (is_eligible & is_dominated)  # every second draw, one per library
        return _InitialSelection(
            libraries=self._draw_libraries(is_selected & is_near_span & ~is_unconfirmed),
            unconfirmed_counts=np.where(is_unconfirmed, near_pure_counts + 1, 0.0),
            is_near_span=is_near_span,
        )

    def _choose_min_fractions(self, library: Library) -> Vector:
        """Return the fraction (class,) that a near-pure pixel must have of each class."""
        bundle_sizes = np.array([len(bundle) for bundle in library])
        is_common = bundle_sizes >= MAX_RARE_CLASS_PROPORTION * len(self.candidates.scores)
        min_fractions = np.full(len(library), MIN_NEAR_PURE_PROPORTION)
        if is_common.sum() > 1 and self.candidates.relative_class_variability == 1:
            min_fractions[is_common] = MIN_SEPARABLE_CLASS_FRACTION
        return min_fractions

    def run_round(
        self, libraries: list[Library], selection: _InitialSelection, on_progress: ProgressCallback
    ) -> list[Library]:
        """Return new libraries from the pixels that are near-pure under `libraries`."""
        fixed_prevalence = None
        if self.candidates.relative_class_variability > 1:
            # With overlapping classes, a fall in prevalence would lose pixels and lower it further, to 0.
            fixed_prevalence = np.where(selection.unconfirmed_counts > 0, UNCONFIRMED_CLASS_PREVALENCE, 0.5)
        fraction_draws = self._sample_fractions(libraries, 1, fixed_prevalence)
        masks = []
        for library, threshold, draws in zip(libraries, self.purity_thresholds, fraction_draws, strict=True):
            class_means = self._project_class_means(library)
            is_near_pure = find_near_pure_pixels(draws[0], class_means, self._choose_min_fractions(library))
            is_eligible = _find_eligible_pixels(self.candidates.scores, class_means, threshold)
            masks.append(is_near_pure & is_eligible & selection.is_near_span)
            on_progress(1 / len(libraries) / ROUND_COUNT)
        is_selected = np.array(masks)
        min_counts = np.maximum(selection.unconfirmed_counts / 4, MIN_PURE_PIXEL_COUNT)
        is_in_scene = is_selected.sum(1).mean(0) >= min_counts
        return self._draw_libraries(is_selected & is_in_scene)

    def _draw_libraries(self, is_selected: BoolArray) -> list[Library]:
        """Return libraries from `is_selected` (library, pixel, class), pooled where pixels are too few."""
        is_selected_by_any = is_selected.any(0)
        libraries = []
        for original_library, mask, threshold in zip(
            self.original_libraries, is_selected, self.purity_thresholds, strict=True
        ):
            member_mask = np.where(mask.sum(0) >= MIN_PURE_PIXEL_COUNT, mask, is_selected_by_any)
            libraries.append(self._draw_library(original_library, member_mask, threshold))
        return libraries

    def _draw_library(self, original_library: Library, member_mask: BoolArray, threshold: float) -> Library:
        """Return `original_library` with new bundles for the classes with enough pixels in `member_mask`."""
        scores, pixel_counts = self.candidates.get_weighted_scores(len(self.candidates.scores))
        class_means = self._project_class_means(original_library)
        threshold_factor = (threshold / DEFAULT_PURITY_THRESHOLD) ** 3
        library = list(original_library)
        spectrum_errors = {}
        for class_index in self.refined_classes:
            rows = np.flatnonzero(member_mask[:, class_index])
            if len(rows) < MIN_PURE_PIXEL_COUNT:
                continue
            if pixel_counts[rows].sum() < MAX_RARE_CLASS_PROPORTION * pixel_counts.sum():
                core_threshold = DEFAULT_PURITY_THRESHOLD * threshold_factor
                rows = rows[_find_core_members(scores[rows], class_means, class_index, core_threshold)]
            library[class_index] = self.candidates.draw_bundle(self.rng, rows)
            if class_index < len(self.candidates.known_means):
                spectrum_errors[class_index] = _estimate_spectrum_error(scores[rows], class_means)

        # Shrink each mean towards its given spectrum. Spectra from one source have similar errors, so each
        # error is pooled with their median. A chain with a higher purity threshold shrinks less.
        for class_index, spectrum_error in spectrum_errors.items():
            pooled_error = (spectrum_error + np.median(list(spectrum_errors.values()))) / 2
            error_ratio = pooled_error / HALF_WEIGHT_SQUARED_ERROR * threshold_factor
            mean_offset = library[class_index].mean(0) - self.candidates.known_means[class_index]
            library[class_index] -= mean_offset / (1 + error_ratio**3)
        return library


def refine_endmember_bundles(
    rng: np.random.Generator,
    unmixing_input: UnmixingInput,
    candidates: EndmemberCandidates,
    libraries: list[Library],
    *,
    refined_classes: list[int],
    purity_thresholds: Vector,
    threads: int,
    on_progress: ProgressCallback,
) -> list[Library]:
    """Return `libraries` with new bundles for `refined_classes`, each under one of `purity_thresholds`.

    A class with too few near-pure pixels in the scene keeps its spectra.
    """
    refiner = _BundleRefiner(
        rng=rng,
        unmixing_input=unmixing_input,
        candidates=candidates,
        original_libraries=libraries,
        refined_classes=refined_classes,
        purity_thresholds=purity_thresholds,
        threads=threads,
    )
    if min(refined_classes) < len(candidates.known_means):
        selection = refiner.select_initial_pixels()
    else:
        selection = _InitialSelection(
            libraries=libraries,
            unconfirmed_counts=np.zeros(candidates.class_count),
            is_near_span=np.ones((len(candidates.scores), candidates.class_count), bool),
        )
    libraries = selection.libraries
    for _ in range(ROUND_COUNT):
        libraries = refiner.run_round(libraries, selection, on_progress)
    return libraries
