"""The verdict on a result, with its reasons and advice."""

from collections.abc import Sequence

import pandas as pd

from bayesunmix.diagnostics.convergence import CONVERGENCE_LIMITS, check_convergence
from bayesunmix.result.fit import DiagnosticWarning

VERDICTS = ("ok", "caution", "unreliable")  # in order of increasing severity
ADVICE_PREFIX = "Next: "


def _describe_passed_checks(has_chains: bool) -> list[str]:
    reasons = []
    if has_chains:
        limits = CONVERGENCE_LIMITS["ok"]
        reasons.append(
            f"The chains have converged: R-hat is at most {limits.max_r_hat}, "
            f"and effective sample sizes are at least {limits.min_ess}."
        )
    reasons.append("The residuals are consistent with the model, and the materials are separable.")
    return reasons


def judge(
    table: pd.DataFrame, chains: int, doubts: Sequence[DiagnosticWarning] = ()
) -> tuple[str, list[str]]:
    """Compute the verdict from convergence diagnostics and other warnings.

    Parameters
    ----------
    table : pandas.DataFrame
        Output of `convergence`.
    chains : int
        Number of chains. A single chain gives at best "caution".
    doubts : sequence of DiagnosticWarning, optional
        Warnings from other sources, such as the model checks.

    Returns
    -------
    verdict : {"ok", "caution", "unreliable"}
        The verdict of the most severe warning, or "ok" if there is none.
    lines : list of str
        The reasons, most severe first, followed by the advice. Advice starts with "Next: ".
    """
    has_chains = len(table) > 0
    warnings = [*doubts, *check_convergence(table)]
    if has_chains and chains < 2:
        warnings.append(
            DiagnosticWarning("Convergence cannot be assessed from one chain.", "Run at least two chains.")
        )
    if not warnings:
        return "ok", _describe_passed_checks(has_chains)
    warnings.sort(key=lambda warning: VERDICTS.index(warning.verdict), reverse=True)
    reasons = [warning.reason for warning in warnings]
    unique_advice = dict.fromkeys(ADVICE_PREFIX + warning.advice for warning in warnings if warning.advice)
    return warnings[0].verdict, [*reasons, *unique_advice]
