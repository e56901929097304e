"""Options of `unmix` that many tests share, and the marker for tests that need the public data sets."""

import pytest

from bayesunmix.simulation.datasets import DATA_DIRECTORY, DATA_DIRECTORY_VARIABLE

SEEDED_OPTIONS = {"random_seed": 1, "progressbar": False}
SHORT_RUN_OPTIONS = SEEDED_OPTIONS | {"draws": 20, "tune": 10}

requires_data = pytest.mark.skipif(
    not DATA_DIRECTORY.is_dir(), reason=f"{DATA_DIRECTORY} does not exist; set {DATA_DIRECTORY_VARIABLE}"
)
