"""Constrained sets of values, each with a smooth bijection onto Euclidean space.

A value is a vector along the last axis. The transforms accept NumPy arrays or PyTensor tensors.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import isqrt

import numpy as np
from numpy.typing import ArrayLike

from bayesunmix.core import geometry
from bayesunmix.core.errors import InputError
from bayesunmix.core.geometry import Array, as_array, get_array_namespace, get_last_axis_size
from bayesunmix.core.types import IndexArray

type ArrayFunction = Callable[[Array], Array]


@dataclass(frozen=True)
class Domain:
    """A constrained set of values, with a smooth bijection onto Euclidean space.

    Parameters
    ----------
    name : str
        The name that is recorded in results, and by which a registered domain is selected.
    forward : callable
        Maps values (..., part) to latent vectors (..., latent). Outside the domain it must return NaN or
        infinity.
    inverse : callable
        Maps latent vectors (..., latent) to values (..., part).
    log_volume : callable, optional
        Maps values (..., part) to log |det| (...) of the Jacobian of `inverse`. Only densities need it.
    log_basis : callable, optional
        Maps the number of parts to a matrix B (part, latent), if `forward(value)` is `log(value) @ B`.
        Individual parts may then be missing or censored.
    closed : bool, default False
        Whether the parts of a value sum to one.
    rule : str, default "lie in the domain"
        The constraint as error messages state it. It completes the sentence "values must ...".
    """

    name: str
    forward: ArrayFunction
    inverse: ArrayFunction
    log_volume: ArrayFunction | None = None
    log_basis: Callable[[int], Array] | None = None
    closed: bool = False
    rule: str = "lie in the domain"

    def distance(self, first: Array, second: Array) -> Array:
        """Compute the length of the geodesic between two values.

        Parameters
        ----------
        first, second : array of shape (..., part)
            Values in the domain.

        Returns
        -------
        array of shape (...)
            The Euclidean distance between their latent vectors.
        """
        return ((self.forward(first) - self.forward(second)) ** 2).sum(axis=-1) ** 0.5

    def geodesic(self, start: Array, end: Array, share: Array) -> Array:
        """Interpolate along the geodesic between two values.

        Parameters
        ----------
        start, end : array of shape (..., part)
            Values in the domain.
        share : float or array of shape (...)
            The position on the geodesic: 0 at `start` and 1 at `end`.

        Returns
        -------
        array of shape (..., part)
        """
        weight = as_array(share)[..., None]
        return self.inverse((1 - weight) * self.forward(start) + weight * self.forward(end))

    def geodesic_mean(self, values: Array, axis: int | tuple[int, ...] = 0) -> Array:
        """Compute the value whose latent vector is the mean of those of `values`.

        Parameters
        ----------
        values : array of shape (..., part)
            Values in the domain.
        axis : int or tuple of int, default 0
            The axes to average over.

        Returns
        -------
        array
            With the shape of `values` without `axis`.
        """
        return self.inverse(self.forward(values).mean(axis=axis))


def _check_ilr_basis(basis: Array) -> None:
    has_valid_shape = basis.ndim == 2 and basis.shape[1] == len(basis) - 1
    if not (has_valid_shape and np.allclose(basis @ basis.T, np.eye(len(basis)) - 1 / len(basis))):
        raise InputError(
            f"basis of shape {basis.shape} is not an ilr basis; "
            "expected the shape (part, part - 1), with orthonormal columns that sum to zero"
        )


def simplex(basis: ArrayLike | None = None) -> Domain:
    """Return the domain of compositions, whose latent vector is the isometric log-ratio.

    Parameters
    ----------
    basis : array of shape (part, part - 1), optional
        Orthonormal columns that sum to zero. The default is Helmert's basis.

    Returns
    -------
    Domain

    Raises
    ------
    InputError
        If `basis` is not an ilr basis.
    """
    contrasts = None if basis is None else np.asarray(basis, float)
    if contrasts is not None:
        _check_ilr_basis(contrasts)
    return Domain(
        "simplex",
        forward=partial(geometry.ilr, basis=contrasts),
        inverse=partial(geometry.ilr_inverse, basis=contrasts),
        log_volume=geometry.ilr_log_volume,
        log_basis=geometry.ilr_basis if contrasts is None else lambda _: contrasts,
        closed=True,
        rule="be zero or more",
    )


def _apply_log(values: Array) -> Array:
    return get_array_namespace(values).log(values)


def _apply_exp(latent: Array) -> Array:
    return get_array_namespace(latent).exp(latent)


def _compute_positive_log_volume(values: Array) -> Array:
    return _apply_log(values).sum(axis=-1)


def _compute_radius(vectors: Array) -> Array:
    """Return the norms (..., 1), kept positive so that radial maps and their gradients are finite at 0."""
    return ((as_array(vectors) ** 2).sum(axis=-1, keepdims=True) + 1e-30) ** 0.5


def _map_disk_to_latent(values: Array) -> Array:
    radius = _compute_radius(values)
    return values * (get_array_namespace(values).arctanh(radius) / radius)


def _map_latent_to_disk(latent: Array) -> Array:
    radius = _compute_radius(latent)
    return latent * (get_array_namespace(latent).tanh(radius) / radius)


def _compute_disk_log_volume(values: Array) -> Array:
    xp = get_array_namespace(values)
    radius = _compute_radius(values)[..., 0]
    tangent_count = get_last_axis_size(as_array(values)) - 1
    return xp.log1p(-(radius**2)) + tangent_count * xp.log(radius / xp.arctanh(radius))


def build_triangle_indices(entry_count: int) -> IndexArray:
    """Return the index (row, column) of each entry of a symmetric matrix in its row-major upper triangle."""
    size = isqrt(2 * entry_count)
    if size * (size + 1) != 2 * entry_count:
        raise InputError(
            f"{entry_count} values cannot form the upper triangle of a matrix; expected 1, 3, 6, 10, ..."
        )
    indices = np.zeros((size, size), np.intp)
    indices[np.triu_indices(size)] = np.arange(entry_count)
    return np.maximum(indices, indices.T)


def _list_triangle_entries(triangles: Array) -> tuple[IndexArray, IndexArray]:
    """Return the matrix row and column of each entry of `triangles` (..., entry)."""
    rows, columns = np.triu_indices(len(build_triangle_indices(get_last_axis_size(triangles))))
    return rows, columns


def _compute_eigendecomposition(triangles: Array) -> tuple[Array, Array]:
    """Return the eigenvalues and eigenvectors of symmetric matrices that are stored as upper triangles."""
    xp = get_array_namespace(triangles)
    matrices = triangles[..., build_triangle_indices(get_last_axis_size(triangles))]
    eigh = np.linalg.eigh if xp is np else xp.vectorize(xp.linalg.eigh, "(n,n)->(n),(n,n)")
    eigenvalues, eigenvectors = eigh(matrices)
    return eigenvalues, eigenvectors


def _apply_matrix_function(function: ArrayFunction, triangles: Array) -> Array:
    """Apply `function` to the eigenvalues of symmetric matrices, and return the upper triangles."""
    eigenvalues, eigenvectors = _compute_eigendecomposition(triangles)
    rows, columns = _list_triangle_entries(triangles)
    return ((eigenvectors * function(eigenvalues)[..., None, :]) @ eigenvectors.mT)[..., rows, columns]


def _compute_frobenius_weights(triangles: Array) -> Array:
    """Return sqrt(2) for off-diagonal entries and 1 for others, which makes distances rotation-invariant."""
    return np.sqrt(np.bincount(build_triangle_indices(get_last_axis_size(triangles)).ravel()))


def _map_spd_to_latent(values: Array) -> Array:
    values = as_array(values)
    return _apply_matrix_function(_apply_log, values) * _compute_frobenius_weights(values)


def _map_latent_to_spd(latent: Array) -> Array:
    latent = as_array(latent)
    return _apply_matrix_function(_apply_exp, latent / _compute_frobenius_weights(latent))


def _compute_spd_log_volume(values: Array) -> Array:
    """Return log |det| of the Jacobian of the matrix exponential.

    Each pair of eigenvectors contributes the logarithmic mean of its two eigenvalues as a factor.
    """
    values = as_array(values)
    eigenvalues, _ = _compute_eigendecomposition(values)
    log_eigenvalues = _apply_log(eigenvalues)
    rows, columns = _list_triangle_entries(values)
    midpoints = (log_eigenvalues[..., rows] + log_eigenvalues[..., columns]) / 2
    half_differences = _compute_radius((log_eigenvalues[..., rows] - midpoints)[..., None])[..., 0]
    sinh_ratios = get_array_namespace(values).sinh(half_differences) / half_differences
    log_factors = midpoints + _apply_log(sinh_ratios)
    return log_factors.sum(axis=-1) - np.log(_compute_frobenius_weights(values)).sum()


DOMAINS = {
    "simplex": simplex(),
    "positive": Domain(
        "positive",
        forward=_apply_log,
        inverse=_apply_exp,
        log_volume=_compute_positive_log_volume,
        log_basis=np.eye,
        rule="be zero or more",
    ),
    "disk": Domain(
        "disk",
        forward=_map_disk_to_latent,
        inverse=_map_latent_to_disk,
        log_volume=_compute_disk_log_volume,
        rule="have a length below one",
    ),
    "spd": Domain(
        "spd",
        forward=_map_spd_to_latent,
        inverse=_map_latent_to_spd,
        log_volume=_compute_spd_log_volume,
        rule="be positive definite",
    ),
}


def register_domain(domain: Domain) -> None:
    """Register a domain, so that `domain=` accepts its name.

    Parameters
    ----------
    domain : Domain
        The domain to register under `domain.name`.

    Raises
    ------
    InputError
        If a different domain is already registered under that name.
    """
    if DOMAINS.setdefault(domain.name, domain) is not domain:
        raise InputError(f"a domain named {domain.name!r} is already registered; choose another name")


def get_domain(domain: str | Domain) -> Domain:
    """Return the registered domain of that name, or `domain` itself if it is a `Domain`."""
    if isinstance(domain, Domain):
        return domain
    if not isinstance(domain, str) or domain not in DOMAINS:
        raise InputError(f"domain is {domain!r}; choose from {', '.join(DOMAINS)}, or pass a Domain")
    return DOMAINS[domain]
