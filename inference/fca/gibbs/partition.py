"""The partition of the simplex into the bins of the independence proposal.

Each face of the simplex is divided into cones, one for each leading class (that with the largest fraction).
A cone is divided into a regular grid in the transformed ratios of the other fractions to the leading one,
and is repeated for each subclass of its leading class.
"""

from dataclasses import dataclass
from functools import cache
from itertools import combinations, product
from math import comb, factorial
from typing import NamedTuple

import numpy as np

from bayesunmix.core.types import FloatArray, IndexArray, Matrix, Vector
from bayesunmix.inference.fca.kernels.density import PADDING_LOG_WEIGHT, FCALikelihood
from bayesunmix.inference.fca.kernels.independence_proposal import (
    ProposalBins,
    compute_level_derivative,
    to_ratios,
)

# Faces beyond either of the next two limits have no bins, and are reached by random-walk moves only.
MAX_SUPPORT_SIZE = 6
MAX_CONES_PER_SUPPORT_SIZE = 1400
MAX_INTERVAL_COUNT = 12  # along each axis of a cone
MOMENT_POINT_COUNT = 128  # per bin; the moments affect the proposal only, and not the target density


@dataclass(frozen=True, kw_only=True)
class SimplexPartition:
    """The bins in the kernel's layout, with the moments of the uniform distribution on each."""

    bins: ProposalBins
    leading_class: IndexArray  # (bin,)
    volume: Vector  # (bin,)
    mean: Matrix  # (bin, class)
    covariance: FloatArray  # (bin, class, class)


class _Cone(NamedTuple):
    """The bins of one cone."""

    lower_levels: Matrix  # (bin, class): 1 for the leading class, and -1 for absent classes
    volume: Vector  # (bin,)
    mean: Matrix  # (bin, class)
    covariance: FloatArray  # (bin, class, class)


def _choose_interval_count(subclass_counts: tuple[int, ...], support_size: int) -> int:
    """Return the most intervals per axis that the bin budget allows for `support_size`, or 0 for no bins."""
    class_count = len(subclass_counts)
    mean_subclass_count = np.mean(subclass_counts)
    cone_count = comb(class_count - 1, support_size - 1) * sum(subclass_counts)
    max_cone_count = min(MAX_CONES_PER_SUPPORT_SIZE, MAX_CONES_PER_SUPPORT_SIZE // 2 * mean_subclass_count)
    if support_size > MAX_SUPPORT_SIZE or cone_count > max_cone_count:
        return 0
    max_bin_count = min(60 * class_count, 480) * mean_subclass_count**0.65
    feasible_counts = (
        interval_count
        for interval_count in range(1, MAX_INTERVAL_COUNT + 1)
        if cone_count * interval_count ** (support_size - 1) <= max_bin_count
    )
    return max(feasible_counts, default=1)


def _build_reference_cone(support_size: int, interval_count: int) -> _Cone:
    """Return the cone of `support_size` classes whose first class leads. Moments use a Latin hypercube."""
    axis_count = support_size - 1
    grid_indices = np.array(list(product(range(interval_count), repeat=axis_count)))
    lower_levels = grid_indices.reshape(interval_count**axis_count, -1) / interval_count
    stratum_centres = np.tile(np.arange(MOMENT_POINT_COUNT) + 0.5, (axis_count, 1))
    level_offsets = np.random.default_rng(0).permuted(stratum_centres, axis=1).T / MOMENT_POINT_COUNT
    ratios = to_ratios(lower_levels[:, None] + level_offsets / interval_count, support_size)

    # Each point (bin, point, class) is weighted by the Jacobian from the levels to the fractions.
    padded_ratios = np.pad(ratios, ((0, 0), (0, 0), (1, 0)), constant_values=1)
    fractions = padded_ratios / (1 + ratios.sum(2, keepdims=True))
    level_derivatives = interval_count * compute_level_derivative(ratios, support_size)
    weights = fractions[..., :1] ** support_size / np.prod(level_derivatives, axis=2, keepdims=True)
    means = np.sum(weights * fractions, axis=1) / weights.sum(1)
    deviations = fractions - means[:, None]
    return _Cone(
        lower_levels=np.c_[np.ones(len(lower_levels)), lower_levels],
        volume=weights.sum((1, 2)) / weights.sum() / factorial(support_size),
        mean=means,
        covariance=(weights * deviations).mT @ deviations / weights.sum(1)[..., None],
    )


def _embed_cone(reference: _Cone, support: tuple[int, ...], leading_class: int, class_count: int) -> _Cone:
    """Return the `reference` cone on the face `support` of a simplex of `class_count` classes."""
    other_classes = [class_index for class_index in support if class_index != leading_class]
    embedding = np.eye(class_count)[[leading_class, *other_classes]]
    absent_indicator = 1 - embedding.sum(0)
    return _Cone(
        lower_levels=reference.lower_levels @ embedding - absent_indicator,
        volume=reference.volume,
        mean=reference.mean @ embedding,
        covariance=embedding.T @ reference.covariance @ embedding,
    )


@cache
def build_simplex_partition(subclass_counts: tuple[int, ...]) -> SimplexPartition:
    """Return the partition for classes with `subclass_counts` subclasses each."""
    class_count = len(subclass_counts)
    interval_counts = np.zeros(class_count + 1, np.int64)  # by support size
    first_cone_indices = np.zeros(class_count + 1, np.int64)  # by support size
    first_bin_indices = [0]  # by cone
    cones: list[_Cone] = []
    labels: list[tuple[int, int, int]] = []  # the support size, leading class and subclass of each of `cones`
    for support_size in range(1, class_count + 1):
        interval_count = _choose_interval_count(subclass_counts, support_size)
        interval_counts[support_size] = interval_count
        first_cone_indices[support_size] = len(first_bin_indices) - 1
        if interval_count == 0:
            continue
        reference = _build_reference_cone(support_size, interval_count)
        # The kernel computes the index of a support in colexicographic order.
        supports = sorted(combinations(range(class_count), support_size), key=lambda support: support[::-1])
        for support in supports:
            for leading_class in support:
                cone = _embed_cone(reference, support, leading_class, class_count)
                subclass_count = subclass_counts[leading_class]
                for subclass_index in range(subclass_count):
                    cones.append(cone)
                    labels.append((support_size, leading_class, subclass_index))
                first_bin_indices.append(first_bin_indices[-1] + subclass_count * len(cone.volume))

    all_bins = _Cone._make(map(np.concatenate, zip(*cones, strict=True)))
    bin_counts = [len(cone.volume) for cone in cones]
    support_sizes, leading_classes, subclass_indices = np.repeat(labels, bin_counts, axis=0).T
    binomials = [[comb(n, k) for k in range(MAX_SUPPORT_SIZE + 2)] for n in range(class_count)]
    bin_arrays = (
        all_bins.lower_levels,
        support_sizes,
        subclass_indices,
        interval_counts,
        first_cone_indices,
        first_bin_indices,
        binomials,
    )
    return SimplexPartition(
        bins=ProposalBins._make(np.array(array, np.float32) for array in bin_arrays),
        leading_class=leading_classes,
        volume=all_bins.volume,
        mean=all_bins.mean,
        covariance=all_bins.covariance,
    )


def get_simplex_partition(likelihood: FCALikelihood) -> SimplexPartition:
    """Return the cached partition for the classes and subclasses of `likelihood`."""
    log_weights = likelihood.subclasses.log_weight
    if log_weights.size == 0:
        return build_simplex_partition((1,) * len(likelihood.mean))
    return build_simplex_partition(tuple(np.sum(log_weights > PADDING_LOG_WEIGHT, axis=1).tolist()))
