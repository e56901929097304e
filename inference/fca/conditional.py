"""The sampler of FCA's fractions, conditional on draws of its global variables."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import pymc as pm
import xarray as xr
from pymc.step_methods.compound import BlockedStep

from bayesunmix.core.locks import global_state_lock
from bayesunmix.core.progress import ProgressCallback
from bayesunmix.core.subspace import Subspace
from bayesunmix.core.types import AnyArray, Float32Array, IndexArray
from bayesunmix.inference.conditional import ConditionalSampler, DrawCallback
from bayesunmix.inference.config import ResourceLimits, SamplerConfig
from bayesunmix.inference.corrections.shared_errors import correlate_similar_pixels
from bayesunmix.inference.fca.gibbs.initialization import draw_initial_points
from bayesunmix.inference.fca.gibbs.step import FractionalGibbs
from bayesunmix.inference.fca.parameters import SCALE_VARIABLES, FCAParameters, compute_median_values
from bayesunmix.inference.fca.pixel_stage.model_average import ModelAverageStep, ModelChains, schedule_models
from bayesunmix.inference.fca.pixel_stage.plug_in import is_plug_in_accurate
from bayesunmix.inference.fca.pixel_stage.summary import AveragedModels, summarize_by_quadrature
from bayesunmix.inference.fca.predictive import compute_predictive_log_densities, simulate_spectra
from bayesunmix.inference.fca.quadrature import MAX_QUADRATURE_CLASS_COUNT
from bayesunmix.inference.online_summary import select_kept_draws
from bayesunmix.inference.pixel_summary import PixelSummary, SummaryRequest
from bayesunmix.inference.runners import run_steps
from bayesunmix.inference.steps.cut_posterior import INNER_STEP_COUNT, CutPosteriorStep
from bayesunmix.inputs.pixels import Pixels
from bayesunmix.inputs.unmixing_input import UnmixingInput
from bayesunmix.models.distributions.mrf import get_context_coordinates
from bayesunmix.models.fca.model import FCAPriors, build_fca_model
from bayesunmix.result.fit import AbundanceSummary, PilotRun, select_observed_pixels

MAX_BLOCK_VALUES = 2**16  # pixels times classes in one block, which bounds the working memory
MAX_MRF_BLOCK_VALUES = 2**18  # the same limit with a Markov random field (MRF)
MRF_HALO_PIXELS = 12  # under an MRF, the effect of a block's boundary extends over several pixels
WINDOW_SIDE_PIXELS = 16  # of the square windows from which the MRF's parameters are estimated
WINDOWS_PER_SIDE = 6


def select_mrf_pixels(unmixing_input: UnmixingInput, limits: ResourceLimits | None = None) -> Pixels:
    """Return pixels with their neighbours: an image that fits in one block, or windows of a larger one."""
    max_pixel_count = MAX_MRF_BLOCK_VALUES // len(unmixing_input.class_names)
    if limits is not None:
        max_pixel_count = limits.cap_block_size(max_pixel_count)
    return unmixing_input.sample_region(
        max_pixel_count, WINDOW_SIDE_PIXELS, WINDOW_SIDE_PIXELS, WINDOWS_PER_SIDE
    )


@dataclass(frozen=True)
class AlternativeModel:
    """A model that is averaged with the library's model. All its global variables are fixed."""

    weight: float
    priors: FCAPriors


@dataclass(frozen=True)
class FCAConditionalSampler(ConditionalSampler):
    """A fitted FCA model, which samples the fractions of any pixels by quadrature or by Metropolis chains."""

    subspace: Subspace
    priors: FCAPriors  # of the library's model
    global_draws: dict[str, AnyArray]  # (chain, draw, ...): each global variable that `priors` leaves free
    warmup_count: int
    base_correlation: float  # see `compute_base_correlation`
    mrf_priors: FCAPriors | None = None  # replaces `priors`, with the MRF strength and the prevalence fixed
    alternatives: dict[str, AlternativeModel] = field(default_factory=dict)

    @property
    def block_size(self) -> int:
        """The maximum number of pixels in one block."""
        max_value_count = MAX_BLOCK_VALUES if self.mrf_priors is None else MAX_MRF_BLOCK_VALUES
        return max_value_count // len(self.names)

    @property
    def halo(self) -> int:
        """The overlap between blocks, in pixels."""
        return 0 if self.mrf_priors is None else MRF_HALO_PIXELS

    @cached_property
    def uses_quadrature(self) -> bool:
        """Whether the fractions can be integrated at the medians of the global draws, without chains."""
        return (
            self.mrf_priors is None
            and self.global_draws.keys() <= set(SCALE_VARIABLES)
            and len(self.names) <= MAX_QUADRATURE_CLASS_COUNT
            and is_plug_in_accurate(self.priors, self.global_draws)
        )

    def _get_model_weights(self) -> list[float]:
        """Return the weight of the library's model, followed by those of the alternatives."""
        alternative_weights = [alternative.weight for alternative in self.alternatives.values()]
        return [1 - sum(alternative_weights), *alternative_weights]

    def _schedule_models(self) -> IndexArray:
        """Return the model index (chain * draw,) of each draw. The library's model has index 0."""
        return schedule_models(self._get_model_weights(), self.chain_count * self.draw_count)

    def _get_alternative_priors(self) -> list[FCAPriors]:
        """Return the priors of the alternatives, with the prevalence and MRF of the library's model."""
        library_priors = self.mrf_priors or self.priors
        return [
            replace(
                alternative.priors,
                prevalence_bounds=library_priors.prevalence_bounds,
                context_strength=library_priors.context_strength,
            )
            for alternative in self.alternatives.values()
        ]

    def _compute_median_parameters(self) -> FCAParameters:
        return FCAParameters.from_priors(self.priors, compute_median_values(self.global_draws))

    def _build_chains(self, rng: np.random.Generator, model: pm.Model, threads: int) -> ModelChains:
        """Return steps that read the free global variables from `global_draws`, and sample the others."""
        upstream_variables = [variable for variable in model.free_RVs if variable.name in self.global_draws]
        sampled_variables = [
            variable for variable in model.free_RVs if variable.name not in self.global_draws
        ]
        upstream_draws = {variable.name: self.global_draws[variable.name] for variable in upstream_variables}
        steps: list[BlockedStep] = []
        with global_state_lock:
            if upstream_variables:
                steps.append(CutPosteriorStep(upstream_variables, upstream_draws, model=model))
            steps.append(FractionalGibbs(sampled_variables, model=model, threads=threads))
        return ModelChains(steps, draw_initial_points(rng, model, upstream_draws, self.chain_count))

    def sample_abundances(
        self,
        rng: np.random.Generator,
        pixels: Pixels,
        on_draw: DrawCallback,
        threads: int,
        on_progress: ProgressCallback,
    ) -> xr.Dataset:
        """Pass each Metropolis draw of the fractions to `on_draw`, and return the step statistics."""
        scores = self.subspace.project_spectra(pixels.spectra)
        coordinates = get_context_coordinates(pixels, None if self.mrf_priors is None else "mrf")
        model_priors = [self.mrf_priors or self.priors, *self._get_alternative_priors()]
        with global_state_lock:
            models = [build_fca_model(scores, priors, coordinates) for priors in model_priors]
        model_chains = [self._build_chains(rng, model, threads) for model in models]
        return run_steps(
            rng,
            [ModelAverageStep(model_chains, self._schedule_models())],
            model_chains[0].initial_points,
            self.warmup_count,
            self.draw_count,
            lambda point: on_draw(point["abundances"]),
            on_progress,
        )

    def summarize_pixels(
        self,
        rng: np.random.Generator,
        pixels: Pixels,
        request: SummaryRequest,
        threads: int,
        on_progress: ProgressCallback,
    ) -> PixelSummary:
        """Return the maps and kept draws of `pixels`, by quadrature if `uses_quadrature`."""
        summarize_by_chains = super().summarize_pixels
        if not self.uses_quadrature:
            return summarize_by_chains(rng, pixels, request, threads, on_progress)

        def summarize_unresolved_rows(
            rows: IndexArray, row_request: SummaryRequest, on_row_progress: ProgressCallback
        ) -> PixelSummary:
            return summarize_by_chains(rng, pixels.select_rows(rows), row_request, threads, on_row_progress)

        alternative_parameters = map(FCAParameters.from_priors, self._get_alternative_priors())
        models = AveragedModels(
            scores=self.subspace.project_spectra(pixels.spectra),
            parameters=[self._compute_median_parameters(), *alternative_parameters],
            weights=self._get_model_weights(),
            schedule=self._schedule_models().reshape(self.chain_count, self.draw_count),
        )
        return summarize_by_quadrature(rng, models, request, summarize_unresolved_rows, on_progress)

    def _get_draw_groups(self) -> IndexArray:
        """Return the library index (chain * draw,) of each draw, or its model index with a single library."""
        if "library" not in self.global_draws:
            return self._schedule_models()
        # `CutPosteriorStep` advances the global draw once every `INNER_STEP_COUNT` draws.
        global_indices = np.arange(self.draw_count) // INNER_STEP_COUNT * INNER_STEP_COUNT
        return self.global_draws["library"][:, global_indices].ravel()

    def correlate_draws(self, rng: np.random.Generator, kept_draws: Float32Array, spectra: AnyArray) -> None:
        """Reorder `kept_draws` (sample, pixel, class) in place, to correlate similar `spectra`."""
        parameters = self._compute_median_parameters()
        group_indices = self._get_draw_groups()
        correlate_similar_pixels(
            rng,
            kept_draws,
            self.subspace.project_spectra(spectra),
            parameters.compute_similarity_embedding(),
            tempering_exponent=parameters.tempering_exponent,
            base_correlation=self.base_correlation,
            group_indices=group_indices[select_kept_draws(len(group_indices), len(kept_draws))],
        )

    def run_pilot(
        self,
        rng: np.random.Generator,
        unmixing_input: UnmixingInput,
        sampler_config: SamplerConfig,
        on_progress: ProgressCallback,
    ) -> PilotRun:
        """Sample the fractions of the pixels from which the diagnostics are computed."""
        if self.mrf_priors is None:
            pixels = self.select_pilot_pixels(unmixing_input, sampler_config)
        else:
            pixels = select_mrf_pixels(unmixing_input, sampler_config.limits)
        sample_stats, summary, kept_draws = self.summarize_pilot_pixels(
            rng, pixels, sampler_config, on_progress
        )
        return self.build_pilot_run(rng, unmixing_input, pixels, sample_stats, summary, kept_draws)

    def build_pilot_run(
        self,
        rng: np.random.Generator,
        unmixing_input: UnmixingInput,
        pixels: Pixels,
        sample_stats: xr.Dataset,
        summary: AbundanceSummary,
        kept_draws: Float32Array,
    ) -> PilotRun:
        """Return the sampled `pixels` as a `PilotRun`, with predictive densities and a simulator added."""
        observed_pixels = select_observed_pixels(unmixing_input.pixels)
        spectra = observed_pixels.spectra.astype(float)
        global_draws = {name: draws[:, : self.draw_count] for name, draws in self.global_draws.items()}
        log_likelihood = compute_predictive_log_densities(
            rng, spectra, self.subspace, self.priors, global_draws
        )
        return PilotRun(
            pixels=pixels,
            sample_stats=sample_stats,
            summary=summary,
            kept_draws=kept_draws,
            observed_pixels=observed_pixels,
            log_likelihood=log_likelihood,
            simulate_spectra=partial(simulate_spectra, self.subspace, self.priors, global_draws, spectra),
        )
