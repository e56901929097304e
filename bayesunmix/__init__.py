"""Spectral unmixing with error bars that hold."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bayesunmix.api.comparison import compare
    from bayesunmix.api.image_library import library_from_image
    from bayesunmix.api.interpolation import interpolate
    from bayesunmix.api.segmentation import superpixels
    from bayesunmix.api.totals import totals
    from bayesunmix.api.unmixing import unmix
    from bayesunmix.core.domains import Domain, register_domain
    from bayesunmix.core.errors import InputError
    from bayesunmix.geo.georeference import place
    from bayesunmix.inference.config import ResourceLimits
    from bayesunmix.io.cubes import read_cube
    from bayesunmix.io.libraries import read_library
    from bayesunmix.io.results import read_result, write_result
    from bayesunmix.io.tabular.fractions import read_fractions

__all__ = [
    "Domain",
    "InputError",
    "ResourceLimits",
    "compare",
    "interpolate",
    "library_from_image",
    "place",
    "read_cube",
    "read_fractions",
    "read_library",
    "read_result",
    "register_domain",
    "superpixels",
    "totals",
    "unmix",
    "write_result",
]

# PyMC and xarray take seconds to import, so each name is imported on first use.
_MODULE_BY_NAME = {
    "Domain": "core.domains",
    "InputError": "core.errors",
    "ResourceLimits": "inference.config",
    "compare": "api.comparison",
    "interpolate": "api.interpolation",
    "library_from_image": "api.image_library",
    "place": "geo.georeference",
    "read_cube": "io.cubes",
    "read_fractions": "io.tabular.fractions",
    "read_library": "io.libraries",
    "read_result": "io.results",
    "register_domain": "core.domains",
    "superpixels": "api.segmentation",
    "totals": "api.totals",
    "unmix": "api.unmixing",
    "write_result": "io.results",
}
_SUBPACKAGES = "diagnostics", "inference", "models", "report"


def __getattr__(name: str) -> Any:
    if name in _MODULE_BY_NAME:
        return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES]
