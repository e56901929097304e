"""Updates of the field in which each pixel, or each local bump, has a separate Metropolis test."""

import numpy as np
from numpy.typing import NDArray

from bayesunmix.core.types import Float32Array, IndexArray, Matrix, Vector
from bayesunmix.inference.gp.kernels.likelihood import (
    MixingParameters,
    allocate_mixing_workspace,
    evaluate_block,
)
from bayesunmix.inference.simd.blocks import LANE_COUNT, LaneArray, Lanes
from bayesunmix.inference.simd.compilation import device_function, jit_kernel
from bayesunmix.inference.simd.elementary import exp, log
from bayesunmix.inference.simd.memory import allocate_lanes, load_lanes, store_lanes
from bayesunmix.inference.simd.normal import compute_normal_quantile
from bayesunmix.inference.simd.uniform import draw_uniform_pair
from bayesunmix.inference.simd.vector import broadcast_scalar, where

# The range of a pixel's random leapfrog step size, in posterior standard deviations.
MIN_LOG_STEP_SIZE = -2.0
MAX_LOG_STEP_SIZE = 0.2
_POSITION, _GRADIENT, _MOMENTUM = range(3)  # rows of the HMC state


@device_function
def _add_prior(block: int, prior_means: LaneArray, prior_precision: float, state: LaneArray) -> Lanes:
    """Add the gradient of the normal prior to `state`, and return its log density."""
    sum_of_squares = broadcast_scalar(0)
    for j in range(len(prior_means)):
        deviation = load_lanes(state, (_POSITION, j, 0)) - load_lanes(prior_means, (j, block))
        gradient = load_lanes(state, (_GRADIENT, j, 0)) - prior_precision * deviation
        store_lanes(state, (_GRADIENT, j, 0), gradient)
        sum_of_squares += deviation * deviation
    return -0.5 * prior_precision * sum_of_squares


@device_function
def _compute_kinetic_energy(state: LaneArray) -> Lanes:
    """Return half the squared norm of the whitened momentum."""
    sum_of_squares = broadcast_scalar(0)
    for j in range(state.shape[1]):
        momentum = load_lanes(state, (_MOMENTUM, j, 0))
        sum_of_squares += momentum * momentum
    return 0.5 * sum_of_squares


@device_function
def _advance_state(
    block: int, roots: LaneArray, momentum_step: Lanes, position_step: Lanes, state: LaneArray
) -> None:
    """Advance the whitened momentum by `momentum_step`, and then the position by `position_step`."""
    for j in range(len(roots)):
        whitened_gradient = broadcast_scalar(0)
        for i in range(j, len(roots)):
            whitened_gradient += load_lanes(roots, (i, j, block)) * load_lanes(state, (_GRADIENT, i, 0))
        momentum = load_lanes(state, (_MOMENTUM, j, 0)) + momentum_step * whitened_gradient
        store_lanes(state, (_MOMENTUM, j, 0), momentum)
    for i in range(len(roots)):
        velocity = broadcast_scalar(0)
        for j in range(i + 1):
            velocity += load_lanes(roots, (i, j, block)) * load_lanes(state, (_MOMENTUM, j, 0))
        position = load_lanes(state, (_POSITION, i, 0)) + position_step * velocity
        store_lanes(state, (_POSITION, i, 0), position)


@jit_kernel
def run_pixel_hmc(
    start: int,
    stop: int,
    field: LaneArray,
    scores: LaneArray,
    observed_mask: LaneArray,
    mixing: MixingParameters,
    prior_means: LaneArray,
    prior_precision: float,
    roots: LaneArray,
    keys: NDArray[np.uint64],
    step_count: int,
) -> None:
    """Update each pixel of `field` in place by HMC, under independent normal priors.

    `field` and `prior_means` are (ratio, block, lane). `roots` (ratio, ratio, block, lane) are the lower
    Cholesky factors of the inverse mass matrices. `keys` (trajectory, ratio + 1) seed the trajectories, each
    of `step_count` leapfrog steps.
    """
    ratio_count = len(field)
    work = allocate_mixing_workspace(mixing)
    state = allocate_lanes(3, ratio_count).reshape(3, ratio_count, 1, LANE_COUNT)
    position = state[_POSITION]
    gradient = state[_GRADIENT]
    saved_gradient = allocate_lanes(1, ratio_count)
    for block in range(start, stop):
        weight = load_lanes(observed_mask, (block,))
        for j in range(ratio_count):
            store_lanes(state, (_POSITION, j, 0), load_lanes(field, (j, block)))
        log_density = evaluate_block(position, 0, scores, block, weight, mixing, work, True, gradient)
        log_density += _add_prior(block, prior_means, prior_precision, state)
        for trajectory in range(len(keys)):
            for j in range(ratio_count):
                store_lanes(saved_gradient, (0, j), load_lanes(state, (_GRADIENT, j, 0)))
                uniform, _ = draw_uniform_pair(keys[trajectory, j], block)
                store_lanes(state, (_MOMENTUM, j, 0), compute_normal_quantile(uniform))
            jitter, uniform = draw_uniform_pair(keys[trajectory, ratio_count], block)
            step_size = exp(MAX_LOG_STEP_SIZE + (MIN_LOG_STEP_SIZE - MAX_LOG_STEP_SIZE) * jitter * jitter)
            threshold = log_density - _compute_kinetic_energy(state) + log(uniform)
            proposal_log_density = log_density
            for step in range(step_count):
                _advance_state(block, roots, step_size * (0.5 if step == 0 else 1.0), step_size, state)
                is_last_step = step == step_count - 1
                proposal_log_density = evaluate_block(
                    position, 0, scores, block, weight, mixing, work, is_last_step, gradient
                )
                proposal_log_density += _add_prior(block, prior_means, prior_precision, state)
            _advance_state(block, roots, 0.5 * step_size, broadcast_scalar(0), state)
            is_accepted = proposal_log_density - _compute_kinetic_energy(state) > threshold
            log_density = where(is_accepted, proposal_log_density, log_density)
            for j in range(ratio_count):
                value = where(
                    is_accepted, load_lanes(state, (_POSITION, j, 0)), load_lanes(field, (j, block))
                )
                store_lanes(field, (j, block), value)
                store_lanes(state, (_POSITION, j, 0), value)
                derivative = where(
                    is_accepted, load_lanes(state, (_GRADIENT, j, 0)), load_lanes(saved_gradient, (0, j))
                )
                store_lanes(state, (_GRADIENT, j, 0), derivative)


@jit_kernel
def redraw_log_fractions(
    start: int,
    stop: int,
    field: LaneArray,
    scores: LaneArray,
    observed_mask: LaneArray,
    mixing: MixingParameters,
    prior_means: LaneArray,
    prior_precision: float,
    keys: NDArray[np.uint64],
) -> None:
    """Update each class's log fraction by a proposal from its conditional prior.

    That proposal is efficient for a class that may be absent. `keys` (class,) seed the proposals. The other
    parameters are those of `run_pixel_hmc`.
    """
    class_count, ratio_count = mixing.basis.shape
    directions = mixing.basis * np.float32(np.sqrt(class_count / ratio_count))  # rows of unit length
    work = allocate_mixing_workspace(mixing)
    proposal = allocate_lanes(ratio_count, 1)
    no_gradient = proposal[:0]
    for block in range(start, stop):
        weight = load_lanes(observed_mask, (block,))
        log_density = evaluate_block(field, block, scores, block, weight, mixing, work, True, no_gradient)
        for k in range(class_count):
            proposal_uniform, acceptance_uniform = draw_uniform_pair(keys[k], block)
            shift = compute_normal_quantile(proposal_uniform) * prior_precision**-0.5
            for j in range(ratio_count):
                shift -= directions[k, j] * (
                    load_lanes(field, (j, block)) - load_lanes(prior_means, (j, block))
                )
            for j in range(ratio_count):
                store_lanes(proposal, (j, 0), load_lanes(field, (j, block)) + directions[k, j] * shift)
            proposal_log_density = evaluate_block(
                proposal, 0, scores, block, weight, mixing, work, True, no_gradient
            )
            is_accepted = proposal_log_density - log_density > log(acceptance_uniform)
            log_density = where(is_accepted, proposal_log_density, log_density)
            for j in range(ratio_count):
                value = where(is_accepted, load_lanes(proposal, (j, 0)), load_lanes(field, (j, block)))
                store_lanes(field, (j, block), value)


@jit_kernel
def update_bump_heights(
    rng: np.random.Generator,
    heights: Vector,
    base_field: Float32Array,
    bumps: Matrix,
    bump_indices: IndexArray,
    scores: LaneArray,
    observed_mask: LaneArray,
    mixing: MixingParameters,
    prior_slopes: Vector,
    prior_precisions: Vector,
    step_sds: Vector,
    step_count: int,
) -> Vector:
    """Return `heights` (bump,) after `step_count` random-walk Metropolis steps of each.

    The field is `base_field` (ratio, pixel) plus `bumps` (ratio, pixel) times the height of each pixel's
    bump, `bump_indices` (pixel,). The log prior of a height h is
    -h (`prior_slopes` + `prior_precisions` h / 2).
    """
    ratio_count = len(base_field)
    bump_count = len(heights)
    work = allocate_mixing_workspace(mixing)
    field = allocate_lanes(ratio_count, len(observed_mask))
    flat_field = field.reshape(ratio_count, -1)
    no_gradient = field[:0]
    log_likelihoods = np.empty_like(observed_mask)
    flat_log_likelihoods = log_likelihoods.ravel()
    current = heights.copy()
    proposal = heights.copy()
    log_densities = np.full(bump_count, -np.inf)
    proposal_log_densities = np.empty(bump_count)
    for _ in range(step_count + 1):  # the first iteration evaluates the initial heights
        for j in range(ratio_count):
            for pixel in range(len(bump_indices)):
                flat_field[j, pixel] = base_field[j, pixel] + bumps[j, pixel] * proposal[bump_indices[pixel]]
        for block in range(len(observed_mask)):
            weight = load_lanes(observed_mask, (block,))
            log_likelihood = evaluate_block(
                field, block, scores, block, weight, mixing, work, True, no_gradient
            )
            store_lanes(log_likelihoods, (block,), log_likelihood)
        for bump in range(bump_count):
            height = proposal[bump]
            proposal_log_densities[bump] = -height * (
                prior_slopes[bump] + prior_precisions[bump] * height / 2
            )
        for pixel in range(len(bump_indices)):
            proposal_log_densities[bump_indices[pixel]] += flat_log_likelihoods[pixel]
        for bump in range(bump_count):
            if proposal_log_densities[bump] > log_densities[bump] - rng.standard_exponential():
                current[bump] = proposal[bump]
                log_densities[bump] = proposal_log_densities[bump]
            proposal[bump] = current[bump] + step_sds[bump] * rng.standard_normal()
    return current
