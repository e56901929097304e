"""Synthetic spectra, classes of spectra, and additive noise."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from bayesunmix.core.types import FloatArray, Matrix

CLASS_NAMES = "soil", "grass", "roof", "water", "road", "clay", "sand", "snow"
COSINE_TERM_COUNT = 12
PEAK_COUNT = 6


def simulate_smooth_spectra(rng: np.random.Generator, spectrum_count: int, band_count: int) -> Matrix:
    """Return zero-mean random cosine series (spectrum, band), with an SD of about 1."""
    frequencies = np.arange(1, COSINE_TERM_COUNT + 1)
    cosines = np.cos(np.pi * frequencies[:, None] * np.linspace(0, 1, band_count))
    coefficients = rng.standard_normal((spectrum_count, COSINE_TERM_COUNT)) / frequencies**0.7
    return coefficients @ cosines / 1.5


def simulate_smooth_classes(
    class_count: int = 3, band_count: int = 40, variation: float = 0.08, member_count: int = 200
) -> dict[str, Matrix]:
    """Return up to 8 classes (member, band), whose log spectra have an SD of about `variation`.

    The random seed is `class_count`.
    """
    rng = np.random.default_rng(class_count)
    means = 0.3 * np.exp(0.6 * simulate_smooth_spectra(rng, class_count, band_count))
    return {
        name: mean * np.exp(variation * simulate_smooth_spectra(rng, member_count, band_count))
        for name, mean in zip(CLASS_NAMES, means, strict=False)
    }


def simulate_peaked_spectra(
    rng: np.random.Generator, spectrum_count: int, band_count: int, level: float = 0.1, width: float = 0.08
) -> Matrix:
    """Return sums (spectrum, band) of `PEAK_COUNT` Gaussian peaks on a constant baseline of `level`.

    `width` is the SD of a peak, as a proportion of the spectral range.
    """
    centres, heights = rng.random((2, spectrum_count, PEAK_COUNT, 1))
    peaks = heights * np.exp(-0.5 * ((np.linspace(0, 1, band_count) - centres) / width) ** 2)
    return level + 0.4 * peaks.sum(1)


def add_noise(rng: np.random.Generator, signal: ArrayLike, snr_db: float) -> FloatArray:
    """Return `signal` plus white Gaussian noise, at a signal-to-noise ratio of `snr_db` decibels."""
    signal = np.asarray(signal)
    noise_sd = np.sqrt(np.mean(np.square(signal))) * 10 ** (-snr_db / 20)
    return np.asarray(rng.normal(signal, noise_sd))


def compute_class_means(classes: Mapping[str, Matrix]) -> Matrix:
    """Return the mean spectra (class, band) of `classes`."""
    return np.array([members.mean(0) for members in classes.values()])


def simulate_uniform_mixtures(
    pixel_count: int,
    band_count: int,
    endmember_count: int,
    snr_db: float = 30,
    seed: int = 0,
    **peak_options: float,
) -> tuple[Matrix, Matrix, Matrix]:
    """Mix peaked spectra with fractions that are uniform on the simplex, so that no pixel is pure.

    `peak_options` are passed to `simulate_peaked_spectra`. Returns the spectra (pixel, band), the
    endmembers (endmember, band) and the fractions (pixel, endmember).
    """
    rng = np.random.default_rng(seed)
    endmembers = simulate_peaked_spectra(rng, endmember_count, band_count, **peak_options)
    fractions = rng.dirichlet(np.ones(endmember_count), pixel_count)
    return add_noise(rng, fractions @ endmembers, snr_db), endmembers, fractions
