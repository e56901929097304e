"""Spectral resampling between the bands of two instruments."""

from collections import defaultdict

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bayesunmix.core.types import BoolArray, FloatArray, IndexArray, Matrix, Vector

MAX_MULTISPECTRAL_BANDS = 16
MISSING_INDEX = -1  # of a band that has no counterpart
MIN_SPACING_RATIO = 0.75  # of source to target; a source with a finer spacing is averaged, and not sampled
MAX_GAP_STEPS = 3.0  # the widest interval that is interpolated, relative to the local band spacing
MIN_GAP_NM = 12.0  # a narrower interval is the band spacing of an imaging spectrometer, and never a gap
MAX_RELATIVE_GAP = 0.08  # of the wavelength; a spectrum is not interpolated across a wider interval
MIN_RESPONSE_COVERAGE = 0.9  # the proportion of a target band's response that the source must cover
WAVENUMBER_OFFSET = 20_000.0  # makes Raman shifts positive, so that they can be resampled like wavelengths


def _is_multispectral(centres: Vector) -> bool:
    return bool(
        len(centres) <= MAX_MULTISPECTRAL_BANDS and np.ptp(centres) > MAX_RELATIVE_GAP * centres.max()
    )


def _compute_centre_tolerance(source: Vector, wavelengths: FloatArray) -> FloatArray:
    """Return how far two values for the centre of one `source` band may differ at `wavelengths`, in nm."""
    if _is_multispectral(source):
        return 0.015 * wavelengths
    return np.full_like(wavelengths, min(0.1 * np.median(np.abs(np.diff(source))), 1.0))


def _compute_median_spacing(centres: Vector) -> float:
    return float(np.median(np.diff(np.sort(centres))))


def _pair_centres(source: Vector, target: Vector) -> IndexArray | None:
    """Return the index of a distinct `source` band for each `target` band, or None if one has none."""
    source_order = np.argsort(source, kind="stable")
    sorted_source = source[source_order]
    tolerance = _compute_centre_tolerance(sorted_source, target)
    candidates = []
    if len(source) == len(target):
        if not _is_multispectral(source):  # rounding may reorder the bands of overlapping detectors
            candidates.append(np.arange(len(target)))
        candidates.append(source_order[np.argsort(np.argsort(target, kind="stable"))])
    if _is_multispectral(source) or (
        _compute_median_spacing(source) >= MIN_SPACING_RATIO * _compute_median_spacing(target)
    ):
        midpoints = (sorted_source[1:] + sorted_source[:-1]) / 2
        candidates.append(source_order[np.searchsorted(midpoints, target)])
    for indices in candidates:
        if np.all(np.abs(source[indices] - target) <= tolerance) and len(np.unique(indices)) == len(indices):
            return indices
    return None


def find_same_bands(source: Vector, target: Vector, is_used: BoolArray) -> IndexArray | None:
    """Find the `target` bands among the `source` bands, within the precision of published centres.

    Parameters
    ----------
    source, target : ndarray
        Band centres in nm, in any order. NaN marks a band without a centre.
    is_used : ndarray of bool, shape (target band,)
        The bands of `target` that are required.

    Returns
    -------
    ndarray of int, shape (target band,), or None
        The index into `source`, which may be `MISSING_INDEX` for a band that is not required. None if
        `source` lacks a required band, or has a finer spacing.
    """
    source_indices = np.flatnonzero(np.isfinite(source))
    has_centre = np.isfinite(target)
    for selection in has_centre, has_centre & is_used:
        if min(len(source_indices), selection.sum()) < 2:
            continue
        pairs = _pair_centres(source[source_indices], target[selection])
        if pairs is not None:
            indices = np.full(len(target), MISSING_INDEX)
            indices[selection] = source_indices[pairs]
            return indices
    return None


def estimate_band_widths(centres: Vector) -> Vector | None:
    """Return the local band spacing as the FWHM of a spectrometer, or None for a multispectral sensor."""
    sorted_centres = np.unique(centres[np.isfinite(centres)])
    if len(sorted_centres) <= MAX_MULTISPECTRAL_BANDS:
        return None
    steps = np.pad(np.diff(sorted_centres), 2, mode="reflect")
    return np.asarray(np.interp(centres, sorted_centres, np.median(sliding_window_view(steps, 4), axis=1)))


def _is_covered(source: Vector, wavelengths: FloatArray) -> BoolArray:
    """Return a mask of the `wavelengths` at a band of the sorted `source`, or between two without a gap."""
    steps = np.diff(source)
    neighbouring_steps = sliding_window_view(np.pad(steps, 3, mode="reflect"), 7)
    intervals = (np.searchsorted(source, wavelengths) - 1).clip(0, len(steps) - 1)
    # The rank is above the median, because overlapping detectors halve some steps.
    local_step = np.sort(neighbouring_steps, axis=1)[intervals, 4]
    max_step = np.minimum(np.maximum(MAX_GAP_STEPS * local_step, MIN_GAP_NM), MAX_RELATIVE_GAP * wavelengths)
    is_between = (wavelengths >= source[0]) & (wavelengths <= source[-1]) & (steps[intervals] <= max_step)
    distance = np.minimum(
        np.abs(wavelengths - source[intervals]), np.abs(wavelengths - source[intervals + 1])
    )
    return np.asarray(is_between | (distance <= _compute_centre_tolerance(source, wavelengths)))


def _resample_finite_spectra(spectra: Matrix, source: Vector, target: Vector, fwhm: Vector | None) -> Matrix:
    """Resample `spectra` that have no missing value. Bands with equal centres are averaged first."""
    centres, centre_indices = np.unique(source, return_inverse=True)
    if len(centres) < 2:
        return np.full((len(spectra), len(target)), np.nan)
    averaged = np.zeros((len(centres), len(spectra)))
    np.add.at(averaged, centre_indices, spectra.T)
    averaged /= np.bincount(centre_indices)[:, None]

    widths = np.zeros(len(target))  # of the smoothing kernel; 0 is linear interpolation
    if _is_multispectral(centres):  # its bands are already averages over wavelength
        nearest = centres[np.abs(target[:, None] - centres).argmin(1)]
        is_same_band = np.abs(target - nearest) <= _compute_centre_tolerance(centres, target)
        target = np.where(is_same_band, nearest, target)
    elif fwhm is not None:
        source_spacing = np.interp(target, centres, np.gradient(centres))
        widths = np.sqrt(np.maximum(fwhm**2 - source_spacing**2, 0))

    offsets = np.linspace(-1.25, 1.25, 41)  # in units of the FWHM
    gaussian = 0.5 ** (4 * offsets**2)
    nodes = target[:, None] + widths[:, None] * offsets
    response = gaussian * _is_covered(centres, nodes)
    is_uncovered = ~_is_covered(centres, target) | (response.sum(1) < MIN_RESPONSE_COVERAGE * gaussian.sum())
    response[is_uncovered] = np.nan
    response /= response.sum(1, keepdims=True)
    return np.array([np.sum(np.interp(nodes, centres, values) * response, axis=1) for values in averaged.T])


def resample_spectra(spectra: Matrix, source: Vector, target: Vector, fwhm: Vector | None) -> Matrix:
    """Resample `spectra` (spectrum, band) from the `source` to the `target` wavelengths, in nm.

    Where the source has the finer resolution, it is averaged under a Gaussian response whose width is `fwhm`
    minus, in quadrature, the source's band spacing. Without `fwhm`, the spectra are interpolated linearly.
    A target band that a spectrum does not cover is NaN.
    """
    finite_masks = np.isfinite(spectra) & np.isfinite(source)
    rows_by_mask = defaultdict(list)
    for row, band_mask in enumerate(finite_masks):
        rows_by_mask[band_mask.tobytes()].append(row)
    resampled = np.empty((len(spectra), len(target)))
    for rows in rows_by_mask.values():
        band_mask = finite_masks[rows[0]]
        resampled[rows] = _resample_finite_spectra(
            spectra[rows][:, band_mask], source[band_mask], target, fwhm
        )
    return resampled
