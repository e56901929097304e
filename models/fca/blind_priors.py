"""FCA's default priors when some class means are unknown and are estimated from the scene."""

import numpy as np

from bayesunmix.core.subsampling import compute_brightness_normalization_weights
from bayesunmix.core.subspace import Subspace, fit_principal_subspace
from bayesunmix.core.types import Matrix
from bayesunmix.inputs.unmixing_input import UnmixingInput
from bayesunmix.models.fca.class_moments import ClassMoments
from bayesunmix.models.fca.defaults import build_noise_prior, sample_prior_spectra
from bayesunmix.models.fca.model import MIN_NOISE_SD, FCAPriors, LogNormalPrior

SPARE_COMPONENT_COUNT = 8  # components in addition to the number of classes
BLIND_PREVALENCE = 0.25  # prior odds of 1/3 for each additional class in a pixel
FIXED_MEAN_RELATIVE_SD = 1e-5  # prior SD of a known class mean, relative to its norm


def _fit_subspace(spectra: Matrix, known_means: Matrix, component_count: int) -> Subspace:
    """Return the principal subspace after brightness normalisation.

    All `spectra` together have the weight of one of the `known_means`.
    """
    data_rms = float(np.sqrt(np.mean(spectra**2)))
    rows = np.vstack([spectra, known_means])
    rows *= data_rms * compute_brightness_normalization_weights(np.linalg.norm(rows, axis=1))[:, None]
    rows[: len(spectra)] /= np.sqrt(len(spectra))
    return fit_principal_subspace(rows, component_count, data_rms)


def build_blind_priors(
    unmixing_input: UnmixingInput, spectra: Matrix | None = None
) -> tuple[Subspace, FCAPriors]:
    """Return the subspace and the priors of isotropic classes with free means. Known means are fixed.

    The prevalence is fixed at a low value. If it were free, the means could move outside the convex hull
    of the pixels until no pixel is pure, where they are not identified. The priors are scaled from
    `spectra` (pixel, band), by default a sample of the pixels.
    """
    if spectra is None:
        spectra = sample_prior_spectra(unmixing_input)
    class_count = len(unmixing_input.class_names)
    known_count = len(unmixing_input.known_spectra)
    band_count = spectra.shape[1]
    known_means = np.reshape(
        [class_spectra.mean(0) for class_spectra in unmixing_input.known_spectra], (-1, band_count)
    )
    subspace = _fit_subspace(spectra, known_means, class_count + SPARE_COMPONENT_COUNT)
    component_count = subspace.basis.shape[1]
    typical_norm = np.sqrt(band_count)  # of the scores of a spectrum with the data's root mean square

    mean = np.tile(subspace.project_spectra(spectra).mean(0), (class_count, 1))
    mean_sd = np.full(class_count, 3 * typical_norm)
    if known_count:
        mean[:known_count] = subspace.project_spectra(known_means)
        known_norms = np.linalg.norm(mean[:known_count], axis=1) + MIN_NOISE_SD
        mean_sd[:known_count] = FIXED_MEAN_RELATIVE_SD * known_norms
    priors = FCAPriors(
        endmember_names=unmixing_input.class_names,
        class_moments=ClassMoments(
            mean=mean,
            scatter=np.zeros((class_count, component_count, component_count)),
            smooth_covariance=np.tile(np.eye(component_count), (class_count, 1, 1)),
        ),
        noise_sd=build_noise_prior(subspace, spectra, log_sd=0.0),
        brightness_sd=LogNormalPrior(0.1, 1.0),
        variability=LogNormalPrior(np.full(class_count, 0.03 * typical_norm / np.sqrt(component_count)), 1.5),
        prevalence_bounds=(BLIND_PREVALENCE, BLIND_PREVALENCE),
        mean_sd=mean_sd,
    )
    return subspace, priors
