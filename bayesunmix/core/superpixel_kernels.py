"""Numba kernels that minimize the energy defined in `superpixels`.

The image is padded by one pixel and flattened, with `width` pixels per row. The arrays are:

- `labels` (pixel,): the segment of each pixel, or -1 where there is no data.
- `points` (pixel, feature + 3): the constant 1, the features, and the weighted row and column.
- `moments` (segment, feature + 3, feature + 3): the lower triangle of the sum of outer products of `points`.
"""

import heapq

import numpy as np
from numba import njit
from numpy.typing import NDArray

from bayesunmix.core.jit_cache import cached_njit
from bayesunmix.core.types import BoolArray, FloatArray, Matrix, Vector

type Labels = NDArray[np.int32]

UNASSIGNED = -2  # the label of a valid pixel before the initial segmentation
EDGE_NEIGHBOUR_BITS = 0b01010101  # in a bit mask of the 8 neighbours, clockwise from the one above

_jit_kernel = cached_njit(nogil=True, error_model="numpy")


def _build_connectivity_table() -> BoolArray:
    """Return, for each bit mask of a pixel's neighbours, whether its edge neighbours connect without it."""
    neighbours = (np.arange(256)[:, None] >> np.arange(8) & 1).astype(bool)
    edges = neighbours[:, ::2]
    corners = neighbours[:, 1::2]
    link_count = np.sum(edges & corners & np.roll(edges, -1, 1), axis=1)
    return np.asarray(edges.sum(1) - link_count == 1)


_STAYS_CONNECTED = _build_connectivity_table()


@_jit_kernel
def label_grid_components(labels: Labels, width: int, spacing: float) -> int:
    """Label the connected `UNASSIGNED` pixels of each grid cell in place, and return the number of labels."""
    cell_rows = ((np.arange(len(labels) // width) - 0.5) / spacing).astype(np.int64)
    cell_columns = ((np.arange(width) - 0.5) / spacing).astype(np.int64)
    cells = (cell_rows.reshape(-1, 1) * width + cell_columns).ravel()
    stack = np.empty(len(labels), np.int64)
    label_count = 0
    for seed in range(len(labels)):
        if labels[seed] != UNASSIGNED:
            continue
        labels[seed] = label_count
        stack[0] = seed
        depth = 1
        while depth > 0:
            depth -= 1
            pixel = stack[depth]
            for neighbour in pixel - width, pixel - 1, pixel + 1, pixel + width:
                if labels[neighbour] == UNASSIGNED and cells[neighbour] == cells[seed]:
                    labels[neighbour] = label_count
                    stack[depth] = neighbour
                    depth += 1
        label_count += 1
    return label_count


@njit(inline="always")
def _update_moments(moments: FloatArray, segment: int, points: Matrix, pixel: int, sign: float) -> None:
    """Add `pixel` to the moments of `segment` if `sign` is 1, or remove it if `sign` is -1."""
    for i in range(points.shape[1]):
        signed_value = sign * points[pixel, i]
        for j in range(i + 1):
            moments[segment, i, j] += signed_value * points[pixel, j]


@_jit_kernel
def accumulate_moments(points: Matrix, labels: Labels, segment_count: int) -> FloatArray:
    """Return the moments of all segments."""
    moments = np.zeros((segment_count, points.shape[1], points.shape[1]))
    for pixel in range(len(labels)):
        if labels[pixel] >= 0:
            _update_moments(moments, labels[pixel], points, pixel, 1.0)
    return moments


@_jit_kernel
def _compute_min_energy(moments: Matrix, variance_floor: float, cholesky: Matrix) -> tuple[float, float]:
    """Return one segment's energy at its optimal mean and metric, and |U|^(1/d).

    The Cholesky factor of the scatter matrix U is written to `cholesky` (feature, feature).
    """
    feature_count = len(cholesky)
    pixel_count = moments[0, 0]
    determinant = 1.0  # of the Cholesky factor
    for i in range(feature_count):
        for j in range(i + 1):
            entry = moments[i + 1, j + 1] - moments[i + 1, 0] * moments[j + 1, 0] / pixel_count
            for k in range(j):
                entry -= cholesky[i, k] * cholesky[j, k]
            if i == j:
                cholesky[i, j] = np.sqrt(max(entry, 0.0) + pixel_count * variance_floor)
            else:
                cholesky[i, j] = entry / cholesky[j, j]
        determinant *= cholesky[i, i]
    scatter_scale = determinant ** (2 / feature_count)
    centroid_term = (moments[-1, 0] ** 2 + moments[-2, 0] ** 2) / pixel_count
    spatial_scatter = moments[-1, -1] + moments[-2, -2] - centroid_term
    return feature_count * scatter_scale + spatial_scatter, scatter_scale


@_jit_kernel
def fit_segments(moments: FloatArray, variance_floor: float) -> tuple[Matrix, FloatArray, Vector, float]:
    """Return each segment's mean point, whitener W with M = W'W and floor term, and the total energy."""
    segment_count = len(moments)
    feature_count = moments.shape[1] - 3
    means = np.empty((segment_count, feature_count + 3))
    whiteners = np.zeros((segment_count, feature_count, feature_count))
    floor_terms = np.zeros(segment_count)  # variance_floor tr(M)
    cholesky = np.empty((feature_count, feature_count))
    total_energy = 0.0
    for segment in range(segment_count):
        energy, scatter_scale = _compute_min_energy(moments[segment], variance_floor, cholesky)
        total_energy += energy
        for i in range(feature_count + 3):
            means[segment, i] = moments[segment, i, 0] / moments[segment, 0, 0]
        for j in range(feature_count):
            for i in range(j, feature_count):
                entry = np.sqrt(scatter_scale) if i == j else 0.0
                for k in range(j, i):
                    entry -= cholesky[i, k] * whiteners[segment, k, j]
                whiteners[segment, i, j] = entry / cholesky[i, i]
                floor_terms[segment] += variance_floor * whiteners[segment, i, j] ** 2
    return means, whiteners, floor_terms, total_energy


@njit(inline="always")
def _compute_distance(
    points: Matrix, pixel: int, means: Matrix, whiteners: FloatArray, segment: int
) -> float:
    """Return the squared spatial distance plus the squared Mahalanobis distance of `pixel` from `segment`."""
    feature_count = whiteners.shape[1]
    distance = 0.0
    for i in range(feature_count + 1, feature_count + 3):
        distance += (points[pixel, i] - means[segment, i]) ** 2
    for i in range(feature_count):
        whitened = 0.0
        for j in range(i + 1):
            whitened += whiteners[segment, i, j] * (points[pixel, j + 1] - means[segment, j + 1])
        distance += whitened * whitened
    return distance


@_jit_kernel
def refine_borders(
    points: Matrix,
    labels: Labels,
    width: int,
    moments: FloatArray,
    variance_floor: float,
    iteration_count: int,
) -> Vector:
    """Alternate between fitting the segments and reassigning border pixels, in place.

    Returns the total energy before the first iteration and after each.
    """
    neighbour_offsets = -width, 1 - width, 1, width + 1, width, width - 1, -1, -width - 1
    energies = np.empty(iteration_count + 1)
    means, whiteners, floor_terms, energies[0] = fit_segments(moments, variance_floor)
    for iteration in range(iteration_count):
        for scan_index in range(len(labels)):
            # A border can move far only in the scan direction, so the direction alternates.
            pixel = scan_index if iteration % 2 == 0 else len(labels) - 1 - scan_index
            label = labels[pixel]
            if label < 0:
                continue
            same_label_bits = 0
            for direction in range(8):
                neighbour = np.uintp(pixel + neighbour_offsets[direction])
                same_label_bits |= int(labels[neighbour] == label) << direction
            is_interior = same_label_bits & EDGE_NEIGHBOUR_BITS == EDGE_NEIGHBOUR_BITS
            if is_interior or not _STAYS_CONNECTED[same_label_bits]:
                continue
            best_label = label
            min_cost = _compute_distance(points, pixel, means, whiteners, label) + floor_terms[label]
            for direction in range(0, 8, 2):
                candidate = labels[pixel + neighbour_offsets[direction]]
                if candidate >= 0 and candidate != label and candidate != best_label:
                    cost = _compute_distance(points, pixel, means, whiteners, candidate)
                    cost += floor_terms[candidate]
                    if cost < min_cost:
                        best_label = candidate
                        min_cost = cost
            if best_label != label:
                labels[pixel] = best_label
                _update_moments(moments, label, points, pixel, -1.0)
                _update_moments(moments, best_label, points, pixel, 1.0)
        means, whiteners, floor_terms, energies[iteration + 1] = fit_segments(moments, variance_floor)
    return energies


@_jit_kernel
def find_adjacent_pairs(labels: Labels, width: int, segment_count: int) -> NDArray[np.int64]:
    """Return the pairs i < j of adjacent segments, as i * segment_count + j. Pairs may be repeated."""
    pairs = np.empty(2 * len(labels), np.int64)
    pair_count = 0
    last_neighbours = np.full((segment_count, 2), -1)  # (segment, direction)
    for pixel in range(len(labels) - width):
        label = labels[pixel]
        if label < 0:
            continue
        for direction, neighbour in enumerate((labels[pixel + 1], labels[pixel + width])):
            if neighbour >= 0 and neighbour != label and last_neighbours[label, direction] != neighbour:
                pairs[pair_count] = min(label, neighbour) * segment_count + max(label, neighbour)
                pair_count += 1
                last_neighbours[label, direction] = neighbour
    return pairs[:pair_count]


@_jit_kernel
def merge_segments(
    moments: FloatArray, adjacent_pairs: NDArray[np.int64], variance_floor: float, target_count: int
) -> Labels:
    """Greedily merge the adjacent segments with the least energy increase, until `target_count` remain.

    `adjacent_pairs` must be sorted. Returns the root of each segment in the union-find forest, and
    updates the moments of the roots in place. A queued increase is recomputed when it is popped, if either
    segment has grown in the meantime.
    """
    segment_count = len(moments)
    feature_count = moments.shape[1] - 3
    cholesky = np.empty((feature_count, feature_count))
    merged_moments = np.empty(moments.shape[1:])
    energies = np.array([_compute_min_energy(matrix, variance_floor, cholesky)[0] for matrix in moments])
    parents = np.arange(segment_count).astype(np.int32)
    last_merge = np.zeros(segment_count, np.int64)  # `merge_count` when each segment last grew
    merge_count = 0
    # Entries are (increase, first, second, `merge_count` at evaluation). A sorted list is a valid heap.
    queue = [(-np.inf, pair // segment_count, pair % segment_count, -1) for pair in adjacent_pairs]
    while queue and segment_count - merge_count > target_count:
        increase, first, second, evaluated_at = heapq.heappop(queue)
        while parents[first] != first:
            first = parents[first]
        while parents[second] != second:
            second = parents[second]
        if first == second:
            continue
        if evaluated_at < max(last_merge[first], last_merge[second]):
            np.add(moments[first], moments[second], merged_moments)
            merged_energy, _ = _compute_min_energy(merged_moments, variance_floor, cholesky)
            increase = merged_energy - energies[first] - energies[second]
            heapq.heappush(queue, (increase, first, second, merge_count))
            continue
        if moments[first, 0, 0] < moments[second, 0, 0]:
            first, second = second, first
        merge_count += 1
        np.add(moments[first], moments[second], moments[first])
        parents[second] = first
        last_merge[first] = merge_count
        energies[first] += energies[second] + increase
    for segment in range(segment_count):
        while parents[parents[segment]] != parents[segment]:
            parents[segment] = parents[parents[segment]]
    return parents
