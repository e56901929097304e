"""FCA's prior on a pixel's support, the set of classes that are present, and the update of its prevalence."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesunmix.core.types import Float32Array, Matrix, Vector
from bayesunmix.inference.simd.blocks import LANE_COUNT, LaneArray, Lanes
from bayesunmix.inference.simd.compilation import device_function, jit_serial_kernel
from bayesunmix.inference.simd.memory import load_lanes, store_lanes
from bayesunmix.inference.simd.vector import broadcast_scalar, where

PROPOSAL_SCALE = 2.5  # of the random walk on the logits, in approximate posterior standard deviations


class SupportPrior(NamedTuple):
    """The log density of the fractions on a face: one term for its size, plus one for each of its classes."""

    by_size: Float32Array  # (class,): for sizes from 1
    by_class: Float32Array  # (class,)


@jit_serial_kernel
def compute_log_normalizer(logits: Vector) -> float:
    """Return the logarithm of the sum, over support sizes, of the mean product of the classes' odds."""
    class_count = len(logits)
    product_sums = np.zeros(class_count + 1)  # the elementary symmetric polynomials of the odds
    product_sums[0] = 1.0
    for k in range(class_count):
        odds = math.exp(logits[k])
        for size in range(k + 1, 0, -1):
            product_sums[size] += odds * product_sums[size - 1]
    total = 0.0
    support_count = 1.0
    for size in range(1, class_count + 1):
        support_count *= (class_count - size + 1) / size
        total += product_sums[size] / support_count
    return math.log(total)


@jit_serial_kernel
def compute_support_prior(prevalence: Vector) -> SupportPrior:
    """Return the normalised log density of the fractions on each face, given `prevalence` (class,)."""
    class_count = len(prevalence)
    by_size = np.empty(class_count, np.float32)
    logits = np.empty(class_count)
    for k in range(class_count):
        logits[k] = math.log(prevalence[k] / (1 - prevalence[k]))
    log_constant = compute_log_normalizer(logits) + math.lgamma(class_count + 1)
    for size in range(1, class_count + 1):  # (size - 1)! divided by the number of supports of this size
        log_factorials = math.lgamma(size) + math.lgamma(size + 1) + math.lgamma(class_count - size + 1)
        by_size[size - 1] = log_factorials - log_constant
    return SupportPrior(by_size, logits.astype(np.float32))


@device_function
def fill_class_log_odds(
    prior: SupportPrior, mrf_log_odds: LaneArray, block: int, log_odds: LaneArray
) -> None:
    """Set `log_odds[0]` to `prior.by_class`, plus `mrf_log_odds[block]` unless that array is empty."""
    for k in range(len(prior.by_class)):
        offset = load_lanes(mrf_log_odds, (block, k)) if len(mrf_log_odds) > 0 else broadcast_scalar(0)
        store_lanes(log_odds, (0, k), prior.by_class[k] + offset)


@device_function
def compute_support_log_prior(
    prior: SupportPrior, log_odds: LaneArray, fractions: LaneArray, row: int
) -> Lanes:
    """Return the log prior density of `fractions[row]`, with `log_odds` from `fill_class_log_odds`."""
    log_density = broadcast_scalar(0)
    support_size = broadcast_scalar(0)
    for k in range(len(prior.by_class)):
        is_present = load_lanes(fractions, (row, k)) > 0.0
        log_density += where(is_present, load_lanes(log_odds, (0, k)), 0.0)
        support_size += where(is_present, 1.0, 0.0)
    for k in range(len(prior.by_size)):
        log_density += where(support_size == k + 1, prior.by_size[k], 0.0)
    return log_density


@jit_serial_kernel
def count_present(fractions: LaneArray, pixel_count: int) -> Vector:
    """Return the number of pixels in which each class is present."""
    counts = np.zeros(fractions.shape[1])
    for block in range(len(fractions)):
        for k in range(len(counts)):
            block_count = 0
            for lane in range(min(LANE_COUNT, pixel_count - block * LANE_COUNT)):
                if fractions[block, k, lane] > 0:
                    block_count += 1
            counts[k] += block_count
    return counts


@jit_serial_kernel
def count_neighbour_classes(
    start: int, stop: int, neighbours: NDArray[np.int32], fractions: LaneArray, neighbour_counts: LaneArray
) -> None:
    """Fill `neighbour_counts` with the number of neighbours with each class minus the number without it.

    Covers pixels `start` to `stop`. `neighbours` (pixel, direction) is -1 where there is no neighbour.
    """
    for pixel in range(start, stop):
        counts = neighbour_counts[pixel // LANE_COUNT, :, pixel % LANE_COUNT]
        counts[:] = 0
        for neighbour in neighbours[pixel]:
            if neighbour >= 0:
                block = np.uintp(neighbour // LANE_COUNT)
                lane = np.uintp(neighbour % LANE_COUNT)
                for k in range(len(counts)):
                    counts[k] += np.float32(2 * int(fractions[block, k, lane] > 0) - 1)  # branchless ±1


@jit_serial_kernel
def _compute_log_posterior(
    logits: Vector, lower: float, upper: float, counts: Vector, pixel_count: int
) -> float:
    """Return the log posterior density of the prevalence's `logits`, up to a constant."""
    log_density = -pixel_count * compute_log_normalizer(logits)
    for k in range(len(logits)):
        prevalence = 1 / (1 + math.exp(-logits[k]))
        if not lower < prevalence < upper:
            return -math.inf
        log_density += counts[k] * logits[k] + math.log(prevalence * (1 - prevalence))
    return log_density


@jit_serial_kernel
def update_prevalence(
    prevalence: Vector,
    lower: float,
    upper: float,
    counts: Vector,
    pixel_count: int,
    normals: Matrix,
    exponentials: Matrix,
) -> Vector:
    """Return `prevalence` after Metropolis sweeps that update each logit and then shift all logits together.

    The joint shift changes the mean support size. The prior is uniform from `lower` to `upper`, and `counts`
    come from `count_present`. The standard variates `normals` and `exponentials` are (sweep, class + 1).
    """
    class_count = len(prevalence)
    logits = np.empty(class_count)
    proposal = np.empty(class_count)
    for k in range(class_count):
        logits[k] = math.log(prevalence[k] / (1 - prevalence[k]))
    log_density = _compute_log_posterior(logits, lower, upper, counts, pixel_count)
    for sweep in range(len(normals)):
        for move in range(class_count + 1):
            is_joint_shift = move == class_count
            information = 0.0
            for k in range(class_count):
                if is_joint_shift or k == move:
                    information += 1 + min(counts[k], pixel_count - counts[k])
            step = PROPOSAL_SCALE * normals[sweep, move] / math.sqrt(information)
            for k in range(class_count):
                proposal[k] = logits[k] + step if is_joint_shift or k == move else logits[k]
            proposal_log_density = _compute_log_posterior(proposal, lower, upper, counts, pixel_count)
            if proposal_log_density - log_density > -exponentials[sweep, move]:
                logits, proposal = proposal, logits
                log_density = proposal_log_density
    updated = np.empty(class_count)
    for k in range(class_count):
        updated[k] = 1 / (1 + math.exp(-logits[k]))
    return updated
