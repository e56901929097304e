"""The model-free statistics, on data with a known structure."""

import numpy as np

from bayesunmix.diagnostics.structure import compute_boundary_mass_p_value, count_extra_endmembers, is_noise
from tests.support.verdicts import ENDMEMBERS, simulate_linear_mixtures


def test_constant_mixture_is_noise_only_without_known_spectra():
    spectra = simulate_linear_mixtures(np.tile([0.2, 0.3, 0.5], (200, 1)))
    assert not is_noise(spectra, list(ENDMEMBERS[:3, None]))
    assert is_noise(spectra, [])


def test_rank_and_boundary_mass_of_simulated_samples():
    rng = np.random.default_rng(0)
    spectra = simulate_linear_mixtures(rng.dirichlet(np.ones(4), 300))
    assert [count_extra_endmembers(spectra, class_count) for class_count in (2, 3, 4, 5)] == [2, 1, 0, 0]

    null_p_values = np.array([compute_boundary_mass_p_value(rng.beta(1, 2, 40), 3) for _ in range(2000)])
    assert np.mean(null_p_values < 0.05) <= 0.05
    clustered_fractions = rng.normal(np.repeat([0.05, 0.2, 0.4, 0.6], 6), 0.003)
    assert compute_boundary_mass_p_value(clustered_fractions, 3) < 1e-4
