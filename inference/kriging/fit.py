"""Estimation of the factors, their covariances and the unmeasured values from point samples."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse, special

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import FloatArray, Matrix
from bayesunmix.inference.kriging.covariance import SpatialCovariance
from bayesunmix.inference.kriging.covariance_estimation import (
    CovarianceSettings,
    build_covariance_prior,
    estimate_covariance_parameters,
)
from bayesunmix.inference.kriging.error_model import (
    ERROR_NEIGHBOUR_COUNT,
    ErrorModelSelector,
    KrigingErrorModel,
    compute_leave_one_out_errors,
)
from bayesunmix.inference.kriging.factors import (
    LatentFactors,
    compute_autocorrelation_factors,
    compute_principal_factors,
)
from bayesunmix.inference.kriging.likelihood import SiteObservations
from bayesunmix.inference.kriging.sites import Sites
from bayesunmix.inference.kriging.vecchia import (
    build_vecchia_blocks,
    compute_precision_root,
    subsample_blocks,
)
from bayesunmix.inputs.point_samples import PointSamples

MIN_SITE_COUNT = 3
# With fewer sites the autocorrelation factors overfit, so all factors share one covariance.
MIN_SITES_PER_FACTOR = 15
FINAL_IMPUTATION_COUNT = 32
EM_IMPUTATION_COUNT = 6
MAX_EM_ITERATION_COUNT = 4
EM_TOLERANCE = 0.01  # the proportion of the initial error that may remain
MIN_IMPUTATION_NUGGET_RATIO = 1e-10  # to the sill


@dataclass(frozen=True)
class KrigingFit:
    """The estimated model, and the factor scores of the samples that predictions condition on."""

    sites: Sites
    factors: LatentFactors
    covariances: list[SpatialCovariance]  # one per factor
    scores: FloatArray  # (sample, imputation, factor)
    search_stretch: Matrix  # (axis, axis): transforms coordinates for the nearest-neighbour searches
    error_models: list[KrigingErrorModel]  # one per factor
    sd_inflation: float  # multiplies the predictive SDs, for the uncertainty of the covariances

    def compute_site_means(self, factor_index: int) -> Matrix:
        """Return the mean scores (site, imputation) of one factor."""
        return self.sites.average_samples(self.scores[..., factor_index])

    def iterate_precision_roots(self) -> Iterator[sparse.csr_array]:
        """Yield each factor's sparse root of the precision of the site means."""
        blocks = build_vecchia_blocks(self.sites.coordinates @ self.search_stretch)
        for covariance in self.covariances:
            yield compute_precision_root(covariance, self.sites.coordinates, self.sites.sample_counts, blocks)


def _compute_sd_inflation(site_count: int, settings: CovarianceSettings) -> float:
    """Return the ratio of Student's t to the Gaussian 95% quantile, or 1 if no parameter is estimated.

    Sites are correlated, so the degrees of freedom are only about half of `site_count`.
    """
    if not settings.has_free_value:
        return 1.0
    return float(special.stdtrit((site_count + 1) / 2, 0.95) / special.ndtri(0.95))


def _fit_complete_samples(sites: Sites, latent: FloatArray, settings: CovarianceSettings) -> KrigingFit:
    """Fit `latent` (sample, imputation, latent): a pooled covariance, then one per factor shrunk to it."""
    factor_count = latent.shape[-1]
    has_separate_covariances = (
        not settings.has_fixed_value
        and factor_count > 1
        and len(sites) >= MIN_SITES_PER_FACTOR * factor_count
    )
    if has_separate_covariances:
        factors = compute_autocorrelation_factors(latent, sites)
    else:
        factors = compute_principal_factors(latent, standardize=not settings.has_fixed_value)
    scores = factors.compute_scores(latent)
    varying_indices = np.flatnonzero(factors.varying_mask)

    if settings.has_fixed_value:
        score_variance = float(scores.var()) or 1.0
        likelihood_weight = float(len(varying_indices))
    else:
        score_variance = 1.0
        # The factors are not independent replicates of one covariance, so their likelihood is tempered.
        likelihood_weight = len(varying_indices) ** 0.5
    prior = build_covariance_prior(settings, sites, score_variance)
    pooled_parameters = prior.centre
    if len(varying_indices):
        blocks = subsample_blocks(build_vecchia_blocks(sites.coordinates))
        observations = SiteObservations.from_samples(sites, scores[..., varying_indices], blocks)
        pooled_parameters = estimate_covariance_parameters(prior, observations, likelihood_weight)
    pooled_covariance = prior.build_covariance(pooled_parameters)
    # Rounded, so that floating-point error cannot reorder equidistant neighbours.
    search_stretch = np.round(pooled_covariance.stretch / pooled_covariance.stretch.max(), 3)

    covariances = [pooled_covariance] * factor_count
    if has_separate_covariances:
        factor_prior = prior.recentre_prior(pooled_parameters)
        blocks = subsample_blocks(build_vecchia_blocks(sites.coordinates @ search_stretch))
        for factor_index in varying_indices:
            observations = SiteObservations.from_samples(sites, scores[..., factor_index], blocks)
            parameters = estimate_covariance_parameters(factor_prior, observations)
            covariances[factor_index] = prior.build_covariance(parameters)
    return KrigingFit(
        sites=sites,
        factors=factors,
        covariances=covariances,
        scores=scores,
        search_stretch=search_stretch,
        error_models=[KrigingErrorModel()] * factor_count,
        sd_inflation=_compute_sd_inflation(len(sites), settings),
    )


def _fit_incomplete_samples(
    rng: np.random.Generator,
    samples: PointSamples,
    log_basis: Matrix,
    sites: Sites,
    settings: CovarianceSettings,
) -> KrigingFit:
    """Run Monte Carlo EM: alternately impute the unmeasured values and estimate the covariances."""
    # Imported here, because no other part of kriging needs Numba.
    from bayesunmix.inference.kriging.imputation import Imputer

    imputer = Imputer(rng, samples, log_basis)

    def impute_latent(fit: KrigingFit, imputation_count: int) -> FloatArray:
        nuggets = np.array(
            [
                max(covariance.nugget, MIN_IMPUTATION_NUGGET_RATIO * covariance.sill)
                for covariance in fit.covariances
            ]
        )
        return imputer.sample_latent(
            sites, fit.factors, fit.iterate_precision_roots(), nuggets, imputation_count
        )

    fit = _fit_complete_samples(sites, imputer.initialize_latent(), settings)
    # EM converges linearly, at a rate of about the proportion of unmeasured values.
    convergence_rate = float(samples.unmeasured_mask.mean(0).max())
    for iteration in range(1, MAX_EM_ITERATION_COUNT + 1):
        if convergence_rate**iteration <= EM_TOLERANCE:
            break
        fit = _fit_complete_samples(sites, impute_latent(fit, EM_IMPUTATION_COUNT), settings)
    return replace(fit, scores=fit.factors.compute_scores(impute_latent(fit, FINAL_IMPUTATION_COUNT)))


def _select_error_models(fit: KrigingFit) -> list[KrigingErrorModel]:
    """Return each factor's error model, selected from its leave-one-out errors."""
    selector = ErrorModelSelector(fit.sites)
    error_models = list(fit.error_models)
    for factor_index, precision_root in enumerate(fit.iterate_precision_roots()):
        if fit.factors.varying_mask[factor_index]:
            errors = compute_leave_one_out_errors(
                precision_root, fit.sites, fit.scores[..., factor_index], fit.covariances[factor_index].nugget
            )
            error_models[factor_index] = selector.select_model(errors)
    return error_models


def fit_kriging_model(
    rng: np.random.Generator, samples: PointSamples, settings: CovarianceSettings, adapt: bool
) -> KrigingFit:
    """Estimate the kriging model of `samples`, and with `adapt` also each factor's error model.

    Raises `InputError` if a parameter is free and the samples have fewer than `MIN_SITE_COUNT` sites.
    """
    sites = Sites(samples.coordinates)
    if settings.has_free_value and len(sites) < MIN_SITE_COUNT:
        raise InputError(
            f"the number of distinct sample coordinates is {len(sites)}; expected {MIN_SITE_COUNT} or more, "
            "or fixed values for `amplitude`, `length_scale` and `nugget`"
        )
    domain = samples.domain
    if domain.log_basis and samples.unmeasured_mask.any():
        log_basis = domain.log_basis(len(samples.part_names))
        fit = _fit_incomplete_samples(rng, samples, log_basis, sites, settings)
    else:
        latent = np.asarray(domain.forward(samples.values))[:, None]
        fit = _fit_complete_samples(sites, latent, settings)
    if not adapt or settings.has_fixed_value or len(sites) <= ERROR_NEIGHBOUR_COUNT:
        return fit
    return replace(fit, error_models=_select_error_models(fit))
