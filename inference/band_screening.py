"""Detect bands that no combination of the library's spectra can fit, such as water vapour bands."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from bayesunmix.core.types import FloatArray
from bayesunmix.inputs.pixels import Pixels
from bayesunmix.inputs.unmixing_input import UnmixingInput
from bayesunmix.models.fca.class_moments import compute_class_moments, compute_library_subspace
from bayesunmix.models.fca.config import CONFIG
from bayesunmix.models.fca.model import MIN_NOISE_SD

SCREENED_PIXEL_COUNT = 256
MIN_COMPONENT_COUNT = 6  # fewer cannot represent the variation within the classes
REWEIGHTING_COUNT = 6
MAD_TO_SD = 1.4826
MAX_LISTED_RANGE_COUNT = 12


def _compute_robust_sd(residuals: FloatArray) -> FloatArray:
    return np.asarray(MAD_TO_SD * np.median(np.abs(residuals), axis=0))


def _fit_library(
    spectra: FloatArray, library: list[FloatArray], component_count: int
) -> tuple[FloatArray, FloatArray]:
    """Return the scores and the residuals of a ridge fit that reweights each band by its residuals."""
    subspace = compute_library_subspace(library)
    subspace = replace(subspace, basis=subspace.basis[:, :component_count])
    classes = compute_class_moments(library, subspace)
    second_moment = classes.mean.T @ classes.mean + np.sum(
        classes.scatter + classes.smooth_covariance, axis=0
    )
    prior_precision = np.linalg.pinv(second_moment / len(library), hermitian=True)
    values = spectra / subspace.scale
    variances = np.ones(len(subspace.basis))
    for _ in range(REWEIGHTING_COUNT):
        weighted_basis = subspace.basis / variances[:, None]
        precision = subspace.basis.T @ weighted_basis + prior_precision
        scores = np.linalg.solve(precision, (values @ weighted_basis).T).T
        residuals = values - scores @ subspace.basis.T
        sds = _compute_robust_sd(residuals)
        variances = np.maximum(sds, np.median(sds)) ** 2 + MIN_NOISE_SD**2
    return scores, subspace.scale * residuals


def find_unusable_bands(spectra: FloatArray, library: list[FloatArray]) -> NDArray[np.bool_]:
    """Return a mask (band,) of the bands whose residual is large, and far larger than the median band's.

    A residual that is predictable from the rest of the spectrum has a higher threshold than noise, since
    the discrepancy covariance absorbs it. The fit leaves half of the degrees of freedom to the residual,
    so with few bands none is unusable.
    """
    component_count = spectra.shape[1] // 2
    if component_count < max(len(library) + 1, MIN_COMPONENT_COUNT):
        return np.zeros(spectra.shape[1], bool)
    scores, residuals = _fit_library(spectra, library, component_count)
    sds = _compute_robust_sd(residuals)
    predictors = scores[:, :MIN_COMPONENT_COUNT]
    noise_sds = _compute_robust_sd(residuals - predictors @ np.linalg.lstsq(predictors, residuals)[0])
    signal_rms = np.sqrt(np.mean(np.median(np.abs(spectra), axis=0)[sds <= np.median(sds)] ** 2))
    is_large = (sds > CONFIG.unusable_band_min_sd * signal_rms) | (
        noise_sds > CONFIG.unusable_band_min_noise_sd * signal_rms
    )
    return np.asarray(is_large & (sds > CONFIG.unusable_band_ratio * np.median(sds)))


def _format_band_ranges(pixels: Pixels, mask: NDArray[np.bool_]) -> str:
    """Return the runs of `mask`, which is over the bands in use, by wavelength or else by index."""
    indices = np.flatnonzero(pixels.band_mask.values)
    labels, template = indices, "the bands {}, counted from 0"
    for axis, unit in ("wavelength", "nm"), ("wavenumber", "cm-1"):
        if axis in pixels.band_coords:
            labels, template = pixels.band_coords[axis].values, f"{{}} {unit}"
    runs = np.split(labels[mask], np.flatnonzero(np.diff(indices[mask]) > 1) + 1)
    ranges = [f"{run[0]:.0f}" if len(run) == 1 else f"{run[0]:.0f}-{run[-1]:.0f}" for run in runs]
    text = template.format(", ".join(ranges[:MAX_LISTED_RANGE_COUNT]))
    unlisted_count = len(ranges) - MAX_LISTED_RANGE_COUNT
    return f"{text}, and {unlisted_count} more ranges" if unlisted_count > 0 else text


def drop_unusable_bands(unmixing_input: UnmixingInput) -> UnmixingInput:
    """Return `unmixing_input` without its unusable bands, and with a note that names them.

    If some materials are unknown, a residual may be their signal, and all bands are kept.
    """
    if len(unmixing_input.known_spectra) < len(unmixing_input.class_names):
        return unmixing_input
    pixels = unmixing_input.pixels
    mask = find_unusable_bands(
        pixels.spectra[pixels.sample_rows(SCREENED_PIXEL_COUNT)].astype(float), unmixing_input.known_spectra
    )
    if not mask.any():
        return unmixing_input
    note = (
        f"{mask.sum()} of {len(mask)} bands were left out as unusable, since their residual is over "
        f"{CONFIG.unusable_band_ratio:g} times the median band's: {_format_band_ranges(pixels, mask)}."
    )
    return replace(
        unmixing_input,
        pixels=pixels.drop_bands(mask),
        known_spectra=[spectra[:, ~mask] for spectra in unmixing_input.known_spectra],
        notes=[*unmixing_input.notes, note],
    )
