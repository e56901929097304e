"""Detection of missing values and of fill values that a file does not declare. Together they are gaps."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from bayesunmix.core.strips import PIXELS_PER_CHUNK
from bayesunmix.core.types import BoolArray
from bayesunmix.inputs.bands import MIN_BAND_COUNT

DEFAULT_FILL_VALUE = -9999
# Relative to a typical magnitude. Larger values are not measurements, and exceed float32's usable range.
FILL_MAGNITUDE_RATIO = 1e5
FILL_GAP_RATIO = 1e3  # relative to the next smaller magnitude
THRESHOLD_SAMPLE_SIZE = 1000  # pixels


def is_fill(spectra: NDArray[np.floating]) -> BoolArray:
    """Return a mask of the `spectra` (pixel, band) that have no value, or the same value in every band.

    With at most 4 bands, a constant spectrum of plausible magnitude is kept, as it may be a grey surface.
    """
    band_count = spectra.shape[1]
    first_band = spectra[:, 0]
    middle_band = spectra[:, band_count // 2]
    mask = ~((first_band < middle_band) | (first_band > middle_band))  # two bands exclude most pixels
    candidates = spectra if mask.all() else spectra[mask]
    minimum = np.fmin.reduce(candidates, axis=1)
    maximum = np.fmax.reduce(candidates, axis=1)
    is_implausible = (band_count > 4) | (maximum <= 0) | (maximum >= 9999)
    mask[mask] = ~(maximum > minimum) & (is_implausible | ~np.isfinite(maximum))
    return np.asarray(mask)


def estimate_fill_threshold(spectra: NDArray[np.floating]) -> np.float64:
    """Return the magnitude from which a value of `spectra` (pixel, band) is undeclared fill.

    Fill is separated from the data by a gap in the sorted magnitudes. A tall peak is not, as its
    neighbouring bands have intermediate values.
    """
    stride = math.ceil(len(spectra) / THRESHOLD_SAMPLE_SIZE)
    sample = np.abs(spectra[::stride])
    magnitudes = np.sort(sample[(sample > 0) & (sample < np.inf)]).astype(float)
    if len(magnitudes) == 0:
        return np.float64(np.inf)
    top_quartile = magnitudes[3 * (len(magnitudes) - 1) // 4 :]
    smaller = top_quartile[:-1]
    larger = top_quartile[1:]
    gap_indices = np.flatnonzero((larger / FILL_GAP_RATIO > smaller) & (larger >= -DEFAULT_FILL_VALUE))
    max_valid_magnitude = top_quartile[gap_indices[0]] if len(gap_indices) else top_quartile[-1]
    return np.float64(max(FILL_MAGNITUDE_RATIO * top_quartile[0], FILL_GAP_RATIO * max_valid_magnitude))


def iterate_gap_masks(spectra: NDArray[np.floating], fill_threshold: float) -> Iterator[BoolArray]:
    """Yield masks (pixel, band) of the gaps in `spectra`, for `PIXELS_PER_CHUNK` pixels at a time."""
    for start in range(0, len(spectra), PIXELS_PER_CHUNK):
        chunk = spectra[start : start + PIXELS_PER_CHUNK]
        yield ~(np.abs(chunk) < np.float64(fill_threshold)) | (chunk == DEFAULT_FILL_VALUE)


def may_have_gaps(spectra: NDArray[np.floating], fill_threshold: float) -> bool:
    """Return False if the range of `spectra` shows that `iterate_gap_masks` would find none."""
    minimum = float(spectra.min(initial=0))
    maximum = float(spectra.max(initial=0))
    return not (minimum > max(DEFAULT_FILL_VALUE, -fill_threshold) and maximum < fill_threshold)


def find_incomplete_pixels_and_bands(
    spectra: NDArray[np.floating], is_table: bool
) -> tuple[BoolArray, BoolArray]:
    """Return masks of the pixels and of the bands whose removal leaves `spectra` without gaps.

    A gap removes its pixel, unless removing its band loses less data.
    """
    pixel_count, band_count = spectra.shape
    fill_threshold = estimate_fill_threshold(spectra)
    gap_proportions = np.zeros(band_count)
    if may_have_gaps(spectra, fill_threshold):
        gap_counts = np.sum([gaps.sum(0) for gaps in iterate_gap_masks(spectra, fill_threshold)], axis=0)
        gap_proportions = gap_counts / pixel_count
    has_gaps = gap_proportions > 0
    # In a table with fewer samples than bands, a sample is more valuable than a band.
    keeps_all_samples = is_table and band_count > pixel_count and has_gaps.mean() < 0.1
    if keeps_all_samples or not has_gaps.any():
        return np.zeros(pixel_count, bool), has_gaps
    incomplete_bands = gap_proportions > max(0.1, 1 / band_count)
    if incomplete_bands.mean() > 0.5:
        incomplete_bands = gap_proportions == 1
    incomplete_pixels = np.concatenate(
        [gaps[:, ~incomplete_bands].any(1) for gaps in iterate_gap_masks(spectra, fill_threshold)]
    )
    return incomplete_pixels, incomplete_bands


def find_constant_bands(spectra: NDArray[np.floating]) -> BoolArray:
    """Return a mask of the bands that hold a constant fill value.

    A few pixels may be equal by coincidence. For them, the value must also be at most 0 and be shared by
    at least three constant bands.
    """
    first_spectrum = spectra[0]
    is_constant = first_spectrum == spectra[-1]
    is_constant[is_constant] = (spectra[:, is_constant] == first_spectrum[is_constant]).all(0)
    if len(spectra) >= 8 and (~is_constant).sum() >= MIN_BAND_COUNT:
        return np.asarray(is_constant)
    values, band_counts = np.unique(first_spectrum[is_constant], return_counts=True)
    is_repeated = np.isin(first_spectrum, values[band_counts > 2])
    return np.asarray(is_constant & (first_spectrum <= 0) & is_repeated)
