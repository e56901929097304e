"""Posterior computation: the pipeline of `unmix`, each model's samplers, and their kernels."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bayesunmix.inference.fca.pixel_stage.griddy_step import GriddyGibbs
    from bayesunmix.inference.step_selection import steps_for

__all__ = ["GriddyGibbs", "steps_for"]

# These modules import PyMC, which interpolation and `--help` do not need, so they are imported on demand.
_MODULE_BY_NAME = {"GriddyGibbs": "fca.pixel_stage.griddy_step", "steps_for": "step_selection"}


def __getattr__(name: str) -> object:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return resolve_name(f"{__name__}.{_MODULE_BY_NAME[name]}:{name}")
