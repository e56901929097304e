"""The cache key and the log message of kernels. These tests fail if Numba's cache or events change."""

import ast
from pathlib import Path

import pytest

from bayesunmix import inference
from tests.support.python_process import build_home_environment, prevent_directory_creation, run_python

CALLER_SOURCE = """
from bayesunmix.inference.simd.compilation import jit_kernel
from kernels.callee import get_value

@jit_kernel
def forward_value():
    return get_value()
"""
CALLEE_TEMPLATE = """
from numba import njit

@njit
def get_value():
    return {value}
"""
PRINT_LOG_AND_VALUE = """
import logging, sys
logging.basicConfig(stream=sys.stdout, format="%(message)s", level="INFO")
from kernels.caller import forward_value
print(forward_value())
"""
COMPILE_MESSAGE = "Compiling the kernels for caller (first run only)"


@pytest.fixture
def run_read_only_package(tmp_path):
    """Return a function that runs a kernel whose callee, in another file, returns the given value."""
    package = tmp_path / "kernels"
    package.mkdir()
    prevent_directory_creation(package / "__pycache__")
    (package / "caller.py").write_text(CALLER_SOURCE)

    def run_kernel(value):
        (package / "callee.py").write_text(CALLEE_TEMPLATE.format(value=value))
        environment = build_home_environment(tmp_path / "home")
        return run_python("-c", PRINT_LOG_AND_VALUE, working_directory=tmp_path, environment=environment)

    return run_kernel


def test_read_only_package_uses_user_cache_until_callee_changes(run_read_only_package):
    assert run_read_only_package(1) == [COMPILE_MESSAGE, "1"]
    assert run_read_only_package(1) == ["1"]
    assert run_read_only_package(2) == [COMPILE_MESSAGE, "2"]


def test_kernel_compiles_with_read_only_package_and_home(run_read_only_package, tmp_path):
    prevent_directory_creation(tmp_path / "home")
    assert run_read_only_package(1) == [COMPILE_MESSAGE, "1"]


def test_kernels_import_only_modules_covered_by_their_cache_key():
    root = Path(inference.__file__).parent
    paths = list(root.glob("**/kernels/**/*.py"))
    assert paths
    for path in paths:
        package = ".".join([inference.__name__, *path.relative_to(root).parent.parts])
        modules = [
            node.module
            for node in ast.parse(path.read_text("utf-8")).body
            if isinstance(node, ast.ImportFrom)
        ]
        packages = {
            module.rpartition(".")[0]
            for module in modules
            if module.startswith("bayesunmix") and module != "bayesunmix.core.types"
        }
        assert packages <= {package, "bayesunmix.inference.simd"}, path
