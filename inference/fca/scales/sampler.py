"""The stage that samples FCA's scales on a subset of the pixels: marginally, by Gibbs sweeps, or by NUTS."""

from dataclasses import replace

import numpy as np
import xarray as xr
from pymc.step_methods.compound import BlockedStep

from bayesunmix.core.progress import ProgressCallback
from bayesunmix.core.types import AnyArray, IndexArray, Matrix, Point
from bayesunmix.inference.config import DEFAULT_EXTENSION_FACTORS, SamplerConfig
from bayesunmix.inference.fca.gibbs.initialization import draw_initial_points
from bayesunmix.inference.fca.gibbs.step import FractionalGibbs
from bayesunmix.inference.fca.parameters import SCALE_VARIABLES
from bayesunmix.inference.fca.scales.marginal_posterior import MarginalScales, fit_marginal_scales
from bayesunmix.inference.fca.scales.marginalized_nuts import sample_marginalized_nuts
from bayesunmix.inference.online_summary import OnlineSummary
from bayesunmix.inference.runners import ResumableChains
from bayesunmix.inference.steps.cut_posterior import INNER_STEP_COUNT, CutPosteriorStep
from bayesunmix.models.fca.model import FCAPriors, build_fca_model


def _schedule_libraries(
    rng: np.random.Generator, library_count: int, sampler_config: SamplerConfig
) -> IndexArray:
    """Return the library index (chain, draw) of each draw, up to the longest extension of the chains.

    Every chain cycles through all libraries, so that R-hat measures the convergence of this stage alone.
    """
    max_draw_count = DEFAULT_EXTENSION_FACTORS[-1] * sampler_config.draws
    cycle_indices = np.arange(sampler_config.chains)[:, None] + np.arange(max_draw_count) // INNER_STEP_COUNT
    return rng.permutation(library_count)[cycle_indices % library_count]


class ScaleSampler:
    """A sampler of the scales given `scores` (pixel, component), in the model without subclasses.

    With a single library it tries the marginal posterior first. Otherwise, and if that fails, it runs
    Gibbs chains with `sweeps_per_draw` sweeps per draw. `provides_fractions` asks for the chains' draws of
    the fractions too; the attribute of that name is False if the marginal posterior is used.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        scores: Matrix,
        priors: FCAPriors,
        sampler_config: SamplerConfig,
        sweeps_per_draw: int,
        provides_fractions: bool,
    ) -> None:
        self.rng = rng
        self.scores = scores
        self.priors = replace(priors, subclasses=None)  # faster, and continuous as NUTS requires
        self.is_nuts = sampler_config.sampler == "nuts"
        self.upstream_draws: dict[str, AnyArray] = {}
        self.marginal_posterior: MarginalScales | None = None
        self.marginal_draws = np.empty((sampler_config.chains, 0, len(SCALE_VARIABLES)))
        self.gibbs_chains: ResumableChains | None = None

        class_means = priors.class_moments.mean
        has_several_libraries = class_means.ndim == 3
        if has_several_libraries:
            self.upstream_draws["library"] = _schedule_libraries(rng, len(class_means), sampler_config)
        elif not self.is_nuts:
            self.marginal_posterior = fit_marginal_scales(rng, scores, self.priors)
        self.provides_fractions = provides_fractions and self.marginal_posterior is None
        if self.marginal_posterior is None and not self.is_nuts:
            self.gibbs_chains = self._start_gibbs_chains(sampler_config, sweeps_per_draw)

    @property
    def is_resumable(self) -> bool:
        """Whether another call of `sample_scales` can extend the draws of the last one."""
        if self.gibbs_chains is not None:
            return self.gibbs_chains.is_resumable
        return not self.is_nuts

    def _start_gibbs_chains(self, sampler_config: SamplerConfig, sweeps_per_draw: int) -> ResumableChains:
        model = build_fca_model(self.scores, self.priors)
        upstream_variables = [model[name] for name in self.upstream_draws]
        sampled_variables = [
            variable for variable in model.free_RVs if variable.name not in self.upstream_draws
        ]
        chain_indices = iter(range(sampler_config.chains))

        def build_steps() -> list[BlockedStep]:
            chain_index = next(chain_indices)
            gibbs_step = FractionalGibbs(
                sampled_variables, model=model, sweeps=sweeps_per_draw, threads=sampler_config.cores
            )
            if not upstream_variables:
                return [gibbs_step]
            chain_draws = {name: draws[[chain_index]] for name, draws in self.upstream_draws.items()}
            return [CutPosteriorStep(upstream_variables, chain_draws, model=model), gibbs_step]

        initial_points = draw_initial_points(self.rng, model, self.upstream_draws, sampler_config.chains)
        pixel_variable = "abundances" if self.provides_fractions else None
        return ResumableChains(
            self.rng,
            model,
            build_steps,
            initial_points,
            sampler_config.tune,
            pixel_variable,
            limits=sampler_config.limits,
        )

    def _extend_marginal_draws(self, posterior: MarginalScales, sampler_config: SamplerConfig) -> xr.Dataset:
        """Add independent draws from `posterior` up to `sampler_config.draws`, and return all draws."""
        chain_count, previous_count, _ = self.marginal_draws.shape
        new_count = sampler_config.draws - previous_count
        log_scales = posterior.sample_log_scales(self.rng, chain_count * new_count)
        new_draws = np.exp(log_scales).reshape(chain_count, new_count, -1)
        self.marginal_draws = np.concatenate([self.marginal_draws, new_draws], axis=1)
        variables = {
            name: (("chain", "draw"), self.marginal_draws[..., index])
            for index, name in enumerate(SCALE_VARIABLES)
        }
        return xr.Dataset(
            variables, {"chain": np.arange(chain_count), "draw": np.arange(sampler_config.draws)}
        )

    def sample_scales(
        self,
        sampler_config: SamplerConfig,
        online_summary: OnlineSummary | None,
        on_progress: ProgressCallback,
    ) -> tuple[xr.Dataset, xr.Dataset]:
        """Extend the chains to `sampler_config.draws`, and return the posterior and the step statistics.

        `online_summary` receives the fractions, which requires `provides_fractions`.
        """

        def on_draw(point: Point) -> None:
            if online_summary is not None:
                online_summary.add_draw(point["abundances"])

        if self.gibbs_chains is not None:
            return self.gibbs_chains.run(sampler_config.draws, on_draw, on_progress)
        if self.marginal_posterior is not None:
            posterior = self._extend_marginal_draws(self.marginal_posterior, sampler_config)
            on_progress(1)
            return posterior, xr.Dataset()
        return sample_marginalized_nuts(
            self.rng, self.scores, self.priors, self.upstream_draws, sampler_config, on_draw, on_progress
        )
