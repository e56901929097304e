"""The marginal posterior of the scales, against Gibbs sampling."""

import numpy as np
import pytest

import bayesunmix as bu
from bayesunmix.inference.fca.parameters import SCALE_VARIABLES
from bayesunmix.inference.fca.scales import marginal_posterior
from bayesunmix.simulation.scenes import mix_held_out_spectra
from bayesunmix.simulation.spectra import simulate_smooth_classes
from tests.support.fca_cases import read_settings
from tests.support.options import SEEDED_OPTIONS


def test_marginal_scales_match_gibbs_sampling(monkeypatch):
    scene = mix_held_out_spectra(simulate_smooth_classes(band_count=12), 0, 160)
    options = SEEDED_OPTIONS | {"adapt": False, "draws": 600}
    marginal_result = bu.unmix(scene.spectra, scene.library, **options)
    monkeypatch.setattr(marginal_posterior, "MIN_PIXEL_COUNT", np.inf)
    gibbs_result = bu.unmix(scene.spectra, scene.library, **options)
    assert read_settings(marginal_result)["marginal_scales"] is True
    assert read_settings(gibbs_result)["marginal_scales"] is False
    for name in SCALE_VARIABLES:
        actual = np.log(marginal_result["posterior"][name].values)
        expected = np.log(gibbs_result["posterior"][name].values)
        # The mode has the Monte Carlo error of 12 draws per pixel, about 0.15 SD, and so do the chains.
        assert actual.mean() == pytest.approx(expected.mean(), abs=0.6 * expected.std())
        assert actual.std() == pytest.approx(expected.std(), rel=0.3)
