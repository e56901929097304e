"""The Metropolis-within-Gibbs step method of FCA."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep
from pytensor.tensor import TensorVariable

from bayesunmix.core.types import Point
from bayesunmix.inference.fca.gibbs.mrf import MRFAbundanceState, MRFEstimator
from bayesunmix.inference.fca.gibbs.state import AbundanceState, ProposalType
from bayesunmix.inference.fca.gibbs.updates import (
    ClassScaleMove,
    MultiplicativeMove,
    ScaleMove,
    draw_class_means,
    draw_prevalence,
)
from bayesunmix.inference.fca.kernels.support_prior import SupportPrior
from bayesunmix.inference.fca.parameters import (
    PIXEL_VARIABLES,
    SCALE_VARIABLES,
    pack_likelihood,
    pack_support_prior,
)
from bayesunmix.inference.steps.model_access import get_model_data, get_prior_parameters

type SweepCycle = Sequence[Sequence[ProposalType]]  # the proposals of successive sweeps, repeated

LIKELIHOOD_VARIABLES = ("class_mean", "library", *SCALE_VARIABLES)
ACCEPTANCE_STATISTICS = {
    ProposalType.RANDOM_WALK: "walk_acceptance",
    ProposalType.INDEPENDENCE: "jump_acceptance",
}
MIN_INDEPENDENCE_ACCEPTANCE_RATE = 0.1  # at a lower rate, random-walk moves alone are more efficient
SCALE_MOVES_PER_SWEEP = 3
SUBCLASS_DRAW_INTERVAL = 8  # sweeps between Gibbs draws of the subclasses, without independence moves
MAX_SURROGATE_INTERVAL = 20  # warm-up sweeps between updates of the surrogate

ONE_INDEPENDENCE = (ProposalType.INDEPENDENCE,)
TWO_INDEPENDENCE = ONE_INDEPENDENCE + ONE_INDEPENDENCE
BOTH_TYPES = (ProposalType.INDEPENDENCE, ProposalType.RANDOM_WALK)
# Each cycle is keyed by the lowest acceptance rate of the independence proposal at which it is used.
SWEEP_CYCLES: dict[float, SweepCycle] = {
    0.0: [BOTH_TYPES],
    0.65: [BOTH_TYPES, ONE_INDEPENDENCE, ONE_INDEPENDENCE],
}
# Subclasses add modes to the posterior, so these cycles have more moves.
SUBCLASS_SWEEP_CYCLES: dict[float, SweepCycle] = {
    0.0: [BOTH_TYPES + BOTH_TYPES],
    0.65: [
        BOTH_TYPES,
        ONE_INDEPENDENCE,
        TWO_INDEPENDENCE,
        ONE_INDEPENDENCE,
        ONE_INDEPENDENCE,
        TWO_INDEPENDENCE,
    ],
    0.83: [BOTH_TYPES] + 5 * [ONE_INDEPENDENCE],
}


class FractionalGibbs(BlockedStep):
    """Sample the fractions and global variables of an FCA model by Metropolis-within-Gibbs.

    A sweep updates every pixel with independence and random-walk proposals, then the prevalence, the
    class means and some of the scales. Proposals adapt during warm-up only. In a model with a Markov
    random field, warm-up estimates its strength and the prevalence, which then stay fixed.

    The statistics `jump_acceptance` and `walk_acceptance` are the acceptance rates of the latest
    independence and random-walk moves.

    Parameters
    ----------
    vars : sequence of TensorVariable
        The variables to sample, which must include `abundances`. The others are read from the point.
    model : pymc.Model, optional
        A model from `fractional_components`. The default is the model in context.
    sweeps : int, default 1
        The number of sweeps per draw.
    threads : int, default 1
        The number of threads that update the pixels. It does not affect the draws.
    """

    name = "fractional_gibbs"
    default_tune_steps = 200
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {
        name: (float, []) for name in ACCEPTANCE_STATISTICS.values()
    }

    def __init__(
        self,
        vars: Sequence[TensorVariable],
        *,
        model: pm.Model | None = None,
        sweeps: int = 1,
        threads: int = 1,
    ) -> None:
        model = pm.modelcontext(model)
        self.vars = [model.rvs_to_values.get(variable, variable) for variable in vars]
        self.var_names = [variable.name for variable in self.vars]
        self.sweeps_per_draw = sweeps
        self.data = get_model_data(model)
        self.samples_subclasses = "subclass" in self.var_names
        self.samples_means = "class_mean" in self.var_names
        self.samples_pixels_only = set(self.var_names) <= set(PIXEL_VARIABLES)
        self.estimates_mrf = "context_strength" in self.var_names
        self.is_adaptation_final = False
        self.prior_parameters = {
            name: get_prior_parameters(model, name)
            for name in ("prevalence", *SCALE_VARIABLES)
            if name in self.var_names
        }
        self.free_likelihood_names = [
            name for name in LIKELIHOOD_VARIABLES if name in model and name not in self.data
        ]
        self.state = self._create_state(threads)

    def _create_state(self, threads: int) -> AbundanceState:
        scores = self.data["observed_scores"]
        class_count = self.data["library_mean"].shape[-2]
        if "pixel_coordinates" in self.data:
            return MRFAbundanceState(scores, class_count, threads, coordinates=self.data["pixel_coordinates"])
        return AbundanceState(scores, class_count, threads)

    def _create_scale_moves(self) -> list[MultiplicativeMove]:
        moves: list[MultiplicativeMove] = [
            ScaleMove(name, index, self.prior_parameters)
            for name in SCALE_VARIABLES
            if name in self.prior_parameters
            for index in np.ndindex(self.prior_parameters[name][0].shape)
        ]
        if self.samples_means:
            moves += [ClassScaleMove(index, self.prior_parameters) for index in range(self.state.class_count)]
        return moves

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        """Reset the step for a new chain with `tune` warm-up draws."""
        super().setup_chain(rng, tune, draws)
        self.warmup_sweep_count = tune * self.sweeps_per_draw
        self.sweep_index = 0
        self.next_surrogate_sweep = 0
        self.last_point: Point = {}
        self.scale_moves = self._create_scale_moves()
        self.sweep_cycle: SweepCycle = [BOTH_TYPES]
        # The proposal table would become inaccurate as the class means change.
        self.uses_independence_moves = not self.samples_means
        self.stats = dict.fromkeys(self.stats_dtypes_shapes, 0.0)
        self.mrf_estimator = MRFEstimator(self.prior_parameters.get("prevalence"), self.warmup_sweep_count)
        self.state.reset_moments()

    def step(self, point: Point) -> tuple[Point, list[dict[str, float]]]:
        """Return the next point after `point`, and the acceptance rates."""
        values = {**self.data, **point}
        self._synchronize_state(values)
        for _ in range(self.sweeps_per_draw):
            self._run_sweep(values)
        values["abundances"] = self.state.get_fractions()
        if self.samples_subclasses:
            values["subclass"] = self.state.get_subclasses()
        self.last_point = {**point, **{name: np.asarray(values[name]) for name in self.var_names}}
        return self.last_point, [dict(self.stats)]

    def _has_changed(self, values: Point, name: str) -> bool:
        """Return whether `values[name]` differs from the point that this step returned last."""
        last_value = self.last_point[name]
        return values[name] is not last_value and not np.array_equal(values[name], last_value)

    def _synchronize_state(self, values: Point) -> None:
        """Update `state` for the start of a chain, or for the changes that other steps have made."""
        if not self.last_point or self._has_changed(values, "abundances"):
            self.state.set_fractions(pack_likelihood(values), values["abundances"], values.get("subclass", 0))
        elif any(self._has_changed(values, name) for name in self.free_likelihood_names):
            self.state.set_likelihood(pack_likelihood(values))

    @property
    def _is_tuning(self) -> bool:
        return self.sweep_index < self.warmup_sweep_count

    def _run_sweep(self, values: Point) -> None:
        """Update every sampled variable once, in `state` and `values`."""
        support_prior = pack_support_prior(values)
        if self.sweep_index <= self.warmup_sweep_count and not self.is_adaptation_final:
            self._adapt_proposals(support_prior)
        if isinstance(self.state, MRFAbundanceState):
            self.state.strength = self._compute_mrf_strength(values)
        self._update_pixels(support_prior)
        self._update_support_prior(values)
        if self.samples_means:
            draw_class_means(self.rng, values, self.state)
        self._update_scales(values)
        self.sweep_index += 1
        if self.sweep_index == self.warmup_sweep_count:
            self._choose_sweep_cycle()

    def _compute_mrf_strength(self, values: Point) -> float:
        """Return the strength for this sweep. A fixed strength is annealed during warm-up."""
        strength = float(values["context_strength"])
        if self._is_tuning and not self.estimates_mrf:
            # At full strength from the first sweep, a region would stay in its initial support.
            return strength * (self.sweep_index / self.warmup_sweep_count) ** 2
        return strength

    def _update_pixels(self, support_prior: SupportPrior) -> None:
        # Independence moves also change the subclasses, so with them only the first sweep needs a draw.
        if self.uses_independence_moves:
            is_subclass_sweep = self.sweep_index == 0
        else:
            is_subclass_sweep = self.sweep_index % SUBCLASS_DRAW_INTERVAL == 0
        if self.samples_subclasses and is_subclass_sweep:
            self.state.draw_subclasses(self.rng)
        for proposal_type in self.sweep_cycle[self.sweep_index % len(self.sweep_cycle)]:
            if self.uses_independence_moves or proposal_type is ProposalType.RANDOM_WALK:
                acceptance_rate = self.state.run_move(self.rng, support_prior, proposal_type)
                self.stats[ACCEPTANCE_STATISTICS[proposal_type]] = acceptance_rate

    def _update_support_prior(self, values: Point) -> None:
        if isinstance(self.state, MRFAbundanceState):
            if self._is_tuning and self.estimates_mrf:
                self.mrf_estimator.update_parameters(self.rng, values, self.state)
        elif "prevalence" in self.prior_parameters:
            draw_prevalence(self.rng, values, self.state, self.prior_parameters)

    def _update_scales(self, values: Point) -> None:
        """Run a rotating subset of the scale moves, or all of them in the first quarter of warm-up."""
        if self.sweep_index < self.warmup_sweep_count // 4:
            stride = 1  # the initial scales may be far from the posterior
        else:
            stride = max(len(self.scale_moves) // SCALE_MOVES_PER_SWEEP, 1)
        for move in self.scale_moves[self.sweep_index % stride :: stride]:
            move.run_update(self.rng, values, self.state, self._is_tuning)

    def _choose_sweep_cycle(self) -> None:
        """Fix the proposals for the draws, by the last acceptance rate of the independence proposal."""
        acceptance_rate = self.stats[ACCEPTANCE_STATISTICS[ProposalType.INDEPENDENCE]]
        if acceptance_rate <= MIN_INDEPENDENCE_ACCEPTANCE_RATE:
            self.uses_independence_moves = False
        cycles = SUBCLASS_SWEEP_CYCLES if self.samples_subclasses else SWEEP_CYCLES
        self.sweep_cycle = cycles[max(min_rate for min_rate in cycles if min_rate <= acceptance_rate)]

    def _adapt_proposals(self, support_prior: SupportPrior) -> None:
        """Update the surrogate at growing intervals and after warm-up, and the proposal table early on."""
        if self.sweep_index in (self.next_surrogate_sweep, self.warmup_sweep_count):
            self.state.update_surrogate()
            interval = min(self.sweep_index + 2, MAX_SURROGATE_INTERVAL)
            if self.sweep_index + 2 * interval <= self.warmup_sweep_count:
                self.next_surrogate_sweep += interval
            else:
                self.next_surrogate_sweep = self.warmup_sweep_count
        else:
            self.state.accumulate_moments()
        # With the global variables given, the first chain's table and surrogate are reused by all chains.
        table_sweeps = (0,) if self.samples_pixels_only else (0, self.warmup_sweep_count // 4)
        if self.uses_independence_moves and self.sweep_index in table_sweeps:
            self.state.update_proposal_table(support_prior)
        self.is_adaptation_final = self.samples_pixels_only and self.sweep_index == self.warmup_sweep_count
