"""A dense SciPy implementation of the GP model on a small lattice, as a reference for its sampler."""

from dataclasses import replace

import numpy as np
from scipy import special, stats

from bayesunmix.core.geometry import ilr_basis
from bayesunmix.models.distributions.matern_lattice import FIELD_MEAN_SD, MaternLattice
from bayesunmix.models.fca.model import MIN_BRIGHTNESS_SD, MIN_NOISE_SD, LogNormalPrior
from bayesunmix.models.gp.model import ClassVariation, GPPriors

CLASS_MEANS = np.array([[1.0, 0.2, 0.5, 0.3], [0.3, 0.9, 0.4, 0.6], [0.2, 0.3, 1.1, 0.1]])
OBSERVED_MASK = np.arange(15).reshape(3, 5) % 4 != 1
WHITE_NOISE_PRIORS = GPPriors(
    endmember_names=["a", "b", "c"],
    smoothness=0.5,
    amplitude=LogNormalPrior(1.0, 0.4),
    length_scale=LogNormalPrior(2.0, 0.6),
    noise_sd=LogNormalPrior(0.1, 0.4),
    class_mean=CLASS_MEANS,
    mean_sd=np.empty((0, 4)),
    variation=None,
)
CLASS_VARIATION = ClassVariation(
    scatter=0.01 * CLASS_MEANS[::-1],
    smooth_variance=CLASS_MEANS,
    variability=LogNormalPrior(0.1, 0.5),
    brightness_sd=LogNormalPrior(0.1, 0.5),
    tempering_exponent=1.0,
    discrepancy=np.array([0.02, 0, 0.01, 0]),
)
PRIORS_BY_VARIANT = {
    "white": WHITE_NOISE_PRIORS,
    "dirac": replace(WHITE_NOISE_PRIORS, smoothness=0.0, mean_sd=np.full((1, 4), 0.1)),
    # Many log fractions lie beyond the threshold of `rescale_tails`.
    "rough": replace(
        WHITE_NOISE_PRIORS, amplitude=LogNormalPrior(3.0, 0.4), length_scale=LogNormalPrior(0.5, 0.4)
    ),
    "variable": replace(
        WHITE_NOISE_PRIORS, smoothness=1.5, variation=CLASS_VARIATION, mean_sd=np.full((2, 4), 0.1)
    ),
}


def _build_path_laplacian(size):
    differences = np.diff(np.eye(size), axis=0)
    return differences.T @ differences


def build_dense_covariance(shape, smoothness, amplitude, length_scale):
    """Return the field's covariance as a power of the graph Laplacian, normalised as in `MaternLattice`."""
    height, width = shape
    identity = np.eye(height * width)
    if not smoothness:
        return amplitude**2 * identity + FIELD_MEAN_SD**2
    laplacian = np.kron(_build_path_laplacian(height), np.eye(width))
    laplacian += np.kron(np.eye(height), _build_path_laplacian(width))
    exponent = smoothness + np.count_nonzero(np.array(shape) > 1) / 2
    shift = 2 * smoothness / length_scale**2
    eigenvalues, eigenvectors = np.linalg.eigh(laplacian + shift * identity)
    scale = amplitude**2 * MaternLattice(shape, smoothness).compute_unit_variances(length_scale)[0, 0]
    return scale * (eigenvectors * (eigenvalues / shift) ** -exponent) @ eigenvectors.T + FIELD_MEAN_SD**2


def build_pixel_distribution(priors, point, fractions):
    """Return the SciPy distribution of the scores of one pixel with these `fractions`."""
    class_means = np.vstack([CLASS_MEANS[: 3 - len(priors.mean_sd)], *point.get("class_mean", ())])
    mixture = fractions @ class_means
    covariance = (point["noise_sd"] ** 2 + MIN_NOISE_SD**2) * np.eye(4)
    variation = priors.variation
    if variation is None:
        return stats.multivariate_normal(mixture, covariance)
    class_variances = variation.scatter + point["variability"] ** 2 * variation.smooth_variance
    covariance += np.diag(fractions**2 @ class_variances)
    covariance += np.diag(variation.discrepancy)
    covariance += (point["brightness_sd"] ** 2 + MIN_BRIGHTNESS_SD**2) * np.outer(mixture, mixture)
    return stats.multivariate_t(mixture, covariance, df=4)


def simulate_from_prior(rng, priors):
    """Return the scores of the pixels in `OBSERVED_MASK`, and the prior draw that generated them."""
    scale_priors = {"amplitude": priors.amplitude, "noise_sd": priors.noise_sd}
    if priors.smoothness:
        scale_priors["length_scale"] = priors.length_scale
    if priors.variation:
        scale_priors["variability"] = priors.variation.variability
        scale_priors["brightness_sd"] = priors.variation.brightness_sd
    truth = {
        name: np.array(prior.median * rng.lognormal(0, prior.log_sd)) for name, prior in scale_priors.items()
    }
    unknown_count = len(priors.mean_sd)
    if unknown_count > 0:
        truth["class_mean"] = rng.normal(CLASS_MEANS[-unknown_count:], priors.mean_sd)
    shape = OBSERVED_MASK.shape
    covariance = build_dense_covariance(
        shape, priors.smoothness, truth["amplitude"], truth.get("length_scale")
    )
    truth["field"] = rng.multivariate_normal(np.zeros(OBSERVED_MASK.size), covariance, 2).reshape(2, *shape)
    fractions = special.softmax(truth["field"][:, OBSERVED_MASK].T @ ilr_basis(3).T, axis=1)
    scores = [build_pixel_distribution(priors, truth, row).rvs(random_state=rng) for row in fractions]
    return np.array(scores), truth
