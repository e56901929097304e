"""Scratch directories, and their removal after a process is killed."""

import subprocess
import sys

from bayesunmix.io.scratch import ScratchDirectory

PROGRAM = """import sys
from pathlib import Path
from bayesunmix.io.scratch import ScratchDirectory

with ScratchDirectory(Path(sys.argv[1])) as path:
    print(path.name, flush=True)
    sys.stdin.read()"""


def test_directory_is_removed_only_after_its_process_is_killed(tmp_path):
    (tmp_path / ".bayesunmix-of-the-user").mkdir()
    command = [sys.executable, "-c", PROGRAM, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        other_path = tmp_path / process.stdout.readline().strip()
        with ScratchDirectory(tmp_path) as own_path, ScratchDirectory(tmp_path):
            assert own_path.is_dir()
            assert other_path.is_dir()
        process.kill()
    assert other_path.is_dir()
    with ScratchDirectory(tmp_path):
        pass
    assert [path.name for path in tmp_path.iterdir()] == [".bayesunmix-of-the-user"]
