"""Vecchia's approximation against the dense Gaussian."""

import numpy as np

from bayesunmix.inference.kriging.vecchia import (
    build_vecchia_blocks,
    compute_precision_root,
    sample_prior_field,
)
from tests.support.kriging_reference import build_exponential_covariance, compute_dense_covariance

SITE_COUNT = 900
COORDINATES = np.random.default_rng(2).random((SITE_COUNT, 2))


def test_each_site_is_a_response_exactly_once():
    response_indices = np.concatenate([block.response_indices for block in build_vecchia_blocks(COORDINATES)])
    assert sorted(response_indices) == list(range(SITE_COUNT))


def test_kl_divergence_from_dense_gaussian_is_small():
    blocks = build_vecchia_blocks(COORDINATES)
    root = compute_precision_root(
        build_exponential_covariance(), COORDINATES, np.ones(SITE_COUNT), blocks
    ).toarray()
    whitened_covariance = root @ compute_dense_covariance(COORDINATES) @ root.T
    kl_divergence = (
        whitened_covariance.trace() - SITE_COUNT - np.linalg.slogdet(whitened_covariance).logabsdet
    ) / 2
    assert kl_divergence < 0.005 * SITE_COUNT


def test_prior_draws_have_the_dense_covariance():
    draw_count = 2000
    blocks = build_vecchia_blocks(COORDINATES)
    draws = sample_prior_field(
        np.random.default_rng(0), build_exponential_covariance(), COORDINATES, blocks, draw_count
    )
    errors = draws @ draws.T / draw_count - compute_dense_covariance(COORDINATES, nugget=0)
    assert np.abs(errors).max() < 5.5 * (2 / draw_count) ** 0.5
