"""The global stage of the Gaussian-process field. Unknown endmembers are first learnt by FCA."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bayesunmix.core.errors import InputError
from bayesunmix.core.joint_diagonalization import JointDiagonalization
from bayesunmix.core.progress import StartStage
from bayesunmix.core.types import Matrix, Point
from bayesunmix.inference.conditional import get_map_draw_count, thin_draws
from bayesunmix.inference.config import SamplerConfig
from bayesunmix.inference.fca.learning.library_ensemble import learn_library
from bayesunmix.inference.fca.parameters import to_reported_scales
from bayesunmix.inference.gp.conditional import GPConditionalSampler, select_field_pixels
from bayesunmix.inference.gp.draw_collector import DrawCollector
from bayesunmix.inference.gp.mismatch import FieldMismatch, fit_field_mismatch
from bayesunmix.inference.gp.step import LANGEVIN_SAMPLERS, FieldGibbs
from bayesunmix.inference.nuts import NutsChains
from bayesunmix.inference.records import GlobalFit
from bayesunmix.inference.runners import ResumableChains, can_retain_draws
from bayesunmix.inference.spec import get_standard_chain_length
from bayesunmix.inputs.pixels import Pixels
from bayesunmix.inputs.unmixing_input import UnmixingInput
from bayesunmix.models.fca.defaults import compute_min_pixel_rms
from bayesunmix.models.gp.defaults import (
    build_class_priors,
    build_gp_priors,
    compute_gp_initial_point,
    get_observed_mask,
)
from bayesunmix.models.gp.model import LOG_NORMAL_VARIABLES, GPPriors, build_gp_model
from bayesunmix.models.options import GPOptions
from bayesunmix.result.fit import DiagnosticWarning

MIN_CONCURRENT_PIXELS = 4000  # with fewer, concurrent chains mostly wait for the GIL
UNADJUSTED_LANGEVIN_WARNING = DiagnosticWarning(
    "Unadjusted Langevin draws are biased by their step size, and so are their intervals.",
    "Use them to study the algorithm, and the default sampler for results.",
)


@dataclass(frozen=True, kw_only=True)
class _GPGlobalStage:
    """The state that is independent of the number of draws, and the chains that an extension continues."""

    options: GPOptions
    pixels: Pixels
    lattice_shape: tuple[int, int]
    library: list[Matrix]  # the spectra (spectrum, band) of each class
    diagonalization: JointDiagonalization
    priors: GPPriors
    mismatch: FieldMismatch
    notes: list[str]
    chains: ResumableChains | NutsChains
    summary_seed: int  # of the random stream that summarises the draws
    start_stage: StartStage

    def _collect_settings(self, variance_inflation: float) -> dict[str, Any]:
        settings = {
            "kernel": self.options.kernel,
            "likelihood": self.options.likelihood,
            "components": self.priors.class_mean.shape[1],
            "widening": variance_inflation,
            "metropolis": bool(self.options.metropolis),
        }
        if self.priors.variation:
            settings["shared_errors"] = bool(self.options.shared_errors)
            settings["power"] = self.priors.variation.tempering_exponent
            settings["min_pixel_rms"] = compute_min_pixel_rms(self.library)
        return settings | self.mismatch.settings

    def _build_posterior(self, trace: xr.Dataset) -> tuple[xr.Dataset, Matrix]:
        """Return `trace` in the cube's bands and units, and the endmembers' means (endmember, band)."""
        posterior = to_reported_scales(trace, self.diagonalization.subspace.scale)
        library_mean = np.array([spectra.mean(0) for spectra in self.library])
        if "class_mean" not in trace:
            return posterior, library_mean
        known_count = len(self.library) - len(self.priors.mean_sd)
        unknown_means = trace["class_mean"].values.reshape(-1, *self.priors.mean_sd.shape)
        score_shifts = np.pad(
            unknown_means - self.priors.class_mean[known_count:], ((0, 0), (known_count, 0), (0, 0))
        )
        shifts = self.diagonalization.reconstruct_spectra(score_shifts)
        endmembers = (library_mean + shifts).reshape(
            trace.sizes["chain"], trace.sizes["draw"], *library_mean.shape
        )
        posterior = posterior.drop_dims(["unknown", "component"])
        posterior["endmembers"] = ("chain", "draw", "endmember", "band"), endmembers
        return posterior, library_mean + shifts.mean(0)

    def build_fit(self, config: SamplerConfig) -> GlobalFit:
        """Extend the chains to `config.draws`, and summarise all their draws."""
        rng = np.random.default_rng(self.summary_seed)
        inflation_sd = self.options.widening
        if inflation_sd is None and self.priors.variation is None:
            inflation_sd = 0.0  # the published white-noise model is not corrected by default
        collector = DrawCollector(
            rng,
            self.pixels,
            self.priors,
            inflation_sd,
            config,
            config.draws,
            self.mismatch.min_variance_inflation,
        )
        trace, stats = self.chains.run(
            config.draws, collector.on_draw, self.start_stage("Sampling the field")
        )
        draws = {str(name): variable.values for name, variable in trace.data_vars.items()}
        pilot = collector.build_pilot_run(rng, self.diagonalization, self.chains.model, draws, stats)

        variance_inflation = float(collector.variance_inflator.inflation_sd or 0)
        map_draw_count = get_map_draw_count(config)
        field_means = np.reshape(collector.field_mean_draws, (config.chains, config.draws, -1))
        global_draws = thin_draws(draws | {"field_mean": field_means}, map_draw_count)
        field_mean_draws = global_draws.pop("field_mean")
        sampler = GPConditionalSampler(
            names=self.priors.endmember_names,
            chain_count=config.chains,
            draw_count=map_draw_count,
            diagonalization=self.diagonalization,
            priors=self.priors,
            global_draws=global_draws,
            field_mean_draws=field_mean_draws,
            lattice_shape=self.lattice_shape,
            warmup_count=config.tune,
            variance_inflation=variance_inflation,
        )
        posterior, spectrum_mean = self._build_posterior(trace)
        return GlobalFit(
            config=config,
            posterior=posterior,
            conditional_sampler=sampler,
            pilot=pilot,
            spectrum_mean=spectrum_mean,
            spectrum_sd=np.array([spectra.std(0) for spectra in self.library]),
            settings=self._collect_settings(variance_inflation),
            notes=self.notes,
            warnings=[] if self.options.metropolis else [UNADJUSTED_LANGEVIN_WARNING],
            extend_chains=self.build_fit if self.chains.is_resumable else None,
        )


def _jitter_initial_point(rng: np.random.Generator, point: Point) -> Point:
    scales = {
        name: value * rng.lognormal(0, 0.3) for name, value in point.items() if name in LOG_NORMAL_VARIABLES
    }
    return point | scales | {"field": point["field"] * rng.uniform(0.95, 1.05)}


def _start_chains(
    rng: np.random.Generator,
    model: pm.Model,
    central_point: Point,
    pixel_count: int,
    config: SamplerConfig,
    options: GPOptions,
) -> ResumableChains | NutsChains:
    initial_points = [_jitter_initial_point(rng, central_point) for _ in range(config.chains)]
    if config.sampler == "nuts":
        return NutsChains(rng, model, initial_points, config.tune)
    value_count = config.chains * config.draws * central_point["field"].size
    concurrent_chain_count = 1
    if pixel_count >= MIN_CONCURRENT_PIXELS and can_retain_draws(value_count, config.limits):
        concurrent_chain_count = min(config.cores, config.chains)

    def build_steps() -> list[FieldGibbs]:
        step = FieldGibbs(
            model.free_RVs,
            model=model,
            dynamics=config.sampler,
            metropolis=options.metropolis,
            threads=config.cores // concurrent_chain_count,
        )
        return [step]

    return ResumableChains(
        rng,
        model,
        build_steps,
        initial_points,
        config.tune,
        "field",
        thread_count=concurrent_chain_count,
        limits=config.limits,
    )


def fit_gp(
    rng: np.random.Generator,
    unmixing_input: UnmixingInput,
    config: SamplerConfig,
    options: GPOptions,
    adapt: bool,
    start_stage: StartStage,
) -> GlobalFit:
    """Run the field's global stage, on all of a small image or on windows of a large one."""
    pixels = select_field_pixels(unmixing_input)
    field_input = replace(unmixing_input, pixels=pixels)
    observed_mask = get_observed_mask(field_input, options)
    if not options.metropolis and config.sampler not in LANGEVIN_SAMPLERS:
        raise InputError(
            f"metropolis is False and sampler is {config.sampler!r}, but only "
            f"{' and '.join(LANGEVIN_SAMPLERS)} can be left unadjusted; choose one as the sampler"
        )

    draws, tune = get_standard_chain_length(unmixing_input, "gibbs")
    ensemble = learn_library(rng, unmixing_input, replace(config, draws=draws, tune=tune), False, start_stage)
    library = unmixing_input.known_spectra if ensemble is None else ensemble.libraries[-1]
    subspace, class_priors = build_class_priors(field_input, library, options)
    if adapt and ensemble is None and options.likelihood == "variable":
        mismatch = fit_field_mismatch(rng, unmixing_input, subspace, class_priors)
    else:
        mismatch = FieldMismatch(subspace, class_priors, 0.0, {}, [])

    known_count = len(unmixing_input.known_spectra)
    bundle_sizes = np.array([len(spectra) for spectra in library[known_count:]], float)
    diagonalization, priors = build_gp_priors(
        field_input, library, bundle_sizes, options, mismatch.subspace, mismatch.priors
    )
    scores = diagonalization.project_spectra(pixels.spectra)
    model = build_gp_model(scores, observed_mask, priors, transformed=config.sampler == "nuts")
    central_point = compute_gp_initial_point(scores, observed_mask, priors)
    chains = _start_chains(rng, model, central_point, len(pixels), config, options)
    stage = _GPGlobalStage(
        options=options,
        pixels=pixels,
        lattice_shape=observed_mask.shape,
        library=library,
        diagonalization=diagonalization,
        priors=priors,
        mismatch=mismatch,
        notes=(ensemble.notes if ensemble else []) + mismatch.notes,
        chains=chains,
        summary_seed=int(rng.integers(2**63)),
        start_stage=start_stage,
    )
    return stage.build_fit(config)
