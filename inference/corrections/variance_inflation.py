"""Variance inflation of the fractions' draws, for errors that a model cannot estimate from the spectra."""

from collections.abc import Callable
from math import ceil

import numpy as np

from bayesunmix.core.types import BoolArray, Matrix
from bayesunmix.inference.simd.blocks import LANE_COUNT
from bayesunmix.inference.simd.gamma import draw_gammas

CALIBRATION_DRAW_COUNT = 20  # the first draws, from which the default inflation is estimated
MAX_CALIBRATION_PIXEL_COUNT = 20_000
# The default inflation, in posterior SDs, is this factor times the proportion of means below one SD.
INFLATION_FACTOR = 1.5


def inflate_variance(rng: np.random.Generator, fractions: Matrix, inflation_sd: float) -> Matrix:
    """Return `fractions` (pixel, endmember) with gamma noise added, renormalised to sum to 1.

    A fraction a keeps its mean and gets the variance s² a / (a + s), where s is `inflation_sd`. That is
    constant for large fractions, and proportional to a for small ones.
    """
    scales = inflation_sd**2 / (fractions + inflation_sd)
    shapes = np.ones((ceil(fractions.size / LANE_COUNT), LANE_COUNT), np.float32)
    shapes.ravel()[: fractions.size] = (fractions / scales).ravel()
    gammas = draw_gammas(rng.integers(2**64, dtype=np.uint64), shapes).ravel()[: fractions.size]
    amounts = scales * gammas.reshape(fractions.shape) + 1e-12 * fractions
    return np.asarray(amounts / (amounts @ np.ones((amounts.shape[1], 1))))


class VarianceInflator:
    """Inflates the variance of each draw (pixel, endmember), and passes it to `on_draw`.

    Real maps have exact zeros beside small values, and a Gaussian field smooths over them where the noise
    is larger. If `inflation_sd` is None, it is therefore estimated from the first draws of the pixels in
    `observed_mask`: it grows with the proportion of fractions that are within one SD of zero, and is at least
    `min_inflation_sd`.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        inflation_sd: float | None,
        observed_mask: BoolArray,
        total_draw_count: int,
        on_draw: Callable[[Matrix], None],
        min_inflation_sd: float = 0.0,
    ) -> None:
        self.inflation_sd = inflation_sd
        self._rng = rng
        self._observed_mask = observed_mask
        self._calibration_draw_count = min(CALIBRATION_DRAW_COUNT, total_draw_count)
        self._on_draw = on_draw
        self._min_inflation_sd = min_inflation_sd
        self._pending_draws: list[Matrix] = []

    def _estimate_inflation_sd(self) -> float:
        stride = ceil(len(self._pending_draws[0]) / MAX_CALIBRATION_PIXEL_COUNT)
        draws = np.array([draw[self._observed_mask][::stride] for draw in self._pending_draws])
        posterior_sd = np.sqrt(draws.var(0, ddof=1).mean())
        near_zero_proportion = np.mean(draws.mean(0) < posterior_sd)
        inflation_sd = float(posterior_sd * min(INFLATION_FACTOR * near_zero_proportion, 1))
        return max(inflation_sd, self._min_inflation_sd)

    def add_draw(self, fractions: Matrix) -> None:
        """Queue a draw, and pass on all queued draws once `inflation_sd` is known."""
        self._pending_draws.append(fractions)
        if self.inflation_sd is None:
            if len(self._pending_draws) < self._calibration_draw_count:
                return
            self.inflation_sd = self._estimate_inflation_sd()
        while self._pending_draws:
            draw = self._pending_draws.pop(0)
            self._on_draw(inflate_variance(self._rng, draw, self.inflation_sd) if self.inflation_sd else draw)
