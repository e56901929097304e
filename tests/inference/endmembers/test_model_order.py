"""The estimate of the number of endmembers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesunmix.inference.endmembers.model_order import estimate_endmember_count
from bayesunmix.inputs.cube import extract_valid_pixels
from bayesunmix.simulation.scenes import mix_held_out_spectra
from bayesunmix.simulation.spectra import add_noise, simulate_smooth_classes, simulate_uniform_mixtures


def estimate_count(spectra):
    return estimate_endmember_count(extract_valid_pixels(spectra, 3), lambda _: lambda _: None)


@pytest.mark.parametrize("count", range(2, 9))
def test_count_of_uniform_mixtures_is_recovered(count):
    assert estimate_count(simulate_uniform_mixtures(2000, 100, count)[0]).count == count


@pytest.mark.parametrize("count", [2, 4, 6])
def test_count_is_invariant_to_class_variation_and_units(count):
    spectra = mix_held_out_spectra(simulate_smooth_classes(count, 100, 0.04), 0).spectra
    unscaled, scaled = estimate_count(spectra), estimate_count(1e4 * spectra)
    assert unscaled.count == count
    np.testing.assert_allclose(scaled.evidence["probability"], unscaled.evidence["probability"], atol=1e-6)
    assert {count, count + 1} < set(unscaled.evidence["n_endmembers"].values)
    assert f"{count + 1}: " in unscaled.note


def test_centring_detects_a_nearly_proportional_endmember():
    rng, (_, spectra, fractions) = np.random.default_rng(0), simulate_uniform_mixtures(4000, 100, 3)
    spectra[2] = 0.3 * spectra[0] + 0.002 * rng.standard_normal(100)  # its component is below the noise
    assert estimate_count(add_noise(rng, fractions @ spectra, 30)).count == 3


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(2, 40), st.integers(3, 60), st.integers(1, 5), st.sampled_from([0.0, 0.1, 100.0]))
def test_count_is_bounded_by_band_and_pixel_counts(pixel_count, band_count, rank, noise_sd):
    rng = np.random.default_rng(0)
    estimate = estimate_count(
        rng.normal(rng.random((pixel_count, rank)) @ rng.random((rank, band_count)), noise_sd)
    )
    assert 2 <= estimate.count <= max(min(band_count, pixel_count // 3), 2)
    assert estimate.evidence["probability"].idxmax() == estimate.count
