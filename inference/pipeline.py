"""One `unmix` call: prepare the input, fit the global variables, map the pixels, assemble the result."""

import json
from dataclasses import asdict, replace
from importlib.metadata import version
from typing import Any

import xarray as xr

from bayesunmix.core.hashing import compute_hash
from bayesunmix.core.progress import StartStage
from bayesunmix.inference.assembly import assemble_result, build_global_result
from bayesunmix.inference.band_screening import drop_unusable_bands
from bayesunmix.inference.checkpoint_schema import (
    decode_global_stage,
    decode_tile_config,
    encode_global_stage,
    encode_tile_config,
)
from bayesunmix.inference.config import SamplerConfig, build_sampler_config
from bayesunmix.inference.endmembers.model_order import estimate_endmember_count
from bayesunmix.inference.global_stage import run_global_stage
from bayesunmix.inference.request import UnmixingRequest
from bayesunmix.inference.tiling.block_result import get_checked_keys
from bayesunmix.inference.tiling.blocks import get_column_starts
from bayesunmix.inference.tiling.config import build_tile_config
from bayesunmix.inference.tiling.pixel_stage import covers_scene, run_pixel_stage, store_pilot_run
from bayesunmix.inference.tiling.scan import scan_scene
from bayesunmix.inference.tiling.scheduling import Scheduler
from bayesunmix.inputs.bands import MIN_BAND_COUNT
from bayesunmix.inputs.scene import Scene
from bayesunmix.inputs.unmixing_input import UnmixingInput
from bayesunmix.io.checkpoint import Checkpoint
from bayesunmix.io.store import Store, create_temporary_store
from bayesunmix.result.shade import get_shade_index


def run_pipeline(
    request: UnmixingRequest,
    scene: Scene,
    checkpoint: Checkpoint | None,
    scheduler: Scheduler,
    start_stage: StartStage,
) -> xr.DataTree:
    """Return the result of `request` on `scene`. Stages and blocks that `checkpoint` holds are skipped."""
    unmixing_input, count_evidence = _prepare_input(request, scene, scheduler, start_stage)
    shade_index = _resolve_shade_index(request, unmixing_input)
    config = _build_config(request, unmixing_input, scheduler.cores)
    input_hash = unmixing_input.scene.compute_digest(unmixing_input.pixels)
    identity = _build_run_identity(request, unmixing_input, config, input_hash) if checkpoint else {}

    if checkpoint and checkpoint.identity:
        global_result, diagnostics, tile_config = decode_global_stage(
            checkpoint.read_global_stage(identity), unmixing_input.pixels.band_coords
        )
    else:
        fit, diagnostics = run_global_stage(request, unmixing_input, config, start_stage)
        tile_config = build_tile_config(request, unmixing_input, fit, diagnostics, shade_index)
        global_result = build_global_result(
            request, unmixing_input, fit, diagnostics, shade_index, input_hash, count_evidence
        )
        if covers_scene(fit.pilot, unmixing_input, tile_config):
            pilot_store = store_pilot_run(fit.pilot, unmixing_input.scene, tile_config)
            return assemble_result(
                unmixing_input, global_result, diagnostics, tile_config, pilot_store, config.cores
            )
        del fit  # frees the pilot's draws
        if checkpoint:
            global_stage = encode_global_stage(global_result, diagnostics, tile_config)
            checkpoint.create(identity, global_stage, tile_config.array_shapes)

    store: Store
    blocks = tile_config.list_blocks()
    column_starts = get_column_starts(blocks)
    if checkpoint:
        store = checkpoint.open_store(tile_config.array_shapes, column_starts)
        store.discard_corrupt_blocks(lambda index: get_checked_keys(store, blocks[index]))
    else:
        max_bytes = request.limits.max_in_memory_store_bytes
        store = create_temporary_store(tile_config.array_shapes, column_starts, max_bytes)
    # Rounding errors depend on the arrays' memory layout, so every run uses that of a resumed run.
    tile_config = decode_tile_config(encode_tile_config(tile_config), request.model)
    run_pixel_stage(tile_config, unmixing_input.scene, store, request.tile_size, scheduler, start_stage)
    return assemble_result(unmixing_input, global_result, diagnostics, tile_config, store, config.cores)


def _prepare_input(
    request: UnmixingRequest, scene: Scene, scheduler: Scheduler, start_stage: StartStage
) -> tuple[UnmixingInput, xr.Dataset | None]:
    """Return the pixels and classes on common bands, and the evidence for an estimated `n_endmembers`."""
    # Known fractions may belong to any pixel, so a scene that has them is not reduced to a sample.
    if getattr(request.options, "known_fractions", None) is None:
        scene = scan_scene(scene, request.may_learn_endmembers, request.limits, scheduler, start_stage)
    if request.applied_result:
        return request.applied_result.prepare_input(scene), None
    endmember_count = request.n_endmembers
    estimate = None
    if request.library is None and endmember_count is None:
        _, pixels = scene.load_pixels(MIN_BAND_COUNT)
        estimate = estimate_endmember_count(pixels, start_stage)
        endmember_count = estimate.count
    unmixing_input = request.spec.prepare_input(scene, request.library, endmember_count, request.options)
    if request.adapt:  # for every model, so that their results have the same bands and can be compared
        unmixing_input = drop_unusable_bands(unmixing_input)
    if estimate is None:
        return unmixing_input, None
    return replace(unmixing_input, notes=[*unmixing_input.notes, estimate.note]), estimate.evidence


def _resolve_shade_index(request: UnmixingRequest, unmixing_input: UnmixingInput) -> int | None:
    settings = request.applied_result.settings if request.applied_result else vars(request.options)
    has_free_brightness = request.spec.has_free_brightness(settings)
    return get_shade_index(request.shade, unmixing_input.class_names, has_free_brightness)


def _build_config(request: UnmixingRequest, unmixing_input: UnmixingInput, cores: int) -> SamplerConfig:
    return build_sampler_config(
        request.sampler,
        draws=request.draws,
        tune=request.tune,
        chains=request.chains,
        keep_draws=request.keep_draws,
        cores=cores,
        limits=request.limits,
        default_length=request.spec.get_default_chain_length(unmixing_input, request.sampler),
        draw_bytes=4 * unmixing_input.scene.size * len(unmixing_input.class_names),
    )


def _build_run_identity(
    request: UnmixingRequest, unmixing_input: UnmixingInput, config: SamplerConfig, input_hash: str
) -> dict[str, Any]:
    """Return everything that determines the result, as JSON values. A checkpoint resumes only the same."""
    identity = request.to_settings() | config.to_settings() | asdict(config.limits) | vars(request.options)
    del identity["cores"]
    identity.pop("known_fractions", None)  # hashed with the classes
    axes = unmixing_input.pixels.band_coords.to_dataset(), unmixing_input.scene.pixel_coords.to_dataset()
    classes = [unmixing_input.class_names, unmixing_input.known_spectra, unmixing_input.known_fractions]
    identity["the cube"] = input_hash + compute_hash(*axes)
    identity["the materials"] = compute_hash(
        request.applied_result.group if request.applied_result else classes
    )
    identity["the version"] = version("bayesunmix")
    return dict(json.loads(json.dumps(identity, default=str)))
