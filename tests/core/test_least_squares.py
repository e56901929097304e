import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

from bayesunmix.core.least_squares import solve_nnls


@given(st.integers(0, 2**32 - 1), st.integers(1, 12), st.integers(2, 30))
def test_nnls_residual_norm_matches_scipy(seed, endmember_count, band_count):
    rng = np.random.default_rng(seed)
    endmembers = rng.random((endmember_count, band_count))
    spectra = rng.normal(0.3, 0.5, (8, band_count))
    weights = solve_nnls(spectra, endmembers)
    expected = [optimize.nnls(endmembers.T, spectrum)[1] for spectrum in spectra]
    assert weights.min() >= 0
    np.testing.assert_allclose(np.linalg.norm(weights @ endmembers - spectra, axis=1), expected, atol=1e-4)
