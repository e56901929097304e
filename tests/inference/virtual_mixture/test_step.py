"""The Gibbs step of the virtual mixture: invariance of the posterior, and use by `pm.sample`."""

import numpy as np
import pymc as pm
from scipy import stats

from bayesunmix.inference import steps_for
from bayesunmix.inference.virtual_mixture.parameters import MixtureParameters
from bayesunmix.inference.virtual_mixture.step import VirtualGibbs
from bayesunmix.models import fractional_components
from bayesunmix.models.virtual_mixture import build_support_boxes, build_virtual_mixture_model
from bayesunmix.simulation.kitamoto_experiment import (
    CLASS_COVARIANCES,
    CLASS_MEANS,
    SUPPORT_MASK,
    simulate_points,
)
from tests.support.virtual_mixture import PRIOR_DEGREES, PRIOR_MEAN_SD, PRIORS


def draw_prior_parameters(rng, boxes):
    covariances = [
        stats.invwishart.rvs(PRIOR_DEGREES, PRIOR_DEGREES * covariance, random_state=rng)
        for covariance in CLASS_COVARIANCES
    ]
    return MixtureParameters(
        weights=rng.dirichlet(np.ones(len(SUPPORT_MASK))),
        means=rng.normal(CLASS_MEANS, PRIOR_MEAN_SD),
        covariances=np.array(covariances),
        concentration=np.ones(3),
        boxes=boxes,
    )


def draw_points(rng, parameters, point_count):
    is_present = SUPPORT_MASK[rng.choice(len(SUPPORT_MASK), point_count, p=parameters.weights)]
    amounts = np.where(is_present, rng.standard_exponential(is_present.shape), 0.0)
    signals = [
        rng.multivariate_normal(mean, covariance, point_count)
        for mean, covariance in zip(parameters.means, parameters.covariances, strict=True)
    ]
    return np.einsum("pk,kpi->pi", amounts / amounts.sum(1, keepdims=True), signals)


def compute_test_statistics(parameters, points):
    return np.r_[
        parameters.weights,
        parameters.means.ravel(),
        parameters.covariances.ravel(),
        np.abs(parameters.means - CLASS_MEANS).mean(),
        np.linalg.slogdet(parameters.covariances)[1].sum(),
        parameters.compute_log_density(points).mean(),
    ]


def test_step_preserves_the_joint_distribution_of_parameters_and_data():
    """The parameters that generated the points are an exact posterior draw, and must remain one."""
    point_count = 8
    rng = np.random.default_rng(0)
    boxes = build_support_boxes(np.ones(3))
    model = build_virtual_mixture_model(np.zeros((point_count, 2)), PRIORS)
    step = VirtualGibbs(model.free_RVs, model=model, sweep_count=4)
    step.setup_chain(rng, 0, 1)
    differences = []
    for _ in range(500):
        initial_parameters = draw_prior_parameters(rng, boxes)
        points = draw_points(rng, initial_parameters, point_count)
        step.data["observed_scores"] = points
        updated_point, _ = step.step(step.encode_parameters(initial_parameters))
        updated_statistics = compute_test_statistics(step.decode_point(updated_point), points)
        differences.append(updated_statistics - compute_test_statistics(initial_parameters, points))
    assert np.all(np.abs(np.mean(differences, 0)) < 4 * stats.sem(differences))


def test_pm_sample_accepts_the_step():
    points, _ = simulate_points(0, 300)
    with fractional_components(points, CLASS_MEANS + 0.2, variant="paper") as model:
        trace = pm.sample(
            20,
            tune=20,
            step=steps_for(model),
            chains=1,
            random_seed=0,
            quiet=True,
            compute_convergence_checks=False,
        )
    posterior_mean = trace["posterior"]["endmembers"].mean(["chain", "draw"])
    np.testing.assert_allclose(posterior_mean, CLASS_MEANS, atol=0.4)
