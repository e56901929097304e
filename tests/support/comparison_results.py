"""One simulated scene and cached fits of it, for the tests of model comparison."""

from functools import cache

import numpy as np

from bayesunmix.simulation.model_comparison import MODEL_OPTIONS, simulate_scene
from tests.support.model_comparison import fit_model

CUBE, ENDMEMBERS = simulate_scene("white", 0, side=16, band_count=12)
CUBE[3, 4] = np.nan  # a gap, which only the Gaussian process fills
SHORT_NMF_OPTIONS = {"model": "nmf", "draws": 20, "tune": 5}
OPTIONS_BY_NAME = MODEL_OPTIONS | {"dirac": MODEL_OPTIONS["white"] | {"kernel": "dirac"}}


@cache
def get_cached_result(name):
    """Return the fit of `CUBE` with the options `name`. It is shared between tests, so do not modify it."""
    return fit_model(CUBE, ENDMEMBERS, draws=100, adapt=False, **OPTIONS_BY_NAME[name])


def get_cached_results(*names):
    return {name: get_cached_result(name) for name in names}
