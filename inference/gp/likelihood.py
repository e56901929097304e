"""The likelihood of the GP model, with its data in the SIMD layout of the kernels."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesunmix.core.geometry import ilr_basis
from bayesunmix.core.types import Float32Array, FloatArray, IndexArray, Matrix
from bayesunmix.inference.gp.kernels.likelihood import MixingParameters, evaluate_field_likelihood
from bayesunmix.inference.parallel import run_parallel
from bayesunmix.inference.simd.blocks import BLOCKS_PER_GROUP, LANE_COUNT, to_lanes
from bayesunmix.inference.steps.model_access import ModelValues
from bayesunmix.models.fca.model import DEGREES_OF_FREEDOM, MIN_BRIGHTNESS_SD, MIN_NOISE_SD

type PaddedField = NDArray[np.float32]  # (ratio, pixel), zero-padded to a multiple of LANE_COUNT pixels

MIN_PARALLEL_PRODUCT_COUNT = 10**6  # per evaluation; fewer take less time than dispatching to a thread
FINITE_DIFFERENCE_STEP = 1e-3  # in ilr units

# The kernel skips an output whose buffer is empty.
_EMPTY_LOG_DENSITIES = np.empty((0, LANE_COUNT), np.float32)
_EMPTY_GRADIENT = np.empty((0, 0, LANE_COUNT), np.float32)
_EMPTY_MEAN_GRADIENTS = np.empty((0, 0, 0))


def pad_field(values: NDArray[np.floating]) -> PaddedField:
    """Flatten all axes of `values` (ratio, ...) after the first, and pad them to whole SIMD blocks."""
    flat_values = values.reshape(len(values), -1)
    pixel_count = flat_values.shape[1]
    field = np.zeros((len(values), math.ceil(pixel_count / LANE_COUNT) * LANE_COUNT), np.float32)
    field[:, :pixel_count] = flat_values
    return field


def _view_as_blocks(field: PaddedField) -> Float32Array:
    """Return a view of `field` with shape (ratio, block, lane)."""
    return field.reshape(len(field), -1, LANE_COUNT)


def stack_class_means(values: ModelValues) -> Matrix:
    """Return the means (class, component) of the known classes, followed by those of the unknown ones."""
    return np.vstack([values["known_mean"], *values.get("class_mean", ())])


def compute_class_variances(values: ModelValues) -> Matrix:
    """Return the within-class variances (class, component), which are zero under white noise."""
    if "variability" not in values:
        return np.zeros_like(stack_class_means(values))
    return np.asarray(
        values["class_scatter"] + np.square(values["variability"])[..., None] * values["class_shape"]
    )


class FieldLikelihood:
    """The log likelihood of a field and its derivatives. Call `set_parameters` before any evaluation.

    Parameters
    ----------
    scores : ndarray of shape (observed pixel, component)
        The projected spectra of the observed pixels.
    observed_indices : ndarray of shape (observed pixel,)
        Their flat indices in the field.
    pixel_count, class_count : int
        The number of pixels in the field, observed or not, and the number of classes.
    threads : int
        The maximum number of threads.
    """

    field_mean: Float32Array | float = 0.0  # (ratio, 1); nonzero only in a subclass for centred fields

    def __init__(
        self,
        scores: NDArray[np.floating],
        observed_indices: IndexArray,
        pixel_count: int,
        class_count: int,
        threads: int,
    ) -> None:
        all_scores = np.zeros((pixel_count, scores.shape[1]), np.float32)
        all_scores[observed_indices] = scores
        observed_mask = np.zeros((1, pixel_count))
        observed_mask[0, observed_indices] = 1
        self.scores = to_lanes(all_scores)
        self.observed_mask = pad_field(observed_mask).reshape(-1, LANE_COUNT)
        self.score_count = scores.size
        self.basis = np.ascontiguousarray(ilr_basis(class_count), np.float32)
        self.threads = threads if self.scores.size * class_count >= MIN_PARALLEL_PRODUCT_COUNT else 1
        self.log_densities = np.empty_like(self.observed_mask)  # (block, lane), of the last evaluation

    def set_parameters(self, values: ModelValues) -> None:
        """Set the class moments, scales and tempering exponent from `values`."""
        noise_variance = float(values["noise_sd"]) ** 2 + MIN_NOISE_SD**2
        self.mixing = MixingParameters(
            basis=self.basis,
            mean=stack_class_means(values).astype(np.float32, order="C"),
            variances=compute_class_variances(values).astype(np.float32, order="C"),
            discrepancy=np.full(self.scores.shape[1], values.get("discrepancy", 0.0), np.float32),
            noise_variance=noise_variance,
            brightness_variance=float(values.get("brightness_sd", 0)) ** 2 + MIN_BRIGHTNESS_SD**2,
            degrees_of_freedom=DEGREES_OF_FREEDOM if "variability" in values else 0.0,
            tempering_exponent=float(values.get("power", 1)),
        )
        self.log_density_offset = 0.0
        if "remainder" in values:
            # Under white noise the kernel omits the normalising constant and the discarded components.
            discarded_sum_of_squares, discarded_count = values["remainder"]
            log_determinant = (self.score_count + discarded_count) * np.log(noise_variance)
            self.log_density_offset = -(discarded_sum_of_squares / noise_variance + log_determinant) / 2

    def _run_kernel(self, kernel: Callable[..., None], field_blocks: Float32Array, *arguments: Any) -> None:
        """Run `kernel` over all blocks, with the data and parameters before `arguments`."""
        run_parallel(
            self.threads,
            len(self.observed_mask),
            kernel,
            field_blocks,
            self.scores,
            self.observed_mask,
            self.mixing,
            *arguments,
        )

    def _to_uncentred(self, field: PaddedField) -> PaddedField:
        """Return `field` plus `field_mean`. That is zero in this class, so no copy is made."""
        return field

    def _evaluate_field(
        self,
        field: PaddedField,
        log_densities: Float32Array,
        gradient: Float32Array = _EMPTY_GRADIENT,
        mean_gradients: FloatArray = _EMPTY_MEAN_GRADIENTS,
    ) -> None:
        """Fill the output buffers that are not empty."""
        field_blocks = _view_as_blocks(self._to_uncentred(field))
        self._run_kernel(evaluate_field_likelihood, field_blocks, log_densities, gradient, mean_gradients)

    def _sum_log_densities(self) -> float:
        return float(self.log_densities.sum(dtype=float) + self.log_density_offset)

    def compute_gradient(self, field: PaddedField, out: PaddedField) -> None:
        """Write the gradient of the log likelihood with respect to `field` to `out`."""
        self._evaluate_field(field, _EMPTY_LOG_DENSITIES, _view_as_blocks(out))

    def compute_log_density(self, field: PaddedField, gradient_out: PaddedField | None = None) -> float:
        """Return the log likelihood, up to a constant, and write its gradient to `gradient_out` if given."""
        gradient = _EMPTY_GRADIENT if gradient_out is None else _view_as_blocks(gradient_out)
        self._evaluate_field(field, self.log_densities, gradient)
        return self._sum_log_densities()

    def compute_pixel_log_densities(self, field: PaddedField) -> Float32Array:
        """Return the log likelihood (padded pixel,) of each pixel, up to a constant."""
        self._evaluate_field(field, self.log_densities)
        return self.log_densities.ravel().copy()

    def compute_class_mean_gradient(self, field: PaddedField) -> tuple[float, Matrix]:
        """Return the log likelihood and its gradient (class, component) with respect to the class means."""
        group_count = math.ceil(len(self.observed_mask) / BLOCKS_PER_GROUP)
        group_gradients = np.empty((group_count, *self.mixing.mean.shape))
        field_gradient = _view_as_blocks(np.empty_like(field))
        self._evaluate_field(field, self.log_densities, field_gradient, group_gradients)
        return self._sum_log_densities(), group_gradients.sum(0)

    def compute_negative_hessians(self, field: PaddedField) -> Float32Array:
        """Return each pixel's negative Hessian (ratio, ratio, padded pixel), by forward differences."""
        gradient = np.empty_like(field)
        self.compute_gradient(field, gradient)
        offsets = FINITE_DIFFERENCE_STEP * np.eye(len(field), dtype=np.float32)
        offset_gradients = np.empty((len(field), *field.shape), np.float32)
        for offset, offset_gradient in zip(offsets, offset_gradients, strict=True):
            self.compute_gradient(field + offset[:, None], offset_gradient)
        return np.asarray((gradient - offset_gradients) / FINITE_DIFFERENCE_STEP)

    def update_pixels(
        self, kernel: Callable[..., None], field: PaddedField, prior_means: PaddedField, *arguments: Any
    ) -> PaddedField:
        """Return `field` after `kernel` has updated each pixel under an independent normal prior."""
        field_blocks = _view_as_blocks(field + self.field_mean)
        self._run_kernel(kernel, field_blocks, _view_as_blocks(prior_means + self.field_mean), *arguments)
        return np.asarray(field_blocks.reshape(field.shape) - self.field_mean, np.float32)

    def select_pixels(self, pixel_indices: IndexArray) -> FieldLikelihood:
        """Return the likelihood of the pixels at `pixel_indices`, with no `field_mean` or parameters set."""
        observed_indices = np.flatnonzero(self.observed_mask.ravel()[pixel_indices])
        blocks, lanes = np.divmod(pixel_indices[observed_indices], LANE_COUNT)
        return FieldLikelihood(
            self.scores[blocks, :, lanes], observed_indices, len(pixel_indices), len(self.basis), threads=1
        )
