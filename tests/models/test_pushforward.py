"""`PushforwardNormal`, `DomainTransform`, and the symbolic Jacobians that they depend on."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

from bayesunmix.core import geometry
from bayesunmix.core.domains import DOMAINS, Domain
from bayesunmix.core.errors import InputError
from bayesunmix.models.pushforward import PushforwardNormal, ilr_transform

DOMAIN_NAMES = ["simplex", "positive", "disk", "spd"]
LATENT_POINT = np.array([0.3, -0.8, 0.5])


@pytest.fixture(autouse=True, scope="module")
def _disable_compilation():
    with pytensor.config.change_flags(mode=pytensor.compile.Mode("py", None), cxx=""):
        yield


def compute_autodiff_jacobian(function, symbolic_input, point):
    outputs = function(symbolic_input)
    gradients = [pytensor.grad(outputs[index], symbolic_input) for index in range(len(function(point)))]
    return pt.stack(gradients).eval({symbolic_input: point})


@pytest.mark.parametrize("domain_name", DOMAIN_NAMES)
def test_log_volume_matches_automatic_differentiation(domain_name):
    domain = DOMAINS[domain_name]
    latent = pt.vector(shape=(3,))
    jacobian = compute_autodiff_jacobian(domain.inverse, latent, LATENT_POINT)
    expected = np.linalg.slogdet(jacobian[:3])[1]
    assert domain.log_volume(domain.inverse(LATENT_POINT)) == pytest.approx(expected)
    assert domain.log_volume(domain.inverse(latent)).eval({latent: LATENT_POINT}) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("function", "compute_jacobian", "point"),
    [
        (geometry.ilr_inverse, geometry.ilr_inverse_jacobian, LATENT_POINT),
        (geometry.ilr, geometry.ilr_jacobian, geometry.ilr_inverse(LATENT_POINT)),
    ],
)
def test_ilr_jacobian_matches_automatic_differentiation(function, compute_jacobian, point):
    vector = pt.vector()
    expected = compute_autodiff_jacobian(function, vector, point)
    np.testing.assert_allclose(compute_jacobian(point), expected, atol=1e-12)
    np.testing.assert_allclose(compute_jacobian(vector).eval({vector: point}), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("domain_name", "lower_bounds", "upper_bounds", "nodes_per_axis"),
    [
        ("simplex", [0, 0], [1, 1], 100),
        ("positive", [0, 0], [6, 6], 100),
        ("disk", [-1, -1], [1, 1], 100),
        ("spd", [0, -2, 0], [5, 2, 5], 26),
    ],
)
def test_density_is_normalized_and_matches_the_draws(domain_name, lower_bounds, upper_bounds, nodes_per_axis):
    dimension = len(lower_bounds)
    midpoints = np.linspace(lower_bounds, upper_bounds, 2 * nodes_per_axis + 1)[1::2]
    grid = np.stack(np.meshgrid(*midpoints.T), -1).reshape(-1, dimension)
    if domain_name == "simplex":
        grid = np.c_[grid, 1 - grid.sum(1)]
    with pm.Model():
        variable = PushforwardNormal(
            "x", [0.2, -0.1, 0.1][:dimension], cov=0.06 * np.eye(dimension) + 0.02, domain=domain_name
        )
    node_volume = np.prod(np.subtract(upper_bounds, lower_bounds) / nodes_per_axis)
    with np.errstate(all="ignore"):  # some nodes are outside the domain
        masses = np.exp(pm.logp(variable, grid).eval()) * node_volume
    assert masses.sum() == pytest.approx(1, abs=1e-3)
    draws = pm.draw(variable, 2000, random_seed=0)
    for order in 1, 2:
        errors = np.mean(draws**order, 0) - masses @ grid**order
        assert np.all(np.abs(errors) < 4 * stats.sem(draws**order))


@pytest.mark.parametrize("domain_name", DOMAIN_NAMES)
def test_transformed_density_is_the_latent_normal(domain_name):
    sigma = np.array([0.5, 1, 2])
    latent = np.array([[0.1, 0.4, -1], [1, -0.3, 0.2]])
    with pm.Model() as model:
        PushforwardNormal("x", LATENT_POINT, sigma, domain=domain_name, size=2)
    ((value_name, initial_value),) = model.initial_point().items()
    np.testing.assert_allclose(initial_value, [LATENT_POINT, LATENT_POINT])
    expected_logp = stats.norm.logpdf(latent, LATENT_POINT, sigma).sum()
    assert model.compile_logp()({value_name: latent}) == pytest.approx(expected_logp)
    expected_gradient = ((LATENT_POINT - latent) / sigma**2).ravel()
    np.testing.assert_allclose(model.compile_dlogp()({value_name: latent}), expected_gradient)


def test_observed_compositions_give_the_gradient_of_the_latent_mean():
    fractions = np.random.default_rng(0).dirichlet(np.ones(3), 5)
    with pm.Model(coords={"sample": range(5), "part": list("abc")}) as model:
        mu = pm.Normal("mu", shape=2)
        PushforwardNormal("x", mu, 0.5, observed=fractions, dims=("sample", "part"))
    gradient = model.compile_dlogp()({"mu": np.zeros(2)})
    np.testing.assert_allclose(gradient, geometry.ilr(fractions).sum(0) / 0.25)
    assert pm.draw(model["x"], random_seed=0).shape == (5, 3)


def test_ilr_transformed_dirichlet_is_normalized():
    with pm.Model() as model:
        pm.Dirichlet("x", [2.0, 3.0], default_transform=ilr_transform)
    compute_logp = model.compile_logp()
    nodes, spacing = np.linspace(-10, 10, 101, retstep=True)
    assert spacing * sum(np.exp(compute_logp({"x_ilr__": [node]})) for node in nodes) == pytest.approx(1)


@pytest.mark.slow
@pytest.mark.parametrize("domain_name", DOMAIN_NAMES)
def test_nuts_draws_have_the_latent_mean_and_variance(domain_name):
    with pytensor.config.change_flags(mode="NUMBA"), pm.Model():
        PushforwardNormal("x", LATENT_POINT, 0.5, domain=domain_name)
        trace = pm.sample(1000, tune=300, chains=1, nuts_sampler="pymc", random_seed=0, quiet=True)
    latent = DOMAINS[domain_name].forward(trace["posterior"]["x"].values[0])
    for values, expected in (latent, LATENT_POINT), ((latent - LATENT_POINT) ** 2, 0.25):
        batch_means = values.reshape(25, 40, 3).mean(1)
        assert np.all(np.abs(batch_means.mean(0) - expected) < 4 * stats.sem(batch_means))


def test_domain_without_log_volume_raises_input_error():
    with pm.Model(), pytest.raises(InputError, match="'line' has log_volume=None"):
        PushforwardNormal("x", [0.0], 1, domain=Domain("line", np.asarray, np.asarray))
