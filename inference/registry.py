"""The models that `unmix` accepts. A new model is added to `MODELS`, and nowhere else.

Specs are imported on demand, so that the command line can build its flags without importing PyMC.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from bayesunmix.core.errors import InputError
from bayesunmix.models.options import FCAOptions, GPOptions, ModelOptions, NMFOptions

if TYPE_CHECKING:
    from bayesunmix.inference.spec import ModelSpec


@dataclass(frozen=True)
class ModelEntry:
    options_class: type[ModelOptions]
    spec_names: tuple[str, ...]  # "module:attribute" within this package, one per variant, the default first


MODELS = {
    "fca": ModelEntry(FCAOptions, ("fca.spec:FCA_SPEC", "virtual_mixture.spec:VIRTUAL_MIXTURE_SPEC")),
    "nmf": ModelEntry(NMFOptions, ("nmf.spec:NMF_SPEC",)),
    "gp": ModelEntry(GPOptions, ("gp.spec:GP_SPEC",)),
}


def load_model_specs(model: str | None = None) -> list[ModelSpec[Any]]:
    """Return the spec of each variant of `model`, or of every model."""
    entries = MODELS.values() if model is None else [MODELS[model]]
    return [resolve_name(f"bayesunmix.inference.{name}") for entry in entries for name in entry.spec_names]


def select_model_spec(model: str, sampler: str, variant: str | None = None) -> ModelSpec[Any]:
    """Return the spec of `variant`, or else of the first variant that has `sampler`."""
    if model not in MODELS:
        raise InputError(f"there is no model {model!r}; choose from {', '.join(MODELS)}")
    specs = load_model_specs(model)
    candidates = [spec for spec in specs if sampler in spec.samplers]
    if not candidates:
        samplers = dict.fromkeys(name for spec in specs for name in spec.samplers)
        raise InputError(f"the model {model!r} has no sampler {sampler!r}; choose from {', '.join(samplers)}")
    if variant is None:
        return candidates[0]
    for spec in candidates:
        if spec.variant == variant:
            return spec
    raise InputError(
        f"the model {model!r} has no variant {variant!r} with the sampler {sampler!r}; "
        f"choose the variant from {', '.join(spec.variant for spec in candidates)}"
    )


def resolve_model(
    model: str, sampler: str, option_values: Mapping[str, Any]
) -> tuple[ModelSpec[Any], ModelOptions]:
    """Validate the model keywords of `unmix`, and return the spec and the options that they select."""
    select_model_spec(model, sampler)
    options_class = MODELS[model].options_class
    option_names = [option.name for option in fields(options_class)]
    for name in option_values:
        if name not in option_names:
            raise InputError(
                f"the model {model!r} has no option {name!r}; it takes {', '.join(option_names)}"
            )
    spec = select_model_spec(model, sampler, option_values.get("variant"))
    if "variant" in option_names:
        option_values = {**option_values, "variant": spec.variant}
    return spec, options_class(**option_values)
