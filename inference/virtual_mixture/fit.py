"""The global stage of the virtual mixture: EM, and then chains on a sample of the pixels."""

from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from bayesunmix.core.errors import InputError
from bayesunmix.core.progress import StartStage
from bayesunmix.core.types import FloatArray, Matrix, Point
from bayesunmix.inference.conditional import get_map_draw_count
from bayesunmix.inference.config import SamplerConfig
from bayesunmix.inference.nuts import NutsChains
from bayesunmix.inference.records import GlobalFit
from bayesunmix.inference.runners import ResumableChains
from bayesunmix.inference.virtual_mixture.conditional import VirtualMixtureConditionalSampler
from bayesunmix.inference.virtual_mixture.em import EM_TOLERANCE, MAX_EM_ITERATIONS
from bayesunmix.inference.virtual_mixture.point_estimate import (
    VirtualMixture,
    fit_point_estimate,
    is_concentration_estimated,
)
from bayesunmix.inference.virtual_mixture.step import VirtualGibbs
from bayesunmix.inputs.unmixing_input import UnmixingInput
from bayesunmix.models.options import FCAOptions
from bayesunmix.models.virtual_mixture import (
    MAX_GLOBAL_PIXEL_COUNT,
    build_support_names,
    build_virtual_mixture_model,
)
from bayesunmix.result.fit import DiagnosticWarning

INITIALIZATION_EM_TOLERANCE = 1e-5  # where EM only initialises the chains
EM_NOTE = (
    "EM's fractions are the most probable ones in each pixel's most probable set of materials. "
    "Their intervals ignore the uncertainty of the fitted classes."
)
UNCONVERGED_EM_WARNING = DiagnosticWarning(
    f"EM has not converged in {MAX_EM_ITERATIONS} iterations.", "Use the default sampler."
)


def _jitter_initial_point(rng: np.random.Generator, estimate: VirtualMixture, pixel_count: int) -> Point:
    """Return a point a few standard errors from the mode."""
    mode = estimate.parameters
    class_count = len(estimate.names)
    noise = np.matvec(np.linalg.cholesky(mode.covariances), rng.standard_normal(mode.means.shape))
    max_offset = estimate.priors.mean_sd[:, None]
    offsets = np.clip(3 * np.sqrt(class_count / pixel_count) * noise, -max_offset, max_offset)
    return {
        "cell_weight": rng.dirichlet(2 + mode.weights * pixel_count / 10),
        "class_mean": mode.means + offsets,
        "class_precision": np.linalg.inv(mode.covariances) * rng.lognormal(0, 0.2, (class_count, 1, 1)),
    }


def _start_chains(
    rng: np.random.Generator, scores: Matrix, estimate: VirtualMixture, config: SamplerConfig
) -> ResumableChains | NutsChains:
    model = build_virtual_mixture_model(scores, estimate.priors)
    initial_points = [_jitter_initial_point(rng, estimate, len(scores)) for _ in range(config.chains)]
    if config.sampler == "nuts":
        return NutsChains(rng, model, initial_points, config.tune)
    build_step = partial(VirtualGibbs, model.free_RVs, model=model)
    step = build_step()
    initial_points = [step.transform_point(point) for point in initial_points]
    return ResumableChains(
        rng, model, lambda: [build_step()], initial_points, config.tune, constrain_point=step.constrain_point
    )


def _build_posterior(
    estimate: VirtualMixture, weights: FloatArray, means: FloatArray, covariances: FloatArray
) -> xr.Dataset:
    """Return the draws (chain, draw, ...) of the subspace's parameters, in the cube's bands and units."""
    basis = estimate.subspace.scale * estimate.subspace.basis
    dims = "chain", "draw", "endmember", "band"
    variances = np.einsum("cdkij,bi,bj->cdkb", covariances, basis, basis, optimize=True)
    variables = {
        "cell_weight": (("chain", "draw", "cell"), weights),
        "endmembers": (dims, means @ basis.T),
        "class_sd": (dims, np.sqrt(variances)),
    }
    coords = {
        "chain": np.arange(len(weights)),
        "draw": np.arange(weights.shape[1]),
        "cell": build_support_names(estimate.names),
    }
    return xr.Dataset(variables, coords)


def _build_fit(
    unmixing_input: UnmixingInput,
    estimate: VirtualMixture,
    chains: ResumableChains | NutsChains | None,
    pilot_seed: int,
    start_stage: StartStage,
    config: SamplerConfig,
) -> GlobalFit:
    """Extend `chains` to `config.draws`, and run the pilot. Without `chains`, every draw is EM's mode."""
    mode = estimate.parameters
    extend_chains = None
    if chains is None:
        weights, means, covariances = (
            np.full((config.chains, config.draws, *values.shape), values)
            for values in (mode.weights, mode.means, mode.covariances)
        )
        stats = xr.Dataset()
    else:
        trace, stats = chains.run(config.draws, lambda point: None, start_stage("Sampling the classes"))
        weights = trace["cell_weight"].values
        means = trace["class_mean"].values
        covariances = np.linalg.inv(trace["class_precision"].values)
        if chains.is_resumable:
            extend_chains = partial(_build_fit, unmixing_input, estimate, chains, pilot_seed, start_stage)

    unthinned_sampler = VirtualMixtureConditionalSampler(
        names=unmixing_input.class_names,
        chain_count=config.chains,
        draw_count=config.draws,
        subspace=estimate.subspace,
        weights=weights,
        means=means,
        covariances=covariances,
        concentration=estimate.concentration,
        boxes=mode.boxes,
        is_point_estimate=chains is None,
    )
    sampler = unthinned_sampler.thin_draws(config.draws // get_map_draw_count(config))
    rng = np.random.default_rng(pilot_seed)
    pilot = sampler.run_pilot(rng, unmixing_input, config, start_stage("Sampling the fractions"))
    if sampler.draw_count < config.draws:
        pilot = unthinned_sampler.resample_monitored(rng, pilot, config)

    posterior = _build_posterior(estimate, weights, means, covariances)
    is_em_unconverged = chains is None and estimate.iteration_count == MAX_EM_ITERATIONS
    return GlobalFit(
        config=config,
        posterior=posterior,
        conditional_sampler=sampler,
        pilot=replace(pilot, sample_stats=stats.assign(pilot.sample_stats)),
        spectrum_mean=posterior["endmembers"].values.mean((0, 1)),
        spectrum_sd=posterior["class_sd"].values.mean((0, 1)),
        settings={
            "variant": "paper",
            "components": estimate.subspace.basis.shape[1],
            "concentration": estimate.concentration.tolist(),
            "boxes": len(mode.boxes.support_index),
            "global_pixels": len(unmixing_input.pixels.sample_rows(MAX_GLOBAL_PIXEL_COUNT)),
            "em_iterations": estimate.iteration_count,
        },
        notes=[EM_NOTE] if chains is None else [],
        warnings=[UNCONVERGED_EM_WARNING] if is_em_unconverged else [],
        extend_chains=extend_chains,
    )


def fit_virtual_mixture(
    rng: np.random.Generator,
    unmixing_input: UnmixingInput,
    config: SamplerConfig,
    options: FCAOptions,
    adapt: bool,
    start_stage: StartStage,
) -> GlobalFit:
    """Run the global stage of FCA's variant "paper"."""
    is_em = config.sampler == "em"
    if is_concentration_estimated(options.concentration) and not is_em:
        raise InputError(
            f"concentration is 'fit' and sampler is {config.sampler!r}, but only the sampler 'em' fits the "
            "concentration; give a number"
        )
    tolerance = EM_TOLERANCE if is_em else INITIALIZATION_EM_TOLERANCE
    on_progress = start_stage("Fitting the classes")
    estimate = fit_point_estimate(
        rng, unmixing_input, on_progress, adapt, options.components, options.concentration, tolerance
    )
    chains = None
    if not is_em:
        pixels = unmixing_input.pixels
        scores = estimate.subspace.project_spectra(pixels.spectra[pixels.sample_rows(MAX_GLOBAL_PIXEL_COUNT)])
        chains = _start_chains(rng, scores, estimate, config)
    return _build_fit(unmixing_input, estimate, chains, int(rng.integers(2**63)), start_stage, config)
