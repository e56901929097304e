"""Spatially correlated maps of fractions, and of missing pixels."""

import numpy as np
from scipy import fft, ndimage, special

from bayesunmix.core.types import BoolArray, FloatArray

CLOUD_BLUR_SD_PIXELS = 3


def simulate_smooth_fractions(
    rng: np.random.Generator,
    shape: tuple[int, ...],
    endmember_count: int,
    amplitude: float = 2.0,
    length_scale: float = 8.0,
) -> FloatArray:
    """Return fractions (y, x, endmember) that are the softmax of independent Gaussian lattice fields.

    Each field has an exponential kernel, an SD of `amplitude` and a length scale in pixels.
    """
    row_eigenvalues, column_eigenvalues = (2 - 2 * np.cos(np.pi * np.arange(size) / size) for size in shape)
    mode_sds = (length_scale**-2 + np.add.outer(row_eigenvalues, column_eigenvalues)) ** -0.75
    coefficients = mode_sds * rng.standard_normal((endmember_count, *shape))
    fields = fft.idctn(coefficients, axes=(1, 2), norm="ortho")
    scale = amplitude / np.sqrt(np.mean(mode_sds**2))
    return special.softmax(scale * np.moveaxis(fields, 0, 2), axis=2)


def simulate_cloud_mask(
    rng: np.random.Generator, shape: tuple[int, ...], masked_proportion: float = 0.3
) -> BoolArray:
    """Return a mask (y, x) that is True in contiguous regions, for `masked_proportion` of the pixels."""
    field = ndimage.gaussian_filter(rng.standard_normal(shape), CLOUD_BLUR_SD_PIXELS)
    return field > np.quantile(field, 1 - masked_proportion)
