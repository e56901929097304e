"""The virtual PDF against simulation and independent quadrature."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import bayesunmix as bu
from bayesunmix.models import VirtualPDF
from bayesunmix.simulation.kitamoto_experiment import (
    CLASS_COVARIANCES,
    CLASS_MEANS,
    build_gauss_jacobi_rule,
    compute_normal_log_densities,
)

UNIVARIATE_MEANS = [1, 3, -0.5]
UNIVARIATE_VARIANCES = np.square([0.3, 0.6, 0.2])
CONCENTRATION = (0.7, 1.5, 2.0)


def compute_outer_powers(points, order):
    """Return the outer product of `order` copies of each point."""
    powers = points
    for _ in range(order - 1):
        powers = np.einsum("p...,pi->p...i", powers, points)
    return powers


def build_grid(spacing):
    """Return the points (point, 2) of a square grid that covers all classes."""
    axis = np.arange(-5, 17, spacing)
    return np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)


@pytest.mark.parametrize("dimension", [1, 2, 4])
def test_moments_and_cumulants_match_simulation(dimension):
    rng = np.random.default_rng(dimension)
    roots = rng.standard_normal((4, dimension, dimension)) / 3 + np.eye(dimension) / 2
    means = 2 * rng.standard_normal((4, dimension))
    distribution = VirtualPDF(means, roots @ roots.mT, [0.4, 1, 2, 3], subset=[0, 1, 3])
    batches = distribution.rvs(100_000, rng).reshape(50, -1, dimension)
    direction = rng.standard_normal(dimension)
    for order in 1, 2, 3, 4:
        batch_moments = np.array([compute_outer_powers(batch, order).mean(0) for batch in batches])
        errors = batch_moments.mean(0) - distribution.moment(order)
        assert np.all(np.abs(errors) < 4.5 * stats.sem(batch_moments))
        k_statistics = [stats.kstat(batch @ direction, order) for batch in batches]
        cumulant = np.sum(distribution.cumulant(order) * compute_outer_powers(direction[None], order)[0])
        assert cumulant == pytest.approx(np.mean(k_statistics), abs=4 * stats.sem(k_statistics))


def test_mixture_of_equal_constants_has_the_moments_of_that_constant():
    """Kitamoto's formulas, as printed, give 2/3 for the third moment."""
    distribution = VirtualPDF([1, 1], [1e-12, 1e-12])
    assert [distribution.moment(order).item() for order in (1, 2, 3, 4)] == pytest.approx([1, 1, 1, 1])


@pytest.mark.parametrize("subset", [[1], [0, 2], [0, 1, 2]])
def test_quadrature_density_is_normalized_and_has_the_exact_moments(subset):
    distribution = VirtualPDF(CLASS_MEANS, CLASS_COVARIANCES, CONCENTRATION, subset)
    spacing = 0.25
    points = build_grid(spacing)
    masses = spacing**2 * distribution.pdf(points)
    assert masses.sum() == pytest.approx(1, abs=1e-6)
    for order in 1, 2, 3, 4:
        moment = np.tensordot(masses, compute_outer_powers(points, order), 1)
        np.testing.assert_allclose(moment, distribution.moment(order), rtol=1e-5)


def test_quadrature_matches_gauss_jacobi():
    distribution = VirtualPDF(CLASS_MEANS, CLASS_COVARIANCES, CONCENTRATION)
    points = distribution.rvs(200, 0)
    nodes, weights = build_gauss_jacobi_rule(np.ones(3, bool), CONCENTRATION, 60)
    expected = special.logsumexp(compute_normal_log_densities(points, nodes), axis=1, b=weights)
    np.testing.assert_allclose(distribution.logpdf(points), expected, atol=1e-3)


@pytest.mark.parametrize("variance_factor", [1, 1e-4])
@pytest.mark.parametrize("concentration", [0.3, CONCENTRATION, 30])
def test_quadrature_matches_a_histogram(concentration, variance_factor):
    distribution = VirtualPDF(UNIVARIATE_MEANS, variance_factor * UNIVARIATE_VARIANCES, concentration)
    draws = distribution.rvs(50_000, 0)[:, 0]
    bin_count = 30
    counts, edges = np.histogram(draws, bin_count, np.quantile(draws, [0.005, 0.995]))
    midpoint_nodes = edges[:-1, None] + np.diff(edges)[:, None] * (np.arange(40) + 0.5) / 40
    expected_counts = len(draws) * np.diff(edges) * distribution.pdf(midpoint_nodes).mean(1)
    chi_square = np.sum((counts - expected_counts) ** 2 / expected_counts)
    assert stats.chi2.sf(chi_square, bin_count) > 1e-4


def test_series_is_normalized_and_converges_as_the_concentration_increases():
    points, spacing = np.linspace(-10, 12, 1101, retstep=True)
    total_variation_distances = []
    for concentration in 0.3, 1, 3, 10:
        distribution = VirtualPDF(UNIVARIATE_MEANS, UNIVARIATE_VARIANCES, concentration)
        series_density = distribution.pdf(points, "gram-charlier")
        assert np.isfinite(distribution.logpdf(points, "gram-charlier")).all()
        assert spacing * series_density.sum() == pytest.approx(1, abs=1e-3)
        total_variation_distances.append(
            spacing / 2 * np.abs(series_density - distribution.pdf(points)).sum()
        )
    assert total_variation_distances == sorted(total_variation_distances, reverse=True)
    assert total_variation_distances[-1] < 0.015


def test_series_and_quadrature_have_the_same_central_moments():
    distribution = VirtualPDF(CLASS_MEANS, 8 * CLASS_COVARIANCES, [6, 9, 14])
    spacing = 0.1
    stride = 7  # quadrature is slower, so it is evaluated on a subset of the grid
    points = build_grid(spacing)
    centred_points = points - distribution.cumulant(1)
    series_masses = spacing**2 * distribution.pdf(points, "gram-charlier")
    quadrature_masses = stride * spacing**2 * distribution.pdf(points[::stride])
    for order in 2, 3, 4:
        expected = np.tensordot(quadrature_masses, compute_outer_powers(centred_points[::stride], order), 1)
        actual = np.tensordot(series_masses, compute_outer_powers(centred_points, order), 1)
        np.testing.assert_allclose(actual, expected, atol=0.03 * np.abs(expected).max())


@given(
    seed=st.integers(0, 1000),
    dimension=st.integers(1, 4),
    concentration=st.sampled_from([0.01, 1, 100]),
    method=st.sampled_from(["quadrature", "gram-charlier"]),
)
def test_affine_map_divides_the_density_by_its_determinant(seed, dimension, concentration, method):
    rng = np.random.default_rng(seed)
    means = rng.standard_normal((2, dimension))
    matrix = rng.standard_normal((dimension, dimension)) / 4 + 2 * np.eye(dimension)
    covariances = rng.uniform(0.05, 1, (2, 1, 1)) * np.eye(dimension)
    distribution = VirtualPDF(means, covariances, concentration)
    transformed = VirtualPDF(means @ matrix + 1000, matrix.T @ covariances @ matrix, concentration)
    points = distribution.rvs(5, rng)
    actual = transformed.logpdf(points @ matrix + 1000, method) + np.linalg.slogdet(matrix)[1]
    np.testing.assert_allclose(actual, distribution.logpdf(points, method), atol=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"covariances": CLASS_COVARIANCES[:2]}, r"covariances has shape \(2, 2, 2\)"),
        ({"covariances": -CLASS_COVARIANCES}, r"covariances\[0\].*positive definite"),
        ({"means": np.full((3, 2), np.nan)}, r"means\[0\] is \[nan, nan\]"),
        ({"concentration": 0}, "concentration is 0"),
        ({"subset": [0, 3]}, r"subset is \[0, 3\]"),
    ],
)
def test_invalid_constructor_argument_raises_input_error(arguments, message):
    with pytest.raises(bu.InputError, match=message):
        VirtualPDF(**{"means": CLASS_MEANS, "covariances": CLASS_COVARIANCES} | arguments)


def test_invalid_method_argument_raises_input_error():
    distribution = VirtualPDF(CLASS_MEANS, CLASS_COVARIANCES)
    with pytest.raises(bu.InputError, match="order is 5"):
        distribution.cumulant(5)
    with pytest.raises(bu.InputError, match="last axis of length 2"):
        distribution.logpdf([1, 2, 3])
    with pytest.raises(bu.InputError, match="method is 'edgeworth'"):
        distribution.logpdf([1, 2], "edgeworth")
