"""Aitchison geometry of the simplex.

All functions accept NumPy arrays or PyTensor tensors, with the parts along the last axis.
"""

import sys
from types import ModuleType
from typing import Any

import numpy as np

# A NumPy array or a PyTensor tensor. PyTensor is not imported here, because that takes seconds.
type Array = Any


def get_array_namespace(*arrays: Array) -> ModuleType:
    """Return `pytensor.tensor` if any of `arrays` is symbolic, and otherwise `numpy`."""
    tensor_module = sys.modules.get("pytensor.tensor")  # a caller that has tensors has imported it
    if tensor_module is not None and any(isinstance(array, tensor_module.TensorVariable) for array in arrays):
        return tensor_module
    return np


def as_array(values: Array) -> Array:
    """Convert `values` to a NumPy array, unless it is a PyTensor tensor."""
    return np.asarray(values) if get_array_namespace(values) is np else values


def get_last_axis_size(values: Array) -> Array:
    """Return the length of the last axis: an integer if it is known statically, and otherwise a tensor."""
    static_size = None if get_array_namespace(values) is np else values.type.shape[-1]
    return values.shape[-1] if static_size is None else static_size


def ilr_basis(parts: Array) -> Array:
    """Return Helmert's orthonormal basis H of the vectors that sum to zero.

    Parameters
    ----------
    parts : int or scalar tensor
        The number of parts, K.

    Returns
    -------
    array of shape (K, K - 1)
        Column j contrasts the first j + 1 parts with the next.
    """
    xp = get_array_namespace(parts)
    part_index = xp.arange(parts)[:, None]
    group_size = xp.arange(1, parts).astype("float64")
    contrasts = (part_index < group_size) - group_size * xp.isclose(part_index, group_size, rtol=0)
    return contrasts / xp.sqrt(group_size * (group_size + 1))


def closure(amounts: Array) -> Array:
    """Normalize amounts so that they sum to one.

    Parameters
    ----------
    amounts : array of shape (..., K)
        Non-negative values, in any unit.

    Returns
    -------
    array of shape (..., K)
    """
    amounts = as_array(amounts)
    return amounts / amounts.sum(axis=-1, keepdims=True)


def clr(fractions: Array) -> Array:
    """Compute the centred log-ratio transform: the logarithms minus their mean.

    Parameters
    ----------
    fractions : array of shape (..., K)
        Positive values. Their sum does not affect the result.

    Returns
    -------
    array of shape (..., K)
    """
    log_fractions = get_array_namespace(fractions).log(as_array(fractions))
    return log_fractions - log_fractions.mean(axis=-1, keepdims=True)


def clr_inverse(logs: Array) -> Array:
    """Invert the centred log-ratio transform, which is the softmax.

    Parameters
    ----------
    logs : array of shape (..., K)
        Logarithms of the fractions, up to an additive constant.

    Returns
    -------
    array of shape (..., K)
        Fractions that sum to one.
    """
    logs = as_array(logs)
    return closure(get_array_namespace(logs).exp(logs - logs.max(axis=-1, keepdims=True)))


def ilr(fractions: Array, basis: Array = None) -> Array:
    """Compute the isometric log-ratio transform.

    Parameters
    ----------
    fractions : array of shape (..., K)
        Positive values. Their sum does not affect the result.
    basis : array of shape (K, K - 1), optional
        Orthonormal columns that sum to zero. The default is `ilr_basis(K)`.

    Returns
    -------
    array of shape (..., K - 1)
    """
    log_ratios = clr(fractions)
    if basis is None:
        basis = ilr_basis(get_last_axis_size(log_ratios))
    return log_ratios @ basis


def ilr_inverse(latent: Array, basis: Array = None) -> Array:
    """Invert the isometric log-ratio transform: softmax(Hz).

    Parameters
    ----------
    latent : array of shape (..., K - 1)
        The ilr coordinates z.
    basis : array of shape (K, K - 1), optional
        The basis H. The default is `ilr_basis(K)`.

    Returns
    -------
    array of shape (..., K)
        Fractions that sum to one.
    """
    latent = as_array(latent)
    if basis is None:
        basis = ilr_basis(get_last_axis_size(latent) + 1)
    return clr_inverse(latent @ basis.T)


def ilr_inverse_jacobian(latent: Array, basis: Array = None) -> Array:
    """Compute the Jacobian of the fractions a with respect to their ilr: (diag(a) - aa')H.

    Parameters
    ----------
    latent : array of shape (..., K - 1)
        The ilr coordinates at which the Jacobian is evaluated.
    basis : array of shape (K, K - 1), optional
        The basis H. The default is `ilr_basis(K)`.

    Returns
    -------
    array of shape (..., K, K - 1)
    """
    latent = as_array(latent)
    if basis is None:
        basis = ilr_basis(get_last_axis_size(latent) + 1)
    fractions = ilr_inverse(latent, basis)
    return fractions[..., None] * (basis - (fractions @ basis)[..., None, :])


def ilr_jacobian(fractions: Array, basis: Array = None) -> Array:
    """Compute the Jacobian of the ilr with respect to the fractions a: H' diag(1 / a).

    Parameters
    ----------
    fractions : array of shape (..., K)
        The fractions at which the Jacobian is evaluated.
    basis : array of shape (K, K - 1), optional
        The basis H. The default is `ilr_basis(K)`.

    Returns
    -------
    array of shape (..., K - 1, K)
    """
    fractions = as_array(fractions)
    if basis is None:
        basis = ilr_basis(get_last_axis_size(fractions))
    return basis.T / fractions[..., None, :]


def ilr_log_volume(fractions: Array) -> Array:
    """Compute log |det| of the Jacobian of the first K - 1 fractions with respect to the ilr.

    Parameters
    ----------
    fractions : array of shape (..., K)
        Positive fractions a that sum to one.

    Returns
    -------
    array of shape (...)
        log(sqrt(K) prod(a)).
    """
    fractions = as_array(fractions)
    xp = get_array_namespace(fractions)
    part_count = np.float64(1) * get_last_axis_size(fractions)  # PyTensor would take the log in float32
    return xp.log(fractions).sum(axis=-1) + xp.log(part_count) / 2


def aitchison_distance(first: Array, second: Array) -> Array:
    """Compute the Euclidean distance between the log-ratios of two compositions.

    Parameters
    ----------
    first, second : array of shape (..., K)
        Positive compositions. Their leading axes are broadcast.

    Returns
    -------
    array of shape (...)
    """
    return get_array_namespace(first, second).sqrt(((clr(first) - clr(second)) ** 2).sum(axis=-1))


def geodesic(start: Array, end: Array, share: Array) -> Array:
    """Interpolate along the geodesic between two compositions.

    Parameters
    ----------
    start, end : array of shape (..., K)
        Positive compositions.
    share : float or array of shape (...)
        The position on the geodesic: 0 at `start` and 1 at `end`. It is broadcast with the leading axes.

    Returns
    -------
    array of shape (..., K)
    """
    weight = as_array(share)[..., None]
    return clr_inverse((1 - weight) * clr(start) + weight * clr(end))


def geodesic_mean(fractions: Array, axis: int | tuple[int, ...] = 0) -> Array:
    """Compute the normalized geometric mean, which minimizes the mean squared Aitchison distance.

    Parameters
    ----------
    fractions : array of shape (..., K)
        Positive compositions.
    axis : int or tuple of int, default 0
        The axes to average over.

    Returns
    -------
    array
        Fractions, with the shape of `fractions` without `axis`.
    """
    return clr_inverse(clr(fractions).mean(axis=axis))
