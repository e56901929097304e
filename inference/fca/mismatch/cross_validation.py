"""Scores of the library's model on simulated mixtures of held-out spectra. No parameter is tuned to them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayesunmix.core.subspace import Subspace
from bayesunmix.core.types import Matrix
from bayesunmix.diagnostics.scoring import score
from bayesunmix.inference.fca.parameters import FCAParameters
from bayesunmix.inference.fca.pilot import PilotSampler
from bayesunmix.models.distributions.sparse_simplex import draw_sparse_simplex
from bayesunmix.models.fca.model import FCAPriors
from bayesunmix.simulation.scenes import mix_spectra

HOLD_OUT_STRIDE = 3  # every third spectrum of a class is held out
MIXTURE_COUNT = 256
SCENE_PIXEL_COUNT = 128  # scene pixels whose residuals are compared with those of the mixtures
DRAW_COUNT = 40


def _split_library(rng: np.random.Generator, library: list[Matrix]) -> tuple[list[Matrix], list[Matrix]]:
    """Return the training and held-out spectra of each class. A single spectrum belongs to both."""
    training_library = []
    held_out_library = []
    held_out_rows = np.s_[::HOLD_OUT_STRIDE]
    for class_spectra in map(rng.permutation, library):
        held_out_library.append(class_spectra[held_out_rows])
        if len(class_spectra) > 1:
            training_library.append(np.delete(class_spectra, held_out_rows, axis=0))
        else:
            training_library.append(class_spectra)
    return training_library, held_out_library


def cross_validate_library(
    rng: np.random.Generator,
    library: list[Matrix],
    subspace: Subspace,
    build_priors: Callable[[list[Matrix]], FCAPriors],
    tempering_exponent: float,
    scene_scores: Matrix,
) -> dict[str, float]:
    """Return the `score` of mixtures of held-out spectra, under a model of the remaining spectra.

    The result also has the keys `power`, which is `tempering_exponent`, and `novelty`: the median squared
    Mahalanobis distance of `scene_scores` (pixel, component), divided by that of the mixtures.
    """
    training_library, held_out_library = _split_library(rng, library)
    held_out_scores = [subspace.project_spectra(class_spectra) for class_spectra in held_out_library]
    priors = replace(build_priors(training_library), tempering_exponent=tempering_exponent)
    true_fractions = draw_sparse_simplex(np.full(len(library), 0.5), rng, MIXTURE_COUNT)
    mixture_scores = mix_spectra(rng, held_out_scores, true_fractions, noise_sd=float(priors.noise_sd.median))

    scores = np.r_[mixture_scores, scene_scores[:SCENE_PIXEL_COUNT]]
    sampler = PilotSampler(rng, scores, FCAParameters.from_priors(priors))
    draws = sampler.sample_fractions(DRAW_COUNT)[:, :MIXTURE_COUNT]
    distances = sampler.sample_residuals().squared_distances
    mahalanobis_ratio = np.median(distances[:, MIXTURE_COUNT:]) / np.median(distances[:, :MIXTURE_COUNT])
    return {"power": tempering_exponent, "novelty": float(mahalanobis_ratio), **score(draws, true_fractions)}
