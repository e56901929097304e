"""A result's group `fitted_model`: what `apply=` needs in order to unmix another scene."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from bayesunmix.core.types import Matrix
from bayesunmix.inference.conditional import ConditionalSampler
from bayesunmix.inference.records import GlobalFit
from bayesunmix.inference.registry import load_model_specs
from bayesunmix.inputs.bands import SPECTRAL_AXES, get_band_names
from bayesunmix.inputs.unmixing_input import UnmixingInput
from bayesunmix.result.fit import DiagnosticWarning
from bayesunmix.result.schema import VariableSpec, build_group, read_group

SAMPLER_VARIABLES = {  # of every model's conditional sampler
    "kind": VariableSpec(dtype=str),
    "endmember": VariableSpec("endmember", str),
    "chain_count": VariableSpec(dtype=int),
    "draw_count": VariableSpec(dtype=int),
}
SCENE_VARIABLES = {  # needed by the checks and the new result, not by the sampler
    "band_mask": VariableSpec("input_band", bool),
    **dict.fromkeys(SPECTRAL_AXES, VariableSpec("input_band", finite=False)),
    "input_band_name": VariableSpec("input_band", str),
    "spectrum_mean": VariableSpec("endmember band"),
    "spectrum_sd": VariableSpec("endmember band"),
    "library_mean": VariableSpec("known_endmember band"),
    "library_has_multiple_spectra": VariableSpec("known_endmember", bool),
    **dict.fromkeys(("settings", "notes", "warnings"), VariableSpec(dtype=str)),
}


@dataclass(frozen=True)
class FittedModel:
    """The decoded group `fitted_model`."""

    conditional_sampler: ConditionalSampler
    library: list[Matrix]  # for the checks: each known class's mean, twice if it had several spectra
    spectrum_mean: Matrix  # (endmember, band)
    spectrum_sd: Matrix  # (endmember, band)
    band_mask: NDArray[np.bool_]  # (input band,): True for the bands in use
    band_centres: dict[str, Matrix]  # of all input bands, by the name of their axis
    band_names: list[str]  # of all input bands; empty if unknown
    settings: dict[str, Any]
    notes: list[str]
    warnings: list[DiagnosticWarning]


def encode_warning(warning: DiagnosticWarning) -> dict[str, str]:
    return {"reason": warning.reason, "advice": warning.advice, "verdict": warning.verdict}


def decode_warning(stored: dict[str, Any]) -> DiagnosticWarning:
    return DiagnosticWarning(stored["reason"], stored["advice"], stored["verdict"])


def encode_sampler(sampler: ConditionalSampler) -> xr.Dataset:
    """Return the group that stores `sampler`, under the schema that its model has registered."""
    schemas = {spec.schema.record_type: spec.schema for spec in load_model_specs()}
    schema = schemas[type(sampler)]
    values = {
        "kind": schema.kind,
        "endmember": sampler.names,
        "chain_count": sampler.chain_count,
        "draw_count": sampler.draw_count,
    }
    return build_group({**SAMPLER_VARIABLES, **schema.variables}, values | schema.encode(sampler))


def decode_sampler(group: xr.Dataset, model: str) -> ConditionalSampler:
    """Return the sampler of `model` that `group` stores. Raises one of `DECODING_ERRORS` if it is invalid."""
    schemas = {spec.schema.kind: spec.schema for spec in load_model_specs(model)}
    kind = group.attrs["kind"]
    if kind not in schemas:
        raise ValueError(f"the attribute 'kind' is {kind!r}; expected {' or '.join(map(repr, schemas))}")
    return schemas[kind].decode(read_group({**SAMPLER_VARIABLES, **schemas[kind].variables}, group))


def encode_fitted_model(unmixing_input: UnmixingInput, fit: GlobalFit) -> xr.Dataset:
    """Return the group `fitted_model` of a result."""
    band_mask = unmixing_input.pixels.band_mask
    values = {
        "band_mask": band_mask.values,
        **{axis: band_mask[axis].values for axis in SPECTRAL_AXES if axis in band_mask.coords},
        "input_band_name": get_band_names(band_mask) or None,
        "spectrum_mean": fit.spectrum_mean,
        "spectrum_sd": fit.spectrum_sd,
        "library_mean": np.reshape(
            [spectra.mean(0) for spectra in unmixing_input.known_spectra], (-1, fit.spectrum_mean.shape[1])
        ),
        "library_has_multiple_spectra": [len(spectra) > 1 for spectra in unmixing_input.known_spectra],
        "settings": json.dumps(fit.settings),
        "notes": json.dumps(fit.notes),
        "warnings": json.dumps([encode_warning(warning) for warning in fit.warnings]),
    }
    groups = encode_sampler(fit.conditional_sampler.drop_scene_data()), build_group(SCENE_VARIABLES, values)
    return xr.merge(groups, compat="identical", join="exact", combine_attrs="no_conflicts")


def decode_fitted_model(group: xr.Dataset, model: str) -> FittedModel:
    """Return what the group `fitted_model` stores. Raises one of `DECODING_ERRORS` if it is invalid."""
    sampler_group = group.drop_vars(SCENE_VARIABLES, errors="ignore")
    sampler = decode_sampler(sampler_group, model)
    values = read_group(SCENE_VARIABLES, group.drop_vars(sampler_group.variables))
    if values["band_mask"].sum() != values["spectrum_mean"].shape[1]:
        raise ValueError(
            f"'band_mask' selects {values['band_mask'].sum()} bands, "
            f"but 'spectrum_mean' has the shape {values['spectrum_mean'].shape}"
        )
    classes = zip(values["library_mean"], values["library_has_multiple_spectra"], strict=True)
    return FittedModel(
        conditional_sampler=sampler,
        library=[np.tile(mean, (2 if has_multiple else 1, 1)) for mean, has_multiple in classes],
        spectrum_mean=values["spectrum_mean"],
        spectrum_sd=values["spectrum_sd"],
        band_mask=values["band_mask"],
        band_centres={axis: values[axis] for axis in SPECTRAL_AXES if axis in values},
        band_names=values.get("input_band_name", []),
        settings=dict(json.loads(values["settings"])),
        notes=list(json.loads(values["notes"])),
        warnings=[decode_warning(warning) for warning in json.loads(values["warnings"])],
    )
