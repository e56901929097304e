"""The stage that samples the prevalence, from draws of the pilot pixels' supports."""

from collections.abc import Collection, Iterable
from copy import copy
from dataclasses import replace

import numpy as np

from bayesunmix.core.types import BoolArray, Vector
from bayesunmix.inference.config import SamplerConfig
from bayesunmix.inference.corrections.support_balancing import balance_pixel_weights
from bayesunmix.inference.fca.pilot import PilotSampler
from bayesunmix.inference.fca.prevalence.step import PrevalenceSlice
from bayesunmix.inference.runners import ResumableChains
from bayesunmix.models.fca.prevalence import build_prevalence_model

SUPPORT_DRAW_COUNT = 96  # per pilot pixel, with a single model
# Several models imply a mismatched scene, where similar classes make the mode sensitive to Monte Carlo error.
ENSEMBLE_DRAW_COUNT = 256  # per pilot pixel, from all models together
ENSEMBLE_THINNING = 2
MAX_WARMUP_COUNT = 20  # the slice sampler has no tuning parameters


def sample_supports(samplers: Iterable[PilotSampler], model_weights: Collection[float]) -> BoolArray:
    """Return supports (draw, pixel, class) under a prevalence of 0.5, from each sampler by its weight.

    The likelihood is untempered: a tempered one is not normalised, and favours classes with large variance.
    """
    is_ensemble = len(model_weights) > 1
    total_draw_count = ENSEMBLE_DRAW_COUNT if is_ensemble else SUPPORT_DRAW_COUNT
    thinning = ENSEMBLE_THINNING if is_ensemble else 1
    fraction_draws = []
    for sampler, weight in zip(samplers, model_weights, strict=True):
        prevalence = np.full(sampler.parameters.class_count, 0.5)
        sampler.set_parameters(replace(sampler.parameters, tempering_exponent=1.0, prevalence=prevalence))
        draw_count = max(round(weight * total_draw_count), 1)
        fraction_draws.append(sampler.sample_fractions(draw_count, thinning))
    return np.concatenate(fraction_draws) > 0


def start_prevalence_chains(
    rng: np.random.Generator,
    class_names: list[str],
    supports: BoolArray,
    pixel_weights: Vector,
    bounds: tuple[float, float],
    sampler_config: SamplerConfig,
) -> tuple[Vector, ResumableChains]:
    """Return the posterior mode (class,) and the chains of the model from `build_prevalence_model`.

    Later stages use the mode, because the Monte Carlo error of a draw would bias the whole scene.
    """
    balanced_weights = balance_pixel_weights(supports, pixel_weights)
    model = build_prevalence_model(class_names, supports, balanced_weights, bounds)
    step = PrevalenceSlice([model["prevalence"]], model=model)
    initial_values = rng.uniform(*bounds, (sampler_config.chains, len(class_names)))
    initial_points = [{"prevalence": prevalence} for prevalence in initial_values]
    warmup_count = min(sampler_config.tune, MAX_WARMUP_COUNT)
    return step.find_mode(), ResumableChains(rng, model, lambda: [copy(step)], initial_points, warmup_count)
