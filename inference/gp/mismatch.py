"""The mismatch between a library and a scene, estimated for the GP model by FCA's model ensemble."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesunmix.core.subspace import Subspace
from bayesunmix.inference.fca.mismatch.ensemble import LIBRARY_MODEL, fit_ensemble
from bayesunmix.inference.fca.pilot import PILOT_PIXEL_COUNT, select_pilot_sample
from bayesunmix.inputs.unmixing_input import UnmixingInput
from bayesunmix.models.fca.config import CONFIG
from bayesunmix.models.fca.model import FCAPriors

ALTERNATIVE_MODEL = "band_gain"  # the ensemble's alternative that, like the GP model, has no subclasses


@dataclass(frozen=True)
class FieldMismatch:
    """The subspace and priors of the selected mismatch model, with its entries for the result."""

    subspace: Subspace
    priors: FCAPriors
    # The field averages out the independent errors of neighbouring pixels, but not their common error.
    min_variance_inflation: float
    settings: dict[str, Any]
    notes: list[str]


def fit_field_mismatch(
    rng: np.random.Generator, unmixing_input: UnmixingInput, subspace: Subspace, priors: FCAPriors
) -> FieldMismatch:
    """Fit FCA's ensemble, and select one of its models for the GP model. Its scales remain free."""
    pixels = unmixing_input.pixels
    spectra = pixels.spectra[pixels.sample_rows(PILOT_PIXEL_COUNT)].astype(float)
    pilot_sample = select_pilot_sample(spectra, unmixing_input.known_spectra, subspace, priors)
    ensemble = fit_ensemble(rng, priors, subspace, pilot_sample, spectra)
    alternative_weight = 1 - ensemble.weights[LIBRARY_MODEL]
    model_name = ALTERNATIVE_MODEL if alternative_weight > 0.5 else LIBRARY_MODEL
    fitted_priors = ensemble.models[model_name].priors
    component_count = fitted_priors.class_moments.mean.shape[1]
    notes = []
    if alternative_weight:
        notes.append(
            f"The scene differs from the library: {ensemble.shared_residual:.0%} of the residual is common "
            "to its pixels. The credible intervals account for this mismatch."
        )
    return FieldMismatch(
        subspace=replace(subspace, basis=subspace.basis[:, :component_count].copy()),
        priors=replace(
            priors, class_moments=fitted_priors.class_moments, discrepancy=fitted_priors.discrepancy
        ),
        min_variance_inflation=CONFIG.field_error_sd * alternative_weight,
        settings={
            "mismatch": {"shared_residual": ensemble.shared_residual, "model_weights": {model_name: 1.0}}
        },
        notes=notes,
    )
