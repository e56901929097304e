"""The clustering of a class's spectra into subclasses."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from bayesunmix.models.fca.subclasses import find_subclasses


def cluster_classes(class_scores):
    covariances = np.array([np.cov(scores.T) for scores in class_scores])
    return find_subclasses(class_scores, covariances, 0.01, 4.0)


def test_only_distinct_materials_become_subclasses():
    rng = np.random.default_rng(0)
    centres = rng.uniform(0, 3, (3, 5))
    built_scores = rng.normal(centres.repeat([12, 8, 4], 0), 0.05)
    soil_scores = rng.normal(1, 0.05, (6, 5))
    subclasses = cluster_classes([built_scores, soil_scores])
    np.testing.assert_allclose(subclasses.weight, [[1 / 2, 1 / 3, 1 / 6], [1, 0, 0]], atol=0.01)
    np.testing.assert_allclose(subclasses.mean[0], centres, atol=0.1)
    assert cluster_classes([soil_scores, soil_scores]) is None
    assert cluster_classes([rng.normal(1, 0.05, (200, 12))]) is None


@given(st.integers(0, 2**32 - 1), st.integers(16, 200), st.integers(1, 40))
def test_subclasses_preserve_class_mean_with_duplicate_spectra(seed, spectrum_count, distinct_count):
    rng = np.random.default_rng(seed)
    scores = rng.lognormal(size=(distinct_count, 4))[rng.integers(distinct_count, size=spectrum_count)]
    subclasses = cluster_classes([scores])
    assume(subclasses is not None)
    assert subclasses.weight.sum() == pytest.approx(1)
    assert np.linalg.eigvalsh(subclasses.scatter).min() > -1e-9
    np.testing.assert_allclose(
        subclasses.weight[0] @ subclasses.mean[0], scores.mean(0), atol=0.1 * scores.std() + 1e-9
    )
