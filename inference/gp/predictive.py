"""Predictive distributions of the GP model.

These are a pixel's density given the field at all other pixels, and spectra simulated from the model.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bayesunmix.core.joint_diagonalization import JointDiagonalization
from bayesunmix.core.types import Float32Array, FloatArray, IndexArray, Matrix
from bayesunmix.inference.gp.likelihood import (
    FieldLikelihood,
    compute_class_variances,
    pad_field,
    stack_class_means,
)
from bayesunmix.inference.gp.prior import FieldPrior
from bayesunmix.inference.predictive import (
    compute_student_t_log_constant,
    extend_to_all_bands,
    scale_to_student_t,
    simulate_full_spectra,
)
from bayesunmix.inference.steps.model_access import ModelValues
from bayesunmix.models.fca.model import DEGREES_OF_FREEDOM, MIN_BRIGHTNESS_SD, MIN_NOISE_SD

IMPORTANCE_SAMPLE_COUNT = 16  # per pixel and posterior draw
DRAWS_PER_BATCH = 16  # posterior draws whose importance samples are generated together
MIN_RELATIVE_LOG_WEIGHT = -60  # smaller weights are clipped, so that float32 does not underflow


def _compute_squared_dct_rows(indices: IndexArray, size: int) -> Float32Array:
    """Return the squared orthonormal DCT basis (index, frequency) of an axis of length `size`."""
    frequencies = np.arange(size)
    cosines = np.cos(np.pi * frequencies * (indices[:, None] + 0.5) / size)
    return (cosines**2 * np.where(frequencies == 0, 1, 2) / size).astype(np.float32)


class FieldConditionals:
    """Record draws of the field at `pixel_indices`, with its prior conditional given all other pixels."""

    def __init__(self, prior: FieldPrior, pixel_indices: IndexArray) -> None:
        self.prior = prior
        self.pixel_indices = pixel_indices
        height, width = prior.lattice.shape
        y_indices, x_indices = np.unravel_index(pixel_indices, (height, width))
        self.y_squared_basis = _compute_squared_dct_rows(y_indices, height)
        self.x_squared_basis = _compute_squared_dct_rows(x_indices, width)
        self.field_draws: list[Float32Array] = []  # (ratio, pixel)
        self.conditional_means: list[NDArray[np.floating]] = []  # (ratio, pixel)
        self.conditional_precisions: list[Float32Array] = []  # (pixel,)

    def add_draw(self, values: ModelValues) -> None:
        """Record the field and its conditional mean and precision under one posterior draw."""
        field = pad_field(values["field"])
        self.prior.set_parameters(values)
        precisions = np.einsum("ij,ij->i", self.y_squared_basis @ self.prior.precisions, self.x_squared_basis)
        field_values = field[:, self.pixel_indices]
        deviations = self.prior.apply_precision(field)[:, self.pixel_indices] / precisions
        self.field_draws.append(field_values)
        self.conditional_means.append(field_values - deviations)
        self.conditional_precisions.append(precisions)


def _compute_standard_t_log_density(points: FloatArray) -> Float32Array:
    """Return the log density of a standard multivariate Student t at `points` (..., ratio)."""
    dimension = points.shape[-1]
    squared_norms = np.einsum("...i,...i", points, points)
    log_kernel = (DEGREES_OF_FREEDOM + dimension) / 2 * np.log1p(squared_norms / DEGREES_OF_FREEDOM)
    return np.asarray(compute_student_t_log_constant(dimension) - log_kernel, np.float32)


class _FieldImportanceProposal:
    """A Student t proposal for the field at each pixel, from a regression on its conditional mean.

    Where the likelihood is weak, the prior conditional is far narrower than the marginal posterior,
    and its mean varies between draws. `field_draws` and `conditional_means` are (draw, ratio, pixel),
    and `precisions` is (draw, pixel).
    """

    def __init__(
        self, field_draws: Float32Array, conditional_means: Float32Array, precisions: Float32Array
    ) -> None:
        draw_count, ratio_count, _ = field_draws.shape
        identity = np.eye(ratio_count)
        responses, predictors = (  # (pixel, draw, ratio)
            np.moveaxis(draws - draws.mean(0), 2, 0).astype(float)
            for draws in (field_draws, conditional_means)
        )
        gram = predictors.mT @ predictors + 1e-6 * draw_count * identity
        residuals = responses - predictors @ np.linalg.solve(gram, predictors.mT @ responses)
        variance_bounds = np.minimum(responses.var(1), 1 / precisions.mean(0)[:, None])
        min_variances = variance_bounds * ratio_count / draw_count + 1e-10
        root = np.linalg.cholesky(residuals.mT @ residuals / draw_count + identity * min_variances[:, None])
        self.field_draws = field_draws
        self.locations = field_draws - np.moveaxis(residuals, 0, 2).astype(np.float32)
        self.scale_root = np.ascontiguousarray(np.moveaxis(root, 0, 2), np.float32)
        self.log_determinants = np.linalg.slogdet(root)[1]
        self.draw_log_densities = _compute_standard_t_log_density(residuals @ np.linalg.inv(root).mT).T

    def draw_samples(self, rng: np.random.Generator, batch: slice) -> tuple[Float32Array, Float32Array]:
        """Return samples (draw, ratio, sample, pixel) and their log densities without `log_determinants`.

        The first sample is the posterior draw itself. That makes the reciprocal of the density estimate
        unbiased, whatever its variance, and leave-one-out cross-validation averages this reciprocal.
        """
        draw_count, ratio_count, pixel_count = self.field_draws[batch].shape
        normals = rng.standard_normal((draw_count * IMPORTANCE_SAMPLE_COUNT, ratio_count))
        standard = scale_to_student_t(rng, normals).reshape(draw_count, IMPORTANCE_SAMPLE_COUNT, ratio_count)
        samples = standard[:, None].astype(np.float32) @ self.scale_root + self.locations[batch, :, None]
        log_densities = np.repeat(_compute_standard_t_log_density(standard)[..., None], pixel_count, axis=2)
        samples[:, :, 0] = self.field_draws[batch]
        log_densities[:, 0] = self.draw_log_densities[batch]
        return samples, log_densities


def _compute_log_mean_exp(log_terms: NDArray[np.floating], axis: int) -> FloatArray:
    maximum = log_terms.max(axis, keepdims=True)
    terms = np.exp(np.maximum(log_terms - maximum, MIN_RELATIVE_LOG_WEIGHT))
    return np.asarray(maximum.squeeze(axis) + np.log(terms.mean(axis)), float)


def _estimate_marginal_log_likelihoods(
    rng: np.random.Generator, scores: Matrix, conditionals: FieldConditionals, draws: Sequence[ModelValues]
) -> Matrix:
    """Return the log likelihood (draw, pixel), up to a constant, with each pixel's field integrated out."""
    field_draws = np.array(conditionals.field_draws)
    conditional_means = np.array(conditionals.conditional_means)
    precisions = np.array(conditionals.conditional_precisions)
    proposal = _FieldImportanceProposal(field_draws, conditional_means, precisions)
    ratio_count = field_draws.shape[1]
    point_count = IMPORTANCE_SAMPLE_COUNT * len(scores)
    tiled_scores = np.tile(scores, (IMPORTANCE_SAMPLE_COUNT, 1))
    likelihood = FieldLikelihood(
        tiled_scores, np.arange(point_count), point_count, ratio_count + 1, threads=1
    )
    tempering_exponent = float(draws[0].get("power", 1))

    tempered = np.empty((len(draws), len(scores)))
    untempered = np.empty_like(tempered)
    for start in range(0, len(draws), DRAWS_PER_BATCH):
        batch = slice(start, start + DRAWS_PER_BATCH)
        samples, proposal_log_densities = proposal.draw_samples(rng, batch)
        log_likelihoods = np.empty_like(proposal_log_densities)  # (draw, sample, pixel)
        for values, field, out in zip(draws[batch], samples, log_likelihoods, strict=True):
            likelihood.set_parameters(values | {"power": 1.0})
            likelihood.compute_log_density(pad_field(field))
            out[:] = likelihood.log_densities.ravel()[:point_count].reshape(out.shape)
        samples -= conditional_means[batch, :, None]
        squared_deviations = np.einsum("drkp,drkp->dkp", samples, samples)
        log_weights = -precisions[batch, None] / 2 * squared_deviations - proposal_log_densities
        tempered[batch] = _compute_log_mean_exp(log_weights + tempering_exponent * log_likelihoods, 1)
        if tempering_exponent == 1:
            untempered[batch] = tempered[batch]
        else:
            untempered[batch] = _compute_log_mean_exp(log_weights + log_likelihoods, 1)
    # A pixel enters the posterior by its tempered likelihood, so that must define its leave-one-out
    # weights. The offset makes the weighted mean over the draws equal to the untempered density.
    offsets = _compute_log_mean_exp(untempered - tempered, 0) + proposal.log_determinants
    return np.asarray(tempered + offsets + ratio_count / 2 * np.log(precisions / (2 * np.pi)))


def compute_predictive_log_densities(
    rng: np.random.Generator,
    diagonalization: JointDiagonalization,
    spectra: Matrix,
    conditionals: FieldConditionals,
    draws: Sequence[ModelValues],
) -> Matrix:
    """Return the normalised, untempered log density (draw, pixel) of `spectra`, in the cube's units."""
    scores = diagonalization.project_spectra(spectra)
    log_likelihoods = _estimate_marginal_log_likelihoods(rng, scores, conditionals, draws)
    subspace = diagonalization.subspace
    if "variability" in draws[0]:
        log_jacobian = np.linalg.slogdet(diagonalization.axes)[1]
        log_constant = compute_student_t_log_constant(len(diagonalization.axes)) + log_jacobian
        return extend_to_all_bands(log_likelihoods + log_constant, subspace, spectra)
    noise_variances = np.array([[float(values["noise_sd"]) ** 2 + MIN_NOISE_SD**2] for values in draws])
    log_normalizers = spectra.shape[1] * np.log(2 * np.pi * noise_variances * subspace.scale**2)
    discarded_terms = subspace.compute_squared_residuals(spectra) / noise_variances
    return np.asarray(log_likelihoods - (discarded_terms + log_normalizers) / 2)


def simulate_spectra(
    diagonalization: JointDiagonalization,
    observed_spectra: Matrix,
    draws: Sequence[ModelValues],
    rng: np.random.Generator,
    fractions: Matrix,
) -> Matrix:
    """Simulate spectra (pixel, band) for `fractions` from the untempered model, under one random draw.

    `observed_spectra` set the scale of the components outside the subspace.
    """
    values = draws[int(rng.integers(len(draws)))]
    subspace = diagonalization.subspace
    mixtures = fractions @ stack_class_means(values)
    noise_variance = values["noise_sd"] ** 2 + MIN_NOISE_SD**2
    if "variability" not in values:
        return rng.normal(
            diagonalization.reconstruct_spectra(mixtures), subspace.scale * np.sqrt(noise_variance)
        )
    variances = (
        fractions**2 @ compute_class_variances(values) + noise_variance + values.get("discrepancy", 0.0)
    )
    residuals = rng.normal(0, np.sqrt(variances))
    brightness_sd = np.hypot(values["brightness_sd"], MIN_BRIGHTNESS_SD)
    residuals += mixtures * rng.normal(0, brightness_sd, (len(mixtures), 1))
    scores = (mixtures + scale_to_student_t(rng, residuals)) @ np.linalg.inv(diagonalization.axes)
    return simulate_full_spectra(rng, subspace, scores, observed_spectra)
