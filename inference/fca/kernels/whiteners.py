"""The inverse Cholesky factor of FCA's full scale matrix, for the fractions in each lane.

A whitener is a packed lower triangle. Each row starts with an offset, which centres it on the mixture.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from bayesunmix.core.types import Float32Array
from bayesunmix.inference.fca.kernels.cholesky import PADDING_ROW_COUNT
from bayesunmix.inference.fca.kernels.density import FCALikelihood, allocate_term_weights, whiten_mixture
from bayesunmix.inference.simd.blocks import LANE_COUNT, LaneArray, Lanes
from bayesunmix.inference.simd.compilation import device_function, inline_function, jit_kernel
from bayesunmix.inference.simd.elementary import log, sqrt
from bayesunmix.inference.simd.memory import allocate_lanes, copy_row, load_lanes, store_lanes
from bayesunmix.inference.simd.vector import broadcast_scalar


class WhitenerWorkspace(NamedTuple):
    """The output and the scratch arrays of `build_whitener`."""

    whitener: LaneArray  # (1, term, lane)
    # (row, component, lane): the factor, the mixture, its negative, and each class's mean minus the mixture
    work: LaneArray
    fractions: LaneArray  # (1, class, lane)
    term_weights: LaneArray  # (1, class + 1, lane)
    zero_scores: LaneArray  # (1, component, lane)
    running_sums: LaneArray  # (2, item, lane)


@inline_function
def _get_row_start(row: int) -> int:
    """Return the index at which `row` of a whitener starts. It holds an offset and `row` + 1 coefficients."""
    return row * (row + 3) // 2


@device_function
def _invert_factor(work: LaneArray, whitener: LaneArray) -> None:
    """Set `whitener[0]` to the inverse of the factor that `factor_and_whiten` wrote, and to its offsets."""
    component_count = work.shape[1]
    for i in range(component_count):
        start = _get_row_start(i) + 1
        inverse_pivot = load_lanes(work, (i, i))
        for j in range(0, i, 2):
            left = load_lanes(work, (i, j)) * load_lanes(whitener, (0, _get_row_start(j) + 1 + j))
            right = broadcast_scalar(0)
            source = _get_row_start(j + 1) + 1 + j
            for k in range(j + 1, i):
                factor = load_lanes(work, (i, k))
                left += factor * load_lanes(whitener, (0, source))
                right += factor * load_lanes(whitener, (0, source + 1))
                source += k + 2
            store_lanes(whitener, (0, start + j), -1.0 * left * inverse_pivot)
            store_lanes(whitener, (0, start + j + 1), -1.0 * right * inverse_pivot)
        store_lanes(whitener, (0, start + i), inverse_pivot)
        store_lanes(whitener, (0, start - 1), load_lanes(work, (component_count + 1, i)))


@device_function
def _add_brightness(
    likelihood: FCALikelihood, work: LaneArray, whitener: LaneArray, sums: LaneArray
) -> Lanes:
    """Update `whitener[0]` and the class rows of `work` for the brightness term of the covariance.

    Returns the determinant ratio. Each component is predicted from the preceding ones, as in a Kalman
    filter, which keeps the whitener triangular and is stable in float32.
    """
    class_count, component_count = likelihood.mean.shape
    for j in range(sums.shape[1]):
        store_lanes(sums, (0, j), broadcast_scalar(0))
        store_lanes(sums, (1, j), broadcast_scalar(0))
    precision = broadcast_scalar(1 / likelihood.brightness_variance)
    for i in range(component_count):
        mixture = load_lanes(work, (component_count, i))
        gain = mixture / precision
        next_precision = precision + mixture * mixture
        scale = sqrt(precision / next_precision)
        start = _get_row_start(i)
        for j in range(i + 2):
            value = load_lanes(whitener, (0, start + j))
            total = load_lanes(sums, (0, j))
            store_lanes(whitener, (0, start + j), (value - gain * total) * scale)
            store_lanes(sums, (0, j), total + mixture * value)
        for k in range(class_count):
            value = load_lanes(work, (component_count + 2 + k, i)) - mixture
            total = load_lanes(sums, (1, k))
            store_lanes(work, (component_count + 2 + k, i), (value - gain * total) * scale)
            store_lanes(sums, (1, k), total + mixture * value)
        precision = next_precision
    return precision * likelihood.brightness_variance


@njit
def allocate_whitener_workspace(likelihood: FCALikelihood) -> WhitenerWorkspace:
    """Return a zeroed workspace for `build_whitener`."""
    class_count, component_count = likelihood.mean.shape
    return WhitenerWorkspace(
        whitener=allocate_lanes(1, _get_row_start(component_count)),
        work=allocate_lanes(component_count + 2 + class_count + PADDING_ROW_COUNT, component_count),
        fractions=allocate_lanes(1, class_count),
        term_weights=allocate_term_weights(class_count),
        zero_scores=allocate_lanes(1, component_count),
        running_sums=allocate_lanes(2, max(component_count + 1, class_count)),
    )


@device_function
def build_whitener(
    likelihood: FCALikelihood, fractions: LaneArray, block: int, subclass: Lanes, workspace: WhitenerWorkspace
) -> Lanes:
    """Fill `workspace` for `fractions[block]`, and return the log likelihood's pixel-independent terms."""
    class_count, component_count = likelihood.mean.shape
    work = workspace.work
    copy_row(fractions, block, workspace.fractions, 0)
    for k in range(class_count):
        for i in range(component_count):
            store_lanes(work, (component_count + 2 + k, i), broadcast_scalar(likelihood.mean[k, i]))
    log_determinant, _, log_weight = whiten_mixture(
        likelihood, workspace.zero_scores, 0, workspace.fractions, subclass, (workspace.term_weights, work)
    )
    _invert_factor(work, workspace.whitener)
    log_determinant += log(_add_brightness(likelihood, work, workspace.whitener, workspace.running_sums))
    return log_weight - 0.5 * likelihood.tempering_exponent * log_determinant


@jit_kernel
def compute_whiteners(likelihood: FCALikelihood, fractions: LaneArray, subclass: LaneArray) -> Float32Array:
    """Return W (block * lane, component, component) for `fractions`, such that WᵀW is the precision."""
    component_count = likelihood.mean.shape[1]
    workspace = allocate_whitener_workspace(likelihood)
    matrices = np.zeros((len(fractions) * LANE_COUNT, component_count, component_count), np.float32)
    for block in range(len(fractions)):
        build_whitener(likelihood, fractions, block, load_lanes(subclass, (block,)), workspace)
        for i in range(component_count):
            start = _get_row_start(i) + 1
            for lane in range(LANE_COUNT):
                for j in range(i + 1):
                    matrices[block * LANE_COUNT + lane, i, j] = workspace.whitener[
                        0, np.uintp(start + j), lane
                    ]
    return matrices
