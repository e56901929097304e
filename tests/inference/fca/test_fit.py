"""FCA's global stage through `unmix`: chain extension, subclasses and the verdict."""

from unittest.mock import patch

import numpy as np
import pytest

import bayesunmix as bu
from bayesunmix.inference.fca import fit
from bayesunmix.simulation.scenes import mix_held_out_spectra
from bayesunmix.simulation.spectra import simulate_smooth_classes, simulate_smooth_spectra
from tests.support.fca_cases import MEDIUM_RUN_OPTIONS, score_result
from tests.support.options import SEEDED_OPTIONS


@pytest.mark.parametrize("pixel_count", [40, 200])  # Gibbs chains, and the marginal posterior of the scales
def test_extension_continues_chains_without_repeating_preparation(mixtures, pixel_count, monkeypatch):
    build_fit = fit._FCAGlobalStage.build_fit
    fits = []

    def record_fit(stage, config):
        fits.append(build_fit(stage, config))
        return fits[-1]

    monkeypatch.setattr(fit._FCAGlobalStage, "build_fit", record_fit)
    # Only the first fit is reported as unconverged.
    monkeypatch.setattr("bayesunmix.inference.global_stage.check_convergence", lambda table: len(fits) < 2)
    monkeypatch.setattr("bayesunmix.inference.spec.get_default_draw_count", lambda pixel_count: 20)
    with patch.object(fit, "prepare_given_library", wraps=fit.prepare_given_library) as prepare_library:
        bu.unmix(mixtures.spectra[:pixel_count], mixtures.library, keep_draws=8, **SEEDED_OPTIONS)
    first_fit, extended_fit = fits
    assert prepare_library.call_count == 1
    assert extended_fit.posterior.sizes["draw"] == 40
    assert extended_fit.posterior.isel(draw=slice(20)).equals(first_fit.posterior)


def test_subclasses_improve_crps_of_heterogeneous_class():
    rng = np.random.default_rng(0)
    classes = simulate_smooth_classes(2, 12, variation=0.03)
    roof_spectra = 0.3 * np.exp(0.6 * simulate_smooth_spectra(rng, 8, 12))
    classes["built"] = roof_spectra.repeat(25, 0) * np.exp(0.03 * simulate_smooth_spectra(rng, 200, 12))
    scene = mix_held_out_spectra(classes, 0, 500)
    baseline_result = bu.unmix(scene.spectra, scene.library, subclasses=1, draws=50, **SEEDED_OPTIONS)
    subclass_result = bu.unmix(scene.spectra, scene.library, draws=50, **SEEDED_OPTIONS)
    applied_result = bu.unmix(scene.spectra, apply=subclass_result, **SEEDED_OPTIONS)
    baseline_crps = score_result(baseline_result, scene.fractions)["crps"]
    for result in subclass_result, applied_result:
        scores = score_result(result, scene.fractions)
        assert scores["crps"] < 0.9 * baseline_crps
        assert 0.85 < scores["coverage"] < 0.95


def test_uninformative_intervals_change_verdict(mixtures):
    result = bu.unmix(mixtures.spectra[:100], mixtures.library, power=0.01, **MEDIUM_RUN_OPTIONS)
    assert result.attrs["verdict"] != "ok"
    assert "say almost nothing" in result.attrs["verdict_reasons"]
