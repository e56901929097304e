"""The Gibbs step method of the GP model."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep
from pytensor.tensor import TensorVariable

from bayesunmix.core.types import Float32Array, FloatArray, Point
from bayesunmix.inference.gp.dynamics import (
    LEAPFROG,
    THREE_STAGE_SPLITTING,
    SplittingIntegrator,
    integrate_trajectory,
)
from bayesunmix.inference.gp.hyperparameters import update_hyperparameters
from bayesunmix.inference.gp.kernels.local_updates import redraw_log_fractions, run_pixel_hmc
from bayesunmix.inference.gp.likelihood import FieldLikelihood, pad_field
from bayesunmix.inference.gp.likelihood_parameters import (
    compute_class_mean_covariance_roots,
    update_class_means,
    update_scales,
    update_white_noise,
)
from bayesunmix.inference.gp.local_bumps import (
    LocalBumpProposal,
    build_bump_proposals,
    compute_placement_statistics,
)
from bayesunmix.inference.gp.mass_matrix import build_constant_pyramid, build_posterior_pyramid
from bayesunmix.inference.gp.prior import FieldPrior
from bayesunmix.inference.gp.rescaling import rescale_field, rescale_tails
from bayesunmix.inference.simd.blocks import LANE_COUNT
from bayesunmix.inference.steps.model_access import PointCodec, get_model_data, get_prior_parameters
from bayesunmix.models.distributions.matern_lattice import MaternLattice
from bayesunmix.models.gp.model import LOG_NORMAL_VARIABLES

GP_STEP_VARIABLES = ("field", "class_mean", *LOG_NORMAL_VARIABLES)
LIKELIHOOD_SCALE_VARIABLES = ("noise_sd", "variability", "brightness_sd")
LANGEVIN_SAMPLERS = ("mirror-langevin", "riemannian-langevin")

TRAJECTORY_LENGTH = 5.0  # in posterior SDs; long, for the pixels with heavy tails
WARMUP_LENGTH_FACTOR = 0.6  # multiplies TRAJECTORY_LENGTH until step size averaging starts
MAX_STEP_SIZE = 2.5
MAX_STEP_COUNT = 30  # per trajectory
PIXEL_STEP_COUNT = 3  # leapfrog steps per single-pixel trajectory
MAX_LOCAL_CONDITION_NUMBER = 30  # of the prior; below it, single-pixel updates do most of the mixing

LANGEVIN_STEP_COUNT = 40  # per iteration
SCALE_SWEEP_COUNT = 3  # per iteration
TAIL_UPDATE_COUNT = 3  # per iteration
WHITE_NOISE_SWEEP_INTERVAL = 4  # iterations between random-walk updates of a white noise's SD
BUMP_STATISTICS_INTERVAL = 3  # warm-up iterations between evaluations of the placement statistics
PIXELS_PER_BUMP_UPDATE = 8192  # a smaller image updates its bumps less often, as that has a fixed cost

HMC_TARGET_ACCEPTANCE = 0.78
LANGEVIN_TARGET_ACCEPTANCE = 0.574
RANDOM_WALK_TARGET_ACCEPTANCE = 0.44
BACTRIAN_TARGET_ACCEPTANCE = 0.3
LEARNING_RATE_EXPONENT = -0.6  # of the Robbins-Monro adaptation of the step sizes
ADAPTATION_WINDOW_ENDS = (0.03, 0.08, 0.15, 0.3, 0.75)  # as proportions of the warm-up
STEP_SIZE_AVERAGING_START = 0.8  # as a proportion of the warm-up


class FieldGibbs(BlockedStep):
    """Sample all variables of a GP model: the field, its hyperparameters, the scales and the class means.

    Parameters
    ----------
    vars : sequence of TensorVariable
        The free variables of a model from `bayesunmix.models.latent_field`.
    model : pymc.Model, optional
        The model. The default is the model of the current context.
    dynamics : {"gibbs", "mirror-langevin", "riemannian-langevin"}
        The update of the field. "gibbs" is HMC with a multigrid mass matrix, plus local updates.
    metropolis : bool
        Whether the field's proposals have a Metropolis test. Without it the draws are biased.
    threads : int
        The maximum number of threads.
    """

    name = "field_gibbs"
    default_tune_steps = 200
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {"acceptance_rate": (float, []), "step_size": (float, [])}

    class_mean_roots: FloatArray  # Cholesky factors of the class means' inverse mass matrix
    hessian_sum: Float32Array  # of the pixels' negative Hessians, over the current adaptation window

    def __init__(
        self,
        vars: Sequence[TensorVariable],
        *,
        model: pm.Model | None = None,
        dynamics: str = "gibbs",
        metropolis: bool = True,
        threads: int = 1,
    ) -> None:
        model = pm.modelcontext(model)
        self.data = get_model_data(model)
        self.point_codec = PointCodec(model, vars)
        self.vars = self.point_codec.value_variables
        self.var_names = [variable.name for variable in self.vars]
        self.prior_parameters = {
            name: get_prior_parameters(model, name)
            for name in self.point_codec.sampled_names
            if name != "field"
        }
        self.dynamics = dynamics
        self.uses_hmc = dynamics == "gibbs"
        self.metropolis = metropolis
        self.class_count = len(model.coords["endmember"])
        height, width = (int(model.dim_lengths[dim].get_value()) for dim in ("y", "x"))
        self.prior = FieldPrior(MaternLattice((height, width), float(self.data["smoothness"])), threads)
        self.likelihood = FieldLikelihood(
            self.data["observed_scores"],
            self.data["observed_pixel_indices"],
            height * width,
            self.class_count,
            threads,
        )

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        """Reset the adaptation for a new chain with `tune` warm-up iterations."""
        super().setup_chain(rng, tune, draws)
        self.warmup_count = tune
        self.iteration = 0
        self.window_iteration = 0  # iterations since the mass matrices were last built
        self.previous_point: Point = {}
        self.placement_statistics_sum = np.zeros(1, np.float32)
        self.placement_statistics_count = 0
        self.bump_proposals: list[LocalBumpProposal] = []
        self.final_step_sizes: list[float] = []
        scale_names = [name for name in LIKELIHOOD_SCALE_VARIABLES if name in self.prior_parameters]
        self.scale_step_sizes = dict.fromkeys(scale_names, min(5 * self.prior.pixel_count**-0.5, 0.3))
        self.step_sizes = {
            "field": 0.5 if self.uses_hmc else 0.01,
            "class_mean": 0.5,
            "amplitude": 0.2,
            "tails": 0.1,
            "length_scale": 0.3,
        }

    def step(self, point: Point) -> tuple[Point, list[dict[str, float]]]:
        """Run one Gibbs sweep from `point`, and return the new point and the sampler statistics."""
        names = self.point_codec.sampled_names
        if self.point_codec.has_changed(point, self.previous_point, names):
            self.values = self.data | self.point_codec.read_values(point, names)
            self.field = pad_field(self.values["field"])
            self.prior.set_parameters(self.values)
            self.likelihood.set_parameters(self.values)
        stats = self._update_field()
        self._update_prior_parameters()
        self._update_likelihood_scales()
        if "class_mean" in self.values:
            self._update_class_means()
        self._increment_iteration()
        self.values["field"] = self.prior.to_grid(self.field)
        self.previous_point = self.point_codec.encode_point(point, self.values)
        return self.previous_point, [stats]

    @property
    def _is_tuning(self) -> bool:
        return self.iteration < self.warmup_count

    def _increment_iteration(self) -> None:
        self.iteration += 1
        self.window_iteration += 1

    def _compute_step_size_factor(self, acceptance_rate: float, target: float) -> float:
        """Return the factor that adapts a step size. Its learning rate restarts in each adaptation window."""
        learning_rate = (self.window_iteration + 2) ** LEARNING_RATE_EXPONENT if self._is_tuning else 0.0
        return np.exp(learning_rate * (acceptance_rate - target))

    def _compute_bactrian_factor(self, acceptance_rate: float) -> float:
        """Return the factor that adapts a Bactrian step size. Its learning rate never restarts."""
        learning_rate = 2 * (self.iteration + 2) ** LEARNING_RATE_EXPONENT if self._is_tuning else 0.0
        return math.exp(learning_rate * (acceptance_rate - BACTRIAN_TARGET_ACCEPTANCE))

    def _adapt_mass_matrices(self) -> None:
        """Accumulate the pixels' Hessians, and rebuild the mass matrices at the end of each window."""
        condition_number = self.prior.compute_condition_number()
        self.prefers_local_updates = self.uses_hmc and condition_number < MAX_LOCAL_CONDITION_NUMBER
        if self.uses_hmc:
            previous_sum = self.hessian_sum if self.window_iteration > 1 else 0
            self.hessian_sum = self.likelihood.compute_negative_hessians(self.field) + previous_sum
        window_ends = [int(proportion * self.warmup_count) for proportion in ADAPTATION_WINDOW_ENDS]
        if self.iteration not in (0, *window_ends):
            return
        if self.uses_hmc:
            mean_hessians = self.hessian_sum / max(self.window_iteration, 1)
            self.pyramid = build_posterior_pyramid(self.prior, mean_hessians)
        elif self.iteration == 0:
            use_mirror_map = self.dynamics == "mirror-langevin"
            self.pyramid = build_constant_pyramid(self.prior, self.class_count, use_mirror_map)
        if "class_mean" in self.values:
            self.class_mean_roots = compute_class_mean_covariance_roots(
                self.values, self.prior_parameters, self.likelihood, self.field
            )
        self.window_iteration = 0

    def _update_field(self) -> dict[str, float]:
        """Update the field given all other variables, and return the sampler statistics."""
        if self._is_tuning or self.iteration == 0:
            self._adapt_mass_matrices()
        with np.errstate(over="ignore", invalid="ignore"):  # a divergent trajectory is rejected
            if self.uses_hmc:
                acceptance_rate = self._run_hmc()
                self._update_pixels()
                if not self.prefers_local_updates:
                    self._update_bumps()
            else:
                acceptance_rate = self._run_langevin()
        return {"acceptance_rate": float(acceptance_rate), "step_size": self.step_sizes["field"]}

    def _run_trajectory(
        self, integrator: SplittingIntegrator, step_size: float, step_count: int, target_acceptance: float
    ) -> float:
        """Accept or reject one trajectory, adapt the step size, and return the acceptance probability."""
        proposal, log_ratio = integrate_trajectory(
            self.rng, self.field, self.likelihood, self.prior, self.pyramid, integrator, step_size, step_count
        )
        is_finite = np.isfinite(log_ratio)
        acceptance_probability = np.exp(min(log_ratio, 0.0)) if is_finite else 0.0
        if self.rng.random() < acceptance_probability or (is_finite and not self.metropolis):
            self.field = proposal
        factor = self._compute_step_size_factor(acceptance_probability, target_acceptance)
        self.step_sizes["field"] = min(self.step_sizes["field"] * factor, MAX_STEP_SIZE)
        return acceptance_probability

    def _run_langevin(self) -> float:
        """Take `LANGEVIN_STEP_COUNT` Langevin steps, and return their mean acceptance probability."""
        acceptance_probabilities = [
            self._run_trajectory(LEAPFROG, self.step_sizes["field"], 1, LANGEVIN_TARGET_ACCEPTANCE)
            for _ in range(LANGEVIN_STEP_COUNT)
        ]
        return float(np.mean(acceptance_probabilities))

    def _run_hmc(self) -> float:
        """Run one HMC trajectory of jittered length and step size, and return its acceptance probability."""
        if self.prefers_local_updates:
            max_step_count = 1
        elif self.iteration < self.warmup_count // 6:
            max_step_count = MAX_STEP_COUNT // 4
        else:
            max_step_count = MAX_STEP_COUNT
        is_full_length = self.iteration >= STEP_SIZE_AVERAGING_START * self.warmup_count
        length = TRAJECTORY_LENGTH if is_full_length else TRAJECTORY_LENGTH * WARMUP_LENGTH_FACTOR
        step_size = self.step_sizes["field"]
        step_count = min(int(length * self.rng.uniform(0.7, 1.3) / step_size) + 1, max_step_count)
        acceptance_probability = self._run_trajectory(
            THREE_STAGE_SPLITTING, step_size * self.rng.uniform(0.6, 1.2), step_count, HMC_TARGET_ACCEPTANCE
        )
        if is_full_length and self._is_tuning:
            self._average_step_size()
        return acceptance_probability

    def _average_step_size(self) -> None:
        """Record the step size, and end the warm-up with the mean of those recorded, which is less noisy."""
        self.final_step_sizes.append(self.step_sizes["field"])
        if self.iteration + 1 == self.warmup_count:
            self.step_sizes["field"] = float(np.mean(self.final_step_sizes))

    def _update_pixels(self) -> None:
        """Update the pixels independently, so that the one of highest curvature limits no other's step."""
        prior_means, precision = self.prior.draw_smooth_component(self.rng, self.field)
        if self.prefers_local_updates:
            keys = self.rng.integers(2**64, size=self.class_count, dtype=np.uint64)
            self.field = self.likelihood.update_pixels(
                redraw_log_fractions, self.field, prior_means, precision, keys
            )
        trajectory_count = 2 if self.prefers_local_updates else 1
        keys = self.rng.integers(2**64, size=(trajectory_count, self.class_count), dtype=np.uint64)
        roots = self.pyramid.roots.reshape(*self.pyramid.roots.shape[:2], -1, LANE_COUNT)
        self.field = self.likelihood.update_pixels(
            run_pixel_hmc, self.field, prior_means, precision, roots, keys, PIXEL_STEP_COUNT
        )

    def _update_bumps(self) -> None:
        """Accumulate placement statistics in warm-up. After it, cycle through the bump proposals."""
        if self._is_tuning:
            if self.iteration >= self.warmup_count // 10 and self.iteration % BUMP_STATISTICS_INTERVAL == 0:
                statistics = compute_placement_statistics(self.field, self.prior, self.likelihood)
                self.placement_statistics_sum = self.placement_statistics_sum + statistics
                self.placement_statistics_count += 1
            return
        if self.iteration == self.warmup_count and self.placement_statistics_count > 0:
            mean_statistics = self.placement_statistics_sum / self.placement_statistics_count
            self.bump_proposals = build_bump_proposals(
                mean_statistics, self.field, self.prior, self.likelihood
            )
        interval = math.ceil(PIXELS_PER_BUMP_UPDATE / self.prior.pixel_count)
        if self.bump_proposals and self.iteration % interval == 0:
            proposal = self.bump_proposals[self.iteration // interval % len(self.bump_proposals)]
            self.field = proposal.update_field(self.rng, self.field, self.prior, self.likelihood)

    def _update_prior_parameters(self) -> None:
        """Update the length scale and amplitude given the field, then the amplitude jointly with it."""
        rng = self.rng
        values = self.values
        step_sizes = self.step_sizes
        acceptance_rate = update_hyperparameters(
            rng, values, self.prior_parameters, self.prior, self.field, step_sizes["length_scale"]
        )
        step_sizes["length_scale"] *= self._compute_bactrian_factor(acceptance_rate)

        rescaling_arguments = (rng, values, self.prior_parameters, self.prior, self.likelihood, self.field)
        # With a smaller step size, the update given the field already mixes faster.
        if self._is_tuning or step_sizes["amplitude"] > self.field.size**-0.5:
            acceptance_rate = rescale_field(*rescaling_arguments, step_sizes["amplitude"])
            factor = self._compute_step_size_factor(acceptance_rate, RANDOM_WALK_TARGET_ACCEPTANCE)
            step_sizes["amplitude"] *= factor
        if self.prefers_local_updates:
            for _ in range(TAIL_UPDATE_COUNT):
                acceptance_rate = rescale_tails(*rescaling_arguments, step_sizes["tails"])
                factor = self._compute_bactrian_factor(acceptance_rate)
                step_sizes["tails"] = min(step_sizes["tails"] * factor, 1.0)

    def _update_likelihood_scales(self) -> None:
        """Update the variables in `LIKELIHOOD_SCALE_VARIABLES` that the model has."""
        sweep_count = SCALE_SWEEP_COUNT
        has_white_noise = "remainder" in self.values
        if has_white_noise:
            update_white_noise(self.rng, self.values, self.prior_parameters, self.likelihood, self.field)
            # Near MIN_NOISE_SD the prior dominates the posterior, and only the random walk mixes there.
            if self.iteration % WHITE_NOISE_SWEEP_INTERVAL != 0:
                return
            sweep_count = 1
        acceptance_rates = update_scales(
            self.rng,
            self.values,
            self.prior_parameters,
            self.likelihood,
            self.field,
            self.scale_step_sizes,
            sweep_count,
        )
        for name, acceptance_rate in acceptance_rates.items():
            self.scale_step_sizes[name] *= self._compute_bactrian_factor(acceptance_rate)

    def _update_class_means(self) -> None:
        """Update the means of the unknown classes by HMC, and adapt its step size."""
        acceptance_probability = update_class_means(
            self.rng,
            self.values,
            self.prior_parameters,
            self.likelihood,
            self.field,
            self.class_mean_roots,
            self.step_sizes["class_mean"] * self.rng.uniform(0.7, 1.3),
        )
        factor = self._compute_step_size_factor(acceptance_probability, HMC_TARGET_ACCEPTANCE)
        self.step_sizes["class_mean"] *= factor
