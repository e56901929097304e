"""The registry's entry for FCA's default variant."""

from bayesunmix.inference.fca.fit import fit_fca
from bayesunmix.inference.fca.gibbs.step import FractionalGibbs
from bayesunmix.inference.fca.parameters import FCA_STEP_VARIABLES
from bayesunmix.inference.fca.schema import FCA_SCHEMA
from bayesunmix.inference.spec import ModelSpec, StepSpec
from bayesunmix.inputs.unmixing_input import prepare_input
from bayesunmix.models.options import FCAOptions

FCA_SPEC = ModelSpec[FCAOptions](
    samplers=("gibbs", "nuts"),
    prepare_input=lambda scene, library, count, options: prepare_input(scene, library, count),
    fit=fit_fca,
    has_free_brightness=lambda options: True,
    step=StepSpec(FractionalGibbs, FCA_STEP_VARIABLES, ("scores", "tempering"), ("context",)),
    schema=FCA_SCHEMA,
)
