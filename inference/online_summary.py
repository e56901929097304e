"""Moments, intervals and thinned draws of the fractions, accumulated while the chains run."""

from math import ceil

import numpy as np

from bayesunmix.core.types import Float32Array, IndexArray, Matrix
from bayesunmix.diagnostics.draws import ZERO_REPLACEMENT
from bayesunmix.diagnostics.variances import MIN_SECTION_DRAW_COUNT, SECTION_COUNT, MomentAccumulator
from bayesunmix.inference.kernels.moments import compute_section_moments
from bayesunmix.inference.simd.blocks import LANE_COUNT
from bayesunmix.result.fit import INTERVAL_PROBABILITY, AbundanceSummary

TAIL_PROBABILITY = (1 - INTERVAL_PROBABILITY) / 2
MIN_BUFFER_DRAW_COUNT = 64
TAIL_BATCH_VALUE_COUNT = 2048  # fractions whose tails are merged at once; they fit in the CPU cache
MOMENT_BATCH_PRODUCT_COUNT = 2**16  # the same bound, for products of two fractions
MAX_COVARIANCE_CLASS_COUNT = 8  # with more classes, per-pixel covariances would be larger than the cube


def select_kept_draws(total_count: int, kept_count: int) -> list[int]:
    """Return the indices of `kept_count` evenly spaced draws out of `total_count`."""
    return [int((index + 0.5) * total_count / kept_count) for index in range(kept_count)]


class OnlineSummary:
    """Accumulates `chain_count * draw_count` draws (pixel, endmember), which arrive chain by chain.

    An interval's bounds depend only on the few smallest and largest draws of each fraction. Only those
    order statistics are stored, and the bounds equal the ones that all draws would give.

    Parameters
    ----------
    kept_draws : (sample, pixel, endmember)
        Filled in place with evenly spaced draws.
    monitored_rows
        The pixels whose draws are all stored, for R-hat.
    has_exact_zeros
        Whether to compute the map `presence`.
    """

    def __init__(
        self,
        chain_count: int,
        draw_count: int,
        kept_draws: Float32Array,
        monitored_rows: IndexArray,
        has_exact_zeros: bool = True,
    ) -> None:
        kept_count, pixel_count, endmember_count = kept_draws.shape
        value_count = pixel_count * endmember_count
        self.kept_draws = kept_draws
        self.total_draw_count = chain_count * draw_count
        self._chain_count = chain_count
        self._map_shape = pixel_count, endmember_count
        self._received_count = 0
        kept_indices = select_kept_draws(self.total_draw_count, kept_count)
        self._sample_index_by_draw = {draw: sample for sample, draw in enumerate(kept_indices)}
        self._monitored_rows = monitored_rows
        monitored_shape = self.total_draw_count, len(monitored_rows), endmember_count
        self._monitored_draws = np.empty(monitored_shape, np.float32)
        self._nonzero_counts = np.zeros(value_count) if has_exact_zeros else None

        self._tail_length = int(TAIL_PROBABILITY * (self.total_draw_count + 1)) + 1
        self._tails = np.empty((value_count, 2 * self._tail_length), np.float32)  # smallest, then largest
        self._stored_tail_count = 0
        merge_count = ceil(self.total_draw_count / max(MIN_BUFFER_DRAW_COUNT, 2 * self._tail_length))
        self._buffer = np.empty((ceil(self.total_draw_count / merge_count), value_count), np.float32)

        self._sections_per_merge = ceil(SECTION_COUNT / merge_count)
        batch_pixel_count = min(MOMENT_BATCH_PRODUCT_COUNT / endmember_count**2, pixel_count)
        self._batch_lane_groups = ceil(batch_pixel_count / LANE_COUNT)
        batch_starts = range(0, pixel_count, LANE_COUNT * self._batch_lane_groups)
        self._moments_by_start = {start: MomentAccumulator() for start in batch_starts}

    def add_draw(self, fractions: Matrix) -> None:
        """Add the next draw (pixel, endmember)."""
        draw_index = self._received_count
        buffer_index = draw_index % len(self._buffer)
        self._buffer[buffer_index] = fractions.ravel()
        self._monitored_draws[draw_index] = fractions[self._monitored_rows]
        if draw_index in self._sample_index_by_draw:
            self.kept_draws[self._sample_index_by_draw[draw_index]] = fractions
        self._received_count += 1
        if buffer_index + 1 == len(self._buffer) or self._received_count == self.total_draw_count:
            self._merge_moments(buffer_index + 1)
            self._merge_tails(buffer_index + 1)

    def _merge_moments(self, draw_count: int) -> None:
        """Add the first `draw_count` buffered draws to the moments, in sections for their batch means."""
        draws = self._buffer[:draw_count].reshape(draw_count, *self._map_shape)
        endmember_count = self._map_shape[1]
        section_count = np.clip(draw_count // MIN_SECTION_DRAW_COUNT, 1, self._sections_per_merge)
        sections = np.array_split(draws, section_count)
        lane_shape = endmember_count, self._batch_lane_groups, LANE_COUNT
        for start, moments in self._moments_by_start.items():
            for section in sections:
                mean = np.empty((2, *lane_shape), np.float32)
                scatter = np.empty((2, endmember_count, *lane_shape), np.float32)
                compute_section_moments(section, start, ZERO_REPLACEMENT, mean, scatter)
                moments.add_section(
                    len(section), mean.reshape(*mean.shape[:-2], -1), scatter.reshape(*scatter.shape[:-2], -1)
                )

    def _merge_tails(self, draw_count: int) -> None:
        """Add the first `draw_count` buffered draws to the order statistics and the non-zero counts."""
        stored_count = self._stored_tail_count
        tail_length = self._tail_length
        for start in range(0, len(self._tails), TAIL_BATCH_VALUE_COUNT):
            batch = slice(start, start + TAIL_BATCH_VALUE_COUNT)
            draws = self._buffer[:draw_count, batch]
            if self._nonzero_counts is not None:
                self._nonzero_counts[batch] += np.count_nonzero(draws, axis=0)
            candidates = np.empty((draws.shape[1], stored_count + draw_count), np.float32)
            candidates[:, :stored_count] = self._tails[batch, :stored_count]
            candidates[:, stored_count:] = draws.T
            candidates.sort(axis=1)
            self._tails[batch, :tail_length] = candidates[:, :tail_length]
            self._tails[batch, tail_length:] = candidates[:, -tail_length:]
        self._stored_tail_count = 2 * tail_length

    def _compute_bounds(self) -> tuple[Matrix, Matrix]:
        """Return the lower and upper quantiles (pixel, endmember)."""
        # For any n, a new draw falls below the order statistic of rank p (n + 1) with probability p.
        rank, weight = divmod(max(TAIL_PROBABILITY * (self.total_draw_count + 1) - 1, 0), 1)
        ranks = np.minimum([int(rank), int(rank) + 1], self._tail_length - 1)
        lower = self._tails[:, ranks] @ [1 - weight, weight]
        upper = self._tails[:, -1 - ranks] @ [1 - weight, weight]
        return lower.reshape(self._map_shape), upper.reshape(self._map_shape)

    def compute_summary(self, point_estimate: Matrix | None = None) -> AbundanceSummary:
        """Return the summary of all draws. A `point_estimate` (pixel, endmember) replaces their mean."""
        pixel_count, endmember_count = self._map_shape
        has_covariances = endmember_count <= MAX_COVARIANCE_CLASS_COUNT
        batches = [moments.compute_maps(has_covariances) for moments in self._moments_by_start.values()]
        maps = {name: np.concatenate([batch[name] for batch in batches])[:pixel_count] for name in batches[0]}
        if point_estimate is not None:
            maps["abundance_mean"] = point_estimate
        # An almost surely absent class has both quantiles at 0, so the interval is extended to its mean.
        lower, upper = self._compute_bounds()
        maps["abundance_lower"] = np.minimum(lower, maps["abundance_mean"])
        maps["abundance_upper"] = np.maximum(upper, maps["abundance_mean"])
        if self._nonzero_counts is not None:
            maps["presence"] = self._nonzero_counts.reshape(self._map_shape) / self.total_draw_count
        chain_shape = self._chain_count, self.total_draw_count // self._chain_count
        return AbundanceSummary(
            {name: np.ascontiguousarray(values, np.float32) for name, values in maps.items()},
            self._monitored_draws.reshape(*chain_shape, *self._monitored_draws.shape[1:]),
        )
