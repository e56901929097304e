"""FCA as published by Kitamoto, `variant="paper"`: a mixture of virtual PDFs for low-dimensional data."""

import math
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike

from bayesunmix.core.errors import InputError
from bayesunmix.core.subspace import Subspace, fit_principal_subspace
from bayesunmix.core.types import FloatArray, IndexArray, Matrix
from bayesunmix.core.validation import validate_integer
from bayesunmix.inputs.unmixing_input import UnmixingInput
from bayesunmix.models.distributions.dirichlet_boxes import (
    DirichletBoxes,
    build_dirichlet_boxes,
    compute_log_density_coefficients,
    compute_monomials,
)
from bayesunmix.models.distributions.sparse_simplex import enumerate_supports
from bayesunmix.models.distributions.virtual_pdf import validate_concentration
from bayesunmix.models.distributions.wishart import BatchedWishart
from bayesunmix.models.fca.class_moments import compute_class_moments
from bayesunmix.models.fca.config import CONFIG
from bayesunmix.models.fca.model import MIN_NOISE_SD

MAX_GLOBAL_PIXEL_COUNT = 2000  # size of the pixel sample that the global variables are fitted to
MAX_CLASS_COUNT = 6  # each of the 2^K - 1 supports has its own weight and quadrature rule
MAX_COMPONENT_COUNT = 12
MAX_UNREDUCED_BAND_COUNT = 6  # up to this many bands, all components are kept by default
MAX_BIN_COUNT_BY_SUPPORT_SIZE = {1: 1, 2: 16, 3: 10, 4: 5, 5: 5, 6: 5}
MAX_BOXES_PER_SUPPORT_SIZE = 400
UNKNOWN_CLASS_RELATIVE_SD = 0.1  # prior estimate of an unknown class's SD, relative to that of the pixels
UNADAPTED_MEAN_SD_FACTOR = 1e-4  # scales the prior SD of a library class's mean if `adapt` is false


@dataclass(frozen=True)
class VirtualMixturePriors:
    """The hyperparameters of a virtual mixture, in the units of the scores."""

    endmember_names: list[str]
    mean: FloatArray  # (class, component): prior mean of the class means
    mean_sd: FloatArray  # (class,): prior SD of the class means
    covariance: FloatArray  # (class, component, component): prior estimate of the class covariances
    degrees_of_freedom: IndexArray  # (class,): prior sample size of `covariance`
    concentration: FloatArray  # (class,): Dirichlet parameter of the fractions


def build_support_names(class_names: list[str]) -> list[str]:
    """Return a label such as "soil + grass" for each row of `enumerate_supports`."""
    support_mask = enumerate_supports(len(class_names))
    return [" + ".join(np.array(class_names)[is_present]) for is_present in support_mask]


def build_support_boxes(concentration: FloatArray, coarse: bool = False) -> DirichletBoxes:
    """Return the model's quadrature rule over all supports; if `coarse`, with half as many bins."""
    class_count = len(concentration)
    support_mask = enumerate_supports(class_count)
    bin_counts = []
    for support_size in support_mask.sum(1).tolist():
        max_box_count = MAX_BOXES_PER_SUPPORT_SIZE / math.comb(class_count, support_size)
        coordinate_count = max(support_size - 1, 1)
        bin_count = min(
            MAX_BIN_COUNT_BY_SUPPORT_SIZE[support_size], int(max_box_count ** (1 / coordinate_count))
        )
        bin_counts.append(math.ceil(bin_count / 2) if coarse else bin_count)
    return build_dirichlet_boxes(support_mask, concentration, bin_counts)


def _fit_subspace(unmixing_input: UnmixingInput, spectra: Matrix, component_count: int | None) -> Subspace:
    """Return the principal subspace of the pixel sample `spectra` and the library's class means."""
    if component_count is None:
        band_count = spectra.shape[1]
        class_count = len(unmixing_input.class_names)
        component_count = band_count if band_count <= MAX_UNREDUCED_BAND_COUNT else class_count + 2
    if validate_integer("components", component_count, 1) > MAX_COMPONENT_COUNT:
        raise InputError(
            f"components is {component_count}; the variant 'paper' takes at most {MAX_COMPONENT_COUNT}"
        )
    known_means = [class_spectra.mean(0) for class_spectra in unmixing_input.known_spectra]
    rows = np.vstack([spectra / np.sqrt(len(spectra)), *known_means])
    return fit_principal_subspace(rows, component_count, float(np.sqrt(np.mean(spectra**2))))


def build_virtual_mixture_priors(
    unmixing_input: UnmixingInput,
    adapt: bool = True,
    components: int | None = None,
    concentration: ArrayLike | None = None,
) -> tuple[Subspace, VirtualMixturePriors]:
    """Return the subspace and the default priors, for the options of `unmix` with the same names.

    Each library spectrum has the weight of one pure pixel. Unknown classes get weakly informative priors.
    """
    class_count = len(unmixing_input.class_names)
    if class_count > MAX_CLASS_COUNT:
        raise InputError(
            f"the number of endmembers is {class_count}, but the variant 'paper' takes at most "
            f"{MAX_CLASS_COUNT}; use the default variant"
        )
    pixels = unmixing_input.pixels
    spectra = pixels.spectra[pixels.sample_rows(MAX_GLOBAL_PIXEL_COUNT)].astype(float)
    subspace = _fit_subspace(unmixing_input, spectra, components)
    scores = subspace.project_spectra(spectra)
    component_count = scores.shape[1]
    pixel_mean = scores.mean(0)
    pixel_covariance = (scores - pixel_mean).T @ (scores - pixel_mean) / len(scores)
    mean_variance = np.trace(pixel_covariance) / component_count
    ridge = MIN_NOISE_SD**2 * (mean_variance + MIN_NOISE_SD) * np.eye(component_count)

    mean = np.tile(pixel_mean, (class_count, 1))
    mean_sd = np.full(class_count, 3 * np.sqrt(np.trace(pixel_covariance + ridge)))
    covariance = np.tile(UNKNOWN_CLASS_RELATIVE_SD**2 * pixel_covariance, (class_count, 1, 1))
    degrees_of_freedom = np.full(class_count, component_count + 1)
    known_count = len(unmixing_input.known_spectra)
    if known_count:
        moments = compute_class_moments(unmixing_input.known_spectra, subspace)
        spectrum_counts = [len(class_spectra) for class_spectra in unmixing_input.known_spectra]
        mean[:known_count] = moments.mean
        covariance[:known_count] = moments.scatter + CONFIG.variability**2 * moments.smooth_covariance
        variances = np.trace(covariance[:known_count] + ridge, axis1=1, axis2=2) / component_count
        mean_sd[:known_count] = np.sqrt(variances / spectrum_counts)
        if not adapt:
            mean_sd[:known_count] *= UNADAPTED_MEAN_SD_FACTOR
        degrees_of_freedom[:known_count] += spectrum_counts
    priors = VirtualMixturePriors(
        endmember_names=unmixing_input.class_names,
        mean=mean,
        mean_sd=mean_sd,
        covariance=covariance + ridge,
        degrees_of_freedom=degrees_of_freedom,
        concentration=validate_concentration(1.0 if concentration is None else concentration, class_count),
    )
    return subspace, priors


def build_virtual_mixture_model(scores: FloatArray, priors: VirtualMixturePriors) -> pm.Model:
    r"""Return the model of `scores` (pixel, component), with the supports S and fractions a marginalised.

    .. math:: p(y) = \sum_S \pi_S \int N(y; \sum_k a_k \mu_k, \sum_k a_k^2 \Sigma_k)
              \, \text{Dirichlet}(a; \theta_S) \, da

    The integrals use the quadrature of `build_support_boxes`. The support weights pi are uniform on their
    simplex, the class means mu are normal, and the class precisions are Wishart.
    """
    support_names = build_support_names(priors.endmember_names)
    component_indices = np.arange(priors.mean.shape[1])
    coords = {
        "endmember": priors.endmember_names,
        "cell": support_names,
        "component": component_indices,
        "other_component": component_indices,
    }
    prior_scatter = priors.degrees_of_freedom[:, None, None] * priors.covariance
    with pm.Model(coords=coords) as model:
        observed_scores = pm.Data("observed_scores", scores)
        pm.Data("concentration", priors.concentration, dims="endmember")
        support_weights = pm.Dirichlet("cell_weight", np.ones(len(support_names)), dims="cell")
        prior_mean = pm.Data("library_mean", priors.mean)
        mean_sd = pm.Data("mean_sd", priors.mean_sd)
        class_means = pm.Normal("class_mean", prior_mean, mean_sd[:, None], dims=("endmember", "component"))
        # The Gibbs step reads the Wishart parameters from the model's data.
        pm.Data("degrees", priors.degrees_of_freedom)
        pm.Data("prior_scatter", prior_scatter)
        class_precisions = BatchedWishart(
            "class_precision",
            priors.degrees_of_freedom,
            prior_scatter,
            dims=("endmember", "component", "other_component"),
        )
        boxes = build_support_boxes(priors.concentration)
        coefficients = compute_log_density_coefficients(
            boxes, pt.log(support_weights), class_means, pt.linalg.inv(class_precisions), pt
        )
        pm.Potential("mixture", pt.logsumexp(compute_monomials(observed_scores, pt) @ coefficients, axis=1))
    return model
