"""A direct NumPy implementation of the FCA model, which shares no code with the package.

`values` is a dictionary of the model's data and variables, by their names in the PyMC model.
"""

from itertools import combinations
from math import comb, factorial

import numpy as np
from scipy import special, stats

DEGREES_OF_FREEDOM = 4
MIN_BRIGHTNESS_VARIANCE = 0.005**2
MIN_NOISE_VARIANCE = 1e-6


def draw_global_values(rng, class_count, component_count, error_scale, power=1.0):
    """Return random global values. `error_scale` sets the width of the fractions' posterior."""
    matrix_shape = class_count, component_count, component_count
    scatter_factors = rng.standard_normal(matrix_shape) * rng.uniform(0.3, 1.5, (class_count, 1, 1))
    component_indices = np.arange(component_count)
    lags = np.abs(component_indices[:, None] - component_indices)
    return {
        "library_mean": rng.uniform(0.2, 2, (class_count, component_count)),
        "class_scatter": error_scale**2 * scatter_factors @ scatter_factors.mT / component_count,
        "class_shape": np.tile(np.eye(component_count), (class_count, 1, 1)),
        "variability": 0.3 * error_scale,
        "noise_sd": 0.2 * error_scale,
        "brightness_sd": 0.4 * error_scale,
        "prevalence": rng.uniform(0.3, 0.7, class_count),
        "power": power,
        "discrepancy": 0.1 * error_scale**2 * np.exp(-lags / 3),
    }


def add_subclasses(rng, values):
    """Return `values` with three subclasses in the first class, one in the second, and two in the others."""
    class_count, component_count = values["library_mean"].shape
    weights = np.tile([0.7, 0.3, 0], (class_count, 1))
    weights[:2] = [0.5, 0.3, 0.2], [1, 0, 0]
    column_shape = class_count, 3, component_count, 1
    scatter_factors = np.linalg.cholesky(values["class_scatter"])[:, None] * rng.uniform(0.4, 1, column_shape)
    offsets = (scatter_factors @ rng.standard_normal(column_shape))[..., 0]
    return values | {
        "subclass_weight": weights,
        "subclass_mean": values["library_mean"][:, None] + offsets,
        "subclass_scatter": scatter_factors @ scatter_factors.mT,
    }


def compute_moments(values, fractions):
    """Return the mean (pixel, component) and the scale matrix of the scores, given `fractions`."""
    class_count, component_count = values["library_mean"].shape
    means = np.zeros((len(fractions), component_count))
    scale_matrices = np.zeros((len(fractions), component_count, component_count))
    for class_index in range(class_count):
        class_mean = values["library_mean"][class_index]
        scatter = values["class_scatter"][class_index]
        if "subclass" in values:
            is_leading = (fractions.argmax(1) == class_index)[:, None]
            subclass_index = class_index, values["subclass"]
            class_mean = np.where(is_leading, values["subclass_mean"][subclass_index], class_mean)
            scatter = np.where(is_leading[..., None], values["subclass_scatter"][subclass_index], scatter)
        smooth_covariance = values["variability"] ** 2 * values["class_shape"][class_index]
        means += fractions[:, class_index, None] * class_mean
        scale_matrices += fractions[:, class_index, None, None] ** 2 * (scatter + smooth_covariance)
    brightness_variance = values["brightness_sd"] ** 2 + MIN_BRIGHTNESS_VARIANCE
    scale_matrices += brightness_variance * np.einsum("pi,pj->pij", means, means)
    scale_matrices += values.get("discrepancy", 0)
    return means, scale_matrices + (values["noise_sd"] ** 2 + MIN_NOISE_VARIANCE) * np.eye(component_count)


def compute_log_likelihood(values, scores, fractions):
    """Return the untempered log-likelihood (pixel,) of `scores`."""
    means, scale_matrices = compute_moments(values, fractions)
    origin = np.zeros(means.shape[1])
    residuals = scores - means
    distances = np.sum(residuals * np.linalg.solve(scale_matrices, residuals[..., None])[..., 0], axis=1)
    log_constant = stats.multivariate_t(origin, df=DEGREES_OF_FREEDOM).logpdf(origin)
    log_kernels = -(DEGREES_OF_FREEDOM + len(origin)) / 2 * np.log1p(distances / DEGREES_OF_FREEDOM)
    return log_constant - np.linalg.slogdet(scale_matrices).logabsdet / 2 + log_kernels


def compute_support_weights(prevalence):
    """Return the prior probability of each support, keyed by its tuple of class indices."""
    class_count = len(prevalence)
    odds = prevalence / (1 - prevalence)
    supports = [
        support for size in range(1, class_count + 1) for support in combinations(range(class_count), size)
    ]
    weights = np.array([odds[list(support)].prod() / comb(class_count, len(support)) for support in supports])
    return dict(zip(supports, weights / weights.sum(), strict=True))


def compute_log_prior(prevalence, fractions):
    """Return the log prior density (pixel,) of `fractions`, which are uniform within each support."""
    support_weights = compute_support_weights(prevalence)
    supports = [tuple(np.flatnonzero(row)) for row in fractions]
    return np.log([support_weights[support] * factorial(len(support) - 1) for support in supports])


def simulate_scores(rng, values, fractions):
    """Return scores (pixel, component) from the untempered likelihood, given `fractions`."""
    means, scale_matrices = compute_moments(values, fractions)
    errors = np.matvec(np.linalg.cholesky(scale_matrices), rng.standard_normal(means.shape))
    return means + errors / np.sqrt(rng.chisquare(DEGREES_OF_FREEDOM, (len(means), 1)) / DEGREES_OF_FREEDOM)


def simulate_pixels(rng, values, pixel_count):
    """Return fractions from the prior, and their scores. Drawn subclasses are stored in `values`."""
    support_weights = compute_support_weights(values["prevalence"])
    class_indices = np.arange(len(values["prevalence"]))
    support_masks = np.array([np.isin(class_indices, support) for support in support_weights])
    is_present = support_masks[rng.choice(len(support_masks), pixel_count, p=list(support_weights.values()))]
    fractions = np.where(is_present, rng.standard_exponential(is_present.shape), 0)
    fractions /= fractions.sum(1, keepdims=True)
    if "subclass_weight" in values:
        cumulative_weights = np.cumsum(values["subclass_weight"][fractions.argmax(1)], axis=1)
        values["subclass"] = np.sum(cumulative_weights < rng.random((pixel_count, 1)), axis=1)
    return fractions, simulate_scores(rng, values, fractions)


def _build_graded_rule(centre, resolution, node_count=300):
    """Return the nodes and weights of a midpoint rule on (0, 1) whose spacing is finest at `centre`."""
    start, stop = np.arcsinh(np.array([-centre, 1 - centre]) / resolution)
    edges = centre + resolution * np.sinh(np.linspace(start, stop, node_count + 1))
    return (edges[1:] + edges[:-1]) / 2, np.diff(edges)


def _build_face_rule(centre, resolution):
    """Return the nodes and prior probabilities of a rule on a face of one to three classes."""
    if len(centre) == 1:
        return np.ones((1, 1)), np.ones(1)
    first_fractions, first_widths = _build_graded_rule(centre[0] / centre.sum(), resolution)
    remainders = 1 - first_fractions
    if len(centre) == 2:
        return np.c_[first_fractions, remainders], first_widths
    splits, split_widths = _build_graded_rule(centre[1] / centre[1:].sum(), resolution)
    nodes = np.c_[
        first_fractions.repeat(len(splits)),
        np.outer(remainders, splits).ravel(),
        np.outer(remainders, 1 - splits).ravel(),
    ]
    return nodes, np.outer(2 * remainders * first_widths, split_widths).ravel()


def integrate_posterior(values, scores, centre, resolution):
    """Return the nodes, posterior masses and log marginal density of one pixel of three classes.

    The rule is finest at the fractions `centre`, where it resolves a posterior SD of `resolution`.
    """
    nodes = []
    log_masses = []
    for support, support_weight in compute_support_weights(values["prevalence"]).items():
        face_nodes, probabilities = _build_face_rule(centre[list(support)] + 1e-9, resolution)
        fractions = face_nodes @ np.eye(3)[list(support)]
        log_likelihoods = compute_log_likelihood(values, scores, fractions)
        nodes.append(fractions)
        log_masses.append(np.log(support_weight * probabilities) + values["power"] * log_likelihoods)
    log_masses = np.concatenate(log_masses)
    return np.vstack(nodes), special.softmax(log_masses), special.logsumexp(log_masses)
