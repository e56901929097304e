"""Run benchmarks, and print their results as Markdown tables."""

import argparse
import inspect
import os
import pkgutil
import sys
import warnings
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import benchmarks
from bayesunmix.simulation.datasets import DATA_DIRECTORY, DATA_DIRECTORY_VARIABLE
from benchmarks.common import Rows

type Benchmarks = dict[str, Callable[..., Rows]]

AVX2_ENVIRONMENT = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi2",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}


def _collect_topics() -> dict[str, Benchmarks]:
    """Return the `BENCHMARKS` of each module that defines them, by module name."""
    topics = {}
    for _, module_name, _ in pkgutil.iter_modules(benchmarks.__path__):
        if module_name == "__main__":
            continue
        module = import_module(f"benchmarks.{module_name}")
        if hasattr(module, "BENCHMARKS"):
            topics[module_name] = module.BENCHMARKS
    return topics


def _build_parser(topics: dict[str, Benchmarks]) -> argparse.ArgumentParser:
    topic_lines = [f"  {topic}: {' '.join(functions)}" for topic, functions in topics.items()]
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=f"{__doc__}\nData are read from ${DATA_DIRECTORY_VARIABLE}: see docs/benchmarks.md.",
        epilog="\n".join(["topics and their benchmarks:", *topic_lines]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="a benchmark or a topic (default: all)")
    parser.add_argument("--tiny", action="store_true", help="run only overview and limits, on tiny inputs")
    parser.add_argument("--avx2", action="store_true", help="restrict Numba, OpenBLAS and NumPy to AVX2")
    return parser


def _format_cell(value: object) -> str:
    return f"{value:.3f}" if isinstance(value, float | np.floating) else str(value)


def _print_table(rows: Rows) -> None:
    """Print each of `rows` as soon as it is computed. The keys of the first row are the column names."""
    for row_index, row in enumerate(rows):
        if row_index == 0:
            print("|", " | ".join(row), "|")
            print("|" + " --- |" * len(row))
        print("|", " | ".join(map(_format_cell, row.values())), "|", flush=True)


def _run_benchmark(name: str, function: Callable[..., Rows], tiny: bool) -> None:
    """Print the table of one benchmark, or the path of the data file that it lacks."""
    if tiny and "tiny" not in inspect.signature(function).parameters:
        return
    print(f"\n## {name}\n")
    try:
        _print_table(function(tiny=True) if tiny else function())
    except FileNotFoundError as error:
        if not (error.filename and Path(error.filename).is_relative_to(DATA_DIRECTORY)):
            raise
        print(
            f"Skipped: {error.filename} does not exist. "
            f"Set {DATA_DIRECTORY_VARIABLE} to a directory with the layout of docs/benchmarks.md."
        )


def main() -> None:
    topics = _collect_topics()
    all_benchmarks = {name: function for topic in topics.values() for name, function in topic.items()}
    parser = _build_parser(topics)
    arguments = parser.parse_args()
    if arguments.avx2 and not AVX2_ENVIRONMENT.items() <= os.environ.items():
        # The libraries read these variables when they are imported, so the interpreter is restarted.
        os.execve(sys.executable, sys.orig_argv, os.environ | AVX2_ENVIRONMENT)

    selected_names = []
    for name in arguments.names or all_benchmarks:
        if name in all_benchmarks:  # takes precedence over a topic of the same name
            selected_names.append(name)
        elif name in topics:
            selected_names += topics[name]
        else:
            parser.error(f"NAME is {name!r}; expected a benchmark or a topic that --help lists")
    # Spinning BLAS threads would inflate the baselines' CPU time, and warnings would corrupt the tables.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        for name in selected_names:
            _run_benchmark(name, all_benchmarks[name], arguments.tiny)


if __name__ == "__main__":
    main()
