"""Approximate joint diagonalization of covariance matrices."""

import numpy as np

from bayesunmix.core.joint_diagonalization import diagonalize_jointly


def test_jointly_diagonalizable_matrices_are_diagonalized():
    rng = np.random.default_rng(6)
    mixing = rng.standard_normal((5, 5))
    covariances = mixing * rng.lognormal(0, 1, (3, 1, 5)) @ mixing.T
    axes = diagonalize_jointly(covariances)
    transformed = axes.T @ covariances @ axes
    sds = np.sqrt(np.diagonal(transformed, axis1=1, axis2=2))
    correlations = transformed / sds[:, None] / sds[..., None]
    assert np.abs(correlations - np.eye(5)).max() < 1e-2
