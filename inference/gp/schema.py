"""The storage schema of a fitted GP model."""

from bayesunmix.core.joint_diagonalization import JointDiagonalization
from bayesunmix.inference import model_schema
from bayesunmix.inference.gp.conditional import GPConditionalSampler
from bayesunmix.inference.steps.cut_posterior import INNER_STEP_COUNT
from bayesunmix.models.gp.model import ClassVariation, GPPriors
from bayesunmix.result.schema import StoredValues, VariableSpec

VARIABLE_SPECS = {
    **model_schema.SUBSPACE_VARIABLES,
    **model_schema.specify_log_normal_priors(
        "amplitude", "length_scale", "noise_sd", "variability", "brightness_sd"
    ),
    "diagonalizing_axes": VariableSpec("component axis"),
    "smoothness": VariableSpec(),
    "class_mean": VariableSpec("endmember axis"),
    "class_mean_prior_sd": VariableSpec("unknown_endmember axis"),
    "class_scatter": VariableSpec("endmember axis"),
    "class_shape": VariableSpec("endmember axis"),
    "discrepancy_variance": VariableSpec("axis"),
    "tempering_exponent": VariableSpec(),
    "discarded_sum_of_squares": VariableSpec(),
    "discarded_value_count": VariableSpec(dtype=int),
    "lattice_row_count": VariableSpec(dtype=int),
    "lattice_column_count": VariableSpec(dtype=int),
    "variance_inflation": VariableSpec(),
    "warmup_count": VariableSpec(dtype=int),
    "amplitude_draws": VariableSpec("chain draw"),
    "length_scale_draws": VariableSpec("chain draw"),
    "class_mean_draws": VariableSpec("chain draw unknown_endmember axis"),
    "noise_sd_draws": VariableSpec("chain draw"),
    "variability_draws": VariableSpec("chain draw"),
    "brightness_sd_draws": VariableSpec("chain draw"),
    "field_mean_draws": VariableSpec("chain draw ilr"),
}
STORED_DRAW_NAMES = {  # by the name of the PyMC variable
    "amplitude": "amplitude_draws",
    "length_scale": "length_scale_draws",
    "class_mean": "class_mean_draws",
    "noise_sd": "noise_sd_draws",
    "variability": "variability_draws",
    "brightness_sd": "brightness_sd_draws",
}


def _encode_variation(variation: ClassVariation) -> StoredValues:
    return {
        **model_schema.encode_log_normal_prior("variability", variation.variability),
        **model_schema.encode_log_normal_prior("brightness_sd", variation.brightness_sd),
        "class_scatter": variation.scatter,
        "class_shape": variation.smooth_variance,
        "tempering_exponent": variation.tempering_exponent,
        "discrepancy_variance": variation.discrepancy,
    }


def _decode_variation(values: StoredValues) -> ClassVariation:
    return ClassVariation(
        scatter=values["class_scatter"],
        smooth_variance=values["class_shape"],
        variability=model_schema.decode_log_normal_prior("variability", values),
        brightness_sd=model_schema.decode_log_normal_prior("brightness_sd", values),
        tempering_exponent=values["tempering_exponent"],
        discrepancy=values.get("discrepancy_variance"),
    )


def _encode_priors(priors: GPPriors) -> StoredValues:
    return {
        **model_schema.encode_log_normal_prior("amplitude", priors.amplitude),
        **model_schema.encode_log_normal_prior("length_scale", priors.length_scale),
        **model_schema.encode_log_normal_prior("noise_sd", priors.noise_sd),
        **(_encode_variation(priors.variation) if priors.variation else {}),
        "smoothness": priors.smoothness,
        "class_mean": priors.class_mean,
        "class_mean_prior_sd": priors.mean_sd,
        "discarded_sum_of_squares": priors.discarded_residual[0],
        "discarded_value_count": priors.discarded_residual[1],
    }


def _decode_priors(values: StoredValues) -> GPPriors:
    has_variation = any(name.startswith("variability_") for name in values)
    return GPPriors(
        endmember_names=values["endmember"],
        smoothness=values["smoothness"],
        amplitude=model_schema.decode_log_normal_prior("amplitude", values),
        length_scale=model_schema.decode_log_normal_prior("length_scale", values),
        noise_sd=model_schema.decode_log_normal_prior("noise_sd", values),
        class_mean=values["class_mean"],
        mean_sd=values["class_mean_prior_sd"],
        variation=_decode_variation(values) if has_variation else None,
        discarded_residual=(values["discarded_sum_of_squares"], values["discarded_value_count"]),
    )


def encode_gp(sampler: GPConditionalSampler) -> StoredValues:
    """Return the values of `VARIABLE_SPECS` that store `sampler`."""
    return {
        **model_schema.encode_subspace(sampler.diagonalization.subspace),
        **_encode_priors(sampler.priors),
        **model_schema.encode_draws(STORED_DRAW_NAMES, sampler.global_draws),
        "diagonalizing_axes": sampler.diagonalization.axes,
        "field_mean_draws": sampler.field_mean_draws,
        "lattice_row_count": sampler.lattice_shape[0],
        "lattice_column_count": sampler.lattice_shape[1],
        "variance_inflation": sampler.variance_inflation,
        "warmup_count": sampler.warmup_count,
    }


def decode_gp(values: StoredValues) -> GPConditionalSampler:
    """Return the sampler that `encode_gp` stored as `values`."""
    priors = _decode_priors(values)
    required_names = ["amplitude", "noise_sd"]
    if priors.smoothness:
        required_names.append("length_scale")
    if len(priors.mean_sd):
        required_names.append("class_mean")
    if priors.variation:
        required_names += ["variability", "brightness_sd"]
    return GPConditionalSampler(
        *model_schema.decode_common_fields(values),
        diagonalization=JointDiagonalization(
            model_schema.decode_subspace(values), values["diagonalizing_axes"]
        ),
        priors=priors,
        global_draws=model_schema.decode_draws(STORED_DRAW_NAMES, values, required_names, INNER_STEP_COUNT),
        field_mean_draws=values["field_mean_draws"],
        lattice_shape=(values["lattice_row_count"], values["lattice_column_count"]),
        warmup_count=values["warmup_count"],
        variance_inflation=values["variance_inflation"],
    )


GP_SCHEMA = model_schema.ModelSchema("gp", GPConditionalSampler, VARIABLE_SPECS, encode_gp, decode_gp)
