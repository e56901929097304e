"""The number of pytest-xdist workers."""

import os

import pytest

from bayesunmix.inference.parallel import count_available_cores

MAX_WORKER_COUNT = 4  # each worker compiles the kernels that are not cached, and uses about 1 GB


def pytest_xdist_auto_num_workers(config: pytest.Config) -> int:
    """Return 0, which runs the tests in this process, if they were selected by path or there is one core."""
    if config.args_source == pytest.Config.ArgsSource.ARGS or count_available_cores() == 1:
        return 0
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle BLAS threads would spin on other workers' cores
    return min(count_available_cores(), MAX_WORKER_COUNT)
