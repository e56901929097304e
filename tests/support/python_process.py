"""Running Python code in a new interpreter."""

import os
import subprocess
import sys
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
TIMEOUT_SECONDS = 900


def run_python(*arguments, working_directory=None, environment=None):
    """Run Python with `arguments` and the additional `environment`, and return the lines of its output."""
    process = subprocess.run(
        [sys.executable, *arguments],
        cwd=working_directory,
        env=os.environ | {"PYTHONPATH": str(REPOSITORY_ROOT)} | (environment or {}),
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.splitlines()


def prevent_directory_creation(path):
    """Make the directory `path` impossible to create. Unlike permissions, this also restricts root."""
    path.touch()


def build_home_environment(home):
    """Return the environment variables that put the user's cache in `home`, and unset `NUMBA_CACHE_DIR`."""
    return {"HOME": str(home), "XDG_CACHE_HOME": str(home / ".cache"), "NUMBA_CACHE_DIR": ""}
