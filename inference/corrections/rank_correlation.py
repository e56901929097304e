"""Induce rank correlation between the pixels' draws (the Schaake shuffle).

Each pixel's draws are only permuted, so the maps do not change, and only sums over pixels vary more.
"""

import numpy as np
from numpy.typing import NDArray

from bayesunmix.core.types import Float32Array, IndexArray
from bayesunmix.inference.kernels.reordering import reorder_draws
from bayesunmix.inference.simd.blocks import LANE_COUNT

BATCH_BLOCK_COUNT = 15  # blocks of `LANE_COUNT` pixels; a power of two would map all rows to one cache set


def induce_rank_correlation(
    rng: np.random.Generator,
    draws: Float32Array,
    loadings: NDArray[np.floating],
    shared_proportion: float,
    sample_indices: IndexArray | None = None,
) -> None:
    """Permute `draws` (sample, pixel, class) in place, so that their ranks follow a Gaussian field.

    The field explains `shared_proportion` of the variance, and its correlations are the inner products of
    the pixels' `loadings` (pixel, factor). Blocks of one scene share the factors if their `rng` has the same
    state. Only the samples at `sample_indices` are permuted; the default is all.
    """
    if sample_indices is None:
        sample_indices = np.arange(len(draws))
    _, pixel_count, class_count = draws.shape
    sample_count = len(sample_indices)
    factors = rng.standard_normal((loadings.shape[1], sample_count * class_count), np.float32)
    if sample_count < 2:
        return
    batch_size = BATCH_BLOCK_COUNT * LANE_COUNT
    field = np.zeros((sample_count, class_count, BATCH_BLOCK_COUNT, LANE_COUNT), np.float32)
    field_matrix = field.reshape(-1, batch_size)
    for start in range(0, pixel_count, batch_size):
        batch_loadings = loadings[start : start + batch_size].astype(np.float32, copy=False)
        np.matmul(factors.T, batch_loadings.T, out=field_matrix[:, : len(batch_loadings)])
        reorder_draws(draws, sample_indices, start, field, shared_proportion)
