"""The candidate pixels for a learnt library, and the resampling of near-pure pixels into bundles.

A bundle is the set of spectra that represents one class.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesunmix.core.subsampling import select_farthest_points
from bayesunmix.core.subspace import Subspace
from bayesunmix.core.types import BoolArray, IndexArray, Matrix, Vector
from bayesunmix.inference.endmembers.purity import compute_purity
from bayesunmix.inputs.pixels import Pixels

RANDOM_PIXEL_COUNT = 3000
EXTREME_PIXEL_COUNT = 200  # selected by farthest-point sampling, to include rare materials
NEAREST_PIXEL_COUNT = 30  # selected for each target spectrum
MAX_SCANNED_VALUES = 2**24  # pixels times bands, in the search for extreme and nearest pixels
MIN_UNIFORM_BUNDLE_SIZE = 20  # a smaller bundle keeps its targeted pixels, although they are atypical
MAX_RARE_CLASS_PROPORTION = 0.02  # a class that dominates a smaller proportion of the pixels is rare
MIN_NEAR_PURE_PROPORTION = 0.8  # of a pixel's signal, and by default of its area
MIN_PURE_PIXEL_COUNT = 5  # fewer near-pure pixels do not determine a class


def find_near_pure_pixels(
    fractions: Matrix, class_means: Matrix, min_fraction: float | Vector = MIN_NEAR_PURE_PROPORTION
) -> BoolArray:
    """Return a mask (pixel, class) of where a class dominates the signal and has at least `min_fraction`.

    The signal is the fraction times the norm of the class mean. That criterion excludes pixels of a dark
    class, such as water, that contain a small fraction of a bright one.
    """
    signal = fractions * np.linalg.norm(class_means, axis=1)
    dominates_signal = signal >= MIN_NEAR_PURE_PROPORTION * signal.sum(1, keepdims=True)
    return np.asarray(dominates_signal & (fractions >= min_fraction))


@dataclass(frozen=True)
class CandidatePixels:
    """Targeted pixels, which may represent rare materials, followed by a uniform random sample."""

    spectra: Matrix  # (pixel, band)
    targeted_count: int
    scanned_count: int  # the number of pixels that the targeted ones were selected from


def select_candidate_pixels(
    rng: np.random.Generator, pixels: Pixels, target_spectra: Matrix
) -> CandidatePixels:
    """Select extreme pixels, those nearest to each of `target_spectra` (class, band), and random ones."""
    max_scanned_count = max(MAX_SCANNED_VALUES // pixels.spectra.shape[1], RANDOM_PIXEL_COUNT)
    spectra = pixels.spectra
    if not pixels.uniform_count and len(pixels) > max_scanned_count:
        spectra = spectra[pixels.sample_rows(max_scanned_count)]

    targeted_rows = select_farthest_points(spectra, min(EXTREME_PIXEL_COUNT, len(spectra) // 4))
    squared_norms = np.einsum("pb,pb->p", spectra, spectra)
    for target in target_spectra:
        # These are the squared distances, less the squared norm of `target`.
        distances = squared_norms - 2 * spectra @ target.astype(spectra.dtype)
        nearest_rows = np.argsort(distances, kind="stable")[:NEAREST_PIXEL_COUNT]
        targeted_rows = np.union1d(targeted_rows, nearest_rows)

    uniform_rows = np.arange(pixels.uniform_count or len(spectra))
    random_rows = rng.permutation(np.setdiff1d(uniform_rows, targeted_rows))[:RANDOM_PIXEL_COUNT]
    return CandidatePixels(
        spectra=spectra[np.r_[targeted_rows, random_rows]].astype(float),
        targeted_count=len(targeted_rows),
        scanned_count=len(spectra),
    )


@dataclass(frozen=True)
class EndmemberCandidates:
    """Candidate pixels, with the subspace and the known classes of the scene."""

    pixels: CandidatePixels
    subspace: Subspace
    known_means: Matrix  # (known class, band)
    class_count: int  # known and unknown

    @cached_property
    def scores(self) -> Matrix:
        """The scores (pixel, component) of the candidate pixels."""
        return self.subspace.project_spectra(self.pixels.spectra)

    @cached_property
    def known_scores(self) -> Matrix:
        """The scores (known class, component) of `known_means`."""
        return np.asarray(self.known_means @ self.subspace.basis / self.subspace.scale)

    @cached_property
    def relative_class_variability(self) -> float:
        """`Purity.relative_class_variability`, with the leading components in place of the class means."""
        leading_axes = np.eye(self.scores.shape[1])[: self.class_count]
        return compute_purity(self.scores, leading_axes).relative_class_variability

    def get_weighted_scores(self, max_random_count: int) -> tuple[Matrix, Vector]:
        """Return the scores of the targeted and up to `max_random_count` random pixels, and their weights.

        A weight is the number of scanned pixels that a candidate represents.
        """
        targeted_count = self.pixels.targeted_count
        scores = self.scores[: targeted_count + max_random_count]
        random_weight = (self.pixels.scanned_count - targeted_count) / max(len(scores) - targeted_count, 1)
        return scores, np.where(np.arange(len(scores)) < targeted_count, 1.0, random_weight)

    def draw_bundle(self, rng: np.random.Generator, rows: IndexArray) -> Matrix:
        """Return the spectra of `rows`, recentred on a Bayesian bootstrap draw of their mean.

        Targeted pixels are thinned to the sampling rate of the random ones, if enough pixels remain.
        """
        targeted_count = self.pixels.targeted_count
        random_count = len(self.pixels.spectra) - targeted_count
        sampling_rate = random_count / max(self.pixels.scanned_count - targeted_count, 1)
        uniform_rows = rows[(rows >= targeted_count) | (rng.random(len(rows)) < sampling_rate)]
        if len(uniform_rows) >= MIN_UNIFORM_BUNDLE_SIZE:
            rows = uniform_rows
        spectra = self.pixels.spectra[rows]
        bootstrap_weights = rng.dirichlet(np.ones(len(rows)))
        return np.asarray(spectra + (bootstrap_weights - 1 / len(rows)) @ spectra)
