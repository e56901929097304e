"""Decorators that compile kernels, cache their machine code and log the compilation.

Numba's cache tracks only the file that defines a function, whereas kernels call functions in other files.
A kernel's cache entry is therefore keyed by the source code of this package and of the kernel's own
directory. A kernel module must not import compiled functions or constants from anywhere else.
"""

import hashlib
import inspect
import logging
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit
from numba.core import event

from bayesunmix.core.jit_cache import compile_cached

DIGEST_BYTES = 8

logger = logging.getLogger("bayesunmix.inference.kernels")


class CompileListener(event.Listener):
    """Logs the first compilation in each kernel module. Numba emits no event for a cache hit."""

    def __init__(self) -> None:
        self.kernel_modules: set[str] = set()
        self._logged_modules: set[str] = set()
        self._nesting_depth = 0

    def on_start(self, compile_event: event.Event) -> None:
        module = compile_event.data["dispatcher"].py_func.__module__
        if self._nesting_depth == 0 and module in self.kernel_modules - self._logged_modules:
            self._logged_modules.add(module)
            logger.info("Compiling the kernels for %s (first run only)", module.rpartition(".")[2])
        self._nesting_depth += 1

    def on_end(self, compile_event: event.Event) -> None:
        self._nesting_depth -= 1


_listener = CompileListener()
event.register("numba:compile", _listener)


@cache
def _compute_source_digest(directory: Path) -> str:
    """Return a hash of the Python files in `directory` and in this package."""
    digest = hashlib.blake2b(digest_size=DIGEST_BYTES)
    for package in Path(__file__).parent, directory:
        for path in sorted(package.glob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def create_kernel_decorator(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that compiles a kernel with the `numba.njit` `options` and caches it on disk."""

    def compile_kernel(function: Callable[..., Any]) -> Any:
        _listener.kernel_modules.add(function.__module__)
        digest = _compute_source_digest(Path(inspect.getfile(function)).parent)
        return compile_cached(function, dependency_digest=f"-{digest}", **options)

    return compile_kernel


# Releases the GIL. Division by zero gives infinity or NaN, as in NumPy.
jit_kernel = create_kernel_decorator(nogil=True, error_model="numpy")
# Holds the GIL. Division by zero raises ZeroDivisionError.
jit_serial_kernel = create_kernel_decorator()
# For functions that only kernels call. They must not allocate, because reference counting is disabled.
device_function = njit(error_model="numpy", _nrt=False)
inline_function = njit(error_model="numpy", _nrt=False, forceinline=True)
