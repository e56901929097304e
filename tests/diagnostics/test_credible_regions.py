"""Credible regions, checked on distributions with known properties."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesunmix as bu
from bayesunmix.diagnostics import ellipsoid, hdr, multimodality, three_parts
from bayesunmix.simulation.distributions import (
    REFERENCE_DISTRIBUTIONS,
    TERNARY_ILR_BASIS,
    map_to_simplex,
    sample_two_clusters,
)


@pytest.mark.parametrize("estimate_region", [hdr, ellipsoid])
@pytest.mark.parametrize("name", REFERENCE_DISTRIBUTIONS)
def test_region_has_nominal_mass(estimate_region, name):
    rng = np.random.default_rng(0)
    draws = REFERENCE_DISTRIBUTIONS[name](rng, 50_000)
    test_draws = REFERENCE_DISTRIBUTIONS[name](rng, 100_000)
    is_vertex = test_draws[:, 0] == 1  # a point mass, which a region includes entirely or not at all
    for prob in 0.5, 0.9, 0.95:
        is_inside = estimate_region(draws, prob).contains(test_draws)
        assert np.mean(is_inside & ~is_vertex) - 0.01 < prob < is_inside.mean() + 0.01


@pytest.mark.parametrize("estimate_region", [hdr, ellipsoid])
@pytest.mark.parametrize("name", ["three modes", "against an edge"])
def test_region_from_100_draws_has_nominal_mass_on_average(estimate_region, name):
    rng = np.random.default_rng(0)
    sample_draws = REFERENCE_DISTRIBUTIONS[name]
    masses = [
        estimate_region(sample_draws(rng, 100)).contains(sample_draws(rng, 1000)).mean() for _ in range(150)
    ]
    assert np.mean(masses) == pytest.approx(0.9, abs=4 * stats.sem(masses))


def compute_trimodal_density(fractions):
    ilr_coordinates = np.log(fractions) @ TERNARY_ILR_BASIS
    return np.exp(-np.sum(ilr_coordinates**2, axis=1) / 2.5) / fractions.prod(1)


def compute_dirichlet_density(fractions):
    return np.prod(fractions ** [2, 2, -0.5], axis=1)


@pytest.mark.parametrize(
    ("name", "compute_density"),
    [("three modes", compute_trimodal_density), ("against an edge", compute_dirichlet_density)],
)
def test_areas_match_monte_carlo_and_hdr_is_near_minimal(name, compute_density):
    rng = np.random.default_rng(0)
    draws = REFERENCE_DISTRIBUTIONS[name](rng, 50_000)
    uniform_points = rng.dirichlet([1, 1, 1], 200_000)
    min_area = np.mean(compute_density(uniform_points) >= np.quantile(compute_density(draws), 0.1))
    hdr_region = hdr(draws)
    ellipsoid_region = ellipsoid(draws)
    for region in hdr_region, ellipsoid_region:
        assert region.area == pytest.approx(region.contains(uniform_points).mean(), abs=0.005)
    assert min_area - 0.01 < hdr_region.area < min(1.05 * min_area, ellipsoid_region.area)
    points_off_simplex = [[0.55, 0.5, -0.05], [0.2, 0.2, 0.2]]
    assert not hdr_region.contains(points_off_simplex).any()


def test_hdr_has_one_component_per_mode():
    rng = np.random.default_rng(0)
    bimodal_region = hdr(sample_two_clusters(rng, 2000))
    assert bimodal_region.parts == 2
    points = map_to_simplex(np.array([[-0.8, 0], [0, 0], [0.8, 0]]))
    assert bimodal_region.contains(points).tolist() == [True, False, True]
    assert hdr(REFERENCE_DISTRIBUTIONS["three modes"](rng, 50_000), 0.25).parts == 3
    assert hdr(REFERENCE_DISTRIBUTIONS["against an edge"](rng, 2000)).parts == 1


def test_ellipsoid_of_gaussian_ilr_has_chi_square_radius():
    rng = np.random.default_rng(0)
    amounts = np.exp(0.5 * rng.standard_normal((40_000, 6)))
    axes = ellipsoid(amounts / amounts.sum(1, keepdims=True)).axes
    np.testing.assert_allclose(axes @ axes.T / stats.chi2.ppf(0.9, 5), 0.25 * np.eye(5), atol=0.01)


@given(
    st.integers(0, 2**32 - 1), st.integers(3, 8), st.sampled_from([0.0, 0.2, 1.0]), st.sampled_from([3, 2])
)
def test_sparse_draws_give_valid_regions_and_p_values(seed, class_count, inclusion_probability, part_count):
    rng = np.random.default_rng(seed)
    amounts = rng.exponential(size=(60, class_count))
    amounts *= rng.random(amounts.shape) < inclusion_probability
    amounts[:, 0] += 0.1
    draws = three_parts(amounts / amounts.sum(1, keepdims=True), rng.permutation(class_count)[:part_count])
    np.testing.assert_allclose(draws.sum(1), 1)
    for region in hdr(draws), ellipsoid(draws):
        assert region.contains(draws).mean() >= 0.88
        assert 0 <= region.area < 1.02
    assert 0 <= multimodality(draws) <= 1


def test_three_parts_returns_remainder_or_subcomposition():
    np.testing.assert_allclose(three_parts([0.1, 0.2, 0.3, 0.4], [3, 0]), [0.4, 0.1, 0.5])
    np.testing.assert_allclose(three_parts([0.1, 0.2, 0.3, 0.4], [0, 1, 2]), np.array([1, 2, 3]) / 6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (hdr, r"shape \(50, 4\).*three_parts"),
        (lambda draws: ellipsoid(draws[:5]), "at least 20"),
        (lambda draws: ellipsoid(draws, 90), "prob is 90.*between 0 and 1"),
        (lambda draws: three_parts(draws, [1, 1]), r"parts is \[1, 1\].*different"),
        (lambda draws: hdr(three_parts(draws, [0, 1])).contains(draws), "3 parts"),
    ],
)
def test_invalid_arguments_raise_input_error(call, message):
    with pytest.raises(bu.InputError, match=message):
        call(np.random.default_rng(0).dirichlet(np.ones(4), 50))
