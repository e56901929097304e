"""A PyTensor operation for the log densities of many multivariate t distributions, with their gradients.

NUTS needs one density for every pixel and support. PyTensor would factorise and differentiate each small
matrix separately. Here a batch of matrices is the innermost axis, so the loops vectorise.

This module registers the operation with PyTensor's Numba backend, which is not a public interface.
"""

import math
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.gradient import grad_not_implemented
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import register_funcify_default_op_cache_key
from pytensor.tensor import TensorVariable

from bayesunmix.core.jit_cache import cached_njit
from bayesunmix.core.types import FloatArray, IndexArray, Matrix, Vector

BATCH_SIZE = 32
DIFFERENTIABLE_INPUT_COUNT = 3  # the weights, the mean and the brightness variance

compile_kernel = cached_njit(error_model="numpy", fastmath={"contract"})


@compile_kernel
def _pack_matrices(matrices: FloatArray) -> tuple[IndexArray, Matrix]:
    """Pack the lower triangles of symmetric `matrices` (term, n, n), bordered by a zero row and column.

    Returns the entry index (n + 1, n + 1) of each element, and the packed array (entry, term).
    """
    term_count, size, _ = matrices.shape
    entry_index = np.empty((size + 1, size + 1), np.intp)
    packed_matrices = np.zeros(((size + 1) * (size + 2) // 2, term_count))
    for i in range(size + 1):
        for j in range(i + 1):
            entry_index[i, j] = i * (i + 1) // 2 + j
            entry_index[j, i] = entry_index[i, j]
            if i < size:
                for term in range(term_count):
                    packed_matrices[entry_index[i, j], term] = matrices[term, i, j]
    return entry_index, packed_matrices


@compile_kernel
def _apply_sweep_operator(packed: Matrix, entry_index: IndexArray) -> Vector:
    """Overwrite [[C, r], [r', 0]] with [[-C^-1, C^-1 r], [., -r' C^-1 r]], and return log |C| (batch,).

    `packed` (entry, batch) holds the lower triangles, in the order of `entry_index`.
    """
    size = len(entry_index) - 1
    column = np.empty((size + 1, BATCH_SIZE))
    scaled_column = np.empty((size + 1, BATCH_SIZE))
    log_determinant = np.zeros(BATCH_SIZE)
    for k in range(size):
        inverse_pivot = 1 / packed[entry_index[k, k]]
        log_determinant -= np.log(inverse_pivot)
        for i in range(size + 1):
            for lane in range(BATCH_SIZE):
                column[i, lane] = packed[entry_index[i, k], lane]
                scaled_column[i, lane] = column[i, lane] * inverse_pivot[lane]
        for i in range(size + 1):
            for j in range(i + 1):
                entry = packed[entry_index[i, j]]
                left = column[i]
                right = scaled_column[j]
                for lane in range(len(entry)):
                    entry[lane] -= left[lane] * right[lane]
        for i in range(size + 1):
            for lane in range(BATCH_SIZE):
                packed[entry_index[i, k], lane] = -inverse_pivot[lane] if i == k else scaled_column[i, lane]
    return log_determinant


@compile_kernel
def _convert_to_scale_gradient(
    packed: Matrix, entry_index: IndexArray, t_weight: Vector, batch_mean: Matrix
) -> Matrix:
    """Overwrite -C^-1 in the swept `packed` with the gradient of the log density by each entry of C.

    `t_weight` (batch,) is (nu + n) / (nu + r' C^-1 r). Returns (G + G') m with shape (component, batch), for
    that lower triangular gradient G and `batch_mean` m.
    """
    size = len(batch_mean)
    solved_residual = packed[entry_index[size, 0] :]
    gradient_times_mean = np.zeros((size, BATCH_SIZE))
    for i in range(size):
        for j in range(i + 1):
            entry = packed[entry_index[i, j]]
            factor = 0.5 if i == j else 1.0
            for lane in range(len(entry)):
                entry[lane] = factor * (
                    entry[lane] + t_weight[lane] * solved_residual[i, lane] * solved_residual[j, lane]
                )
            for lane in range(len(entry)):
                gradient_times_mean[i, lane] += entry[lane] * batch_mean[j, lane]
            for lane in range(len(entry)):
                gradient_times_mean[j, lane] += entry[lane] * batch_mean[i, lane]
    return gradient_times_mean


@compile_kernel
def _compute_densities_and_gradients(
    weights: Matrix,
    mean: Matrix,
    brightness_variance: Vector,
    matrices: FloatArray,
    points: Matrix,
    degrees_of_freedom: Vector,
) -> tuple[Vector, Matrix, Matrix, Vector]:
    """Return each row's log density, and its gradients by the first three arguments."""
    row_count, size = mean.shape
    term_count = len(matrices)
    nu = degrees_of_freedom[0]
    entry_index, packed_matrices = _pack_matrices(matrices)
    log_constant = math.lgamma((nu + size) / 2) - math.lgamma(nu / 2) - size / 2 * math.log(nu * math.pi)
    log_density = np.empty(row_count)
    weight_gradient = np.empty((row_count, term_count))
    mean_gradient = np.empty((row_count, size))
    brightness_gradient = np.empty(row_count)
    batch_weights = np.empty((term_count, BATCH_SIZE))
    batch_mean = np.empty((size, BATCH_SIZE))
    batch_brightness = np.empty(BATCH_SIZE)
    for start in range(0, row_count, BATCH_SIZE):
        rows = np.minimum(np.arange(start, start + BATCH_SIZE), row_count - 1)  # padded with the last row
        for lane, row in enumerate(rows):
            batch_brightness[lane] = brightness_variance[row]
            for term in range(term_count):
                batch_weights[term, lane] = weights[row, term]
            for i in range(size):
                batch_mean[i, lane] = mean[row, i]

        # Assemble each scale matrix, bordered by its residual.
        packed = packed_matrices @ batch_weights
        for i in range(size):
            for lane, row in enumerate(rows):
                packed[entry_index[size, i], lane] = points[row, i] - batch_mean[i, lane]
            for j in range(i + 1):
                entry = packed[entry_index[i, j]]
                left = batch_mean[i]
                right = batch_mean[j]
                for lane in range(len(entry)):
                    entry[lane] += batch_brightness[lane] * left[lane] * right[lane]

        log_determinant = _apply_sweep_operator(packed, entry_index)
        solved_residual = packed[entry_index[size, 0] :]
        squared_distance = -packed[-1]
        t_weight = (nu + size) / (nu + squared_distance)
        gradient_times_mean = _convert_to_scale_gradient(packed, entry_index, t_weight, batch_mean)
        batch_weight_gradient = packed_matrices.T @ packed
        for lane, row in enumerate(rows):
            deviance = log_determinant[lane] + (nu + size) * math.log1p(squared_distance[lane] / nu)
            log_density[row] = log_constant - deviance / 2
            brightness_gradient[row] = 0.0
            for term in range(term_count):
                weight_gradient[row, term] = batch_weight_gradient[term, lane]
            for i in range(size):
                mean_gradient[row, i] = (
                    t_weight[lane] * solved_residual[i, lane]
                    + batch_brightness[lane] * gradient_times_mean[i, lane]
                )
                brightness_gradient[row] += gradient_times_mean[i, lane] * batch_mean[i, lane] / 2
    return log_density, weight_gradient, mean_gradient, brightness_gradient


class _StudentTLogDensityOp(Op):
    """`_compute_densities_and_gradients` as a PyTensor operation. Only its first output is differentiable."""

    __props__ = ()

    def make_node(self, *inputs: ArrayLike | TensorVariable) -> Apply:
        outputs = [pt.dvector(), pt.dmatrix(), pt.dmatrix(), pt.dvector()]
        return Apply(self, [pt.as_tensor(value).astype("float64") for value in inputs], outputs)

    def perform(self, node: Apply, inputs: list[FloatArray], outputs: list[list[Any]]) -> None:
        for storage, value in zip(outputs, _compute_densities_and_gradients(*inputs), strict=True):
            storage[0] = value

    def pullback(
        self, inputs: list[TensorVariable], outputs: list[TensorVariable], cotangents: list[TensorVariable]
    ) -> list[TensorVariable]:
        gradients = [(cotangents[0] * row_gradients.T).T for row_gradients in outputs[1:]]
        constant_indices = range(DIFFERENTIABLE_INPUT_COUNT, len(inputs))
        return gradients + [grad_not_implemented(self, index, inputs[index]) for index in constant_indices]


@register_funcify_default_op_cache_key(_StudentTLogDensityOp)
def _get_numba_implementation(op: _StudentTLogDensityOp, **_: Any) -> tuple[Callable[..., Any], int]:
    """Return the kernel, and a checksum of this file that versions it in PyTensor's cache."""
    return _compute_densities_and_gradients, zlib.crc32(Path(__file__).read_bytes())


def compute_student_t_log_densities(
    weights: TensorVariable,
    mean: TensorVariable,
    brightness_variance: TensorVariable,
    matrices: FloatArray | TensorVariable,
    points: Matrix | TensorVariable,
    degrees_of_freedom: float,
) -> TensorVariable:
    """Return the multivariate t log density (row,) of each row of `points` (row, component).

    A row has `mean` m and the scale matrix sum_j weights_j matrices_j + brightness_variance m m', for
    `weights` (row, term) and `matrices` (term, component, component). The result is differentiable with
    respect to `weights`, `mean` and `brightness_variance`.
    """
    row_variances = pt.broadcast_to(brightness_variance, (mean.shape[0],))
    operation = _StudentTLogDensityOp()
    return operation(weights, mean, row_variances, matrices, points, np.array([degrees_of_freedom]))[0]
