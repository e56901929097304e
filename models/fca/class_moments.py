"""The mean and covariance of each class of a library, with a smooth prior term and shrinkage.

A library is a list with one array (spectrum, band) per class.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.signal import lfilter

from bayesunmix.core.subspace import Subspace, fit_principal_subspace
from bayesunmix.core.types import FloatArray, Matrix, Vector
from bayesunmix.models.fca.config import CONFIG

MIN_SPARE_COMPONENT_COUNT = 10  # components in addition to the number of classes
MAX_SUBSPACE_SPECTRA_PER_CLASS = 1000  # larger classes are subsampled to fit the subspace


@dataclass(frozen=True)
class ClassMoments:
    """Class moments in a subspace. The covariance is `scatter + variability**2 * smooth_covariance`."""

    mean: FloatArray  # (..., class, component)
    scatter: FloatArray  # (..., class, component, component)
    smooth_covariance: FloatArray  # (..., class, component, component)

    @classmethod
    def stack(cls, library_moments: list[Self]) -> Self:
        """Stack the moments of several libraries along a new first axis."""
        return cls(
            mean=np.array([moments.mean for moments in library_moments]),
            scatter=np.array([moments.scatter for moments in library_moments]),
            smooth_covariance=np.array([moments.smooth_covariance for moments in library_moments]),
        )


def _compute_smooth_sd(mean_spectrum: Vector) -> Vector:
    """Return the SD (band,) of the smooth variation around `mean_spectrum`, at a variability of 1."""
    return np.asarray((np.abs(mean_spectrum) + np.abs(mean_spectrum).mean()) / 2)


def compute_smooth_covariance(mean_spectrum: Vector, basis: Matrix) -> Matrix:
    """Return the smooth variation's covariance (component, component) in `basis` (band, component).

    The correlation between bands is exponential, and is applied as a first-order recursive filter, so no
    (band, band) matrix is formed.
    """
    weighted_basis = _compute_smooth_sd(mean_spectrum)[:, None] * basis
    decay = np.exp(-1 / (CONFIG.correlation_length * (len(mean_spectrum) - 1)))
    causal_part = weighted_basis.T @ lfilter([1.0], [1.0, -decay], weighted_basis, axis=0)
    return np.asarray(causal_part + causal_part.T - weighted_basis.T @ weighted_basis)


def build_smooth_modes(band_count: int, mode_count: int) -> Matrix:
    """Return cosines (mode, band) that approximate the leading eigenmodes of the exponential correlation."""
    frequency = np.pi * np.arange(min(mode_count, band_count))[:, None]
    spectral_density = 4 * CONFIG.correlation_length / (1 + (CONFIG.correlation_length * frequency) ** 2)
    cosines = np.cos(frequency * (np.arange(band_count) + 0.5) / band_count)
    return np.asarray(np.sqrt(spectral_density) * cosines)


def compute_library_subspace(library: list[Matrix], component_count: int | None = None) -> Subspace:
    """Return the principal subspace of the library's spectra and their smooth prior variation.

    The subspace does not depend on the pixels, so it is the same for one pixel as for a whole scene.
    """
    component_count = max(component_count or CONFIG.component_count, len(library) + MIN_SPARE_COMPONENT_COUNT)
    smooth_modes = build_smooth_modes(library[0].shape[1], component_count)
    rows = []
    for spectra in library:
        subsample = spectra[:: math.ceil(len(spectra) / MAX_SUBSPACE_SPECTRA_PER_CLASS)]
        prior_weight = CONFIG.prior_spectrum_count / (len(spectra) - 1 + CONFIG.prior_spectrum_count)
        smooth_sd = CONFIG.variability * np.sqrt(prior_weight) * _compute_smooth_sd(spectra.mean(0))
        rows.append(subsample / np.sqrt(len(subsample)))
        rows.append(smooth_sd * smooth_modes)
    library_rms = np.sqrt(np.mean([np.mean(spectra**2) for spectra in library]))
    return fit_principal_subspace(np.concatenate(rows), component_count, float(library_rms))


def compute_class_moments(library: list[Matrix], subspace: Subspace) -> ClassMoments:
    """Return the moments of each class in `subspace`.

    A few spectra cannot span all the directions in which a class varies, so each scatter matrix is shrunk
    towards the scatter pooled over all classes, scaled to the class's squared norm.
    """
    prior_count = CONFIG.prior_spectrum_count
    class_scores = [subspace.project_spectra(spectra) for spectra in library]
    means = np.array([scores.mean(0) for scores in class_scores])
    spectrum_counts = np.array([len(spectra) for spectra in library])
    effective_counts = (spectrum_counts - 1 + prior_count)[:, None, None]
    sums_of_squares = np.array(
        [(scores - mean).T @ (scores - mean) for scores, mean in zip(class_scores, means, strict=True)]
    )
    scatter = sums_of_squares / effective_counts
    squared_norms = np.sum(means**2, axis=1)[:, None, None]
    pooled_scatter = squared_norms * scatter.sum(0) / squared_norms.sum()
    # With pooled scatter, a single-spectrum class that is absent from the scene would absorb the residuals.
    pooled_scatter[spectrum_counts == 1] = 0
    smooth_covariance = np.array(
        [compute_smooth_covariance(spectra.mean(0) / subspace.scale, subspace.basis) for spectra in library]
    )
    return ClassMoments(
        mean=means,
        scatter=scatter + pooled_scatter * prior_count / effective_counts,
        smooth_covariance=smooth_covariance * prior_count / effective_counts,
    )
