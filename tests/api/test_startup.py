"""Importing the package, and calling it from scripts and child processes."""

import pytest

import bayesunmix as bu
from tests.support.python_process import run_python

SCRIPT_HEADER = """
import multiprocessing, sys
import numpy as np
import bayesunmix as bu
from bayesunmix.simulation.spectra import simulate_uniform_mixtures

def estimate_abundances(model):
    spectra, endmembers, _ = simulate_uniform_mixtures(6500, 12, 3)  # enough pixels for two threads
    settings = {"draws": 4, "tune": 2, "cores": 2, "random_seed": 1, "progressbar": False}
    result = bu.unmix(spectra.reshape(65, 100, 12), endmembers, model=model, adapt=False, **settings)
    return result["maps"]["abundance_mean"].values

start_method, *models = sys.argv[1:]
multiprocessing.set_start_method(start_method, force=True)
"""
COMPARE_WITH_CHILD = """
if __name__ == "__main__":
    expected = [estimate_abundances(model) for model in models]
    with multiprocessing.Pool(1) as pool:
        print(np.array_equal(expected, pool.map_async(estimate_abundances, models).get(300)))
"""


def run_script(directory, body, *arguments):
    script = directory / "script.py"
    script.write_text(SCRIPT_HEADER + body)
    return run_python(script, *arguments)


def test_import_does_not_load_numpy():
    assert run_python("-c", "import sys, bayesunmix; print('numpy' in sys.modules)") == ["False"]


def test_public_names_resolve_to_callables():
    assert all(callable(getattr(bu, name)) and name in dir(bu) for name in bu.__all__)


def test_child_forked_after_sampling_reproduces_parent_result(tmp_path):
    assert run_script(tmp_path, COMPARE_WITH_CHILD, "fork", "fca") == ["True"]


@pytest.mark.slow
@pytest.mark.parametrize("start_method", ["fork", "spawn", "forkserver"])
def test_child_process_reproduces_parent_result_for_every_model(tmp_path, start_method):
    assert run_script(tmp_path, COMPARE_WITH_CHILD, start_method, "fca", "nmf", "gp") == ["True"]


@pytest.mark.slow
def test_script_runs_without_main_guard(tmp_path):
    body = "print([float(estimate_abundances(model).sum().round()) for model in models])"
    assert run_script(tmp_path, body, "spawn", "fca", "nmf", "gp") == ["[6500.0, 6500.0, 6500.0]"]
