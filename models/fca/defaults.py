"""FCA's default priors for a given library. They are relative to the data's scale, so free of units."""

from dataclasses import replace

import numpy as np
from scipy.stats import hmean

from bayesunmix.core.subspace import Subspace
from bayesunmix.core.types import FloatArray, Matrix
from bayesunmix.inputs.unmixing_input import UnmixingInput
from bayesunmix.models.fca.class_moments import ClassMoments, compute_class_moments, compute_library_subspace
from bayesunmix.models.fca.config import CONFIG
from bayesunmix.models.fca.model import (
    DEGREES_OF_FREEDOM,
    MIN_NOISE_SD,
    SCALE_TO_COVARIANCE_RATIO,
    FCAPriors,
    LogNormalPrior,
)
from bayesunmix.models.fca.subclasses import find_subclasses

PRIOR_SAMPLE_PIXEL_COUNT = 2000  # size of the pixel sample that the default priors are scaled from
MIN_DISCARDED_COMPONENT_COUNT = 5  # required to estimate the noise from the discarded components
VAGUE_NOISE_PRIOR = LogNormalPrior(0.01, 1.5)


def sample_prior_spectra(unmixing_input: UnmixingInput) -> Matrix:
    """Return the sample (pixel, band) that the default priors are scaled from."""
    pixels = unmixing_input.pixels
    return pixels.spectra[pixels.sample_rows(PRIOR_SAMPLE_PIXEL_COUNT)].astype(float)


def estimate_discarded_noise_sd(subspace: Subspace, spectra: Matrix) -> float | None:
    """Return a robust estimate of the SD of one discarded component, or None if too few are discarded."""
    if subspace.discarded_count < MIN_DISCARDED_COMPONENT_COUNT:
        return None
    variance = np.median(subspace.compute_squared_residuals(spectra)) / subspace.discarded_count
    return float(max(np.sqrt(variance), MIN_NOISE_SD / 10))


def build_noise_prior(subspace: Subspace, spectra: Matrix, log_sd: float) -> LogNormalPrior:
    """Return a prior with `log_sd` around the estimated noise SD, or a vague one without an estimate."""
    noise_sd = estimate_discarded_noise_sd(subspace, spectra)
    return VAGUE_NOISE_PRIOR if noise_sd is None else LogNormalPrior(noise_sd, log_sd)


def _estimate_noise_variance(subspace: Subspace, spectra: Matrix) -> float:
    """Return the noise variance of one component, including the model's minimum."""
    return (estimate_discarded_noise_sd(subspace, spectra) or 0) ** 2 + MIN_NOISE_SD**2


def compute_min_pixel_rms(library: list[Matrix]) -> float:
    """Return the root mean square below which a pixel is too dark to be any mixture of `library`."""
    min_mean_square = min(np.mean(spectra**2, axis=1).min() for spectra in library)
    return CONFIG.min_brightness * float(np.sqrt(min_mean_square))


def compute_complement_basis(class_means: Matrix) -> Matrix:
    """Return orthonormal rows (direction, component) that are orthogonal to all `class_means`."""
    return np.asarray(np.linalg.svd(class_means)[2][len(class_means) :])


def estimate_class_covariances(subspace: Subspace, moments: ClassMoments, spectra: Matrix) -> FloatArray:
    """Return approximate covariances (class, component, component), from the library and pixel `spectra`.

    The smooth variation is scaled to explain the pixels' variance in excess of the noise, outside the span
    of the class means. It keeps its prior scale if the means span all components.
    """
    complement = compute_complement_basis(moments.mean)
    if len(complement) == 0 or len(spectra) < 2:
        return np.asarray(moments.scatter + CONFIG.variability**2 * moments.smooth_covariance)
    residuals = subspace.project_spectra(spectra) @ complement.T
    total_variance = np.median(np.sum((residuals - np.median(residuals, axis=0)) ** 2, axis=1))
    noise_variance = len(complement) * _estimate_noise_variance(subspace, spectra)
    smooth_variance = np.trace(complement @ moments.smooth_covariance.mean(0) @ complement.T)
    squared_variability = max(total_variance - noise_variance, 0) / smooth_variance
    return np.asarray(moments.scatter + squared_variability * moments.smooth_covariance)


def _compute_tempering_exponent(
    subspace: Subspace, moments: ClassMoments, spectra: Matrix, spectra_per_class: float
) -> float:
    """Return the default exponent, which decreases with the number of components in which classes vary.

    Real classes are not t-distributed, and the misspecification accumulates over the components. If the
    classes vary by less than the noise, the model is correct and the exponent is 1. The misspecification
    is greater for a small library; `spectra_per_class` is the harmonic mean of the class sizes.
    """
    noise_variance = _estimate_noise_variance(subspace, spectra)
    variances = np.linalg.eigvalsh(estimate_class_covariances(subspace, moments, spectra).mean(0))
    varying_count = np.sum(variances / (variances + noise_variance))
    untempered_count = CONFIG.untempered_component_count / (
        1 + CONFIG.tempering_spectrum_count / spectra_per_class
    )
    return float(np.sqrt(untempered_count / max(varying_count, untempered_count)))


def _build_base_priors(
    class_names: list[str], moments: ClassMoments, subspace: Subspace, spectra: Matrix
) -> FCAPriors:
    """Return untempered priors with the default log-normal priors on the three scales."""
    return FCAPriors(
        endmember_names=class_names,
        class_moments=moments,
        noise_sd=build_noise_prior(subspace, spectra, log_sd=1.0),
        brightness_sd=LogNormalPrior(CONFIG.brightness_sd, 1.0),
        variability=LogNormalPrior(CONFIG.variability, 1.0),
    )


def build_library_priors(
    unmixing_input: UnmixingInput,
    libraries: list[list[Matrix]],
    power: float | None = None,
    components: int | None = None,
) -> tuple[Subspace, FCAPriors]:
    """Return the subspace and the priors for one library, or for several draws of an estimated library.

    `power` overrides the default tempering exponent, and `components` the default component count.
    """
    subspace = compute_library_subspace(libraries[-1], components)
    spectra = sample_prior_spectra(unmixing_input)
    library_moments = [compute_class_moments(library, subspace) for library in libraries]
    if len(libraries) == 1:
        moments = library_moments[0]
        spectra_per_class = hmean([len(class_spectra) for class_spectra in libraries[0]])
    else:
        moments = ClassMoments.stack(library_moments)
        # The pixels of an estimated class are not independent spectra, so their count is uninformative.
        spectra_per_class = np.inf
    if power is None:
        power = _compute_tempering_exponent(subspace, library_moments[-1], spectra, spectra_per_class)
    # Classes that are estimated from the pixels overfit them as pure, which would bias the prevalence to 0.
    min_prevalence = 0.0 if unmixing_input.known_spectra else 0.5
    priors = _build_base_priors(unmixing_input.class_names, moments, subspace, spectra)
    return subspace, replace(priors, prevalence_bounds=(min_prevalence, 1.0), tempering_exponent=power)


def build_independent_library_priors(
    class_names: list[str],
    subspace: Subspace,
    spectra: Matrix,
    max_subclass_count: int | None,
    library: list[Matrix],
) -> FCAPriors:
    """Return untempered priors for a `library` that is independent of the scene's sample `spectra`.

    Each class's t distribution has the predictive covariance of a new spectrum of that class, which
    includes the standard error of its mean.
    """
    moments = compute_class_moments(library, subspace)
    priors = _build_base_priors(class_names, moments, subspace, spectra)
    class_scores = [subspace.project_spectra(class_spectra) for class_spectra in library]
    noise_sd = float(np.hypot(priors.noise_sd.median, MIN_NOISE_SD))
    subclasses = find_subclasses(
        class_scores, moments.scatter, noise_sd, DEGREES_OF_FREEDOM, max_subclass_count
    )
    predictive_factors = np.array([1 + 1 / len(class_spectra) for class_spectra in library])
    scatter_factors = SCALE_TO_COVARIANCE_RATIO * predictive_factors[:, None, None]
    if subclasses is not None:
        subclasses = replace(subclasses, scatter=scatter_factors[:, None] * subclasses.scatter)
    return replace(
        priors,
        class_moments=replace(moments, scatter=scatter_factors * moments.scatter),
        scatter_proportion=SCALE_TO_COVARIANCE_RATIO,
        subclasses=subclasses,
    )
