"""A test of an assumed band order against the data."""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import linear_sum_assignment

from bayesunmix.core.least_squares import solve_nnls
from bayesunmix.core.types import IndexArray, Matrix

# An attribute of a cube or library, set if `sensor=` identified its bands by their count alone.
ASSUMED_ORDER_ATTRIBUTE = "band_order_assumed"
MAX_REASSIGNED_BAND_COUNT = 500  # the assignment problem takes cubic time
MAX_REASSIGNMENT_COUNT = 8  # per starting order
MAX_RANDOM_START_BAND_COUNT = 16
RANDOM_START_COUNT = 30
MIN_PIXEL_COUNT = 8
MIN_DEGREES_OF_FREEDOM = 2  # bands minus classes
# The thresholds are ratios of sums of squares.
MIN_RELATIVE_RESIDUAL = 0.03**2  # of the pixels; an order that fits better is not tested
MAX_RESIDUAL_RATIO = 0.1  # of another order to the assumed one
# Of another order to the best single spectrum. A uniform scene fits some order of any library by chance.
MAX_UNEXPLAINED_VARIATION = 0.5


def _fit_mixtures(pixels: Matrix, class_means: Matrix) -> tuple[Matrix, float]:
    """Return the non-negative least-squares fit of `pixels`, and its residual sum of squares."""
    fitted = solve_nnls(pixels, class_means) @ class_means
    return fitted, float(np.sum((pixels - fitted) ** 2))


def _iterate_starting_orders(
    pixels: Matrix, class_means: Matrix, columns: IndexArray
) -> Iterator[IndexArray]:
    """Yield the assumed order, its reverse, the order that ranks the mean spectra alike, and random ones."""
    yield columns
    yield columns[::-1]
    yield columns[np.argsort(pixels[:, columns].mean(0))][np.argsort(np.argsort(class_means.mean(0)))]
    if len(columns) <= MAX_RANDOM_START_BAND_COUNT:
        rng = np.random.default_rng(0)
        for _ in range(RANDOM_START_COUNT):
            yield rng.permutation(columns)


def _refine_order(pixels: Matrix, class_means: Matrix, columns: IndexArray) -> tuple[IndexArray, float]:
    """Alternate between fitting the mixtures and assigning columns. Return the columns and the residual."""
    fitted, residual = _fit_mixtures(pixels[:, columns], class_means)
    if pixels.shape[1] > MAX_REASSIGNED_BAND_COUNT:
        return columns, residual
    squared_norms = np.sum(pixels**2, axis=0)
    for _ in range(MAX_REASSIGNMENT_COUNT):
        _, new_columns = linear_sum_assignment(squared_norms - 2 * fitted.T @ pixels)
        if np.array_equal(new_columns, columns):
            break
        columns = new_columns
        fitted, residual = _fit_mixtures(pixels[:, columns], class_means)
    return columns, residual


def find_better_band_order(pixels: Matrix, class_means: Matrix, columns: IndexArray) -> IndexArray | None:
    """Search for an order of the cube's bands that the library fits far better than the assumed one.

    Parameters
    ----------
    pixels : ndarray, shape (pixel, column)
        Finite spectra, which may include bands that are not in use.
    class_means : ndarray, shape (class, band)
        The library's mean spectra, in any units.
    columns : ndarray of int, shape (band,)
        The column of `pixels` that is assumed for each band.

    Returns
    -------
    ndarray of int, shape (band,), or None
        The better column for each band, or None if the data do not contradict `columns`.
    """
    if len(pixels) < MIN_PIXEL_COUNT or len(columns) - len(class_means) < MIN_DEGREES_OF_FREEDOM:
        return None
    _, assumed_residual = _fit_mixtures(pixels[:, columns], class_means)
    if assumed_residual <= MIN_RELATIVE_RESIDUAL * np.sum(pixels[:, columns] ** 2):
        return None
    best_columns = None
    best_residual = MAX_RESIDUAL_RATIO * assumed_residual
    for start in _iterate_starting_orders(pixels, class_means, columns):
        candidate, residual = _refine_order(pixels, class_means, start)
        if residual >= best_residual:
            continue
        variation = np.sum(np.linalg.svdvals(pixels[:, candidate])[1:] ** 2)
        if residual < MAX_UNEXPLAINED_VARIATION * variation:
            best_columns = candidate
            best_residual = residual
    return best_columns
