"""The Metropolis test that completes every update of a block's fractions."""

from bayesunmix.inference.simd.blocks import LaneArray, Lanes
from bayesunmix.inference.simd.compilation import device_function
from bayesunmix.inference.simd.elementary import log
from bayesunmix.inference.simd.memory import load_lanes, store_lanes
from bayesunmix.inference.simd.vector import where


@device_function
def apply_metropolis_test(
    log_ratio: Lanes,
    uniform: Lanes,
    proposal: LaneArray,
    proposal_log_likelihood: Lanes,
    block: int,
    fractions: LaneArray,
    log_likelihoods: LaneArray,
) -> Lanes:
    """Copy `proposal[0]` to `fractions[block]` in the lanes that accept it, and update `log_likelihoods`.

    Returns 1 in the accepting lanes and 0 in the others. A `log_ratio` of NaN rejects.
    """
    is_accepted = log_ratio > log(uniform)
    log_likelihood = where(is_accepted, proposal_log_likelihood, load_lanes(log_likelihoods, (block,)))
    store_lanes(log_likelihoods, (block,), log_likelihood)
    for k in range(fractions.shape[1]):
        fraction = where(is_accepted, load_lanes(proposal, (0, k)), load_lanes(fractions, (block, k)))
        store_lanes(fractions, (block, k), fraction)
    return where(is_accepted, 1.0, 0.0)
