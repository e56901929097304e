"""Fractions whose isometric log-ratios (ilr) are Gaussian processes over the image, after Drumetz (2026)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayesunmix.core.geometry import ilr_inverse
from bayesunmix.core.types import BoolArray, Matrix, Vector
from bayesunmix.models.distributions.matern_lattice import LatticeField, MaternLattice
from bayesunmix.models.fca.model import DEGREES_OF_FREEDOM, MIN_BRIGHTNESS_SD, MIN_NOISE_SD, LogNormalPrior

LOG_NORMAL_VARIABLES = ("amplitude", "length_scale", "noise_sd", "brightness_sd", "variability")


@dataclass(frozen=True)
class ClassVariation:
    """FCA's within-class and brightness variation, with every covariance reduced to its diagonal."""

    scatter: Matrix  # (class, component)
    smooth_variance: Matrix  # (class, component)
    variability: LogNormalPrior
    brightness_sd: LogNormalPrior
    tempering_exponent: float
    discrepancy: Vector | None = None  # (component,)


@dataclass(frozen=True)
class GPPriors:
    """The hyperparameters of a GP model, in the units of the scores."""

    endmember_names: list[str]
    smoothness: float  # Matérn smoothness; 0 makes the pixels independent
    amplitude: LogNormalPrior
    length_scale: LogNormalPrior  # in pixels
    noise_sd: LogNormalPrior
    class_mean: Matrix  # (class, component): the known classes first
    mean_sd: Matrix  # (unknown class, component): prior SD of the unknown class means
    variation: ClassVariation | None  # None selects the white-noise likelihood
    # For the white-noise likelihood: the sum of squares and the number of values in the discarded components.
    discarded_residual: tuple[float, int] = (0.0, 0)


def _add_scale(name: str, prior: LogNormalPrior, **kwargs: Any) -> TensorVariable:
    """Add a log-normal variable to the current model. It is free even if `prior.log_sd` is 0."""
    return pm.LogNormal(name, np.log(prior.median), prior.log_sd, **kwargs)


def _add_class_means(priors: GPPriors) -> TensorVariable:
    """Add the known class means as data and the unknown ones as variables, and return all of them."""
    known_count = len(priors.endmember_names) - len(priors.mean_sd)
    known_means = pm.Data("known_mean", priors.class_mean[:known_count])
    if len(priors.mean_sd) == 0:
        return known_means
    unknown_means = pm.Normal(
        "class_mean", priors.class_mean[known_count:], priors.mean_sd, dims=("unknown", "component")
    )
    return pt.concatenate([known_means, unknown_means])


def _build_student_t_log_likelihood(
    scores: TensorVariable,
    fractions: TensorVariable,
    mixture_mean: TensorVariable,
    noise_variance: TensorVariable,
    variation: ClassVariation,
    **kwargs: Any,
) -> TensorVariable:
    """Add the variables of `variation`, and return the tempered log likelihood up to a constant.

    The scale matrix is diagonal plus a rank-one brightness term, so the Sherman-Morrison formula inverts it.
    """
    variability = _add_scale("variability", variation.variability, **kwargs)
    brightness_sd = _add_scale("brightness_sd", variation.brightness_sd, **kwargs)
    brightness_variance = brightness_sd**2 + MIN_BRIGHTNESS_SD**2
    scatter = pm.Data("class_scatter", variation.scatter)
    smooth_variance = pm.Data("class_shape", variation.smooth_variance)
    class_variances = scatter + pt.shape_padright(variability**2) * smooth_variance
    variances = fractions**2 @ class_variances + noise_variance
    if variation.discrepancy is not None:
        variances += pm.Data("discrepancy", variation.discrepancy)
    residuals = scores - mixture_mean
    determinant_ratio = 1 + brightness_variance * (mixture_mean**2 / variances).sum(-1)
    projection = (residuals * mixture_mean / variances).sum(-1)
    squared_distance = (residuals**2 / variances).sum(-1) - (
        brightness_variance * projection**2 / determinant_ratio
    )
    component_count = variation.smooth_variance.shape[1]
    deviance = (
        pt.log(variances).sum(-1)
        + pt.log(determinant_ratio)
        + (DEGREES_OF_FREEDOM + component_count) * pt.log1p(squared_distance / DEGREES_OF_FREEDOM)
    )
    return -pm.Data("power", variation.tempering_exponent) / 2 * deviance.sum()


def build_gp_model(
    scores: Matrix, observed_mask: BoolArray, priors: GPPriors, transformed: bool = True
) -> pm.Model:
    r"""Return the GP model of a grid whose pixels in `observed_mask` (y, x) have `scores` (pixel, component).

    .. math:: a = \text{ilr}^{-1}(z), \quad z_j \sim GP(\text{const}, \sigma_a^2 k_\ell), \quad
              y \mid a \sim N(m, \sigma^2 I) \text{ or } t_4(m, C)^p

    The mixture mean m, scale matrix C and tempering exponent p are those of `build_fca_model`. The
    likelihood is a potential that omits constants. If `transformed`, the scales keep PyMC's transforms,
    which NUTS requires; the Gibbs step is faster without them.
    """
    transform_kwargs = {} if transformed else {"default_transform": None}
    class_count = len(priors.endmember_names)
    known_count = class_count - len(priors.mean_sd)
    height, width = observed_mask.shape
    lattice = MaternLattice((height, width), priors.smoothness)
    coords = {"endmember": priors.endmember_names, "unknown": priors.endmember_names[known_count:]}
    with pm.Model(coords=coords) as model:
        model.add_coord("ilr", length=class_count - 1)
        model.add_coord("y", length=height)
        model.add_coord("x", length=width)
        model.add_coord("component", length=scores.shape[1])
        pm.Data("smoothness", priors.smoothness)
        amplitude = _add_scale("amplitude", priors.amplitude, **transform_kwargs)
        length_scale = None
        if priors.smoothness:
            length_scale = _add_scale("length_scale", priors.length_scale, **transform_kwargs)
        field_variances = lattice.compute_variances(amplitude, length_scale, pt)
        field = LatticeField("field", field_variances, lattice.shape, dims=("ilr", "y", "x"))
        abundances = pm.Deterministic(
            "abundances", ilr_inverse(field.transpose(1, 2, 0)), dims=("y", "x", "endmember")
        )
        class_means = _add_class_means(priors)
        noise_variance = _add_scale("noise_sd", priors.noise_sd, **transform_kwargs) ** 2 + MIN_NOISE_SD**2
        observed_indices = pm.Data("observed_pixel_indices", np.flatnonzero(observed_mask))
        observed_scores = pm.Data("observed_scores", scores)
        fractions = abundances.reshape((-1, class_count))[observed_indices]
        mixture_mean = fractions @ class_means
        if priors.variation is None:
            discarded_residual = pm.Data("remainder", np.array(priors.discarded_residual, float))
            sum_of_squares = ((observed_scores - mixture_mean) ** 2).sum() + discarded_residual[0]
            value_count = scores.size + discarded_residual[1]
            log_likelihood = -(sum_of_squares / noise_variance + value_count * pt.log(noise_variance)) / 2
        else:
            log_likelihood = _build_student_t_log_likelihood(
                observed_scores, fractions, mixture_mean, noise_variance, priors.variation, **transform_kwargs
            )
        pm.Potential("pixels", log_likelihood)
    return model
