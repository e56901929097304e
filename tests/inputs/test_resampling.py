"""Resampling of library spectra to the bands of a cube."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesunmix.inputs.resampling import resample_spectra


@given(st.floats(1, 20), st.floats(1, 60), st.booleans())
def test_resampling_preserves_linear_spectra_and_does_not_fill_gaps(step, fwhm, descending):
    source = np.arange(400, 2400, step)
    source = source[(source < 1300) | (source > 1500)]
    if descending:
        source = source[::-1]
    target = np.array([350, 700, 1400, 2000, 2500.0])
    resampled = resample_spectra(source[None] / 1000, source, target, np.full(5, fwhm))[0]
    np.testing.assert_allclose(resampled, [np.nan, 0.7, np.nan, 2.0, np.nan], rtol=1e-6)


def test_broad_bands_are_matched_only_to_nearby_centres():
    source = np.array([490.0, 560, 665, 842, 1610])
    spectrum = np.array([[1.0, 2, 3, 4, 5]])
    resampled = resample_spectra(spectrum, source, np.array([492.4, 620, 664.6, 832.8, 1200, 1613.7]), None)
    np.testing.assert_allclose(resampled[0], [1, np.nan, 3, 4, np.nan, 5], atol=0.06)


def test_resampling_averages_over_the_band_response():
    source = np.arange(400.0, 600)
    resampled = resample_spectra((source[None] - 500) ** 2, source, np.array([500.0]), np.array([30.0]))
    assert resampled[0, 0] == pytest.approx(30**2 / (8 * np.log(2)), rel=0.05)


def test_detector_overlap_is_interpolated_and_half_covered_band_is_nan():
    source = np.r_[np.arange(400.0, 700, 20), np.arange(621.0, 1001, 20)]
    target = np.array([612.0, 633, 655, 690, 975])
    resampled = resample_spectra(source[None], source, target, fwhm=np.array([20, 20, 20, 20, 100]))
    np.testing.assert_allclose(resampled[0], [612, 633, 655, 690, np.nan])
