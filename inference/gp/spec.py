"""The registry's entry for the Gaussian-process field."""

from bayesunmix.inference.gp.fit import fit_gp
from bayesunmix.inference.gp.schema import GP_SCHEMA
from bayesunmix.inference.gp.step import GP_STEP_VARIABLES, LANGEVIN_SAMPLERS, FieldGibbs
from bayesunmix.inference.spec import ModelSpec, StepSpec
from bayesunmix.inputs.unmixing_input import UnmixingInput, prepare_input
from bayesunmix.models.options import GPOptions

PIXEL_DRAW_BUDGET = 10**6  # pixels times draws per chain, so that a small image gets more draws


def get_default_chain_length(unmixing_input: UnmixingInput, sampler: str) -> tuple[int, int]:
    """Return the default (draws, tune) of `sampler`."""
    if sampler != "gibbs":
        return 500, 500
    draws = 25 * min(max(PIXEL_DRAW_BUDGET // (25 * unmixing_input.pixel_count), 6), 16)  # 150 to 400
    return draws, max(3 * draws // 10, 70)


GP_SPEC = ModelSpec[GPOptions](
    samplers=("gibbs", "nuts", *LANGEVIN_SAMPLERS),
    prepare_input=lambda scene, library, count, options: prepare_input(scene, library, count),
    get_default_chain_length=get_default_chain_length,
    fit=fit_gp,
    has_free_brightness=lambda options: options.get("likelihood") != "white",
    step=StepSpec(FieldGibbs, GP_STEP_VARIABLES, ("pixels",)),
    schema=GP_SCHEMA,
    extension_factors=(2, 4, 8, 16),
)
