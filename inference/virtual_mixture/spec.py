"""The registry's entry for FCA's variant "paper"."""

from bayesunmix.inference.spec import ModelSpec, StepSpec
from bayesunmix.inference.virtual_mixture.fit import fit_virtual_mixture
from bayesunmix.inference.virtual_mixture.schema import VIRTUAL_MIXTURE_SCHEMA
from bayesunmix.inference.virtual_mixture.step import VIRTUAL_MIXTURE_STEP_VARIABLES, VirtualGibbs
from bayesunmix.models.fca.variants import prepare_variant_input
from bayesunmix.models.options import FCAOptions

VIRTUAL_MIXTURE_SPEC = ModelSpec[FCAOptions](
    variant="paper",
    samplers=("gibbs", "nuts", "em"),
    prepare_input=lambda scene, library, count, options: prepare_variant_input(
        scene, library, count, "paper"
    ),
    fit=fit_virtual_mixture,
    has_free_brightness=lambda options: False,
    step=StepSpec(VirtualGibbs, VIRTUAL_MIXTURE_STEP_VARIABLES, ("mixture",)),
    schema=VIRTUAL_MIXTURE_SCHEMA,
)
