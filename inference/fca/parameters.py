"""The values of FCA's global variables as a typed record, and the quantities derived from them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from bayesunmix.core.least_squares import solve_fcls
from bayesunmix.core.types import FloatArray, IndexArray, Matrix, Point, Vector
from bayesunmix.inference.corrections.shared_errors import SimilarityEmbedding, compute_similarity_embedding
from bayesunmix.inference.fca.kernels.density import (
    NO_SUBCLASSES,
    FCALikelihood,
    PackedSubclasses,
    pack_covariances,
    pack_subclasses,
)
from bayesunmix.inference.fca.kernels.support_prior import SupportPrior, compute_support_prior
from bayesunmix.models.fca.model import (
    DEGREES_OF_FREEDOM,
    MIN_BRIGHTNESS_SD,
    MIN_NOISE_SD,
    FCAPriors,
    get_prior_values,
)
from bayesunmix.models.fca.subclasses import Subclasses

type ParameterValues = Mapping[str, Any]  # data and variables, by their names in the PyMC model

SCALE_VARIABLES = ("noise_sd", "brightness_sd", "variability")
PIXEL_VARIABLES = ("abundances", "subclass")
FCA_STEP_VARIABLES = (*PIXEL_VARIABLES, "prevalence", "class_mean", "context_strength", *SCALE_VARIABLES)


@dataclass(frozen=True, kw_only=True)
class FCAParameters:
    """All that the conditional distribution of a pixel's fractions depends on, apart from its scores.

    `build_fca_model` defines the terms. Means and covariances are in the units of the scores.
    """

    class_means: Matrix  # (class, component)
    class_scatter: FloatArray  # (class, component, component)
    smooth_covariance: FloatArray  # (class, component, component): multiplied by `variability` squared
    noise_sd: float
    brightness_sd: float
    variability: float | Vector  # one for all classes, or (class,)
    prevalence: Vector  # (class,)
    tempering_exponent: float
    discrepancy: Matrix | float  # (component, component), or 0.0 if the model has none
    subclasses: Subclasses | None
    is_isotropic: bool  # whether the class covariances are multiples of the identity, as with free means

    @classmethod
    def from_values(cls, values: ParameterValues) -> Self:
        """Read the parameters from the data of a PyMC model, merged with one of its points."""
        library_index = values.get("library", ...)  # the arrays of a single library have no such axis
        has_free_means = "class_mean" in values
        subclasses = None
        if "subclass_weight" in values:
            subclasses = Subclasses(
                values["subclass_weight"], values["subclass_mean"], values["subclass_scatter"]
            )
        return cls(
            class_means=values["class_mean"] if has_free_means else values["library_mean"][library_index],
            class_scatter=values["class_scatter"][library_index],
            smooth_covariance=values["class_shape"][library_index],
            noise_sd=float(values["noise_sd"]),
            brightness_sd=float(values["brightness_sd"]),
            variability=values["variability"],
            prevalence=values["prevalence"],
            tempering_exponent=float(values["power"]),
            discrepancy=values.get("discrepancy", 0.0),
            subclasses=subclasses,
            is_isotropic=has_free_means,
        )

    @classmethod
    def from_priors(cls, priors: FCAPriors, global_values: Point | None = None) -> Self:
        """Return the parameters at `global_values`, with all other variables at their prior medians."""
        no_scores = np.empty((0, priors.class_moments.mean.shape[-1]))
        return cls.from_values(get_prior_values(no_scores, priors) | (global_values or {}))

    @property
    def class_count(self) -> int:
        return self.class_means.shape[0]

    @property
    def component_count(self) -> int:
        return self.class_means.shape[1]

    @property
    def noise_variance(self) -> float:
        """The noise variance, including its lower bound."""
        return self.noise_sd**2 + MIN_NOISE_SD**2

    @property
    def brightness_variance(self) -> float:
        """The variance of a pixel's relative brightness, including its lower bound."""
        return self.brightness_sd**2 + MIN_BRIGHTNESS_SD**2

    def _scale_smooth_covariance(self) -> FloatArray:
        return np.asarray(np.square(self.variability)[..., None, None] * self.smooth_covariance)

    def compute_class_covariances(self) -> FloatArray:
        """Return the covariances (class, component, component) of the classes."""
        return self.class_scatter + self._scale_smooth_covariance()

    def compute_error_covariance(self) -> Matrix:
        """Return the noise and discrepancy terms of the scale matrix, which are the same for all pixels."""
        return np.asarray(self.noise_variance * np.eye(self.component_count) + self.discrepancy)

    def compute_mixture_moments(
        self, fractions: Matrix, squared_fractions: Matrix
    ) -> tuple[Matrix, FloatArray]:
        """Return each pixel's mean (pixel, component) and scale matrix, ignoring subclasses."""
        means = fractions @ self.class_means
        class_terms = np.tensordot(squared_fractions, self.compute_class_covariances(), 1)
        brightness_terms = self.brightness_variance * means[:, :, None] * means[:, None]
        return means, class_terms + brightness_terms + self.compute_error_covariance()

    def compute_pooled_moments(
        self, fractions: Matrix, subclass_indices: IndexArray
    ) -> tuple[Matrix, Matrix]:
        """Return each pixel's mean (pixel, component), and the scale matrix averaged over the pixels."""
        means = fractions @ self.class_means
        term_weights = fractions**2
        term_matrices = self.compute_class_covariances()
        if self.subclasses is not None:
            # The subclass replaces the mean and the scatter of each pixel's leading class.
            leading_classes = fractions.argmax(1)
            mean_changes = self.subclasses.mean - self.class_means[:, None]
            means += fractions.max(1)[:, None] * mean_changes[leading_classes, subclass_indices]
            scatter_changes = np.concatenate(self.subclasses.scatter - self.class_scatter[:, None])
            change_indices = leading_classes * self.subclasses.mean.shape[1] + subclass_indices
            change_weights = term_weights.max(1)[:, None] * np.eye(len(scatter_changes))[change_indices]
            term_weights = np.c_[term_weights, change_weights]
            term_matrices = np.r_[term_matrices, scatter_changes]
        class_term = np.tensordot(term_weights.mean(0), term_matrices, 1)
        brightness_term = self.brightness_variance * means.T @ means / len(means)
        return means, class_term + brightness_term + self.compute_error_covariance()

    def compute_similarity_embedding(self) -> SimilarityEmbedding:
        """Return the embedding in which pixels of the same materials are close."""
        return compute_similarity_embedding(
            self.class_means,
            self.compute_class_covariances(),
            self.compute_error_covariance(),
            self.brightness_variance,
        )

    def estimate_fractions(self, scores: Matrix, rng: np.random.Generator | None = None) -> Matrix:
        """Return constrained least-squares fractions (pixel, class), weighted as for an equal mixture.

        With `rng`, noise with that mixture's covariance is first added to `scores`, to disperse chains.
        """
        class_term = self.compute_class_covariances().sum(0) / self.class_count**2
        whitener = np.linalg.inv(np.linalg.cholesky(class_term + self.compute_error_covariance())).T
        basis, triangular_factor = np.linalg.qr((self.class_means @ whitener).T)
        whitened_scores = scores @ (whitener @ basis)
        if rng is not None:
            whitened_scores += rng.standard_normal(whitened_scores.shape)
        return solve_fcls(whitened_scores, triangular_factor.T, self.brightness_variance**-0.5)

    def _pack_subclasses(self) -> PackedSubclasses:
        if self.subclasses is None:
            return NO_SUBCLASSES
        covariances = self.subclasses.scatter + self._scale_smooth_covariance()[:, None]
        return pack_subclasses(self.subclasses.weight, self.subclasses.mean, covariances)

    def to_likelihood(self) -> FCALikelihood:
        """Return the likelihood in the single-precision layout of the kernels."""
        return FCALikelihood(
            mean=np.ascontiguousarray(self.class_means, np.float32),
            covariance=pack_covariances(self.compute_class_covariances(), self.discrepancy),
            noise_variance=np.float32(self.noise_variance),
            brightness_variance=np.float32(self.brightness_variance),
            degrees_of_freedom=np.float32(DEGREES_OF_FREEDOM),
            tempering_exponent=np.float32(self.tempering_exponent),
            is_isotropic=self.is_isotropic,
            subclasses=self._pack_subclasses(),
        )

    def to_support_prior(self) -> SupportPrior:
        """Return the prior of a pixel's support in the layout of the kernels."""
        return pack_support_prior({"prevalence": self.prevalence})


def pack_likelihood(values: ParameterValues) -> FCALikelihood:
    """Return the kernels' likelihood at the `values` of a PyMC model."""
    return FCAParameters.from_values(values).to_likelihood()


def pack_support_prior(values: ParameterValues) -> SupportPrior:
    """Return the kernels' support prior at the `values` of a PyMC model."""
    support_prior: SupportPrior = compute_support_prior(np.array(values["prevalence"], float))
    return support_prior


def compute_median_values(global_draws: Mapping[str, Any]) -> Point:
    """Return the lower medians of `global_draws` (chain, draw, ...), so that indices remain integers."""
    return {
        name: np.quantile(draws, 0.5, axis=(0, 1), method="lower") for name, draws in global_draws.items()
    }


def to_reported_scales(posterior: xr.Dataset, data_scale: float) -> xr.Dataset:
    """Return `posterior` with the scales' lower bounds included, and `noise_sd` times `data_scale`."""
    posterior = posterior.assign(noise_sd=data_scale * np.hypot(posterior["noise_sd"], MIN_NOISE_SD))
    if "brightness_sd" in posterior:
        posterior["brightness_sd"] = np.hypot(posterior["brightness_sd"], MIN_BRIGHTNESS_SD)
    return posterior
