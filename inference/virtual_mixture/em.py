"""Expectation conditional maximisation (ECM) for the virtual mixture.

An iteration updates the support weights, then the classes, and then the Dirichlet parameter. Kitamoto
updates a class from its pure pixels alone. Here the mixed pixels contribute too, so that no step decreases
the posterior density.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle, islice

import numpy as np
from scipy.optimize import minimize

from bayesunmix.core.progress import ProgressCallback
from bayesunmix.core.types import FloatArray, Matrix, Vector
from bayesunmix.core.vertices import seed_by_affine_distance
from bayesunmix.inference.virtual_mixture.parameters import MixtureParameters, build_mean_normal_equations
from bayesunmix.models.distributions.dirichlet_boxes import compute_box_moments, compute_monomials
from bayesunmix.models.virtual_mixture import VirtualMixturePriors, build_support_boxes

MAX_EM_ITERATIONS = 2000
EM_TOLERANCE = 1e-7  # nats per pixel; EM has converged when an iteration gains less
FITTED_CONCENTRATION_BOUNDS = (0.25, 20.0)
RESTART_COUNT = 12
# The rounds of the multi-start search: the number of best restarts that continue, and their iterations.
RESTART_SCHEDULE = ((RESTART_COUNT, 15), (4, 40))
INITIAL_COVARIANCE_INFLATION = 9  # of an unknown class, relative to its prior estimate


def _to_augmented_moments(monomial_sums: Matrix, component_count: int) -> FloatArray:
    """Convert sums (box, monomial) of `compute_monomials` to sums of the outer products of (y, 1)."""
    quadratic_count = component_count**2
    quadratic_sums = monomial_sums[:, :quadratic_count].reshape(-1, component_count, component_count)
    upper_rows = np.concatenate([quadratic_sums, monomial_sums[:, quadratic_count:-1, None]], axis=2)
    return np.concatenate([upper_rows, monomial_sums[:, None, quadratic_count:]], axis=1)


def _compute_residual_operators(parameters: MixtureParameters) -> tuple[FloatArray, FloatArray]:
    """Return each box's precision P, and the matrix that maps (y, 1) to P times the residual of y."""
    box_means, box_covariances = compute_box_moments(
        parameters.boxes, parameters.means, parameters.covariances
    )
    precisions = np.linalg.inv(box_covariances)
    return precisions, np.concatenate([precisions, -precisions @ box_means[:, :, None]], axis=2)


def _update_means(
    parameters: MixtureParameters, augmented_moments: FloatArray, priors: VirtualMixturePriors
) -> MixtureParameters:
    """Return `parameters` with the class means maximised, treating the fractions as missing data."""
    boxes = parameters.boxes
    box_counts = augmented_moments[:, -1:, -1:]
    precisions, residual_operators = _compute_residual_operators(parameters)
    cross_covariances = boxes.covariance @ parameters.means  # of the fractions and y
    fraction_operators = cross_covariances @ residual_operators  # map (y, 1) to E[a | y, box]
    fraction_operators[:, :, -1] += boxes.mean
    fraction_covariances = boxes.covariance - cross_covariances @ precisions @ cross_covariances.mT
    fraction_products = (
        fraction_operators @ augmented_moments @ fraction_operators.mT + box_counts * fraction_covariances
    )
    cross_products = fraction_operators @ augmented_moments[:, :, :-1]
    precision, information = build_mean_normal_equations(
        boxes, parameters.covariances, fraction_products, cross_products, priors.mean, priors.mean_sd
    )
    return replace(parameters, means=np.linalg.solve(precision, information).reshape(priors.mean.shape))


def _update_covariances(
    parameters: MixtureParameters, augmented_moments: FloatArray, priors: VirtualMixturePriors
) -> MixtureParameters:
    """Return `parameters` with the class covariances maximised, treating class signals as missing data."""
    boxes = parameters.boxes
    box_counts = augmented_moments[:, -1:, -1:]
    precisions, residual_operators = _compute_residual_operators(parameters)
    # Twice the gradient of the log likelihood with respect to each box's, and then each class's, covariance.
    box_gradients = residual_operators @ augmented_moments @ residual_operators.mT - box_counts * precisions
    gradients = np.tensordot(boxes.mean_squares, box_gradients, (0, 0))
    class_counts = np.tensordot(boxes.support_mask[boxes.support_index], box_counts, (0, 0))
    prior_counts = priors.degrees_of_freedom[:, None, None]
    previous = parameters.covariances
    expected_scatter = class_counts * previous + previous @ gradients @ previous
    covariances = (expected_scatter + prior_counts * priors.covariance) / (class_counts + prior_counts)
    return replace(parameters, covariances=(covariances + covariances.mT) / 2)


def _update_concentration(parameters: MixtureParameters, monomial_sums: Matrix) -> MixtureParameters:
    """Return `parameters` after a few quasi-Newton steps on the log of the Dirichlet parameter."""

    def replace_concentration(log_concentration: Vector) -> MixtureParameters:
        concentration = np.exp(log_concentration)
        return replace(parameters, concentration=concentration, boxes=build_support_boxes(concentration))

    def compute_loss(log_concentration: Vector) -> float:
        coefficients = replace_concentration(log_concentration).log_density_coefficients
        return -np.sum(monomial_sums.T * coefficients) / monomial_sums[:, -1].sum()

    solution = minimize(
        compute_loss,
        np.log(parameters.concentration),
        method="L-BFGS-B",
        bounds=[np.log(FITTED_CONCENTRATION_BOUNDS)] * len(parameters.means),
        options={"maxiter": 3, "eps": 1e-6, "gtol": 1e-7, "ftol": 0},
    )
    return replace_concentration(solution.x)


def _compute_log_prior(parameters: MixtureParameters, priors: VirtualMixturePriors) -> float:
    """Return the log prior density up to a constant.

    A covariance's prior is the likelihood of `degrees_of_freedom` pure pixels with the prior covariance.
    """
    traces = np.trace(np.linalg.solve(parameters.covariances, priors.covariance), axis1=1, axis2=2)
    log_determinants = np.linalg.slogdet(parameters.covariances)[1]
    squared_distance = np.sum(((parameters.means - priors.mean) / priors.mean_sd[:, None]) ** 2)
    return float(-(priors.degrees_of_freedom @ (traces + log_determinants) + squared_distance) / 2)


def iterate_em(
    parameters: MixtureParameters,
    scores: Matrix,
    priors: VirtualMixturePriors,
    fit_concentration: bool = False,
) -> Iterator[tuple[float, MixtureParameters]]:
    """Yield the log posterior density per pixel and the parameters, initially and after each iteration."""
    pixel_count, component_count = scores.shape
    monomials = compute_monomials(scores)
    while True:
        responsibilities, log_densities = parameters.compute_box_posterior(scores)
        yield (log_densities.sum() + _compute_log_prior(parameters, priors)) / pixel_count, parameters
        monomial_sums = responsibilities.T @ monomials
        support_counts = np.add.reduceat(monomial_sums[:, -1], parameters.boxes.first_box_index)
        parameters = replace(parameters, weights=support_counts / pixel_count)
        augmented_moments = _to_augmented_moments(monomial_sums, component_count)
        parameters = _update_means(parameters, augmented_moments, priors)
        parameters = _update_covariances(parameters, augmented_moments, priors)
        if fit_concentration:
            parameters = _update_concentration(parameters, monomial_sums)


def initialize_parameters(
    rng: np.random.Generator,
    scores: Matrix,
    candidate_sets: list[Matrix],
    priors: VirtualMixturePriors,
    known_count: int,
) -> MixtureParameters:
    """Return the prior estimates if all classes are known, and otherwise the best of several short EM runs.

    The runs use the coarse quadrature. Each seeds its unknown means from one of `candidate_sets`
    (candidate, component), which are used in rotation.
    """
    class_count = len(priors.endmember_names)
    boxes = build_support_boxes(priors.concentration, coarse=True)
    support_sizes = boxes.support_mask.sum(1)
    prior_parameters = MixtureParameters(
        weights=1 / np.bincount(support_sizes)[support_sizes] / class_count,  # equal for each support size
        means=priors.mean,
        covariances=priors.covariance,
        concentration=priors.concentration,
        boxes=boxes,
    )
    if known_count == class_count:
        return prior_parameters
    covariances = priors.covariance.copy()
    covariances[known_count:] *= INITIAL_COVARIANCE_INFLATION
    restarts = []
    for candidates in islice(cycle(candidate_sets), RESTART_COUNT):
        means = seed_by_affine_distance(rng, candidates, priors.mean[:known_count], class_count)
        restarts.append(replace(prior_parameters, means=means, covariances=covariances))
    for continued_count, iteration_count in RESTART_SCHEDULE:
        results = [
            next(islice(iterate_em(parameters, scores, priors), iteration_count, None))
            for parameters in restarts[:continued_count]
        ]
        restarts = [parameters for _, parameters in sorted(results, key=lambda result: -result[0])]
    return restarts[0]


def find_posterior_mode(
    initial_parameters: MixtureParameters,
    scores: Matrix,
    priors: VirtualMixturePriors,
    fit_concentration: bool,
    on_progress: ProgressCallback,
    tolerance: float = EM_TOLERANCE,
) -> tuple[MixtureParameters, int]:
    """Run EM with the full quadrature until an iteration gains less than `tolerance` nats per pixel.

    Returns the parameters and the number of iterations, which is `MAX_EM_ITERATIONS` if EM did not converge.
    """
    parameters = replace(initial_parameters, boxes=build_support_boxes(priors.concentration))
    iterations = iterate_em(parameters, scores, priors, fit_concentration)
    previous_log_density = -np.inf
    for iteration in range(MAX_EM_ITERATIONS):
        log_density, parameters = next(iterations)
        on_progress(1 / MAX_EM_ITERATIONS)
        if log_density - previous_log_density < tolerance:
            return parameters, iteration
        previous_log_density = log_density
    return parameters, MAX_EM_ITERATIONS
