"""Kitamoto's virtual mixture model: its 2-D experiment, real libraries, and the approximations' errors."""

from collections import defaultdict

import numpy as np
from scipy.special import logsumexp
from sklearn.mixture import GaussianMixture

from bayesunmix.inference.paper import fit_em
from bayesunmix.inference.virtual_mixture.parameters import MixtureParameters
from bayesunmix.models import VirtualPDF
from bayesunmix.models.distributions.sparse_simplex import enumerate_supports
from bayesunmix.models.virtual_mixture import build_support_boxes
from bayesunmix.simulation.kitamoto_experiment import (
    CLASS_COVARIANCES,
    CLASS_MEANS,
    SUPPORT_MASK,
    SUPPORT_WEIGHTS,
    compute_joint_log_densities,
    compute_support_accuracy,
    match_class_order,
    simulate_points,
)
from benchmarks.common import Rows
from benchmarks.fca import score_held_out_scenes

SEEDS = range(5)
GRID_STEP = 0.2
TRAINING_POINT_COUNT = 2000
TEST_POINT_COUNT = 10_000


def benchmark_gram_charlier_error() -> Rows:
    """Report the total variation distance between the Gram-Charlier series and quadrature."""
    axis = np.arange(-4, 16, GRID_STEP)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1)
    for concentration in 0.1, 0.3, 1, 3, 10, 30:
        row = {"concentration": f"{concentration:g}"}
        for subset in [0, 1], [0, 1, 2]:
            distribution = VirtualPDF(CLASS_MEANS, CLASS_COVARIANCES, concentration, subset)
            differences = distribution.pdf(grid, "gram-charlier") - distribution.pdf(grid)
            row[f"{len(subset)} classes"] = GRID_STEP**2 * np.abs(differences).sum() / 2
        yield row


def benchmark_quadrature_error() -> Rows:
    """Compare the model's quadrature with the finer one of `VirtualPDF`, as the class SDs decrease."""
    class_count = len(CLASS_MEANS)
    concentration = np.ones(class_count)
    for sd_divisor in 1, 3, 10:
        rng = np.random.default_rng(0)
        covariances = CLASS_COVARIANCES / sd_divisor**2
        components = [
            VirtualPDF(CLASS_MEANS, covariances, subset=np.flatnonzero(support))
            for support in enumerate_supports(class_count)
        ]
        points = np.vstack(
            [
                component.rvs(round(TRAINING_POINT_COUNT * weight), rng)
                for component, weight in zip(components, SUPPORT_WEIGHTS, strict=True)
            ]
        )
        expected = logsumexp(
            [component.logpdf(points) for component in components], axis=0, b=SUPPORT_WEIGHTS[:, None]
        )
        mixture = MixtureParameters(
            SUPPORT_WEIGHTS, CLASS_MEANS, covariances, concentration, build_support_boxes(concentration)
        )
        yield {
            "class SDs divided by": sd_divisor,
            "mean error of the log density": np.abs(mixture.compute_log_density(points) - expected).mean(),
        }


def benchmark_planar_experiment() -> Rows:
    """Compare EM with the true parameters and with Gaussian mixtures, on held-out points."""
    accuracies = defaultdict(list)
    log_densities = defaultdict(list)
    for seed in SEEDS:
        points, _ = simulate_points(seed, TRAINING_POINT_COUNT)
        test_points, test_fractions = simulate_points(seed + len(SEEDS), TEST_POINT_COUNT)
        joint = np.vstack([compute_joint_log_densities(chunk) for chunk in np.split(test_points, 10)])
        predictions = {"True parameters": (SUPPORT_MASK[joint.argmax(1)], logsumexp(joint, axis=1))}
        for name, concentration in ("EM", 1), ("EM, concentration fitted", "fit"):
            estimate = fit_em(points, n_endmembers=3, concentration=concentration, random_seed=seed)
            supports = estimate.classify(test_points)[:, match_class_order(estimate.means)]
            predictions[name] = supports, estimate.logpdf(test_points)
        for name, (supports, point_log_densities) in predictions.items():
            accuracies[name].append(compute_support_accuracy(supports, test_fractions))
            log_densities[name].append(point_log_densities.mean())
        for component_count in 3, 7:
            name = f"scikit-learn, {component_count} Gaussians"
            baseline = GaussianMixture(component_count, n_init=5, random_state=seed).fit(points)
            accuracies[name].append(np.nan)
            log_densities[name].append(baseline.score(test_points))
    for name in accuracies:
        yield {
            "model": name,
            "subset accuracy": np.mean(accuracies[name]),
            "held-out log density": np.mean(log_densities[name]),
        }


def benchmark_em_calibration() -> Rows:
    """Score the EM variant on held-out mixtures of real libraries."""
    for library_name in "earthlib", "emit":
        yield {"library": library_name} | score_held_out_scenes(library_name, sampler="em", draws=100)


BENCHMARKS = {
    "gram_charlier": benchmark_gram_charlier_error,
    "paper_quadrature": benchmark_quadrature_error,
    "paper_experiment": benchmark_planar_experiment,
    "paper_calibration": benchmark_em_calibration,
}
