"""Monotonicity of EM for the virtual mixture."""

from itertools import islice

import numpy as np
import pytest

from bayesunmix.inference.virtual_mixture.em import iterate_em
from bayesunmix.inference.virtual_mixture.parameters import MixtureParameters
from bayesunmix.models.virtual_mixture import build_support_boxes
from bayesunmix.simulation.kitamoto_experiment import CLASS_COVARIANCES, CLASS_MEANS, simulate_points
from tests.support.virtual_mixture import PRIORS


@pytest.mark.parametrize("fit_concentration", [False, True])
def test_each_iteration_increases_the_posterior_density(fit_concentration):
    initial_parameters = MixtureParameters(
        weights=np.full(7, 1 / 7),
        means=CLASS_MEANS / 2 + 2,
        covariances=3 * CLASS_COVARIANCES,
        concentration=np.ones(3),
        boxes=build_support_boxes(np.ones(3)),
    )
    points, _ = simulate_points(0, 300)
    iterations = iterate_em(initial_parameters, points, PRIORS, fit_concentration)
    log_densities = [log_density for log_density, _ in islice(iterations, 25)]
    assert np.diff(log_densities).min() > 0
