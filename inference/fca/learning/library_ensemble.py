"""The first stage of blind and single-spectrum runs: learning a library from the scene.

The bundle of a class consists of the pixels that are near-pure in it. Several short FCA chains identify
them. Each chain has its own initial point and purity threshold, and yields one draw of the library.
"""

from dataclasses import dataclass
from itertools import batched

import numpy as np
from numpy.typing import NDArray

from bayesunmix.core.progress import StartStage
from bayesunmix.core.types import FloatArray, Matrix
from bayesunmix.diagnostics.check_results import NO_PURE_PIXEL_ADVICE
from bayesunmix.inference.config import SamplerConfig
from bayesunmix.inference.endmembers.bundles import (
    MIN_PURE_PIXEL_COUNT,
    EndmemberCandidates,
    select_candidate_pixels,
)
from bayesunmix.inference.endmembers.extraction import DEFAULT_PURITY_THRESHOLD
from bayesunmix.inference.fca.learning.refinement import Library, refine_endmember_bundles
from bayesunmix.inference.fca.learning.unknown_classes import learn_unknown_classes
from bayesunmix.inputs.unmixing_input import UnmixingInput
from bayesunmix.models.fca.blind_priors import build_blind_priors
from bayesunmix.result.fit import DiagnosticWarning

LIBRARY_COUNT = 10  # must be even, because the libraries are perturbed in antithetic pairs
PURITY_THRESHOLD_FACTOR = 1.4  # the chains' thresholds are within this factor of the default
PIXELS_PER_INDEPENDENT_SPECTRUM = 4  # neighbouring pixels are correlated
EFFECTIVE_SAMPLE_SIZE_BOUNDS = 3, 25  # of one bundle, in independent spectra
MAX_SEPARABLE_VARIABILITY = 1.1  # with a higher relative class variability, the classes overlap
MIN_SINGLE_SPECTRUM_EXPONENT = 0.8  # a lower tempering exponent means that one spectrum is not enough
MAX_UNCONFIRMED_COVER = 0.05  # the scene's mean fraction of unconfirmed classes that raises no warning
MIN_PIXELS_PER_UNKNOWN_CLASS = 50

BUNDLE_ADVICE = "Provide a library with several spectra per class."
BLIND_NOTE = (
    "Fractions of a learnt material are relative to its purest pixels in the scene. "
    "If those pixels are mixed too, the intervals are too narrow."
)


@dataclass(frozen=True, kw_only=True)
class LibraryEnsemble:
    """Draws of a library that was learnt from the scene."""

    libraries: list[Library]
    endmembers: FloatArray  # (chain, draw, endmember, band): the libraries' class means, in random order
    pixel_count: int  # that the libraries were learnt from
    notes: list[str]
    relative_class_variability: float  # see `Purity`
    unchanged_classes: list[int]  # those whose single given spectrum was kept
    unknown_class_count: int

    def collect_warnings(
        self, tempering_exponent: float, mean_fractions: NDArray[np.floating]
    ) -> list[DiagnosticWarning]:
        """Return the warnings about the learnt classes, given the scene's `mean_fractions` (class,)."""
        warnings = []
        unconfirmed_cover = mean_fractions[self.unchanged_classes].sum()
        if self.relative_class_variability > MAX_SEPARABLE_VARIABILITY:
            reason = "The distributions of the learnt materials overlap, so the intervals may be too narrow."
            warnings.append(DiagnosticWarning(reason, BUNDLE_ADVICE))
        elif tempering_exponent < MIN_SINGLE_SPECTRUM_EXPONENT and unconfirmed_cover > MAX_UNCONFIRMED_COVER:
            reason = "The materials vary, but some have only one spectrum, which no near-pure pixel confirms."
            warnings.append(DiagnosticWarning(reason, BUNDLE_ADVICE))
        if self.pixel_count < MIN_PIXELS_PER_UNKNOWN_CLASS * self.unknown_class_count:
            reason = (
                f"There are too few pixels ({self.pixel_count}) to test whether the purest ones are pure."
            )
            warnings.append(DiagnosticWarning(reason, NO_PURE_PIXEL_ADVICE))
        return warnings


def _draw_mean_error(rng: np.random.Generator, bundle: Matrix) -> FloatArray:
    """Return a draw (band,) of the error in the mean of `bundle` (spectrum, band).

    The effective sample size is small for any number of pixels, because neighbours are correlated and each
    region has its own mean. The component along the mean is removed: all classes share the illumination.
    """
    mean = bundle.mean(0)
    effective_size = np.clip(len(bundle) / PIXELS_PER_INDEPENDENT_SPECTRUM, *EFFECTIVE_SAMPLE_SIZE_BOUNDS)
    error = rng.standard_normal(len(bundle)) @ (bundle - mean) / np.sqrt(len(bundle) * effective_size)
    return np.asarray(error - error @ mean / (mean @ mean + 1e-300) * mean)


def _perturb_class(rng: np.random.Generator, libraries: list[Library], class_index: int) -> None:
    """Add antithetic draws of the mean's error to one class of `libraries`, except to single spectra."""
    for first_library, second_library in batched(libraries, 2, strict=True):
        error = _draw_mean_error(rng, first_library[class_index])
        for library, offset in (first_library, error), (second_library, -error):
            if len(library[class_index]) > 1:
                library[class_index] = library[class_index] + offset


def _find_single_spectrum_classes(unmixing_input: UnmixingInput) -> list[int]:
    """Return the known classes that have one spectrum, or none if there are too few pixels to adapt them."""
    if len(unmixing_input.pixels) < MIN_PURE_PIXEL_COUNT:
        return []
    return [index for index, bundle in enumerate(unmixing_input.known_spectra) if len(bundle) == 1]


def _describe_unconfirmed_class(name: str, is_known: bool) -> str:
    outcome = "its given spectrum is kept" if is_known else "its spectrum is extrapolated and unreliable"
    return f"Too few pixels are near-pure in {name}, so {outcome}."


def _draw_endmembers(
    rng: np.random.Generator, libraries: list[Library], sampler_config: SamplerConfig
) -> FloatArray:
    """Return the class means as (chain, draw, endmember, band). The libraries are exchangeable."""
    class_means = np.array([[bundle.mean(0) for bundle in library] for library in libraries])
    library_indices = rng.permutation(sampler_config.chains * sampler_config.draws) % len(libraries)
    return class_means[library_indices.reshape(sampler_config.chains, -1)]


def learn_library(
    rng: np.random.Generator,
    unmixing_input: UnmixingInput,
    sampler_config: SamplerConfig,
    adapt: bool,
    start_stage: StartStage,
) -> LibraryEnsemble | None:
    """Learn the unknown classes and, with `adapt`, those that are given by one spectrum.

    A complete library is learnt either entirely or not at all, because learnt classes would absorb the
    mixtures of the others. That requires single spectra of separable classes, each with near-pure pixels.
    Returns None if no class is learnt.
    """
    known_spectra = unmixing_input.known_spectra
    known_count = len(known_spectra)
    class_count = len(unmixing_input.class_names)
    unknown_classes = list(range(known_count, class_count))
    adapted_classes = _find_single_spectrum_classes(unmixing_input) if adapt else []
    is_complete = not unknown_classes
    if is_complete and len(adapted_classes) < class_count:
        return None

    band_count = unmixing_input.pixels.spectra.shape[1]
    known_means = np.reshape([bundle.mean(0) for bundle in known_spectra], (-1, band_count))
    candidate_pixels = select_candidate_pixels(rng, unmixing_input.pixels, known_means[adapted_classes])
    subspace, priors = build_blind_priors(unmixing_input, candidate_pixels.spectra)
    candidates = EndmemberCandidates(candidate_pixels, subspace, known_means, class_count)
    if is_complete and candidates.relative_class_variability > MAX_SEPARABLE_VARIABILITY:
        return None

    threshold_exponents = rng.permutation(np.linspace(-1, 1, LIBRARY_COUNT))
    purity_thresholds = DEFAULT_PURITY_THRESHOLD * PURITY_THRESHOLD_FACTOR**threshold_exponents
    libraries = [list(known_spectra) for _ in range(LIBRARY_COUNT)]
    notes = []
    if unknown_classes:
        learnt_bundles = learn_unknown_classes(
            rng, candidates, priors, purity_thresholds, sampler_config.cores, start_stage
        )
        libraries = [known_spectra + bundles for bundles in learnt_bundles]
        notes.append(BLIND_NOTE)

    refined_classes = list(adapted_classes)
    if candidates.relative_class_variability > 1:
        # Separating overlapping classes requires their own covariances, which the isotropic chains lack.
        refined_classes += unknown_classes
    if refined_classes:
        libraries = refine_endmember_bundles(
            rng,
            unmixing_input,
            candidates,
            libraries,
            refined_classes=refined_classes,
            purity_thresholds=purity_thresholds,
            threads=sampler_config.cores,
            on_progress=start_stage("Refining the endmembers"),
        )

    unchanged_classes = []
    for class_index in adapted_classes + unknown_classes:
        _perturb_class(rng, libraries, class_index)
        if max(len(library[class_index]) for library in libraries) >= MIN_PURE_PIXEL_COUNT:
            continue
        if is_complete:
            return None
        is_known = class_index < known_count
        notes.append(_describe_unconfirmed_class(unmixing_input.class_names[class_index], is_known))
        if is_known:
            unchanged_classes.append(class_index)
    return LibraryEnsemble(
        libraries=libraries,
        endmembers=_draw_endmembers(rng, libraries, sampler_config),
        pixel_count=len(candidate_pixels.spectra),
        notes=notes,
        relative_class_variability=candidates.relative_class_variability,
        unchanged_classes=unchanged_classes,
        unknown_class_count=len(unknown_classes),
    )
