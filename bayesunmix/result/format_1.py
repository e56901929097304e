"""Migration from result format 1 to format 2.

Format 1 holds the fitted model in the group `learnt`, as the bytes of an .npz whose JSON layout
names the classes and fields of version 0.1.0. Here those names are plain data. Both sides of the
tables are fixed: they follow neither renamed classes nor later formats.
"""

import io
import json
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from bayesunmix.result.schema import DECODING_ERRORS, VariableSpec, build_group, describe_decoding_error

# By the name in format 2: the path in format 1, then any dimensions, separated by spaces.
type PathTable = dict[str, str]


def _tabulate_log_normal_priors(parent: str, *names: str) -> PathTable:
    paths = {"median": "median endmember?", "log_sd": "spread"}
    return {f"{name}_prior_{key}": f"{parent}.{name}.{path}" for name in names for key, path in paths.items()}


FCA_PATHS = {
    **_tabulate_log_normal_priors("beliefs", "noise_sd", "brightness_sd", "variability"),
    "subspace_basis": "subspace.basis band component",
    "subspace_scale": "subspace.unit",
    "class_mean": "beliefs.classes.mean library? endmember component",
    "class_scatter": "beliefs.classes.scatter library? endmember component other_component",
    "class_shape": "beliefs.classes.shape library? endmember component other_component",
    "subclass_weight": "beliefs.subclasses.weight endmember subclass",
    "subclass_mean": "beliefs.subclasses.mean endmember subclass component",
    "subclass_scatter": "beliefs.subclasses.scatter endmember subclass component other_component",
    "scatter_proportion": "beliefs.scatter_share",
    "tempering_exponent": "beliefs.power",
    "prevalence_prior_lower": "beliefs.prevalence.0 endmember?",
    "prevalence_prior_upper": "beliefs.prevalence.1 endmember?",
    "mrf_prevalence": "context.prevalence.0 endmember",
    "mrf_strength": "context.context_strength",
    "base_correlation": "common",
    "warmup_count": "tune",
    "library_index_draws": "given.library chain draw",
    "noise_sd_draws": "given.noise_sd chain draw",
    "brightness_sd_draws": "given.brightness_sd chain draw",
    "variability_draws": "given.variability chain draw endmember?",
    "prevalence_draws": "given.prevalence chain draw endmember",
}
VIRTUAL_MIXTURE_PATHS = {
    "subspace_basis": "subspace.basis band component",
    "subspace_scale": "subspace.unit",
    "concentration": "concentration endmember",
    "is_point_estimate": "em",
    "support_mask": "boxes.members support endmember",
    "support_bin_count": "boxes.bins support",
    "box_support_index": "boxes.cell box",
    "box_log_mass": "boxes.log_mass box",
    "box_mean": "boxes.mean box endmember",
    "box_second_moment": "boxes.products box endmember other_endmember",
    "support_weight_draws": "weights chain draw support",
    "class_mean_draws": "means chain draw endmember component",
    "class_covariance_draws": "covariances chain draw endmember component other_component",
}
NMF_PATHS = {
    "volume": "assumed.volume",
    "volume_log_weight": "assumed.log_gamma",
    "invariance_exponent": "assumed.power",
    "invariance_ridge": "assumed.ridge",
    "known_endmembers": "assumed.known known_endmember band",
    "endmember_prior_sd": "assumed.spectrum_sd",
    "endmember_lower_bound": "assumed.floor",
    "baseline_basis": "assumed.shapes term band",
    "has_band_noise": "assumed.band_noise",
    "noise_variance_prior": "assumed.noise inverse_gamma_parameter",
    "brightness_variance_prior": "assumed.brightness inverse_gamma_parameter",
    "baseline_variance_prior": "assumed.baseline inverse_gamma_parameter",
    "known_fraction_sd": "assumed.measurement_sd",
    "known_fraction_pixel_index": "assayed measured_pixel",
    "known_fractions": "measured measured_pixel endmember",
    "variance_inflation": "widening",
    "unknown_endmember_draws": "given.unknown_endmembers chain draw unknown_endmember band",
    "noise_variance_draws": "given.noise_variance chain draw band?",
    "brightness_variance_draws": "given.brightness_variance chain draw",
    "baseline_variance_draws": "given.baseline_variance chain draw term",
}
GP_PATHS = {
    **_tabulate_log_normal_priors("premises", "amplitude", "length_scale", "noise_sd"),
    **_tabulate_log_normal_priors("premises.variation", "variability", "brightness_sd"),
    "subspace_basis": "frame.subspace.basis band component",
    "subspace_scale": "frame.subspace.unit",
    "diagonalizing_axes": "frame.axes component axis",
    "smoothness": "premises.smoothness",
    "class_mean": "premises.mean endmember axis",
    "class_mean_prior_sd": "premises.mean_sd unknown_endmember axis",
    "class_scatter": "premises.variation.scatter endmember axis",
    "class_shape": "premises.variation.shape endmember axis",
    "tempering_exponent": "premises.variation.power",
    "discarded_sum_of_squares": "premises.remainder.0",
    "discarded_value_count": "premises.remainder.1",
    "lattice_row_count": "shape.0",
    "lattice_column_count": "shape.1",
    "variance_inflation": "widening",
    "warmup_count": "tune",
    "amplitude_draws": "given.amplitude chain draw",
    "length_scale_draws": "given.length_scale chain draw",
    "class_mean_draws": "given.class_mean chain draw unknown_endmember axis",
    "noise_sd_draws": "given.noise_sd chain draw",
    "variability_draws": "given.variability chain draw",
    "brightness_sd_draws": "given.brightness_sd chain draw",
    "field_mean_draws": "levels chain draw ilr",
}
MODELS_BY_CLASS_NAME = {  # the kind in format 2, and the paths relative to "learnt"
    "LearntFca": ("fca", FCA_PATHS),
    "LearntPaper": ("virtual_mixture", VIRTUAL_MIXTURE_PATHS),
    "LearntNmf": ("nmf", NMF_PATHS),
    "LearntField": ("gp", GP_PATHS),
}
COMMON_PATHS = {
    "endmember": "learnt.names endmember",
    "chain_count": "learnt.chains",
    "draw_count": "learnt.draws",
    "band_mask": "used input_band",
    "wavelength": "centres.wavelength input_band",
    "wavenumber": "centres.wavenumber input_band",
    "spectrum_mean": "spectra endmember band",
    "spectrum_sd": "spectra_sd endmember band",
}


def _parse_layout(item: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Return nested dicts and lists. A record becomes a dict of its fields, with its class under "class"."""
    match item:
        case {"array": index}:
            return arrays[f"arr_{index}"]
        case {"scalar": index}:
            return arrays[f"arr_{index}"].item()
        case {"record": [_, class_name, fields]}:
            return _parse_layout({"dict": fields}, arrays) | {"class": class_name}
        case {"dict": dict(children)}:
            return {name: _parse_layout(child, arrays) for name, child in children.items()}
        case {"list": children} | {"tuple": children}:
            return [_parse_layout(child, arrays) for child in children]
    return item


def _get_value(record: Any, path: str) -> Any:
    """Return the value at a dotted `path`, or None if any part of it is absent."""
    for key in path.split("."):
        if isinstance(record, list):
            record = record[int(key)]
        else:
            record = record.get(key) if isinstance(record, dict) else None
    return record


def _convert_record(record: dict[str, Any]) -> xr.Dataset:
    """Return the group `fitted_model` of format 2 for the parsed group `learnt` of format 1."""
    class_name = record["learnt"]["class"]
    if class_name not in MODELS_BY_CLASS_NAME:
        raise ValueError(
            f"the model {class_name!r} is unknown; expected one of {', '.join(MODELS_BY_CLASS_NAME)}"
        )
    kind, model_paths = MODELS_BY_CLASS_NAME[class_name]
    paths = COMMON_PATHS | {name: f"learnt.{entry}" for name, entry in model_paths.items()}
    schema = {}
    values = {}
    for name, entry in paths.items():
        path, _, dims = entry.partition(" ")
        values[name] = _get_value(record, path)
        schema[name] = VariableSpec(dims, np.asarray(values[name]).dtype.type)
    library = record["known"]
    library_mean = np.reshape([spectra[0] for spectra in library], (-1, np.shape(record["spectra"])[1]))
    has_multiple_spectra = np.array([len(spectra) > 1 for spectra in library], bool)
    warnings = [
        {key: warning[key] for key in ("reason", "advice", "verdict")} for warning in record["doubts"]
    ]
    return (
        build_group(schema, values)
        .assign(
            library_mean=(("known_endmember", "band"), library_mean),
            library_has_multiple_spectra=("known_endmember", has_multiple_spectra),
        )
        .assign_attrs(
            kind=kind,
            settings=json.dumps(record["settings"]),
            notes=json.dumps(record["notes"]),
            warnings=json.dumps(warnings),
        )
    )


def migrate_format_1(result: xr.DataTree) -> xr.DataTree:
    """Return a copy of `result` with `fitted_model` in place of `learnt`.

    If `learnt` cannot be read, `fitted_model` holds only the attribute `migration_error`, so that
    the maps still open and only `apply=` fails.
    """
    migrated = result.drop_nodes("learnt", errors="ignore")
    if "learnt" in result.children:
        try:
            content = result.children["learnt"].dataset.variables["packed"].values.tobytes()
            with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
                group = _convert_record(_parse_layout(json.loads(arrays["layout"].tobytes()), arrays))
        except (*DECODING_ERRORS, EOFError, RuntimeError, zipfile.BadZipFile) as error:
            group = xr.Dataset(attrs={"migration_error": describe_decoding_error(error)})
        migrated["fitted_model"] = xr.DataTree(group)
    return migrated
