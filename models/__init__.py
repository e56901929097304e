"""PyMC model declarations, with their priors and distributions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bayesunmix.models.builders import fractional_components, latent_field, volume_nmf
    from bayesunmix.models.distributions.virtual_pdf import VirtualPDF
    from bayesunmix.models.pushforward import DomainTransform, PushforwardNormal, ilr_transform

__all__ = [
    "DomainTransform",
    "PushforwardNormal",
    "VirtualPDF",
    "fractional_components",
    "ilr_transform",
    "latent_field",
    "volume_nmf",
]

_MODULE_BY_NAME = {
    "DomainTransform": "pushforward",
    "PushforwardNormal": "pushforward",
    "VirtualPDF": "distributions.virtual_pdf",
    "fractional_components": "builders",
    "ilr_transform": "pushforward",
    "latent_field": "builders",
    "volume_nmf": "builders",
}


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that importing `models.options` loads neither NumPy nor PyMC."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
