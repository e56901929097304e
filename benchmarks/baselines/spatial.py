"""Baselines for `interpolate` and `superpixels`."""

import numpy as np
from scipy.spatial import KDTree
from skimage.segmentation import slic
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

from bayesunmix.core.geometry import closure, ilr, ilr_inverse
from bayesunmix.core.types import AnyArray, Matrix

ZERO_REPLACEMENT_RATIO = 0.65  # to the smallest positive value of the same part
GP_DRAW_COUNT = 2000


def interpolate_with_scikit_learn(points: Matrix, values: Matrix, targets: Matrix) -> dict[str, Matrix]:
    """Fit a GP with Matérn 1/2 and white-noise kernels to the ilr of `values`, after replacing zeros.

    Returns "mean", "geodesic_mean", and the 90% bounds "lower" and "upper", each (target, part).
    """
    centre = points.mean(0)
    scale = points.std(0).mean()
    min_positive_values = np.where(values > 0, values, np.inf).min(0)
    latent = ilr(np.where(values > 0, values, ZERO_REPLACEMENT_RATIO * min_positive_values))
    kernel = ConstantKernel() * Matern(0.3, nu=0.5) + WhiteKernel(0.3)
    model = GaussianProcessRegressor(kernel, normalize_y=True).fit((points - centre) / scale, latent)
    mean, sd = model.predict((targets - centre) / scale, return_std=True)
    normal_scores = np.random.default_rng(0).standard_normal((GP_DRAW_COUNT, 1, mean.shape[1]))
    draws = ilr_inverse(mean + sd * normal_scores)
    lower, upper = np.quantile(draws, [0.05, 0.95], axis=0)
    return {"mean": draws.mean(0), "geodesic_mean": ilr_inverse(mean), "lower": lower, "upper": upper}


def interpolate_by_inverse_distance(
    points: Matrix, values: Matrix, targets: Matrix, neighbour_count: int
) -> Matrix:
    """Return the mean composition of the nearest samples, weighted by inverse squared distance."""
    distances, neighbour_indices = KDTree(points).query(targets, neighbour_count)
    weights = closure(1 / (distances**2 + 1e-18))
    return np.einsum("tn,tnp->tp", weights, closure(values)[neighbour_indices])


def segment_with_slic(image: AnyArray, segment_count: int, compactness: float) -> AnyArray:
    """Return the labels (y, x) of scikit-image's SLIC, with no conversion of the colour space."""
    return slic(image, segment_count, compactness, convert2lab=False)
