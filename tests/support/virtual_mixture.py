"""Priors and true parameters of the virtual mixture for the simulated two-dimensional experiment."""

import numpy as np

from bayesunmix.inference.virtual_mixture.parameters import MixtureParameters
from bayesunmix.models.virtual_mixture import VirtualMixturePriors, build_support_boxes
from bayesunmix.simulation.kitamoto_experiment import CLASS_COVARIANCES, CLASS_MEANS, SUPPORT_WEIGHTS

PRIOR_MEAN_SD = 0.5
PRIOR_DEGREES = 8
PRIORS = VirtualMixturePriors(
    endmember_names=list("abc"),
    mean=CLASS_MEANS,
    mean_sd=np.full(3, PRIOR_MEAN_SD),
    covariance=CLASS_COVARIANCES,
    degrees_of_freedom=np.full(3, PRIOR_DEGREES),
    concentration=np.ones(3),
)


def build_true_parameters(concentration=(1, 1, 1), covariance_factor=1):
    concentration = np.array(concentration, float)
    return MixtureParameters(
        weights=SUPPORT_WEIGHTS,
        means=CLASS_MEANS,
        covariances=covariance_factor * CLASS_COVARIANCES,
        concentration=concentration,
        boxes=build_support_boxes(concentration),
    )
