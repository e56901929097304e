"""Estimate the number of endmembers from the eigenvalues of the spectra.

K endmembers span K principal components. The following components are within-class variation, whose
eigenvalues start small and decay gradually, and then noise. Each K gets the density of the eigenvalues under
that split. An *amplitude* is a component's SD relative to the spectra's RMS norm.
"""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy import special, stats
from scipy.stats.distributions import rv_frozen

from bayesunmix.core.progress import StartStage
from bayesunmix.core.subsampling import compute_brightness_normalization_weights
from bayesunmix.core.types import Matrix, Vector
from bayesunmix.inputs.pixels import Pixels
from bayesunmix.inputs.unmixing_input import MAX_CLASS_COUNT, MIN_PIXELS_PER_UNKNOWN_CLASS

SAMPLE_VALUE_COUNT = 2**21  # pixels times bands
MIN_SAMPLE_PIXEL_COUNT = 2000
TRACY_WIDOM_THRESHOLD = 2.5  # white noise exceeds it with probability 1/200
MIN_AMPLITUDE = 1e-4  # anything smaller is rounding error
# Priors on the log amplitude. Without within-class variation, smaller differences count as endmembers.
ENDMEMBER_PRIOR = stats.norm(np.log(0.08), 1.0)
FIXED_ENDMEMBER_PRIOR = stats.norm(np.log(0.02), 1.4)
LEADING_VARIATION_PRIOR = stats.norm(np.log(0.015), 0.7)
EIGENVALUE_DECAY = 1.5  # after component j, the log amplitude of variation drops by about this over j
MIN_NOISE_COMPONENT_COUNT = 3  # equal eigenvalues needed to conclude that only noise remains
ADDITIONAL_ENDMEMBER_ODDS = 0.8  # prior odds of K + 1 against K
REPORTED_NEIGHBOUR_COUNT = 2  # counts reported on each side of the most probable one


@dataclass(frozen=True)
class EndmemberCountEstimate:
    count: int
    evidence: xr.Dataset  # by `n_endmembers`; the result's group `count`
    note: str


@dataclass(frozen=True)
class _SignalComponents:
    """The principal components whose eigenvalues exceed those of white noise."""

    variances: Vector  # descending, with the noise's contribution removed
    vectors: Matrix  # (component, band)
    noise_variance: float
    min_detectable_variance: float


def _find_signal_components(spectra: Matrix, is_centred: bool) -> _SignalComponents:
    """Test each eigenvalue against white noise at the level of the smaller ones (Johnstone 2001)."""
    sample_count, band_count = spectra.shape
    if is_centred:
        spectra = spectra - spectra.mean(0)
        sample_count -= 1
    uses_gram_matrix = sample_count < band_count
    eigenvalues, vectors = np.linalg.eigh(spectra @ spectra.T if uses_gram_matrix else spectra.T @ spectra)
    eigenvalues = np.maximum(eigenvalues[::-1][:sample_count] / sample_count, 1e-30)
    vectors = vectors[:, ::-1].T

    # Entry i of these arrays assumes that components i and above are noise.
    sample_dof = sample_count - np.arange(len(eigenvalues))
    band_dof = band_count - np.arange(len(eigenvalues))
    noise_variances = np.cumsum(eigenvalues[::-1])[::-1] / band_dof * sample_count / sample_dof
    root_sums = np.sqrt(sample_dof) + np.sqrt(band_dof)
    margins = TRACY_WIDOM_THRESHOLD * root_sums * np.cbrt(sample_dof**-0.5 + band_dof**-0.5)
    thresholds = noise_variances * (root_sums**2 + margins) / sample_count
    rank = int(np.argmax(eigenvalues <= np.maximum(thresholds, MIN_AMPLITUDE**2)))

    # Invert the spiked covariance model, for the signal eigenvalues and for the threshold.
    noise_variance = float(noise_variances[rank])
    aspect_ratio = band_dof[rank] / sample_count
    excess = np.r_[eigenvalues[:rank], thresholds[rank]] - noise_variance * (1 + aspect_ratio)
    spikes = (excess + np.sqrt(np.maximum(excess**2 - 4 * aspect_ratio * noise_variance**2, 0))) / 2
    vectors = vectors[:rank] @ spectra if uses_gram_matrix else vectors[:rank]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    min_variance = max(spikes[-1], MIN_AMPLITUDE**2)
    return _SignalComponents(np.maximum(spikes[:-1], min_variance), vectors, noise_variance, min_variance)


def _find_centred_only_variance(spectra: Matrix, uncentred_rank: int) -> list[float]:
    """Return the variance of a component that only the centred analysis detects, or an empty list.

    If the fractions sum to one, the mean lies outside the span of the centred components by more than
    their estimation error.
    """
    centred = _find_signal_components(spectra, is_centred=True)
    if len(centred.variances) != uncentred_rank:
        return []
    mean = spectra.mean(0)
    projections = centred.vectors @ mean
    vector_errors = (centred.variances + centred.noise_variance) / centred.variances**2
    null_squared_distance = (
        len(mean) / len(spectra) * centred.noise_variance * (1 + projections**2 @ vector_errors)
    )
    squared_distance = mean @ mean - projections @ projections
    if squared_distance > 2 * null_squared_distance + MIN_AMPLITUDE**2:
        return list(centred.variances[-1:])
    return []


def _compute_log_amplitudes(spectra: Matrix) -> tuple[Vector, float]:
    """Return the log amplitudes of the components after the first, and the smallest detectable one."""
    norms = np.linalg.norm(spectra, axis=1)
    spectra = spectra / np.sqrt(np.mean(norms**2))
    components = _find_signal_components(spectra, is_centred=False)
    weights = compute_brightness_normalization_weights(norms)
    scores = spectra @ components.vectors.T
    scores *= np.sqrt(components.variances / np.mean(scores**2, axis=0))  # removes the noise's contribution
    scores *= weights[:, None] * np.sqrt(np.mean(norms**2) / np.mean((weights * norms) ** 2))
    weighted_variances = np.linalg.eigvalsh(scores.T @ scores / len(scores))[:-1]
    centred_only_variance = _find_centred_only_variance(spectra, len(components.variances))
    variances = np.sort(np.r_[weighted_variances, centred_only_variance])[::-1]
    min_variance = components.min_detectable_variance
    return np.log(np.maximum(variances, min_variance)) / 2, np.log(min_variance) / 2


def _compute_endmember_log_density(
    prior: rv_frozen, log_amplitudes: Vector, detection_limit: float, endmember_count: int
) -> float:
    """Return the log density of the ordered `log_amplitudes`, with the rest censored at `detection_limit`."""
    censored_count = endmember_count - 1 - len(log_amplitudes)
    log_permutation_count = special.gammaln(endmember_count) - special.gammaln(censored_count + 1)
    log_density = prior.logpdf(log_amplitudes).sum() + censored_count * prior.logcdf(detection_limit)
    return float(log_density + log_permutation_count)


def _compute_decay_log_density(
    log_amplitudes: Vector, detection_limit: float, band_count: int, endmember_count: int
) -> float:
    """Return the log density of the decrements between successive `log_amplitudes` of variation."""
    ranks = endmember_count + 1 + np.arange(len(log_amplitudes))
    decrements = -np.diff(np.r_[log_amplitudes, detection_limit]) + 1e-9
    # The second term accounts for the faster decay of the last eigenvalues when bands are few.
    expected = EIGENVALUE_DECAY / ranks + EIGENVALUE_DECAY / 2 / np.maximum(band_count - ranks, 1)
    # Eigenvalue repulsion makes the decrements regular, but one in ten may be abrupt.
    mixture = (0.9, stats.gamma, (2, 0, expected / 2)), (0.1, stats.expon, (0, 3 * expected))
    log_terms = []
    for weight, distribution, parameters in mixture:
        log_densities = distribution.logpdf(decrements, *parameters)
        log_densities[-1] = distribution.logsf(decrements, *parameters)[-1]  # the last is right-censored
        log_terms.append(np.log(weight) + log_densities)
    return float(np.logaddexp(*log_terms).sum())


def _compute_log_evidence(
    log_amplitudes: Vector, detection_limit: float, band_count: int, endmember_count: int
) -> float:
    """Return the log density of `log_amplitudes`, if the first `endmember_count - 1` are endmembers."""
    leading = log_amplitudes[: endmember_count - 1]
    trailing = log_amplitudes[endmember_count - 1 :]
    log_density = _compute_endmember_log_density(ENDMEMBER_PRIOR, leading, detection_limit, endmember_count)
    if len(trailing):
        decay = _compute_decay_log_density(trailing, detection_limit, band_count, endmember_count)
        return float(log_density + LEADING_VARIATION_PRIOR.logpdf(trailing[0]) + decay)
    # No variation is detected: it is either below the limit, or absent.
    without_variation = -np.inf
    if band_count - 1 - len(log_amplitudes) >= MIN_NOISE_COMPONENT_COUNT:
        without_variation = _compute_endmember_log_density(
            FIXED_ENDMEMBER_PRIOR, leading, detection_limit, endmember_count
        )
    with_variation = log_density + LEADING_VARIATION_PRIOR.logcdf(detection_limit)
    return float(np.logaddexp(with_variation, without_variation))


def _describe_estimate(best_count: int, evidence: xr.Dataset) -> str:
    probabilities = evidence["probability"].to_series()
    listing = ", ".join(f"{count}: {probability:.0%}" for count, probability in probabilities.items())
    return (
        f"The number of materials, {best_count}, was estimated from the eigenvalues of the spectra. "
        f"The probability of each count is {listing}. Set the number if it is known."
    )


def estimate_endmember_count(pixels: Pixels, start_stage: StartStage) -> EndmemberCountEstimate:
    """Return the most probable number of endmembers. The estimate is deterministic."""
    on_progress = start_stage("Estimating the number of materials")
    band_count = pixels.spectra.shape[1]
    rows = pixels.sample_rows(max(SAMPLE_VALUE_COUNT // band_count, MIN_SAMPLE_PIXEL_COUNT))
    spectra = pixels.spectra[rows].astype(float)
    log_amplitudes, detection_limit = _compute_log_amplitudes(spectra / np.abs(spectra).max())

    max_count = max(min(MAX_CLASS_COUNT, band_count, len(pixels) // MIN_PIXELS_PER_UNKNOWN_CLASS), 2)
    counts = np.arange(2, max_count + 1)
    log_evidence = np.array(
        [_compute_log_evidence(log_amplitudes, detection_limit, band_count, count) for count in counts]
    )
    probabilities = special.softmax(log_evidence + counts * np.log(ADDITIONAL_ENDMEMBER_ODDS))
    best_index = probabilities.argmax()
    best_count = int(counts[best_index])
    columns = {
        "probability": probabilities,
        "log_evidence": log_evidence - log_evidence[best_index],
        "direction_size": np.exp(np.r_[log_amplitudes, np.full(max_count, np.nan)][: len(counts)]),
    }
    reported_counts = slice(best_count - REPORTED_NEIGHBOUR_COUNT, best_count + REPORTED_NEIGHBOUR_COUNT)
    evidence = xr.Dataset(
        {name: ("n_endmembers", values) for name, values in columns.items()}, {"n_endmembers": counts}
    ).sel(n_endmembers=reported_counts)
    on_progress(1)
    return EndmemberCountEstimate(best_count, evidence, _describe_estimate(best_count, evidence))
