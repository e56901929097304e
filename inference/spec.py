"""What a model registers, so that the pipeline and `steps_for` never branch on its name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from pymc.step_methods.compound import BlockedStep

from bayesunmix.core.progress import StartStage
from bayesunmix.inference.config import DEFAULT_EXTENSION_FACTORS, SamplerConfig, get_default_draw_count
from bayesunmix.inference.model_schema import ModelSchema
from bayesunmix.inference.records import GlobalFit
from bayesunmix.inputs.library import LibraryLike
from bayesunmix.inputs.scene import Scene
from bayesunmix.inputs.unmixing_input import UnmixingInput

NUTS_WARMUP_COUNT = 200


def get_standard_chain_length(unmixing_input: UnmixingInput, sampler: str) -> tuple[int, int]:
    """Return the default (draws, tune) of `sampler`, for a model that needs no lengths of its own."""
    draws = get_default_draw_count(len(unmixing_input.pixels))
    return draws, NUTS_WARMUP_COUNT if sampler == "nuts" else draws * 3 // 10


@dataclass(frozen=True)
class StepSpec:
    """A handwritten step, and the PyMC models for which it is valid."""

    step_class: Callable[..., BlockedStep]  # called as (variables, *, model, threads)
    variables: tuple[str, ...]  # sampled where they are free; the first must be free
    required_factors: tuple[str, ...]  # the likelihood and potentials that the step accounts for
    optional_factors: tuple[str, ...] = ()  # the same, where only some forms of the model have them


@dataclass(frozen=True, kw_only=True)
class ModelSpec[Options]:
    """One variant of one model. `Options` is the model's dataclass in `models/options.py`."""

    variant: str = "default"
    samplers: tuple[str, ...]
    # (scene, endmembers, n_endmembers, options) -> the pixels and classes on common bands
    prepare_input: Callable[[Scene, LibraryLike | None, int | None, Options], UnmixingInput]
    # (input, sampler) -> the default (draws, tune)
    get_default_chain_length: Callable[[UnmixingInput, str], tuple[int, int]] = get_standard_chain_length
    # (rng, input, config, options, adapt, start_stage) -> the output of the global stage
    fit: Callable[[np.random.Generator, UnmixingInput, SamplerConfig, Options, bool, StartStage], GlobalFit]
    # The options, or a stored result's settings -> whether brightness is independent of the fractions
    has_free_brightness: Callable[[Mapping[str, Any]], bool]
    step: StepSpec
    schema: ModelSchema  # stores the `ConditionalSampler` that `fit` returns
    extension_factors: tuple[int, ...] = DEFAULT_EXTENSION_FACTORS  # of the draws, for unconverged chains
