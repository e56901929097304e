"""Conditional draws of NMF's endmembers, baselines and variances, given the pixels' weights.

`values["endmembers"]` (endmember, band) holds the known endmembers followed by the unknown ones.
"""

import numpy as np

from bayesunmix.core.types import FloatArray, Matrix
from bayesunmix.inference.kernels.nmf.endmembers import SpectralPrior, draw_all_spectra, draw_spectra
from bayesunmix.inference.steps.model_access import ModelValues, PriorParameters
from bayesunmix.inference.steps.nmf.likelihood import FactoredSpectra, compute_baseline_precision
from bayesunmix.models.options import VOLUME_MEASURES


def build_spectral_prior(data: ModelValues) -> SpectralPrior:
    """Return the prior of the endmembers, from the `data` of an NMF model."""
    volume_measure = next(measure for measure in VOLUME_MEASURES if f"{measure}_edges" in data)
    return SpectralPrior(
        contrast=np.array(data[f"{volume_measure}_edges"], float),
        is_determinant=volume_measure != "distance",
        log_gamma=float(data["log_gamma"]),
        determinant_exponent=float(data["power"]),
        ridge=float(data["ridge"]),
        precision=float(data["spectrum_sd"]) ** -2,
        floor=float(data.get("floor", -np.inf)),
        known_count=len(data["known_endmembers"]),
    )


def draw_variance(
    rng: np.random.Generator, prior: PriorParameters, sum_of_squares: FloatArray, value_count: int
) -> FloatArray:
    """Draw variances with an inverse-gamma `prior`, given sums of `value_count` squared normal deviates."""
    shape, scale = prior
    gammas = rng.gamma(shape + value_count / 2, size=np.shape(sum_of_squares))
    return np.asarray((scale + sum_of_squares / 2) / gammas)


def _draw_wishart(rng: np.random.Generator, degrees_of_freedom: int, scale_root: Matrix) -> Matrix:
    """Draw a Wishart matrix with the scale `scale_root` `scale_root`ᵀ, by Bartlett's decomposition.

    The draw is singular if `degrees_of_freedom` is less than its size.
    """
    rank = min(degrees_of_freedom, len(scale_root))
    factor = np.tril(rng.standard_normal((len(scale_root), rank)))
    np.fill_diagonal(factor, np.sqrt(rng.chisquare(degrees_of_freedom - np.arange(rank))))
    factor = scale_root @ factor
    return factor @ factor.T


def draw_endmembers(
    rng: np.random.Generator,
    values: ModelValues,
    cross_products: Matrix,
    moments: Matrix,
    prior: SpectralPrior,
    is_blocked: bool,
) -> None:
    """Redraw the unknown rows of `values["endmembers"]`, jointly if `is_blocked` or else value by value.

    `cross_products` (band, endmember) and `moments` (endmember, endmember) are the sums over pixels of
    spectrum × weights and weights × weights. The determinant term of the prior is a Wishart mixture
    of normals, whose precision is drawn first as an auxiliary variable.
    """
    endmembers = np.array(values["endmembers"], order="C")
    identity = np.eye(len(moments))
    scale_root = np.linalg.cholesky(np.linalg.inv(endmembers @ endmembers.T + prior.ridge * identity))
    auxiliary_precision = _draw_wishart(rng, int(prior.determinant_exponent), scale_root)
    prior_precision = auxiliary_precision + prior.precision * identity
    noise_variances = np.full(endmembers.shape[1], values["noise_variance"])
    arguments = (
        np.ascontiguousarray(cross_products),
        moments.copy(),
        noise_variances,
        prior_precision,
        prior,
    )
    is_drawn = is_blocked and draw_all_spectra(rng, endmembers, *arguments)
    if not is_drawn:
        band_values = endmembers.T.copy()
        draw_spectra(rng, band_values, *arguments, is_blocked)
        endmembers = band_values.T.copy()
    values["endmembers"] = endmembers


def draw_baseline(
    rng: np.random.Generator, values: ModelValues, spectra: FactoredSpectra, weights: Matrix
) -> None:
    """Redraw the coefficients `values["baseline"]` (pixel, term) from their normal conditional."""
    weighted_basis, precision = compute_baseline_precision(values)
    mixture_projections = weights @ (values["endmembers"] @ weighted_basis.T)
    projections = spectra.compute_projections(weighted_basis) - mixture_projections
    projections += rng.standard_normal(projections.shape) @ np.linalg.cholesky(precision).T
    values["baseline"] = np.linalg.solve(precision, projections.T).T
