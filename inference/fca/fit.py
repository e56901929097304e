"""FCA's global stage, a cut posterior: the library, then the prevalence, then the scales.

Each part is a PyMC model that is sampled given draws from the previous one, with no feedback.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from bayesunmix.core.progress import StartStage
from bayesunmix.inference.config import SamplerConfig, get_default_draw_count
from bayesunmix.inference.corrections.shared_errors import compute_base_correlation
from bayesunmix.inference.fca.conditional import FCAConditionalSampler, select_mrf_pixels
from bayesunmix.inference.fca.learning.library_ensemble import LibraryEnsemble, learn_library
from bayesunmix.inference.fca.mrf_estimation import estimate_mrf_priors
from bayesunmix.inference.fca.parameters import to_reported_scales
from bayesunmix.inference.fca.preparation import (
    PreparedModels,
    prepare_given_library,
    prepare_learnt_libraries,
)
from bayesunmix.inference.fca.prevalence.sampler import start_prevalence_chains
from bayesunmix.inference.fca.scales.marginalized_nuts import validate_nuts_input
from bayesunmix.inference.fca.scales.sampler import ScaleSampler
from bayesunmix.inference.online_summary import OnlineSummary
from bayesunmix.inference.records import GlobalFit
from bayesunmix.inference.runners import ResumableChains
from bayesunmix.inputs.unmixing_input import UnmixingInput
from bayesunmix.models.distributions.mrf import get_context_coordinates
from bayesunmix.models.fca.defaults import compute_min_pixel_rms
from bayesunmix.models.fca.model import FCAPriors
from bayesunmix.models.options import FCAOptions
from bayesunmix.result.fit import MONITORED_PIXEL_COUNT, UNORDERED_ATTRIBUTE, PilotRun

SCALE_STAGE_PIXEL_COUNT = 512  # enough to determine the three scales, and few enough for long chains
SCALE_STAGE_SWEEP_COUNT = 750  # per chain, at the default number of draws
MIN_LEARNT_TEMPERING_EXPONENT = 0.12  # applies where learnt classes overlap
PIXEL_WARMUP_COUNT = 6  # given the global variables, a pixel's chain mixes within a few sweeps
MRF_WARMUP_COUNT = 50  # coupled pixels mix more slowly
MRF_NOTE = (
    "Neighbours count as independent evidence of which materials are present. "
    "A small fraction that extends over a whole patch can be missed, with intervals that are too narrow."
)


@dataclass(kw_only=True)
class _FCAGlobalStage:
    """The estimates that are made once, and the samplers that an extension continues."""

    rng: np.random.Generator
    unmixing_input: UnmixingInput
    start_stage: StartStage
    library_ensemble: LibraryEnsemble | None  # None if no class was learnt
    prepared: PreparedModels
    priors: FCAPriors  # with the prevalence fixed
    prevalence_chains: ResumableChains
    scale_sampler: ScaleSampler
    options: FCAOptions
    has_mrf: bool
    mrf_priors: FCAPriors | None = None  # estimated in the first run

    def _collect_settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {
            "power": self.priors.tempering_exponent,
            "components": self.prepared.subspace.basis.shape[1],
            "global_pixels": len(self.scale_sampler.scores),
            "marginal_scales": self.scale_sampler.marginal_posterior is not None,
            "context": self.options.context or "none",
            "shared_errors": self.options.shared_errors in (None, True),
            "min_pixel_rms": compute_min_pixel_rms(self.prepared.library),
        }
        if self.mrf_priors:
            settings["context_strength"] = self.mrf_priors.context_strength
            settings["context_prevalence"] = self.mrf_priors.prevalence_bounds[0].tolist()
        if self.library_ensemble:
            settings["learning_pixels"] = self.library_ensemble.pixel_count
        return settings | self.prepared.settings

    def _collect_notes(self) -> list[str]:
        learning_notes = self.library_ensemble.notes if self.library_ensemble else []
        mrf_notes = [MRF_NOTE] if self.has_mrf else []
        return learning_notes + self.prepared.notes + mrf_notes

    def _build_conditional_sampler(
        self, scale_draws: xr.Dataset, config: SamplerConfig
    ) -> FCAConditionalSampler:
        sampler = FCAConditionalSampler(
            names=self.unmixing_input.class_names,
            chain_count=config.chains,
            draw_count=config.draws,
            subspace=self.prepared.subspace,
            priors=self.priors,
            global_draws={str(name): variable.values for name, variable in scale_draws.data_vars.items()},
            warmup_count=PIXEL_WARMUP_COUNT,
            base_correlation=compute_base_correlation(self.prepared.library, self.prepared.shared_residual),
            alternatives=self.prepared.alternatives,
        )
        if not self.has_mrf:
            return sampler
        if self.mrf_priors is None:
            self.start_stage("Estimating the Markov random field")
            bounds = self.prepared.priors.prevalence_bounds
            self.mrf_priors = estimate_mrf_priors(
                self.rng, self.unmixing_input, sampler, bounds, config.cores
            )
        return replace(sampler, mrf_priors=self.mrf_priors, warmup_count=max(config.tune, MRF_WARMUP_COUNT))

    def _sample_scales_and_pilot(
        self, config: SamplerConfig
    ) -> tuple[xr.Dataset, FCAConditionalSampler, PilotRun]:
        """Sample the scales. If their chains hold every pixel's fractions, those are the pilot run."""
        pixels = self.unmixing_input.pixels
        if not self.scale_sampler.provides_fractions:
            on_progress = self.start_stage("Sampling the noise, brightness and variability")
            scale_draws, _ = self.scale_sampler.sample_scales(config, None, on_progress)
            sampler = self._build_conditional_sampler(scale_draws, config)
            on_progress = self.start_stage("Sampling the fractions")
            return scale_draws, sampler, sampler.run_pilot(self.rng, self.unmixing_input, config, on_progress)
        class_count = len(self.unmixing_input.class_names)
        kept_draws = np.empty((config.keep_draws, len(pixels), class_count), np.float32)
        accumulator = OnlineSummary(
            config.chains, config.draws, kept_draws, pixels.sample_rows(MONITORED_PIXEL_COUNT)
        )
        on_progress = self.start_stage("Sampling the fractions")
        scale_draws, stats = self.scale_sampler.sample_scales(config, accumulator, on_progress)
        sampler = self._build_conditional_sampler(scale_draws, config)
        summary = accumulator.compute_summary()
        pilot = sampler.build_pilot_run(self.rng, self.unmixing_input, pixels, stats, summary, kept_draws)
        return scale_draws, sampler, pilot

    def build_fit(self, config: SamplerConfig) -> GlobalFit:
        """Extend the chains to `config.draws`, and sample the pilot pixels given their draws."""
        scale_draws, sampler, pilot = self._sample_scales_and_pilot(config)
        prevalence_draws, _ = self.prevalence_chains.run(
            config.draws, lambda point: None, lambda proportion: None
        )
        posterior = to_reported_scales(
            scale_draws.drop_vars("library", errors="ignore"), self.prepared.subspace.scale
        )
        posterior["prevalence"] = prevalence_draws["prevalence"].variable
        ensemble = self.library_ensemble
        if ensemble:
            endmembers = ensemble.endmembers.take(range(config.draws), axis=1, mode="wrap")
            posterior["endmembers"] = (
                ("chain", "draw", "endmember", "band"),
                endmembers,
                {UNORDERED_ATTRIBUTE: 1},
            )
            spectrum_mean = ensemble.endmembers.mean((0, 1))
            mean_fractions = pilot.summary.maps["abundance_mean"].mean(0)
            warnings = ensemble.collect_warnings(self.priors.tempering_exponent, mean_fractions)
        else:
            spectrum_mean = np.array([spectra.mean(0) for spectra in self.prepared.library])
            warnings = self.prepared.warnings
        return GlobalFit(
            config=config,
            posterior=posterior,
            conditional_sampler=sampler,
            pilot=pilot,
            spectrum_mean=spectrum_mean,
            spectrum_sd=np.array([spectra.std(0) for spectra in self.prepared.library]),
            settings=self._collect_settings(),
            notes=self._collect_notes(),
            warnings=warnings,
            extend_chains=self.build_fit if self.scale_sampler.is_resumable else None,
        )


def fit_fca(
    rng: np.random.Generator,
    unmixing_input: UnmixingInput,
    config: SamplerConfig,
    options: FCAOptions,
    adapt: bool,
    start_stage: StartStage,
) -> GlobalFit:
    """Run the global stage of the default variant."""
    has_mrf = False
    if options.context not in (None, "none"):
        has_mrf = get_context_coordinates(select_mrf_pixels(unmixing_input), options.context) is not None
    if config.sampler == "nuts":
        validate_nuts_input(unmixing_input, has_mrf)

    ensemble = learn_library(rng, unmixing_input, config, adapt, start_stage)
    start_stage("Estimating the mismatch and the prevalence")
    if ensemble is None:
        prepared = prepare_given_library(rng, unmixing_input, options.power, adapt, options.subclasses)
    else:
        prepared = prepare_learnt_libraries(rng, unmixing_input, ensemble.libraries, options.power)
    prevalence, prevalence_chains = start_prevalence_chains(
        rng,
        unmixing_input.class_names,
        prepared.supports,
        prepared.pixel_weights,
        prepared.priors.prevalence_bounds,
        config,
    )
    priors = replace(prepared.priors, prevalence_bounds=(prevalence, prevalence))
    if ensemble and options.power is None:  # the boundary between overlapping classes is not identifiable
        exponent = priors.tempering_exponent / ensemble.relative_class_variability**2
        priors = replace(priors, tempering_exponent=max(exponent, MIN_LEARNT_TEMPERING_EXPONENT))

    pixels = unmixing_input.pixels
    rows = pixels.sample_rows(SCALE_STAGE_PIXEL_COUNT)
    samples_full_model = not (has_mrf or prepared.alternatives or priors.subclasses)
    scale_sampler = ScaleSampler(
        rng,
        prepared.subspace.project_spectra(pixels.spectra[rows]),
        priors,
        config,
        SCALE_STAGE_SWEEP_COUNT // get_default_draw_count(len(pixels)),
        provides_fractions=samples_full_model and unmixing_input.has_all_pixels and len(rows) == len(pixels),
    )
    stage = _FCAGlobalStage(
        rng=rng,
        unmixing_input=unmixing_input,
        start_stage=start_stage,
        library_ensemble=ensemble,
        prepared=prepared,
        priors=priors,
        prevalence_chains=prevalence_chains,
        scale_sampler=scale_sampler,
        options=options,
        has_mrf=has_mrf,
    )
    return stage.build_fit(config)
