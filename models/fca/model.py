"""Fractional component analysis (FCA), after Kitamoto: each pixel mixes a few classes, and classes vary."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayesunmix.core.types import IndexArray, Matrix, Point, Vector
from bayesunmix.models.distributions.mrf import add_mrf_prior
from bayesunmix.models.distributions.sparse_simplex import SparseSimplex
from bayesunmix.models.fca.class_moments import ClassMoments
from bayesunmix.models.fca.subclasses import Subclasses

DEGREES_OF_FREEDOM = 4.0  # of the Student t likelihood
SCALE_TO_COVARIANCE_RATIO = (DEGREES_OF_FREEDOM - 2) / DEGREES_OF_FREEDOM  # of that t distribution
# Added in quadrature to the two scales. They keep the covariance of noise-free data non-singular, and
# remove the funnel of the posterior at a scale of 0.
MIN_NOISE_SD = 1e-3  # relative to a band's root mean square
MIN_BRIGHTNESS_SD = 5e-3


@dataclass(frozen=True)
class LogNormalPrior:
    """The prior of a positive scalar, or of one value per class. A `log_sd` of 0 fixes it at `median`."""

    median: float | Vector
    log_sd: float = 0.0

    def add_to_model(self, name: str, **kwargs: Any) -> TensorVariable:
        """Add the variable `name` to the current model: as data if it is fixed, else with PyMC's `kwargs`."""
        dims = "endmember" if np.ndim(self.median) > 0 else None
        if self.log_sd == 0:
            return pm.Data(name, self.median, dims=dims)
        return pm.LogNormal(name, np.log(self.median), self.log_sd, dims=dims, initval=self.median, **kwargs)


@dataclass(frozen=True)
class FCAPriors:
    """The hyperparameters of an FCA model, in the units of the scores."""

    endmember_names: list[str]
    class_moments: ClassMoments  # of one library, or of several along a first axis
    noise_sd: LogNormalPrior
    brightness_sd: LogNormalPrior
    variability: LogNormalPrior  # one value for all classes, or one per class
    tempering_exponent: float = 1.0
    # Bounds of the uniform prior, as numbers or arrays (class,). Equal bounds fix the prevalence.
    prevalence_bounds: tuple[Any, Any] = (0.0, 1.0)
    # (class,): makes the class means free variables. Requires isotropic classes and no tempering.
    mean_sd: Vector | None = None
    context_strength: float | None = None  # of the MRF prior, if any; None estimates it during warm-up
    subclasses: Subclasses | None = None  # requires a single library
    scatter_proportion: float = 1.0  # ratio of the scatter matrices to the classes' covariances
    discrepancy: Matrix | None = None  # (component, component): added to every pixel's scale matrix


def get_constant_data(scores: Matrix, priors: FCAPriors) -> Point:
    """Return the model's constant arrays by variable name.

    `scores` (pixel, component) is truncated to the leading components that the class moments have.
    """
    moments = priors.class_moments
    data = {
        "observed_scores": scores[:, : moments.mean.shape[-1]],
        "library_mean": moments.mean,
        "class_scatter": moments.scatter,
        "class_shape": moments.smooth_covariance,
        "power": priors.tempering_exponent,
    }
    if priors.discrepancy is not None:
        data["discrepancy"] = priors.discrepancy
    if priors.subclasses is not None:
        data["subclass_weight"] = priors.subclasses.weight
        data["subclass_mean"] = priors.subclasses.mean
        data["subclass_scatter"] = priors.subclasses.scatter
    return data


def get_prior_values(scores: Matrix, priors: FCAPriors) -> Point:
    """Return the constant data, with the scales and the prevalence at their prior medians."""
    return get_constant_data(scores, priors) | {
        "noise_sd": priors.noise_sd.median,
        "brightness_sd": priors.brightness_sd.median,
        "variability": priors.variability.median,
        "prevalence": np.full(len(priors.endmember_names), np.mean(priors.prevalence_bounds, axis=0)),
    }


@dataclass(frozen=True)
class GlobalTensors:
    """The symbolic quantities of an FCA model that all pixels share."""

    prevalence: TensorVariable  # (class,)
    mean: TensorVariable  # (class, component)
    scatter: TensorVariable  # (class, component, component)
    smooth_covariance: TensorVariable  # (class, component, component)
    squared_variability: TensorVariable  # scalar or (class,)
    brightness_variance: TensorVariable
    noise_variance: TensorVariable
    discrepancy: TensorVariable | None  # (component, component)

    def build_scale_terms(self, fractions: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        """Return weights (row, term) and matrices (term, component, component) for `fractions` (row, class).

        Their weighted sum is each row's scale matrix without the brightness term.
        """
        squares = fractions**2
        noise_weights = self.noise_variance * pt.ones_like(squares[:, :1])
        weights = [squares, squares * self.squared_variability, noise_weights]
        matrices = [self.scatter, self.smooth_covariance, pt.eye(self.mean.shape[1])[None]]
        if self.discrepancy is not None:
            weights.append(pt.ones_like(squares[:, :1]))
            matrices.append(self.discrepancy[None])
        return pt.concatenate(weights, axis=1), pt.concatenate(matrices)


def _add_prevalence(priors: FCAPriors, **kwargs: Any) -> TensorVariable:
    """Add the prevalence (class,) to the current model: uniform, or as data if its bounds are equal."""
    lower, upper = priors.prevalence_bounds
    midpoint = np.full(len(priors.endmember_names), (lower + upper) / 2)
    if np.all(lower < upper):
        return pm.Uniform("prevalence", lower, upper, dims="endmember", initval=midpoint, **kwargs)
    return pm.Data("prevalence", midpoint, dims="endmember")


def add_global_variables(scores: Matrix, priors: FCAPriors, for_nuts: bool) -> GlobalTensors:
    """Add the coordinates, the constant data and the global variables to the current model.

    If `for_nuts`, the variables keep PyMC's transforms, and the index of the library is data.
    """
    model = pm.modelcontext(None)
    moments = priors.class_moments
    model.add_coords({"endmember": priors.endmember_names, "component": np.arange(moments.mean.shape[-1])})
    model.add_coord("pixel", length=len(scores))
    data = {
        name: pm.Data(name, value, dims=("pixel", "component") if name == "observed_scores" else None)
        for name, value in get_constant_data(scores, priors).items()
    }
    mean = data["library_mean"]
    scatter = data["class_scatter"]
    smooth_covariance = data["class_shape"]
    has_several_libraries = moments.mean.ndim == 3
    if has_several_libraries:
        if for_nuts:
            library_index = pm.Data("library", np.int64(0))
        else:
            library_index = pm.DiscreteUniform("library", 0, len(moments.mean) - 1, initval=0)
        mean = mean[library_index]
        scatter = scatter[library_index]
        smooth_covariance = smooth_covariance[library_index]
    if priors.mean_sd is not None:
        mean_sd = pm.Data("mean_sd", priors.mean_sd, dims="endmember")
        mean = pm.Normal(
            "class_mean", mean, mean_sd[:, None], dims=("endmember", "component"), initval=moments.mean
        )
    transform_kwargs = {} if for_nuts else {"default_transform": None}
    noise_sd = priors.noise_sd.add_to_model("noise_sd", **transform_kwargs)
    brightness_sd = priors.brightness_sd.add_to_model("brightness_sd", **transform_kwargs)
    variability = priors.variability.add_to_model("variability", **transform_kwargs)
    return GlobalTensors(
        prevalence=_add_prevalence(priors, **transform_kwargs),
        mean=mean,
        scatter=scatter,
        smooth_covariance=smooth_covariance,
        squared_variability=variability**2,
        brightness_variance=brightness_sd**2 + MIN_BRIGHTNESS_SD**2,
        noise_variance=noise_sd**2 + MIN_NOISE_SD**2,
        discrepancy=data.get("discrepancy"),
    )


def _add_subclass_variable(
    abundances: TensorVariable, tensors: GlobalTensors, pixel_count: int
) -> tuple[TensorVariable, TensorVariable]:
    """Add the subclass of each pixel's dominant class to the current model.

    Returns its offsets to the mean (pixel, component) and the scale matrix (pixel, component, component).
    """
    model = pm.modelcontext(None)
    dominant_class = abundances.argmax(1)
    dominant_fraction = abundances.max(1)[:, None]
    subclass = pm.Categorical(
        "subclass", model["subclass_weight"][dominant_class], dims="pixel", initval=np.zeros(pixel_count, int)
    )
    mean_difference = model["subclass_mean"][dominant_class, subclass] - tensors.mean[dominant_class]
    scatter_difference = model["subclass_scatter"][dominant_class, subclass] - tensors.scatter[dominant_class]
    return dominant_fraction * mean_difference, dominant_fraction[:, :, None] ** 2 * scatter_difference


def build_fca_model(scores: Matrix, priors: FCAPriors, coordinates: IndexArray | None = None) -> pm.Model:
    r"""Return the FCA model of `scores` (pixel, component).

    .. math:: y \mid a \sim t_4(m, C)^p, \quad m = \sum_k a_k \mu_k, \quad
              C = \sum_k a_k^2 (S_k + v_k^2 T_k) + (\tau^2 + \tau_0^2) m m^\top
                  + (\sigma^2 + \sigma_0^2) I + D

    The fractions a are `SparseSimplex`. Class k has mean mu, scatter S, smooth covariance T and variability
    v. The brightness SD tau and the noise SD sigma have minima tau_0 and sigma_0. D is the discrepancy, and
    p the tempering exponent.

    With several libraries, the discrete variable `library` selects one. With subclasses, the class with a
    pixel's largest fraction takes the mu and S of that pixel's `subclass`. With `coordinates` (pixel, 2),
    the pixels' rows and columns, `add_mrf_prior` couples the supports of neighbours.
    """
    component_count = priors.class_moments.mean.shape[-1]
    with pm.Model() as model:
        tensors = add_global_variables(scores, priors, for_nuts=False)
        abundances = SparseSimplex(
            "abundances", tensors.prevalence, len(priors.endmember_names), dims=("pixel", "endmember")
        )
        if coordinates is not None:
            add_mrf_prior(abundances, coordinates, priors.context_strength)
        mixture_mean = abundances @ tensors.mean
        weights, matrices = tensors.build_scale_terms(abundances)
        flat_scale = weights @ matrices.reshape((-1, component_count**2))
        scale = flat_scale.reshape((-1, component_count, component_count))
        if priors.subclasses is not None:
            mean_offset, scale_offset = _add_subclass_variable(abundances, tensors, len(scores))
            mixture_mean += mean_offset
            scale += scale_offset
        scale += tensors.brightness_variance * mixture_mean[:, :, None] * mixture_mean[:, None, :]
        observed_scores = model["observed_scores"]
        likelihood = pm.MvStudentT(
            "scores",
            nu=DEGREES_OF_FREEDOM,
            mu=mixture_mean,
            scale=scale,
            observed=observed_scores,
            dims=("pixel", "component"),
        )
        tempering = (model["power"] - 1) * pm.logp(likelihood, observed_scores, warn_rvs=False)
        pm.Potential("tempering", tempering, dims="pixel")
    return model
