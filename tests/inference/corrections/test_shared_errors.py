"""The correlation between the joint draws of spectrally similar pixels."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import bayesunmix as bu
from bayesunmix.inference.corrections.shared_errors import correlate_similar_pixels
from bayesunmix.inference.fca.parameters import FCAParameters
from tests.support import fca_reference
from tests.support.options import SEEDED_OPTIONS


@given(st.integers(0, 2**32 - 1), st.integers(0, 30), st.integers(1, 40), st.integers(2, 6))
def test_correlation_only_permutes_draws_within_each_pixel(seed, sample_count, pixel_count, class_count):
    rng = np.random.default_rng(seed)
    values = fca_reference.draw_global_values(rng, class_count, 5, 0.2)
    _, scores = fca_reference.simulate_pixels(rng, values, pixel_count)
    fractions, _ = fca_reference.simulate_pixels(rng, values, sample_count * pixel_count)
    original_draws = fractions.reshape(sample_count, pixel_count, class_count)
    original_draws[:, 0] = np.eye(class_count)[0]  # a pixel with zero variance
    draws = original_draws.astype(np.float32)
    correlate_similar_pixels(
        rng,
        draws,
        scores,
        FCAParameters.from_values(values).compute_similarity_embedding(),
        tempering_exponent=1.0,
        base_correlation=0.3,
        group_indices=np.zeros(sample_count, int),
    )
    direction = rng.random(class_count)
    expected = np.sort(original_draws @ direction, axis=0)
    np.testing.assert_allclose(np.sort(draws @ direction, axis=0), expected, atol=1e-6)


def test_total_of_homogeneous_region_has_nearly_single_pixel_uncertainty(mixtures):
    mixed_spectrum = mixtures.spectra[mixtures.fractions.min(1).argmax()]
    homogeneous_spectra = np.random.default_rng(0).normal(mixed_spectrum, 0.002, (100, 40))
    spectra = np.r_[homogeneous_spectra, mixtures.spectra[:400]]
    result = bu.unmix(spectra, mixtures.library, draws=100, **SEEDED_OPTIONS)
    totals = bu.totals(result, np.repeat([1, 2], [100, 400]))
    pixel_widths = (result["maps"]["abundance_upper"] - result["maps"]["abundance_lower"]).values
    homogeneous_widths, heterogeneous_widths = (totals["upper"] - totals["lower"]).values
    homogeneous_ratios = homogeneous_widths / pixel_widths[:100].sum(0)
    heterogeneous_ratios = heterogeneous_widths / pixel_widths[100:].sum(0)
    assert homogeneous_ratios.min() > 0.6  # independent pixels would give 0.1
    assert 2 / np.sqrt(400) < heterogeneous_ratios.mean() < 0.5
