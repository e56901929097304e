"""Credible regions on the simplex, from draws of one pixel's fractions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import factorial, gamma

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.stats import norm, qmc

from bayesunmix.core.errors import InputError
from bayesunmix.core.geometry import closure, ilr, ilr_inverse, ilr_log_volume
from bayesunmix.core.types import BoolArray, FloatArray, Matrix, Vector
from bayesunmix.diagnostics.density import SimplexDensity
from bayesunmix.diagnostics.draws import replace_zeros, validate_draws

MIN_REGION_DRAW_COUNT = 20
MIN_COMPONENT_PROPORTION = 0.02  # of the draws; a connected component with fewer is not counted
LOG2_SOBOL_POINT_COUNT = 14


def three_parts(fractions: ArrayLike, parts: Sequence[int]) -> FloatArray:
    """Reduce compositions to three parts.

    Parameters
    ----------
    fractions : array_like of shape (..., endmember)
        Compositions.
    parts : sequence of int
        Two or three distinct endmember indices. With two, the third part is the sum of all other
        fractions. With three, the result is their subcomposition: they are rescaled to sum to 1, or
        set to 1/3 each where all three are 0.

    Returns
    -------
    ndarray of shape (..., 3)
        Ternary compositions.

    Raises
    ------
    InputError
        If `parts` does not hold two or three distinct valid indices.
    """
    values = np.asarray(fractions, float)
    class_count = values.shape[-1]
    valid_indices = set(parts) & set(range(class_count))
    if len(parts) not in (2, 3) or len(valid_indices) != len(parts):
        raise InputError(
            f"parts is {list(parts)}; expected two or three different indices from 0 to {class_count - 1}"
        )
    selected = values[..., list(parts)]
    if len(parts) == 2:
        remainder = np.delete(values, parts, -1).sum(-1, keepdims=True)
        return np.concatenate([selected, remainder], -1)
    is_all_zero = selected.sum(-1, keepdims=True) == 0
    return np.asarray(closure(np.where(is_all_zero, 1.0, selected)))


def _compute_score_threshold(leave_one_out_scores: Vector, prob: float) -> float:
    """Return the value that the score of a new draw stays below with probability `prob`."""
    if not 0 < prob < 1:
        raise InputError(f"prob is {prob!r}; expected a number strictly between 0 and 1")
    return float(np.quantile(leave_one_out_scores, prob, method="weibull"))


@dataclass(frozen=True)
class HighestDensityRegion:
    """The set of fractions whose Euclidean density is at least `level`.

    Attributes
    ----------
    density : SimplexDensity
        Kernel density estimate. Calling it with fractions (..., part) returns their densities.
    level : float
        Density threshold, relative to the uniform distribution.
    prob : float
        Probability mass of the region.
    """

    density: SimplexDensity
    level: float
    prob: float

    def contains(self, fractions: ArrayLike) -> BoolArray:
        """Test whether compositions lie in the region.

        Parameters
        ----------
        fractions : array_like of shape (..., part)
            Compositions with as many parts as the draws.

        Returns
        -------
        ndarray of bool, of shape (...)
            True inside the region.

        Raises
        ------
        InputError
            If the number of parts differs from that of the draws.
        """
        return np.asarray(self.density(fractions) >= self.level)

    @cached_property
    def _cell_mask(self) -> BoolArray:
        return np.asarray(self.density.values >= self.level)

    @property
    def area(self) -> float:
        """Area of the region, as a proportion of the simplex."""
        return float(self.density.interior_proportion[self._cell_mask].sum() * self.density.cell_area)

    @property
    def parts(self) -> int:
        """Number of connected components that contain at least 2% of the draws."""
        labels, component_count = ndimage.label(self._cell_mask & self.density.support_mask)
        draw_counts = ndimage.sum_labels(self.density.counts, labels, np.arange(1, component_count + 1))
        return int(np.sum(draw_counts >= MIN_COMPONENT_PROPORTION * self.density.counts.sum()))


def hdr(draws: ArrayLike, prob: float = 0.9) -> HighestDensityRegion:
    """Estimate the highest-density region: the smallest region with probability mass `prob`.

    Parameters
    ----------
    draws : array_like of shape (sample, 2) or (sample, 3)
        At least 20 draws of one pixel's fractions. Use `three_parts` for more materials.
    prob : float, default 0.9
        Probability mass of the region.

    Returns
    -------
    HighestDensityRegion
        The region, with its `area`, its number of `parts` and the method `contains`.

    Raises
    ------
    InputError
        If `draws` has another shape or does not hold compositions, or `prob` is not between 0 and 1.
    """
    values = validate_draws(draws, MIN_REGION_DRAW_COUNT)
    density = SimplexDensity.from_draws(values)
    level = -_compute_score_threshold(-density.compute_leave_one_out_density(values), prob)
    # Lower the level slightly, so that rounding does not exclude draws that are tied at a vertex.
    return HighestDensityRegion(density, max(level, 1e-12) * (1 - 1e-9), prob)


@dataclass(frozen=True)
class Ellipsoid:
    """An ellipsoid in ilr coordinates, pushed forward to the simplex.

    Attributes
    ----------
    centre : ndarray of shape (part - 1,)
        Centre, in ilr coordinates.
    axes : ndarray of shape (part - 1, part - 1)
        Linear map from the unit ball to the centred ellipsoid.
    prob : float
        Probability mass of the region.
    """

    centre: Vector
    axes: Matrix
    prob: float

    def contains(self, fractions: ArrayLike) -> BoolArray:
        """Test whether compositions lie in the region.

        Parameters
        ----------
        fractions : array_like of shape (..., part)
            Compositions with as many parts as the draws. An exact zero counts as 0.001.

        Returns
        -------
        ndarray of bool, of shape (...)
            True inside the region.
        """
        offsets = ilr(replace_zeros(np.asarray(fractions, float))) - self.centre
        return np.asarray(np.sum((offsets @ np.linalg.inv(self.axes).T) ** 2, axis=-1) <= 1)

    def map_from_unit_ball(self, points: FloatArray) -> FloatArray:
        """Map points of the unit ball to the region.

        Parameters
        ----------
        points : ndarray of shape (..., part - 1)
            Points of the unit ball. Those of norm 1 map to the boundary of the region.

        Returns
        -------
        ndarray of shape (..., part)
            Compositions.
        """
        return np.asarray(ilr_inverse(self.centre + points @ self.axes.T))

    @property
    def area(self) -> float:
        """Area of the region as a proportion of the simplex, by quasi-Monte Carlo integration."""
        dimension = len(self.centre)
        sobol_points = qmc.Sobol(dimension + 1, rng=0).random_base2(LOG2_SOBOL_POINT_COUNT)
        directions = norm.ppf(sobol_points[:, 1:])
        radii = sobol_points[:, :1] ** (1 / dimension)
        points = directions / np.linalg.norm(directions, axis=1, keepdims=True) * radii
        ilr_volume = np.pi ** (dimension / 2) / gamma(dimension / 2 + 1) * abs(np.linalg.det(self.axes))
        jacobians = np.exp(ilr_log_volume(np.maximum(self.map_from_unit_ball(points), 1e-300)))
        return float(ilr_volume * jacobians.mean() * factorial(dimension))


def ellipsoid(draws: ArrayLike, prob: float = 0.9) -> Ellipsoid:
    """Estimate the ellipsoid of the ilr covariance that has probability mass `prob`.

    The radius is an empirical quantile of the leave-one-out Mahalanobis distances. A chi-square quantile
    would be valid only for Gaussian ilr coordinates.

    Parameters
    ----------
    draws : array_like of shape (sample, part)
        Draws of one pixel's fractions: at least 20, and at least twice the number of parts.
    prob : float, default 0.9
        Probability mass of the region.

    Returns
    -------
    Ellipsoid
        The region, with its `area` and the method `contains`.

    Raises
    ------
    InputError
        If `draws` has another shape or does not hold compositions, or `prob` is not between 0 and 1.
    """
    values = validate_draws(draws, max(MIN_REGION_DRAW_COUNT, 2 * np.shape(draws)[-1]))
    if values.ndim > 2:
        raise InputError(f"draws has shape {values.shape}; expected (sample, part) for one pixel")
    draw_count = len(values)
    coordinates = ilr(replace_zeros(values))
    centre = coordinates.mean(0)
    offsets = coordinates - centre
    cholesky_factor = np.linalg.cholesky(offsets.T @ offsets / draw_count + 1e-12 * np.eye(len(centre)))
    squared_distances = np.sum(np.linalg.solve(cholesky_factor, offsets.T) ** 2, axis=0)
    # The Sherman-Morrison formula gives each draw's squared distance under the moments of the other draws.
    leave_one_out = draw_count * squared_distances / np.maximum(draw_count - 1 - squared_distances, 1e-6)
    radius = np.sqrt(_compute_score_threshold(leave_one_out, prob) + 1e-6)
    return Ellipsoid(centre, cholesky_factor * radius, prob)
