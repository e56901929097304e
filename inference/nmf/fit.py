"""NMF's global stage.

A cube of modest size is sampled jointly. For a larger one, a sample of pixels gives the endmembers and
variances, and every pixel is then sampled given their draws: a cut posterior.
"""

from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import numpy as np
import xarray as xr
from scipy.optimize import linear_sum_assignment

from bayesunmix.core.errors import InputError
from bayesunmix.core.progress import StartStage
from bayesunmix.core.types import Float32Array, FloatArray, IndexArray, Matrix, Point
from bayesunmix.inference.conditional import MAP_DRAW_COUNT, get_map_draw_count, thin_draws
from bayesunmix.inference.config import SamplerConfig
from bayesunmix.inference.nmf.conditional import (
    NMFConditionalSampler,
    build_nmf_pilot_run,
    inflate_unmeasured_variance,
)
from bayesunmix.inference.nmf.cross_validation import estimate_excess_error
from bayesunmix.inference.nuts import NutsChains
from bayesunmix.inference.online_summary import OnlineSummary
from bayesunmix.inference.records import GlobalFit
from bayesunmix.inference.runners import ResumableChains
from bayesunmix.inference.steps.nmf import VARIANCE_VARIABLES, VolumeGibbs
from bayesunmix.inputs.pixels import Pixels
from bayesunmix.inputs.unmixing_input import UnmixingInput
from bayesunmix.models.nmf.defaults import build_default_priors, compute_nmf_initial_point
from bayesunmix.models.nmf.initial_estimate import InitialEstimate, compute_initial_estimate
from bayesunmix.models.nmf.model import NMFPriors, build_nmf_model
from bayesunmix.models.options import NMFOptions
from bayesunmix.result.fit import MONITORED_PIXEL_COUNT, AbundanceSummary

MAX_ENDMEMBER_DRAW_BYTES = 2**32
INITIAL_JITTER_SD = 0.05  # relative to the size of the initial simplex
MIN_SUMMARIZED_PIXEL_DRAWS = 400_000  # pixels times draws per chain; beyond it, the maps use thinned draws
MAX_LOG_GAMMA = 700  # a larger value would overflow float64


@dataclass(frozen=True, kw_only=True)
class _NMFGlobalStage:
    """The state that is independent of the number of draws, and the chains that an extension continues."""

    unmixing_input: UnmixingInput
    options: NMFOptions
    estimate: InitialEstimate
    priors: NMFPriors
    variance_inflation: float
    constrained_rows: IndexArray  # the input's pixels that have a known fraction
    pixels: Pixels  # those that the chains sample
    known_fractions: Matrix  # (pixel, endmember) of `pixels`
    chains: ResumableChains | NutsChains
    summary_seed: int  # of the random stream that summarises the draws
    start_stage: StartStage

    def _sample_chains(
        self, rng: np.random.Generator, config: SamplerConfig
    ) -> tuple[xr.Dataset, xr.Dataset, AbundanceSummary, Float32Array]:
        """Return the relabelled global draws, the statistics, and the fractions' summary and kept draws."""
        class_count = len(self.priors.endmember_names)
        known_count = len(self.priors.known_endmembers)
        min_draw_count = max(
            MAP_DRAW_COUNT,
            MIN_SUMMARIZED_PIXEL_DRAWS // len(self.pixels),
            ceil(config.keep_draws / config.chains),
        )
        stride = max(config.draws // min_draw_count, 1)
        monitored_rows = self.pixels.sample_rows(MONITORED_PIXEL_COUNT)
        kept_draws = np.empty((config.keep_draws, *self.known_fractions.shape), np.float32)
        accumulator = OnlineSummary(
            config.chains, config.draws // stride, kept_draws, monitored_rows[:0], has_exact_zeros=False
        )
        monitored_draws: list[Float32Array] = []
        unknown_orders: list[IndexArray] = []
        # Endmembers with a spectrum or a known fraction keep their labels. The others can switch labels,
        # so each draw's are matched to those of the initial estimate.
        exchangeable = known_count + np.flatnonzero(np.isnan(self.known_fractions[:, known_count:]).all(0))
        reference_spectra = self.estimate.endmember_candidates[0][exchangeable]

        def add_draw(point: Point) -> None:
            order = np.arange(class_count)
            if len(exchangeable):
                spectra = point["unknown_endmembers"][exchangeable - known_count]
                _, assignment = linear_sum_assignment(-reference_spectra @ spectra.T)
                order[exchangeable] = exchangeable[assignment]
            draw_index = len(unknown_orders) % config.draws
            if draw_index % stride == stride - 1:
                fractions = point["abundances"][:, order]
                accumulator.add_draw(
                    inflate_unmeasured_variance(rng, fractions, self.known_fractions, self.variance_inflation)
                )
            monitored_draws.append(point["abundances"][monitored_rows][:, order].astype(np.float32))
            unknown_orders.append(order[known_count:] - known_count)

        on_progress = self.start_stage("Sampling the endmembers and fractions")
        trace, stats = self.chains.run(config.draws, add_draw, on_progress)
        shape = config.chains, config.draws, -1
        if "unknown_endmembers" in trace:
            unknown = trace["unknown_endmembers"]
            unknown.values = np.take_along_axis(
                unknown.values, np.reshape(unknown_orders, (*shape, 1)), axis=2
            )
        summary = replace(
            accumulator.compute_summary(), monitored_draws=np.reshape(monitored_draws, (*shape, class_count))
        )
        return trace, stats, summary, kept_draws

    @property
    def _is_unbounded_by_default(self) -> bool:
        """Whether endmembers are learnt without a lower bound, although the user did not ask for that."""
        has_unknown = len(self.priors.known_endmembers) < len(self.priors.endmember_names)
        return has_unknown and self.options.signed is None and self.priors.lower_bound < 0

    @property
    def _clips_endmembers(self) -> bool:
        """Whether the reported draws of the unknown endmembers are clipped at 0."""
        has_baseline = self.options.baseline_degree is not None
        return self._is_unbounded_by_default and not has_baseline and self.estimate.is_non_negative

    def _stack_endmember_draws(self, trace: xr.Dataset, config: SamplerConfig) -> FloatArray:
        """Return the known and the learnt endmembers (chain, draw, endmember, band)."""
        known_count = len(self.priors.known_endmembers)
        band_count = self.pixels.spectra.shape[1]
        endmembers = np.empty((config.chains, config.draws, len(self.priors.endmember_names), band_count))
        endmembers[:, :, :known_count] = self.priors.known_endmembers
        if "unknown_endmembers" in trace:
            unknown = trace["unknown_endmembers"].values
            endmembers[:, :, known_count:] = unknown.clip(0) if self._clips_endmembers else unknown
        return endmembers

    def _collect_notes(self) -> list[str]:
        notes = []
        if self._clips_endmembers:
            notes.append(
                "The spectra reach 0 within the noise, so they were sampled unbounded and clipped at 0."
            )
        elif self._is_unbounded_by_default:
            notes.append("The data do not constrain the spectra to be above 0, so they may be negative.")
        if any(len(spectra) > 1 for spectra in self.unmixing_input.known_spectra):
            notes.append(
                "NMF fixes each class at its mean spectrum. The default model also uses its variation."
            )
        if self.options.known_fractions is None and len(self.constrained_rows):
            notes.append(
                f"The rows look like a designed experiment, so {len(self.constrained_rows)} that lie on a "
                "face of the simplex were assumed to lack an ingredient. If every sample holds some of "
                "each, give known fractions."
            )
        if self.variance_inflation and self.options.widening is None:
            notes.append(
                f"The cross-validation error of the known fractions exceeds the model's by "
                f"{self.variance_inflation:.2g}, so the other samples' intervals were widened by that."
            )
        return notes

    def _collect_settings(self) -> dict[str, Any]:
        measured_mask = np.isfinite(np.asarray(self.unmixing_input.known_fractions)).any(1)
        return {
            "volume": self.options.volume,
            "gamma": float(np.exp(min(self.priors.log_gamma, MAX_LOG_GAMMA))),
            "endmember_prior": "invariant" if self.priors.invariance_exponent else "flat",
            "signed": bool(self.priors.lower_bound < 0),
            "band_noise": self.priors.has_band_noise,
            "brightness": bool(self.priors.brightness_variance_prior),
            "baseline": self.options.baseline_degree,
            "measured_pixels": int(measured_mask.sum()),
            "interferents": self.estimate.interferent_count,
            "widening": self.variance_inflation,
            "learning_pixels": len(self.pixels),
        }

    def build_fit(self, config: SamplerConfig) -> GlobalFit:
        """Extend the chains to `config.draws`, and summarise all their draws."""
        rng = np.random.default_rng(self.summary_seed)
        trace, stats, summary, kept_draws = self._sample_chains(rng, config)
        draws = {str(name): variable.values for name, variable in trace.data_vars.items()}
        pilot = build_nmf_pilot_run(
            rng, self.unmixing_input, self.priors, draws, self.pixels, stats, summary, kept_draws
        )
        map_draw_count = get_map_draw_count(config)
        sampler = NMFConditionalSampler(
            names=self.unmixing_input.class_names,
            chain_count=config.chains,
            draw_count=map_draw_count,
            priors=self.priors,
            global_draws=thin_draws(draws, map_draw_count),
            variance_inflation=self.variance_inflation,
            known_fraction_indices=self.unmixing_input.pixels.pixel_indices[self.constrained_rows],
            known_fractions=self.estimate.known_fractions[self.constrained_rows],
        )
        sds = {
            name.replace("variance", "sd"): np.sqrt(trace[name])
            for name in VARIANCE_VARIABLES
            if name in trace
        }
        posterior = xr.Dataset(sds).drop_vars("band", errors="ignore")
        endmembers = self._stack_endmember_draws(trace, config)
        if "unknown_endmembers" in trace:
            posterior["endmembers"] = ("chain", "draw", "endmember", "band"), endmembers.astype(np.float32)
        spectrum_mean = endmembers.mean((0, 1))
        return GlobalFit(
            config=config,
            posterior=posterior,
            conditional_sampler=sampler,
            pilot=pilot,
            spectrum_mean=spectrum_mean,
            spectrum_sd=np.zeros_like(spectrum_mean),
            settings=self._collect_settings(),
            notes=self._collect_notes(),
            extend_chains=self.build_fit if self.chains.is_resumable else None,
        )


def _start_chains(
    rng: np.random.Generator,
    spectra: Matrix,
    known_fractions: Matrix,
    priors: NMFPriors,
    endmember_candidates: list[Matrix],
    config: SamplerConfig,
) -> ResumableChains | NutsChains:
    """Start each chain from one of `endmember_candidates`, jittered."""
    initial_points = []
    for chain_index in range(config.chains):
        endmembers = endmember_candidates[chain_index % len(endmember_candidates)]
        count = len(endmembers)
        jitter = INITIAL_JITTER_SD * rng.standard_normal((count, count)) / count
        endmembers = endmembers + jitter @ (endmembers - endmembers.mean(0))
        initial_points.append(compute_nmf_initial_point(spectra, known_fractions, priors, endmembers))
    model = build_nmf_model(spectra, known_fractions, priors, transformed=config.sampler == "nuts")
    if config.sampler == "nuts":
        return NutsChains(rng, model, initial_points, config.tune)

    def build_steps() -> list[VolumeGibbs]:
        return [
            VolumeGibbs(
                model.free_RVs, model=model, collapsed=config.sampler == "gibbs", threads=config.cores
            )
        ]

    return ResumableChains(
        rng, model, build_steps, initial_points, config.tune, "abundances", limits=config.limits
    )


def _check_trace_size(unmixing_input: UnmixingInput, config: SamplerConfig) -> None:
    values_per_draw = len(unmixing_input.class_names) * unmixing_input.pixels.spectra.shape[1]
    trace_bytes = 8 * config.chains * (config.draws + config.tune) * values_per_draw
    if trace_bytes > MAX_ENDMEMBER_DRAW_BYTES:
        raise InputError(
            f"the draws of the endmembers need {trace_bytes / 2**30:.1f} GiB, above the limit of "
            f"{MAX_ENDMEMBER_DRAW_BYTES // 2**30} GiB; reduce draws, or bin the bands"
        )


def fit_nmf(
    rng: np.random.Generator,
    unmixing_input: UnmixingInput,
    config: SamplerConfig,
    options: NMFOptions,
    adapt: bool,
    start_stage: StartStage,
) -> GlobalFit:
    """Run NMF's global stage. `adapt` has no effect on it."""
    assert unmixing_input.known_fractions is not None
    _check_trace_size(unmixing_input, config)
    pixels = unmixing_input.pixels
    start_stage("Fitting the minimum-volume simplex")
    estimate = compute_initial_estimate(unmixing_input, unmixing_input.known_fractions, options)
    priors = build_default_priors(unmixing_input, estimate, options)
    if options.widening is not None:
        variance_inflation = float(options.widening)
    else:
        variance_inflation = 0.0 if options.brightness else estimate_excess_error(pixels.spectra, estimate)

    constrained_rows = np.flatnonzero(np.isfinite(estimate.known_fractions).any(1))
    sample_size = min(config.limits.max_sample_pixels, pixels.uniform_count or len(pixels))
    rows = np.union1d(pixels.sample_rows(sample_size), constrained_rows)
    sampled_pixels = pixels if len(rows) == len(pixels) else pixels.select_rows(rows)
    known_fractions = estimate.known_fractions[rows]
    spectra = sampled_pixels.spectra.astype(float)
    chains = _start_chains(rng, spectra, known_fractions, priors, estimate.endmember_candidates, config)
    stage = _NMFGlobalStage(
        unmixing_input=unmixing_input,
        options=options,
        estimate=estimate,
        priors=priors,
        variance_inflation=variance_inflation,
        constrained_rows=constrained_rows,
        pixels=sampled_pixels,
        known_fractions=known_fractions,
        chains=chains,
        summary_seed=int(rng.integers(2**63)),
        start_stage=start_stage,
    )
    return stage.build_fit(config)
