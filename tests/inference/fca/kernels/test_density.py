import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bayesunmix.inference.fca.kernels.density import evaluate_log_likelihoods
from bayesunmix.inference.fca.parameters import pack_likelihood, pack_support_prior
from bayesunmix.inference.simd.blocks import LANE_COUNT, to_lanes
from tests.support import fca_reference

PIXEL_COUNT = 45  # leaves the second block partly filled
TEMPERING_EXPONENT = 0.7


@given(st.integers(0, 2**32 - 1), st.integers(2, 7), st.integers(1, 26), st.sampled_from([0.002, 0.05, 1.0]))
def test_log_likelihood_and_log_prior_match_reference(seed, class_count, component_count, class_sd):
    rng = np.random.default_rng(seed)
    values = fca_reference.draw_global_values(rng, class_count, component_count, class_sd, TEMPERING_EXPONENT)
    fractions, scores = fca_reference.simulate_pixels(rng, values, PIXEL_COUNT)

    score_lanes = to_lanes(scores)
    block_count = len(score_lanes)
    subclass = np.zeros((block_count, LANE_COUNT), np.float32)
    log_likelihoods = np.empty_like(subclass)
    evaluate_log_likelihoods(
        0, block_count, pack_likelihood(values), score_lanes, to_lanes(fractions), subclass, log_likelihoods
    )
    expected = TEMPERING_EXPONENT * fca_reference.compute_log_likelihood(values, scores, fractions)
    assert np.ptp(log_likelihoods.ravel()[:PIXEL_COUNT] - expected) < 0.01  # equal up to a constant

    prior = pack_support_prior(values)
    is_present = fractions > 0
    log_priors = prior.by_size[is_present.sum(1) - 1] + is_present @ prior.by_class
    expected = fca_reference.compute_log_prior(values["prevalence"], fractions)
    np.testing.assert_allclose(log_priors, expected, atol=1e-5)
