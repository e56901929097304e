import pytensor
import pytest
from hypothesis import settings

import bayesunmix as bu
from bayesunmix.simulation.scenes import mix_held_out_spectra
from bayesunmix.simulation.spectra import simulate_smooth_classes
from tests.support.options import SEEDED_OPTIONS

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture
def interpreted():
    """Run PyTensor without compilation, which would take longer than evaluating these small graphs."""
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


@pytest.fixture(scope="session")
def mixtures():
    return mix_held_out_spectra(simulate_smooth_classes(), seed=1, pixel_count=1200)


@pytest.fixture(scope="session")
def result(mixtures):
    return bu.unmix(mixtures.spectra.reshape(30, 40, -1), mixtures.library, **SEEDED_OPTIONS)
