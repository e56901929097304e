"""Non-negative matrix factorisation (NMF) with a volume prior, after Arngren, Schmidt and Larsen (2010)."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayesunmix.core.types import Matrix


@dataclass(frozen=True)
class NMFPriors:
    """The hyperparameters of an NMF model, in the cube's units.

    The prior of each variance is inverse gamma, given as (shape, scale).
    """

    endmember_names: list[str]
    known_endmembers: Matrix  # (known endmember, band): the first endmembers, which are fixed
    volume_measure: str  # one of `VOLUME_MEASURES`
    log_gamma: float  # log weight of the volume penalty
    invariance_exponent: float  # 0 gives a flat base measure
    ridge: float  # added to the diagonal of the endmembers' Gram matrix
    spectrum_sd: float  # prior SD of each value of an unknown endmember
    lower_bound: float  # of the unknown endmembers: 0 or -inf
    noise_variance_prior: tuple[float, float]
    nuisance_basis: Matrix  # (term, band): additive terms with a weight per pixel, such as a baseline
    measurement_sd: float = 1e-3  # SD of the error of a known fraction
    has_band_noise: bool = False  # whether each band has its own noise variance
    brightness_variance_prior: tuple[float, float] | None = None  # None fixes the brightness at 1
    baseline_variance_prior: tuple[float, float] = (1.0, 1.0)


def build_edge_matrix(volume_measure: str, endmember_count: int) -> Matrix:
    """Return the matrix (edge, endmember) that maps endmembers to the edge vectors of `volume_measure`."""
    identity = np.eye(endmember_count)
    edge_matrices = {
        "parallelepiped": identity,
        "simplex": identity[1:] - identity[0],
        "distance": identity - 1 / endmember_count,
    }
    return edge_matrices[volume_measure]


def compute_log_volume(endmembers: Any, edge_matrix: Any, volume_measure: str, xp: ModuleType = np) -> Any:
    """Return the log determinant of the edges' Gram matrix, or its log trace for the measure "distance".

    The arguments are NumPy arrays with `xp=numpy`, or PyTensor variables with `xp=pytensor.tensor`.
    """
    edges = edge_matrix @ endmembers
    if volume_measure == "distance":
        return xp.log((edges**2).sum())
    return xp.linalg.slogdet(edges @ edges.T)[1]


def build_baseline_basis(band_count: int, degree: int) -> Matrix:
    """Return the Legendre polynomials (term, band) of the band index, up to `degree`."""
    vandermonde = np.polynomial.legendre.legvander(np.linspace(-1, 1, band_count), degree)
    return np.ascontiguousarray(vandermonde.T, float)


def _add_endmembers(priors: NMFPriors, **kwargs: Any) -> TensorVariable:
    """Add the endmembers (endmember, band) and their prior to the current model, and return them."""
    endmember_count = len(priors.endmember_names)
    known_endmembers = pm.Data("known_endmembers", priors.known_endmembers)
    if len(priors.known_endmembers) == endmember_count:
        pm.Potential("volume", pt.zeros(()))  # `steps_for` identifies the model by this potential
        return known_endmembers
    spectrum_sd = pm.Data("spectrum_sd", priors.spectrum_sd)
    normal_kwargs = {"mu": 0, "sigma": spectrum_sd, "dims": ("unknown", "band"), **kwargs}
    if np.isfinite(priors.lower_bound):
        lower_bound = pm.Data("floor", priors.lower_bound)
        unknown_endmembers = pm.TruncatedNormal("unknown_endmembers", lower=lower_bound, **normal_kwargs)
    else:
        unknown_endmembers = pm.Normal("unknown_endmembers", **normal_kwargs)
    endmembers = pm.Deterministic(
        "endmembers", pt.concatenate([known_endmembers, unknown_endmembers]), dims=("endmember", "band")
    )
    measure = priors.volume_measure
    edge_matrix = pm.Data(f"{measure}_edges", build_edge_matrix(measure, endmember_count))
    log_volume = compute_log_volume(endmembers, edge_matrix, measure, pt)
    pm.Potential("volume", -pt.exp(pm.Data("log_gamma", priors.log_gamma) + log_volume))
    gram = endmembers @ endmembers.T + pm.Data("ridge", priors.ridge) * np.eye(endmember_count)
    invariance_exponent = pm.Data("power", priors.invariance_exponent)
    pm.Potential("invariance", -invariance_exponent / 2 * pt.linalg.slogdet(gram)[1])
    return endmembers


def _add_nuisance_terms(priors: NMFPriors, **kwargs: Any) -> TensorVariable:
    """Add each pixel's weights of `priors.nuisance_basis`, and return their contribution (pixel, band)."""
    pm.modelcontext(None).add_coord("term", np.arange(len(priors.nuisance_basis)))
    basis = pm.Data("baseline_shapes", priors.nuisance_basis)
    variances = pm.InverseGamma("baseline_variance", *priors.baseline_variance_prior, dims="term", **kwargs)
    return pm.Normal("baseline", 0, pt.sqrt(variances), dims=("pixel", "term")) @ basis


def _add_known_fractions(abundances: TensorVariable, known_fractions: Matrix, measurement_sd: float) -> None:
    """Add the finite values of `known_fractions` as normal observations of `abundances`."""
    flat_indices = np.flatnonzero(np.isfinite(known_fractions))
    measured_values = pm.Data("measured_values", known_fractions.ravel()[flat_indices])
    true_values = abundances.ravel()[pm.Data("known_fraction_indices", flat_indices)]
    pm.Normal(
        "known_fractions", true_values, pm.Data("measurement_sd", measurement_sd), observed=measured_values
    )


def build_nmf_model(
    spectra: Matrix, known_fractions: Matrix, priors: NMFPriors, transformed: bool = True
) -> pm.Model:
    r"""Return the NMF model of `spectra` (pixel, band).

    .. math:: x_n \sim N(b_n h_n W + c_n B, \sigma^2), \quad h_n \sim \text{Dirichlet}(1), \quad
              p(W) \propto e^{-\gamma J(W)} |W W^\top + \psi I|^{-\nu / 2} e^{-\|W\|^2 / 2 s^2}

    for endmembers W above `lower_bound`, with volume J, `invariance_exponent` nu, `ridge` psi and
    `spectrum_sd` s. The brightness b is log-normal, or 1. The weights c of the `nuisance_basis` B are normal.

    `known_fractions` (pixel, endmember) is NaN where nothing was measured. If `transformed`, the variables
    keep PyMC's transforms, which NUTS requires; the Gibbs step is faster without them.
    """
    transform_kwargs = {} if transformed else {"default_transform": None}
    names = priors.endmember_names
    with pm.Model(coords={"endmember": names, "unknown": names[len(priors.known_endmembers) :]}) as model:
        model.add_coord("pixel", length=len(spectra))
        model.add_coord("band", length=spectra.shape[1])
        endmembers = _add_endmembers(priors, **transform_kwargs)
        noise_dims = "band" if priors.has_band_noise else None
        noise_variance = pm.InverseGamma(
            "noise_variance", *priors.noise_variance_prior, dims=noise_dims, **transform_kwargs
        )
        abundances = pm.Dirichlet(
            "abundances", np.ones(len(names)), dims=("pixel", "endmember"), **transform_kwargs
        )
        mixture_mean = abundances @ endmembers
        if priors.brightness_variance_prior is not None:
            brightness_variance = pm.InverseGamma(
                "brightness_variance", *priors.brightness_variance_prior, **transform_kwargs
            )
            brightness = pm.LogNormal(
                "brightness", 0, pt.sqrt(brightness_variance), dims="pixel", **transform_kwargs
            )
            mixture_mean *= brightness[:, None]
        if len(priors.nuisance_basis):
            mixture_mean += _add_nuisance_terms(priors, **transform_kwargs)
        observed_spectra = pm.Data("observed_spectra", spectra, dims=("pixel", "band"))
        pm.Normal(
            "spectra",
            mixture_mean,
            pt.sqrt(noise_variance),
            observed=observed_spectra,
            dims=("pixel", "band"),
        )
        if np.isfinite(known_fractions).any():
            _add_known_fractions(abundances, known_fractions, priors.measurement_sd)
    return model
