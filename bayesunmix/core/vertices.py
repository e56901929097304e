"""Random initial estimates of the vertices of a simplex that encloses a set of points."""

import numpy as np

from bayesunmix.core.types import Matrix, Vector


def _compute_squared_distances(points: Matrix, vertices: Matrix) -> Vector:
    """Return the squared distance of each point from the span of `vertices`, or ones if there are none."""
    if len(vertices) == 0:
        return np.ones(len(points))
    if len(vertices) >= points.shape[1]:  # the span is the whole space, so the nearest vertex is used
        return np.sum((points[:, None] - vertices) ** 2, axis=2).min(1)
    basis = np.linalg.qr(vertices.T).Q
    return np.sum((points - points @ basis @ basis.T) ** 2, axis=1)


def seed_by_residual_distance(
    rng: np.random.Generator, points: Matrix, known_vertices: Matrix, vertex_count: int
) -> Matrix:
    """Extend `known_vertices` with rows of `points` until there are `vertex_count`, as k-means++ does.

    A point's probability is proportional to the fourth power of its distance from the span of the previous
    vertices. That favours extreme points, but does not always select an outlier.
    """
    vertices = known_vertices
    while len(vertices) < vertex_count:
        weights = _compute_squared_distances(points, vertices) ** 2 + 1e-300
        vertices = np.vstack([vertices, rng.choice(points, p=weights / weights.sum())])
    return vertices


def seed_by_affine_distance(
    rng: np.random.Generator, points: Matrix, known_vertices: Matrix, vertex_count: int
) -> Matrix:
    """Seed as `seed_by_residual_distance` does, by the distance from the previous vertices' affine hull."""
    centre = points.mean(0)
    # With a large constant coordinate, the distance from a span approximates that from an affine hull.
    offset = 10 * np.linalg.norm(points.std(0)) or 1.0

    def to_homogeneous(rows: Matrix) -> Matrix:
        return np.c_[rows - centre, np.full(len(rows), offset)]

    vertices = seed_by_residual_distance(
        rng, to_homogeneous(points), to_homogeneous(known_vertices), vertex_count
    )
    return np.asarray(centre + vertices[:, :-1])
