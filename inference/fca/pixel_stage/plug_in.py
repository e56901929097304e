"""The check of whether the pixel stage may fix FCA's scales at their posterior medians."""

import numpy as np

from bayesunmix.core.types import Vector
from bayesunmix.inference.fca.parameters import FCAParameters, ParameterValues, compute_median_values
from bayesunmix.models.fca.model import FCAPriors

MAX_LOG_VARIANCE_SD = 0.3  # a mixture over such variances has an SD 2% above that at their median
ONE_SD_QUANTILES = 0.16, 0.84


def is_plug_in_accurate(priors: FCAPriors, scale_draws: ParameterValues) -> bool:
    """Return whether the medians of `scale_draws` (chain, draw) can replace the draws in the maps.

    The criterion is the SD, over the draws, of the log variance of the fractions. It is evaluated for the
    equal mixture of each pair of classes.
    """
    class_means = priors.class_moments.mean
    median_scales = compute_median_values(scale_draws)
    identity = np.eye(len(class_means))
    first_classes, second_classes = np.triu_indices(len(class_means), 1)
    fractions = (identity[first_classes] + identity[second_classes]) / 2
    contrasts = class_means[first_classes] - class_means[second_classes]

    def compute_log_information(name: str, scale: float) -> Vector:
        parameters = FCAParameters.from_priors(priors, median_scales | {name: scale})
        _, scale_matrices = parameters.compute_mixture_moments(fractions, fractions**2)
        weighted_contrasts = np.linalg.solve(scale_matrices, contrasts[:, :, None])[:, :, 0]
        return np.asarray(np.log(np.vecdot(contrasts, weighted_contrasts) + 1e-300))

    total_variance = np.zeros(len(fractions))
    for name, draws in scale_draws.items():
        lower, upper = np.quantile(draws, ONE_SD_QUANTILES)
        log_variance_sd = (compute_log_information(name, upper) - compute_log_information(name, lower)) / 2
        total_variance += log_variance_sd**2
    return bool(total_variance.max() <= MAX_LOG_VARIANCE_SD**2)
