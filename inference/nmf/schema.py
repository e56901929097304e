"""The storage schema of a fitted NMF model."""

from bayesunmix.inference import model_schema
from bayesunmix.inference.nmf.conditional import NMFConditionalSampler
from bayesunmix.inference.steps.cut_posterior import INNER_STEP_COUNT
from bayesunmix.models.nmf.model import NMFPriors
from bayesunmix.models.options import NMFOptions
from bayesunmix.result.schema import StoredValues, VariableSpec

VARIABLE_SPECS = {
    "volume": VariableSpec(dtype=str),
    "volume_log_weight": VariableSpec(finite=False),
    "invariance_exponent": VariableSpec(),
    "invariance_ridge": VariableSpec(),
    "known_endmembers": VariableSpec("known_endmember band"),
    "endmember_prior_sd": VariableSpec(),
    "endmember_lower_bound": VariableSpec(finite=False),
    "baseline_basis": VariableSpec("term band"),
    "has_band_noise": VariableSpec(dtype=bool),
    "noise_variance_prior": VariableSpec("inverse_gamma_parameter"),
    "brightness_variance_prior": VariableSpec("inverse_gamma_parameter"),
    "baseline_variance_prior": VariableSpec("inverse_gamma_parameter"),
    "known_fraction_sd": VariableSpec(),
    "known_fraction_pixel_index": VariableSpec("measured_pixel", int),
    "known_fractions": VariableSpec("measured_pixel endmember", finite=False),
    "variance_inflation": VariableSpec(),
    "unknown_endmember_draws": VariableSpec("chain draw unknown_endmember band"),
    "noise_variance_draws": VariableSpec("chain draw band?"),
    "brightness_variance_draws": VariableSpec("chain draw"),
    "baseline_variance_draws": VariableSpec("chain draw term"),
}
STORED_DRAW_NAMES = {  # by the name of the PyMC variable
    "unknown_endmembers": "unknown_endmember_draws",
    "noise_variance": "noise_variance_draws",
    "brightness_variance": "brightness_variance_draws",
    "baseline_variance": "baseline_variance_draws",
}


def encode_nmf(sampler: NMFConditionalSampler) -> StoredValues:
    """Return the values of `VARIABLE_SPECS` that store `sampler`."""
    priors = sampler.priors
    return {
        **model_schema.encode_draws(STORED_DRAW_NAMES, sampler.global_draws),
        "volume": priors.volume_measure,
        "volume_log_weight": priors.log_gamma,
        "invariance_exponent": priors.invariance_exponent,
        "invariance_ridge": priors.ridge,
        "known_endmembers": priors.known_endmembers,
        "endmember_prior_sd": priors.spectrum_sd,
        "endmember_lower_bound": priors.lower_bound,
        "baseline_basis": priors.nuisance_basis,
        "has_band_noise": priors.has_band_noise,
        "noise_variance_prior": priors.noise_variance_prior,
        "brightness_variance_prior": priors.brightness_variance_prior,
        "baseline_variance_prior": priors.baseline_variance_prior,
        "known_fraction_sd": priors.measurement_sd,
        "known_fraction_pixel_index": sampler.known_fraction_indices,
        "known_fractions": sampler.known_fractions,
        "variance_inflation": sampler.variance_inflation,
    }


def _decode_inverse_gamma_prior(name: str, values: StoredValues) -> tuple[float, float]:
    shape, scale = values[name].tolist()
    return shape, scale


def _decode_priors(values: StoredValues) -> NMFPriors:
    brightness_prior = None
    if any(name.startswith("brightness_") for name in values):
        brightness_prior = _decode_inverse_gamma_prior("brightness_variance_prior", values)
    return NMFPriors(
        endmember_names=values["endmember"],
        known_endmembers=values["known_endmembers"],
        volume_measure=NMFOptions(volume=values["volume"]).volume,  # validates the stored name
        log_gamma=values["volume_log_weight"],
        invariance_exponent=values["invariance_exponent"],
        ridge=values["invariance_ridge"],
        spectrum_sd=values["endmember_prior_sd"],
        lower_bound=values["endmember_lower_bound"],
        noise_variance_prior=_decode_inverse_gamma_prior("noise_variance_prior", values),
        nuisance_basis=values["baseline_basis"],
        measurement_sd=values["known_fraction_sd"],
        has_band_noise=values["has_band_noise"],
        brightness_variance_prior=brightness_prior,
        baseline_variance_prior=_decode_inverse_gamma_prior("baseline_variance_prior", values),
    )


def decode_nmf(values: StoredValues) -> NMFConditionalSampler:
    """Return the sampler that `encode_nmf` stored as `values`."""
    priors = _decode_priors(values)
    required_names = ["noise_variance"]
    if len(priors.known_endmembers) < len(priors.endmember_names):
        required_names.append("unknown_endmembers")
    if priors.brightness_variance_prior:
        required_names.append("brightness_variance")
    if len(priors.nuisance_basis):
        required_names.append("baseline_variance")
    return NMFConditionalSampler(
        *model_schema.decode_common_fields(values),
        priors=priors,
        global_draws=model_schema.decode_draws(STORED_DRAW_NAMES, values, required_names, INNER_STEP_COUNT),
        variance_inflation=values["variance_inflation"],
        known_fraction_indices=values["known_fraction_pixel_index"],
        known_fractions=values["known_fractions"],
    )


NMF_SCHEMA = model_schema.ModelSchema("nmf", NMFConditionalSampler, VARIABLE_SPECS, encode_nmf, decode_nmf)
