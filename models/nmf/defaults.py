"""NMF's default priors and initial point. They are scaled from the initial estimate, so free of units."""

import numpy as np
from scipy.spatial.distance import pdist

from bayesunmix.core.errors import InputError
from bayesunmix.core.least_squares import solve_fcls
from bayesunmix.core.types import Matrix, Point
from bayesunmix.inputs.unmixing_input import UnmixingInput
from bayesunmix.models.nmf.initial_estimate import (
    MIN_RELATIVE_NOISE_SD,
    InitialEstimate,
    remove_nuisance_components,
)
from bayesunmix.models.nmf.model import NMFPriors, build_edge_matrix, compute_log_volume
from bayesunmix.models.options import NMFOptions

RELATIVE_SPECTRUM_SD = 100.0  # prior SD of the endmembers, relative to the data's root mean square
DEFAULT_VOLUME_PENALTY = 0.1  # the default gamma times the estimated volume, in nats
NEAR_ZERO_STANDARD_ERRORS = 5.0  # an endmember value below this many standard errors counts as near 0
MAX_NEAR_ZERO_PROPORTION = 0.02  # of the endmember values, above which the lower bound is removed


def _choose_lower_bound(
    unmixing_input: UnmixingInput, estimate: InitialEstimate, options: NMFOptions
) -> float:
    """Return the lower bound of the unknown endmembers: 0, or -inf if they reach 0 within the noise.

    A bound at the true value of hundreds of bands would bias the simplex inwards, and make the intervals
    too narrow.
    """
    if options.signed is not None:
        return -np.inf if options.signed else 0.0
    if options.baseline_degree is not None:
        return -np.inf
    standard_error = estimate.noise_sd * len(unmixing_input.class_names) / np.sqrt(len(unmixing_input.pixels))
    unknown_endmembers = estimate.endmember_candidates[0][len(unmixing_input.known_spectra) :]
    near_zero_count = np.count_nonzero(unknown_endmembers < NEAR_ZERO_STANDARD_ERRORS * standard_error)
    return -np.inf if near_zero_count > MAX_NEAR_ZERO_PROPORTION * unknown_endmembers.size else 0.0


def _choose_log_gamma(endmembers: Matrix, pixel_count: int, options: NMFOptions) -> float:
    """Return the log of `options.gamma`, or by default of a weak weight for the volume of `endmembers`."""
    if options.gamma is not None:
        return float(np.log(options.gamma)) if options.gamma > 0 else -np.inf
    endmember_count = len(endmembers)
    edge_matrix = build_edge_matrix(options.volume, endmember_count)
    log_volume = compute_log_volume(endmembers, edge_matrix, options.volume)
    # The fewer the pixels, the more the true simplex exceeds the smallest one that encloses them.
    small_sample_correction = 4 * endmember_count**2 / pixel_count
    log_volume_scale = log_volume + (small_sample_correction - np.log(DEFAULT_VOLUME_PENALTY))
    return -float(log_volume_scale) if np.isfinite(log_volume_scale) else -np.inf


def build_default_priors(
    unmixing_input: UnmixingInput, estimate: InitialEstimate, options: NMFOptions
) -> NMFPriors:
    """Return weakly informative priors for `options`, scaled from `estimate`."""
    endmembers = estimate.endmember_candidates[0]
    endmember_count, band_count = endmembers.shape
    if options.volume == "parallelepiped" and endmember_count > band_count:
        raise InputError(
            f"volume is 'parallelepiped', which is 0 for {endmember_count} endmembers in {band_count} bands; "
            "choose 'simplex' or 'distance'"
        )
    pixel_count = len(unmixing_input.pixels)
    min_noise_variance = (MIN_RELATIVE_NOISE_SD * estimate.data_rms) ** 2
    values_per_variance = pixel_count if options.band_noise else pixel_count * band_count
    noise_scale = 0.1 * float(np.mean(estimate.noise_sd**2)) + values_per_variance / 2 * min_noise_variance
    # The invariant prior would shrink the endmembers along interferents. Interferents are found only with
    # known fractions, which determine the simplex without that prior.
    is_invariant = options.endmember_prior == "invariant" and estimate.interferent_count == 0
    # Known fractions are nearly exact: an SD above the resolution of the spectra makes the chains mix slowly.
    fraction_resolution = 2 / pdist(endmembers / estimate.noise_sd).max(initial=1)
    return NMFPriors(
        endmember_names=unmixing_input.class_names,
        known_endmembers=endmembers[: len(unmixing_input.known_spectra)],
        volume_measure=options.volume,
        log_gamma=_choose_log_gamma(endmembers, pixel_count, options),
        invariance_exponent=band_count if is_invariant else 0,
        ridge=band_count * (10 * MIN_RELATIVE_NOISE_SD * estimate.data_rms) ** 2,
        spectrum_sd=RELATIVE_SPECTRUM_SD * estimate.data_rms,
        lower_bound=_choose_lower_bound(unmixing_input, estimate, options),
        noise_variance_prior=(1.0, noise_scale),
        nuisance_basis=estimate.nuisance_basis,
        measurement_sd=float(np.clip(fraction_resolution, 1e-5, 1e-3)),
        has_band_noise=bool(options.band_noise),
        brightness_variance_prior=(1.0, 0.05**2) if options.brightness else None,
        baseline_variance_prior=(1.0, min_noise_variance),
    )


def compute_nmf_initial_point(
    spectra: Matrix, known_fractions: Matrix, priors: NMFPriors, endmembers: Matrix
) -> Point:
    """Return untransformed initial values of all variables, by least squares given `endmembers`.

    The endmembers and the fractions are moved strictly inside their bounds.
    """
    known_count = len(priors.known_endmembers)
    unknown_endmembers = np.maximum(endmembers[known_count:], priors.lower_bound + 1e-5 * priors.spectrum_sd)
    endmembers = np.vstack([priors.known_endmembers, unknown_endmembers])
    nuisance_basis = priors.nuisance_basis
    corrected_spectra = remove_nuisance_components(spectra, nuisance_basis)
    corrected_endmembers = remove_nuisance_components(endmembers, nuisance_basis)

    relative_weight = 10 if priors.brightness_variance_prior is None else 1e-3
    sum_to_one_weight = np.linalg.norm(corrected_endmembers) * relative_weight
    fractions = solve_fcls(corrected_spectra, corrected_endmembers, sum_to_one_weight)
    fractions = np.where(np.isnan(known_fractions), fractions, known_fractions) + 1e-4
    fractions = fractions / fractions.sum(1, keepdims=True)
    point: Point = {"abundances": fractions}

    weights = fractions
    if priors.brightness_variance_prior is not None:
        mixtures = fractions @ corrected_endmembers
        brightness = np.sum(corrected_spectra * mixtures, axis=1) / (np.sum(mixtures**2, axis=1) + 1e-300)
        brightness = np.clip(brightness, 0.01, 10)
        point["brightness"] = brightness
        point["brightness_variance"] = np.mean(np.log(brightness) ** 2) + priors.brightness_variance_prior[1]
        weights = fractions * brightness[:, None]
    residuals = spectra - weights @ endmembers
    if len(nuisance_basis):
        nuisance_weights = np.linalg.lstsq(nuisance_basis.T, residuals.T)[0].T
        point["baseline"] = nuisance_weights
        point["baseline_variance"] = np.mean(nuisance_weights**2, axis=0) + priors.baseline_variance_prior[1]
        residuals -= nuisance_weights @ nuisance_basis
    band_variances = np.mean(residuals**2, axis=0) + priors.noise_variance_prior[1] / len(spectra)
    point["noise_variance"] = band_variances if priors.has_band_noise else band_variances.mean()
    if known_count < len(endmembers):
        point["unknown_endmembers"] = endmembers[known_count:]
    return point
