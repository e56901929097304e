"""The multigrid inverse mass matrix of the field."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg

from bayesunmix.inference.gp.kernels.pyramid import advance_leapfrog, draw_velocity
from bayesunmix.inference.gp.mass_matrix import build_posterior_pyramid
from bayesunmix.inference.gp.prior import FieldPrior
from bayesunmix.models.distributions.matern_lattice import MaternLattice

DRAW_COUNT = 1500


def to_dense_matrix(pyramid, pixel_count):
    """Return the matrix that `pyramid` applies to a field of two ratios, one unit vector at a time."""
    unit_vectors = np.eye(2 * pixel_count, dtype=np.float32).reshape(-1, 2, pixel_count)
    columns = np.zeros_like(unit_vectors)
    for unit_vector, column in zip(unit_vectors, columns, strict=True):
        zeros = np.zeros_like(unit_vector)
        advance_leapfrog(pyramid, unit_vector, zeros, 1.0, 0.0, column, zeros.copy())
    return columns.reshape(2 * pixel_count, -1).astype(float)


@given(st.integers(1, 9), st.integers(1, 9))
def test_velocity_covariance_equals_symmetric_inverse_mass_matrix(height, width):
    rng = np.random.default_rng(0)
    pixel_count = height * width
    prior = FieldPrior(MaternLattice((height, width), 0.5), threads=1)
    prior.set_parameters({"amplitude": 1.0, "length_scale": 3.0})
    hessian_roots = rng.standard_normal((pixel_count, 2, 2))
    pyramid = build_posterior_pyramid(prior, (hessian_roots @ hessian_roots.mT).transpose(1, 2, 0))

    matrix = to_dense_matrix(pyramid, pixel_count)
    assert matrix == pytest.approx(matrix.T, rel=1e-4, abs=1e-6)

    velocities = np.zeros((DRAW_COUNT, 2, pixel_count), np.float32)
    for velocity in velocities:
        draw_velocity(rng.integers(2**64, dtype=np.uint64), pyramid, velocity)
    root = np.linalg.cholesky(matrix)
    whitened = linalg.solve_triangular(root, velocities.reshape(DRAW_COUNT, -1).T, lower=True)
    errors = whitened @ whitened.T / DRAW_COUNT - np.eye(2 * pixel_count)
    assert np.abs(errors).max() < 5 * np.sqrt(2 / DRAW_COUNT)
