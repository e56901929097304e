"""The prior density and the random-walk proposal of positive scalars, both on the log scale."""

import math

import numpy as np

from bayesunmix.inference.steps.model_access import ModelValues, PriorParameters

BACTRIAN_MODE = 0.95  # distance of the proposal's two modes from 0


def compute_log_scale_prior(
    prior_parameters: dict[str, PriorParameters], values: ModelValues, *names: str
) -> float:
    """Return the log prior density of the logarithms of the log-normal scalars `names`, up to a constant."""
    z_scores = []
    for name in names:
        log_median, log_sd = prior_parameters[name]
        z_scores.append((math.log(values[name]) - float(log_median)) / float(log_sd))
    return -sum(z_score * z_score for z_score in z_scores) / 2


def draw_bactrian(rng: np.random.Generator) -> float:
    """Draw a symmetric, bimodal increment of variance 1 (Yang and Rodríguez 2013)."""
    mode = math.copysign(BACTRIAN_MODE, rng.random() - 0.5)
    return mode + math.sqrt(1 - BACTRIAN_MODE**2) * rng.standard_normal()
