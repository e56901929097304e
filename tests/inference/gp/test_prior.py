"""The field's prior against dense covariance matrices."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

from bayesunmix.inference.gp.likelihood import pad_field
from bayesunmix.inference.gp.prior import FieldPrior
from bayesunmix.models.distributions.matern_lattice import FIELD_MEAN_SD, LatticeField, MaternLattice
from tests.support.gp_reference import build_dense_covariance


@pytest.mark.parametrize("max_dense_side", [100, 0], ids=["matrix products", "fft"])
@pytest.mark.parametrize(
    ("shape", "smoothness"), [((4, 5), 0.5), ((3, 3), 1.5), ((7, 1), 0.5), ((2, 3), 0.0)]
)
def test_lattice_prior_matches_dense_covariance(shape, smoothness, max_dense_side, interpreted):
    field = np.random.default_rng(0).standard_normal((2, *shape))
    flat_field = field.reshape(2, -1)
    lattice = MaternLattice(shape, smoothness)
    covariance = build_dense_covariance(shape, smoothness, amplitude=1.5, length_scale=2.0)

    with pm.Model():
        variable = LatticeField("field", lattice.compute_variances(1.5, 2.0), shape, size=2)
    expected_log_density = stats.multivariate_normal(cov=covariance).logpdf(flat_field)
    assert pm.logp(variable, field).eval() == pytest.approx(expected_log_density)

    prior = FieldPrior(lattice, threads=1, max_dense_side=max_dense_side)
    prior.set_parameters({"amplitude": 1.5, "length_scale": 2.0})
    expected_product = np.linalg.solve(covariance, flat_field.T).T
    assert prior.apply_precision(pad_field(field)) == pytest.approx(expected_product, abs=1e-3)


def test_lattice_kernel_approximates_exponential_kernel():
    covariance = build_dense_covariance((31, 31), 0.5, amplitude=2.0, length_scale=3.0) - FIELD_MEAN_SD**2
    centre_correlations = covariance[15 * 31 + 15].reshape(31, 31) / 2.0**2
    assert centre_correlations[15, 15:22] == pytest.approx(np.exp(-np.arange(7) / 3), abs=0.07)
