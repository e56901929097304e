"""The decomposition of pixels into the signals of class means."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesunmix.inference.endmembers.purity import compute_purity


@settings(max_examples=20)
@given(st.integers(2, 6), st.integers(0, 1000))
def test_signal_proportions_are_exact_for_noiseless_mixtures(class_count, seed):
    rng = np.random.default_rng(seed)
    class_means = rng.random((class_count, 12))
    amounts = np.vstack([np.eye(class_count), rng.random((20, class_count))])
    signal = amounts * np.linalg.norm(class_means, axis=1)
    purity = compute_purity(amounts @ class_means, class_means)
    np.testing.assert_allclose(purity.signal_proportions, signal / signal.sum(1, keepdims=True), atol=1e-5)
    np.testing.assert_allclose(np.diag(purity.admixture_distance), 0, atol=1e-5)
    assert purity.fit_residual.max() < 1e-5
