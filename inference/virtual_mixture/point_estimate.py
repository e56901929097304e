"""The posterior mode of a virtual mixture, and its application to new pixels."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from bayesunmix.core.errors import InputError
from bayesunmix.core.progress import ProgressCallback
from bayesunmix.core.subspace import Subspace
from bayesunmix.core.types import BoolArray, FloatArray
from bayesunmix.inference.endmembers.vertex_candidates import build_vertex_candidates
from bayesunmix.inference.virtual_mixture.em import EM_TOLERANCE, find_posterior_mode, initialize_parameters
from bayesunmix.inference.virtual_mixture.parameters import MixtureParameters
from bayesunmix.inputs.cube import as_numbers
from bayesunmix.inputs.fill import DEFAULT_FILL_VALUE
from bayesunmix.inputs.unmixing_input import UnmixingInput
from bayesunmix.models.virtual_mixture import (
    MAX_GLOBAL_PIXEL_COUNT,
    VirtualMixturePriors,
    build_support_names,
    build_virtual_mixture_priors,
)


@dataclass(frozen=True)
class VirtualMixture:
    """A mixture of virtual PDFs at its posterior mode, as returned by `fit_em`.

    Attributes
    ----------
    parameters : MixtureParameters
        The mode, in the coordinates of `subspace`.
    subspace : Subspace
        The principal components that the model keeps.
    priors : VirtualMixturePriors
        The hyperparameters, in the coordinates of `subspace`.
    band_mask : ndarray of bool (band,)
        The bands of the fitted cube that the model uses.
    iteration_count : int
        Number of EM iterations after the initialisation.
    """

    parameters: MixtureParameters
    subspace: Subspace
    priors: VirtualMixturePriors
    band_mask: BoolArray
    iteration_count: int

    @property
    def names(self) -> list[str]:
        """The names of the classes."""
        return self.priors.endmember_names

    @property
    def weights(self) -> dict[str, float]:
        """The probability of each set of classes, by a label such as "soil + grass"."""
        return dict(zip(build_support_names(self.names), self.parameters.weights.tolist(), strict=True))

    @property
    def means(self) -> FloatArray:
        """The class means (endmember, band) in the cube's units, for the bands in `band_mask`."""
        return self.subspace.reconstruct_spectra(self.parameters.means)

    @property
    def covariances(self) -> FloatArray:
        """The class covariances (endmember, band, band), in the squared units of `means`."""
        scaled_basis = self.subspace.scale * self.subspace.basis
        return np.asarray(scaled_basis @ self.parameters.covariances @ scaled_basis.T)

    @property
    def concentration(self) -> FloatArray:
        """The Dirichlet parameter (endmember,) of the fractions."""
        return self.parameters.concentration

    def logpdf(self, spectra: ArrayLike) -> FloatArray:
        """Evaluate the log density of the principal components that the model keeps.

        Parameters
        ----------
        spectra : array_like (..., band)
            Pixels with the bands and units of the fitted cube.

        Returns
        -------
        ndarray (...)
            Log density in the cube's units, or NaN for a pixel with a missing value.

        Raises
        ------
        InputError
            If `spectra` is not numeric or has a different number of bands.
        """
        scores, is_valid = self._project_valid_pixels(spectra)
        log_jacobian = scores.shape[1] * np.log(self.subspace.scale)
        log_densities = np.full(is_valid.shape, np.nan)
        log_densities[is_valid] = self.parameters.compute_log_density(scores) - log_jacobian
        return log_densities

    def classify(self, spectra: ArrayLike) -> BoolArray:
        """Return the most probable set of classes in each pixel.

        Parameters
        ----------
        spectra : array_like (..., band)
            Pixels with the bands and units of the fitted cube.

        Returns
        -------
        ndarray of bool (..., endmember)
            Whether each class is present. All are false for a pixel with a missing value.

        Raises
        ------
        InputError
            If `spectra` is not numeric or has a different number of bands.
        """
        return self.unmix(spectra) > 0

    def unmix(self, spectra: ArrayLike) -> FloatArray:
        """Return the most probable fractions, given each pixel's most probable set of classes.

        Parameters
        ----------
        spectra : array_like (..., band)
            Pixels with the bands and units of the fitted cube.

        Returns
        -------
        ndarray (..., endmember)
            Fractions that sum to 1, or NaN for a pixel with a missing value.

        Raises
        ------
        InputError
            If `spectra` is not numeric or has a different number of bands.
        """
        scores, is_valid = self._project_valid_pixels(spectra)
        fractions = np.full((*is_valid.shape, len(self.names)), np.nan)
        fractions[is_valid] = self.parameters.estimate_abundances(scores)[1]
        return fractions

    def _project_valid_pixels(self, spectra: ArrayLike) -> tuple[FloatArray, BoolArray]:
        """Return the scores (pixel, component) of the `spectra` without missing values, and their mask."""
        values = as_numbers(spectra, "cube")
        if values.shape[-1:] != self.band_mask.shape:
            raise InputError(
                f"spectra has shape {values.shape}; expected the fitted cube's {len(self.band_mask)} bands "
                "on the last axis"
            )
        values = values[..., self.band_mask]
        is_valid = np.asarray(np.all(np.isfinite(values) & (values != DEFAULT_FILL_VALUE), axis=-1))
        return values[is_valid] @ self.subspace.basis / self.subspace.scale, is_valid


def is_concentration_estimated(concentration: ArrayLike | Literal["fit"] | None) -> bool:
    """Return whether the option `concentration` is "fit", rather than numeric or None."""
    return isinstance(concentration, str) and concentration == "fit"


def fit_point_estimate(
    rng: np.random.Generator,
    unmixing_input: UnmixingInput,
    on_progress: ProgressCallback,
    adapt: bool,
    components: int | None,
    concentration: ArrayLike | Literal["fit"] | None,
    tolerance: float = EM_TOLERANCE,
) -> VirtualMixture:
    """Fit the model by EM to a sample of the pixels. The options are those of `fit_em`."""
    fit_concentration = is_concentration_estimated(concentration)
    initial_concentration = None if fit_concentration else concentration
    subspace, priors = build_virtual_mixture_priors(unmixing_input, adapt, components, initial_concentration)
    pixels = unmixing_input.pixels
    scores = subspace.project_spectra(pixels.spectra[pixels.sample_rows(MAX_GLOBAL_PIXEL_COUNT)])
    known_count = len(unmixing_input.known_spectra)
    candidate_sets = []
    if known_count < len(unmixing_input.class_names):
        candidate_sets = build_vertex_candidates(pixels, subspace, scores)
    initial_parameters = initialize_parameters(rng, scores, candidate_sets, priors, known_count)
    mode, iteration_count = find_posterior_mode(
        initial_parameters, scores, priors, fit_concentration, on_progress, tolerance
    )
    return VirtualMixture(
        parameters=mode,
        subspace=subspace,
        priors=priors,
        band_mask=pixels.band_mask.values,
        iteration_count=iteration_count,
    )
