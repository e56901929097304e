"""A sample-splitting test of whether a pixel's posterior has more than one mode."""

import arviz_stats as azs
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.special import ndtr

from bayesunmix.core.types import BoolArray, Matrix
from bayesunmix.diagnostics.density import SimplexDensity
from bayesunmix.diagnostics.draws import validate_draws

MIN_DRAW_COUNT = 40
BLOCK_COUNT = 20  # blocks of consecutive draws, assigned alternately to the two halves
LEVEL_SET_COUNT = 40
# Modes lie along the major axis, so a wider minor axis lowers the variance without merging them.
MINOR_AXIS_SCALE = 2.5


def _find_two_modes(density: SimplexDensity) -> tuple[BoolArray, BoolArray] | None:
    """Return the cell masks of the highest mode and of the most prominent other mode, if there is one."""
    heights = np.sqrt(density.values) * (density.interior_proportion > 0)  # the root stabilizes the variance
    connectivity = np.ones((3,) * heights.ndim)
    max_prominence = 0.0
    modes = None
    for level in np.linspace(0, heights.max(), LEVEL_SET_COUNT + 2)[1:-1]:
        labels, component_count = ndimage.label(heights > level, connectivity)
        if component_count < 2:
            continue
        peaks = ndimage.maximum(heights, labels, np.arange(1, component_count + 1))
        second, first = np.argsort(peaks)[-2:]
        if peaks[second] - level > max_prominence:
            max_prominence = peaks[second] - level
            modes = (labels == first + 1, labels == second + 1)
    return modes


def _find_separating_line(first_mode: BoolArray, second_mode: BoolArray) -> BoolArray:
    """Return the mask of the cells that are equidistant from the two modes."""
    is_nearer_second = ndimage.distance_transform_edt(~second_mode) < ndimage.distance_transform_edt(
        ~first_mode
    )
    return np.asarray(ndimage.binary_dilation(is_nearer_second) & ~is_nearer_second)


def _compute_min_z_score(density: SimplexDensity, peak_indices: list[int], line_mask: BoolArray) -> float:
    """Return the smallest z-score of the density difference between a peak and a cell of the line."""
    # One pseudo-count per cell keeps the variance positive where there are no draws.
    variance = (density.convolve_with_kernel(density.counts, np.sqrt(2)) + 1) * density.draw_weight**2
    differences = density.values.flat[peak_indices][:, None] - density.values[line_mask]
    variance_sums = variance.flat[peak_indices][:, None] + variance[line_mask]
    return float(np.min(differences / np.sqrt(variance_sums - differences**2 / density.counts.sum())))


def _compute_relative_ess(draws: Matrix) -> float:
    """Return the smallest effective sample size of any part, divided by the number of draws; at most 1."""
    varying_parts = draws[:, np.ptp(draws, axis=0) > 0]
    ess = azs.ess(xr.DataArray(varying_parts[None], dims=("chain", "draw", "part")))
    return min(1.0, float(ess.min()) / len(draws))


def multimodality(draws: ArrayLike) -> float:
    """Test the null hypothesis that the density of the draws has a single mode.

    One half of the draws selects two peaks and a line that separates them. Under the null hypothesis,
    some point of that line is at least as dense as the lower peak, so the other half must show that every
    point is less dense than both peaks. This needs no correction for the selection or for the number of
    points. The test allows for autocorrelation.

    Parameters
    ----------
    draws : array_like of shape (sample, 2) or (sample, 3)
        At least 40 draws of one pixel's fractions, in sampling order. Use `three_parts` for more materials.

    Returns
    -------
    float
        The p-value. A small value is evidence of several modes.

    Raises
    ------
    InputError
        If `draws` has another shape or does not hold compositions.
    """
    values = validate_draws(draws, MIN_DRAW_COUNT)
    density = SimplexDensity.from_draws(values, MINOR_AXIS_SCALE)
    block_indices = np.arange(len(values)) * BLOCK_COUNT // len(values)
    selection_density = density.bin_draws(values[block_indices % 2 == 1])
    test_density = density.bin_draws(values[block_indices % 2 == 0])
    modes = _find_two_modes(selection_density)
    if modes is None:
        return 1.0
    line_mask = _find_separating_line(*modes) & (density.interior_proportion > 0)
    if not line_mask.any():
        return 1.0
    peak_indices = [int(np.argmax(selection_density.values * mode)) for mode in modes]
    z_score = _compute_min_z_score(test_density, peak_indices, line_mask)
    return float(ndtr(-z_score * np.sqrt(_compute_relative_ess(values))))
