"""Variants of a library's FCA model, each for one type of mismatch between the scene and the library.

The two alternative models are tempered less than the library's model, because they have explicit terms
for errors that it accounts for by tempering alone.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayesunmix.core.subspace import Subspace
from bayesunmix.core.types import FloatArray
from bayesunmix.models.fca.class_moments import (
    MIN_SPARE_COMPONENT_COUNT,
    ClassMoments,
    build_smooth_modes,
    compute_smooth_covariance,
)
from bayesunmix.models.fca.config import CONFIG
from bayesunmix.models.fca.model import FCAPriors, LogNormalPrior

OFFSET_MODE_COUNT = 3  # number of cosines in the offset of a calibration error
SHIFT_MODE_COUNT = 6  # number of principal axes of a class's scatter along which its mean can shift


@dataclass(frozen=True)
class MismatchModel:
    """An FCA model whose class spectra differ from the library's by parameters theta ~ N(0, I).

    Each spectrum is multiplied by exp(theta . gain_modes), and then theta . shift_modes is added.
    """

    priors: FCAPriors  # at theta = 0
    gain_modes: FloatArray  # (parameter, class, band)
    shift_modes: FloatArray  # (parameter, class, component)


def _combine_modes(priors: FCAPriors, gain_modes: FloatArray, shift_modes: FloatArray) -> MismatchModel:
    """Return the model with a separate parameter for each of the `gain_modes` and `shift_modes`."""
    return MismatchModel(
        priors=priors,
        gain_modes=np.pad(gain_modes, ((0, len(shift_modes)), (0, 0), (0, 0))),
        shift_modes=np.pad(shift_modes, ((len(gain_modes), 0), (0, 0), (0, 0))),
    )


def build_library_model(priors: FCAPriors, subspace: Subspace) -> MismatchModel:
    """Return the model of the unmodified library, which has no parameters."""
    class_count = len(priors.endmember_names)
    band_count, component_count = subspace.basis.shape
    return MismatchModel(
        priors=priors,
        gain_modes=np.empty((0, class_count, band_count)),
        shift_modes=np.empty((0, class_count, component_count)),
    )


def build_calibration_model(priors: FCAPriors, subspace: Subspace) -> MismatchModel:
    """Return the model of a radiometric calibration error: a smooth gain and offset for all classes."""
    modes = build_smooth_modes(len(subspace.basis), CONFIG.calibration_mode_count)
    modes = modes[:, None].repeat(len(priors.endmember_names), axis=1)
    offset_modes = CONFIG.offset_sd * modes[:OFFSET_MODE_COUNT] @ subspace.basis
    return _combine_modes(priors, CONFIG.band_gain_sd * modes, offset_modes)


def truncate_components(priors: FCAPriors, subspace: Subspace) -> tuple[FCAPriors, Subspace]:
    """Return `priors` and `subspace` in the leading components that the alternative models use."""
    count = max(CONFIG.alternative_component_count, len(priors.endmember_names) + MIN_SPARE_COMPONENT_COUNT)
    moments = ClassMoments(
        mean=priors.class_moments.mean[:, :count],
        scatter=priors.class_moments.scatter[:, :count, :count],
        smooth_covariance=priors.class_moments.smooth_covariance[:, :count, :count],
    )
    subclasses = priors.subclasses
    if subclasses is not None:
        subclasses = replace(
            subclasses, mean=subclasses.mean[..., :count], scatter=subclasses.scatter[..., :count, :count]
        )
    truncated_priors = replace(priors, class_moments=moments, subclasses=subclasses)
    return truncated_priors, replace(subspace, basis=subspace.basis[:, :count])


def _add_pixel_errors(priors: FCAPriors, subspace: Subspace, shared_residual: float) -> FCAPriors:
    """Return less tempered `priors` with fixed scales and a discrepancy of two terms.

    One term is a smooth offset. The other lies along the differences between the class means, where it does
    not affect the residuals. Its SD is assumed proportional to the `shared_residual` of the other directions.
    """
    offset_covariance = compute_smooth_covariance(np.ones(len(subspace.basis)), subspace.basis)
    contrasts = priors.class_moments.mean - priors.class_moments.mean.mean(0)
    fraction_covariance = (CONFIG.fraction_error_sd * shared_residual) ** 2 * contrasts.T @ contrasts
    return replace(
        priors,
        noise_sd=LogNormalPrior(priors.noise_sd.median),
        brightness_sd=LogNormalPrior(CONFIG.alternative_brightness_sd),
        variability=LogNormalPrior(priors.variability.median),
        tempering_exponent=CONFIG.alternative_tempering_ratio * priors.tempering_exponent,
        discrepancy=CONFIG.offset_sd**2 * offset_covariance + fraction_covariance,
    )


def _build_shift_modes(scatter: FloatArray) -> FloatArray:
    """Return modes (parameter, class, component) that each shift one class along one axis of its scatter."""
    variances, axes = np.linalg.eigh(scatter)
    loadings = (axes * np.sqrt(np.maximum(variances, 0))[:, None])[:, :, -SHIFT_MODE_COUNT:]
    modes = np.einsum("jk,kcm->jmkc", np.eye(len(scatter)), loadings)
    return np.asarray(CONFIG.class_shift_sd * modes.reshape(-1, *scatter.shape[:2]))


def build_band_gain_model(priors: FCAPriors, subspace: Subspace, shared_residual: float) -> MismatchModel:
    """Return the model of another instrument and site: one smooth gain for all classes, and a shift of each.

    A scene contains only a subset of each class's materials, so the shift has the class's own scatter.
    Subclasses are dropped, because their differences are no larger than these errors.
    """
    smooth_modes = build_smooth_modes(*subspace.basis.shape)
    gain_modes = CONFIG.band_gain_sd * smooth_modes[:, None].repeat(len(priors.endmember_names), axis=1)
    alternative_priors = replace(_add_pixel_errors(priors, subspace, shared_residual), subclasses=None)
    return _combine_modes(alternative_priors, gain_modes, _build_shift_modes(priors.class_moments.scatter))


def _compute_structural_scatter(means: FloatArray, band_count: int) -> FloatArray:
    """Return the scatter (..., component, component) of a class's own brightness and white variation."""
    outer_products = means[..., :, None] * means[..., None, :]
    mean_squares = np.sum(means**2, axis=-1)[..., None, None] / band_count
    white_scatter = CONFIG.white_variation_sd**2 * mean_squares * np.eye(means.shape[-1])
    return np.asarray(CONFIG.class_gain_sd**2 * outer_products + white_scatter)


def build_class_gain_model(priors: FCAPriors, subspace: Subspace, shared_residual: float) -> MismatchModel:
    """Return the model of three-dimensional surfaces, where shading gives each class its own gain.

    White variation of each class reduces the weight of fine spectral detail.
    """
    moments = priors.class_moments
    class_count, component_count = moments.mean.shape
    band_count = len(subspace.basis)
    moments = replace(
        moments, scatter=moments.scatter + _compute_structural_scatter(moments.mean, band_count)
    )
    subclasses = priors.subclasses
    if subclasses is not None:
        structural_scatter = _compute_structural_scatter(subclasses.mean, band_count)
        subclasses = replace(subclasses, scatter=subclasses.scatter + structural_scatter)
    alternative_priors = _add_pixel_errors(priors, subspace, shared_residual)
    # One parameter per class, and a last one that is common to all classes.
    class_loadings = np.vstack([np.eye(class_count), np.ones(class_count)])
    return MismatchModel(
        priors=replace(alternative_priors, class_moments=moments, subclasses=subclasses),
        gain_modes=CONFIG.class_gain_sd * class_loadings[:, :, None].repeat(band_count, axis=2),
        shift_modes=np.zeros((class_count + 1, class_count, component_count)),
    )


ALTERNATIVE_BUILDERS = {"band_gain": build_band_gain_model, "class_gain": build_class_gain_model}


def compute_gain(model: MismatchModel, parameters: FloatArray) -> FloatArray:
    """Return the gain (class, band) of `model` at `parameters`."""
    return np.asarray(np.exp(np.tensordot(parameters, model.gain_modes, 1)))


def apply_parameters(model: MismatchModel, subspace: Subspace, parameters: FloatArray) -> FCAPriors:
    """Return `model.priors` with the gains and shifts at `parameters` applied to classes and subclasses."""
    gain = compute_gain(model, parameters)
    gain_operators = subspace.basis.T @ (gain[:, :, None] * subspace.basis)  # (class, component, component)
    shifts = np.tensordot(parameters, model.shift_modes, 1)
    moments = model.priors.class_moments
    moments = ClassMoments(
        mean=np.matvec(gain_operators, moments.mean) + shifts,
        scatter=gain_operators @ moments.scatter @ gain_operators,
        smooth_covariance=gain_operators @ moments.smooth_covariance @ gain_operators,
    )
    subclasses = model.priors.subclasses
    if subclasses is not None:
        subclasses = replace(
            subclasses,
            mean=subclasses.mean @ gain_operators + shifts[:, None],
            scatter=gain_operators[:, None] @ subclasses.scatter @ gain_operators[:, None],
        )
    return replace(model.priors, class_moments=moments, subclasses=subclasses)
