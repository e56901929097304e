"""Estimate the strength and prevalence of the Markov random field, on windows of the scene."""

from dataclasses import replace

import numpy as np

from bayesunmix.core.types import IndexArray
from bayesunmix.inference.fca.conditional import WINDOW_SIDE_PIXELS, FCAConditionalSampler, select_mrf_pixels
from bayesunmix.inference.fca.gibbs.initialization import get_initial_point, run_warmup
from bayesunmix.inference.fca.gibbs.step import FractionalGibbs
from bayesunmix.inference.fca.parameters import compute_median_values
from bayesunmix.inputs.unmixing_input import UnmixingInput
from bayesunmix.models.fca.model import FCAPriors, build_fca_model

MRF_ESTIMATION_PIXEL_COUNT = 8192
MRF_ESTIMATION_SWEEP_COUNT = 200


def _select_window_rows(rng: np.random.Generator, coordinates: IndexArray, pixel_count: int) -> IndexArray:
    """Return the rows of `coordinates` (pixel, 2) in random square windows of about `pixel_count` in all."""
    window_coordinates = coordinates // WINDOW_SIDE_PIXELS
    window_indices = np.ravel_multi_index(tuple(window_coordinates.T), window_coordinates.max(0) + 1)
    window_sizes = np.bincount(window_indices)
    order = rng.permutation(len(window_sizes))
    preceding_counts = np.cumsum(window_sizes[order]) - window_sizes[order]
    return np.flatnonzero(np.isin(window_indices, order[preceding_counts < pixel_count]))


def estimate_mrf_priors(
    rng: np.random.Generator,
    unmixing_input: UnmixingInput,
    sampler: FCAConditionalSampler,
    prevalence_bounds: tuple[float, float],
    thread_count: int,
) -> FCAPriors:
    """Return the sampler's priors, with the strength and prevalence fixed at their values after a warm-up."""
    pixels = select_mrf_pixels(unmixing_input)
    coordinates = np.argwhere(pixels.valid_mask.values)
    rows = _select_window_rows(rng, coordinates, MRF_ESTIMATION_PIXEL_COUNT)
    scores = sampler.subspace.project_spectra(pixels.spectra[rows])
    model = build_fca_model(
        scores, replace(sampler.priors, prevalence_bounds=prevalence_bounds), coordinates[rows]
    )
    free_variables = [variable for variable in model.free_RVs if variable.name not in sampler.global_draws]
    step = FractionalGibbs(free_variables, model=model, threads=thread_count)
    initial_point = get_initial_point(model) | compute_median_values(sampler.global_draws)
    point = run_warmup(rng, step, initial_point, MRF_ESTIMATION_SWEEP_COUNT)
    return replace(
        sampler.priors,
        prevalence_bounds=(point["prevalence"], point["prevalence"]),
        context_strength=float(point["context_strength"]),
    )
