"""Plots of a result, and its HTML report. Calling the package is equivalent to calling `write_report`."""

import sys
from types import ModuleType

from bayesunmix.report.comparison import plot_comparison, plot_ranking
from bayesunmix.report.page import write_report
from bayesunmix.report.pixel import plot_pixel
from bayesunmix.report.plots import (
    plot_fractions,
    plot_misfit,
    plot_overview,
    plot_predictive,
    plot_residuals,
    plot_separation,
    plot_spectra,
    plot_variances,
)
from bayesunmix.report.ternary import plot_ternary
from bayesunmix.report.traces import plot_convergence

__all__ = [
    "plot_comparison",
    "plot_convergence",
    "plot_fractions",
    "plot_misfit",
    "plot_overview",
    "plot_pixel",
    "plot_predictive",
    "plot_ranking",
    "plot_residuals",
    "plot_separation",
    "plot_spectra",
    "plot_ternary",
    "plot_variances",
    "write_report",
]


class _CallableModule(ModuleType):
    """Lets `bayesunmix.report` name both this package and the function `write_report`."""

    __call__ = staticmethod(write_report)


sys.modules[__name__].__class__ = _CallableModule
