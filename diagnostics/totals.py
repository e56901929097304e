"""Sums of the fractions over regions, with credible intervals from joint draws."""

import numpy as np
from scipy import sparse, stats

from bayesunmix.core.types import AnyArray, IndexArray, Matrix
from bayesunmix.result.fit import INTERVAL_PROBABILITY

MIN_QUANTILE_DRAW_COUNT = 40  # leaves two draws beyond each end of a 90% interval


class RegionSums:
    """Weighted sums of the fractions by region, accumulated over blocks of pixels."""

    def __init__(self, region_count: int, draw_count: int, class_count: int) -> None:
        self.total_weight = np.zeros((region_count, 1))
        self.mean = np.zeros((region_count, class_count))
        self.independent_variance = np.zeros((region_count, class_count))  # if pixels were uncorrelated
        self.draws = np.zeros((draw_count, region_count, class_count))

    def start_block(
        self, region_indices: IndexArray, weights: AnyArray, mean: AnyArray, sd: AnyArray
    ) -> None:
        """Add the posterior `mean` and `sd` (pixel, endmember) of a block, and make it the current block.

        `region_indices` (pixel,) is -1 for an excluded pixel. `weights` (pixel,) are 1 or the pixel areas.
        """
        pixel_indices = np.flatnonzero(region_indices >= 0)
        self._block_regions, rows = np.unique(region_indices[pixel_indices], return_inverse=True)
        self._weight_matrix = sparse.csr_array(
            (weights[pixel_indices], (rows, pixel_indices)),
            shape=(len(self._block_regions), len(region_indices)),
        )
        self.total_weight[self._block_regions, 0] += self._weight_matrix.sum(1)
        self.mean[self._block_regions] += self._weight_matrix @ mean
        self.independent_variance[self._block_regions] += self._weight_matrix**2 @ sd**2

    def add_draws(self, first_index: int, draws: AnyArray) -> None:
        """Add consecutive `draws` (sample, pixel, endmember) of the current block, from `first_index` on."""
        for draw_index, fractions in enumerate(draws, first_index):
            self.draws[draw_index, self._block_regions] += self._weight_matrix @ fractions

    def _compute_interval(self) -> tuple[Matrix, Matrix]:
        """Return the bounds (region, endmember): quantiles of the draws, or a t interval if they are few."""
        draw_count = len(self.draws)
        tail_probability = (1 - INTERVAL_PROBABILITY) / 2
        if draw_count >= MIN_QUANTILE_DRAW_COUNT:
            # A new draw falls below the order statistic of rank p (n + 1) with probability p.
            probabilities = [tail_probability, 1 - tail_probability]
            lower, upper = np.quantile(self.draws, probabilities, axis=0, method="weibull")
            return lower, upper
        # The mean comes from the full chains, so each kept draw is one degree of freedom. A few draws can
        # miss a rare fraction, so the variance of independent pixels serves as a lower bound.
        variance = np.maximum(np.mean((self.draws - self.mean) ** 2, axis=0), self.independent_variance)
        half_width = stats.t.isf(tail_probability, draw_count) * np.sqrt(variance)
        return np.maximum(self.mean - half_width, 0), np.minimum(self.mean + half_width, self.total_weight)

    def compute_summary(self) -> dict[str, Matrix]:
        """Return `mean`, `lower` and `upper` (region, endmember). They are NaN for an empty region."""
        lower, upper = self._compute_interval()
        summary = {
            "mean": self.mean,
            "lower": np.minimum(lower, self.mean),
            "upper": np.maximum(upper, self.mean),
        }
        return {name: np.where(self.total_weight > 0, values, np.nan) for name, values in summary.items()}
