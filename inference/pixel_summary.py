"""The maps and kept draws of a set of pixels, and their computation from a stream of draws."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from bayesunmix.core.types import Float32Array, IndexArray, Matrix
from bayesunmix.inference.online_summary import OnlineSummary
from bayesunmix.result.fit import AbundanceSummary
from bayesunmix.result.shade import remove_shade


@dataclass(frozen=True)
class SummaryRequest:
    """Which of the sampled pixels to summarise, and how."""

    pixel_count: int  # the number of `reported_rows`
    keep_draws: int
    monitored_rows: IndexArray = field(default_factory=lambda: np.arange(0))  # index the reported pixels
    reported_rows: slice | IndexArray = field(default=slice(None))  # index the sampled pixels
    shade: int | None = None  # index of the class that is removed from every draw


@dataclass(frozen=True)
class PixelSummary:
    """The output of a conditional sampler for the reported pixels."""

    stats: xr.Dataset  # the steps' statistics (chain, draw)
    summary: AbundanceSummary
    kept_draws: Float32Array  # (sample, pixel, endmember)
    means: NDArray[np.floating]  # (pixel, class), the shade class included


def summarize_draws(
    rng: np.random.Generator,
    run_sampler: Callable[[Callable[[Matrix], None]], xr.Dataset],
    shape: tuple[int, int, int],
    request: SummaryRequest,
    has_exact_zeros: bool,
    point_estimate: Matrix | None = None,
) -> PixelSummary:
    """Summarise the draws (pixel, class) that `run_sampler` passes to its callback.

    `shape` is (chain count, draws per chain, class count). A `point_estimate` (pixel, class) replaces the
    posterior mean.
    """
    chain_count, draw_count, class_count = shape
    shade_index = request.shade
    endmember_count = class_count if shade_index is None else class_count - 1
    kept_draws = np.empty((request.keep_draws, request.pixel_count, endmember_count), np.float32)
    accumulator = OnlineSummary(chain_count, draw_count, kept_draws, request.monitored_rows, has_exact_zeros)
    sums_with_shade = np.zeros((request.pixel_count, class_count))

    def add_draw(fractions: Matrix) -> None:
        fractions = fractions[request.reported_rows]
        if shade_index is not None:
            np.add(sums_with_shade, fractions, out=sums_with_shade)
            fractions = remove_shade(rng, fractions, shade_index)
        accumulator.add_draw(fractions)

    stats = run_sampler(add_draw)
    if shade_index is None:
        summary = accumulator.compute_summary(point_estimate)
        return PixelSummary(stats, summary, kept_draws, summary.maps["abundance_mean"])
    if point_estimate is None:
        means = sums_with_shade / accumulator.total_draw_count
        return PixelSummary(stats, accumulator.compute_summary(), kept_draws, means)
    summary = accumulator.compute_summary(remove_shade(rng, point_estimate, shade_index))
    return PixelSummary(stats, summary, kept_draws, point_estimate)
