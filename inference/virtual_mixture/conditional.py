"""The abundances of a virtual mixture, given draws of its global variables."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import xarray as xr

from bayesunmix.core.progress import ProgressCallback
from bayesunmix.core.subspace import Subspace
from bayesunmix.core.types import FloatArray, Matrix, Vector
from bayesunmix.inference.conditional import ConditionalSampler, DrawCallback
from bayesunmix.inference.config import SamplerConfig
from bayesunmix.inference.predictive import extend_to_all_bands, simulate_full_spectra
from bayesunmix.inference.runners import run_steps
from bayesunmix.inference.virtual_mixture.abundance_step import VirtualAbundanceStep
from bayesunmix.inference.virtual_mixture.parameters import MixtureParameters
from bayesunmix.inputs.pixels import Pixels
from bayesunmix.inputs.unmixing_input import UnmixingInput
from bayesunmix.models.distributions.dirichlet_boxes import DirichletBoxes
from bayesunmix.models.distributions.virtual_pdf import draw_mixtures
from bayesunmix.result.fit import MONITORED_PIXEL_COUNT, PilotRun, select_observed_pixels

MAX_BOX_POSTERIOR_VALUES = 2**21  # the pixel count of a block times the box count
WARMUP_ITERATION_COUNT = 3  # from each pixel's posterior mode


@dataclass(frozen=True)
class VirtualMixtureConditionalSampler(ConditionalSampler):
    """The global draws of a virtual mixture, in the coordinates of `subspace`."""

    subspace: Subspace
    weights: FloatArray  # (chain, draw, support)
    means: FloatArray  # (chain, draw, class, component)
    covariances: FloatArray  # (chain, draw, class, component, component)
    concentration: Vector  # (class,)
    boxes: DirichletBoxes
    is_point_estimate: bool  # whether every draw is the posterior mode from EM

    @property
    def block_size(self) -> int:
        """The maximum number of pixels per block, which bounds the memory of the box posterior."""
        return MAX_BOX_POSTERIOR_VALUES // len(self.boxes.support_index)

    def get_parameters(self, chain_index: int, draw_index: int) -> MixtureParameters:
        """Return one global draw."""
        return MixtureParameters(
            weights=self.weights[chain_index, draw_index],
            means=self.means[chain_index, draw_index],
            covariances=self.covariances[chain_index, draw_index],
            concentration=self.concentration,
            boxes=self.boxes,
        )

    def sample_abundances(
        self,
        rng: np.random.Generator,
        pixels: Pixels,
        on_draw: DrawCallback,
        threads: int,
        on_progress: ProgressCallback,
    ) -> xr.Dataset:
        """Pass each draw (pixel, endmember) to `on_draw`, and return the step's statistics."""
        scores = self.subspace.project_spectra(pixels.spectra)
        initial_points = []
        for chain_index in range(self.chain_count):
            support_index, abundances = self.get_parameters(chain_index, 0).estimate_abundances(scores)
            initial_points.append({"support_index": support_index, "abundances": abundances})
        return run_steps(
            rng,
            [VirtualAbundanceStep(rng, scores, self.get_parameters, self.is_point_estimate)],
            initial_points,
            WARMUP_ITERATION_COUNT,
            self.draw_count,
            lambda point: on_draw(point["abundances"]),
            on_progress,
        )

    def compute_point_estimate(self, pixels: Pixels) -> Matrix | None:
        """Return the most probable fractions (pixel, endmember) after a fit by EM, and otherwise None."""
        if not self.is_point_estimate:
            return None
        scores = self.subspace.project_spectra(pixels.spectra)
        return self.get_parameters(0, 0).estimate_abundances(scores)[1]

    def run_pilot(
        self,
        rng: np.random.Generator,
        unmixing_input: UnmixingInput,
        sampler_config: SamplerConfig,
        on_progress: ProgressCallback,
    ) -> PilotRun:
        """Sample the pilot pixels, and evaluate the log likelihood of a uniform sample of the scene."""
        pixels = self.select_pilot_pixels(unmixing_input, sampler_config)
        observed_pixels = select_observed_pixels(unmixing_input.pixels)
        sample_stats, summary, kept_draws = self.summarize_pilot_pixels(
            rng, pixels, sampler_config, on_progress
        )
        return PilotRun(
            pixels=pixels,
            sample_stats=sample_stats,
            summary=summary,
            kept_draws=kept_draws,
            observed_pixels=observed_pixels,
            log_likelihood=self._compute_log_likelihood(observed_pixels),
            simulate_spectra=partial(self._simulate_spectra, observed_pixels.spectra.astype(float)),
        )

    def _simulate_spectra(
        self, observed_spectra: Matrix, rng: np.random.Generator, fractions: Matrix
    ) -> Matrix:
        """Return spectra (pixel, band) of `fractions` (pixel, endmember), under one random global draw."""
        parameters = self.get_parameters(*rng.integers((self.chain_count, self.draw_count)))
        scores = draw_mixtures(rng, fractions, parameters.means, parameters.covariances)
        return simulate_full_spectra(rng, self.subspace, scores, observed_spectra)

    def _compute_log_likelihood(self, pixels: Pixels) -> FloatArray:
        """Return the log density (chain, draw, pixel) in all bands, with the fractions marginalised."""
        spectra = pixels.spectra.astype(float)
        scores = self.subspace.project_spectra(spectra)
        log_densities = np.empty((self.chain_count, self.draw_count, len(scores)))
        if self.is_point_estimate:
            log_densities[:] = self.get_parameters(0, 0).compute_log_density(scores)
        else:
            for index in np.ndindex(self.chain_count, self.draw_count):
                log_densities[index] = self.get_parameters(*index).compute_log_density(scores)
        return extend_to_all_bands(log_densities, self.subspace, spectra)

    def thin_draws(self, stride: int) -> Self:
        """Return the sampler with every `stride`-th draw. The maps need fewer draws than R-hat does."""
        weights = np.ascontiguousarray(self.weights[:, ::stride])
        return replace(
            self,
            draw_count=weights.shape[1],
            weights=weights,
            means=np.ascontiguousarray(self.means[:, ::stride]),
            covariances=np.ascontiguousarray(self.covariances[:, ::stride]),
        )

    def resample_monitored(
        self, rng: np.random.Generator, pilot: PilotRun, sampler_config: SamplerConfig
    ) -> PilotRun:
        """Return the `pilot` of a thinned sampler, with its (chain, draw) arrays recomputed for all draws."""
        monitored_pixels = pilot.pixels.select_rows(pilot.pixels.sample_rows(MONITORED_PIXEL_COUNT))
        sample_stats, summary, _ = self.summarize_pilot_pixels(
            rng, monitored_pixels, replace(sampler_config, keep_draws=0), lambda _: None
        )
        return replace(
            pilot,
            sample_stats=sample_stats,
            summary=replace(pilot.summary, monitored_draws=summary.monitored_draws),
            log_likelihood=self._compute_log_likelihood(pilot.observed_pixels),
        )
