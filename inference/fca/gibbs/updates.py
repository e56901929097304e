"""Updates of FCA's global variables, given the fractions.

Each update rebinds entries of `values`, and never modifies their arrays, which PyMC's points share.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from bayesunmix.core.types import FloatArray, Point
from bayesunmix.inference.fca.gibbs.state import AbundanceState
from bayesunmix.inference.fca.kernels.class_means import compute_regression_terms, rescale_fractions
from bayesunmix.inference.fca.kernels.support_prior import count_present, update_prevalence
from bayesunmix.inference.fca.parameters import pack_likelihood
from bayesunmix.inference.simd.blocks import LANE_COUNT, LaneArray

type PriorParameters = Mapping[str, tuple[FloatArray, ...]]  # from `get_prior_parameters`, by variable

PREVALENCE_ITERATION_COUNT = 6  # Metropolis iterations per update
TARGET_ACCEPTANCE_RATE = 0.3  # optimal for a bimodal proposal in one dimension
INITIAL_STEP_SIZE = 0.1  # of the log factor
MAX_STEP_SIZE = 2.0


def draw_prevalence(
    rng: np.random.Generator, values: Point, state: AbundanceState, prior_parameters: PriorParameters
) -> None:
    """Update `values["prevalence"]` by Metropolis moves, given the supports in `state`."""
    shape = PREVALENCE_ITERATION_COUNT, state.class_count + 1
    normal_variates = rng.standard_normal(shape)
    exponential_variates = rng.standard_exponential(shape)
    presence_counts = count_present(state.fraction_lanes, state.pixel_count)
    lower, upper = (bound.item(0) for bound in prior_parameters["prevalence"])
    values["prevalence"] = update_prevalence(
        np.array(values["prevalence"]),
        lower,
        upper,
        presence_counts,
        state.pixel_count,
        normal_variates,
        exponential_variates,
    )


def draw_class_means(rng: np.random.Generator, values: Point, state: AbundanceState) -> None:
    """Draw `values["class_mean"]` by Gibbs sampling. It requires isotropic classes and no tempering."""
    likelihood = state.likelihood
    class_count, component_count = likelihood.mean.shape
    # Given these auxiliary variates for the scale and brightness of each pixel, the means are Gaussian.
    shape = state.block_count, LANE_COUNT
    gamma_shape = (likelihood.degrees_of_freedom + component_count) / 2
    chi_squares = 2 * rng.standard_gamma(gamma_shape, shape, np.float32)
    chi_squares.ravel()[state.pixel_count :] = 0
    normal_variates = rng.standard_normal(shape, np.float32)
    normal_variates.ravel()[state.pixel_count :] = 0
    regression_terms = compute_regression_terms(
        likelihood, state.scores, state.fraction_lanes, chi_squares, normal_variates
    ).sum(2, dtype=float)

    prior_precision = np.diag(values["mean_sd"] ** -2.0)
    precision = regression_terms[:, :class_count] + prior_precision
    prior_gradient = prior_precision @ (values["library_mean"] - values["class_mean"])
    gradient = regression_terms[:, class_count:] + prior_gradient
    gradient += np.linalg.cholesky(precision) @ rng.standard_normal(gradient.shape)
    values["class_mean"] = values["class_mean"] + np.linalg.solve(precision, gradient)
    state.set_likelihood(pack_likelihood(values))


class MultiplicativeProposal(NamedTuple):
    """The proposed state of a `MultiplicativeMove`."""

    changed_values: Point
    fraction_lanes: LaneArray
    log_ratio: float  # the log acceptance ratio, excluding the likelihood


class MultiplicativeMove(ABC):
    """A Metropolis move that multiplies variables by a random factor. Warm-up tunes its step size."""

    def __init__(self, prior_parameters: PriorParameters) -> None:
        self.prior_parameters = prior_parameters
        self.step_size = INITIAL_STEP_SIZE
        self.tuning_count = 0

    @abstractmethod
    def propose_values(self, values: Point, state: AbundanceState, factor: float) -> MultiplicativeProposal:
        """Return the proposal for `factor`."""

    def run_update(
        self, rng: np.random.Generator, values: Point, state: AbundanceState, is_tuning: bool
    ) -> None:
        """Propose a move, and apply it to `values` and `state` if it is accepted."""
        # A bimodal increment avoids values near 0, and mixes faster than a normal one.
        increment = math.copysign(0.95, rng.random() - 0.5) + 0.3 * rng.standard_normal()
        proposal = self.propose_values(values, state, math.exp(self.step_size * increment))
        likelihood = pack_likelihood(values | proposal.changed_values)
        log_likelihood = state.compute_log_likelihood(likelihood, proposal.fraction_lanes)
        log_ratio = proposal.log_ratio + state.sum_over_pixels(log_likelihood - state.log_likelihood)
        is_accepted = log_ratio > -rng.standard_exponential()
        if is_accepted:
            values.update(proposal.changed_values)
            state.likelihood = likelihood
            state.fraction_lanes = proposal.fraction_lanes
            state.log_likelihood = log_likelihood
        if is_tuning:
            self._tune_step_size(is_accepted)

    def _tune_step_size(self, is_accepted: bool) -> None:
        """Take one Robbins-Monro step towards `TARGET_ACCEPTANCE_RATE`."""
        self.tuning_count += 1
        log_change = (float(is_accepted) - TARGET_ACCEPTANCE_RATE) * self.tuning_count**-0.3
        self.step_size = min(self.step_size * math.exp(log_change), MAX_STEP_SIZE)

    def _multiply_scale(
        self, values: Point, name: str, index: tuple[int, ...], factor: float
    ) -> tuple[FloatArray, float]:
        """Return a copy of `values[name]` with element `index` times `factor`, and the log prior ratio.

        The ratio is that of the densities of the logarithm, so it includes the Jacobian.
        """
        log_median, log_sd = (parameter[index] for parameter in self.prior_parameters[name])
        scales = np.array(values[name])
        deviation = math.log(scales[index]) - log_median
        scales[index] *= factor
        return scales, (deviation**2 - (deviation + math.log(factor)) ** 2) / (2 * log_sd**2)


class ScaleMove(MultiplicativeMove):
    """A move of the element `index` of the scale variable `name`."""

    def __init__(self, name: str, index: tuple[int, ...], prior_parameters: PriorParameters) -> None:
        super().__init__(prior_parameters)
        self.name = name
        self.index = index

    def propose_values(self, values: Point, state: AbundanceState, factor: float) -> MultiplicativeProposal:
        scales, log_ratio = self._multiply_scale(values, self.name, self.index, factor)
        return MultiplicativeProposal({self.name: scales}, state.fraction_lanes, log_ratio)


class ClassScaleMove(MultiplicativeMove):
    """A joint move of one class's mean, its variability and the fractions, which keeps each mixture's shape.

    Conditional on the fractions, the pixels' brightness would fix the norm of the class mean.
    """

    def __init__(self, class_index: int, prior_parameters: PriorParameters) -> None:
        super().__init__(prior_parameters)
        self.class_index = class_index

    def propose_values(self, values: Point, state: AbundanceState, factor: float) -> MultiplicativeProposal:
        index = self.class_index
        variability, log_ratio = self._multiply_scale(values, "variability", (index,), factor)
        class_means = np.array(values["class_mean"])
        class_means[index] *= factor

        prior_mean = values["library_mean"][index]
        current_distance = np.sum((values["class_mean"][index] - prior_mean) ** 2)
        proposed_distance = np.sum((class_means[index] - prior_mean) ** 2)
        log_prior_ratio = (current_distance - proposed_distance) / (2 * values["mean_sd"][index] ** 2)
        log_ratio += log_prior_ratio + class_means.shape[1] * math.log(factor)
        fraction_lanes, log_jacobians = rescale_fractions(state.fraction_lanes, index, factor)
        return MultiplicativeProposal(
            changed_values={"variability": variability, "class_mean": class_means},
            fraction_lanes=fraction_lanes,
            log_ratio=log_ratio + state.sum_over_pixels(log_jacobians),
        )
