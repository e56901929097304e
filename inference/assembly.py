"""Build the result tree: first its global groups, then the maps and the verdict."""

import json
from functools import reduce
from importlib.metadata import version
from operator import add

import numpy as np
import xarray as xr

from bayesunmix.diagnostics import judge
from bayesunmix.diagnostics.map_checks import check_maps
from bayesunmix.inference.fitted_model import encode_fitted_model
from bayesunmix.inference.records import MONITORED_VARIABLE, FitDiagnostics, GlobalFit
from bayesunmix.inference.request import UnmixingRequest
from bayesunmix.inference.tiling.block_result import BlockMetadata
from bayesunmix.inference.tiling.config import TileConfig
from bayesunmix.inference.tiling.nonlinear_map import write_nonlinear_map
from bayesunmix.inputs.unmixing_input import UnmixingInput
from bayesunmix.io.store import Store
from bayesunmix.result.fit import MONITORED_PIXEL_COUNT
from bayesunmix.result.groups import FORMAT_VERSION, build_pixel_groups
from bayesunmix.result.preview import build_inspected_group
from bayesunmix.result.shade import remove_shade


def _build_posterior_group(
    unmixing_input: UnmixingInput, fit: GlobalFit, shade_index: int | None
) -> xr.Dataset:
    names = unmixing_input.class_names
    pilot_pixels = fit.pilot.pixels
    monitored_indices = pilot_pixels.pixel_indices[pilot_pixels.sample_rows(MONITORED_PIXEL_COUNT)]
    posterior = fit.collect_chains().assign_coords(endmember=names, monitored_pixel=monitored_indices)
    if shade_index is not None:
        posterior = posterior.drop_sel(endmember=[names[shade_index]])
        draws = remove_shade(np.random.default_rng(0), fit.pilot.summary.monitored_draws, shade_index)
        posterior[MONITORED_VARIABLE] = posterior[MONITORED_VARIABLE].copy(data=draws)
    if "band" in posterior.dims:
        return posterior.assign_coords(unmixing_input.pixels.band_coords)
    return posterior


def _build_classes_group(
    unmixing_input: UnmixingInput, fit: GlobalFit, shade_index: int | None
) -> xr.Dataset:
    names = unmixing_input.class_names
    dims = "endmember", "band"
    variables = {"spectrum_mean": (dims, fit.spectrum_mean), "spectrum_sd": (dims, fit.spectrum_sd)}
    classes = xr.Dataset(variables, {"endmember": names})
    if shade_index is not None:
        classes = classes.drop_sel(endmember=[names[shade_index]])
    return classes.assign_coords(unmixing_input.pixels.band_coords)


def build_global_result(
    request: UnmixingRequest,
    unmixing_input: UnmixingInput,
    fit: GlobalFit,
    diagnostics: FitDiagnostics,
    shade_index: int | None,
    input_hash: str,
    count_evidence: xr.Dataset | None,
) -> xr.DataTree:
    """Return the part of the result whose size is independent of the scene, without the shade class."""
    observed_pixels = fit.pilot.observed_pixels
    observed_coords = {"observed_pixel": observed_pixels.pixel_indices}
    chain_coords = {dim: fit.posterior[dim].values for dim in ("chain", "draw")}
    observed_data = xr.Dataset(
        {"spectra": (("observed_pixel", "band"), observed_pixels.spectra)},
        observed_coords,
        {"input_hash": input_hash},
    )
    log_likelihood = xr.Dataset(
        {"spectra": (("chain", "draw", "observed_pixel"), fit.pilot.log_likelihood)},
        chain_coords | observed_coords,
    )
    class_counts = {
        "n_endmembers": len(unmixing_input.class_names),
        "n_known": len(unmixing_input.known_spectra),
    }
    # NetCDF attributes cannot hold booleans, and return a list of one item as that item, so JSON is used.
    attributes = {
        "settings": json.dumps(
            request.to_settings() | class_counts | fit.config.to_settings() | fit.settings
        ),
        "notes": "\n".join(unmixing_input.notes + diagnostics.notes + fit.notes),
    }
    groups = {
        "/": xr.Dataset(attrs=attributes),
        "posterior": _build_posterior_group(unmixing_input, fit, shade_index),
        "sample_stats": fit.pilot.sample_stats,
        "observed_data": observed_data.assign_coords(unmixing_input.pixels.band_coords),
        "log_likelihood": log_likelihood,
        "classes": _build_classes_group(unmixing_input, fit, shade_index),
        "fitted_model": encode_fitted_model(unmixing_input, fit),
    }
    if count_evidence is not None:
        groups["count"] = count_evidence
    return xr.DataTree.from_dict(groups)


def _add_nodata_notes(notes: str, nodata_count: int, scene_size: int, fills_gaps: bool) -> str:
    if nodata_count == 0:
        return notes
    lines = [f"{nodata_count:,} of {scene_size:,} pixels have no data.", *notes.splitlines()]
    if fills_gaps:
        lines.append("The pixels with no data were filled from their neighbours.")
    return "\n".join(lines)


def assemble_result(
    unmixing_input: UnmixingInput,
    global_result: xr.DataTree,
    diagnostics: FitDiagnostics,
    tile_config: TileConfig,
    store: Store,
    cores: int,
) -> xr.DataTree:
    """Return `global_result` with the maps in `store`, the checks that need every pixel, and the verdict."""
    scene = unmixing_input.scene
    names = tile_config.endmember_names
    sampler = tile_config.conditional_sampler
    blocks = [BlockMetadata.decode(arrays) for _, arrays in sorted(store.block_metadata.items()) if arrays]
    store.block_metadata.clear()  # the store outlives this function, as the result reads its arrays
    statistics = reduce(add, (block.statistics for block in blocks))
    known_names = unmixing_input.class_names[: len(unmixing_input.known_spectra)]
    checks = check_maps(diagnostics.checks, statistics, names, known_names, sampler.has_exact_zeros)
    warnings = diagnostics.model_warnings + checks.warnings
    verdict, reasons = judge(diagnostics.convergence, sampler.chain_count, warnings)

    settings = json.loads(global_result.attrs["settings"]) | {"cores": cores}
    nodata_count = scene.size - statistics.pixel_count
    attributes = {
        "format_version": FORMAT_VERSION,
        "version": version("bayesunmix"),
        **{name: settings[name] for name in ("model", "sampler", "random_seed")},
        "settings": json.dumps(settings),
        "notes": _add_nodata_notes(
            global_result.attrs["notes"], nodata_count, scene.size, tile_config.fills_gaps
        ),
        "verdict": verdict,
        "verdict_reasons": "\n".join(reasons),
        "convergence": diagnostics.convergence.to_json(orient="index"),
    }

    write_nonlinear_map(store)
    arrays = {name: store.get_array(name) for name in store.shapes if nodata_count or name != "filled"}
    inspected = build_inspected_group(
        [block.inspected_pixels for block in blocks], tile_config.preview_grid.max_pixel_count
    )
    return xr.DataTree.from_dict(
        {
            "/": xr.Dataset(attrs=attributes),
            **{name: group.to_dataset() for name, group in global_result.children.items()},
            "checks": checks.to_dataset().sel(endmember=names, other_endmember=names),
            "inspected": inspected.assign_coords(unmixing_input.pixels.band_coords),
            **build_pixel_groups(scene, names, arrays),
        }
    )
