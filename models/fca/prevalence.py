"""The model of FCA's prevalence, the prior inclusion probability of each class, given a scene."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesunmix.core.types import BoolArray, Vector
from bayesunmix.models.distributions.sparse_simplex import compute_log_support_normalizer


def build_prevalence_model(
    class_names: list[str],
    supports: BoolArray,
    pixel_weights: Vector,
    bounds: tuple[float, float] = (0.0, 1.0),
) -> pm.Model:
    r"""Return the coarsened posterior (Miller and Dunson 2019) of the prevalence p.

    .. math:: p_k \sim \text{Uniform}, \quad
              \log L(p) = \sum_i w_i \log \frac{1}{D} \sum_d \frac{\pi_p(S_{id})}{\pi_{1/2}(S_{id})}

    All pixels depend on one library, whose errors do not average out and are confounded with differences in
    prevalence. The weights w therefore sum to far less than the number of pixels.

    Parameters
    ----------
    class_names : list of str
        Coordinates of the dimension `endmember`.
    supports : ndarray of bool (draw, pixel, class)
        The classes present in D untempered posterior draws of each pixel, at a prevalence of 1/2. The mean
        ratio of their prior probabilities estimates the ratio of the pixel's marginal likelihoods.
    pixel_weights : ndarray (pixel,)
        The exponent w of each pixel's likelihood.
    bounds : tuple of float
        Lower and upper bound of the uniform prior.

    Returns
    -------
    pymc.Model
        A model whose only free variable is the untransformed `prevalence` (endmember,).
    """
    class_count = len(class_names)
    with pm.Model(coords={"endmember": class_names}) as model:
        prevalence = pm.Uniform("prevalence", *bounds, dims="endmember", default_transform=None)
        odds = prevalence / (1 - prevalence)
        log_products = pm.Data("supports", supports.astype(float)) @ pt.log(odds)
        log_normalizer = compute_log_support_normalizer(odds, class_count) - np.log(class_count)
        log_ratios = pt.logsumexp(log_products, axis=0) - np.log(len(supports)) - log_normalizer
        pm.Potential("coarsened_likelihood", pm.Data("pixel_weights", pixel_weights) @ log_ratios)
    return model
