"""Writes that fail while HDF5 has the file open."""

import errno
import subprocess
import sys

import pytest

import bayesunmix as bu
from bayesunmix.io.output.deferred_errors import DeferredErrorFile

resource = pytest.importorskip("resource")

# Writes a result under each of several limits on the file size, all in one process.
PROGRAM = """import resource, sys
from pathlib import Path
import bayesunmix as bu

directory = Path(sys.argv[1])
result = bu.read_result(directory).load()
size = (directory / "result.nc").stat().st_size
for limit in range(size // 12, size - 2000, size // 12):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    try:
        bu.write_result(result, directory / "copy")
    except bu.InputError as error:
        print(error)"""


def test_reads_return_the_bytes_of_a_failed_write(tmp_path):
    path = tmp_path / "file"
    path.touch()
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    buffer = bytearray(b"?" * 12)
    file = DeferredErrorFile(path)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4, original_limits[1]))
    try:
        file.write(b"abcdefgh")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
    file.seek(2)
    file.write(b"XY")
    file.seek(0)
    assert file.readinto(buffer) == 12
    assert buffer == b"abXYefgh" + bytes(4)
    with pytest.raises(OSError, check=lambda error: error.errno == errno.EFBIG), file:
        pass


def test_repeated_failures_in_one_process_are_input_errors(tmp_path, result):
    bu.write_result(result, tmp_path)
    process = subprocess.run([sys.executable, "-c", PROGRAM, tmp_path], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("raise the limit on file sizes") == 11
    assert not (tmp_path / "copy").exists()
