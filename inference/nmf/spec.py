"""The registry's entry for volume-prior NMF."""

from dataclasses import replace

from bayesunmix.inference.nmf.fit import fit_nmf
from bayesunmix.inference.nmf.schema import NMF_SCHEMA
from bayesunmix.inference.spec import ModelSpec, StepSpec
from bayesunmix.inference.steps.nmf import NMF_STEP_VARIABLES, VolumeGibbs
from bayesunmix.inputs.known_fractions import match_known_fractions
from bayesunmix.inputs.library import LibraryLike
from bayesunmix.inputs.scene import Scene
from bayesunmix.inputs.unmixing_input import UnmixingInput, prepare_input
from bayesunmix.models.options import NMFOptions


def get_default_chain_length(unmixing_input: UnmixingInput, sampler: str) -> tuple[int, int]:
    """Return the default (draws, tune) of `sampler`."""
    if sampler == "nuts":
        return 500, 500
    has_unknown_endmembers = len(unmixing_input.known_spectra) < len(unmixing_input.class_names)
    return 250, 100 if has_unknown_endmembers else 50


def prepare_nmf_input(
    scene: Scene, library: LibraryLike | None, n_endmembers: int | None, options: NMFOptions
) -> UnmixingInput:
    """Return the input with its known fractions, whose columns also name the unknown endmembers."""
    unmixing_input = prepare_input(scene, library, n_endmembers)
    unmixing_input, known_fractions = match_known_fractions(unmixing_input, options.known_fractions)
    return replace(unmixing_input, known_fractions=known_fractions)


NMF_SPEC = ModelSpec[NMFOptions](
    samplers=("gibbs", "gibbs-plain", "nuts"),
    prepare_input=prepare_nmf_input,
    get_default_chain_length=get_default_chain_length,
    fit=fit_nmf,
    has_free_brightness=lambda options: bool(options.get("brightness")),
    step=StepSpec(VolumeGibbs, NMF_STEP_VARIABLES, ("spectra", "volume"), ("invariance", "known_fractions")),
    schema=NMF_SCHEMA,
    extension_factors=(2, 4, 8, 16),
)
