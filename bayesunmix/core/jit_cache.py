"""Disk caching of Numba functions that also works where no cache directory is writable.

This module uses Numba's private cache classes. `tests/core/test_jit_cache.py` fails if they change.
"""

import logging
from collections.abc import Callable
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache, IndexDataCacheFile

logger = logging.getLogger(__name__)


class _VersionedCache(FunctionCache):
    """Numba's function cache, with separate files for each version of the function's dependencies."""

    def __init__(self, function: Callable[..., Any], dependency_digest: str) -> None:
        super().__init__(function)
        # The digest is part of the file name rather than of the source stamp. Numba unpickles an index
        # before it compares stamps, which fails if a stale index refers to a class that was renamed.
        self._cache_file = IndexDataCacheFile(
            cache_path=self.cache_path,
            filename_base=self._impl.filename_base + dependency_digest,
            source_stamp=self._impl.locator.get_source_stamp(),
        )


def compile_cached(function: Callable[..., Any], *, dependency_digest: str = "", **options: Any) -> Any:
    """Return `function` as a Numba dispatcher that caches its machine code on disk if possible.

    Numba uses the first writable directory among `NUMBA_CACHE_DIR`, the module's `__pycache__` and the
    user's cache directory. If none is writable, every process compiles the function again.

    `dependency_digest` identifies the source code of the compiled functions that `function` calls in other
    files, which Numba does not track. `options` are passed to `numba.njit`.
    """
    dispatcher = njit(**options)(function)
    try:
        dispatcher._cache = _VersionedCache(function, dependency_digest)
    except RuntimeError as error:
        logger.debug("%s is compiled without a disk cache: %s", function.__qualname__, error)
    return dispatcher


def cached_njit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that applies `compile_cached`, to replace `numba.njit(cache=True, **options)`."""
    return lambda function: compile_cached(function, **options)
