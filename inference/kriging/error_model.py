"""Corrections to a stationary Gaussian field, estimated from a factor's leave-one-out errors.

The prediction errors of real surveys have a variance that changes with location, and are skewed and
heavy-tailed. Each correction applies only if a test on the errors rejects the uncorrected model.
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy import sparse, special, stats

from bayesunmix.core.types import FloatArray, IndexArray, Matrix, Vector
from bayesunmix.inference.kriging.sites import Sites

ERROR_NEIGHBOUR_COUNT = 48
WEIGHT_EXPONENTS = (16, 6, 2)  # give effective neighbour counts of about 3, 7 and 16
PRIOR_SITE_COUNTS = (1, 2, 4, 8, 16)  # candidate weights of the global variance, in sites
MIN_LOG_LIKELIHOOD_GAIN = 4.0  # nats; required of a local variance over the global one
MIN_JARQUE_BERA_STATISTIC = 14.0  # required of a non-Gaussian distribution; p is about 0.001
GAUSSIAN_PRIOR_SAMPLE_COUNT = 50  # weight of the Gaussian quantiles, in samples
MAX_SELECTION_SAMPLE_COUNT = 5000
NORMAL_SCORE_GRID = np.linspace(-5, 5, 101)


def compute_leave_one_out_errors(
    precision_root: sparse.csr_array, sites: Sites, scores: Matrix, nugget: float
) -> Matrix:
    """Return the standardised errors of kriging `scores` (sample, imputation) from all other sites."""
    site_means = sites.average_samples(scores)
    whitened_ones = precision_root.sum(1)
    whitened_means = precision_root @ site_means
    mean_precision = whitened_ones @ whitened_ones  # of the unknown constant mean
    residuals = whitened_means - np.outer(whitened_ones, whitened_ones @ whitened_means / mean_precision)
    precision_diagonal = np.bincount(precision_root.indices, precision_root.data**2)
    site_precisions = precision_diagonal - (precision_root.T @ whitened_ones) ** 2 / mean_precision
    predictions = site_means - precision_root.T @ residuals / site_precisions[:, None]
    error_sds = np.sqrt(1 / site_precisions + nugget * (1 - 1 / sites.sample_counts))
    return np.asarray((scores - predictions[sites.site_indices]) / error_sds[sites.site_indices, None])


def compute_neighbour_weights(distances: Matrix) -> Matrix:
    """Return weights (point, neighbour) for sorted `distances`, which decrease to 0 at the last neighbour.

    Far from the survey all neighbours are about equally distant, so all weights tend to 0.
    """
    return 1 - (distances / distances[:, -1:]) ** 2


@dataclass(frozen=True)
class KrigingErrorModel:
    """The local variance and the distribution of one factor's errors. The default corrects neither."""

    mean_squared_errors: Vector | None = None  # (site,); None if the variance is stationary
    weight_exponent: int = 0
    prior_site_count: float = 0
    error_quantiles: Vector | None = None  # at NORMAL_SCORE_GRID; None if the errors are Gaussian

    def compute_variance_ratio(self, neighbour_weights: Matrix, neighbour_indices: IndexArray) -> Vector:
        """Return the local over the stationary variance of each point. Arguments are (point, neighbour)."""
        if self.mean_squared_errors is None:
            return np.ones(len(neighbour_weights))
        weights = neighbour_weights**self.weight_exponent
        weighted_sum = (weights * self.mean_squared_errors[neighbour_indices]).sum(1)
        return np.asarray((self.prior_site_count + weighted_sum) / (self.prior_site_count + weights.sum(1)))

    def transform_scores(self, normal_scores: FloatArray) -> FloatArray:
        """Map standard normal values to the same quantiles of the standardised errors."""
        if self.error_quantiles is None:
            return normal_scores
        return np.interp(normal_scores, NORMAL_SCORE_GRID, self.error_quantiles)


def _estimate_error_quantiles(errors: Matrix) -> Vector | None:
    """Return the quantiles of `errors` (sample, imputation), or None if they pass a test of normality.

    The quantiles are shrunk towards the Gaussian ones, and have the Gaussian slope beyond the data.
    """
    sample_count = len(errors)
    z_scores = stats.zscore(errors.ravel())
    jarque_bera = sample_count / 6 * (np.mean(z_scores**3) ** 2 + (np.mean(z_scores**4) - 3) ** 2 / 4)
    if jarque_bera < MIN_JARQUE_BERA_STATISTIC:
        return None
    probabilities = np.clip(special.ndtr(NORMAL_SCORE_GRID), 0.5 / sample_count, 1 - 0.5 / sample_count)
    deviations = np.quantile(z_scores, probabilities, method="hazen") - special.ndtri(probabilities)
    data_weight = sample_count / (sample_count + GAUSSIAN_PRIOR_SAMPLE_COUNT)
    return np.asarray(NORMAL_SCORE_GRID + data_weight * deviations)


class ErrorModelSelector:
    """Selects the error model that best predicts each site's squared error from its neighbours' errors."""

    def __init__(self, sites: Sites) -> None:
        self.sites = sites
        sample_order = np.random.default_rng(0).permutation(len(sites.site_indices))
        self.sample_indices = sample_order[:MAX_SELECTION_SAMPLE_COUNT]
        self.scored_site_indices, self.sample_to_scored_site = np.unique(
            sites.site_indices[self.sample_indices], return_inverse=True
        )
        distances, indices = sites.tree.query(
            sites.coordinates[self.scored_site_indices], ERROR_NEIGHBOUR_COUNT + 1
        )
        # Column 0 is the site itself.
        self.neighbour_weights = compute_neighbour_weights(distances[:, 1:])
        self.neighbour_indices = indices[:, 1:]

    def select_model(self, errors: Matrix) -> KrigingErrorModel:
        """Return the error model for standardised leave-one-out `errors` (sample, imputation)."""
        mean_squared_errors = self.sites.average_samples(np.square(errors).mean(1))
        scored_squared_errors = mean_squared_errors[self.scored_site_indices]

        def compute_penalised_deviance(candidate: KrigingErrorModel) -> float:
            ratios = candidate.compute_variance_ratio(self.neighbour_weights, self.neighbour_indices)
            penalty = 0 if candidate.mean_squared_errors is None else 2 * MIN_LOG_LIKELIHOOD_GAIN
            return float(np.sum(np.log(ratios) + scored_squared_errors / ratios)) + penalty

        local_models = [
            KrigingErrorModel(mean_squared_errors, weight_exponent, prior_site_count)
            for weight_exponent, prior_site_count in product(WEIGHT_EXPONENTS, PRIOR_SITE_COUNTS)
        ]
        best_model = min(KrigingErrorModel(), *local_models, key=compute_penalised_deviance)
        local_sds = np.sqrt(best_model.compute_variance_ratio(self.neighbour_weights, self.neighbour_indices))
        rescaled_errors = errors[self.sample_indices] / local_sds[self.sample_to_scored_site, None]
        return replace(best_model, error_quantiles=_estimate_error_quantiles(rescaled_errors))
