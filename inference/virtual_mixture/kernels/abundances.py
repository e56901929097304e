"""Draws and modes of the fractions under the virtual mixture, given its global variables.

They use the exact density. The quadrature boxes serve only as a proposal.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesunmix.core.types import BoolArray, FloatArray, IndexArray, Matrix, Vector
from bayesunmix.inference.simd.compilation import jit_kernel

SWEEPS_PER_DRAW = 2  # each is one independence proposal, and one random-walk step per class
MAX_STEP_SD = 3  # of a random-walk step in the logarithm of a fraction
MIN_STEP_SD_RATIO = 1e-3  # of the smallest standard deviation to `MAX_STEP_SD`
MODE_TOLERANCE = 1e-6  # in the fractions
MAX_MODE_ITERATIONS = 500


class MixtureTerms(NamedTuple):
    """The global variables of the virtual mixture."""

    means: Matrix  # (class, component)
    covariances: FloatArray  # (class, component, component)
    exponents: Vector  # (class,): the Dirichlet concentrations minus 1
    log_constants: Vector  # (support,): the log of its weight times the constant of its Dirichlet density


class BoxLayout(NamedTuple):
    """The partition of each support's face into boxes, on a regular grid of stick-breaking proportions."""

    support_mask: BoolArray  # (support, class)
    interval_count: IndexArray  # (support,): per stick-breaking proportion
    first_box: IndexArray  # (support,)
    support_index: IndexArray  # (box,)


@jit_kernel
def _compute_log_density(terms: MixtureTerms, scores: Vector, fractions: Vector, work: Matrix) -> float:
    """Return the joint log density of one pixel's `scores` and `fractions`, without their support's constant.

    `work` (component + 1, component) receives the Cholesky factor, followed by the whitened residual.
    """
    component_count = len(scores)
    residual_row = component_count
    log_density = 0.0
    work[:] = 0.0
    for i in range(component_count):
        work[residual_row, i] = scores[i]
    for k, fraction in enumerate(fractions):
        if fraction > 0:
            if terms.exponents[k] != 0:
                log_density += terms.exponents[k] * math.log(fraction)
            for i in range(component_count):
                work[residual_row, i] -= fraction * terms.means[k, i]
                for j in range(i + 1):
                    work[i, j] += fraction * fraction * terms.covariances[k, i, j]
    root_determinant = 1.0
    for j in range(component_count):
        for i in range(j, component_count + 1):
            entry = work[i, j]
            for k in range(j):
                entry -= work[i, k] * work[j, k]
            work[i, j] = math.sqrt(entry) if i == j else entry / work[j, j]
        root_determinant *= work[j, j]
        log_density -= work[residual_row, j] ** 2 / 2
    return log_density - math.log(root_determinant)


@jit_kernel
def _compute_log_proposal(layout: BoxLayout, support: int, fractions: Vector, cumulative: Vector) -> float:
    """Return the log density of drawing a box from `cumulative` (box,), and then `fractions` within it."""
    interval_count = layout.interval_count[support]
    break_count = layout.support_mask[support].sum() - 1
    box = 0
    remainder = 1.0
    density = 1.0
    for fraction in fractions:
        if fraction > 0 and break_count > 0:
            box = box * interval_count + int(min(fraction / remainder * interval_count, interval_count - 1))
            density *= interval_count / remainder
            remainder = max(remainder - fraction, 1e-300)
            break_count -= 1
    box += layout.first_box[support]
    box_probability = cumulative[box] - (cumulative[box - 1] if box > 0 else 0.0)
    return math.log(density * box_probability)


@jit_kernel
def _draw_in_box(rng: np.random.Generator, layout: BoxLayout, box: int, fractions: Vector) -> None:
    """Fill `fractions` from stick-breaking proportions that are uniform within `box`."""
    support = layout.support_index[box]
    interval_count = layout.interval_count[support]
    index_in_support = box - layout.first_box[support]
    break_count = layout.support_mask[support].sum()
    remainder = 1.0
    for k, is_present in enumerate(layout.support_mask[support]):
        fractions[k] = 0.0
        if is_present:
            break_count -= 1
            proportion = 1.0
            if break_count > 0:
                interval = index_in_support // interval_count ** (break_count - 1) % interval_count
                proportion = (interval + rng.random()) / interval_count
            fractions[k] = max(remainder * proportion, 1e-300)
            remainder *= 1 - proportion


@jit_kernel
def update_fractions(
    rng: np.random.Generator,
    terms: MixtureTerms,
    layout: BoxLayout,
    cumulative_probabilities: Matrix,
    scores: Matrix,
    support_indices: IndexArray,
    fractions: Matrix,
) -> float:
    """Update `support_indices` (pixel,) and `fractions` (pixel, class) in place by Metropolis-Hastings.

    Independence proposals draw a box from `cumulative_probabilities` (pixel, box). Random-walk steps scale
    one fraction by a factor of random magnitude, and renormalise. Returns the acceptance rate of the
    independence proposals.
    """
    class_count, component_count = terms.means.shape
    work = np.empty((component_count + 1, component_count))
    proposal = np.empty(class_count)
    accepted_count = 0
    for pixel, pixel_scores in enumerate(scores):
        current = fractions[pixel]
        cumulative = cumulative_probabilities[pixel]
        log_density = _compute_log_density(terms, pixel_scores, current, work)
        for _ in range(SWEEPS_PER_DRAW):
            box = min(np.searchsorted(cumulative, rng.random() * cumulative[-1]), len(cumulative) - 1)
            _draw_in_box(rng, layout, box, proposal)
            support = support_indices[pixel]
            proposal_support = layout.support_index[box]
            proposal_log_density = _compute_log_density(terms, pixel_scores, proposal, work)
            log_ratio = proposal_log_density + terms.log_constants[proposal_support]
            log_ratio -= _compute_log_proposal(layout, proposal_support, proposal, cumulative)
            log_ratio -= (
                log_density
                + terms.log_constants[support]
                - _compute_log_proposal(layout, support, current, cumulative)
            )
            if log_ratio > -rng.standard_exponential():
                current[:] = proposal
                support_indices[pixel] = proposal_support
                log_density = proposal_log_density
                accepted_count += 1

            support_size = layout.support_mask[support_indices[pixel]].sum()
            if support_size == 1:
                continue
            for k in range(class_count):
                if current[k] > 0:
                    step = MAX_STEP_SD * MIN_STEP_SD_RATIO ** (rng.random() ** 2) * rng.standard_normal()
                    proposal[:] = current
                    proposal[k] *= math.exp(step)
                    total = proposal.sum()
                    proposal /= total
                    proposal_log_density = _compute_log_density(terms, pixel_scores, proposal, work)
                    log_ratio = proposal_log_density - log_density + step - support_size * math.log(total)
                    if log_ratio > -rng.standard_exponential() and proposal[k] > 1e-200:
                        current[:] = proposal
                        log_density = proposal_log_density
    return accepted_count / (SWEEPS_PER_DRAW * len(scores))


@jit_kernel
def find_fraction_modes(terms: MixtureTerms, scores: Matrix, fractions: Matrix) -> None:
    """Move `fractions` (pixel, class) in place to the mode within each pixel's support.

    The method is a pattern search over transfers between two classes, with an adaptive step size.
    """
    class_count, component_count = terms.means.shape
    work = np.empty((component_count + 1, component_count))
    candidate = np.empty(class_count)
    for pixel, pixel_scores in enumerate(scores):
        current = fractions[pixel]
        step_size = 0.03
        log_density = _compute_log_density(terms, pixel_scores, current, work)
        for _ in range(MAX_MODE_ITERATIONS):
            previous_log_density = log_density
            for receiver in range(class_count):
                for donor in range(class_count):
                    if receiver != donor and current[receiver] > 0 and current[donor] > MODE_TOLERANCE:
                        candidate[:] = current
                        amount = min(step_size, 0.9 * current[donor])
                        candidate[receiver] += amount
                        candidate[donor] -= amount
                        candidate_log_density = _compute_log_density(terms, pixel_scores, candidate, work)
                        if candidate_log_density > log_density:
                            current[:] = candidate
                            log_density = candidate_log_density
            step_size *= 1.2 if log_density > previous_log_density else 0.3
            if step_size < MODE_TOLERANCE:
                break
