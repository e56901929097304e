"""The extension of unconverged chains."""

import json
from dataclasses import replace

import pytest
import xarray as xr

import bayesunmix as bu
from bayesunmix.inference.registry import load_model_specs
from tests.support.options import SEEDED_OPTIONS
from tests.support.verdicts import assert_has_warning


@pytest.fixture(
    params=[
        pytest.param({"model": "nmf"}, id="nmf"),
        pytest.param({"model": "gp"}, id="gp"),
        pytest.param({"model": "fca", "variant": "paper"}, id="paper", marks=pytest.mark.slow),
    ]
)
def arguments(request, mixtures):
    cube = mixtures.spectra[:50].reshape(5, 10, -1)
    return {"cube": cube, "endmembers": mixtures.library, "keep_draws": 8} | request.param | SEEDED_OPTIONS


@pytest.fixture
def calls(monkeypatch):
    """Shorten the default chains to 4 draws, and record each fit and extension with its draw count."""
    calls = []

    def record_extensions(fit):
        def extend_chains(config):
            calls.append(("extend", config.draws))
            return record_extensions(fit.extend_chains(config))

        return fit if fit.extend_chains is None else replace(fit, extend_chains=extend_chains)

    def instrument_spec(spec):
        def fit_model(rng, unmixing_input, config, *args):
            calls.append(("fit", config.draws))
            return record_extensions(spec.fit(rng, unmixing_input, config, *args))

        return replace(
            spec, fit=fit_model, get_default_chain_length=lambda *_: (4, 2), extension_factors=(2, 4)
        )

    monkeypatch.setattr(
        "bayesunmix.inference.registry.load_model_specs",
        lambda model=None: [instrument_spec(spec) for spec in load_model_specs(model)],
    )
    return calls


def test_extended_chains_equal_one_run_of_the_recorded_length(calls, arguments):
    result = bu.unmix(**arguments)
    assert calls == [("fit", 4), ("extend", 8), ("extend", 16)]
    assert_has_warning(result, "have not converged")
    assert "16 draws" in result.attrs["notes"]
    settings = json.loads(result.attrs["settings"])
    single_run = bu.unmix(**arguments, draws=settings["draws"], tune=settings["tune"])
    for group in "maps", "posterior", "sample_stats":
        xr.testing.assert_equal(single_run[group], result[group])


def test_extension_respects_resource_limit(calls, arguments):
    # 50 pixels, 3 classes and 2 chains of 12 iterations allow 8 draws after the warm-up, but not 16.
    bu.unmix(**arguments, limits=bu.ResourceLimits(max_extension_values=50 * 3 * 2 * 12))
    assert calls == [("fit", 4), ("extend", 8)]


def test_extension_stops_at_convergence(calls, arguments, monkeypatch):
    monkeypatch.setattr("bayesunmix.inference.global_stage.check_convergence", lambda table: len(calls) < 2)
    bu.unmix(**arguments)
    assert calls == [("fit", 4), ("extend", 8)]
