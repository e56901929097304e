"""A NumPy implementation of NMF's prior and likelihood, as a reference for its sampler."""

from dataclasses import replace

import numpy as np

from bayesunmix.models.nmf.model import NMFPriors, build_baseline_basis

BAND_COUNT = 5
PROPER_PRIORS = NMFPriors(
    endmember_names=["a", "b", "c"],
    known_endmembers=np.empty((0, BAND_COUNT)),
    volume_measure="simplex",
    log_gamma=-2.0,
    invariance_exponent=2,
    ridge=2.0,
    spectrum_sd=1.0,
    lower_bound=0.0,
    noise_variance_prior=(8.0, 0.02),
    nuisance_basis=np.empty((0, BAND_COUNT)),
)
PRIORS_BY_VARIANT = {
    "simplex": PROPER_PRIORS,
    "parallelepiped": replace(
        PROPER_PRIORS,
        volume_measure="parallelepiped",
        has_band_noise=True,
        brightness_variance_prior=(8.0, 0.1),
    ),
    "distance": replace(
        PROPER_PRIORS,
        volume_measure="distance",
        lower_bound=-np.inf,
        known_endmembers=np.eye(1, BAND_COUNT),
        baseline_variance_prior=(8.0, 0.1),
        nuisance_basis=build_baseline_basis(BAND_COUNT, 1),
    ),
}


def compute_volume(endmembers, volume_measure):
    """Return the volume measure of `endmembers` (endmember, band), as defined by Arngren et al."""
    if volume_measure == "distance":
        return np.sum((endmembers - endmembers.mean(0)) ** 2)
    edges = endmembers if volume_measure == "parallelepiped" else endmembers[:-1] - endmembers[-1]
    return np.linalg.det(edges @ edges.T)


def _draw_unknown_endmembers(rng, priors):
    """Draw from the prior by rejection sampling, with its normal factor as the proposal."""
    while True:
        proposal = rng.normal(0, priors.spectrum_sd, (3 - len(priors.known_endmembers), BAND_COUNT))
        if priors.lower_bound == 0:
            proposal = abs(proposal)
        endmembers = np.vstack([priors.known_endmembers, proposal])
        determinant = np.linalg.det(endmembers @ endmembers.T / priors.ridge + np.eye(3))
        volume_penalty = np.exp(priors.log_gamma) * compute_volume(endmembers, priors.volume_measure)
        if rng.random() < determinant ** (-priors.invariance_exponent / 2) * np.exp(-volume_penalty):
            return proposal


def _draw_inverse_gamma(rng, prior, size=None):
    shape, scale = prior
    return scale / rng.gamma(shape, size=size)


def simulate_from_prior(rng, priors, pixel_count, measured_count=0):
    """Return spectra, known fractions, and the prior draw that generated them.

    The first `measured_count` pixels have known fractions, of which the first pixel has only one.
    """
    truth = {"unknown_endmembers": _draw_unknown_endmembers(rng, priors)}
    truth["abundances"] = rng.dirichlet(np.ones(3), pixel_count)
    noise_size = BAND_COUNT if priors.has_band_noise else None
    truth["noise_variance"] = _draw_inverse_gamma(rng, priors.noise_variance_prior, noise_size)
    mixtures = truth["abundances"] @ np.vstack([priors.known_endmembers, truth["unknown_endmembers"]])
    if priors.brightness_variance_prior:
        truth["brightness_variance"] = _draw_inverse_gamma(rng, priors.brightness_variance_prior)
        truth["brightness"] = rng.lognormal(0, truth["brightness_variance"] ** 0.5, pixel_count)
        mixtures *= truth["brightness"][:, None]
    term_count = len(priors.nuisance_basis)
    if term_count > 0:
        truth["baseline_variance"] = _draw_inverse_gamma(rng, priors.baseline_variance_prior, term_count)
        truth["baseline"] = rng.normal(0, truth["baseline_variance"] ** 0.5, (pixel_count, term_count))
        mixtures += truth["baseline"] @ priors.nuisance_basis
    known_fractions = np.full((pixel_count, 3), np.nan)
    known_fractions[:measured_count] = rng.normal(truth["abundances"][:measured_count], priors.measurement_sd)
    known_fractions[0, 1:] = np.nan
    return rng.normal(mixtures, truth["noise_variance"] ** 0.5), known_fractions, truth
