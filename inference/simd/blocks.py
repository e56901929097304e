"""The memory layout of pixels in blocks of `LANE_COUNT` SIMD lanes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesunmix.core.types import Matrix

LANE_COUNT = 32  # spans several vector registers, which hides the latency of dependent instructions
BLOCKS_PER_GROUP = 16  # partial sums are formed per group, so that they do not depend on the thread count

type Lanes = Any  # a SIMD vector, which exists only in compiled code
type LaneArray = NDArray[np.float32]  # C-contiguous, with a last axis of length `LANE_COUNT`


def to_lanes(values: NDArray[np.number]) -> LaneArray:
    """Convert `values` (pixel, item) to (block, item, lane), padding the last block with the last pixel."""
    padding = values[-1:].repeat(-len(values) % LANE_COUNT, 0)
    padded = np.concatenate([values, padding], dtype=np.float32)
    return np.ascontiguousarray(padded.reshape(-1, LANE_COUNT, values.shape[1]).transpose(0, 2, 1))


def from_lanes(values: LaneArray, pixel_count: int) -> Matrix:
    """Convert `values` (block, item, lane) to (pixel, item), dropping the padding after `pixel_count`."""
    by_pixel = np.ascontiguousarray(values.transpose(0, 2, 1), np.float64)
    return by_pixel.reshape(-1, values.shape[1])[:pixel_count]
