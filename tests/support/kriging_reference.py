"""An isotropic exponential covariance, and its dense matrix computed without the package."""

import numpy as np
from scipy.spatial.distance import cdist

from bayesunmix.inference.kriging.covariance import SpatialCovariance

LENGTH_SCALE = 0.3
NUGGET = 0.2
FLAT_MEAN_VARIANCE = 1e6  # added to a dense covariance, it represents an unknown constant mean


def build_exponential_covariance(length_scale=LENGTH_SCALE, nugget=NUGGET):
    return SpatialCovariance(("exponential",), np.array([1.0]), np.array([length_scale]), nugget, np.eye(2))


def compute_dense_covariance(coordinates, length_scale=LENGTH_SCALE, nugget=NUGGET):
    return np.exp(-cdist(coordinates, coordinates) / length_scale) + nugget * np.eye(len(coordinates))
