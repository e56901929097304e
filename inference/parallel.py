"""Run a kernel on several threads.

Kernels release the GIL, so a `ThreadPoolExecutor` runs them in parallel. Unlike Numba's threading layers,
it is safe after a fork, and its idle threads do not spin.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise

MIN_BLOCKS_PER_THREAD = 100  # with fewer, waking a thread costs more time than it saves


def count_available_cores() -> int:
    """Return the number of cores that this process may use."""
    return os.process_cpu_count() or 1


@cache
def _get_executor(process_id: int, worker_count: int) -> ThreadPoolExecutor:
    """Return a cached executor. `process_id` is in the key, because a forked child inherits no thread."""
    return ThreadPoolExecutor(worker_count, thread_name_prefix="bayesunmix")


def run_parallel(
    thread_count: int, block_count: int, kernel: Callable[..., None], *arguments: object
) -> None:
    """Call `kernel(start, stop, *arguments)` on ranges that partition `range(block_count)`."""
    range_count = max(1, min(thread_count, block_count // MIN_BLOCKS_PER_THREAD))
    boundaries = (block_count * index // range_count for index in range(range_count + 1))
    first_range, *other_ranges = pairwise(boundaries)
    futures = [
        _get_executor(os.getpid(), thread_count - 1).submit(kernel, start, stop, *arguments)
        for start, stop in other_ranges
    ]
    kernel(*first_range, *arguments)
    for future in futures:
        future.result()
