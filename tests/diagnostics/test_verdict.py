"""The verdict, for unconverged chains, for a model's own warnings, and for well-specified runs."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

import bayesunmix as bu
from bayesunmix.diagnostics import convergence, judge
from bayesunmix.inference.fca.spec import FCA_SPEC
from bayesunmix.result.fit import DiagnosticWarning
from bayesunmix.simulation.scenes import mix_held_out_spectra
from bayesunmix.simulation.spectra import compute_class_means, simulate_smooth_classes
from tests.support.options import SEEDED_OPTIONS, SHORT_RUN_OPTIONS
from tests.support.verdicts import assert_has_warning, simulate_linear_mixtures


@pytest.mark.parametrize(
    ("chain_offset", "chain_count", "expected"),
    [(0, 2, "ok"), (0.65, 2, "caution"), (3, 2, "unreliable"), (0, 1, "caution")],
)
def test_verdict_depends_on_chain_agreement(chain_offset, chain_count, expected):
    draws = np.random.default_rng(0).standard_normal((chain_count, 1000, 2))
    draws += chain_offset * np.arange(chain_count)[:, None, None]
    draws[..., 1] = 0.5
    table = convergence(xr.Dataset({"endmembers": (("chain", "draw", "endmember"), draws)}))
    verdict, lines = judge(table, chain_count)
    assert verdict == expected
    assert ("endmember spectra" in lines[0]) == (chain_offset > 0)
    assert lines[-1].startswith("Next: ") == (expected != "ok")


def test_explicit_short_chains_warn_and_are_not_extended(mixtures):
    result = bu.unmix(mixtures.spectra, mixtures.library, draws=8, tune=0, **SEEDED_OPTIONS)
    assert_has_warning(result, "have not converged")
    assert result["posterior"].sizes["draw"] == 8


def test_model_warning_sets_the_verdict(monkeypatch, mixtures):
    warning = DiagnosticWarning("Injected reason.", "Injected advice.", "unreliable")

    def fit_with_warning(*args):
        return replace(FCA_SPEC.fit(*args), warnings=[warning])

    monkeypatch.setattr("bayesunmix.inference.fca.spec.FCA_SPEC", replace(FCA_SPEC, fit=fit_with_warning))
    result = bu.unmix(mixtures.spectra[:20], mixtures.library, keep_draws=0, **SHORT_RUN_OPTIONS)
    assert result.attrs["verdict"] == "unreliable"
    assert {"Injected reason.", "Next: Injected advice."} < set(result.attrs["verdict_reasons"].splitlines())


def simulate_well_specified_arguments(model, seed):
    """Return keywords of `unmix`. For FCA, seeds cycle through a library, class means and no spectra."""
    if model == "nmf":
        fractions = np.random.default_rng(seed).dirichlet(np.ones(3), 300)
        return {"cube": simulate_linear_mixtures(fractions), "n_endmembers": 3}
    case_index = seed % 3
    scene = mix_held_out_spectra(simulate_smooth_classes(3 + case_index), seed, 1000)
    cases = [
        {"endmembers": scene.library},
        {"endmembers": compute_class_means(scene.library)},
        {"n_endmembers": len(scene.library)},
    ]
    return {"cube": scene.spectra} | cases[case_index]


@pytest.mark.slow
@pytest.mark.parametrize("model", ["fca", "nmf"])
def test_well_specified_runs_are_ok(model):
    verdicts = []
    for seed in range(20):
        arguments = simulate_well_specified_arguments(model, seed)
        result = bu.unmix(**arguments, model=model, random_seed=seed, progressbar=False)
        verdicts.append(result.attrs["verdict"])
    assert verdicts.count("ok") >= 18
