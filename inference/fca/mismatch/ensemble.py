"""The models that are averaged for a given library, and their weights."""

from dataclasses import dataclass

import numpy as np

from bayesunmix.core.subspace import Subspace
from bayesunmix.core.types import Matrix
from bayesunmix.inference.fca.mismatch.estimation import FittedMismatch, compute_shared_residual, fit_mismatch
from bayesunmix.inference.fca.parameters import FCAParameters
from bayesunmix.inference.fca.pilot import PilotSample, PilotSampler
from bayesunmix.models.fca.config import CONFIG
from bayesunmix.models.fca.defaults import estimate_class_covariances
from bayesunmix.models.fca.mismatch import (
    ALTERNATIVE_BUILDERS,
    build_calibration_model,
    build_library_model,
    truncate_components,
)
from bayesunmix.models.fca.model import FCAPriors

LIBRARY_MODEL = "library"
ALTERNATIVE_DRAW_COUNT = 24  # per EM iteration; the Monte Carlo error of a gain biases all pixels equally
MIN_ALTERNATIVE_WEIGHT = 0.1  # of all alternatives together; a lower weight does not justify their cost


@dataclass(frozen=True)
class ModelEnsemble:
    """The fitted models and their weights, by model name. `LIBRARY_MODEL` is the first key of both."""

    models: dict[str, FittedMismatch]
    weights: dict[str, float]
    shared_residual: float  # see `compute_shared_residual`
    calibration: FittedMismatch | None  # a gain and offset for all models, if they explain the residual


def compute_alternative_weight(shared_residual: float, relative_class_sd: float) -> float:
    """Return the total weight of the alternative models.

    It increases with `shared_residual`. It decreases to 0 with `relative_class_sd`, because the
    alternatives describe natural surfaces and would lose precision on exact mixtures of fixed spectra.
    """
    residual_limits = CONFIG.min_shared_residual, CONFIG.max_shared_residual
    weight = np.interp(shared_residual, residual_limits, (0, CONFIG.max_alternative_weight))
    weight *= min(relative_class_sd / CONFIG.min_class_variation, 1) ** 2
    return float(weight) if weight >= MIN_ALTERNATIVE_WEIGHT else 0.0


def _fit_calibration(
    sampler: PilotSampler, priors: FCAPriors, subspace: Subspace, pilot_sample: PilotSample
) -> tuple[FittedMismatch | None, float]:
    """Return a gain and offset if they remove most of the shared residual, and the residual that remains.

    Afterwards, `sampler` has the parameters of that calibration, or those of `priors` if there is none.
    """
    shared_residual = compute_shared_residual(sampler.sample_residuals())
    if shared_residual > CONFIG.min_shared_residual and subspace.discarded_count > 0:
        model = build_calibration_model(priors, subspace)
        calibration = fit_mismatch(sampler, model, subspace, pilot_sample, with_discrepancy=False)
        calibrated_residual = compute_shared_residual(sampler.sample_residuals())
        if calibrated_residual < CONFIG.max_calibrated_residual * shared_residual:
            return calibration, calibrated_residual
        sampler.set_parameters(FCAParameters.from_priors(priors))
    return None, shared_residual


def fit_ensemble(
    rng: np.random.Generator,
    priors: FCAPriors,
    subspace: Subspace,
    pilot_sample: PilotSample,
    spectra: Matrix,
) -> ModelEnsemble:
    """Fit the library's model from `priors`, and the alternatives if the scene's `spectra` require them.

    The weights are not posterior model probabilities. All three models are misspecified for real scenes,
    where the best fit to the spectra is not the best estimate of the fractions.
    """
    sampler = PilotSampler(rng, pilot_sample.scores, FCAParameters.from_priors(priors))
    calibration, shared_residual = _fit_calibration(sampler, priors, subspace, pilot_sample)
    if calibration is not None:
        priors = calibration.priors
    library_model = build_library_model(priors, subspace)
    models = {LIBRARY_MODEL: fit_mismatch(sampler, library_model, subspace, pilot_sample)}

    covariances = estimate_class_covariances(subspace, priors.class_moments, spectra)
    relative_class_sd = np.sqrt(np.trace(covariances.sum(0)) / np.sum(priors.class_moments.mean**2))
    alternative_weight = compute_alternative_weight(shared_residual, relative_class_sd)
    weights = {LIBRARY_MODEL: 1 - alternative_weight}
    if alternative_weight > 0:
        priors, subspace = truncate_components(priors, subspace)
        for name, build_model in ALTERNATIVE_BUILDERS.items():
            model = build_model(priors, subspace, shared_residual)
            sampler = PilotSampler(rng, pilot_sample.scores, FCAParameters.from_priors(model.priors))
            models[name] = fit_mismatch(
                sampler, model, subspace, pilot_sample, draw_count=ALTERNATIVE_DRAW_COUNT
            )
            weights[name] = alternative_weight / len(ALTERNATIVE_BUILDERS)
    return ModelEnsemble(models, weights, shared_residual, calibration)
