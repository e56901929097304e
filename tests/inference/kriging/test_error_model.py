"""Leave-one-out errors against dense kriging, and the selection of the error model."""

import numpy as np
import pytest

from bayesunmix.inference.kriging.error_model import ErrorModelSelector, compute_leave_one_out_errors
from bayesunmix.inference.kriging.sites import Sites
from bayesunmix.inference.kriging.vecchia import build_vecchia_blocks, compute_precision_root
from tests.support.kriging_reference import (
    FLAT_MEAN_VARIANCE,
    build_exponential_covariance,
    compute_dense_covariance,
)


def test_leave_one_out_error_matches_kriging_without_the_site():
    rng = np.random.default_rng(3)
    coordinates = rng.random((20, 2))
    values = rng.normal(5, 1, (20, 1))
    coordinates[[1, 3]] = coordinates[[0, 2]]  # samples 0 and 1 share the site that is left out
    matrix = compute_dense_covariance(coordinates) + FLAT_MEAN_VARIANCE
    weights = np.linalg.solve(matrix[2:, 2:], matrix[0, 2:])
    expected = (values[0] - weights @ values[2:]) / np.sqrt(matrix[0, 0] - weights @ matrix[0, 2:])

    sites = Sites(coordinates)
    covariance = build_exponential_covariance()
    blocks = build_vecchia_blocks(sites.coordinates)
    root = compute_precision_root(covariance, sites.coordinates, sites.sample_counts, blocks)
    errors = compute_leave_one_out_errors(root, sites, values, covariance.nugget)
    assert errors[0] == pytest.approx(expected, abs=1e-5)


def test_corrections_are_selected_only_for_heteroscedastic_or_skewed_errors():
    rng = np.random.default_rng(4)
    coordinates = rng.random((600, 2))
    selector = ErrorModelSelector(Sites(coordinates))

    gaussian_errors = rng.standard_normal((600, 1))
    gaussian_model = selector.select_model(gaussian_errors)
    assert gaussian_model.mean_squared_errors is None
    assert gaussian_model.error_quantiles is None

    heteroscedastic_errors = gaussian_errors * np.where(coordinates[:, :1] < 0.5, 0.4, 1.35)
    assert selector.select_model(heteroscedastic_errors).mean_squared_errors is not None

    skewed_model = selector.select_model(rng.exponential(size=(600, 1)) - 1)
    assert skewed_model.transform_scores(np.array([-1.645, 1.645])) == pytest.approx([-1, 2], abs=0.25)
