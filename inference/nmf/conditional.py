"""Sample NMF's fractions, given draws of its endmembers and variances."""

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np
import xarray as xr

from bayesunmix.core.locks import global_state_lock
from bayesunmix.core.progress import ProgressCallback
from bayesunmix.core.types import Float32Array, FloatArray, IndexArray, Matrix, Point
from bayesunmix.inference.conditional import ConditionalSampler, DrawCallback, GlobalDraws, repeat_draws
from bayesunmix.inference.config import SamplerConfig
from bayesunmix.inference.corrections.variance_inflation import inflate_variance
from bayesunmix.inference.nmf.predictive import (
    compute_marginal_log_densities,
    draw_sobol_points,
    simulate_spectra,
)
from bayesunmix.inference.runners import run_steps
from bayesunmix.inference.steps.cut_posterior import CutPosteriorStep
from bayesunmix.inference.steps.nmf import VolumeGibbs
from bayesunmix.inputs.pixels import Pixels
from bayesunmix.inputs.unmixing_input import UnmixingInput
from bayesunmix.models.nmf.defaults import compute_nmf_initial_point
from bayesunmix.models.nmf.model import NMFPriors, build_nmf_model
from bayesunmix.result.fit import AbundanceSummary, PilotRun, select_observed_pixels

MAX_BLOCK_PIXELS = 20_000
MAX_BLOCK_VALUES = 2**21  # pixels times bands; every iteration reads all of them
BLOCK_WARMUP_COUNT = 10


def stack_endmembers(priors: NMFPriors, point: Point) -> Matrix:
    """Return the known endmembers (endmember, band), followed by the unknown ones at `point`."""
    return np.vstack([priors.known_endmembers, *point.get("unknown_endmembers", ())])


def inflate_unmeasured_variance(
    rng: np.random.Generator, fractions: Matrix, known_fractions: Matrix, inflation_sd: float
) -> Matrix:
    """Return `fractions` with noise of `inflation_sd` in the rows whose `known_fractions` are all NaN."""
    if not inflation_sd:
        return fractions
    is_unmeasured = np.isnan(known_fractions).all(1, keepdims=True)
    return np.where(is_unmeasured, inflate_variance(rng, fractions, inflation_sd), fractions)


def build_nmf_pilot_run(
    rng: np.random.Generator,
    unmixing_input: UnmixingInput,
    priors: NMFPriors,
    global_draws: GlobalDraws,
    pixels: Pixels,
    sample_stats: xr.Dataset,
    summary: AbundanceSummary,
    kept_draws: Float32Array,
) -> PilotRun:
    """Return the pilot run of `pixels`, with the marginal log likelihood under each of `global_draws`."""
    sample_shape = global_draws["noise_variance"].shape[:2]
    draws = []
    for index in np.ndindex(sample_shape):
        values = {name: variable_draws[index] for name, variable_draws in global_draws.items()}
        values["endmembers"] = stack_endmembers(priors, values)
        if len(priors.nuisance_basis) > 0:
            values["baseline_shapes"] = priors.nuisance_basis
        draws.append(values)
    observed_pixels = select_observed_pixels(unmixing_input.pixels)
    spectra = observed_pixels.spectra.astype(float)
    uniforms = draw_sobol_points(rng, len(priors.endmember_names))
    log_densities = [compute_marginal_log_densities(spectra, values, uniforms) for values in draws]
    return PilotRun(
        pixels=pixels,
        sample_stats=sample_stats,
        summary=summary,
        kept_draws=kept_draws,
        observed_pixels=observed_pixels,
        log_likelihood=np.reshape(log_densities, (*sample_shape, -1)),
        simulate_spectra=partial(simulate_spectra, draws),
    )


@dataclass(frozen=True)
class NMFConditionalSampler(ConditionalSampler):
    """A fitted NMF model, which samples the fractions of any pixels given its global draws."""

    priors: NMFPriors
    global_draws: dict[str, FloatArray]  # (chain, draw, ...) by variable, from `thin_draws`
    variance_inflation: float  # the SD that is added to the fractions of unmeasured pixels
    known_fraction_indices: IndexArray  # (measured pixel,): flat indices in the fitted scene
    known_fractions: Matrix  # (measured pixel, endmember), with NaN where not measured

    has_exact_zeros: ClassVar[bool] = False

    @property
    def block_size(self) -> int:
        """The maximum number of pixels in a block."""
        band_count = self.priors.known_endmembers.shape[1]
        return min(MAX_BLOCK_PIXELS, MAX_BLOCK_VALUES // band_count)

    def drop_scene_data(self) -> Self:
        """Return the sampler without the known fractions, which apply only to the fitted scene."""
        return replace(
            self,
            known_fraction_indices=self.known_fraction_indices[:0],
            known_fractions=self.known_fractions[:0],
        )

    def _select_known_fractions(self, pixels: Pixels) -> Matrix:
        """Return the known fractions (pixel, endmember) of `pixels`, with NaN where not measured."""
        known_fractions = np.full((len(pixels), len(self.names)), np.nan)
        _, pixel_rows, known_rows = np.intersect1d(
            pixels.pixel_indices, self.known_fraction_indices, return_indices=True
        )
        known_fractions[pixel_rows] = self.known_fractions[known_rows]
        return known_fractions

    def sample_abundances(
        self,
        rng: np.random.Generator,
        pixels: Pixels,
        on_draw: DrawCallback,
        threads: int,
        on_progress: ProgressCallback,
    ) -> xr.Dataset:
        """Pass each draw of the fractions of `pixels` to `on_draw`. Return the sampler statistics."""
        spectra = pixels.spectra.astype(float)
        known_fractions = self._select_known_fractions(pixels)
        global_draws = repeat_draws(self.global_draws, self.draw_count)
        first_draw = {name: values[0, 0] for name, values in global_draws.items()}
        endmembers = stack_endmembers(self.priors, first_draw)
        initial_point = (
            compute_nmf_initial_point(spectra, known_fractions, self.priors, endmembers) | first_draw
        )
        with global_state_lock:
            model = build_nmf_model(spectra, known_fractions, self.priors, transformed=False)
            pixel_variables = [variable for variable in model.free_RVs if variable.name not in global_draws]
            steps = [
                CutPosteriorStep([model[name] for name in global_draws], global_draws, model=model),
                VolumeGibbs(pixel_variables, model=model, threads=threads),
            ]
        inflation_rng = rng.spawn(1)[0]

        def on_point(point: Point) -> None:
            fractions = point["abundances"]
            on_draw(
                inflate_unmeasured_variance(
                    inflation_rng, fractions, known_fractions, self.variance_inflation
                )
            )

        initial_points = [initial_point] * self.chain_count
        return run_steps(
            rng, steps, initial_points, BLOCK_WARMUP_COUNT, self.draw_count, on_point, on_progress
        )

    def run_pilot(
        self,
        rng: np.random.Generator,
        unmixing_input: UnmixingInput,
        sampler_config: SamplerConfig,
        on_progress: ProgressCallback,
    ) -> PilotRun:
        """Sample the fractions of the pilot pixels, for the diagnostics."""
        pixels = self.select_pilot_pixels(unmixing_input, sampler_config)
        sample_stats, summary, kept_draws = self.summarize_pilot_pixels(
            rng, pixels, sampler_config, on_progress
        )
        global_draws = repeat_draws(self.global_draws, self.draw_count)
        return build_nmf_pilot_run(
            rng, unmixing_input, self.priors, global_draws, pixels, sample_stats, summary, kept_draws
        )
