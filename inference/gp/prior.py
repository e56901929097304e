"""The prior of the field, whose covariance is diagonal in the discrete cosine transform (DCT)."""

from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np
from scipy import fft

from bayesunmix.core.types import Float32Array
from bayesunmix.inference.gp.kernels.parity import merge_parities, split_parities
from bayesunmix.inference.gp.likelihood import PaddedField, pad_field
from bayesunmix.inference.steps.model_access import ModelValues
from bayesunmix.models.distributions.matern_lattice import MaternLattice, build_dct_matrix

MAX_DENSE_SIDE_PIXELS = 200  # up to this side length, two matrix products are faster than the FFT
LENGTH_SCALE_CACHE_SIZE = 6  # the current length scale, and the proposals of one iteration


def _split_dct_matrix(dct_matrix: Float32Array) -> tuple[Float32Array, Float32Array]:
    """Return the forward and inverse DCT matrices (parity, half, half) for the output of `split_parities`."""
    size = len(dct_matrix)
    half_size = (size + 1) // 2
    forward = np.zeros((2, half_size, half_size), np.float32)
    forward[0] = dct_matrix[::2, :half_size]
    forward[1, : size // 2] = dct_matrix[1::2, :half_size]
    inverse = forward.mT.copy()
    forward[:, :, size // 2 :] /= 2  # the middle element of an odd size is its own reflection
    return forward, inverse


def _transform_parities(
    y_matrices: Float32Array, parts: Float32Array, x_matrices: Float32Array
) -> Float32Array:
    """Multiply `parts` (y parity, x parity, y, ratio, x) by one matrix per parity along each axis."""
    transformed = y_matrices[:, None] @ parts.reshape(2, 2, parts.shape[2], -1)
    return np.asarray(transformed.reshape(2, 2, -1, parts.shape[4]) @ x_matrices).reshape(parts.shape)


class FieldPrior:
    """The Matérn prior of a field on `lattice`. `set_parameters` sets its amplitude and length scale."""

    def __init__(
        self, lattice: MaternLattice, threads: int, max_dense_side: int = MAX_DENSE_SIDE_PIXELS
    ) -> None:
        height, width = lattice.shape
        self.lattice = lattice
        self.threads = threads
        self.pixel_count = height * width
        float32_lattice = replace(lattice, dtype=np.float32)
        self._compute_unit_variances = lru_cache(LENGTH_SCALE_CACHE_SIZE)(
            float32_lattice.compute_unit_variances
        )
        self.is_dense = max(height, width) <= max_dense_side
        if self.is_dense:
            self.y_dct = build_dct_matrix(height).astype(np.float32)
            self.x_dct = build_dct_matrix(width).astype(np.float32)
            self.y_dct_transposed = self.y_dct.T.copy()
            self.x_dct_transposed = self.x_dct.T.copy()
            self.y_parity_dct, self.y_parity_inverse_dct = _split_dct_matrix(self.y_dct)
            # The matrices along x multiply from the right.
            forward, inverse = _split_dct_matrix(self.x_dct)
            self.x_parity_dct = forward.mT.copy()
            self.x_parity_inverse_dct = inverse.mT.copy()

    def compute_unit_variances(self, length_scale: float | None) -> Float32Array:
        """Return the variances (y, x) of the DCT coefficients at amplitude 1, excluding the field mean."""
        return self._compute_unit_variances(None if length_scale is None else float(length_scale))

    def set_parameters(self, values: ModelValues) -> None:
        """Set the `variances` and `precisions` (y, x) of the DCT coefficients from `values`."""
        unit_variances = self.compute_unit_variances(values.get("length_scale"))
        self.variances = float(values["amplitude"]) ** 2 * unit_variances
        self.variances[0, 0] += self.lattice.mean_variances[0, 0]
        self.precisions = 1 / self.variances
        self.__dict__.pop("_parity_precisions", None)  # invalidate the cached property

    @cached_property
    def _parity_precisions(self) -> Float32Array:
        """`precisions` in the layout of `split_parities`, with a ratio axis of length 1."""
        height, width = self.lattice.shape
        parts = np.zeros((2, 2, (height + 1) // 2, 1, (width + 1) // 2), np.float32)
        for y_parity, x_parity in np.ndindex(2, 2):
            part = self.precisions[y_parity::2, x_parity::2]
            parts[y_parity, x_parity, : len(part), 0, : part.shape[1]] = part
        return parts

    def to_grid(self, field: PaddedField) -> Float32Array:
        """Return `field` without its padding, with shape (ratio, y, x)."""
        return field[:, : self.pixel_count].reshape(len(field), *self.lattice.shape)

    def to_coefficients(self, field: PaddedField) -> Float32Array:
        """Return the orthonormal DCT coefficients (ratio, y, x) of `field`."""
        if self.is_dense:
            return np.asarray(self.y_dct @ self.to_grid(field) @ self.x_dct_transposed)
        return np.asarray(fft.dctn(self.to_grid(field), axes=(1, 2), norm="ortho", workers=self.threads))

    def from_coefficients(self, coefficients: Float32Array) -> Float32Array:
        """Return the unpadded field (ratio, pixel) of the DCT `coefficients`, which may be overwritten."""
        if self.is_dense:
            grid = self.y_dct_transposed @ coefficients @ self.x_dct
        else:
            grid = fft.idctn(coefficients, axes=(1, 2), norm="ortho", overwrite_x=True, workers=self.threads)
        return np.asarray(grid.reshape(len(grid), -1))

    def apply_precision(self, field: PaddedField) -> Float32Array:
        """Return the product (ratio, pixel) of the prior precision matrix and `field`, unpadded."""
        if self.is_dense:
            parts = split_parities(field, *self.lattice.shape)
            parts = _transform_parities(self.y_parity_dct, parts, self.x_parity_dct)
            parts *= self._parity_precisions
            parts = _transform_parities(self.y_parity_inverse_dct, parts, self.x_parity_inverse_dct)
            return merge_parities(parts, *self.lattice.shape)
        coefficients = self.to_coefficients(field)
        coefficients *= self.precisions
        return self.from_coefficients(coefficients)

    def compute_power_spectrum(self, field: PaddedField) -> Float32Array:
        """Return the squared DCT coefficients (y, x) of `field`, summed over the ratios."""
        return np.asarray(np.square(self.to_coefficients(field)).sum(0))

    def compute_condition_number(self) -> float:
        """Return the condition number of the prior covariance, excluding the constant mode."""
        variances = self.variances.ravel()[1:]
        return float(variances.max() / variances.min()) if len(variances) else 1.0

    def draw_smooth_component(
        self, rng: np.random.Generator, field: PaddedField
    ) -> tuple[PaddedField, float]:
        """Decompose `field` into a smooth component and white noise of the largest variance possible.

        Returns a draw of the smooth component, given which the pixels are independent, and the
        precision of the white noise.
        """
        noise_precision = self.precisions.max()
        shrinkage = 1 - self.precisions / noise_precision
        coefficients = self.to_coefficients(field)
        coefficients *= shrinkage
        conditional_sds = np.sqrt(shrinkage / noise_precision)
        coefficients += conditional_sds * rng.standard_normal(coefficients.shape, np.float32)
        return pad_field(self.from_coefficients(coefficients)), float(noise_precision)
