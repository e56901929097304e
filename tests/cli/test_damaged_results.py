"""Commands on results that are damaged, or that another program wrote."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr

import bayesunmix as bu
from bayesunmix.cli import main

COMMANDS = ["report run", "totals run --regions regions.npy"]


@pytest.fixture(scope="module")
def stored_result(tmp_path_factory, result):
    directory = tmp_path_factory.mktemp("stored")
    bu.write_result(result, directory / "run")
    np.save(directory / "regions.npy", np.ones((30, 40), int))
    return directory


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def write_foreign_file(path):
    xr.Dataset({"temperature": ("x", [1.0])}, attrs={"format_version": 2}).to_netcdf(path, engine="h5netcdf")


def delete_maps(path):
    with h5py.File(path, "r+") as file:
        del file["maps"]


def delete_draws_variable(path):
    with h5py.File(path, "r+") as file:
        del file["draws/abundances"]


def corrupt_settings(path):
    with h5py.File(path, "r+") as file:
        file.attrs["settings"] = "{"


def zero_compressed_draws(path):
    with h5py.File(path) as file:
        chunk = file["draws/abundances"].id.get_chunk_info(0)
    with path.open("r+b") as file:
        file.seek(chunk.byte_offset)
        file.write(bytes(chunk.size))


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    "damage_file",
    [
        truncate_file,
        write_foreign_file,
        delete_maps,
        delete_draws_variable,
        corrupt_settings,
        zero_compressed_draws,
    ],
)
def test_error_is_one_line_that_names_the_result(
    stored_result, tmp_path, monkeypatch, capsys, damage_file, command
):
    shutil.copytree(stored_result, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    damage_file(Path("run/result.nc"))
    expected_paths = set(Path().rglob("*"))
    assert main(command.split()) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert message.startswith("bayesunmix: run")
    assert "cannot be read" in message or "is damaged" in message
    assert "disk" not in message
    assert set(Path().rglob("*")) == expected_paths
