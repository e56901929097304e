"""A large class as a mixture of subclasses, so that spectrally distinct materials can share a class."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

from bayesunmix.core.types import FloatArray, Matrix
from bayesunmix.models.fca.class_moments import MAX_SUBSPACE_SPECTRA_PER_CLASS
from bayesunmix.models.fca.config import CONFIG
from bayesunmix.models.options import MAX_SUBCLASS_COUNT

MAX_TOTAL_SUBCLASS_COUNT = 32  # default limit for a whole library, which bounds the cost per pixel
MAX_FITTED_SPECTRA_PER_CLASS = 2 * MAX_SUBSPACE_SPECTRA_PER_CLASS  # larger classes are subsampled
EM_ITERATION_COUNT = 6
MIN_SUBCLASS_SIZE = 0.5  # summed responsibility below which EM removes a subclass
HOLDOUT_STRIDE = 4  # every fourth spectrum is held out to test whether subclasses improve the fit


@dataclass(frozen=True)
class Subclasses:
    """Mixture parameters of one class or, with a leading class axis, of a library.

    Subclasses are sorted by decreasing weight. A class with fewer than others is padded with weights of 0.
    """

    weight: FloatArray  # (..., subclass)
    mean: FloatArray  # (..., subclass, component)
    scatter: FloatArray  # (..., subclass, component, component)


def _bisect_clusters(scores: Matrix, cluster_count: int) -> Matrix:
    """Return one-hot memberships (spectrum, cluster) by principal direction divisive partitioning.

    Each step bisects the cluster with the largest sum of squares along its first principal axis.
    """
    labels = np.zeros(len(scores), int)
    centred_clusters = [scores - scores.mean(0)]
    for new_label in range(1, cluster_count):
        split_label = int(np.argmax([np.vdot(cluster, cluster) for cluster in centred_clusters]))
        cluster = centred_clusters[split_label]
        principal_axis = np.linalg.eigh(cluster.T @ cluster)[1][:, -1]
        is_moved = cluster @ principal_axis * np.sign(principal_axis.sum()) > 0
        if is_moved.all() or not is_moved.any():
            break  # the cluster's spectra are identical
        labels[np.flatnonzero(labels == split_label)[is_moved]] = new_label
        centred_clusters[split_label] = cluster[~is_moved] - cluster[~is_moved].mean(0)
        centred_clusters.append(cluster[is_moved] - cluster[is_moved].mean(0))
    return np.eye(labels.max() + 1)[labels]


@dataclass(frozen=True)
class _SubclassEstimator:
    """EM for the subclasses of one class, with t densities in the E-step."""

    prior_scatter: Matrix  # the part of the class's scatter that is pooled from all classes
    noise_covariance: Matrix
    degrees_of_freedom: float

    def compute_log_joint(self, scores: Matrix, subclasses: Subclasses) -> Matrix:
        """Return log p(spectrum, subclass) up to a constant. The weights need not be normalised."""
        scales = subclasses.scatter + self.noise_covariance
        residuals = scores - subclasses.mean[:, None]
        squared_distances = np.vecdot(residuals @ np.linalg.inv(scales), residuals)
        log_constants = np.log(subclasses.weight) - np.linalg.slogdet(scales)[1] / 2
        exponent = (self.degrees_of_freedom + scores.shape[1]) / 2
        return np.asarray(log_constants - exponent * np.log1p(squared_distances.T / self.degrees_of_freedom))

    def _run_m_step(self, scores: Matrix, responsibilities: Matrix) -> Subclasses:
        """Return subclasses whose weights are their sizes, with scatters shrunk towards the pooled one."""
        responsibilities = responsibilities[:, responsibilities.sum(0) >= MIN_SUBCLASS_SIZE]
        sizes = responsibilities.sum(0)
        means = responsibilities.T @ scores / sizes[:, None]
        residuals = scores - means[:, None]
        sums_of_squares = (responsibilities.T[:, :, None] * residuals).mT @ residuals
        squared_norms = np.sum(means**2, axis=1) + 1e-12
        relative_squared_norms = (squared_norms / np.average(squared_norms, weights=sizes))[:, None, None]
        pooled_scatter = relative_squared_norms * (sums_of_squares.sum(0) / len(scores) + self.prior_scatter)
        prior_count = CONFIG.subclass_prior_spectrum_count
        scatters = (sums_of_squares + prior_count * pooled_scatter) / (sizes + prior_count)[:, None, None]
        return Subclasses(weight=sizes, mean=means, scatter=scatters)

    def fit_subclasses(self, scores: Matrix, subclass_count: int) -> Subclasses:
        """Return at most `subclass_count` subclasses of `scores` (spectrum, component)."""
        subclasses = self._run_m_step(scores, _bisect_clusters(scores, subclass_count))
        if subclass_count > 1:
            for _ in range(EM_ITERATION_COUNT - 1):
                responsibilities = softmax(self.compute_log_joint(scores, subclasses), axis=1)
                subclasses = self._run_m_step(scores, responsibilities)
        order = np.argsort(-subclasses.weight, kind="stable")
        return Subclasses(
            weight=subclasses.weight[order] / subclasses.weight.sum(),
            mean=subclasses.mean[order],
            scatter=subclasses.scatter[order],
        )

    def compute_holdout_gain(self, scores: Matrix, subclass_count: int) -> float:
        """Return the mean held-out log density with `subclass_count` subclasses, minus that with one."""
        is_held_out = np.arange(len(scores)) % HOLDOUT_STRIDE == 0
        log_densities = []
        for count in (1, subclass_count):
            subclasses = self.fit_subclasses(scores[~is_held_out], count)
            log_densities.append(logsumexp(self.compute_log_joint(scores[is_held_out], subclasses), axis=1))
        return float(np.mean(log_densities[1] - log_densities[0]))


def _stack_classes(class_mixtures: list[Subclasses], subclass_count: int) -> Subclasses:
    """Stack the mixtures, each padded to `subclass_count` with zero-weight copies of its last subclass."""
    weights = []
    means = []
    scatters = []
    for mixture in class_mixtures:
        padding = (0, subclass_count - len(mixture.weight))
        weights.append(np.pad(mixture.weight, padding))
        means.append(np.pad(mixture.mean, [padding, (0, 0)], "edge"))
        scatters.append(np.pad(mixture.scatter, [padding, (0, 0), (0, 0)], "edge"))
    return Subclasses(weight=np.array(weights), mean=np.array(means), scatter=np.array(scatters))


def find_subclasses(
    class_scores: list[Matrix],
    class_scatters: FloatArray,
    noise_sd: float,
    degrees_of_freedom: float,
    max_subclass_count: int | None = None,
) -> Subclasses | None:
    """Return the subclasses of a library, or None if they improve the held-out density of no class.

    `class_scores` has one array (spectrum, component) per class, and `class_scatters`
    (class, component, component) is from `compute_class_moments`. `max_subclass_count` is per class.
    """
    if max_subclass_count is None:
        max_subclass_count = int(
            np.clip(MAX_TOTAL_SUBCLASS_COUNT // len(class_scores), 1, MAX_SUBCLASS_COUNT)
        )
    noise_covariance = noise_sd**2 * np.eye(class_scatters.shape[1])
    class_mixtures = []
    for scores, scatter in zip(class_scores, class_scatters, strict=True):
        subclass_count = min(len(scores) // CONFIG.spectra_per_subclass, max_subclass_count)
        centred_scores = scores - scores.mean(0)
        sample_scatter = centred_scores.T @ centred_scores / (len(scores) - 1 + CONFIG.prior_spectrum_count)
        estimator = _SubclassEstimator(scatter - sample_scatter, noise_covariance, degrees_of_freedom)
        subsample = scores[:: math.ceil(len(scores) / MAX_FITTED_SPECTRA_PER_CLASS)]
        if subclass_count > 1 and estimator.compute_holdout_gain(subsample, subclass_count) > 0:
            mixture = estimator.fit_subclasses(subsample, subclass_count)
        else:
            mixture = Subclasses(weight=np.ones(1), mean=scores.mean(0)[None], scatter=scatter[None])
        class_mixtures.append(mixture)
    largest_count = max(len(mixture.weight) for mixture in class_mixtures)
    if largest_count == 1:
        return None
    return _stack_classes(class_mixtures, largest_count)
