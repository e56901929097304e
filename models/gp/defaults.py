"""The GP model's default priors and initial point. The class distributions are those of FCA."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import distance_transform_edt

from bayesunmix.core.errors import InputError
from bayesunmix.core.geometry import ilr
from bayesunmix.core.joint_diagonalization import JointDiagonalization, diagonalize_jointly
from bayesunmix.core.least_squares import solve_fcls
from bayesunmix.core.strips import PIXELS_PER_CHUNK
from bayesunmix.core.subspace import Subspace
from bayesunmix.core.types import AnyArray, BoolArray, FloatArray, Matrix, Point, Vector
from bayesunmix.inputs.unmixing_input import UnmixingInput
from bayesunmix.models.fca.config import CONFIG
from bayesunmix.models.fca.defaults import (
    build_library_priors,
    compute_complement_basis,
    estimate_discarded_noise_sd,
    sample_prior_spectra,
)
from bayesunmix.models.fca.model import MIN_NOISE_SD, SCALE_TO_COVARIANCE_RATIO, FCAPriors, LogNormalPrior
from bayesunmix.models.gp.model import ClassVariation, GPPriors
from bayesunmix.models.options import KERNEL_SMOOTHNESS, GPOptions

AMPLITUDE_PRIOR = LogNormalPrior(2.0, 0.7)  # in ilr units
LENGTH_SCALE_PRIOR = LogNormalPrior(6.0, 1.0)  # in pixels
# With one spectrum per class, all variation is from the smooth prior, which few components represent.
SINGLE_SPECTRUM_COMPONENT_COUNT = 14
MAX_MASS_MATRIX_VALUES = 10**8  # the pixel count times the squared endmember count


def get_observed_mask(unmixing_input: UnmixingInput, options: GPOptions) -> BoolArray:
    """Return the mask (y, x) of the pixels that have data. A table is a grid of one column.

    Raises `InputError` if the grid is too large, or if the kernel requires an image and the cube is a table.
    """
    valid_mask = unmixing_input.pixels.valid_mask.values
    if valid_mask.ndim == 1 and options.kernel != "dirac":
        raise InputError(
            f"kernel is {options.kernel!r}, but a table has no neighbours; "
            "pass an image (y, x, band) or kernel='dirac'"
        )
    class_count = len(unmixing_input.class_names)
    max_pixel_count = MAX_MASS_MATRIX_VALUES // class_count**2
    if valid_mask.size > max_pixel_count:
        raise InputError(
            f"the cube has {valid_mask.size:,} pixels, but the model 'gp' with {class_count} endmembers "
            f"takes at most {max_pixel_count:,}; crop the cube"
        )
    return valid_mask.reshape(len(valid_mask), -1)


def build_class_priors(
    unmixing_input: UnmixingInput, library: list[Matrix], options: GPOptions
) -> tuple[Subspace, FCAPriors]:
    """Return FCA priors without subclasses, whose t distribution has the library's scatter as its covariance.

    Too large a scale would favour even mixtures in every pixel, and the field would accumulate that bias.
    """
    component_count = None if max(map(len, library)) > 1 else SINGLE_SPECTRUM_COMPONENT_COUNT
    subspace, priors = build_library_priors(unmixing_input, [library], options.power, component_count)
    moments = replace(priors.class_moments, scatter=SCALE_TO_COVARIANCE_RATIO * priors.class_moments.scatter)
    return subspace, replace(priors, class_moments=moments, scatter_proportion=SCALE_TO_COVARIANCE_RATIO)


def _estimate_pure_pixel_covariances(subspace: Subspace, priors: FCAPriors, spectra: Matrix) -> FloatArray:
    """Return approximate covariances (class, component, component) of pure pixels, including the noise.

    The variability is estimated from the pixel `spectra` outside the span of the class means. If the noise
    cannot be estimated it may dominate, so its covariance is appended to keep it diagonal in the joint axes.
    """
    moments = priors.class_moments
    scatter = moments.scatter / priors.scatter_proportion
    noise_variance = np.hypot(priors.noise_sd.median, MIN_NOISE_SD) ** 2
    noise_covariance = np.eye(subspace.basis.shape[1]) * noise_variance
    if estimate_discarded_noise_sd(subspace, spectra) is None:
        covariances = scatter + CONFIG.variability**2 * moments.smooth_covariance + noise_covariance
        return np.concatenate([covariances, noise_covariance[None]])
    complement = compute_complement_basis(moments.mean)
    total_variance = np.median(np.sum((subspace.project_spectra(spectra) @ complement.T) ** 2, axis=1))
    excess_variance = total_variance - len(complement) * noise_variance
    smooth_variance = np.trace(complement @ moments.smooth_covariance.mean(0) @ complement.T)
    squared_variability = np.clip(excess_variance / smooth_variance, 0, CONFIG.variability**2)
    return np.asarray(scatter + squared_variability * moments.smooth_covariance + noise_covariance)


def _diagonalize_variation(
    subspace: Subspace, priors: FCAPriors, covariances: FloatArray
) -> tuple[JointDiagonalization, ClassVariation]:
    """Return axes in which all `covariances` are nearly diagonal, and the variation of `priors` in them."""
    if priors.discrepancy is not None:
        covariances = covariances + priors.discrepancy
    diagonalization = JointDiagonalization(subspace, diagonalize_jointly(covariances))
    variation = ClassVariation(
        scatter=diagonalization.project_variances(priors.class_moments.scatter),
        smooth_variance=diagonalization.project_variances(priors.class_moments.smooth_covariance),
        variability=priors.variability,
        brightness_sd=priors.brightness_sd,
        tempering_exponent=priors.tempering_exponent,
        discrepancy=None
        if priors.discrepancy is None
        else diagonalization.project_variances(priors.discrepancy),
    )
    return diagonalization, variation


def _compute_discarded_residual(subspace: Subspace, spectra: AnyArray) -> tuple[float, int]:
    """Return the sum of squares of `spectra` outside `subspace`, and the number of values in that sum."""
    chunks = (spectra[start : start + PIXELS_PER_CHUNK] for start in range(0, len(spectra), PIXELS_PER_CHUNK))
    sum_of_squares = sum(subspace.compute_squared_residuals(chunk).sum() for chunk in chunks)
    return float(sum_of_squares), len(spectra) * subspace.discarded_count


def build_gp_priors(
    unmixing_input: UnmixingInput,
    library: list[Matrix],
    prior_pixel_counts: Vector,
    options: GPOptions,
    subspace: Subspace,
    class_priors: FCAPriors,
) -> tuple[JointDiagonalization, GPPriors]:
    """Return the projection from spectra to scores, and the default priors.

    The last classes of `library` are unknown. The prior of each one's mean has the precision of the mean of
    `prior_pixel_counts` (unknown class,) pure pixels. `subspace` and `class_priors` are from
    `build_class_priors`, and may have been adapted to the scene since.
    """
    class_count = len(library)
    unknown_count = len(prior_pixel_counts)
    covariances = _estimate_pure_pixel_covariances(
        subspace, class_priors, sample_prior_spectra(unmixing_input)
    )
    if options.likelihood == "variable":
        diagonalization, variation = _diagonalize_variation(subspace, class_priors, covariances)
        class_means = class_priors.class_moments.mean @ diagonalization.axes
        variances = diagonalization.project_variances(covariances)
        discarded_residual = (0.0, 0)
    else:
        variation = None
        mean_spectra = np.array([class_spectra.mean(0) for class_spectra in library])
        # The span of the means is sufficient if they are fixed. Unknown means can move in all of `subspace`.
        spanning_vectors = np.c_[mean_spectra.T, subspace.basis] if unknown_count else mean_spectra.T
        basis = np.linalg.qr(spanning_vectors)[0]
        diagonalization = JointDiagonalization(Subspace(basis, subspace.scale), np.eye(basis.shape[1]))
        class_means = diagonalization.project_spectra(mean_spectra)
        variances = JointDiagonalization(subspace, subspace.basis.T @ basis).project_variances(covariances)
        variances = np.maximum(variances, class_priors.noise_sd.median**2)
        discarded_residual = _compute_discarded_residual(
            diagonalization.subspace, unmixing_input.pixels.spectra
        )
    priors = GPPriors(
        endmember_names=unmixing_input.class_names,
        smoothness=KERNEL_SMOOTHNESS[options.kernel],
        amplitude=AMPLITUDE_PRIOR,
        length_scale=LENGTH_SCALE_PRIOR,
        noise_sd=class_priors.noise_sd,
        class_mean=class_means,
        mean_sd=np.sqrt(variances[class_count - unknown_count : class_count] / prior_pixel_counts[:, None]),
        variation=variation,
        discarded_residual=discarded_residual,
    )
    return diagonalization, priors


def _compute_initial_field(scores: Matrix, observed_mask: BoolArray, priors: GPPriors) -> FloatArray:
    """Return the field (ilr, y, x) of least-squares fractions, filled from the nearest observed pixels."""
    class_means = priors.class_mean
    class_count, component_count = class_means.shape
    residual_sd = np.full(component_count, np.hypot(priors.noise_sd.median, MIN_NOISE_SD))
    sum_to_one_weight = 1e3
    variation = priors.variation
    if variation is not None:
        class_variances = variation.scatter + variation.variability.median**2 * variation.smooth_variance
        residual_sd = np.sqrt(residual_sd**2 + class_variances.sum(0) / class_count**2)
        sum_to_one_weight = 1 / float(variation.brightness_sd.median)
    fractions = solve_fcls(scores / residual_sd, class_means / residual_sd, sum_to_one_weight)
    # The ilr is infinite on the boundary, so the fractions are raised to their largest standard error.
    singular_values = np.linalg.svd((class_means - class_means.mean(0)) / residual_sd)[1]
    min_fraction = np.clip(1 / singular_values[: class_count - 1].min(), 1e-3, 0.05)
    field = np.zeros((*observed_mask.shape, class_count - 1))
    field[observed_mask] = ilr(np.maximum(fractions, min_fraction))
    nearest_indices = distance_transform_edt(~observed_mask, return_distances=False, return_indices=True)
    return np.ascontiguousarray(field[tuple(nearest_indices)].transpose(2, 0, 1))


def compute_gp_initial_point(scores: Matrix, observed_mask: BoolArray, priors: GPPriors) -> Point:
    """Return untransformed initial values: a least-squares field, and prior medians for the rest."""
    point: Point = {"amplitude": priors.amplitude.median, "noise_sd": priors.noise_sd.median}
    if priors.smoothness:
        point["length_scale"] = priors.length_scale.median
    unknown_count = len(priors.mean_sd)
    if unknown_count:
        point["class_mean"] = priors.class_mean[-unknown_count:]
    if priors.variation is not None:
        point["variability"] = priors.variation.variability.median
        point["brightness_sd"] = priors.variation.brightness_sd.median
    point["field"] = _compute_initial_field(scores, observed_mask, priors)
    return point
