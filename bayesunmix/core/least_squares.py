"""Non-negative least squares for many pixels and few unknowns."""

import numpy as np
from numpy.typing import NDArray

from bayesunmix.core.jit_cache import cached_njit
from bayesunmix.core.types import Matrix


@cached_njit(error_model="numpy")
def _pivot_tableau(tableau: Matrix, pivot: int) -> None:
    """Apply a principal pivot in place, exchanging the roles of weight `pivot` and its gradient."""
    reciprocal = 1.0 / tableau[pivot, pivot]
    for row in range(len(tableau)):
        if row != pivot:
            factor = tableau[row, pivot] * reciprocal
            for column in range(tableau.shape[1]):
                tableau[row, column] -= factor * tableau[pivot, column]
            tableau[row, pivot] = factor
    for column in range(tableau.shape[1]):
        tableau[pivot, column] *= -reciprocal
    tableau[pivot, pivot] = reciprocal


@cached_njit(nogil=True)
def _solve_complementarity(gram: Matrix, inner_products: Matrix) -> Matrix:
    """Solve each pixel's optimality conditions by Murty's least-index method, and return the weights.

    `inner_products` and the weights are (pixel, endmember). The method terminates if `gram`
    (endmember, endmember) is positive definite.
    """
    size = len(gram)
    weights = np.zeros_like(inner_products)
    tableau = np.empty((size, size + 1))
    is_basic = np.empty(size, np.bool_)
    for pixel in range(len(inner_products)):
        for row in range(size):
            is_basic[row] = False
            tableau[row, size] = -inner_products[pixel, row]
            for column in range(size):
                tableau[row, column] = gram[row, column]
        for _ in range(20 * size * size):
            pivot = 0
            while pivot < size and tableau[pivot, size] >= 0:
                pivot += 1
            if pivot == size:
                break
            _pivot_tableau(tableau, pivot)
            is_basic[pivot] = not is_basic[pivot]
        for row in range(size):
            indicator = 1.0 if is_basic[row] else 0.0  # as a factor, it propagates NaN in the input
            weights[pixel, row] = max(tableau[row, size], 0.0) * indicator
    return weights


def solve_nnls(spectra: Matrix, endmembers: Matrix) -> Matrix:
    """Return the non-negative weights (pixel, endmember) that minimize each spectrum's squared residual."""
    gram = endmembers @ endmembers.T
    gram += 1e-10 * np.trace(gram) * np.eye(len(gram))  # regularizes linearly dependent endmembers
    weights: Matrix = _solve_complementarity(gram, spectra @ endmembers.T)
    return weights


def append_constant_band(spectra: Matrix, value: float) -> Matrix:
    """Return `spectra` (spectrum, band) with one more band, which is `value` in every spectrum."""
    return np.pad(spectra, ((0, 0), (0, 1)), constant_values=value)


def solve_fcls(spectra: Matrix, endmembers: Matrix, sum_to_one_weight: float) -> Matrix:
    """Return fractions (pixel, endmember) by fully constrained least squares.

    The sum-to-one constraint is soft: an additional band with the value `sum_to_one_weight`. The weights
    are normalized afterwards.
    """
    weights = solve_nnls(
        append_constant_band(spectra, sum_to_one_weight), append_constant_band(endmembers, sum_to_one_weight)
    )
    weights[weights.sum(1) == 0] = 1.0
    return np.asarray(weights / weights.sum(1, keepdims=True))


@cached_njit(nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
def _fit_brightness(spectra: NDArray[np.floating], fractions: Matrix, endmembers: Matrix) -> Matrix:
    gram = endmembers @ endmembers.T
    class_count, band_count = endmembers.shape
    statistics = np.empty((3, len(spectra)))
    for pixel in range(len(spectra)):
        spectrum_squared_norm = 0.0
        mixture_squared_norm = 0.0
        inner_product = 0.0  # of the spectrum and the mixture
        for band in range(band_count):
            spectrum_squared_norm += np.float64(spectra[pixel, band]) ** 2
        for i in range(class_count):
            endmember_product = 0.0
            for band in range(band_count):
                endmember_product += spectra[pixel, band] * endmembers[i, band]
            inner_product += fractions[pixel, i] * endmember_product
            for j in range(class_count):
                mixture_squared_norm += fractions[pixel, i] * fractions[pixel, j] * gram[i, j]
        brightness = max(inner_product, 0.0) / max(mixture_squared_norm, 1e-300)
        squared_residual = max(spectrum_squared_norm - brightness * inner_product, 0.0)
        statistics[0, pixel] = np.sqrt(squared_residual / band_count)
        statistics[1, pixel] = brightness
        statistics[2, pixel] = np.sqrt(brightness * inner_product / band_count)
    return statistics


def fit_brightness(
    spectra: NDArray[np.floating], fractions: NDArray[np.floating], endmembers: Matrix
) -> Matrix:
    """Scale each pixel's mixture to its spectrum by a non-negative factor.

    Returns (3, pixel): the root mean square of the residual, the factor, and the root mean square of the
    scaled mixture.
    """
    statistics: Matrix = _fit_brightness(
        spectra, np.array(fractions, float, order="C"), np.array(endmembers, float, order="C")
    )
    return statistics
