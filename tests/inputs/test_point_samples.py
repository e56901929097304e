"""The detection limit that is inferred for zeros in point samples."""

import pytest

from bayesunmix.core.domains import DOMAINS
from bayesunmix.inputs.point_samples import censor_zeros, prepare_point_samples
from bayesunmix.simulation.point_samples import simulate_survey


@pytest.mark.parametrize(("zero_count", "censored_positive_count"), [(1, 0), (10, 5), (50, 15)])
def test_inferred_detection_limit_increases_with_zero_count(zero_count, censored_positive_count):
    points, values, *_ = simulate_survey(sample_count=150)
    row_order = values[:, 0].argsort()
    values[row_order[:zero_count], 0] = 0
    samples, _ = prepare_point_samples(points, values, [0, 1, 2], DOMAINS["simplex"], None)
    samples, limits = censor_zeros(samples)
    censored_count = zero_count + censored_positive_count
    assert limits == pytest.approx([values[row_order[censored_count], 0], 0, 0])
    assert sorted(samples.row_indices[samples.unmeasured_mask[:, 0]]) == sorted(row_order[:censored_count])
