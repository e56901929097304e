"""The pixels' weights in the SIMD layout of the kernels."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bayesunmix.core.types import Float32Array, Matrix
from bayesunmix.inference.kernels.nmf.line_updates import redraw_weights
from bayesunmix.inference.parallel import run_parallel
from bayesunmix.inference.simd.blocks import LANE_COUNT, from_lanes, to_lanes

_NO_MEASUREMENTS = np.empty((2, 0, 0, LANE_COUNT), np.float32)


class WeightState:
    """The weights of some pixels and the gradients of their log likelihood, as (block, endmember, lane).

    The log likelihood of a pixel's weights w is wᵀ p - wᵀ P w / 2, where p is its row of `projections`
    (pixel, endmember) and P is `precision` (endmember, endmember).
    """

    def __init__(self, weights: Matrix, projections: Matrix, precision: Matrix, threads: int) -> None:
        self.pixel_count = len(weights)
        self.threads = threads
        self.values = to_lanes(weights)
        self.gradients = to_lanes(projections - weights @ precision)

    def to_array(self) -> Matrix:
        """Return the weights with shape (pixel, endmember)."""
        return from_lanes(self.values, self.pixel_count)

    def run_kernel(self, kernel: Callable[..., None], *arguments: Any) -> None:
        """Run `kernel(start, stop, *arguments)` in parallel over the blocks."""
        run_parallel(self.threads, len(self.values), kernel, *arguments)

    def redraw_along_directions(
        self,
        rng: np.random.Generator,
        directions: Matrix,
        precision: Matrix,
        brightness_precision: float = 0.0,
        measurements: Float32Array = _NO_MEASUREMENTS,
    ) -> None:
        """Redraw each pixel's weights along each of `directions` (direction, endmember) in turn.

        `measurements` (2, block, endmember, lane) holds the precisions and values of measured weights.
        """
        keys = rng.integers(2**64, size=len(directions), dtype=np.uint64)
        self.run_kernel(
            redraw_weights,
            self.values,
            self.gradients,
            directions,
            precision,
            keys,
            brightness_precision,
            measurements,
        )
