"""Independence proposals of the fractions, which cross between the modes of a wide posterior.

The faces of the simplex are partitioned into bins, and each pixel has a table of their approximate posterior
masses. A proposal draws a bin from the table and a point in that bin, and passes a Metropolis-Hastings test.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from bayesunmix.core.types import Float32Array
from bayesunmix.inference.fca.kernels.density import (
    FCALikelihood,
    allocate_likelihood_workspace,
    compute_log_likelihood,
    find_leading_class,
)
from bayesunmix.inference.fca.kernels.metropolis import apply_metropolis_test
from bayesunmix.inference.fca.kernels.support_prior import (
    SupportPrior,
    compute_support_log_prior,
    fill_class_log_odds,
)
from bayesunmix.inference.simd.blocks import LANE_COUNT, LaneArray, Lanes
from bayesunmix.inference.simd.compilation import device_function, jit_kernel
from bayesunmix.inference.simd.elementary import floor, log
from bayesunmix.inference.simd.memory import (
    CACHE_LINE_BYTES,
    allocate_lanes,
    gather_lanes,
    load_lanes,
    store_lanes,
)
from bayesunmix.inference.simd.uniform import draw_uniform_pair
from bayesunmix.inference.simd.vector import broadcast_scalar, get_lane_indices, maximum, minimum, where

COUNTS_PER_LINE = CACHE_LINE_BYTES // 2  # uint16 counts in one cache line
MAX_TOTAL_COUNT = 65_000  # per pixel; leaves a margin for rounding below the limit of uint16


class ProposalTable(NamedTuple):
    """Each pixel's cumulative distribution over the bins, as integer counts."""

    counts: NDArray[np.uint16]  # (pixel, bin): cumulative from 0, padded to whole cache lines with the total
    guide: NDArray[np.uint16]  # (pixel, line + 1): the first count of each cache line, then the total


class ProposalBins(NamedTuple):
    """The partition of the simplex into bins.

    A *cone* is the part of a face in which one class leads. There, the ratios of the other classes to the
    leader fill a unit cube. A bin is one subclass of the leader and one cell of a regular grid on the
    ratios' levels (see `to_ratios`). Cones are ordered by support size, then by the face's index in the
    combinatorial number system, then by leader.
    """

    lower_levels: Float32Array  # (bin, class): 1 for the leader, and -1 for an absent class
    support_size: Float32Array  # (bin,)
    subclass: Float32Array  # (bin,)
    interval_count: Float32Array  # (support size,): per ratio; 0 if faces of that size have no bins
    first_cone: Float32Array  # (support size,)
    first_bin: Float32Array  # (cone,)
    binomial: Float32Array  # (n, k): binomial coefficients


@register_jitable
def _compute_warp(support_size: Any) -> Any:
    """Return the coefficient of the map between levels and ratios, which is 0 for a linear map."""
    return 2.0 - 2.0 / support_size


@register_jitable
def to_ratios(levels: Any, support_size: Any) -> Any:
    """Map `levels` in [0, 1] to ratios in [0, 1], such that uniform levels give nearly uniform fractions.

    Accepts NumPy arrays, and SIMD vectors in compiled code.
    """
    return levels / (1.0 + _compute_warp(support_size) * (1.0 - levels))


@register_jitable
def compute_level_derivative(ratios: Any, support_size: Any) -> Any:
    """Return the derivative of the inverse of `to_ratios` at `ratios`."""
    denominator = 1.0 + _compute_warp(support_size) * ratios
    return (1.0 + _compute_warp(support_size)) / (denominator * denominator)


def allocate_proposal_table(pixel_count: int, bin_count: int) -> ProposalTable:
    """Return an uninitialised table in which each pixel's counts are aligned to a cache line."""
    line_count = bin_count // COUNTS_PER_LINE + 1
    size = pixel_count * line_count * COUNTS_PER_LINE
    buffer = np.empty(size + COUNTS_PER_LINE, np.uint16)
    start = (-buffer.ctypes.data % CACHE_LINE_BYTES) // buffer.itemsize
    return ProposalTable(
        counts=buffer[start : start + size].reshape(pixel_count, -1),
        guide=np.empty((pixel_count, line_count + 1), np.uint16),
    )


@jit_kernel
def fill_proposal_table(masses: Float32Array, table: ProposalTable, first_pixel: int) -> None:
    """Fill `table` from `first_pixel` on with positive counts proportional to `masses` (pixel, bin)."""
    bin_count = masses.shape[1]
    total_masses = masses @ np.ones(bin_count, np.float32)
    for pixel in range(len(masses)):
        counts = table.counts[first_pixel + pixel]
        guide = table.guide[first_pixel + pixel]
        counts_per_mass = np.float32(MAX_TOTAL_COUNT - bin_count) / total_masses[pixel]
        cumulative_count = 0
        for bin_index in range(bin_count):
            counts[bin_index] = cumulative_count
            count = masses[pixel, bin_index] * counts_per_mass
            cumulative_count += 1 + (int(count) if count >= 0 else 0)  # NaN is treated as 0
        counts[bin_count:] = cumulative_count
        for line in range(len(guide) - 1):
            guide[line] = counts[line * COUNTS_PER_LINE]
        guide[-1] = cumulative_count


@device_function
def _locate_bin(bins: ProposalBins, fractions: LaneArray, row: int, subclass: Lanes) -> tuple[Lanes, Lanes]:
    """Return the bin that contains `fractions[row]`, and their proposal density within it.

    The bin index is -1 on a face without bins.
    """
    class_count = fractions.shape[1]
    binomial_column_count = bins.binomial.shape[1]
    support_size = broadcast_scalar(0)
    for k in range(class_count):
        support_size += where(load_lanes(fractions, (row, k)) > 0.0, 1.0, 0.0)
    interval_count = gather_lanes(bins.interval_count, support_size)
    leader, largest = find_leading_class(fractions, row)
    face_index = broadcast_scalar(0)
    leader_rank = broadcast_scalar(0)
    present_count = broadcast_scalar(0)
    index_in_cone = subclass
    density = 1.0 / largest
    for k in range(class_count):
        ratio = load_lanes(fractions, (row, k)) / largest
        is_present = (ratio > 0.0) & (interval_count > 0.0)
        leader_rank = where(leader == k, present_count, leader_rank)
        present_count += where(is_present, 1.0, 0.0)
        # An absent class reads flat index 1, which holds C(0, 1) = 0.
        binomial_index = where(is_present, k * binomial_column_count + present_count, 1.0)
        face_index += gather_lanes(bins.binomial, binomial_index)
        is_free = is_present & ((leader < k) | (leader > k))
        level = ratio * (1.0 + _compute_warp(support_size)) / (1.0 + _compute_warp(support_size) * ratio)
        interval = minimum(floor(level * interval_count), interval_count - 1.0)
        index_in_cone = where(is_free, index_in_cone * interval_count + interval, index_in_cone)
        density *= where(
            is_free, interval_count * compute_level_derivative(ratio, support_size) / largest, 1.0
        )
    has_bins = interval_count > 0.0
    cone = gather_lanes(bins.first_cone, support_size) + face_index * support_size + leader_rank
    first_bin = gather_lanes(bins.first_bin, where(has_bins, cone, 0.0))
    return where(has_bins, first_bin + index_in_cone, -1.0), density


@device_function
def _search_sorted(counts: NDArray[np.uint16], value: Lanes, start: Lanes, length: int) -> Lanes:
    """Return the last of `length` indices from `start` at which each lane's row of `counts` is ≤ `value`."""
    row_offset = get_lane_indices() * counts.shape[1]
    index = start
    while length > 1:
        half = length // 2
        index += where(value >= gather_lanes(counts, row_offset + index + half), half, 0.0)
        length -= half
    return index


@device_function
def _draw_bin(counts: NDArray[np.uint16], guide: NDArray[np.uint16], uniform: Lanes) -> Lanes:
    """Invert the cumulative `counts` at `uniform`. The `guide` limits the search to one cache line."""
    line_count = guide.shape[1] - 1
    value = uniform * gather_lanes(guide, get_lane_indices() * guide.shape[1] + line_count)
    line = _search_sorted(guide, value, broadcast_scalar(0), line_count)
    return _search_sorted(counts, value, COUNTS_PER_LINE * line, COUNTS_PER_LINE)


@device_function
def _get_bin_count(counts: NDArray[np.uint16], bin_index: Lanes) -> Lanes:
    """Return the count of `bin_index` in each lane's row of the cumulative `counts`."""
    flat_index = get_lane_indices() * counts.shape[1] + bin_index
    return gather_lanes(counts, flat_index + 1.0) - gather_lanes(counts, flat_index)


@device_function
def _draw_fractions(
    bins: ProposalBins, bin_index: Lanes, keys: NDArray[np.uint64], block: int, proposal: LaneArray
) -> Lanes:
    """Set `proposal[0]` to fractions with uniform levels in the bin, and return their density within it."""
    class_count = proposal.shape[1]
    support_size = gather_lanes(bins.support_size, bin_index)
    interval_count = gather_lanes(bins.interval_count, support_size)
    ratio_sum = broadcast_scalar(0)
    density = broadcast_scalar(1)
    for k in range(class_count):
        lower_level = gather_lanes(bins.lower_levels, bin_index * class_count + k)
        uniform, _ = draw_uniform_pair(keys[k], block)
        is_free = (lower_level >= 0.0) & (lower_level < 1.0)
        # The ratio stays below 1, because another leading class might not have this subclass.
        free_ratio = minimum(to_ratios(lower_level + uniform / interval_count, support_size), 0.999999)
        ratio = where(is_free, free_ratio, maximum(lower_level, 0.0))
        density *= where(is_free, interval_count * compute_level_derivative(ratio, support_size), 1.0)
        ratio_sum += ratio
        store_lanes(proposal, (0, k), ratio)
    for k in range(class_count):
        ratio = load_lanes(proposal, (0, k))
        density *= where(ratio > 0.0, ratio_sum, 1.0)
        store_lanes(proposal, (0, k), ratio / ratio_sum)
    return density


@jit_kernel
def run_independence_step(
    start: int,
    stop: int,
    likelihood: FCALikelihood,
    prior: SupportPrior,
    mrf_log_odds: LaneArray,
    bins: ProposalBins,
    table: ProposalTable,
    keys: NDArray[np.uint64],
    scores: LaneArray,
    fractions: LaneArray,
    subclass: LaneArray,
    log_likelihoods: LaneArray,
    accepted: LaneArray,
) -> None:
    """Update `fractions`, `subclass` and `log_likelihoods` in place, for blocks `start` to `stop`.

    `keys` (class + 1,) seed the random streams. `accepted` (block, lane) is set to 1 or 0.
    """
    class_count = len(likelihood.mean)
    proposal = allocate_lanes(1, class_count)
    log_odds = allocate_lanes(1, class_count)
    workspace = allocate_likelihood_workspace(likelihood)
    for block in range(start, stop):
        fill_class_log_odds(prior, mrf_log_odds, block, log_odds)
        rows = slice(block * LANE_COUNT, (block + 1) * LANE_COUNT)
        counts = table.counts[rows]
        guide = table.guide[rows]
        bin_uniform, acceptance_uniform = draw_uniform_pair(keys[class_count], block)
        current_bin, current_density = _locate_bin(bins, fractions, block, load_lanes(subclass, (block,)))
        proposal_bin = _draw_bin(counts, guide, bin_uniform)
        proposal_density = _draw_fractions(bins, proposal_bin, keys, block, proposal)
        proposal_subclass = gather_lanes(bins.subclass, proposal_bin)
        reverse_density = _get_bin_count(counts, maximum(current_bin, 0.0)) * current_density
        hastings_ratio = reverse_density / (_get_bin_count(counts, proposal_bin) * proposal_density)
        log_likelihood = compute_log_likelihood(
            likelihood, scores, block, proposal, proposal_subclass, workspace
        )
        log_ratio = log_likelihood - load_lanes(log_likelihoods, (block,)) + log(hastings_ratio)
        proposal_log_prior = compute_support_log_prior(prior, log_odds, proposal, 0)
        log_ratio += proposal_log_prior - compute_support_log_prior(prior, log_odds, fractions, block)
        log_ratio = where(current_bin >= 0.0, log_ratio, np.nan)  # a face without bins has no reverse move
        acceptance = apply_metropolis_test(
            log_ratio, acceptance_uniform, proposal, log_likelihood, block, fractions, log_likelihoods
        )
        store_lanes(
            subclass, (block,), where(acceptance > 0.0, proposal_subclass, load_lanes(subclass, (block,)))
        )
        store_lanes(accepted, (block,), acceptance)
