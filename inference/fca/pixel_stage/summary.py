"""FCA's pixel stage without chains: maps and draws from the quadrature of each averaged model."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from bayesunmix.core.progress import ProgressCallback
from bayesunmix.core.types import Float32Array, IndexArray, Matrix
from bayesunmix.diagnostics.variances import compute_moment_maps, compute_trace_ratio_p_value
from bayesunmix.inference.conditional import DrawCallback
from bayesunmix.inference.fca.kernels.leaves import centre_sums
from bayesunmix.inference.fca.kernels.node_draws import NodeTable, copy_slots, expand_nodes, find_bounds
from bayesunmix.inference.fca.parameters import FCAParameters
from bayesunmix.inference.fca.quadrature import QuadratureBudget, integrate_pixels
from bayesunmix.inference.online_summary import (
    MAX_COVARIANCE_CLASS_COUNT,
    TAIL_PROBABILITY,
    select_kept_draws,
)
from bayesunmix.inference.pixel_summary import PixelSummary, SummaryRequest, summarize_draws
from bayesunmix.inference.simd.blocks import LANE_COUNT
from bayesunmix.result.fit import AbundanceSummary

DEFAULT_TOLERANCE = 0.15  # see `QuadratureBudget`
DEFAULT_TOLERANCE_DRAW_COUNT = 500  # with more draws, the tolerance decreases as their inverse root
MAX_TOLERANCE_FACTOR = 2.5  # up to this factor, each model contributes equally to the average's error
CHAIN_COST_PER_DRAW = 5.0  # of one pixel's Metropolis moves, in the units of `QuadratureBudget`
CHAIN_FIXED_COST_PER_DRAW = 3000.0
MIN_CHAIN_DRAW_COUNT = 200  # a chain needs this many draws to match the accuracy of the quadrature
LOG_TRACE_RATIO_ERROR_FACTOR = 2 / 3  # times the tolerance, it bounds the log trace ratio's standard error
MAX_CHUNK_DRAW_COUNT = 2**23  # pixels times draws in one quadrature, which bounds its memory
MAX_BATCH_VALUE_COUNT = 2**17  # fractions that are summarised at once, so that they fit in the cache


def choose_quadrature_budget(draw_count: int) -> QuadratureBudget:
    """Return the budget of a quadrature that replaces chains with `draw_count` draws in total."""
    chain_draw_count = max(draw_count, MIN_CHAIN_DRAW_COUNT)
    return QuadratureBudget(
        tolerance=DEFAULT_TOLERANCE * min(DEFAULT_TOLERANCE_DRAW_COUNT / draw_count, 1) ** 0.5,
        chain_cost_per_pixel=CHAIN_COST_PER_DRAW * chain_draw_count,
        chain_fixed_cost=CHAIN_FIXED_COST_PER_DRAW * chain_draw_count,
    )


@dataclass(frozen=True)
class AveragedModels:
    """Models of the same pixels, each with fixed global variables and a weight."""

    scores: Matrix  # (pixel, component): each model uses as many leading components as it has
    parameters: list[FCAParameters]
    weights: list[float]
    schedule: IndexArray  # (chain, draw): the model index of each draw

    @property
    def class_count(self) -> int:
        return self.parameters[0].class_count


class _NodeSample(NamedTuple):
    """The quadrature nodes that were sampled for one model's draws."""

    node_table: NodeTable
    node_indices: NDArray[np.int32]  # from `Quadrature.sample_nodes`
    draw_indices: IndexArray  # the draws that the schedule assigns to the model


class _PartialSummary(NamedTuple):
    """The summary of a subset of the pixels."""

    rows: IndexArray
    pixel_summary: PixelSummary


class _IntegratedChunk:
    """The quadratures of the pixels in `rows`, reduced to their averaged sums and a sample of their nodes."""

    def __init__(self, rng: np.random.Generator, models: AveragedModels, rows: slice) -> None:
        scores = models.scores[rows]
        default_budget = choose_quadrature_budget(models.schedule.size)
        self.node_samples: list[_NodeSample] = []
        self.sums = np.zeros((len(scores), 1))
        self.is_resolved = np.ones(len(scores), bool)
        for model_index, (parameters, weight) in enumerate(
            zip(models.parameters, models.weights, strict=True)
        ):
            tolerance_factor = min(1 / (weight * len(models.weights) ** 0.5), MAX_TOLERANCE_FACTOR)
            budget = replace(default_budget, tolerance_factor=tolerance_factor)
            model_scores = scores[:, : parameters.component_count]
            quadrature = integrate_pixels(rng, model_scores, parameters, budget, with_sums=True)
            self.sums = self.sums + weight * np.asarray(quadrature.sums)
            self.is_resolved &= quadrature.is_resolved
            if not self.is_resolved.any():
                break
            draw_indices = np.flatnonzero(models.schedule == model_index)
            node_indices = quadrature.sample_nodes(rng, len(draw_indices))
            self.node_samples.append(_NodeSample(quadrature.node_table, node_indices, draw_indices))

    def fill_draws(self, rng: np.random.Generator, rows: IndexArray, draws: Float32Array) -> None:
        """Write the draws of this chunk's `rows` to `draws` (pixel, class, draw), which may be padded."""
        for node_table, node_indices, draw_indices in self.node_samples:
            seeds = rng.bit_generator.random_raw(len(rows))
            expand_nodes(node_table, node_indices[rows], seeds, draw_indices, draws)


def _restrict_request(request: SummaryRequest, rows: IndexArray) -> SummaryRequest:
    """Return the part of `request` that concerns `rows`, with indices relative to `rows`."""
    monitored_rows = np.flatnonzero(np.isin(rows, request.monitored_rows, kind="table"))
    return replace(request, pixel_count=len(rows), monitored_rows=monitored_rows)


def _compute_maps(sums: Matrix, class_count: int, draw_count: int) -> dict[str, Float32Array]:
    """Return all maps except the interval bounds, from the quadrature's `sums` (pixel, statistic)."""
    pixel_count = len(sums)
    presence = np.empty((class_count, pixel_count), np.float32)
    means = np.empty((2, class_count, pixel_count), np.float32)
    covariances = np.empty((2, class_count, class_count, pixel_count), np.float32)
    centre_sums(sums, presence, means, covariances)
    standard_error = LOG_TRACE_RATIO_ERROR_FACTOR * choose_quadrature_budget(draw_count).tolerance
    compute_p_value = partial(compute_trace_ratio_p_value, standard_error=standard_error)
    maps = compute_moment_maps(means, covariances, compute_p_value, class_count <= MAX_COVARIANCE_CLASS_COUNT)
    maps["presence"] = np.minimum(presence.T, 1)
    return {name: np.ascontiguousarray(values, np.float32) for name, values in maps.items()}


def _summarize_sums(
    rng: np.random.Generator,
    models: AveragedModels,
    chunk: _IntegratedChunk,
    rows: IndexArray,
    request: SummaryRequest,
) -> PixelSummary:
    """Summarise the `rows` of `chunk`, with moments from its sums and interval bounds from its draws."""
    class_count = models.class_count
    draw_count = models.schedule.size
    monitored_rows = request.monitored_rows
    maps = _compute_maps(chunk.sums[rows], class_count, draw_count)
    kept_draws = np.empty((request.keep_draws, len(rows), class_count), np.float32)
    kept_indices = np.array(select_kept_draws(draw_count, request.keep_draws), np.int64)
    monitored_draws = np.empty((len(monitored_rows), class_count, draw_count), np.float32)
    bounds = np.empty((2, len(rows), class_count), np.float32)
    tail_rank = math.ceil(round(TAIL_PROBABILITY * draw_count, 6))

    batch_size = max(MAX_BATCH_VALUE_COUNT // (class_count * draw_count), 1)
    padded_draw_count = math.ceil(draw_count / LANE_COUNT) * LANE_COUNT
    buffer = np.full((batch_size, class_count, padded_draw_count), np.nan, np.float32)
    for start in range(0, len(rows), batch_size):
        batch = slice(start, start + batch_size)
        draws = buffer[: len(rows[batch])]
        chunk.fill_draws(rng, rows[batch], draws)
        copy_slots(draws, kept_indices, kept_draws, start)
        is_in_batch = monitored_rows // batch_size == start // batch_size
        monitored_draws[is_in_batch] = draws[monitored_rows[is_in_batch] - start, :, :draw_count]
        moments = (maps[name][batch].ravel() for name in ("abundance_mean", "abundance_sd", "presence"))
        draw_lanes = draws.reshape(len(draws) * class_count, -1, LANE_COUNT)
        batch_bounds = find_bounds(draw_lanes, tail_rank, *moments, TAIL_PROBABILITY)
        bounds[:, batch] = batch_bounds.reshape(2, -1, class_count)

    maps["abundance_lower"], maps["abundance_upper"] = bounds
    chain_shape = *models.schedule.shape, len(monitored_rows), class_count
    monitored_chains = monitored_draws.transpose(2, 0, 1).reshape(chain_shape).copy()
    summary = AbundanceSummary(maps, monitored_chains, is_independent=True)
    return PixelSummary(xr.Dataset(), summary, kept_draws, maps["abundance_mean"])


def _summarize_without_shade(
    rng: np.random.Generator,
    models: AveragedModels,
    chunk: _IntegratedChunk,
    rows: IndexArray,
    request: SummaryRequest,
) -> PixelSummary:
    """Summarise the `rows` of `chunk` from its draws alone, because its sums include the shade class."""
    draws = np.empty((len(rows), models.class_count, models.schedule.size), np.float32)
    chunk.fill_draws(rng, rows, draws)

    def emit_draws(on_draw: DrawCallback) -> xr.Dataset:
        for draw in draws.transpose(2, 0, 1):
            on_draw(draw.astype(float))
        return xr.Dataset()

    chain_count, draw_count = models.schedule.shape
    shape = chain_count, draw_count, models.class_count
    return summarize_draws(rng, emit_draws, shape, request, has_exact_zeros=True)


def _summarize_resolved_pixels(
    rng: np.random.Generator, models: AveragedModels, request: SummaryRequest, on_progress: ProgressCallback
) -> Iterator[_PartialSummary]:
    """Yield the summary of each chunk's pixels that the quadratures of all models resolve."""
    summarize_chunk = _summarize_sums if request.shade is None else _summarize_without_shade
    chunk_size = MAX_CHUNK_DRAW_COUNT // models.schedule.size
    for start in range(0, request.pixel_count, chunk_size):
        chunk = _IntegratedChunk(rng, models, slice(start, start + chunk_size))
        chunk_rows = np.flatnonzero(chunk.is_resolved)
        if len(chunk_rows) == 0:
            continue
        rows = start + chunk_rows
        chunk_summary = summarize_chunk(rng, models, chunk, chunk_rows, _restrict_request(request, rows))
        yield _PartialSummary(rows, chunk_summary)
        on_progress(len(rows) / request.pixel_count)


def _merge_summaries(parts: list[_PartialSummary], request: SummaryRequest) -> PixelSummary:
    """Return the concatenation of `parts` in row order, with the step statistics of the last part."""
    pixel_summaries = [part.pixel_summary for part in parts]
    if len(parts) == 1:
        return pixel_summaries[0]
    rows = np.concatenate([part.rows for part in parts])
    row_order = np.argsort(rows)
    monitored_order = np.argsort(rows[np.isin(rows, request.monitored_rows)])
    summaries = [part.summary for part in pixel_summaries]
    maps = {
        name: np.concatenate([summary.maps[name] for summary in summaries])[row_order]
        for name in summaries[0].maps
    }
    monitored_draws = np.concatenate([summary.monitored_draws for summary in summaries], axis=2)
    is_independent = all(summary.is_independent for summary in summaries)
    return PixelSummary(
        pixel_summaries[-1].stats,
        AbundanceSummary(maps, monitored_draws[:, :, monitored_order], is_independent),
        np.concatenate([part.kept_draws for part in pixel_summaries], axis=1).take(row_order, axis=1),
        np.concatenate([part.means for part in pixel_summaries])[row_order],
    )


def summarize_by_quadrature(
    rng: np.random.Generator,
    models: AveragedModels,
    request: SummaryRequest,
    summarize_by_chains: Callable[[IndexArray, SummaryRequest, ProgressCallback], PixelSummary],
    on_progress: ProgressCallback,
) -> PixelSummary:
    """Return the maps and kept draws of all pixels. `summarize_by_chains` receives the unresolved rows."""
    parts = list(_summarize_resolved_pixels(rng, models, request, on_progress))
    is_unresolved = np.ones(request.pixel_count, bool)
    for part in parts:
        is_unresolved[part.rows] = False
    unresolved_proportion = is_unresolved.mean()

    def report_chain_progress(increment: float) -> None:
        on_progress(unresolved_proportion * increment)

    if unresolved_proportion > 0:
        rows = np.flatnonzero(is_unresolved)
        chain_summary = summarize_by_chains(rows, _restrict_request(request, rows), report_chain_progress)
        parts.append(_PartialSummary(rows, chain_summary))
    pixel_summary = _merge_summaries(parts, request)
    chain_count, draw_count = models.schedule.shape
    stats = pixel_summary.stats.assign_coords(chain=np.arange(chain_count), draw=np.arange(draw_count))
    stats["quadrature_share"] = ("chain", "draw"), np.full(models.schedule.shape, 1 - unresolved_proportion)
    return replace(pixel_summary, stats=stats)
