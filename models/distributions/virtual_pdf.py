"""Kitamoto's virtual PDF: the distribution of the pixels that mix one set of normal classes."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri, poch
from scipy.stats import qmc

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import FloatArray
from bayesunmix.core.validation import validate_choice, validate_integer
from bayesunmix.inputs.cube import as_numbers
from bayesunmix.models.distributions.cumulants import compute_gram_charlier_factor, to_cumulants, to_moments
from bayesunmix.models.distributions.dirichlet_boxes import (
    build_dirichlet_boxes,
    compute_log_density_coefficients,
    compute_monomials,
    normalize_in_place,
    split_into_chunks,
)

MIN_CONCENTRATION = 0.01
MAX_CONCENTRATION = 100.0
MAX_ORDER = 4  # of moments and cumulants
MAX_ARRAY_VALUES = 2**26  # of a moment tensor, or of the covariances of all boxes
MAX_BOX_COUNT = 2**14
MIN_BIN_COUNT = 128  # per stick-breaking coordinate, unless the limits above allow fewer
BINS_PER_SD = 8  # along the line between two class means
MIN_SERIES_FACTOR = 1e-3  # lower bound of the ratio of the Gram-Charlier series to the normal density


def validate_concentration(concentration: ArrayLike, class_count: int) -> FloatArray:
    """Return the Dirichlet parameter (class,), from one value for all classes or one value per class."""
    values = as_numbers(concentration, "concentration")
    is_in_range = np.all((values >= MIN_CONCENTRATION) & (values <= MAX_CONCENTRATION))
    if values.shape not in ((), (class_count,)) or not is_in_range:
        raise InputError(
            f"concentration is {values.tolist()}; expected a number from {MIN_CONCENTRATION} to "
            f"{MAX_CONCENTRATION:g}, either one for all {class_count} classes or one per class"
        )
    return np.full(class_count, values, float)


def _validate_class_moments(means: ArrayLike, covariances: ArrayLike) -> tuple[FloatArray, FloatArray]:
    """Return `means` as an array (class, dimension) and `covariances` as (class, dimension, dimension)."""
    class_means = as_numbers(means, "list of means")
    class_covariances = as_numbers(covariances, "list of covariances")
    shape_error = InputError(
        f"means has shape {class_means.shape} and covariances has shape {class_covariances.shape}; "
        "expected (class, dimension) and (class, dimension, dimension)"
    )
    if class_means.ndim == 1 and class_covariances.ndim == 1:
        class_means = class_means[:, None]
        class_covariances = class_covariances[:, None, None]
    if class_means.ndim != 2 or class_means.size == 0:
        raise shape_error
    if class_covariances.shape != (*class_means.shape, class_means.shape[1]):
        raise shape_error
    for index, (mean, covariance) in enumerate(zip(class_means, class_covariances, strict=True)):
        if not np.isfinite(mean).all():
            raise InputError(f"means[{index}] is {mean.tolist()}; expected finite values")
        is_symmetric = np.isfinite(covariance).all() and np.allclose(covariance, covariance.T)
        if not is_symmetric or np.linalg.eigvalsh(covariance).min() <= 0:
            raise InputError(
                f"covariances[{index}] is {covariance.tolist()}; "
                "expected a finite, symmetric, positive definite matrix"
            )
    return class_means.astype(float), class_covariances.astype(float)


def draw_mixtures(
    rng: np.random.Generator, fractions: FloatArray, means: FloatArray, covariances: FloatArray
) -> FloatArray:
    """Return mixtures (pixel, dimension) in `fractions` (pixel, class) of independent draws of each class."""
    standard_normal = rng.standard_normal((len(means), len(fractions), means.shape[1]))
    signals = means[:, None] + standard_normal @ np.linalg.cholesky(covariances).mT
    return np.asarray(np.einsum("pk,kpi->pi", fractions, signals))


class VirtualPDF:
    """The distribution of x = sum_k a_k s_k, for independent s_k ~ N(mean_k, covariance_k), a ~ Dirichlet.

    The methods are named as those of a frozen `scipy.stats` distribution.

    Parameters
    ----------
    means : array_like (class, dimension)
        Mean of each class. In one dimension it may have shape (class,).
    covariances : array_like (class, dimension, dimension)
        Covariance of each class, in the squared units of `means`. If `means` has shape (class,), these
        are variances of shape (class,).
    concentration : float or array_like (class,)
        Dirichlet parameter, from 0.01 to 100, of all classes or of each.
    subset : sequence of int, optional
        Zero-based indices of the classes that are mixed; by default all. A single class gives its
        normal distribution, which Kitamoto calls its real PDF.

    Raises
    ------
    InputError
        If the shapes disagree, a value is not finite, a covariance is not positive definite, or
        `concentration` or `subset` is out of range.
    """

    def __init__(
        self,
        means: ArrayLike,
        covariances: ArrayLike,
        concentration: ArrayLike = 1.0,
        subset: Sequence[int] | None = None,
    ) -> None:
        class_means, class_covariances = _validate_class_moments(means, covariances)
        class_count = len(class_means)
        indices = list(range(class_count) if subset is None else subset)
        valid_indices = set(indices) & set(range(class_count))
        if not indices or len(valid_indices) < len(indices):
            raise InputError(
                f"subset is {subset!r}; expected distinct class indices from 0 to {class_count - 1}"
            )
        self.means = class_means[indices]
        self.covariances = class_covariances[indices]
        self.concentration = validate_concentration(concentration, class_count)[indices]
        self.dimension = class_means.shape[1]

    def rvs(self, size: int = 1, random_state: int | np.random.Generator | None = None) -> FloatArray:
        """Draw random points.

        Parameters
        ----------
        size : int
            Number of points.
        random_state : int or numpy.random.Generator, optional
            Seed or generator.

        Returns
        -------
        ndarray (size, dimension)
            Independent draws, in the units of `means`.

        Raises
        ------
        InputError
            If `size` is not a non-negative integer.
        """
        rng = np.random.default_rng(random_state)
        fractions = rng.dirichlet(self.concentration, validate_integer("size", size, 0))
        return draw_mixtures(rng, fractions, self.means, self.covariances)

    def cumulant(self, order: int) -> FloatArray:
        """Return the exact cumulant tensor of one order.

        Parameters
        ----------
        order : int
            From 1 to 4. Order 1 is the mean, and order 2 the covariance.

        Returns
        -------
        ndarray
            Tensor with `order` axes of length `dimension`.

        Raises
        ------
        InputError
            If `order` is out of range, or the tensor would have more than 2**26 values.
        """
        return self._compute_cumulants(order)[-1]

    def moment(self, order: int) -> FloatArray:
        """Return the exact raw moment tensor of one order.

        Parameters
        ----------
        order : int
            From 1 to 4.

        Returns
        -------
        ndarray
            Tensor with `order` axes of length `dimension`.

        Raises
        ------
        InputError
            If `order` is out of range, or the tensor would have more than 2**26 values.
        """
        return to_moments(self._compute_cumulants(order))[-1]

    def logpdf(self, x: ArrayLike, method: str = "quadrature") -> FloatArray:
        """Evaluate the log density.

        Parameters
        ----------
        x : array_like (..., dimension)
            Points, in the units of `means`. In one dimension the last axis may be omitted.
        method : {"quadrature", "gram-charlier"}
            "quadrature" integrates over the fractions. "gram-charlier" is the fourth-order series. It
            can be negative, so it is clipped at 0.001 times its leading normal density and renormalised.

        Returns
        -------
        ndarray (...)
            Log density at each point.

        Raises
        ------
        InputError
            If `method` is unknown, or the last axis of `x` does not have length `dimension`.
        """
        evaluators = {"quadrature": self._evaluate_quadrature, "gram-charlier": self._evaluate_series}
        validate_choice("method", method, evaluators)
        points = as_numbers(x, "list of points").astype(float)
        if self.dimension == 1 and (points.ndim < 2 or points.shape[-1] != 1):
            points = points[..., None]
        if points.shape[-1:] != (self.dimension,):
            raise InputError(f"x has shape {points.shape}; expected a last axis of length {self.dimension}")
        whitened_points = (points.reshape(-1, self.dimension) - self.cumulant(1)) @ self._whitening_matrix
        log_jacobian = np.log(np.diag(self._whitening_matrix)).sum()
        return np.asarray(evaluators[method](whitened_points) + log_jacobian).reshape(points.shape[:-1])

    def pdf(self, x: ArrayLike, method: str = "quadrature") -> FloatArray:
        """Evaluate the density.

        Parameters
        ----------
        x : array_like (..., dimension)
            Points, in the units of `means`. In one dimension the last axis may be omitted.
        method : {"quadrature", "gram-charlier"}
            As for `logpdf`.

        Returns
        -------
        ndarray (...)
            Density at each point.

        Raises
        ------
        InputError
            If `method` is unknown, or the last axis of `x` does not have length `dimension`.
        """
        return np.asarray(np.exp(self.logpdf(x, method)))

    def _compute_cumulants(self, max_order: int) -> list[FloatArray]:
        """Return the cumulant tensors of orders 1 to `max_order`.

        Write a = g / G for independent gamma variables g with sum G. Then G x is a sum of independent
        terms, whose cumulants add. G is independent of x, so the moments of G x are divided by those of G.
        """
        validate_integer("order", max_order, 1, MAX_ORDER)
        value_count = self.dimension**max_order
        if value_count > MAX_ARRAY_VALUES:
            raise InputError(
                f"order is {max_order}, which in {self.dimension} dimensions is a tensor of {value_count:,} "
                f"values; the limit is {MAX_ARRAY_VALUES:,}"
            )
        mixture_mean = np.average(self.means, 0, self.concentration)
        zero_tensors = [np.zeros((self.dimension,) * order) for order in range(1, max_order + 1)]
        sum_cumulants = zero_tensors
        for alpha, mean, covariance in zip(self.concentration, self.means, self.covariances, strict=True):
            signal_moments = to_moments([mean - mixture_mean, covariance, *zero_tensors[2:]][:max_order])
            term_moments = [poch(alpha, order) * moment for order, moment in enumerate(signal_moments, 1)]
            sum_cumulants = [
                total + term for total, term in zip(sum_cumulants, to_cumulants(term_moments), strict=True)
            ]
        central_moments = [
            moment / poch(self.concentration.sum(), order)
            for order, moment in enumerate(to_moments(sum_cumulants), 1)
        ]
        return [mixture_mean, *to_cumulants(central_moments)[1:]]

    @cached_property
    def _whitening_matrix(self) -> FloatArray:
        """The triangular matrix W for which (x - mean) @ W has identity covariance."""
        return np.asarray(np.linalg.inv(np.linalg.cholesky(self.cumulant(2))).T)

    @cached_property
    def _whitened_class_moments(self) -> tuple[FloatArray, FloatArray]:
        """The class means and covariances in whitened coordinates."""
        means = (self.means - self.cumulant(1)) @ self._whitening_matrix
        covariances = self._whitening_matrix.T @ self.covariances @ self._whitening_matrix
        return means, (covariances + covariances.mT) / 2

    def _choose_bin_count(self) -> int:
        """Return the bins per coordinate that resolve both the classes and the Dirichlet density."""
        means, covariances = self._whitened_class_moments
        class_count = len(means)
        max_separation = 0.0  # Mahalanobis distance between two class means, under their mean covariance
        for j, k in combinations(range(class_count), 2):
            difference = means[j] - means[k]
            separation = np.sqrt(
                2 * difference @ np.linalg.solve(covariances[j] + covariances[k], difference)
            )
            max_separation = max(max_separation, separation)
        inverse_fraction_sd = 2 * np.sqrt(self.concentration.sum())
        target_bin_count = max(BINS_PER_SD * max(max_separation, inverse_fraction_sd), MIN_BIN_COUNT)
        max_box_count = min(MAX_BOX_COUNT, MAX_ARRAY_VALUES // 16 // (self.dimension + class_count) ** 2)
        # The offset keeps an exact integer root from being rounded down.
        max_bin_count = max_box_count ** (1 / max(class_count - 1, 1)) + 1e-9
        return max(int(min(target_bin_count, max_bin_count)), 1)

    @cached_property
    def _quadrature_coefficients(self) -> FloatArray:
        """The matrix (monomial, box) that gives a whitened point's joint log density with each box."""
        means, covariances = self._whitened_class_moments
        full_support = np.ones((1, len(means)), bool)
        boxes = build_dirichlet_boxes(full_support, self.concentration, [self._choose_bin_count()])
        return np.asarray(compute_log_density_coefficients(boxes, np.zeros(1), means, covariances))

    def _evaluate_quadrature(self, whitened_points: FloatArray) -> FloatArray:
        """Return the log density of `whitened_points` (point, dimension) by quadrature."""
        coefficients = self._quadrature_coefficients
        chunks = split_into_chunks(whitened_points, max(coefficients.shape))
        return np.concatenate(
            [normalize_in_place(compute_monomials(chunk) @ coefficients) for chunk in chunks]
        )

    @cached_property
    def _whitened_higher_cumulants(self) -> list[FloatArray]:
        """The third and fourth cumulant tensors in whitened coordinates."""
        return VirtualPDF(*self._whitened_class_moments, self.concentration)._compute_cumulants(4)[2:]

    def _compute_series_factors(self, whitened_points: FloatArray) -> FloatArray:
        """Return the unclipped ratio (point,) of the series to the standard normal density."""
        chunks = split_into_chunks(whitened_points, self.dimension**2)
        return np.concatenate(
            [compute_gram_charlier_factor(chunk, *self._whitened_higher_cumulants) for chunk in chunks]
        )

    @cached_property
    def _clipped_series_mass(self) -> float:
        """The integral of the clipped series, by quasi-Monte Carlo."""
        # The offset centres each Sobol point in its 30-bit interval, so that none is exactly 0.
        normal_points = ndtri(qmc.Sobol(self.dimension, rng=0).random_base2(16) + 2.0**-31)
        added_mass = np.maximum(MIN_SERIES_FACTOR - self._compute_series_factors(normal_points), 0).mean()
        return float(1 + added_mass)

    def _evaluate_series(self, whitened_points: FloatArray) -> FloatArray:
        """Return the log density of `whitened_points` (point, dimension) by the clipped series."""
        factors = np.maximum(self._compute_series_factors(whitened_points), MIN_SERIES_FACTOR)
        normal_log_density = -(np.sum(whitened_points**2, axis=1) + self.dimension * np.log(2 * np.pi)) / 2
        return np.asarray(normal_log_density + np.log(factors / self._clipped_series_mass))
