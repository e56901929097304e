"""Pixel weights that keep a large homogeneous area from determining the prevalence of all classes."""

import numpy as np

from bayesunmix.core.types import BoolArray, Vector
from bayesunmix.models.fca.config import CONFIG


def balance_pixel_weights(supports: BoolArray, pixel_weights: Vector) -> Vector:
    """Return `pixel_weights` (pixel,) with the same sum, reduced for pixels whose support is frequent.

    `supports` (draw, pixel, class) marks the classes that are present in each draw.
    """
    if not pixel_weights.any():
        return pixel_weights
    support_codes = supports @ (1 << np.arange(supports.shape[2]))
    _, support_indices = np.unique(support_codes, return_inverse=True)
    frequencies = np.bincount(support_indices.ravel(), np.tile(pixel_weights, len(supports)))
    balanced_weights = pixel_weights / frequencies[support_indices].mean(0) ** CONFIG.support_balance_exponent
    return np.asarray(balanced_weights * pixel_weights.sum() / balanced_weights.sum())
