"""Sample the field over any block of a scene, given draws of the global variables."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pymc as pm
import xarray as xr

from bayesunmix.core.errors import InputError
from bayesunmix.core.joint_diagonalization import JointDiagonalization
from bayesunmix.core.locks import global_state_lock
from bayesunmix.core.progress import ProgressCallback
from bayesunmix.core.types import AnyArray, Float32Array, FloatArray, Point
from bayesunmix.inference.conditional import ConditionalSampler, DrawCallback, GlobalDraws, repeat_draws
from bayesunmix.inference.config import SamplerConfig
from bayesunmix.inference.corrections.rank_correlation import induce_rank_correlation
from bayesunmix.inference.corrections.variance_inflation import VarianceInflator
from bayesunmix.inference.gp.conditional_step import CentredLattice, ConditionalFieldStep
from bayesunmix.inference.gp.draw_collector import DrawCollector, compute_fractions, get_lattice_mask
from bayesunmix.inference.gp.prior import FieldPrior
from bayesunmix.inference.runners import run_steps
from bayesunmix.inference.steps.cut_posterior import CutPosteriorStep
from bayesunmix.inputs.pixels import Pixels
from bayesunmix.inputs.unmixing_input import UnmixingInput
from bayesunmix.models.distributions.matern_lattice import MaternLattice
from bayesunmix.models.gp.defaults import compute_gp_initial_point
from bayesunmix.models.gp.model import GPPriors, build_gp_model
from bayesunmix.result.fit import PilotRun

MAX_JOINT_PIXELS = 2**17  # in one field
MAX_JOINT_VALUES = 2**23  # pixels of one field, times the squared number of classes
# A block with its halo stays within `prior.MAX_DENSE_SIDE_PIXELS`, where the DCT is fastest.
BLOCK_SIDE_PIXELS = 168
HALO_PIXELS = 16
# The global stage represents a larger scene by a grid of windows, separated by gaps without data.
WINDOW_SIDE_PIXELS = 40
WINDOW_GAP_PIXELS = 12
WINDOWS_PER_SIDE = 4
BASE_CORRELATION = 0.1  # of any two pixels' errors where classes vary, caused by the shared library


def select_field_pixels(unmixing_input: UnmixingInput) -> Pixels:
    """Return the pixels of the global stage: the whole scene, or a grid of windows from a large one."""
    window_pixel_count = (WINDOW_SIDE_PIXELS * WINDOWS_PER_SIDE) ** 2
    budget_pixel_count = MAX_JOINT_VALUES // len(unmixing_input.class_names) ** 2
    max_pixel_count = min(MAX_JOINT_PIXELS, max(budget_pixel_count, window_pixel_count))
    return unmixing_input.sample_region(
        max_pixel_count, WINDOW_SIDE_PIXELS, WINDOW_GAP_PIXELS, WINDOWS_PER_SIDE
    )


@dataclass(frozen=True)
class GPConditionalSampler(ConditionalSampler):
    """A fitted GP model, which samples the fractions of any block given its global draws."""

    diagonalization: JointDiagonalization
    priors: GPPriors
    global_draws: dict[str, AnyArray]  # (chain, draw, ...) by variable, from `thin_draws`
    field_mean_draws: FloatArray  # (chain, draw, ratio), thinned in the same way
    lattice_shape: tuple[int, int]  # of the field in the global stage
    warmup_count: int
    variance_inflation: float  # the SD that is added to the fractions

    has_exact_zeros: ClassVar[bool] = False
    fills_gaps: ClassVar[bool] = True

    @property
    def block_size(self) -> int:
        """The maximum number of pixels in a block, excluding its halo."""
        return min(BLOCK_SIDE_PIXELS**2, MAX_JOINT_VALUES // len(self.names) ** 2)

    @property
    def halo(self) -> int:
        """The width, in pixels, of the border that is sampled with a block. The Dirac kernel needs none."""
        return HALO_PIXELS if self.priors.smoothness else 0

    def _repeat_global_draws(self, lattice_shape: tuple[int, int]) -> GlobalDraws:
        """Return one global draw for each draw of the fractions, on a lattice of `lattice_shape`.

        The normalisation of the kernel depends on the lattice's shape, so the amplitude is rescaled
        to preserve the roughness of the field.
        """
        draws = dict(self.global_draws)
        if self.priors.smoothness:
            fitted_lattice = MaternLattice(self.lattice_shape, self.priors.smoothness)
            block_lattice = MaternLattice(lattice_shape, self.priors.smoothness)
            variance_ratios = [
                fitted_lattice.compute_unit_variances(length_scale)[0, 0]
                / block_lattice.compute_unit_variances(length_scale)[0, 0]
                for length_scale in draws["length_scale"].flat
            ]
            draws["amplitude"] = draws["amplitude"] * np.sqrt(variance_ratios).reshape(self.chain_count, -1)
        return repeat_draws(draws, self.draw_count)

    def _repeat_field_means(self) -> FloatArray:
        """Return one field mean (chain, draw, ratio) for each draw of the fractions."""
        return repeat_draws({"field_mean": self.field_mean_draws}, self.draw_count)["field_mean"]

    def _generate_prior_draws(
        self, rng: np.random.Generator, lattice_shape: tuple[int, int]
    ) -> Iterator[Point]:
        """Yield a field from the prior under each global draw, for a block without data."""
        prior = FieldPrior(CentredLattice(lattice_shape, self.priors.smoothness), threads=1)
        global_draws = self._repeat_global_draws(lattice_shape)
        field_means = self._repeat_field_means()
        ratio_count = field_means.shape[2]
        for index in np.ndindex(self.chain_count, self.draw_count):
            prior.set_parameters({name: values[index] for name, values in global_draws.items()})
            coefficients = np.sqrt(prior.variances) * rng.standard_normal((ratio_count, *lattice_shape))
            centred_field = prior.from_coefficients(coefficients.astype(np.float32))
            yield {"field": centred_field + field_means[index][:, None]}

    def _run_chains(
        self,
        rng: np.random.Generator,
        pixels: Pixels,
        on_point: Callable[[Point], None],
        threads: int,
        on_progress: ProgressCallback,
    ) -> tuple[pm.Model, xr.Dataset]:
        """Sample the cut posterior of the field over `pixels`. Return the model and sampler statistics."""
        if self.halo and pixels.valid_mask.ndim == 1:
            raise InputError(
                f"`cube` is a table of {len(pixels.valid_mask)} spectra, but the applied GP model has a "
                "spatial kernel; pass an image (y, x, band), or fit the model with kernel='dirac'"
            )
        scores = self.diagonalization.project_spectra(pixels.spectra)
        lattice_mask = get_lattice_mask(pixels)
        global_draws = self._repeat_global_draws(lattice_mask.shape)
        with global_state_lock:
            model = build_gp_model(scores, lattice_mask, self.priors, transformed=False)
            steps = [
                CutPosteriorStep([model[name] for name in global_draws], global_draws, model=model),
                ConditionalFieldStep(
                    [model["field"]], self._repeat_field_means(), model=model, threads=threads
                ),
            ]
        initial_points = [compute_gp_initial_point(scores, lattice_mask, self.priors)] * self.chain_count
        sample_stats = run_steps(
            rng, steps, initial_points, self.warmup_count, self.draw_count, on_point, on_progress
        )
        return model, sample_stats

    def sample_abundances(
        self,
        rng: np.random.Generator,
        pixels: Pixels,
        on_draw: DrawCallback,
        threads: int,
        on_progress: ProgressCallback,
    ) -> xr.Dataset:
        """Pass each draw of the fractions, gaps included, to `on_draw`. Return the sampler statistics."""
        variance_inflator = VarianceInflator(
            rng.spawn(1)[0], self.variance_inflation, pixels.valid_mask.values, 1, on_draw
        )

        def on_point(point: Point) -> None:
            variance_inflator.add_draw(compute_fractions(point, pixels))

        if len(pixels) == 0:
            for point in self._generate_prior_draws(rng, get_lattice_mask(pixels).shape):
                on_point(point)
                on_progress(1 / (self.chain_count * self.draw_count))
            return xr.Dataset()
        _, sample_stats = self._run_chains(rng, pixels, on_point, threads, on_progress)
        return sample_stats

    def correlate_draws(self, rng: np.random.Generator, kept_draws: Float32Array, spectra: AnyArray) -> None:
        """Reorder `kept_draws` in place to induce `BASE_CORRELATION`, if the classes vary."""
        if self.priors.variation is not None:
            induce_rank_correlation(rng, kept_draws, np.ones((kept_draws.shape[1], 1)), BASE_CORRELATION)

    def run_pilot(
        self,
        rng: np.random.Generator,
        unmixing_input: UnmixingInput,
        sampler_config: SamplerConfig,
        on_progress: ProgressCallback,
    ) -> PilotRun:
        """Sample the field over the pixels of `select_field_pixels`, for the diagnostics."""
        pixels = select_field_pixels(unmixing_input)
        collector = DrawCollector(
            rng, pixels, self.priors, self.variance_inflation, sampler_config, self.draw_count
        )
        model, sample_stats = self._run_chains(
            rng, pixels, collector.on_draw, sampler_config.cores, on_progress
        )
        global_draws = self._repeat_global_draws(get_lattice_mask(pixels).shape)
        return collector.build_pilot_run(rng, self.diagonalization, model, global_draws, sample_stats)
