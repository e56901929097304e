"""Measurement of CPU time, wall time and peak memory. The memory figures require Linux."""

import ctypes
import gc
import re
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

from bayesunmix.inference import nuts

MIN_SINGLE_RUN_SECONDS = 0.2  # a faster call is measured three times
PRINT_STATUS_AT_EXIT = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))\n"


@dataclass(frozen=True)
class ResourceCost:
    """The time and memory of one call."""

    cpu_seconds: float  # of all threads, and of the child processes that have exited
    wall_seconds: float
    peak_megabytes: float


def measure_cpu_time[T](function: Callable[..., T], *arguments: Any, **keywords: Any) -> tuple[T, float]:
    """Call `function`, and return its result and its CPU time in seconds."""
    start_seconds = time.process_time()
    result = function(*arguments, **keywords)
    return result, time.process_time() - start_seconds


def measure_nuts_cpu_time[T](function: Callable[..., T], *arguments: Any, **keywords: Any) -> tuple[T, float]:
    """Call `function`, and return its result and its CPU seconds without nutpie's compilation."""
    compile_nuts = nuts.compile_nuts
    compilation_seconds = []

    def compile_and_measure(model: Any) -> Any:
        compiled_model, seconds = measure_cpu_time(compile_nuts, model)
        compilation_seconds.append(seconds)
        return compiled_model

    with patch.object(nuts, "compile_nuts", compile_and_measure):
        result, total_seconds = measure_cpu_time(function, *arguments, **keywords)
    return result, total_seconds - sum(compilation_seconds)


def _parse_megabytes(process_status: str, field_name: str) -> float:
    """Return the last value of `field_name`, in MB, in the text of a ``/proc/<pid>/status`` file."""
    return int(re.findall(rf"{field_name}:\s*(\d+)", process_status)[-1]) / 1024


def _read_total_cpu_seconds() -> float:
    child_usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + child_usage.ru_utime + child_usage.ru_stime


def measure_cost[T](function: Callable[..., T], *arguments: Any, **keywords: Any) -> tuple[T, ResourceCost]:
    """Call `function`, and return its result and cost. Memory is the peak increase of the resident set."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # reuse of freed heap memory would not increase the resident set
    Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM, the peak resident set size
    status_path = Path("/proc/self/status")
    initial_megabytes = _parse_megabytes(status_path.read_text(), "VmRSS")
    start_cpu_seconds = _read_total_cpu_seconds()
    start_wall_seconds = time.perf_counter()
    result = function(*arguments, **keywords)
    return result, ResourceCost(
        cpu_seconds=_read_total_cpu_seconds() - start_cpu_seconds,
        wall_seconds=time.perf_counter() - start_wall_seconds,
        peak_megabytes=max(_parse_megabytes(status_path.read_text(), "VmHWM") - initial_megabytes, 0),
    )


def measure_min_cost[T](
    function: Callable[..., T], *arguments: Any, **keywords: Any
) -> tuple[T, ResourceCost]:
    """Call `measure_cost`. Under `MIN_SINGLE_RUN_SECONDS`, return the cheapest of three calls by CPU time."""
    result, cost = measure_cost(function, *arguments, **keywords)
    costs = [cost]
    if cost.wall_seconds < MIN_SINGLE_RUN_SECONDS:
        costs += [measure_cost(function, *arguments, **keywords)[1] for _ in range(2)]
    return result, min(costs, key=lambda candidate: candidate.cpu_seconds)


def measure_python_process(program: str, *arguments: str, cwd: Path) -> tuple[str, ResourceCost]:
    """Run `program` in a new interpreter, and return its standard output and the cost of that process."""
    command = [sys.executable, "-c", PRINT_STATUS_AT_EXIT + program, *arguments]
    output, cost = measure_cost(subprocess.check_output, command, cwd=cwd, text=True)
    return output, replace(cost, peak_megabytes=_parse_megabytes(output, "VmHWM"))
