"""The stage between the library and the scales: the mismatch models, and the data for the prevalence."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from bayesunmix.core.subspace import Subspace
from bayesunmix.core.types import BoolArray, Matrix, Vector
from bayesunmix.diagnostics.check_results import LIBRARY_ADVICE
from bayesunmix.inference.fca.conditional import AlternativeModel
from bayesunmix.inference.fca.mismatch.cross_validation import cross_validate_library
from bayesunmix.inference.fca.mismatch.ensemble import LIBRARY_MODEL, ModelEnsemble, fit_ensemble
from bayesunmix.inference.fca.parameters import FCAParameters
from bayesunmix.inference.fca.pilot import PILOT_PIXEL_COUNT, PilotSample, PilotSampler, select_pilot_sample
from bayesunmix.inference.fca.prevalence.sampler import sample_supports
from bayesunmix.inputs.unmixing_input import UnmixingInput
from bayesunmix.models.fca.class_moments import ClassMoments
from bayesunmix.models.fca.defaults import build_independent_library_priors, build_library_priors
from bayesunmix.models.fca.model import FCAPriors
from bayesunmix.result.fit import DiagnosticWarning

MAX_UNMODELLED_SHARED_RESIDUAL = 0.3  # raises a warning if the library's model has most of the weight
MIN_FIXED_SPECTRA_EXPONENT = 0.8  # the default tempering exponent is lower only if the classes vary


@dataclass(frozen=True, kw_only=True)
class PreparedModels:
    """The models that the later stages sample, with their part of the result's metadata."""

    subspace: Subspace
    library: list[Matrix]  # the spectra (spectrum, band) of each class, after any calibration
    priors: FCAPriors  # of the library's model, with the prevalence still free
    supports: BoolArray  # (draw, pilot pixel, class): the data of the prevalence model
    pixel_weights: Vector  # (pilot pixel,): the likelihood exponents in the prevalence model
    alternatives: dict[str, AlternativeModel] = field(default_factory=dict)
    shared_residual: float = 0.0  # see `compute_shared_residual`
    settings: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[DiagnosticWarning] = field(default_factory=list)


def _select_pilot_spectra(unmixing_input: UnmixingInput) -> Matrix:
    pixels = unmixing_input.pixels
    return pixels.spectra[pixels.sample_rows(PILOT_PIXEL_COUNT)].astype(float)


def _sample_single_model_supports(
    rng: np.random.Generator, pilot_sample: PilotSample, priors: FCAPriors
) -> BoolArray:
    sampler = PilotSampler(rng, pilot_sample.scores, FCAParameters.from_priors(priors))
    return sample_supports([sampler], [1.0])


def prepare_learnt_libraries(
    rng: np.random.Generator,
    unmixing_input: UnmixingInput,
    libraries: list[list[Matrix]],
    tempering_exponent: float | None,
) -> PreparedModels:
    """Return the model of several draws of a library. They come from the scene, so there is no mismatch."""
    subspace, priors = build_library_priors(unmixing_input, libraries, tempering_exponent)
    moments = priors.class_moments
    last_moments = ClassMoments(moments.mean[-1], moments.scatter[-1], moments.smooth_covariance[-1])
    last_priors = replace(priors, class_moments=last_moments)
    spectra = _select_pilot_spectra(unmixing_input)
    pilot_sample = select_pilot_sample(spectra, libraries[-1], subspace, last_priors)
    pixel_weights = pilot_sample.evidence_weights
    if len(unmixing_input.known_spectra) == len(unmixing_input.class_names):
        # Every class of a complete library has near-pure pixels. The prevalence keeps its prior, because
        # the classes of the most common pixels would gain prevalence and absorb the edges of the rare ones.
        pixel_weights = np.zeros_like(pixel_weights)
    return PreparedModels(
        subspace=subspace,
        library=libraries[-1],
        priors=priors,
        supports=_sample_single_model_supports(rng, pilot_sample, last_priors),
        pixel_weights=pixel_weights,
    )


def _describe_ensemble(ensemble: ModelEnsemble, class_names: list[str]) -> tuple[dict[str, Any], list[str]]:
    """Return the result's settings and notes on the mismatch between the library and the scene."""
    mismatch: dict[str, Any] = {
        "shared_residual": ensemble.shared_residual,
        "model_weights": ensemble.weights,
    }
    notes = []
    if ensemble.calibration is not None:
        gain = ensemble.calibration.gain
        offset = ensemble.calibration.offset
        notes.append(
            f"The library was adapted to the scene: a gain of {gain.min():.2f} to {gain.max():.2f}, "
            f"and an offset of {offset.min():.2g} to {offset.max():.2g}."
        )
    has_alternatives = len(ensemble.models) > 1
    if has_alternatives:
        band_gains = ensemble.models["band_gain"].gain[0]
        class_gains = ensemble.models["class_gain"].gain[:, 0]
        mismatch["band_gain_range"] = [float(band_gains.min()), float(band_gains.max())]
        mismatch["class_gain"] = dict(zip(class_names, class_gains.tolist(), strict=True))
        notes.append(
            f"The scene differs from the library: its pixels share {ensemble.shared_residual:.0%} of their "
            "residual. The fractions therefore average three models: the library as given, with a gain per "
            "band, and with a gain per class."
        )
    is_adapted = has_alternatives or ensemble.calibration is not None
    return {"adapted": is_adapted, "mismatch": mismatch}, notes


def _prepare_ensemble(
    ensemble: ModelEnsemble, unmixing_input: UnmixingInput, subspace: Subspace, pixel_weights: Vector
) -> PreparedModels:
    """Return the models of `ensemble`, with supports that are drawn from all of them."""
    library = unmixing_input.known_spectra
    if ensemble.calibration is not None:
        library = [
            spectra * ensemble.calibration.gain[0] + ensemble.calibration.offset[0] for spectra in library
        ]
    samplers = [model.pilot_sampler for model in ensemble.models.values()]
    settings, notes = _describe_ensemble(ensemble, unmixing_input.class_names)
    return PreparedModels(
        subspace=subspace,
        library=library,
        priors=ensemble.models[LIBRARY_MODEL].priors,
        supports=sample_supports(samplers, ensemble.weights.values()),
        pixel_weights=pixel_weights,
        alternatives={
            name: AlternativeModel(ensemble.weights[name], model.priors)
            for name, model in ensemble.models.items()
            if name != LIBRARY_MODEL
        },
        shared_residual=ensemble.shared_residual,
        settings=settings,
        notes=notes,
    )


def _count_subclasses(priors: FCAPriors) -> list[int]:
    if priors.subclasses is None:
        return [1] * len(priors.endmember_names)
    return [int(count) for count in np.count_nonzero(priors.subclasses.weight, axis=1)]


def _collect_warnings(prepared: PreparedModels, default_exponent: float) -> list[DiagnosticWarning]:
    """Return the reasons for which the intervals under a given library are likely to be too narrow."""
    warnings = []
    if max(map(len, prepared.library)) == 1 and default_exponent < MIN_FIXED_SPECTRA_EXPONENT:
        reason = "The materials vary, but each has only one spectrum, so the intervals may be too narrow."
        warnings.append(DiagnosticWarning(reason, LIBRARY_ADVICE))
    alternative_weight = sum(alternative.weight for alternative in prepared.alternatives.values())
    if prepared.shared_residual > MAX_UNMODELLED_SHARED_RESIDUAL and alternative_weight < 0.5:
        reason = (
            f"The pixels share {prepared.shared_residual:.0%} of their residual, as with a baseline or an "
            "incorrect spectrum. The intervals do not include its effect on the fractions."
        )
        warnings.append(DiagnosticWarning(reason, LIBRARY_ADVICE))
    return warnings


def prepare_given_library(
    rng: np.random.Generator,
    unmixing_input: UnmixingInput,
    tempering_exponent: float | None,
    adapt: bool,
    max_subclass_count: int | None,
) -> PreparedModels:
    """Return the models of the input's library. With `adapt`, they include its mismatch with the scene.

    If `tempering_exponent` is None, the default is used, and a library of bundles is cross-validated.
    """
    library = unmixing_input.known_spectra
    spectra = _select_pilot_spectra(unmixing_input)
    subspace, default_priors = build_library_priors(unmixing_input, [library])
    default_exponent = default_priors.tempering_exponent
    build_priors = partial(
        build_independent_library_priors, unmixing_input.class_names, subspace, spectra, max_subclass_count
    )
    priors = replace(build_priors(library), tempering_exponent=tempering_exponent or default_exponent)
    pilot_sample = select_pilot_sample(spectra, library, subspace, priors)
    if adapt:
        ensemble = fit_ensemble(rng, priors, subspace, pilot_sample, spectra)
        prepared = _prepare_ensemble(ensemble, unmixing_input, subspace, pilot_sample.evidence_weights)
    else:
        prepared = PreparedModels(
            subspace=subspace,
            library=library,
            priors=priors,
            supports=_sample_single_model_supports(rng, pilot_sample, priors),
            pixel_weights=pilot_sample.evidence_weights,
        )

    settings = {"adapted": False, "subclasses": _count_subclasses(priors)} | prepared.settings
    notes = list(prepared.notes)
    if tempering_exponent is None and max(map(len, library)) > 1:
        held_out_scores = cross_validate_library(
            rng, library, subspace, build_priors, prepared.priors.tempering_exponent, pilot_sample.scores
        )
        settings["calibration"] = held_out_scores
        notes.append(
            f"Simulated mixtures of held-out library spectra have an RMSE of {held_out_scores['rmse']:.3f}. "
            "That does not validate this map: errors on measured pixels can be much larger."
        )
    warnings = _collect_warnings(prepared, default_exponent)
    return replace(prepared, settings=settings, notes=notes, warnings=warnings)
