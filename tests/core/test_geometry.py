"""Aitchison geometry, checked against SciPy and its defining identities."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.linalg import helmert

from bayesunmix.core import geometry

LATENT_VECTORS = st.integers(1, 7).flatmap(lambda size: arrays(float, (3, size), elements=st.floats(-8, 8)))


@pytest.mark.parametrize("part_count", [2, 3, 9])
def test_ilr_basis_equals_helmert_matrix(part_count):
    np.testing.assert_allclose(geometry.ilr_basis(part_count), helmert(part_count).T, atol=1e-15)


@given(LATENT_VECTORS)
def test_ilr_is_an_invertible_isometry(latent):
    fractions = geometry.ilr_inverse(latent)
    np.testing.assert_allclose(geometry.ilr(100 * fractions), latent, atol=1e-9)
    distance = geometry.aitchison_distance(fractions[0, ::-1], fractions[1, ::-1])
    assert distance == pytest.approx(np.linalg.norm(latent[0] - latent[1]), abs=1e-9)


@given(LATENT_VECTORS)
def test_geodesic_is_linear_in_ilr_coordinates(latent):
    start, end, _ = geometry.ilr_inverse(latent)
    path = geometry.geodesic(start, end, np.linspace(0, 1, 5))
    np.testing.assert_allclose(geometry.ilr(path), np.linspace(latent[0], latent[1], 5), atol=1e-9)
    np.testing.assert_allclose(geometry.geodesic_mean([start, end]), path[2], atol=1e-12)


def test_geometry_does_not_import_pytensor():
    code = "import sys, bayesunmix.core.geometry; sys.exit('pytensor' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
