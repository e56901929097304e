"""Farthest-point selection of pixels."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesunmix.core.subsampling import select_farthest_points
from bayesunmix.simulation.scenes import mix_held_out_spectra
from bayesunmix.simulation.spectra import simulate_smooth_classes


def test_chunked_selection_retains_a_rare_material():
    classes = simulate_smooth_classes(5)
    rng = np.random.default_rng(0)
    spectra = mix_held_out_spectra(classes, 0, 40_000, absent=["road"]).spectra.astype(np.float32)
    rare_rows = rng.choice(len(spectra), 12, replace=False)
    spectra[rare_rows] = classes["road"][:12] + 0.005 * rng.standard_normal((12, 40))
    candidate_rows = np.concatenate(
        [
            start + select_farthest_points(spectra[start : start + 5000], 200)
            for start in range(0, 40_000, 5000)
        ]
    )
    selected_rows = candidate_rows[select_farthest_points(spectra[candidate_rows], 200)]
    assert np.isin(selected_rows, rare_rows).sum() >= 5  # a uniform sample has 0.06 on average


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(1, 60), st.integers(1, 70), st.integers(0, 80), st.sampled_from([0.0, 1e-20, 1.0, 1e20]))
def test_selection_has_the_requested_number_of_distinct_rows(pixel_count, band_count, count, scale):
    spectra = scale * np.random.default_rng(0).integers(-1, 2, (pixel_count, band_count)).astype(np.float32)
    rows = select_farthest_points(spectra, count)
    assert len(rows) == min(count, pixel_count)
    assert np.all(np.diff(rows) > 0)
