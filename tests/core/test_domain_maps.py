"""The maps of the built-in domains, and the registration of new domains."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import linalg

from bayesunmix.core.domains import (
    DOMAINS,
    Domain,
    build_triangle_indices,
    get_domain,
    register_domain,
    simplex,
)
from bayesunmix.core.errors import InputError


@pytest.mark.parametrize("domain_name", ["simplex", "positive", "disk", "spd"])
@given(latent=arrays(float, (2, 6), elements=st.floats(-2, 2)))
def test_maps_round_trip_and_the_geodesic_midpoint_is_the_mean(domain_name, latent):
    domain = DOMAINS[domain_name]
    values = domain.inverse(latent)
    np.testing.assert_allclose(domain.forward(values), latent, atol=1e-9)
    start, end = values
    midpoint = domain.geodesic(start, end, 0.5)
    np.testing.assert_allclose(midpoint, domain.geodesic_mean(values), atol=1e-9)
    assert 2 * domain.distance(start, midpoint) == pytest.approx(domain.distance(start, end), abs=1e-8)


def test_spd_distance_to_the_identity_is_the_norm_of_the_matrix_logarithm():
    packed_matrix = DOMAINS["spd"].inverse(np.array([0.3, -0.8, 0.5]))
    packed_identity = [1.0, 0, 1]
    logarithm = linalg.logm(packed_matrix[build_triangle_indices(3)])
    assert DOMAINS["spd"].distance(packed_matrix, packed_identity) == pytest.approx(np.linalg.norm(logarithm))


def test_registered_domain_is_found_by_name_and_duplicates_are_rejected(monkeypatch):
    monkeypatch.setattr("bayesunmix.core.domains.DOMAINS", dict(DOMAINS))
    line = Domain("line", np.asarray, np.asarray)
    register_domain(line)
    assert get_domain("line") is line
    with pytest.raises(InputError, match="already"):
        register_domain(Domain("simplex", np.asarray, np.asarray))


def test_simplex_rejects_a_basis_that_is_not_an_ilr_basis():
    with pytest.raises(InputError, match="ilr basis"):
        simplex(np.eye(3)[:, :2])
