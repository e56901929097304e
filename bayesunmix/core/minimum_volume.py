"""The minimum-volume simplex that encloses noisy points. It needs no point at a vertex."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment, minimize
from scipy.special import log_ndtr

from bayesunmix.core.types import Matrix, Vector

# The smallest scale of the facet penalty in each round of the optimization, in units of a fraction.
# Noise may require a larger one.
FACET_TOLERANCES = 0.1, 0.02, 0.002


@dataclass(frozen=True)
class NoisyPoints:
    """Points in homogeneous coordinates: one coordinate per vertex of the simplex, the last equal to 1."""

    points: Matrix  # (point, coordinate)
    noise_sd: Vector  # (coordinate,)
    known_vertices: Matrix  # (vertex, coordinate): the first vertices, which are fixed
    known_fractions: Matrix  # (point, vertex): NaN where not measured

    def compute_fraction_sd(self, vertices: Matrix) -> Vector:
        """Return the standard deviation (vertex,) that the noise induces in each fraction."""
        return np.asarray(np.linalg.norm(self.noise_sd[:, None] * np.linalg.pinv(vertices), axis=0))

    def compute_log_density(self, vertices: Matrix) -> float:
        """Return the log density of the points, if they are uniform in the simplex before noise is added.

        The noise across each facet is treated as independent of that across the others.
        """
        fractions = self.points @ np.linalg.pinv(vertices)
        fraction_sd = np.maximum(self.compute_fraction_sd(vertices), FACET_TOLERANCES[-1])
        measurement_penalty = np.nansum(((fractions - self.known_fractions) / fraction_sd) ** 2) / 2
        log_volume = np.linalg.slogdet(vertices).logabsdet
        log_inside_probability = log_ndtr(fractions / fraction_sd).sum()
        return float(log_inside_probability - len(fractions) * log_volume - measurement_penalty)


def run_vca(rng: np.random.Generator, data: NoisyPoints) -> Matrix:
    """Return vertices (vertex, coordinate) by vertex component analysis (Nascimento and Bioucas-Dias 2005).

    Each new vertex is the extreme point along a random direction that is orthogonal to the previous ones.
    """
    vertices = data.known_vertices
    vertex_count = data.points.shape[1]
    while len(vertices) < vertex_count:
        basis = np.linalg.qr(vertices.T).Q
        direction = rng.standard_normal(vertex_count)
        projections = np.abs(data.points @ (direction - basis @ (basis.T @ direction)))
        vertices = np.vstack([vertices, data.points[projections.argmax()]])
    return vertices


def _order_free_vertices(data: NoisyPoints, vertices: Matrix) -> Matrix:
    """Permute the free vertices to minimize the squared error of the known fractions."""
    known_count = len(data.known_vertices)
    fractions = (data.points @ np.linalg.pinv(vertices))[:, known_count:]
    costs = np.nansum((data.known_fractions[:, known_count:, None] - fractions[:, None]) ** 2, axis=0)
    _, order = linear_sum_assignment(costs)
    return np.vstack([data.known_vertices, vertices[known_count:][order]])


def fit_minimum_volume_simplex(data: NoisyPoints, initial_vertices: Matrix) -> Matrix:
    """Return vertices (vertex, coordinate) at a local minimum of the penalized log volume.

    The penalty is quadratic in negative fractions and in the errors of the known fractions.
    """
    known_count = len(data.known_vertices)
    measured_rows = np.flatnonzero(np.isfinite(data.known_fractions).any(1))
    if len(measured_rows):
        initial_vertices = _order_free_vertices(data, initial_vertices)
    vertices = initial_vertices.copy()
    free_coordinates = vertices[known_count:, :-1]  # a view, through which `vertices` is updated

    def compute_loss_and_gradient(parameters: Vector, precision: Vector) -> tuple[float, Vector]:
        free_coordinates[:] = parameters.reshape(free_coordinates.shape)
        inverse = np.linalg.pinv(vertices)
        fractions = data.points @ inverse
        violations = np.minimum(fractions, 0)
        errors = fractions[measured_rows] - data.known_fractions[measured_rows]
        violations[measured_rows] = np.where(np.isnan(errors), violations[measured_rows], errors)
        weighted_violations = violations * precision
        loss = np.linalg.slogdet(vertices).logabsdet + np.vdot(violations, weighted_violations) / 2
        gradient = (np.eye(len(vertices)) - fractions.T @ weighted_violations) @ inverse.T
        return loss, gradient[known_count:, :-1].ravel()

    for tolerance in FACET_TOLERANCES:
        # With a scale of half the noise SD, the points that noise displaces across a facet balance the
        # volume term at the facet's true position.
        penalty_scale = np.clip(data.compute_fraction_sd(vertices) / 2, tolerance, FACET_TOLERANCES[0])
        solution = minimize(
            compute_loss_and_gradient,
            free_coordinates.flatten(),
            args=(penalty_scale**-2 / len(data.points),),
            method="L-BFGS-B",
            jac=True,
            options={"maxiter": 100, "ftol": 1e-6},
        )
        free_coordinates[:] = solution.x.reshape(free_coordinates.shape)
    return vertices
