"""The record that the readers of tables and array files return."""

from typing import Any, NamedTuple

from bayesunmix.core.types import Matrix


class LabelledSpectra(NamedTuple):
    """Spectra with the labels and band coordinates that their file provides."""

    spectra: Matrix  # (spectrum, band)
    labels: list[str]  # the class or sample name of each spectrum; empty if the file has none
    band_coords: dict[str, Any]  # xarray coordinates along `band`
