"""The interface between the two stages: a sampler of any pixels' fractions, given the global draws."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import ceil
from typing import ClassVar, Self

import numpy as np
import xarray as xr

from bayesunmix.core.progress import ProgressCallback
from bayesunmix.core.types import AnyArray, Float32Array, Matrix
from bayesunmix.diagnostics.predictive import MAX_CHECKED_PIXEL_COUNT
from bayesunmix.inference.config import SamplerConfig
from bayesunmix.inference.pixel_summary import PixelSummary, SummaryRequest, summarize_draws
from bayesunmix.inference.steps.cut_posterior import INNER_STEP_COUNT
from bayesunmix.inputs.pixels import Pixels
from bayesunmix.inputs.unmixing_input import UnmixingInput
from bayesunmix.result.fit import MONITORED_PIXEL_COUNT, AbundanceSummary, PilotRun

type GlobalDraws = Mapping[str, AnyArray]  # (chain, draw, ...) by variable name
type DrawCallback = Callable[[Matrix], None]  # receives one draw of the fractions (pixel, endmember)

MAP_DRAW_COUNT = 200  # per chain; the maps need fewer draws than R-hat does


def get_map_draw_count(config: SamplerConfig) -> int:
    """Return the draws per chain that the pixel stage makes."""
    return min(config.draws, max(MAP_DRAW_COUNT, ceil(config.keep_draws / config.chains)))


def thin_draws(global_draws: GlobalDraws, draw_count: int) -> dict[str, AnyArray]:
    """Return evenly spaced `global_draws`, one per `INNER_STEP_COUNT` of `draw_count` pixel draws."""
    thinned_count = ceil(draw_count / INNER_STEP_COUNT)
    return {
        name: values[:, np.arange(thinned_count) * values.shape[1] // thinned_count]
        for name, values in global_draws.items()
    }


def repeat_draws(thinned_draws: GlobalDraws, draw_count: int) -> dict[str, AnyArray]:
    """Repeat the output of `thin_draws`, so that each of `draw_count` pixel draws has a global draw."""
    indices = np.arange(draw_count) // INNER_STEP_COUNT
    return {name: values[:, indices] for name, values in thinned_draws.items()}


@dataclass(frozen=True)
class ConditionalSampler(ABC):
    """A model's global draws, and the sampler of the fractions given them. Its `ModelSchema` stores it.

    The draw at one index is conditioned on the same global draw in every pixel, so that the errors which
    pixels share add up in their totals.
    """

    names: list[str]  # of the endmembers
    chain_count: int
    draw_count: int  # draws of the fractions per chain

    has_exact_zeros: ClassVar[bool] = True  # whether a fraction can be exactly 0
    fills_gaps: ClassVar[bool] = False  # whether an image's pixels without data get fractions too

    @property
    @abstractmethod
    def block_size(self) -> int:
        """The maximum number of pixels, halo excluded, that are sampled together."""

    @property
    def halo(self) -> int:
        """The distance, in pixels, over which a pixel's posterior depends on its neighbours."""
        return 0

    @abstractmethod
    def sample_abundances(
        self,
        rng: np.random.Generator,
        pixels: Pixels,
        on_draw: DrawCallback,
        thread_count: int,
        on_progress: ProgressCallback,
        /,
    ) -> xr.Dataset:
        """Pass each draw of the fractions of `pixels` to `on_draw`, and return the steps' statistics."""

    @abstractmethod
    def run_pilot(
        self,
        rng: np.random.Generator,
        unmixing_input: UnmixingInput,
        config: SamplerConfig,
        on_progress: ProgressCallback,
        /,
    ) -> PilotRun:
        """Sample the pixels that the diagnostics use: all of a small scene, or a subset of a large one."""

    def summarize_pixels(
        self,
        rng: np.random.Generator,
        pixels: Pixels,
        request: SummaryRequest,
        thread_count: int,
        on_progress: ProgressCallback,
        /,
    ) -> PixelSummary:
        """Return the maps and kept draws of `pixels`. A model that needs no chain overrides this."""
        return summarize_draws(
            rng,
            lambda on_draw: self.sample_abundances(rng, pixels, on_draw, thread_count, on_progress),
            (self.chain_count, self.draw_count, len(self.names)),
            request,
            self.has_exact_zeros,
            self.compute_point_estimate(pixels),
        )

    def compute_point_estimate(self, pixels: Pixels, /) -> Matrix | None:
        """Return fractions (pixel, endmember) that replace the posterior mean, or None to keep it."""
        return None

    def correlate_draws(  # noqa: B027
        self, rng: np.random.Generator, kept_draws: Float32Array, spectra: AnyArray, /
    ) -> None:
        """Reorder `kept_draws` (sample, pixel, endmember) in place, for errors that pixels share.

        The default does nothing, which suits a model whose global draws carry all shared errors.
        """

    def drop_scene_data(self) -> Self:
        """Return the sampler without the data that belong only to the scene that it was fitted on."""
        return self

    def select_pilot_pixels(self, unmixing_input: UnmixingInput, config: SamplerConfig) -> Pixels:
        """Return all pixels if they form one block, and otherwise a uniform sample."""
        pixels = unmixing_input.pixels
        block_size = config.limits.cap_block_size(self.block_size)
        if unmixing_input.has_all_pixels and len(pixels) <= block_size:
            return pixels
        return pixels.select_rows(pixels.sample_rows(min(MAX_CHECKED_PIXEL_COUNT, block_size)))

    def summarize_pilot_pixels(
        self, rng: np.random.Generator, pixels: Pixels, config: SamplerConfig, on_progress: ProgressCallback
    ) -> tuple[xr.Dataset, AbundanceSummary, Float32Array]:
        """Return the statistics, summary and kept draws of `pixels`, with some of them monitored."""
        request = SummaryRequest(len(pixels), config.keep_draws, pixels.sample_rows(MONITORED_PIXEL_COUNT))
        result = self.summarize_pixels(rng, pixels, request, config.cores, on_progress)
        return result.stats, result.summary, result.kept_draws
