"""The two records that the global stage produces: the fit, and its diagnostics."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import xarray as xr

from bayesunmix.core.types import Matrix
from bayesunmix.diagnostics.check_results import CheckResults
from bayesunmix.inference.conditional import ConditionalSampler
from bayesunmix.inference.config import SamplerConfig
from bayesunmix.result.fit import INDEPENDENT_ATTRIBUTE, DiagnosticWarning, PilotRun

MONITORED_VARIABLE = "abundances_monitored"


@dataclass(frozen=True, kw_only=True)
class GlobalFit:
    """What a model's `fit` returns."""

    config: SamplerConfig  # with the number of draws that was made
    posterior: xr.Dataset  # the global variables (chain, draw, ...)
    conditional_sampler: ConditionalSampler  # samples any pixels, given the global draws
    pilot: PilotRun  # the fractions of the pixels that the diagnostics use
    spectrum_mean: Matrix  # (endmember, band)
    spectrum_sd: Matrix  # (endmember, band): the variation within each class
    settings: dict[str, Any]  # the model's resolved options and approximations, as JSON values
    notes: list[str] = field(default_factory=list)
    warnings: list[DiagnosticWarning] = field(default_factory=list)  # those that only the model can detect
    # Continues the chains up to the draws of a longer configuration, and repeats no learning or calibration.
    extend_chains: Callable[[SamplerConfig], GlobalFit] | None = None

    def collect_chains(self) -> xr.Dataset:
        """Return the global variables, and the fractions of the monitored pixels."""
        summary = self.pilot.summary
        dims = "chain", "draw", "monitored_pixel", "endmember"
        attributes = {INDEPENDENT_ATTRIBUTE: 1} if summary.is_independent else {}
        return self.posterior.assign({MONITORED_VARIABLE: (dims, summary.monitored_draws, attributes)})


@dataclass(frozen=True, kw_only=True)
class FitDiagnostics:
    """All that the verdict needs of the global stage."""

    convergence: pd.DataFrame  # R-hat and effective sample sizes, by variable
    checks: CheckResults
    model_warnings: list[DiagnosticWarning]
    notes: list[str] = field(default_factory=list)
