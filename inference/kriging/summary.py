"""Posterior means and intervals in the domain, by quasi-Monte Carlo over the latent posterior."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import special
from scipy.stats import qmc

from bayesunmix.core.domains import Domain
from bayesunmix.core.geometry import clr_inverse
from bayesunmix.core.progress import ProgressCallback
from bayesunmix.core.types import FloatArray, Matrix
from bayesunmix.inference.kriging.prediction import KrigingPrediction
from bayesunmix.inputs.point_samples import PointSamples

TOTAL_VALUE_BUDGET = 2**26  # nodes times targets times parts
MIN_BUDGETED_NODE_COUNT = 2**8
MAX_BUDGETED_NODE_COUNT = 2**12
# These two requirements override the budget, up to MAX_NODE_COUNT.
MIN_NODES_PER_FACTOR = 8
MIN_NODES_PER_TAIL = 10
MAX_NODE_COUNT = 2**14
VALUES_PER_CHUNK = 2**16
CHUNKS_PER_TASK = 64


def _build_normal_nodes(node_count: int, factor_count: int) -> Matrix:
    """Return antithetic Sobol nodes (node, factor) with exactly zero mean and identity covariance."""
    uniforms = qmc.Sobol(factor_count, rng=0).random(node_count // 2) + 2.0**-31  # the offset excludes 0
    normals = special.ndtri(uniforms)
    variances, eigenvectors = np.linalg.eigh(normals.T @ normals / len(normals))
    return np.asarray(np.vstack([normals, -normals]) @ (eigenvectors / variances**0.5) @ eigenvectors.T)


def _choose_node_count(values_per_node: int, factor_count: int, level: float) -> int:
    """Return the number of nodes, a power of 2, for intervals with probability `level`."""
    budgeted_count = 2 ** int(np.log2(TOTAL_VALUE_BUDGET / max(values_per_node, 1)))
    budgeted_count = int(np.clip(budgeted_count, MIN_BUDGETED_NODE_COUNT, MAX_BUDGETED_NODE_COUNT))
    required_count = max(MIN_NODES_PER_FACTOR * factor_count, 2 * MIN_NODES_PER_TAIL / (1 - level))
    return max(budgeted_count, 2 ** int(np.ceil(np.log2(min(required_count, MAX_NODE_COUNT)))))


def _map_to_domain(latent: FloatArray, domain: Domain, part_count: int) -> FloatArray:
    """Return contiguous values (target, part, node) for `latent` (target, latent, node)."""
    if domain.closed and domain.log_basis:
        # Equals `domain.inverse`, with the node axis innermost in memory: NumPy is slow along a short axis.
        values = clr_inverse((domain.log_basis(part_count) @ latent).mT)
    else:
        values = domain.inverse(latent.mT)
    return np.ascontiguousarray(np.asarray(values).mT)


def _interpolate_quantile(sorted_values: FloatArray, probability: float) -> FloatArray:
    """Return Hazen's quantile along the last axis of `sorted_values`."""
    rank, weight = divmod(probability * sorted_values.shape[-1] - 0.5, 1)
    return sorted_values[..., int(rank) : int(rank) + 2] @ [1 - weight, weight]


def summarize_prediction(
    prediction: KrigingPrediction,
    samples: PointSamples,
    level: float,
    thread_count: int,
    on_progress: ProgressCallback,
) -> dict[str, Matrix]:
    """Return "mean", "sd", "lower", "upper" and "geodesic_mean", each (target, part).

    "lower" and "upper" bound the equal-tailed interval with probability `level`.
    """
    factors = prediction.fit.factors
    target_count, factor_count = prediction.mean.shape
    part_count = len(samples.part_names)
    node_count = _choose_node_count(target_count * part_count, factor_count, level)
    nodes = prediction.transform_scores(_build_normal_nodes(node_count, factor_count)).T  # (factor, node)
    latent_means = factors.centre + prediction.mean @ factors.loadings
    tail_probability = (1 - level) / 2
    summary = {
        name: np.empty((target_count, part_count))
        for name in ("mean", "sd", "lower", "upper", "geodesic_mean")
    }
    chunk_size = max(VALUES_PER_CHUNK // (node_count * part_count), 1)
    task_size = CHUNKS_PER_TASK * chunk_size

    def summarize_targets(task_start: int) -> None:
        for start in range(task_start, min(task_start + task_size, target_count), chunk_size):
            chunk = slice(start, start + chunk_size)
            latent = (factors.loadings.T * prediction.sd[chunk, None]) @ nodes + latent_means[chunk, :, None]
            values = _map_to_domain(latent, samples.domain, part_count)
            values.sort()
            summary["mean"][chunk] = values.mean(-1)
            summary["sd"][chunk] = values.std(-1)
            summary["lower"][chunk] = _interpolate_quantile(values, tail_probability)
            summary["upper"][chunk] = _interpolate_quantile(values[..., ::-1], tail_probability)
            summary["geodesic_mean"][chunk] = samples.domain.inverse(latent_means[chunk])

    task_starts = range(0, target_count, task_size)
    executor = ThreadPoolExecutor(thread_count)
    try:
        for _ in executor.map(summarize_targets, task_starts):
            on_progress(1 / len(task_starts))
    finally:
        executor.shutdown(cancel_futures=True)
    return summary
