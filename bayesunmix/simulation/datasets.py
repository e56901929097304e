"""Loaders of the public data sets that the benchmarks and some tests use.

The files are not distributed with the package. The environment variable ``BAYESUNMIX_DATA`` names
their directory, and ``docs/benchmarks.md`` gives each set's source and layout.
"""

import os
from pathlib import Path

import numpy as np

from bayesunmix.core.types import AnyArray, Matrix

type ClassSpectra = dict[str, Matrix]  # the spectra (member, band) of each class, by class name

DATA_DIRECTORY_VARIABLE = "BAYESUNMIX_DATA"
DATA_DIRECTORY = Path(os.environ.get(DATA_DIRECTORY_VARIABLE, "data")).absolute()


def load_arrays(name: str) -> dict[str, AnyArray]:
    """Return all arrays of the file ``<name>.npz`` under `DATA_DIRECTORY`, by key."""
    with np.load(DATA_DIRECTORY / f"{name}.npz") as arrays:
        return dict(arrays)


def load_real_classes(name: str, band_count: int | None = None) -> ClassSpectra:
    """Return the classes of the library `name`, except the class "burned".

    If `band_count` is given, only that many evenly spaced interior bands are kept.
    """
    arrays = load_arrays(f"libraries/{name}")
    spectra = arrays["spectra"].astype(float)
    labels = arrays["classes"]
    if band_count:
        band_indices = np.linspace(0, spectra.shape[1] - 1, band_count + 2)[1:-1].astype(int)
        spectra = spectra[:, band_indices]
    return {str(label): spectra[labels == label] for label in np.unique(labels) if label != "burned"}


def load_reference_scene(name: str) -> tuple[AnyArray, AnyArray]:
    """Return the cube (y, x, band) of the scene `name`, and its reference endmembers (endmember, band)."""
    arrays = load_arrays(f"scenes/{name}")
    return arrays["cube"], arrays["endmembers"]
