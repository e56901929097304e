"""Monte Carlo EM for the mismatch between a scene and its library: gains, offsets and the discrepancy."""

from dataclasses import dataclass, replace

import numpy as np

from bayesunmix.core.subspace import Subspace
from bayesunmix.core.types import FloatArray, Matrix, Vector
from bayesunmix.inference.fca.parameters import FCAParameters
from bayesunmix.inference.fca.pilot import RESIDUAL_DRAW_COUNT, PilotSample, PilotSampler, PosteriorResiduals
from bayesunmix.models.fca.config import CONFIG
from bayesunmix.models.fca.mismatch import MismatchModel, apply_parameters, compute_gain
from bayesunmix.models.fca.model import DEGREES_OF_FREEDOM, FCAPriors

DRAW_AND_PIXEL_AXES = (0, 1), (0, 1)  # the axes that `np.tensordot` sums over


@dataclass(frozen=True)
class FittedMismatch:
    """A mismatch model at its estimated coefficients."""

    priors: FCAPriors  # with the coefficients applied and the discrepancy added
    gain: Matrix  # (class, band)
    offset: Matrix  # (class, band), in the cube's units
    pilot_sampler: PilotSampler  # conditioned on `priors`


def _whiten_residuals(
    residuals: PosteriorResiduals, excluded_term: Matrix | float = 0.0
) -> tuple[FloatArray, Matrix]:
    """Whiten by the mean scale matrix less `excluded_term`. Return the result and that Cholesky factor."""
    cholesky_factor = np.linalg.cholesky(residuals.mean_scale_matrix - excluded_term)
    return residuals.values @ np.linalg.inv(cholesky_factor).T, cholesky_factor


def compute_shared_residual(residuals: PosteriorResiduals) -> float:
    """Return the mean cosine between the whitened residuals of two different pixels, or 0 for one pixel.

    It is near 0 if the pixels are mixtures of spectra like the library's, and 1 if all have the same error.
    """
    whitened_residuals, _ = _whiten_residuals(residuals)
    norms = np.linalg.norm(whitened_residuals, axis=2, keepdims=True)
    directions = (whitened_residuals / (norms + 1e-300)).mean(0)
    cosine_sum = float(np.sum(directions.sum(0) ** 2) - np.sum(directions**2))
    pair_count = max(len(directions) * (len(directions) - 1), 1)
    return max(cosine_sum / pair_count, 0.0)


def estimate_discrepancy(
    residuals: PosteriorResiduals, pixel_weights: Vector, previous_discrepancy: Matrix
) -> Matrix:
    """Return the excess (component, component) of the residuals' second moment over the model's.

    The scale matrices of `residuals` include `previous_discrepancy`. Only eigenvalues above a threshold
    count. With few pixels, it rises to the upper edge of the Marchenko-Pastur distribution.
    """
    whitened, cholesky_factor = _whiten_residuals(residuals, previous_discrepancy)
    _, pixel_count, component_count = whitened.shape
    weights = pixel_weights / (DEGREES_OF_FREEDOM + residuals.squared_distances)
    second_moment = (
        np.tensordot(weights[:, :, None] * whitened, whitened, DRAW_AND_PIXEL_AXES) / weights.sum()
    )
    eigenvalues, eigenvectors = np.linalg.eigh((DEGREES_OF_FREEDOM - 2) / DEGREES_OF_FREEDOM * second_moment)
    threshold = max(CONFIG.discrepancy_threshold, (1 + np.sqrt(component_count / pixel_count)) ** 2)
    loadings = cholesky_factor @ eigenvectors * np.sqrt(np.maximum(eigenvalues - threshold, 0))
    return np.asarray(loadings @ loadings.T)


def _update_coefficients(
    coefficients: Vector, mean_derivatives: FloatArray, residuals: PosteriorResiduals, pixel_weights: Vector
) -> Vector:
    """Return `coefficients` after one Gauss-Newton step under their standard normal prior.

    `mean_derivatives` (coefficient, class, component) are the derivatives of the class means, and
    `pixel_weights` are the exponents of the pixels' likelihoods.
    """
    fractions = residuals.fractions
    whiteners = residuals.whiteners
    draw_count, _, component_count = residuals.values.shape
    weights = (
        pixel_weights
        * (DEGREES_OF_FREEDOM + component_count)
        / (DEGREES_OF_FREEDOM + residuals.squared_distances)
        / draw_count
    )
    weighted_fractions = weights[:, :, None] * fractions

    # The gradient (class, component) and Hessian (class, component, class, component) in the class means.
    pixel_gradients = np.vecmat(residuals.standardized_values, whiteners)
    mean_gradient = np.tensordot(weighted_fractions, pixel_gradients, DRAW_AND_PIXEL_AXES)
    fraction_products = (weighted_fractions[..., :, None] * fractions[..., None, :]).astype(np.float32)
    precisions = np.ascontiguousarray(whiteners.mT) @ whiteners
    mean_hessian = np.tensordot(fraction_products, precisions, DRAW_AND_PIXEL_AXES).swapaxes(1, 2)

    design = mean_derivatives.reshape(len(coefficients), -1)
    gradient = design @ mean_gradient.ravel() - coefficients
    hessian = design @ mean_hessian.reshape(design.shape[1], -1) @ design.T + np.eye(len(coefficients))
    return np.asarray(coefficients + np.linalg.solve(hessian, gradient))


def _compute_mean_derivatives(model: MismatchModel, priors: FCAPriors, subspace: Subspace) -> FloatArray:
    """Return the derivatives (coefficient, class, component) of the class means of `priors`."""
    mean_spectra = priors.class_moments.mean @ subspace.basis.T
    return np.asarray(model.gain_modes * mean_spectra @ subspace.basis + model.shift_modes)


def fit_mismatch(
    sampler: PilotSampler,
    model: MismatchModel,
    subspace: Subspace,
    pilot_sample: PilotSample,
    *,
    with_discrepancy: bool = True,
    draw_count: int = RESIDUAL_DRAW_COUNT,
) -> FittedMismatch:
    """Estimate the coefficients of `model` and an additional discrepancy, with `draw_count` draws per E-step.

    `sampler` must start at the priors of `model`. EM is stopped early on purpose: it converges slowly in
    the directions that other fractions would explain equally well, where the estimate would reflect the
    prior of the fractions and not the library's error.
    """
    priors = model.priors
    component_count = subspace.basis.shape[1]
    coefficients = np.zeros(len(model.gain_modes))
    base_discrepancy = 0.0 if priors.discrepancy is None else priors.discrepancy
    discrepancy = np.zeros((component_count, component_count))
    for _ in range(CONFIG.em_iteration_count):
        residuals = sampler.sample_residuals(draw_count)
        if len(coefficients) > 0:
            derivatives = _compute_mean_derivatives(model, priors, subspace)
            coefficients = _update_coefficients(
                coefficients, derivatives, residuals, pilot_sample.evidence_weights
            )
        if with_discrepancy:
            discrepancy = estimate_discrepancy(residuals, pilot_sample.weights, discrepancy)
        adjusted_priors = apply_parameters(model, subspace, coefficients)
        priors = replace(adjusted_priors, discrepancy=base_discrepancy + discrepancy)
        sampler.set_parameters(FCAParameters.from_priors(priors))
    offset = np.tensordot(coefficients, model.shift_modes, 1) @ subspace.basis.T * subspace.scale
    return FittedMismatch(priors, compute_gain(model, coefficients), offset, sampler)
