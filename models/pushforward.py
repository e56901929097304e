"""Normal distributions in a domain's latent space, mapped to the domain, such as the ilr-normal."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable

from bayesunmix.core.domains import Domain, get_domain
from bayesunmix.core.errors import InputError
from bayesunmix.core.types import FloatArray
from bayesunmix.models.distributions.sparse_simplex import SUM_TO_ONE_TOLERANCE


class DomainTransform(Transform):
    """A PyMC transform that samples a variable in the latent space of a domain.

    The default is the isometric log-ratio (ilr) transform. It applies to any density of the first K - 1
    of K parts, such as `pm.Dirichlet`.

    Parameters
    ----------
    domain : str or Domain
        A domain, or the name of a registered one.

    Raises
    ------
    InputError
        If the domain is unknown or has no `log_volume`.
    """

    ndim_supp = 1

    def __init__(self, domain: str | Domain = "simplex") -> None:
        self.domain = get_domain(domain)
        if self.domain.log_volume is None:
            raise InputError(
                f"domain {self.domain.name!r} has log_volume=None; a density requires a log_volume function"
            )
        self.log_volume = self.domain.log_volume
        self.name = "ilr" if self.domain.closed else "latent"

    def forward(self, value: TensorVariable, *_: TensorVariable) -> TensorVariable:
        """Map `value` (..., part) from the domain to latent coordinates (..., latent)."""
        return self.domain.forward(pt.as_tensor(value))

    def backward(self, value: TensorVariable, *_: TensorVariable) -> TensorVariable:
        """Map latent coordinates `value` (..., latent) to the domain (..., part)."""
        return self.domain.inverse(pt.as_tensor(value))

    def log_jac_det(self, value: TensorVariable, *_: TensorVariable) -> TensorVariable:
        """Return the log Jacobian determinant (...) of `backward` at latent coordinates `value`."""
        return self.log_volume(self.backward(value))


ilr_transform = DomainTransform()


def _build_latent_covariance(
    mu: TensorVariable, sigma: ArrayLike | TensorVariable | None, cov: ArrayLike | TensorVariable | None
) -> TensorVariable:
    """Return the covariance (..., latent, latent) from whichever of `sigma` and `cov` is not None."""
    if sigma is None and cov is None:
        raise InputError("sigma and cov are both None; pass exactly one of them")
    if sigma is not None and cov is not None:
        raise InputError("sigma and cov are both set; pass exactly one of them")
    if cov is not None:
        return pt.as_tensor(cov).astype("float64")
    return (pt.as_tensor(sigma) ** 2 * pt.ones_like(mu))[..., None] * pt.eye(mu.shape[-1])


def _specify_last_axis(tensor: TensorVariable, length: int) -> TensorVariable:
    """Return `tensor` with a static `length` of its last axis, which the domain's maps require."""
    return pt.specify_shape(tensor, (*[None] * (tensor.ndim - 1), length))


def PushforwardNormal(  # noqa: N802  (PyMC's convention for distributions)
    name: str,
    mu: ArrayLike | TensorVariable,
    sigma: ArrayLike | TensorVariable | None = None,
    *,
    cov: ArrayLike | TensorVariable | None = None,
    domain: str | Domain = "simplex",
    **kwargs: Any,
) -> TensorVariable:
    r"""Add a variable :math:`x = \phi^{-1}(z)`, with :math:`z \sim N(\mu, \Sigma)`, to the current model.

    :math:`\phi` maps the domain to its latent space. On the simplex of K parts, the density of the first
    K - 1 parts is

    .. math:: N(\text{ilr}(x); \mu, \Sigma) / (\sqrt{K} \prod_k x_k)

    Parameters
    ----------
    name : str
        Name of the variable.
    mu : array_like or TensorVariable (..., latent)
        Mean in latent coordinates.
    sigma : array_like or TensorVariable, optional
        Standard deviation of independent latent coordinates. It broadcasts with `mu`.
    cov : array_like or TensorVariable (..., latent, latent), optional
        Covariance in latent coordinates, as an alternative to `sigma`.
    domain : str or Domain
        A domain, or the name of a registered one.
    **kwargs
        Keywords of any PyMC distribution, such as `dims`, `shape` and `observed`.

    Returns
    -------
    TensorVariable (..., part)
        The random variable, with values in the domain.

    Raises
    ------
    InputError
        Unless exactly one of `sigma` and `cov` is set, or if the domain is unknown or has no `log_volume`.
    """
    transform = DomainTransform(domain)
    latent_mean = pt.atleast_1d(pt.as_tensor(mu).astype("float64"))
    latent_count = latent_mean.type.shape[-1] or int(latent_mean.shape[-1].eval())
    part_count = len(transform.domain.inverse(np.zeros(latent_count)))

    def draw_values(
        mu: FloatArray, cov: FloatArray, _: FloatArray, rng: np.random.Generator, size: tuple[int, ...] | None
    ) -> FloatArray:
        batch_shape = np.broadcast_shapes(mu.shape[:-1], cov.shape[:-2]) if size is None else size
        noise = np.linalg.cholesky(cov) @ rng.standard_normal((*batch_shape, latent_count, 1))
        return np.asarray(transform.domain.inverse(mu + noise[..., 0]))

    def compute_logp(
        value: TensorVariable, mu: TensorVariable, cov: TensorVariable, _: TensorVariable
    ) -> TensorVariable:
        value = _specify_last_axis(value, part_count)
        latent = transform.domain.forward(value)
        is_in_domain = pt.all(pt.isfinite(latent), axis=-1)
        if transform.domain.closed:
            is_in_domain &= abs(value.sum(-1) - 1) < SUM_TO_ONE_TOLERANCE
        latent_logp = pm.logp(pm.MvNormal.dist(mu, cov), pt.switch(is_in_domain[..., None], latent, 0))
        return pt.switch(is_in_domain, latent_logp - transform.log_volume(value), -np.inf)

    def get_support_point(
        variable: TensorVariable, size: TensorVariable, mu: TensorVariable, *_: TensorVariable
    ) -> TensorVariable:
        return pt.broadcast_to(transform.domain.inverse(_specify_last_axis(mu, latent_count)), variable.shape)

    if kwargs.get("observed") is None:
        kwargs.setdefault("default_transform", transform)
    return pm.CustomDist(
        name,
        latent_mean,
        _build_latent_covariance(latent_mean, sigma, cov),
        np.zeros(part_count),  # PyMC infers the length of a value from a parameter
        logp=compute_logp,
        random=draw_values,
        support_point=get_support_point,
        signature="(d),(d,d),(k)->(k)",
        **kwargs,
    )
