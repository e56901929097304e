"""The stored schema of a fitted FCA model, and its conversion to and from `FCAConditionalSampler`."""

from dataclasses import replace

import numpy as np

from bayesunmix.core.types import IndexArray
from bayesunmix.inference import model_schema
from bayesunmix.inference.fca.conditional import AlternativeModel, FCAConditionalSampler
from bayesunmix.inference.fca.parameters import SCALE_VARIABLES
from bayesunmix.models.fca.class_moments import ClassMoments
from bayesunmix.models.fca.mismatch import ALTERNATIVE_BUILDERS
from bayesunmix.models.fca.model import FCAPriors
from bayesunmix.models.fca.subclasses import Subclasses
from bayesunmix.result.schema import StoredValues, VariableSpec

PRIOR_VARIABLES = {
    **model_schema.specify_log_normal_priors("noise_sd", "brightness_sd", "variability"),
    "class_mean": VariableSpec("library? endmember component"),
    "class_scatter": VariableSpec("library? endmember component other_component"),
    "class_shape": VariableSpec("library? endmember component other_component"),
    "class_mean_prior_sd": VariableSpec("endmember"),
    "subclass_weight": VariableSpec("endmember subclass"),
    "subclass_mean": VariableSpec("endmember subclass component"),
    "subclass_scatter": VariableSpec("endmember subclass component other_component"),
    "scatter_proportion": VariableSpec(),
    "tempering_exponent": VariableSpec(),
    "prevalence_prior_lower": VariableSpec("endmember?"),
    "prevalence_prior_upper": VariableSpec("endmember?"),
    "discrepancy_covariance": VariableSpec("component other_component"),
}
STORED_VARIABLES = {
    **model_schema.SUBSPACE_VARIABLES,
    **PRIOR_VARIABLES,
    **{
        f"{model_name}_model_{name}": replace(spec, dims=spec.dims.replace("component", "leading_component"))
        for model_name in ALTERNATIVE_BUILDERS
        for name, spec in (PRIOR_VARIABLES | {"weight": VariableSpec()}).items()
    },
    "mrf_prevalence": VariableSpec("endmember"),
    "mrf_strength": VariableSpec(),
    "base_correlation": VariableSpec(),
    "warmup_count": VariableSpec(dtype=int),
    "library_index_draws": VariableSpec("chain draw", int),
    "class_mean_draws": VariableSpec("chain draw endmember component"),
    "noise_sd_draws": VariableSpec("chain draw"),
    "brightness_sd_draws": VariableSpec("chain draw"),
    "variability_draws": VariableSpec("chain draw endmember?"),
    "prevalence_draws": VariableSpec("chain draw endmember"),
}
DRAW_NAMES = {  # maps the name of each PyMC variable to its stored name
    "library": "library_index_draws",
    "class_mean": "class_mean_draws",
    "noise_sd": "noise_sd_draws",
    "brightness_sd": "brightness_sd_draws",
    "variability": "variability_draws",
    "prevalence": "prevalence_draws",
}


def _encode_priors(priors: FCAPriors) -> StoredValues:
    values = {
        **model_schema.encode_log_normal_prior("noise_sd", priors.noise_sd),
        **model_schema.encode_log_normal_prior("brightness_sd", priors.brightness_sd),
        **model_schema.encode_log_normal_prior("variability", priors.variability),
        "class_mean": priors.class_moments.mean,
        "class_scatter": priors.class_moments.scatter,
        "class_shape": priors.class_moments.smooth_covariance,
        "class_mean_prior_sd": priors.mean_sd,
        "scatter_proportion": priors.scatter_proportion,
        "tempering_exponent": priors.tempering_exponent,
        "prevalence_prior_lower": priors.prevalence_bounds[0],
        "prevalence_prior_upper": priors.prevalence_bounds[1],
        "discrepancy_covariance": priors.discrepancy,
    }
    if priors.subclasses is not None:
        values["subclass_weight"] = priors.subclasses.weight
        values["subclass_mean"] = priors.subclasses.mean
        values["subclass_scatter"] = priors.subclasses.scatter
    return values


def _decode_priors(values: StoredValues) -> FCAPriors:
    subclasses = None
    if any(name.startswith("subclass_") for name in values):
        subclasses = Subclasses(
            values["subclass_weight"], values["subclass_mean"], values["subclass_scatter"]
        )
    return FCAPriors(
        endmember_names=values["endmember"],
        class_moments=ClassMoments(values["class_mean"], values["class_scatter"], values["class_shape"]),
        noise_sd=model_schema.decode_log_normal_prior("noise_sd", values),
        brightness_sd=model_schema.decode_log_normal_prior("brightness_sd", values),
        variability=model_schema.decode_log_normal_prior("variability", values),
        tempering_exponent=values["tempering_exponent"],
        prevalence_bounds=(values["prevalence_prior_lower"], values["prevalence_prior_upper"]),
        mean_sd=values.get("class_mean_prior_sd"),
        subclasses=subclasses,
        scatter_proportion=values["scatter_proportion"],
        discrepancy=values.get("discrepancy_covariance"),
    )


def _decode_alternatives(values: StoredValues) -> dict[str, AlternativeModel]:
    """Return the alternative models that have variables in `values`."""
    alternatives = {}
    for model_name in ALTERNATIVE_BUILDERS:
        prefix = f"{model_name}_model_"
        model_values = {
            name.removeprefix(prefix): value for name, value in values.items() if name.startswith(prefix)
        }
        if model_values:
            priors = _decode_priors(model_values | {"endmember": values["endmember"]})
            alternatives[model_name] = AlternativeModel(model_values["weight"], priors)
    return alternatives


def encode_fca(sampler: FCAConditionalSampler) -> StoredValues:
    """Return the fields of `sampler` by their names in `STORED_VARIABLES`."""
    values = {
        **model_schema.encode_subspace(sampler.subspace),
        **_encode_priors(sampler.priors),
        **model_schema.encode_draws(DRAW_NAMES, sampler.global_draws),
        "base_correlation": sampler.base_correlation,
        "warmup_count": sampler.warmup_count,
    }
    for model_name, alternative in sampler.alternatives.items():
        model_values = _encode_priors(alternative.priors) | {"weight": alternative.weight}
        values |= {f"{model_name}_model_{name}": value for name, value in model_values.items()}
    if sampler.mrf_priors is not None:  # its other fields equal those of `sampler.priors`
        values["mrf_prevalence"] = sampler.mrf_priors.prevalence_bounds[0]
        values["mrf_strength"] = sampler.mrf_priors.context_strength
    return values


def _list_sampled_variables(priors: FCAPriors) -> list[str]:
    """Return the global variables that `priors` leaves free, whose draws must be stored."""
    names = list(SCALE_VARIABLES)
    lower, upper = priors.prevalence_bounds
    if np.any(lower < upper):
        names.append("prevalence")
    if priors.class_moments.mean.ndim == 3:
        names.append("library")
    return names


def _validate_library_indices(library_indices: IndexArray, library_count: int) -> None:
    invalid_indices = np.setdiff1d(library_indices, np.arange(library_count))
    if len(invalid_indices) > 0:
        raise ValueError(
            f"'library_index_draws' contains {invalid_indices[0]}; expected 0 to {library_count - 1}"
        )


def decode_fca(values: StoredValues) -> FCAConditionalSampler:
    """Return the sampler that `encode_fca` stored as `values`."""
    priors = _decode_priors(values)
    mrf_priors = None
    if any(name.startswith("mrf_") for name in values):
        prevalence = values["mrf_prevalence"]
        mrf_priors = replace(
            priors, prevalence_bounds=(prevalence, prevalence), context_strength=values["mrf_strength"]
        )
    if priors.class_moments.mean.ndim == 3:
        _validate_library_indices(values["library_index_draws"], len(priors.class_moments.mean))
    return FCAConditionalSampler(
        *model_schema.decode_common_fields(values),
        subspace=model_schema.decode_subspace(values),
        priors=priors,
        global_draws=model_schema.decode_draws(DRAW_NAMES, values, _list_sampled_variables(priors)),
        warmup_count=values["warmup_count"],
        base_correlation=values["base_correlation"],
        mrf_priors=mrf_priors,
        alternatives=_decode_alternatives(values),
    )


FCA_SCHEMA = model_schema.ModelSchema("fca", FCAConditionalSampler, STORED_VARIABLES, encode_fca, decode_fca)
