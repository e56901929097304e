"""Random-walk updates of the fractions on the sparse simplex, which suit a posterior of any width.

One update is a sequence of Metropolis moves along lines under the surrogate, followed by one Metropolis test
of the end point under the exact likelihood. That test makes the update exact for any surrogate.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesunmix.core.types import Float32Array, Matrix
from bayesunmix.inference.fca.kernels.density import (
    FCALikelihood,
    allocate_likelihood_workspace,
    compute_log_likelihood,
)
from bayesunmix.inference.fca.kernels.metropolis import apply_metropolis_test
from bayesunmix.inference.fca.kernels.support_prior import (
    SupportPrior,
    compute_support_log_prior,
    fill_class_log_odds,
)
from bayesunmix.inference.fca.kernels.surrogate import (
    UNIFORM_PRECISION,
    Surrogate,
    compute_hessian_product,
    evaluate_surrogate,
    fill_transfer_direction,
    mix_whitened_means,
)
from bayesunmix.inference.simd.blocks import LaneArray, Lanes
from bayesunmix.inference.simd.compilation import device_function, jit_kernel, jit_serial_kernel
from bayesunmix.inference.simd.elementary import log, sqrt
from bayesunmix.inference.simd.memory import allocate_lanes, copy_row, load_lanes, store_lanes
from bayesunmix.inference.simd.uniform import draw_uniform_pair
from bayesunmix.inference.simd.vector import MIN_POSITIVE, broadcast_scalar, maximum, minimum, where

# Tempers the surrogate. With tails heavier than the likelihood's, a chain cannot be trapped in them.
SURROGATE_EXPONENT = 0.8
MAX_STEP_SCALE = 8.0  # step scales are log-uniform from 1 to this many conditional standard deviations
_CURRENT, _PROPOSAL, _DIRECTION = range(3)  # rows of the state


class MoveSchedule(NamedTuple):
    """The line moves of one update. The sequence is a palindrome, which makes the update reversible."""

    ranks: NDArray[np.int64]  # (move, 2): the receiver and the donor; equal for a conjugate direction
    step_scales: Float32Array  # (move,): in conditional standard deviations
    keys: NDArray[np.uint64]  # (move + 1,): of the random streams


@jit_serial_kernel
def _build_move_schedule(uniforms: Matrix, keys: NDArray[np.uint64]) -> MoveSchedule:
    """Schedule every conjugate direction and as many random transfers, from `uniforms` (4, direction)."""
    direction_count = uniforms.shape[1]
    class_count = (direction_count + 2) // 2
    move_count = 2 * direction_count - 1
    ranks = np.empty((move_count, 2), np.int64)
    step_scales = np.empty(move_count, np.float32)
    for move, direction in enumerate(np.argsort(uniforms[0])):
        if direction + 1 < class_count:
            receiver = direction + 1
            donor = receiver
        else:  # squaring favours the abundant classes, which are more often present
            receiver = int(uniforms[1, direction] ** 2 * class_count)
            donor = (receiver + 1 + int(uniforms[2, direction] * (class_count - 1))) % class_count
        for index in move, move_count - 1 - move:
            ranks[index, 0] = receiver
            ranks[index, 1] = donor
            step_scales[index] = MAX_STEP_SCALE ** uniforms[3, direction]
    return MoveSchedule(ranks, step_scales, keys)


def draw_move_schedule(rng: np.random.Generator, class_count: int) -> MoveSchedule:
    """Draw the schedule of one random-walk update."""
    direction_count = 2 * (class_count - 1)
    uniforms = rng.random((4, direction_count))
    keys = rng.bit_generator.random_raw(2 * direction_count)
    schedule: MoveSchedule = _build_move_schedule(uniforms, keys)
    return schedule


@device_function
def _propose_line_move(state: LaneArray, scale: Lanes, uniform: Lanes) -> Lanes:
    """Propose a Laplace step along the direction, truncated at a face, and return the Hastings ratio.

    Reaching a face removes a class from the support, and leaving a face adds one. The Hastings ratio is a
    ratio of weights: `scale` in the interior, and 2 / |slope| on a face, from which every move goes inwards.
    """
    class_count = state.shape[1]
    absent_count = broadcast_scalar(0)
    absent_slope = broadcast_scalar(0)
    for k in range(class_count):
        direction = load_lanes(state, (_DIRECTION, k))
        is_absent = (load_lanes(state, (_CURRENT, k)) == 0.0) & (direction * direction > 0.0)
        absent_count += where(is_absent, 1.0, 0.0)
        absent_slope += where(is_absent, direction, 0.0)
    sign = where(where(absent_count > 0.0, absent_slope, uniform - 0.5) > 0.0, 1.0, -1.0)
    distance = -1.0 * scale * log(2.0 * minimum(uniform, 1.0 - uniform))
    final_rate = 2.0 / scale
    removed_class = broadcast_scalar(-1)
    for k in range(class_count):
        decrease_rate = -1.0 * sign * load_lanes(state, (_DIRECTION, k))
        face_distance = load_lanes(state, (_CURRENT, k)) / decrease_rate
        reaches_face = (decrease_rate > 0.0) & (face_distance < distance)
        distance = where(reaches_face, face_distance, distance)
        final_rate = where(reaches_face, decrease_rate, final_rate)
        removed_class = where(reaches_face, k, removed_class)
    for k in range(class_count):
        direction = load_lanes(state, (_DIRECTION, k))
        fraction = load_lanes(state, (_CURRENT, k)) + sign * distance * direction
        # Rounding must not remove a class from the support.
        fraction = maximum(fraction, where(direction == 0.0, 0.0, MIN_POSITIVE))
        store_lanes(state, (_PROPOSAL, k), where(removed_class == k, 0.0, fraction))
    hastings_ratio = where(absent_count > 0.0, sign * absent_slope, 2.0 / scale) / final_rate
    return where(absent_count > 1.0, np.nan, hastings_ratio)  # a move that adds two classes has no reverse


@device_function
def _normalize_fractions(state: LaneArray) -> None:
    """Rescale the current fractions to a sum of 1, so that rounding errors do not accumulate."""
    total = broadcast_scalar(0)
    for k in range(state.shape[1]):
        total += load_lanes(state, (_CURRENT, k))
    for k in range(state.shape[1]):
        store_lanes(state, (_CURRENT, k), load_lanes(state, (_CURRENT, k)) / total)


@jit_kernel
def run_random_walk_step(
    start: int,
    stop: int,
    likelihood: FCALikelihood,
    prior: SupportPrior,
    mrf_log_odds: LaneArray,
    surrogate: Surrogate,
    schedule: MoveSchedule,
    scores: LaneArray,
    fractions: LaneArray,
    subclass: LaneArray,
    log_likelihoods: LaneArray,
    accepted: LaneArray,
) -> None:
    """Update `fractions` and their `log_likelihoods` in place, for blocks `start` to `stop`.

    `accepted` (block, lane) is set to 1 or 0. `mrf_log_odds` is empty without a Markov random field.
    """
    class_count, component_count = likelihood.mean.shape
    degrees_of_freedom = likelihood.degrees_of_freedom
    state = allocate_lanes(3, class_count)
    mixtures = allocate_lanes(2, class_count)
    workspace = allocate_likelihood_workspace(likelihood)
    log_odds = allocate_lanes(1, class_count)
    for block in range(start, stop):
        fill_class_log_odds(prior, mrf_log_odds, block, log_odds)
        copy_row(fractions, block, state, _CURRENT)
        # The expected precision multiplier of the t distribution at this pixel.
        denominator = degrees_of_freedom + class_count + load_lanes(surrogate.pixel, (block, class_count))
        t_weight = likelihood.tempering_exponent * (degrees_of_freedom + component_count) / denominator
        initial_surrogate = SURROGATE_EXPONENT * evaluate_surrogate(
            likelihood, surrogate, block, state, _CURRENT, mixtures
        )
        current_surrogate = initial_surrogate
        log_target = initial_surrogate + compute_support_log_prior(prior, log_odds, state, _CURRENT)
        for move in range(len(schedule.step_scales)):
            receiver = schedule.ranks[move, 0]
            donor = schedule.ranks[move, 1]
            if receiver == donor:
                for k in range(class_count):
                    direction = load_lanes(surrogate.conjugate_directions, (block, receiver, k))
                    store_lanes(state, (_DIRECTION, k), direction)
            else:
                fill_transfer_direction(surrogate, block, receiver, donor, state, _DIRECTION)
            mix_whitened_means(surrogate, block, state, _DIRECTION, mixtures, 0)
            hessian = compute_hessian_product(likelihood, surrogate, block, mixtures, 0, 0)
            precision = t_weight * maximum(hessian, 0.0)
            proposal_uniform, acceptance_uniform = draw_uniform_pair(schedule.keys[move], block)
            scale = schedule.step_scales[move] / sqrt(precision + UNIFORM_PRECISION)
            hastings_ratio = _propose_line_move(state, scale, proposal_uniform)
            proposal_surrogate = SURROGATE_EXPONENT * evaluate_surrogate(
                likelihood, surrogate, block, state, _PROPOSAL, mixtures
            )
            proposal_target = proposal_surrogate + compute_support_log_prior(
                prior, log_odds, state, _PROPOSAL
            )
            is_accepted = proposal_target - log_target > log(acceptance_uniform / hastings_ratio)
            current_surrogate = where(is_accepted, proposal_surrogate, current_surrogate)
            log_target = where(is_accepted, proposal_target, log_target)
            for k in range(class_count):
                fraction = where(
                    is_accepted, load_lanes(state, (_PROPOSAL, k)), load_lanes(state, (_CURRENT, k))
                )
                store_lanes(state, (_CURRENT, k), fraction)
        _normalize_fractions(state)
        block_subclass = load_lanes(subclass, (block,))
        log_likelihood = compute_log_likelihood(likelihood, scores, block, state, block_subclass, workspace)
        log_ratio = (
            log_likelihood - load_lanes(log_likelihoods, (block,)) - (current_surrogate - initial_surrogate)
        )
        uniform, _ = draw_uniform_pair(schedule.keys[-1], block)
        acceptance = apply_metropolis_test(
            log_ratio, uniform, state, log_likelihood, block, fractions, log_likelihoods
        )
        store_lanes(accepted, (block,), acceptance)
