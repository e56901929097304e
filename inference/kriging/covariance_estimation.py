"""Maximum a posteriori estimation of a spatial covariance, under weak priors scaled from the sites."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import expm, expm_frechet
from scipy.optimize import minimize

from bayesunmix.core.types import BoolArray, Matrix, Vector
from bayesunmix.inference.kriging.covariance import SpatialCovariance
from bayesunmix.inference.kriging.likelihood import SiteObservations, compute_deviance
from bayesunmix.inference.kriging.sites import Sites

POOLED_PRIOR_LOG_SD = 1.5
FACTOR_PRIOR_LOG_SD = 0.6  # of one factor's parameters around the pooled estimate
ANISOTROPY_PRIOR_SCALE = 0.4  # of the heavy-tailed prior on the matrix logarithm of the stretch
ANISOTROPY_PRIOR_EXPONENT = 6  # -2 log prior = exponent * log(1 + |log stretch / scale|^2)
MAX_LOG_DEVIATION = 14.0  # of a parameter from its prior's centre; half of this for the stretch
MIN_FIXED_VALUE = 1e-30  # replaces a fixed nugget of 0, which has no logarithm


@dataclass(frozen=True)
class CovarianceSettings:
    """The kernel, and the parameters that the caller fixed. `amplitude` and `nugget` are latent SDs."""

    kernel: str = "exponential"
    amplitude: float | None = None
    length_scale: float | None = None
    nugget: float | None = None

    @property
    def fixed_values(self) -> list[float | None]:
        """`amplitude`, `length_scale` and `nugget`, with None for each that is estimated."""
        return [self.amplitude, self.length_scale, self.nugget]

    @property
    def has_fixed_value(self) -> bool:
        """Whether a parameter is fixed, in which case all factors share one isotropic structure."""
        return any(value is not None for value in self.fixed_values)

    @property
    def has_free_value(self) -> bool:
        """Whether a parameter is estimated."""
        return None in self.fixed_values


@dataclass(frozen=True)
class CovariancePrior:
    """A prior over the parameter vector of a `SpatialCovariance`.

    The vector holds the log variances, the log length scales and the log nugget, which are normal with
    SD `log_sd`, and then the flattened matrix logarithm of the stretch.
    """

    kernels: tuple[str, ...]
    centre: Vector  # (parameter,)
    free_mask: BoolArray  # (parameter,)
    log_sd: float

    @property
    def scalar_count(self) -> int:
        """The number of parameters that precede the stretch."""
        return 2 * len(self.kernels) + 1

    def recentre_prior(self, pooled_parameters: Vector) -> CovariancePrior:
        """Return the narrower prior of one factor, centred on `pooled_parameters`."""
        return replace(self, centre=pooled_parameters, log_sd=FACTOR_PRIOR_LOG_SD)

    def get_log_stretch(self, parameters: Vector) -> Matrix:
        """Return the matrix logarithm (axis, axis) of the stretch in `parameters`."""
        entries = parameters[self.scalar_count :]
        return entries.reshape(round(len(entries) ** 0.5), -1)

    def build_covariance(self, parameters: Vector) -> SpatialCovariance:
        """Return the covariance that `parameters` describes."""
        scalars = np.exp(parameters[: self.scalar_count])
        variances, length_scales = scalars[:-1].reshape(2, -1)
        return SpatialCovariance(
            kernels=self.kernels,
            variances=variances,
            length_scales=length_scales,
            nugget=scalars[-1],
            stretch=expm(self.get_log_stretch(parameters)),
        )


def build_covariance_prior(settings: CovarianceSettings, sites: Sites, variance: float) -> CovariancePrior:
    """Return the prior for values with the given `variance`.

    It has a short-range and a long-range structure, or one isotropic structure if a parameter is fixed.
    """
    isotropic_log_stretch = np.zeros(sites.coordinates.shape[1] ** 2)
    if not settings.has_fixed_value:
        variances = [0.35 * variance, 0.35 * variance]
        length_scales = [2 * sites.spacing, 0.7 * sites.radius]
        centre = np.r_[np.log([*variances, *length_scales, 0.2 * variance]), isotropic_log_stretch]
        kernels = settings.kernel, settings.kernel
        return CovariancePrior(kernels, centre, np.ones(len(centre), bool), POOLED_PRIOR_LOG_SD)

    default_values = (0.7 * variance) ** 0.5, 0.3 * sites.radius, (0.3 * variance) ** 0.5
    values = [
        default_value if fixed_value is None else fixed_value
        for default_value, fixed_value in zip(default_values, settings.fixed_values, strict=True)
    ]
    log_values = np.log(np.maximum(values, MIN_FIXED_VALUE)) * [2, 1, 2]  # SDs become variances
    centre = np.r_[log_values, isotropic_log_stretch]
    free_mask = np.zeros(len(centre), bool)
    free_mask[: len(values)] = [fixed_value is None for fixed_value in settings.fixed_values]
    return CovariancePrior((settings.kernel,), centre, free_mask, 2 * POOLED_PRIOR_LOG_SD)


def _compute_penalised_deviance(
    deviations: Vector, prior: CovariancePrior, observations: SiteObservations, likelihood_weight: float
) -> tuple[float, Vector]:
    """Return -2 log posterior at ``prior.centre + deviations``, and its gradient in the free parameters."""
    parameters = prior.centre + deviations
    deviance, scalar_gradient, stretch_gradient = compute_deviance(
        prior.build_covariance(parameters), observations
    )
    z_scores = deviations[: prior.scalar_count] / prior.log_sd
    anisotropy = prior.get_log_stretch(deviations) / ANISOTROPY_PRIOR_SCALE
    anisotropy_term = 1 + np.square(anisotropy).sum()
    anisotropy_penalty = ANISOTROPY_PRIOR_EXPONENT * np.log(anisotropy_term)
    objective = likelihood_weight * deviance + z_scores @ z_scores + anisotropy_penalty

    scalar_gradient = likelihood_weight * scalar_gradient + 2 * z_scores / prior.log_sd
    matrix_gradient = likelihood_weight * expm_frechet(
        prior.get_log_stretch(parameters), stretch_gradient, compute_expm=False
    )
    matrix_gradient += 2 * ANISOTROPY_PRIOR_EXPONENT * anisotropy / (ANISOTROPY_PRIOR_SCALE * anisotropy_term)
    # Project onto symmetric traceless matrices, so that the stretch stays symmetric with determinant 1.
    axis_count = len(anisotropy)
    isotropic_part = np.eye(axis_count) * matrix_gradient.trace() / axis_count
    matrix_gradient = (matrix_gradient + matrix_gradient.T) / 2 - isotropic_part
    return objective, np.r_[scalar_gradient, matrix_gradient.ravel()] * prior.free_mask


def estimate_covariance_parameters(
    prior: CovariancePrior, observations: SiteObservations, likelihood_weight: float = 1
) -> Vector:
    """Return the posterior mode of the parameters, with the log likelihood times `likelihood_weight`."""
    if not prior.free_mask.any():
        return prior.centre
    # The first step of L-BFGS is about as long as the gradient, so the objective is scaled down.
    site_count = sum(len(block.response_indices) for block in observations.blocks)
    objective_scale = (likelihood_weight * site_count) ** 0.5

    def evaluate_objective(deviations: Vector) -> tuple[float, Vector]:
        objective, gradient = _compute_penalised_deviance(deviations, prior, observations, likelihood_weight)
        return objective / objective_scale, gradient / objective_scale

    max_deviations = np.full(len(prior.centre), MAX_LOG_DEVIATION)
    max_deviations[prior.scalar_count :] /= 2
    solution = minimize(
        evaluate_objective,
        np.zeros_like(prior.centre),
        jac=True,
        method="L-BFGS-B",
        bounds=np.column_stack([-max_deviations, max_deviations]),
        options={"ftol": 1e-5, "maxfun": 80},
    )
    return np.asarray(prior.centre + solution.x)
