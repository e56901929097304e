"""Large scenes from the command line: clusters, many files, and interrupted runs."""

import os
import signal
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
from distributed import Client, LocalCluster

import bayesunmix as bu
from bayesunmix.api.unmixing import unmix
from bayesunmix.cli import main
from bayesunmix.io.output.raster import write_raster
from bayesunmix.io.store import DirectoryStore
from bayesunmix.simulation.files import write_envi, write_library_csv
from tests.support.large_scenes import SMALL_LIMITS, assert_results_equal

WAVELENGTHS = np.linspace(400, 2350, 40)
COMMAND = "unmix scene.hdr --library library.csv --draws 20 --tune 10 --quiet"
# Runs the command line, and injects a fault just before the n-th call of a function.
FAULT_INJECTION_PROGRAM = """import itertools, os, resource, signal, sys
from functools import partial
from pkgutil import resolve_name
from unittest.mock import patch
from bayesunmix import unmix
from bayesunmix.cli import main
from tests.support.large_scenes import SMALL_LIMITS

target, call_number, fault, *arguments = sys.argv[1:]
function = resolve_name(target)
call_numbers = itertools.count(1)

def call_with_fault(*args, **kwargs):
    if next(call_numbers) == int(call_number):
        if fault == "disk full":
            resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
        else:
            os.kill(os.getpid(), getattr(signal, fault))
    return function(*args, **kwargs)

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell would ignore it
patch("bayesunmix.api.unmixing.unmix", partial(unmix, limits=SMALL_LIMITS)).start()
patch(target, call_with_fault).start()
sys.exit(main(arguments))"""


def set_limits(monkeypatch, limits):
    """Make the command line, which has no flags for them, pass `limits` to `unmix`."""
    monkeypatch.setattr("bayesunmix.api.unmixing.unmix", partial(unmix, limits=limits))


@pytest.fixture
def working_directory(tmp_path, monkeypatch, mixtures):
    set_limits(monkeypatch, SMALL_LIMITS)
    monkeypatch.chdir(tmp_path)
    write_library_csv(tmp_path / "library.csv", mixtures.library, WAVELENGTHS)
    write_envi(tmp_path / "scene.img", mixtures.spectra.reshape(30, 40, -1), wavelength=WAVELENGTHS)
    return tmp_path


def run_unmix(options):
    return main(f"{COMMAND} {options}".split())


def assert_stored_results_equal(first_path, second_path):
    with bu.read_result(first_path) as first, bu.read_result(second_path) as second:
        assert_results_equal(first, second)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


@pytest.mark.slow
def test_result_is_unchanged_when_a_worker_is_killed(working_directory, monkeypatch):
    set_limits(monkeypatch, replace(SMALL_LIMITS, max_block_pixels=120))
    assert run_unmix("--seed 1 --out local") == 0
    loopback = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    loopback["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster, Client(cluster) as client:
        process_ids = client.run(os.getpid)
        mark_complete = DirectoryStore.mark_complete
        killed = []

        def mark_and_kill(store, *block):
            busy = [address for address, tasks in client.processing().items() if tasks]
            if busy and not killed:
                killed.append(process_ids[busy[0]])
                os.kill(killed[0], signal.SIGKILL)
            mark_complete(store, *block)

        monkeypatch.setattr(DirectoryStore, "mark_complete", mark_and_kill)
        assert run_unmix(f"--seed 1 --out cluster --scheduler {cluster.scheduler_address}") == 0
        assert killed
    assert_stored_results_equal("local", "cluster")


def test_interrupted_command_resumes_and_rejects_changed_options(working_directory, monkeypatch, capsys):
    mark_complete = DirectoryStore.mark_complete

    def mark_and_interrupt(store, *block):
        mark_complete(store, *block)
        raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr(DirectoryStore, "mark_complete", mark_and_interrupt)
        assert run_unmix("--out run --cores 1") == 130
    assert "the same command resumes" in capsys.readouterr().err
    assert [path.name for path in (working_directory / "run").iterdir()] == ["unfinished"]
    assert run_unmix("--out run --no-adapt") == 2
    assert "before a change of adapt" in capsys.readouterr().err
    assert run_unmix("--out run") == 0
    assert not [path for path in (working_directory / "run").iterdir() if path.is_dir()]
    with bu.read_result("run") as result:
        assert run_unmix(f"--out uninterrupted --format zarr --seed {result.attrs['random_seed']}") == 0
    assert_stored_results_equal("run", "uninterrupted")
    assert main(["report", "uninterrupted"]) == 0


@pytest.mark.parametrize(
    ("target", "call_number", "fault", "status"),
    [
        ("bayesunmix.io.store.DirectoryStore.mark_complete", 3, "SIGKILL", -9),
        pytest.param("bayesunmix.io.results.write_raster", 2, "SIGKILL", -9, marks=pytest.mark.slow),
        pytest.param("bayesunmix.io.store.DirectoryStore.write", 2, "SIGINT", 130, marks=pytest.mark.slow),
        pytest.param("bayesunmix.io.store.DirectoryStore.write", 3, "disk full", 2, marks=pytest.mark.slow),
        pytest.param("bayesunmix.io.results.write_result", 1, "disk full", 2, marks=pytest.mark.slow),
        pytest.param("bayesunmix.io.results.write_raster", 1, "disk full", 2, marks=pytest.mark.slow),
    ],
)
def test_command_resumes_after_a_kill_or_a_full_disk(working_directory, target, call_number, fault, status):
    assert run_unmix("--seed 1 --out uninterrupted") == run_unmix("--seed 2 --out run") == 0
    earlier_files, arguments = (
        read_files(working_directory / "run"),
        f"{COMMAND} --seed 1 --out run --overwrite --cores 1".split(),
    )
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    program = [sys.executable, "-c", FAULT_INJECTION_PROGRAM, target, str(call_number), fault, *arguments]
    process = subprocess.run(program, env=environment, capture_output=True, text=True)
    assert process.returncode == status, process.stderr
    assert "Traceback" not in process.stderr
    assert read_files(working_directory / "run") == earlier_files
    assert list(working_directory.glob("run/unfinished/block-*.npz"))
    assert main(arguments) == 0
    assert_stored_results_equal("uninterrupted", "run")
    assert {path.name for path in (working_directory / "run").iterdir()} == set(earlier_files)


@pytest.mark.parametrize("name", ["map.tif", "map.img"])
def test_truncated_raster_raises_an_error(tmp_path, name):
    resource = pytest.importorskip("resource")
    layers, limits = (
        xr.DataArray(np.random.default_rng(0).random((300, 300))),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    write_raster(tmp_path / name, layers, ["a"])
    resource.setrlimit(resource.RLIMIT_FSIZE, ((tmp_path / name).stat().st_size - 10, limits[1]))
    try:
        with pytest.raises(OSError, match="incomplete"):
            write_raster(tmp_path / f"short-{name}", layers, ["a"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_each_continues_after_an_invalid_file(working_directory, mixtures, capsys):
    for name, part in ("a", slice(0, 100)), ("bad", slice(100, 200)), ("c", slice(200, 300)):
        write_envi(
            working_directory / f"{name}.img",
            mixtures.spectra[part].reshape(10, 10, -1),
            wavelength=WAVELENGTHS,
        )
    intact_content = (working_directory / "bad.img").read_bytes()
    (working_directory / "bad.img").write_bytes(intact_content[:100])
    assert run_unmix("--out first --shade") == 0
    assert (working_directory / "first/shade.tif").exists()
    arguments = [
        "unmix",
        "--each",
        "a.hdr",
        "bad.hdr",
        "c.hdr",
        "--apply",
        "first",
        "--out",
        "all",
        "--quiet",
    ]
    assert main(arguments) == 2
    assert "1 of 3 cubes failed" in capsys.readouterr().err
    with rasterio.open("all/c/abundance.tif") as raster:
        assert raster.profile["tiled"]
        assert np.abs(raster.read().reshape(3, -1).T - mixtures.fractions[200:300]).mean() < 0.05
    (working_directory / "bad.img").write_bytes(intact_content)
    assert main(arguments) == 0
    assert capsys.readouterr().out.count("already done") == 2
    assert main([*arguments, "--seed", "5"]) == 2
    assert capsys.readouterr().err.count("already contains") == 3
    assert main([*arguments[:3], "first/A.tif", *arguments[3:]]) == 2
    assert "would share a directory" in capsys.readouterr().err


def test_regions_flag_writes_totals(working_directory, mixtures):
    np.save("regions.npy", np.repeat([1, 2], 600).reshape(30, 40))
    np.save("wrong.npy", np.ones((3, 4), int))
    assert run_unmix("--out run --regions wrong.npy") == 2
    assert not (working_directory / "run").exists()
    assert run_unmix("--out run --regions regions.npy") == 0
    totals = pd.read_csv("run/totals.csv")
    np.testing.assert_allclose(totals["mean"], mixtures.fractions.reshape(2, 600, 3).sum(1).ravel(), rtol=0.1)
    assert (totals["lower"] < totals["upper"]).all()
