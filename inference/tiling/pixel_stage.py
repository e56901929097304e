"""The second stage: every pixel's maps and draws, given the global draws.

A block's result is a pure function of the `TileConfig`, the block's pixels and its index.
"""

from copy import deepcopy
from functools import partial
from itertools import groupby

import numpy as np

from bayesunmix.core.progress import ProgressCallback, StartStage
from bayesunmix.inference.pixel_summary import PixelSummary, SummaryRequest
from bayesunmix.inference.tiling.block_result import BlockResult, build_block_result
from bayesunmix.inference.tiling.blocks import (
    MAX_HALO_FACTOR,
    compute_bounding_window,
    compute_gap_halo,
    group_into_tiles,
)
from bayesunmix.inference.tiling.config import TileConfig
from bayesunmix.inference.tiling.scheduling import Scheduler, Task
from bayesunmix.inputs.pixels import Pixels
from bayesunmix.inputs.scene import Scene
from bayesunmix.inputs.unmixing_input import UnmixingInput
from bayesunmix.inputs.windows import CubeWindow, Window, get_relative_window, get_window_shape
from bayesunmix.io.store import MemoryStore, Store
from bayesunmix.result.fit import PilotRun

type BlockRow = tuple[CubeWindow, dict[int, Window]]  # a part of the cube, and its blocks by index

BLOCK_STREAM = 1  # with the seed and the block index, it identifies a block's random stream


def _read_block(config: TileConfig, source: CubeWindow, window: Window) -> tuple[Pixels, Window]:
    """Return the pixels of `window` and its halo, and the window that they cover."""
    halo = config.conditional_sampler.halo
    halo_window = compute_bounding_window([window], halo, config.scene_shape)
    pixels = source.select_window(halo_window).read_pixels(config.band_mask)
    if config.fills_gaps and halo and not pixels.valid_mask.all():
        halo = compute_gap_halo(halo, pixels.valid_mask.values, get_relative_window(window, halo_window))
        halo_window = compute_bounding_window([window], halo, config.scene_shape)
        pixels = source.select_window(halo_window).read_pixels(config.band_mask)
    return pixels, halo_window


def _sample_block(
    config: TileConfig,
    block_index: int,
    source: CubeWindow,
    window: Window,
    thread_count: int,
    on_progress: ProgressCallback,
) -> BlockResult:
    """Sample the pixels of `window` and its halo, and return the result for `window`."""
    sampler = config.conditional_sampler
    pixels, halo_window = _read_block(config, source, window)
    inner_window = get_relative_window(window, halo_window)
    valid_mask = pixels.valid_mask.values
    inner_mask = np.zeros(get_window_shape(halo_window), bool)
    inner_mask[inner_window] = True
    is_reported = inner_mask[valid_mask | config.fills_gaps]  # by sampled pixel
    if not is_reported.any():
        on_progress(1)
        return BlockResult(window, np.zeros(get_window_shape(window), bool), {}, None)

    request = SummaryRequest(
        int(is_reported.sum()),
        config.keep_draws,
        reported_rows=slice(None) if is_reported.all() else np.flatnonzero(is_reported),
        shade=config.shade_index,
    )
    (seed,) = np.random.SeedSequence([config.random_seed, BLOCK_STREAM, block_index]).spawn(1)
    summary = sampler.summarize_pixels(
        np.random.default_rng(seed), pixels, request, thread_count, on_progress
    )
    spectra = pixels.spectra[inner_mask[valid_mask]] if sampler.halo else pixels.spectra
    return build_block_result(config, window, valid_mask[inner_window], spectra, summary)


def _sample_tile(
    config: TileConfig, block_rows: list[BlockRow], thread_count: int, on_progress: ProgressCallback
) -> dict[int, BlockResult]:
    """Return the result of each block of one tile, by block index."""
    config = deepcopy(config)  # threads share the original, and Dask may deliver its arrays read-only
    block_count = sum(len(windows) for _, windows in block_rows)

    def report_block_progress(proportion: float) -> None:
        on_progress(proportion / block_count)

    results = {}
    for source, windows in block_rows:
        if len(windows) > 1 and not config.conditional_sampler.halo:
            source = source.load_values()  # one read for the whole row
        for index, window in windows.items():
            results[index] = _sample_block(config, index, source, window, thread_count, report_block_progress)
    return results


def run_pixel_stage(
    config: TileConfig,
    scene: Scene,
    store: Store,
    tile_size: int | None,
    scheduler: Scheduler,
    start_stage: StartStage,
) -> None:
    """Sample every block that `store` does not hold yet, and write it there."""
    blocks = config.list_blocks()
    pending_indices = [index for index in range(len(blocks)) if index not in store.block_metadata]
    if not pending_indices:
        return
    max_halo = MAX_HALO_FACTOR * config.conditional_sampler.halo

    def build_task(tile: tuple[int, ...]) -> Task[dict[int, BlockResult]]:
        block_rows = []
        for _, indices in groupby(tile, key=lambda index: blocks[index][0].start):
            windows = {index: blocks[index] for index in indices}
            bounds = compute_bounding_window(list(windows.values()), max_halo, config.scene_shape)
            block_rows.append((scene.select_window(bounds), windows))
        return partial(_sample_tile, config, block_rows)

    def store_results(_: tuple[int, ...], results: dict[int, BlockResult]) -> None:
        for index, result in results.items():
            result.write_to_store(store, index)

    description = "Sampling every pixel"
    if len(pending_indices) < len(blocks):
        description += f", from block {len(blocks) - len(pending_indices) + 1} of {len(blocks)}"
    tiles = group_into_tiles(pending_indices, scene.size // len(blocks), tile_size, scheduler.thread_count)
    scheduler.run_tasks(tiles, build_task, store_results, start_stage(description))


def covers_scene(pilot: PilotRun, unmixing_input: UnmixingInput, config: TileConfig) -> bool:
    """Return whether `pilot` already holds the draws of every pixel. Shade must be removed draw by draw."""
    has_every_pixel = unmixing_input.has_all_pixels and pilot.pixels is unmixing_input.pixels
    return has_every_pixel and config.shade_index is None


def store_pilot_run(pilot: PilotRun, scene: Scene, config: TileConfig) -> Store:
    """Return a store whose only block is `pilot`, which must cover `scene`."""
    means = pilot.summary.maps["abundance_mean"]
    summary = PixelSummary(pilot.sample_stats, pilot.summary, pilot.kept_draws, means)
    valid_mask = pilot.pixels.valid_mask.values
    store = MemoryStore(config.array_shapes)
    build_block_result(config, scene.full_window, valid_mask, pilot.pixels.spectra, summary).write_to_store(
        store, 0
    )
    return store
