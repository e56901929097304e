"""The first pass over a large cube, which keeps a uniform sample of its pixels and its rarest spectra."""

import hashlib
import threading
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesunmix.core.progress import ProgressCallback, StartStage
from bayesunmix.core.subsampling import select_farthest_points
from bayesunmix.core.types import BoolArray, IndexArray, Vector
from bayesunmix.inference.config import ResourceLimits
from bayesunmix.inference.tiling.blocks import split_evenly
from bayesunmix.inference.tiling.scheduling import Scheduler, Task
from bayesunmix.inputs.fill import estimate_fill_threshold, iterate_gap_masks, may_have_gaps
from bayesunmix.inputs.scene import VALUES_PER_READ, Scene, SceneSample
from bayesunmix.inputs.windows import CubeWindow, Window, compute_flat_indices

MIN_UNIFORM_PIXEL_COUNT = 2000  # however many bands the cube has
RARE_PIXEL_COUNT = 400
RARE_CANDIDATE_COUNT = 12_000  # from all windows; the rare pixels are selected among them
MIN_RARE_CANDIDATES_PER_WINDOW = 24
MAX_BAND_GAP_PROPORTION = 0.1  # a band with more missing values is ignored in the search for rare spectra
RESERVOIR_CAPACITY_FACTOR = 1.3  # the reservoir is pruned when it exceeds the sample size by this factor
# Files with few bands are often compressed in square tiles, and those with many are stored row by row.
MIN_ROW_MAJOR_BAND_COUNT = 32
FILE_TILE_ROW_COUNT = 256


@dataclass(frozen=True)
class _KeyedPixels:
    """Pixels with uniform random keys. Those with the smallest keys are a uniform sample."""

    spectra: NDArray[np.floating]  # (pixel, band)
    pixel_indices: IndexArray
    keys: Vector

    def __len__(self) -> int:
        return len(self.keys)

    def select_rows(self, rows: IndexArray | BoolArray) -> _KeyedPixels:
        return _KeyedPixels(self.spectra[rows], self.pixel_indices[rows], self.keys[rows])


def _concatenate_pixels(parts: list[_KeyedPixels]) -> _KeyedPixels:
    return _KeyedPixels(
        np.concatenate([part.spectra for part in parts]),
        np.concatenate([part.pixel_indices for part in parts]),
        np.concatenate([part.keys for part in parts]),
    )


class _Reservoir:
    """Collects the `sample_size` pixels with the smallest keys. `add_pixels` is thread-safe."""

    def __init__(self, sample_size: int) -> None:
        self.key_threshold = 1.0  # a pixel with a larger key cannot enter the sample
        self._sample_size = sample_size
        self._parts: list[_KeyedPixels] = []
        self._lock = threading.Lock()

    def add_pixels(self, pixels: _KeyedPixels) -> None:
        with self._lock:
            self._parts.append(pixels)
            if sum(map(len, self._parts)) <= RESERVOIR_CAPACITY_FACTOR * self._sample_size:
                return
            keys = np.concatenate([part.keys for part in self._parts])
            self.key_threshold = np.partition(keys, self._sample_size)[self._sample_size]
            for index, part in enumerate(self._parts):  # in place, to bound the peak memory
                self._parts[index] = part.select_rows(part.keys < self.key_threshold)

    def pop_sample(self) -> _KeyedPixels:
        """Empty the reservoir, and return the sample in the order of its keys."""
        pixels = _concatenate_pixels(self._parts)
        self._parts.clear()
        return pixels.select_rows(np.argsort(pixels.keys)[: self._sample_size])


class _WindowSummary(NamedTuple):
    rare_candidates: _KeyedPixels
    valid_count: int
    digest: str


type _WindowScan = tuple[_KeyedPixels, _WindowSummary]  # the candidates for the uniform sample come first


def _select_rare_rows(spectra: NDArray[np.floating], count: int) -> IndexArray:
    """Return up to `count` mutually distant rows. Rows with gaps are excluded, as they would all qualify."""
    if count == 0 or len(spectra) == 0:
        return np.arange(0)
    fill_threshold = estimate_fill_threshold(spectra)
    if not may_have_gaps(spectra, fill_threshold):
        return select_farthest_points(spectra, count)
    gap_mask = np.concatenate(list(iterate_gap_masks(spectra, fill_threshold)))
    band_mask = gap_mask.mean(0) <= MAX_BAND_GAP_PROPORTION
    complete_rows = np.flatnonzero(~(gap_mask & band_mask).any(1) & band_mask.any())
    complete_spectra = spectra[complete_rows][:, band_mask] if gap_mask.any() else spectra
    return complete_rows[select_farthest_points(complete_spectra, count)]


def _scan_window(
    source: CubeWindow,
    band_mask: BoolArray,
    key_threshold: float,
    rare_count: int,
    thread_count: int,
    on_progress: ProgressCallback,
) -> _WindowScan:
    """Read one window. Its keys are seeded by its position, so the sample is the same in every run."""
    spectra, valid_mask = source.read_spectra(band_mask)
    digest = hashlib.sha256(spectra.data)
    digest.update(valid_mask.data)
    pixel_indices = compute_flat_indices(source.window, source.scene_shape).ravel()
    keys = np.random.default_rng(pixel_indices[0]).random(len(pixel_indices))
    pixels = _KeyedPixels(spectra, pixel_indices, keys)
    if not valid_mask.all():
        pixels = pixels.select_rows(np.flatnonzero(valid_mask))
    rare_candidates = pixels.select_rows(_select_rare_rows(pixels.spectra, rare_count))
    on_progress(1)
    summary = _WindowSummary(rare_candidates, int(valid_mask.sum()), digest.hexdigest())
    return pixels.select_rows(pixels.keys <= key_threshold), summary


def _plan_windows(shape: tuple[int, ...], band_count: int, max_window_pixels: int) -> list[Window]:
    window_size = min(max(VALUES_PER_READ // 4 // band_count, 1), max_window_pixels)
    if len(shape) == 1:
        return list(product(split_evenly(shape[0], window_size)))
    row_count, column_count = shape
    max_width = window_size
    if band_count < MIN_ROW_MAJOR_BAND_COUNT:
        max_width = max(window_size // min(row_count, FILE_TILE_ROW_COUNT), 1)
    width = min(column_count, max_width)
    return list(product(split_evenly(row_count, window_size // width), split_evenly(column_count, width)))


def scan_scene(
    scene: Scene,
    keeps_rare_pixels: bool,
    limits: ResourceLimits,
    scheduler: Scheduler,
    start_stage: StartStage,
) -> Scene:
    """Return `scene` with a sample of its pixels, or unchanged if `limits` allow it to be read whole."""
    band_count = scene.cube.shape[-1]
    band_mask = scene.good_band_mask
    pixel_capacity = limits.max_in_memory_values // max(band_count, 1) - RARE_PIXEL_COUNT
    sample_size = min(limits.max_sample_pixels, max(pixel_capacity, MIN_UNIFORM_PIXEL_COUNT))
    fits_in_memory = (
        scene.size <= limits.max_in_memory_pixels and scene.cube.size <= limits.max_in_memory_values
    )
    if scene.size <= sample_size or fits_in_memory or not band_mask.any():
        return scene

    windows = _plan_windows(scene.shape, band_count, limits.max_scan_window_pixels)
    rare_count_per_window = 0
    if keeps_rare_pixels:
        even_count = max(RARE_CANDIDATE_COUNT // len(windows), MIN_RARE_CANDIDATES_PER_WINDOW)
        rare_count_per_window = min(even_count, RARE_PIXEL_COUNT // 2)
    reservoir = _Reservoir(sample_size)
    summary_by_index: dict[int, _WindowSummary] = {}

    def build_task(index: int) -> Task[_WindowScan]:
        source = scene.select_window(windows[index])
        return partial(_scan_window, source, band_mask, reservoir.key_threshold, rare_count_per_window)

    def collect_scan(index: int, scan: _WindowScan) -> None:
        candidates, summary_by_index[index] = scan
        reservoir.add_pixels(candidates)

    scheduler.run_tasks(range(len(windows)), build_task, collect_scan, start_stage("Reading the scene"))
    summaries = [summary_by_index[index] for index in range(len(windows))]
    uniform_pixels = reservoir.pop_sample()
    rare_pixels = _concatenate_pixels([summary.rare_candidates for summary in summaries])
    rare_pixels = rare_pixels.select_rows(_select_rare_rows(rare_pixels.spectra, RARE_PIXEL_COUNT))
    rare_pixels = rare_pixels.select_rows(~np.isin(rare_pixels.pixel_indices, uniform_pixels.pixel_indices))
    pixels = _concatenate_pixels([uniform_pixels, rare_pixels]) if len(rare_pixels) else uniform_pixels
    valid_count = sum(summary.valid_count for summary in summaries)
    window_digests = tuple(summary.digest for summary in summaries)
    digest = hashlib.sha256(f"{scene.shape}{window_digests}".encode()).hexdigest()
    sample = SceneSample(pixels.spectra, pixels.pixel_indices, len(uniform_pixels), valid_count, digest)
    return replace(scene, sample=sample)
