"""The sets of points in which an image's endmembers are searched."""

import math

import numpy as np

from bayesunmix.core.subspace import Subspace
from bayesunmix.core.superpixels import compute_principal_scores, segment_image
from bayesunmix.core.types import Matrix
from bayesunmix.inputs.pixels import Pixels

PIXELS_PER_SUPERPIXEL = 25
MIN_SUPERPIXEL_COUNT = 30
MAX_SEGMENTED_PIXELS = 2**18  # a larger image is subsampled with a stride


def build_vertex_candidates(pixels: Pixels, subspace: Subspace, sample_scores: Matrix) -> list[Matrix]:
    """Return candidate sets (point, component): the superpixel means of an image, and `sample_scores`.

    A superpixel mean has little noise and is not an outlier, but a spatially scattered material may not
    fill any superpixel. A table or a small image has only `sample_scores`.
    """
    if pixels.valid_mask.ndim < 2:
        return [sample_scores]
    stride = math.ceil(math.sqrt(len(pixels) / MAX_SEGMENTED_PIXELS))
    valid_mask = pixels.valid_mask.values
    strided_mask = valid_mask[::stride, ::stride]
    row_indices = np.cumsum(valid_mask).reshape(valid_mask.shape) - 1
    rows = row_indices[::stride, ::stride][strided_mask]
    superpixel_count = len(rows) // PIXELS_PER_SUPERPIXEL
    if superpixel_count < MIN_SUPERPIXEL_COUNT:
        return [sample_scores]
    scores = subspace.project_spectra(pixels.spectra[rows] if stride > 1 else pixels.spectra)
    segmentation = segment_image(compute_principal_scores(scores), strided_mask, superpixel_count)
    labels = segmentation.labels[strided_mask]
    score_sums = np.column_stack([np.bincount(labels, column) for column in scores.T])
    return [score_sums / np.bincount(labels)[:, None], sample_scores]
