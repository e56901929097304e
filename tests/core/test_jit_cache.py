"""The disk cache of compiled functions. These tests fail if Numba changes its private cache classes."""

import pytest

from tests.support.python_process import build_home_environment, prevent_directory_creation, run_python

MODULE_SOURCE = """
from bayesunmix.core.jit_cache import cached_njit

@cached_njit(nogil=True)
def get_value():
    return 7
"""
PRINT_VALUE_AND_HIT_COUNT = (
    "from compiled import get_value; print(get_value(), len(get_value.stats.cache_hits))"
)


@pytest.fixture
def run_module(tmp_path):
    (tmp_path / "compiled.py").write_text(MODULE_SOURCE)
    environment = build_home_environment(tmp_path / "home")
    return lambda: run_python(
        "-c", PRINT_VALUE_AND_HIT_COUNT, working_directory=tmp_path, environment=environment
    )


def test_second_process_loads_cached_machine_code(run_module):
    assert run_module() == ["7 0"]
    assert run_module() == ["7 1"]


def test_function_compiles_without_writable_cache_directory(run_module, tmp_path):
    prevent_directory_creation(tmp_path / "__pycache__")
    prevent_directory_creation(tmp_path / "home")
    assert run_module() == ["7 0"]
    assert run_module() == ["7 0"]
