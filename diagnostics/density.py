"""A boundary-corrected kernel estimate of the Euclidean density of two or three fractions."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import factorial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import BoolArray, FloatArray, Matrix, Vector
from bayesunmix.diagnostics.draws import SUM_TOLERANCE

CELLS_PER_BANDWIDTH = 5
MAX_CELLS_PER_AXIS = 600
GRID_MARGIN_BANDWIDTHS = 3  # between the outermost draws and the edge of the grid
KERNEL_RADIUS_BANDWIDTHS = 4
MIN_KERNEL_ASPECT_RATIO = 0.03  # keeps the kernel non-singular if all draws lie on one edge
MIN_KERNEL_MASS = 0.02  # in cubes of side one bandwidth; bounds the boundary correction


@dataclass(frozen=True)
class SimplexDensity:
    """A binned Gaussian kernel density estimate on the simplex.

    The grid is regular in coordinates that whiten the draws, so the resolution scales with the posterior.
    The smoothed counts are divided by the kernel mass inside the simplex. Densities are relative to the
    uniform distribution, whose density is 1.
    """

    origin: Vector  # (axis,): all fractions but the last, at cell 0
    cell_vectors: Matrix  # (axis, axis): each row is the change in those fractions per cell along one axis
    bandwidth: float  # in cells
    counts: FloatArray  # draws per cell

    @classmethod
    def from_draws(cls, draws: Matrix, minor_axis_scale: float = 1) -> Self:
        """Estimate the density of `draws` (sample, part).

        The kernel's minor axis is multiplied by `minor_axis_scale`, up to the length of its major axis.
        """
        if draws.ndim != 2 or draws.shape[1] > 3:
            raise InputError(
                f"draws has shape {draws.shape}; expected (sample, 2) or (sample, 3) for one pixel; "
                "use three_parts to reduce more materials to three"
            )
        points = draws[:, :-1]
        dimension = points.shape[1]
        variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(points.T)))
        widths = np.sqrt(np.maximum(variances, MIN_KERNEL_ASPECT_RATIO**2 * variances.max() + 1e-12))
        widths = np.minimum(minor_axis_scale * widths, widths.max())
        kernel_axes = len(draws) ** (-1 / (dimension + 4)) * widths[:, None] * directions.T  # Scott's rule
        whitened = points @ np.linalg.inv(kernel_axes)
        grid_start = whitened.min(0) - GRID_MARGIN_BANDWIDTHS
        grid_extent = np.ptp(whitened, axis=0) + 2 * GRID_MARGIN_BANDWIDTHS
        bandwidth = min(CELLS_PER_BANDWIDTH, MAX_CELLS_PER_AXIS / grid_extent.max())
        empty_grid = cls(
            origin=grid_start @ kernel_axes,
            cell_vectors=kernel_axes / bandwidth,
            bandwidth=bandwidth,
            counts=np.zeros((grid_extent * bandwidth).astype(int) + 2),
        )
        return empty_grid.bin_draws(draws)

    def bin_draws(self, draws: Matrix) -> Self:
        """Return the density of `draws` (sample, part) on this grid, with this kernel."""
        counts = np.zeros(self.counts.shape)
        np.add.at(counts, tuple(np.rint(self._to_grid_coordinates(draws)).astype(int)), 1)
        return replace(self, counts=counts)

    def _to_grid_coordinates(self, fractions: FloatArray) -> FloatArray:
        """Convert `fractions` (..., part) to continuous cell indices (axis, ...)."""
        return np.moveaxis((fractions[..., :-1] - self.origin) @ np.linalg.inv(self.cell_vectors), -1, 0)

    def convolve_with_kernel(self, grid: FloatArray, bandwidth_divisor: float = 1) -> FloatArray:
        """Convolve `grid` with a Gaussian of peak 1 and SD `bandwidth / bandwidth_divisor`."""
        radius = int(KERNEL_RADIUS_BANDWIDTHS * self.bandwidth) + 1
        offsets = np.arange(-radius, radius + 1)
        weights = np.exp(-((bandwidth_divisor * offsets / self.bandwidth) ** 2) / 2)
        for axis in range(grid.ndim):
            grid = ndimage.correlate1d(grid, weights, axis, mode="constant")
        return grid

    @property
    def dimension(self) -> int:
        """Number of grid axes: one less than the number of parts."""
        return len(self.cell_vectors)

    @cached_property
    def fractions(self) -> FloatArray:
        """Fractions (..., part) at each cell. A cell outside the simplex has a negative fraction."""
        leading_parts = self.origin + np.moveaxis(np.indices(self.counts.shape), 0, -1) @ self.cell_vectors
        return np.concatenate([leading_parts, 1 - leading_parts.sum(-1, keepdims=True)], -1)

    @cached_property
    def _boundary_distance(self) -> FloatArray:
        """Signed distance of each cell from the boundary of the simplex, in cells; positive inside."""
        gradient_norms = np.linalg.norm(np.c_[self.cell_vectors, self.cell_vectors.sum(1)], axis=0)
        return np.asarray(np.min(self.fractions / gradient_norms, axis=-1))

    @property
    def interior_proportion(self) -> FloatArray:
        """Proportion of each cell that lies inside the simplex."""
        return np.clip(self._boundary_distance + 0.5, 0, 1)

    @property
    def support_mask(self) -> BoolArray:
        """True for the cells into which a draw can be binned."""
        return np.asarray(self._boundary_distance > -1)

    @property
    def cell_area(self) -> float:
        """Area of a cell, as a proportion of the simplex."""
        return float(abs(np.linalg.det(self.cell_vectors)) * factorial(self.dimension))

    @cached_property
    def draw_weight(self) -> FloatArray:
        """Density that one draw contributes to the cell that contains it."""
        kernel_mass = np.maximum(
            self.convolve_with_kernel(self.interior_proportion),
            MIN_KERNEL_MASS * self.bandwidth**self.dimension,
        )
        return np.asarray(1 / (kernel_mass * self.cell_area * self.counts.sum()))

    @cached_property
    def values(self) -> FloatArray:
        """Density at each cell."""
        return self.convolve_with_kernel(self.counts) * self.draw_weight

    def _interpolate_grid(self, grid: FloatArray, fractions: FloatArray) -> FloatArray:
        """Interpolate `grid` linearly at `fractions` (..., part)."""
        coordinates = self._to_grid_coordinates(fractions)
        interpolated = ndimage.map_coordinates(grid, coordinates.reshape(self.dimension, -1), order=1)
        return np.asarray(interpolated.reshape(coordinates.shape[1:]))

    def __call__(self, fractions: ArrayLike) -> FloatArray:
        """Return the density (...) at `fractions` (..., part). It is 0 outside the simplex."""
        points = np.asarray(fractions, float)
        part_count = self.dimension + 1
        if points.shape[-1:] != (part_count,):
            raise InputError(
                f"fractions has shape {points.shape}; expected {part_count} parts along the last axis"
            )
        is_on_simplex = np.all(points >= -1e-9, axis=-1) & (np.abs(points.sum(-1) - 1) < SUM_TOLERANCE)
        return np.where(is_on_simplex, self._interpolate_grid(self.values, points), 0)

    def compute_leave_one_out_density(self, draws: Matrix) -> Vector:
        """Return the density at each of the binned `draws`, without the contribution of that draw."""
        coordinates = self._to_grid_coordinates(draws)
        offsets = np.abs(coordinates - np.rint(coordinates))
        # The kernel of a draw, interpolated between its own cell and the adjacent one on each axis.
        kernel_at_draw = np.prod(1 - offsets * (1 - np.exp(-0.5 / self.bandwidth**2)), axis=0)
        self_contribution = kernel_at_draw * self._interpolate_grid(self.draw_weight, draws)
        return np.asarray((self(draws) - self_contribution) * len(draws) / (len(draws) - 1))
