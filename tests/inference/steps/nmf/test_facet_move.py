"""The gradient of the facet move's density against finite differences."""

import numpy as np
import pytest

from bayesunmix.inference.kernels.nmf.line_updates import EndmemberState
from bayesunmix.inference.steps.model_access import get_model_data
from bayesunmix.inference.steps.nmf.conditionals import build_spectral_prior
from bayesunmix.inference.steps.nmf.facet_move import FacetMove, SimplexTransformDensity, advance_position
from bayesunmix.inference.steps.nmf.weights import WeightState
from bayesunmix.models.nmf.model import build_nmf_model
from tests.support.nmf_reference import PROPER_PRIORS, simulate_from_prior

FIXED_PIXEL_COUNT = 5
DIFFERENCE_STEP = 0.05


@pytest.mark.parametrize("brightness_precision", [0.0, 25.0])
def test_gradient_matches_central_differences(brightness_precision):
    spectra, known_fractions, truth = simulate_from_prior(np.random.default_rng(1), PROPER_PRIORS, 200)
    model = build_nmf_model(spectra, known_fractions, PROPER_PRIORS, transformed=False)
    prior = build_spectral_prior(get_model_data(model))
    endmembers = truth["unknown_endmembers"]
    weighted_endmembers = endmembers / truth["noise_variance"]
    precision = weighted_endmembers @ endmembers.T
    fixed_fractions, free_fractions = np.split(truth["abundances"], [FIXED_PIXEL_COUNT])
    fixed_projections, free_projections = np.split(spectra @ weighted_endmembers.T, [FIXED_PIXEL_COUNT])
    weights = WeightState(free_fractions, free_projections, precision, threads=1)
    state = EndmemberState(
        spectra=endmembers,
        gram=endmembers @ endmembers.T,
        precision=precision,
        fixed_cross_products=fixed_projections.T @ fixed_fractions,
        fixed_moments=fixed_fractions.T @ fixed_fractions,
    )
    move = FacetMove(class_count=3, known_count=0, sums_to_one=brightness_precision == 0)
    move.calibrate_metric(weights, state, prior, brightness_precision)
    density = SimplexTransformDensity(weights, state, prior, move.barriers, brightness_precision)

    identity = np.eye(3)
    for axis in move.axes.reshape(-1, 3, 3):
        backward, _ = density.evaluate_density(advance_position(identity, -DIFFERENCE_STEP * axis))
        forward, _ = density.evaluate_density(advance_position(identity, DIFFERENCE_STEP * axis))
        _, gradient = density.evaluate_density(identity)
        assert np.vdot(gradient, axis) == pytest.approx(
            (forward - backward) / (2 * DIFFERENCE_STEP), abs=0.02
        )
