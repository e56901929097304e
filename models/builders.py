"""The public builders: from a cube and a library to a PyMC model with default priors and initial values."""

from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from bayesunmix.core.least_squares import solve_fcls
from bayesunmix.core.types import Matrix, Point
from bayesunmix.core.vertices import seed_by_affine_distance, seed_by_residual_distance
from bayesunmix.inputs.cube import CubeLike
from bayesunmix.inputs.known_fractions import match_known_fractions
from bayesunmix.inputs.library import LibraryLike
from bayesunmix.inputs.unmixing_input import UnmixingInput, prepare_input
from bayesunmix.models.distributions.mrf import get_context_coordinates
from bayesunmix.models.fca.blind_priors import build_blind_priors
from bayesunmix.models.fca.defaults import (
    build_independent_library_priors,
    build_library_priors,
    sample_prior_spectra,
)
from bayesunmix.models.fca.model import build_fca_model
from bayesunmix.models.fca.variants import prepare_variant_input
from bayesunmix.models.gp.defaults import (
    build_class_priors,
    build_gp_priors,
    compute_gp_initial_point,
    get_observed_mask,
)
from bayesunmix.models.gp.model import build_gp_model
from bayesunmix.models.nmf.defaults import build_default_priors, compute_nmf_initial_point
from bayesunmix.models.nmf.initial_estimate import compute_initial_estimate
from bayesunmix.models.nmf.model import build_nmf_model
from bayesunmix.models.options import FCAOptions, GPOptions, NMFOptions
from bayesunmix.models.virtual_mixture import build_virtual_mixture_model, build_virtual_mixture_priors


def _set_initial_values(model: pm.Model, point: Point) -> None:
    for name, value in point.items():
        model.set_initval(model[name], value)


def _add_endmembers(
    model: pm.Model, unmixing_input: UnmixingInput, class_means: TensorVariable, component_spectra: Matrix
) -> None:
    """Add the deterministic `endmembers`: `class_means` times `component_spectra` (component, band)."""
    model.add_coord("band", unmixing_input.pixels.band_coords["band"].values)
    pm.Deterministic("endmembers", class_means @ component_spectra, dims=("endmember", "band"), model=model)


def _build_paper_variant(unmixing_input: UnmixingInput, options: FCAOptions) -> pm.Model:
    """Return the virtual mixture of all pixels, with unknown class means initialised at extreme pixels."""
    subspace, priors = build_virtual_mixture_priors(
        unmixing_input, components=options.components, concentration=options.concentration
    )
    scores = subspace.project_spectra(unmixing_input.pixels.spectra)
    known_means = priors.mean[: len(unmixing_input.known_spectra)]
    initial_means = seed_by_affine_distance(
        np.random.default_rng(0), scores, known_means, len(priors.endmember_names)
    )
    model = build_virtual_mixture_model(scores, priors)
    _set_initial_values(model, {"class_mean": initial_means})
    _add_endmembers(model, unmixing_input, model["class_mean"], subspace.scale * subspace.basis.T)
    return model


def _build_default_variant(unmixing_input: UnmixingInput, options: FCAOptions) -> pm.Model:
    """Return the FCA model of all pixels, with the abundances initialised by least squares."""
    library = unmixing_input.known_spectra
    class_names = unmixing_input.class_names
    has_unknown_classes = len(library) < len(class_names)
    if has_unknown_classes:
        subspace, priors = build_blind_priors(unmixing_input)
    else:
        subspace, priors = build_library_priors(unmixing_input, [library], options.power)
        if max(map(len, library)) > 1:
            untempered_priors = build_independent_library_priors(
                class_names, subspace, sample_prior_spectra(unmixing_input), options.subclasses, library
            )
            priors = replace(untempered_priors, tempering_exponent=priors.tempering_exponent)
    scores = subspace.project_spectra(unmixing_input.pixels.spectra)
    known_means = priors.class_moments.mean[: len(library)]
    initial_means = seed_by_residual_distance(np.random.default_rng(0), scores, known_means, len(class_names))
    model = build_fca_model(scores, priors, get_context_coordinates(unmixing_input.pixels, options.context))
    initial_abundances = solve_fcls(scores, initial_means, np.linalg.norm(initial_means))
    _set_initial_values(model, {"abundances": initial_abundances})
    if has_unknown_classes:
        _set_initial_values(model, {"class_mean": initial_means})
        _add_endmembers(model, unmixing_input, model["class_mean"], subspace.scale * subspace.basis.T)
    return model


def fractional_components(
    cube: CubeLike,
    endmembers: LibraryLike | None = None,
    n_endmembers: int | None = None,
    *,
    variant: str = "default",
    **options: Any,
) -> pm.Model:
    """Build the fractional component analysis (FCA) model of a cube's valid pixels.

    The formulas are in `models.fca.model.build_fca_model` and, for the variant "paper", in
    `models.virtual_mixture.build_virtual_mixture_model`.

    Parameters
    ----------
    cube : DataArray or array_like (y, x, band) or (pixel, band)
        Spectra in any units, with NaN for missing data.
    endmembers : DataArray, array_like (endmember, band) or dict, optional
        A library from `read_library`, one spectrum per class, or a dict from class name to spectra
        (spectrum, band), in the units of `cube`.
    n_endmembers : int, optional
        Total number of classes. If it exceeds the number in `endmembers`, the class means are free
        variables and the likelihood is not tempered.
    variant : {"default", "paper"}
        "paper" is Kitamoto's published model, in which the fractions are marginalised.
    **options
        The other fields of `models.options.FCAOptions`, as for `bayesunmix.unmix`.

    Returns
    -------
    pymc.Model
        The model, with initial values set. If the class means are free, the deterministic `endmembers`
        (endmember, band) holds them in the units of `cube`.

    Raises
    ------
    InputError
        If the cube, the library or the value of an option is invalid.
    """
    fca_options = FCAOptions(variant=variant, **options)
    unmixing_input = prepare_variant_input(cube, endmembers, n_endmembers, variant)
    if variant == "paper":
        return _build_paper_variant(unmixing_input, fca_options)
    return _build_default_variant(unmixing_input, fca_options)


def volume_nmf(
    cube: CubeLike,
    endmembers: LibraryLike | None = None,
    n_endmembers: int | None = None,
    **options: Any,
) -> pm.Model:
    """Build the volume-prior non-negative matrix factorisation (NMF) model of a cube's valid pixels.

    The formulas are in `models.nmf.model.build_nmf_model`.

    Parameters
    ----------
    cube : DataArray or array_like (y, x, band) or (pixel, band)
        Spectra in any units, with NaN for missing data.
    endmembers : DataArray, array_like (endmember, band) or dict, optional
        Known endmembers in the units of `cube`, which are fixed. A class of several spectra is fixed at
        its mean.
    n_endmembers : int, optional
        Total number of endmembers, including the known ones.
    **options
        The fields of `models.options.NMFOptions`, as for `bayesunmix.unmix`.

    Returns
    -------
    pymc.Model
        The model in the units of `cube`, initialised at a minimum-volume fit.

    Raises
    ------
    InputError
        If the cube, the library or the value of an option is invalid.
    """
    nmf_options = NMFOptions(**options)
    unmixing_input, known_fractions = match_known_fractions(
        prepare_input(cube, endmembers, n_endmembers), nmf_options.known_fractions
    )
    estimate = compute_initial_estimate(unmixing_input, known_fractions, nmf_options)
    priors = build_default_priors(unmixing_input, estimate, nmf_options)
    spectra = unmixing_input.pixels.spectra.astype(float)
    model = build_nmf_model(spectra, estimate.known_fractions, priors)
    initial_point = compute_nmf_initial_point(
        spectra, estimate.known_fractions, priors, estimate.endmember_candidates[0]
    )
    _set_initial_values(model, initial_point)
    return model


def latent_field(
    cube: CubeLike,
    endmembers: LibraryLike | None = None,
    n_endmembers: int | None = None,
    **options: Any,
) -> pm.Model:
    """Build the Gaussian-process model of the abundances over a whole cube, including its missing pixels.

    The formulas are in `models.gp.model.build_gp_model`.

    Parameters
    ----------
    cube : DataArray or array_like (y, x, band)
        Spectra in any units, with NaN for missing data. A table (pixel, band) requires `kernel="dirac"`.
    endmembers : DataArray, array_like (endmember, band) or dict, optional
        A library from `read_library`, one spectrum per class, or a dict from class name to spectra
        (spectrum, band), in the units of `cube`.
    n_endmembers : int, optional
        Total number of classes. Each unknown class gets a wide prior centred on a minimum-volume fit,
        whereas `bayesunmix.unmix` derives that prior from FCA.
    **options
        The fields of `models.options.GPOptions`, as for `bayesunmix.unmix`.

    Returns
    -------
    pymc.Model
        The model, with initial values set and the deterministic `abundances` (y, x, endmember). If a class
        is unknown, the deterministic `endmembers` (endmember, band) holds the means in the units of `cube`.

    Raises
    ------
    InputError
        If the cube, the library or the value of an option is invalid, or the cube has too many pixels.
    """
    unmixing_input = prepare_input(cube, endmembers, n_endmembers)
    gp_options = GPOptions(**options)
    observed_mask = get_observed_mask(unmixing_input, gp_options)
    library = unmixing_input.known_spectra
    unknown_count = len(unmixing_input.class_names) - len(library)
    if unknown_count:
        no_known_fractions = np.full((len(unmixing_input.pixels), len(unmixing_input.class_names)), np.nan)
        estimate = compute_initial_estimate(unmixing_input, no_known_fractions, NMFOptions())
        unknown_endmembers = estimate.endmember_candidates[0][len(library) :]
        library = [*library, *unknown_endmembers[:, None]]
    subspace, class_priors = build_class_priors(unmixing_input, library, gp_options)
    diagonalization, priors = build_gp_priors(
        unmixing_input, library, np.ones(unknown_count), gp_options, subspace, class_priors
    )
    scores = diagonalization.project_spectra(unmixing_input.pixels.spectra)
    model = build_gp_model(scores, observed_mask, priors)
    _set_initial_values(model, compute_gp_initial_point(scores, observed_mask, priors))
    if unknown_count:
        class_means = pm.math.concatenate([model["known_mean"], model["class_mean"]])
        component_spectra = diagonalization.reconstruct_spectra(np.eye(scores.shape[1]))
        _add_endmembers(model, unmixing_input, class_means, component_spectra)
    return model
