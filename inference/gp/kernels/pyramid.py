"""A multigrid approximation to the posterior covariance of a field, which is applied in linear time.

The prior is approximated by white noise of variance v on each grid, interpolated to the pixels. With
T = (I + v Hessian)⁻¹ in each cell, and U the interpolation, the covariance on one grid is
P = v T + T U P' Uᵀ T, where P' is that of the next coarser grid. The grids are concatenated in flat arrays.
"""

from typing import NamedTuple

import numpy as np

from bayesunmix.core.types import Float32Array, IndexArray
from bayesunmix.inference.simd.blocks import LANE_COUNT, LaneArray
from bayesunmix.inference.simd.compilation import create_kernel_decorator, jit_kernel
from bayesunmix.inference.simd.memory import store_lanes
from bayesunmix.inference.simd.normal import compute_normal_quantile
from bayesunmix.inference.simd.uniform import draw_uniform_pair

# Linear interpolation weights of the nearer and the farther coarse cell.
NEAR_WEIGHT = np.float32(0.75)
FAR_WEIGHT = np.float32(0.25)
CELLS_PER_CHUNK = 1024  # small enough for the processor's cache

# These loops rely on LLVM's auto-vectoriser, which needs permission to reassociate sums.
jit_vectorised_kernel = create_kernel_decorator(
    nogil=True, error_model="numpy", fastmath={"reassoc", "contract"}
)


class Pyramid(NamedTuple):
    """The factors of the covariance P on all grids, from the finest to the coarsest."""

    grids: IndexArray  # (level, 3): the index of the first cell, the height and the width
    variances: Float32Array  # (level,): v
    damping: Float32Array  # (ratio, ratio, cell): T
    roots: Float32Array  # (ratio, ratio, cell): square roots of v T
    work: Float32Array  # (2, ratio, cell)


@jit_vectorised_kernel
def restrict_grid(
    fine: Float32Array, height: int, width: int, coarse: Float32Array, buffer: Float32Array
) -> None:
    """Set `coarse` to the transpose of the interpolation applied to the flat grid `fine` (height * width,).

    `buffer` is scratch space of length `width` + 3.
    """
    coarse_width = (width + 1) // 2
    for i in range((height + 1) // 2):
        last_row = 2 * i + 2 if 2 * i + 2 < height else 2 * i + 1
        above = fine[max(2 * i - 1, 0) * width :]
        upper = fine[2 * i * width :]
        lower = fine[min(2 * i + 1, height - 1) * width :]
        below = fine[min(last_row, height - 1) * width :]
        lower_weight = np.float32(1 if 2 * i + 1 < height else 0)
        interior = buffer[1:]
        for j in range(width):
            interior[j] = (
                FAR_WEIGHT * above[j]
                + NEAR_WEIGHT * upper[j]
                + lower_weight * (NEAR_WEIGHT * lower[j] + FAR_WEIGHT * below[j])
            )
        buffer[0] = buffer[1]
        buffer[width + 1] = buffer[width] if width % 2 == 0 else 0
        buffer[width + 2] = 0
        coarse_row = coarse[i * coarse_width :]
        for j in range(coarse_width):
            coarse_row[j] = FAR_WEIGHT * (buffer[2 * j] + buffer[2 * j + 3]) + NEAR_WEIGHT * (
                buffer[2 * j + 1] + buffer[2 * j + 2]
            )


@jit_vectorised_kernel
def _add_interpolation(
    coarse: Float32Array, height: int, width: int, fine: Float32Array, buffer: Float32Array
) -> None:
    """Add the bilinear interpolation of `coarse` to the flat grid `fine` (height * width,)."""
    coarse_width = (width + 1) // 2
    last_row = (height - 1) // 2
    for i in range(height):
        far_index = min(max(i // 2 + 2 * (i % 2) - 1, 0), last_row)
        near_row = coarse[i // 2 * coarse_width :]
        far_row = coarse[far_index * coarse_width :]
        interior = buffer[1:]
        fine_row = fine[i * width :]
        for j in range(coarse_width):
            interior[j] = NEAR_WEIGHT * near_row[j] + FAR_WEIGHT * far_row[j]
        buffer[0] = buffer[1]
        buffer[coarse_width + 1] = buffer[coarse_width]
        for j in range(width // 2):
            fine_row[2 * j] += NEAR_WEIGHT * buffer[j + 1] + FAR_WEIGHT * buffer[j]
            fine_row[2 * j + 1] += NEAR_WEIGHT * buffer[j + 1] + FAR_WEIGHT * buffer[j + 2]
        if width % 2 == 1:
            fine_row[width - 1] += NEAR_WEIGHT * buffer[coarse_width] + FAR_WEIGHT * buffer[coarse_width - 1]


@jit_vectorised_kernel
def _add_products(
    matrices: Float32Array, vectors: Float32Array, start: int, stop: int, out: Float32Array
) -> None:
    """Add the matrix-vector product of each cell from `start` to `stop` to `out` (ratio, cell)."""
    for chunk_start in range(start, stop, CELLS_PER_CHUNK):
        cell_count = min(CELLS_PER_CHUNK, stop - chunk_start)
        for i in range(len(matrices)):
            totals = out[i, chunk_start:]
            for j in range(len(matrices)):
                coefficients = matrices[i, j, chunk_start:]
                values = vectors[j, chunk_start:]
                for cell in range(cell_count):
                    totals[cell] += coefficients[cell] * values[cell]


@jit_vectorised_kernel
def _propagate_to_finest_grid(pyramid: Pyramid, buffer: Float32Array) -> None:
    """From the coarsest grid to the finest, apply `work[0] += U work[1]` and then `work[1] += T work[0]`."""
    inputs = pyramid.work[0]
    outputs = pyramid.work[1]
    grids = pyramid.grids
    for level in range(len(grids) - 1, -1, -1):
        start, height, width = grids[level]
        if level + 1 < len(grids):
            for ratio in range(len(inputs)):
                coarse = outputs[ratio, grids[level + 1, 0] :]
                _add_interpolation(coarse, height, width, inputs[ratio, start:], buffer)
        _add_products(pyramid.damping, inputs, start, start + height * width, outputs)


@jit_vectorised_kernel
def advance_leapfrog(
    pyramid: Pyramid,
    likelihood_gradient: Float32Array,
    precision_product: Float32Array,
    velocity_step: float,
    position_step: float,
    velocity: Float32Array,
    field: Float32Array,
) -> float:
    """Advance `velocity` and then `field` (ratio, pixel) in place, and return the change in kinetic energy.

    The log posterior's gradient is `likelihood_gradient` minus `precision_product`, the prior precision
    times the field. The inverse mass matrix is P. The energy change does not require its inverse.
    """
    inputs = pyramid.work[0]
    outputs = pyramid.work[1]
    grids = pyramid.grids
    pixel_count = grids[0, 1] * grids[0, 2]
    buffer = np.empty(grids[0, 2] + 3, np.float32)
    for ratio in range(len(inputs)):
        gradient = inputs[ratio]
        likelihood_term = likelihood_gradient[ratio]
        prior_term = precision_product[ratio]
        for cell in range(pixel_count):
            gradient[cell] = likelihood_term[cell] - prior_term[cell]

    outputs[:] = 0
    for level in range(len(grids)):
        start, height, width = grids[level]
        has_coarser_grid = level + 1 < len(grids)
        if has_coarser_grid:
            _add_products(pyramid.damping, inputs, start, start + height * width, outputs)
        for ratio in range(len(inputs)):
            if has_coarser_grid:
                restrict_grid(
                    outputs[ratio, start:], height, width, inputs[ratio, grids[level + 1, 0] :], buffer
                )
            gradient = inputs[ratio, start:]
            damped_gradient = outputs[ratio, start:]
            variance = pyramid.variances[level]
            for cell in range(height * width):
                gradient[cell] = variance * gradient[cell]
                damped_gradient[cell] = 0
    _propagate_to_finest_grid(pyramid, buffer)

    inner_product = 0.0
    half_step = np.float32(velocity_step / 2)
    field_step = np.float32(position_step)
    for ratio in range(len(inputs)):
        acceleration = outputs[ratio]
        likelihood_term = likelihood_gradient[ratio]
        prior_term = precision_product[ratio]
        ratio_velocity = velocity[ratio]
        ratio_field = field[ratio]
        for cell in range(pixel_count):
            midpoint_velocity = ratio_velocity[cell] + half_step * acceleration[cell]
            inner_product += (likelihood_term[cell] - prior_term[cell]) * midpoint_velocity
            ratio_velocity[cell] = midpoint_velocity + half_step * acceleration[cell]
            ratio_field[cell] += field_step * ratio_velocity[cell]
    return velocity_step * inner_product


@jit_kernel
def _fill_standard_normal(key: np.uint64, out: LaneArray) -> None:
    """Fill `out` (block, lane) with standard normal variates from the stream `key`."""
    for block in range(len(out)):
        uniform, _ = draw_uniform_pair(key, block)
        store_lanes(out, (block,), compute_normal_quantile(uniform))


@jit_kernel
def draw_velocity(key: np.uint64, pyramid: Pyramid, out: Float32Array) -> None:
    """Fill `out` (ratio, pixel) with a normal draw of mean 0 and covariance P."""
    inputs = pyramid.work[0]
    outputs = pyramid.work[1]
    grids = pyramid.grids
    cell_count = grids[-1, 0] + grids[-1, 1] * grids[-1, 2]
    _fill_standard_normal(key, inputs.reshape(-1, LANE_COUNT))
    outputs[:] = 0
    _add_products(pyramid.roots, inputs, 0, cell_count, outputs)
    inputs[:] = 0
    _propagate_to_finest_grid(pyramid, np.empty(grids[0, 2] + 3, np.float32))
    for ratio in range(len(out)):
        for cell in range(grids[0, 1] * grids[0, 2]):
            out[ratio, cell] = outputs[ratio, cell]
