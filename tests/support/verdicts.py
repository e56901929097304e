"""Linear mixtures and assertions for the tests of the model checks and the verdict."""

import numpy as np

from bayesunmix.simulation.spectra import compute_class_means, simulate_smooth_classes

ENDMEMBERS = compute_class_means(simulate_smooth_classes(4))


def simulate_linear_mixtures(fractions, noise_sd=0.003):
    """Mix the first rows of `ENDMEMBERS`, without class variability, and add white noise."""
    spectra = fractions @ ENDMEMBERS[: fractions.shape[1]]
    return spectra + noise_sd * np.random.default_rng(0).standard_normal(spectra.shape)


def assert_has_warning(result, phrase):
    assert result.attrs["verdict"] != "ok"
    assert phrase in result.attrs["verdict_reasons"]
