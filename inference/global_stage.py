"""The first stage: fit the global variables, diagnose the fit, and extend unconverged chains."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesunmix.core.progress import StartStage
from bayesunmix.diagnostics.checks import check_model
from bayesunmix.diagnostics.convergence import check_convergence, convergence
from bayesunmix.inference.config import SamplerConfig, list_extended_configs
from bayesunmix.inference.records import MONITORED_VARIABLE, FitDiagnostics, GlobalFit
from bayesunmix.inference.request import UnmixingRequest
from bayesunmix.inputs.unmixing_input import UnmixingInput


def _diagnose_fit(
    rng: np.random.Generator, unmixing_input: UnmixingInput, fit: GlobalFit, table: pd.DataFrame
) -> FitDiagnostics:
    """Run the model checks on a copy of `rng`, so that they do not affect an extension of the chains."""
    checks = check_model(
        deepcopy(rng),
        unmixing_input,
        fit.pilot,
        fit.spectrum_mean,
        fit.spectrum_sd,
        is_adapted=fit.settings.get("adapted", False),
        min_pixel_rms=fit.settings.get("min_pixel_rms", 0.0),
    )
    return FitDiagnostics(convergence=table, checks=checks, model_warnings=fit.warnings)


def _replace_monitored_row(table: pd.DataFrame, source_table: pd.DataFrame) -> pd.DataFrame:
    """Return the convergence `table` with the monitored fractions' row taken from `source_table`."""
    monitored_row = source_table[source_table.index == MONITORED_VARIABLE]
    return pd.concat([table.drop(MONITORED_VARIABLE, errors="ignore"), monitored_row])


def _should_extend(diagnostics: FitDiagnostics, is_global_only: bool) -> bool:
    """Return whether chains are unconverged in a fit that no other warning has made unreliable."""
    table = diagnostics.convergence
    if is_global_only:
        table = table.drop(MONITORED_VARIABLE, errors="ignore")
    warnings = diagnostics.model_warnings + diagnostics.checks.warnings
    return bool(check_convergence(table)) and all(warning.verdict != "unreliable" for warning in warnings)


def fit_until_converged(
    rng: np.random.Generator,
    unmixing_input: UnmixingInput,
    fit_model: Callable[[], GlobalFit],
    extension_factors: tuple[int, ...],
) -> tuple[GlobalFit, FitDiagnostics]:
    """Call `fit_model`, and multiply the draws by each of `extension_factors` until the chains converge."""
    fit = fit_model()
    diagnostics = _diagnose_fit(rng, unmixing_input, fit, convergence(fit.collect_chains()))

    def list_configs(pixel_count: int) -> list[SamplerConfig]:
        band_count = unmixing_input.pixels.spectra.shape[1]
        values_per_draw = max(pixel_count, band_count) * len(unmixing_input.class_names)
        return list_extended_configs(fit.config, extension_factors, values_per_draw)

    scene_configs = list_configs(unmixing_input.pixel_count)
    for config in list_configs(len(fit.pilot.pixels)):
        # If longer chains for all pixels exceed the limit, only the global variables are extended.
        is_global_only = config not in scene_configs
        extend_chains = fit.extend_chains
        if extend_chains is None or not _should_extend(diagnostics, is_global_only):
            break
        pixel_draw_count = fit.conditional_sampler.draw_count
        del fit  # frees the pilot's draws before the next are allocated
        fit = extend_chains(config)
        table = convergence(fit.collect_chains())
        subject = "chains"
        if is_global_only:
            subject = "chains of the global variables"
            table = _replace_monitored_row(table, diagnostics.convergence)
            fit = replace(
                fit, conditional_sampler=replace(fit.conditional_sampler, draw_count=pixel_draw_count)
            )
        note = f"The {subject} were extended to {config.draws} draws each, as fewer had not converged."
        diagnostics = replace(_diagnose_fit(rng, unmixing_input, fit, table), notes=[note])
    return replace(fit, extend_chains=None), diagnostics  # frees the chains' state


def run_global_stage(
    request: UnmixingRequest, unmixing_input: UnmixingInput, config: SamplerConfig, start_stage: StartStage
) -> tuple[GlobalFit, FitDiagnostics]:
    """Fit the model, or take the global draws from the applied result, and diagnose the fit."""
    rng = np.random.default_rng(request.random_seed)
    if request.applied_result:
        fit = request.applied_result.build_fit(rng, unmixing_input, config, start_stage)
        monitored_table = convergence(fit.collect_chains()[[MONITORED_VARIABLE]])
        table = _replace_monitored_row(request.applied_result.read_convergence_table(), monitored_table)
        return fit, _diagnose_fit(rng, unmixing_input, fit, table)

    def fit_model() -> GlobalFit:
        return request.spec.fit(rng, unmixing_input, config, request.options, request.adapt, start_stage)

    # The other samplers serve as cross-checks, and are too slow to extend by default.
    may_extend = request.draws is None and config.sampler == "gibbs"
    extension_factors = request.spec.extension_factors if may_extend else ()
    return fit_until_converged(rng, unmixing_input, fit_model, extension_factors)
