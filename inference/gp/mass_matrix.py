"""Inverse mass matrices for the field, as multigrid pyramids. `kernels.pyramid` defines and applies them."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

from bayesunmix.core.geometry import ilr_basis
from bayesunmix.core.types import Float32Array, FloatArray, IndexArray, Matrix, Vector
from bayesunmix.inference.gp.kernels.pyramid import Pyramid, restrict_grid
from bayesunmix.inference.gp.likelihood import pad_field
from bayesunmix.inference.gp.prior import FieldPrior

# Multiplies the Hessian passed to each coarser grid, as the few low-frequency modes have the heaviest tails.
COARSE_HESSIAN_FACTOR = 0.7
FITTED_FREQUENCY_COUNT = 20  # per axis, at which the pyramid's variances are fitted to the prior's


def _restrict_grids(grids: Float32Array, height: int, width: int) -> Float32Array:
    """Restrict flattened `grids` (grid, cell) of shape (`height`, `width`) to half the resolution."""
    coarse_grids = np.empty((len(grids), math.ceil(height / 2) * math.ceil(width / 2)), np.float32)
    for grid, coarse_grid in zip(np.ascontiguousarray(grids, np.float32), coarse_grids, strict=True):
        restrict_grid(grid, height, width, coarse_grid, np.empty(width + 3, np.float32))
    return coarse_grids


def _compute_level_gains(size: int, level_count: int) -> tuple[IndexArray, list[Vector]]:
    """Return frequencies along an axis of length `size`, and the power gain of each level at them."""
    log_spaced = np.geomspace(1, size, FITTED_FREQUENCY_COUNT).astype(int)
    frequencies = np.unique(np.r_[0, log_spaced].clip(max=size - 1))
    modes = np.cos(np.pi * frequencies[:, None] * (np.arange(size) + 0.5) / size)
    modes /= np.linalg.norm(modes, axis=1, keepdims=True)
    gains = []
    for _ in range(level_count):
        gains.append(np.sum(modes**2, axis=1))
        modes = _restrict_grids(modes, 1, modes.shape[1])
    return frequencies, gains


def _fit_level_variances(dct_variances: Matrix, level_count: int) -> Vector:
    """Return white-noise variances (level,) whose sum over the levels approximates `dct_variances` (y, x)."""
    height, width = dct_variances.shape
    y_frequencies, y_gains = _compute_level_gains(height, level_count)
    x_frequencies, x_gains = _compute_level_gains(width, level_count)
    target_variances = dct_variances[np.ix_(y_frequencies, x_frequencies)]
    design = np.einsum("li,lj->ijl", y_gains, x_gains) / target_variances[..., None]
    column_scales = design.max((0, 1))
    solution, _ = nnls(design.reshape(-1, level_count) / column_scales, np.ones(target_variances.size))
    level_variances = solution / column_scales
    level_variances[0] = max(level_variances[0], dct_variances.min() / 2)
    return np.asarray(level_variances)


def _pack_cell_matrices(level_matrices: list[FloatArray]) -> Float32Array:
    """Concatenate each level's matrices (cell, ratio, ratio) into one array (ratio, ratio, padded cell)."""
    ratio_count = level_matrices[0].shape[1]
    entries = np.concatenate(level_matrices).reshape(-1, ratio_count**2).T
    return pad_field(entries).reshape(ratio_count, ratio_count, -1)


def _assemble_pyramid(
    grid_shapes: list[tuple[int, int]], level_variances: Vector, level_damping: list[FloatArray]
) -> Pyramid:
    """Return the pyramid with the damping matrices (cell, ratio, ratio) of each level."""
    first_cells = np.cumsum([0, *map(len, level_damping[:-1])])
    level_roots = [
        np.sqrt(variance) * np.linalg.cholesky(damping)
        for variance, damping in zip(level_variances, level_damping, strict=True)
    ]
    packed_damping = _pack_cell_matrices(level_damping)
    return Pyramid(
        grids=np.c_[first_cells, grid_shapes].astype(np.intp),
        variances=level_variances.astype(np.float32),
        damping=packed_damping,
        roots=_pack_cell_matrices(level_roots),
        work=np.zeros((2, *packed_damping.shape[1:]), np.float32),
    )


def build_posterior_pyramid(prior: FieldPrior, negative_hessians: NDArray[np.floating]) -> Pyramid:
    """Approximate the inverse of the prior precision plus `negative_hessians` (ratio, ratio, pixel)."""
    ratio_count = len(negative_hessians)
    grid_shapes = [prior.lattice.shape]
    while grid_shapes[-1] != (1, 1):
        height, width = grid_shapes[-1]
        grid_shapes.append((math.ceil(height / 2), math.ceil(width / 2)))
    level_variances = _fit_level_variances(prior.variances.astype(float), len(grid_shapes))

    level_damping = []
    hessians = negative_hessians[..., : prior.pixel_count].transpose(2, 0, 1)
    for grid_shape, variance in zip(grid_shapes, level_variances, strict=True):
        eigenvalues, eigenvectors = np.linalg.eigh((hessians + hessians.mT).astype(float) / 2)
        eigenvalues = np.maximum(eigenvalues, 0)[:, None]
        level_damping.append(eigenvectors / (1 + variance * eigenvalues) @ eigenvectors.mT)
        # The next level gets the Hessians with this level's white noise integrated out.
        marginal_hessians = eigenvectors * (eigenvalues / (1 + variance * eigenvalues)) @ eigenvectors.mT
        coarse_entries = _restrict_grids(marginal_hessians.reshape(-1, ratio_count**2).T, *grid_shape)
        hessians = COARSE_HESSIAN_FACTOR * coarse_entries.T.reshape(-1, ratio_count, ratio_count)
    return _assemble_pyramid(grid_shapes, level_variances, level_damping)


def build_constant_pyramid(prior: FieldPrior, class_count: int, use_mirror_map: bool) -> Pyramid:
    """Return the one-level preconditioner of a Langevin sampler.

    Langevin dynamics in the Aitchison metric are Euclidean in the ilr coordinates. With the entropic
    mirror map they are Euclidean in the additive log-ratio (alr) coordinates.
    """
    if use_mirror_map:
        basis = ilr_basis(class_count)
        ilr_to_alr = basis[:-1] - basis[-1]
        preconditioner = np.linalg.inv(ilr_to_alr.T @ ilr_to_alr)
    else:
        preconditioner = np.eye(class_count - 1)
    damping = np.tile(preconditioner, (prior.pixel_count, 1, 1))
    return _assemble_pyramid([prior.lattice.shape], np.ones(1), [damping])
