"""`--overwrite` replaces only the files that an earlier run recorded, and never an input."""

import errno
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesunmix as bu
from bayesunmix.cli import main
from bayesunmix.io.output.manifest import FINGERPRINT_BYTES, MANIFEST_FILE_NAME, compute_fingerprint
from bayesunmix.simulation.files import write_envi, write_library_csv

WAVELENGTHS = np.linspace(400, 2350, 40)
OPTIONS = "--out run --seed 1 --draws 20 --tune 10 --quiet"
OVERWRITE = "scene.hdr --library library.csv --overwrite"


def run_unmix(arguments):
    return main(f"unmix {OPTIONS} {arguments}".split())


def read_files(directory="run"):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def earlier_run(tmp_path_factory, mixtures):
    """Return a directory with input files, and a result `run` that has a shade map and totals."""
    directory = tmp_path_factory.mktemp("earlier")
    write_library_csv(directory / "library.csv", mixtures.library, WAVELENGTHS)
    write_envi(directory / "scene.img", mixtures.spectra[:60].reshape(6, 10, -1), wavelength=WAVELENGTHS)
    np.save(directory / "regions.npy", np.ones((6, 10), int))
    with pytest.MonkeyPatch.context() as patches:
        patches.chdir(directory)
        assert run_unmix("scene.hdr --library library.csv --shade --regions regions.npy") == 0
    return directory


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, earlier_run):
    shutil.copytree(earlier_run, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("has_manifest", [True, False])
def test_files_of_the_earlier_run_are_replaced_and_others_are_kept(has_manifest):
    if not has_manifest:
        Path("run", MANIFEST_FILE_NAME).unlink()
    for name in "notes.txt", "filled.tif", "abundance.csv":
        Path("run", name).write_text("user")
    assert run_unmix("scene.hdr --library library.csv") == 2
    assert run_unmix(f"{OVERWRITE} --format zarr") == 0
    assert [name for name in ("result.nc", "shade.tif", "totals.csv") if Path("run", name).exists()] == []
    assert [Path("run", name).read_text() for name in ("notes.txt", "filled.tif", "abundance.csv")] == [
        "user"
    ] * 3
    assert run_unmix(OVERWRITE) == 0
    assert not Path("run/result.zarr").exists()


@pytest.mark.parametrize(
    ("name", "flag"), [("totals.csv", "--regions regions.npy"), ("shade.tif", "--shade")]
)
def test_file_that_the_user_changed_is_neither_deleted_nor_replaced(capsys, name, flag):
    Path("run", name).write_text("user")
    assert run_unmix(OVERWRITE) == 0
    expected = read_files()
    assert expected[Path("run", name)] == b"user"
    assert run_unmix(f"{OVERWRITE} {flag}") == 2
    assert f"contains {name}, which is not recorded" in capsys.readouterr().err
    assert read_files() == expected


@pytest.mark.parametrize(
    "arguments",
    [
        "scene.hdr --library run/endmembers.csv",
        "scene.hdr --library link.csv",
        "scene.hdr --apply run",
        "scene.hdr --apply run/result.nc",
        "scene.hdr --library library.csv --mask run/outlier.tif",
        "run/abundance.tif -k 2",
    ],
)
def test_output_of_an_earlier_run_is_not_replaced_while_it_is_an_input(capsys, arguments):
    Path("link.csv").symlink_to("run/endmembers.csv")
    expected = read_files()
    assert main(f"unmix {arguments} --out run --overwrite".split()) == 2
    assert "would replace this input" in capsys.readouterr().err
    assert read_files() == expected


def test_known_fractions_in_the_output_directory_are_kept(mixtures):
    np.save("table.npy", mixtures.spectra[:30])
    pd.DataFrame(mixtures.fractions[:30], columns=["a", "b", "c"]).to_csv("run/abundance.csv", index=False)
    expected = read_files()
    assert run_unmix("table.npy --model nmf --known-fractions run/abundance.csv --overwrite") == 2
    assert read_files() == expected


@pytest.mark.parametrize(("output_format", "expected_status"), [("geotiff", 0), ("envi", 2)])
def test_header_of_an_input_is_kept(output_format, expected_status):
    shutil.copy("scene.img", "run/abundance.dat")
    shutil.copy("scene.hdr", "run/abundance.hdr")
    status = run_unmix(f"run/abundance.dat --library library.csv --overwrite --format {output_format}")
    assert status == expected_status
    assert Path("run/abundance.hdr").read_bytes() == Path("scene.hdr").read_bytes()


@pytest.mark.parametrize(
    ("error_number", "remedy"), [(errno.ENOSPC, "free disk space"), (errno.EACCES, "write permission")]
)
def test_failed_write_keeps_the_earlier_result_and_names_its_remedy(
    monkeypatch, capsys, error_number, remedy
):
    def raise_error(*_):
        raise OSError(error_number, "failure")

    monkeypatch.setattr("bayesunmix.report.write_report", raise_error)
    expected = read_files()
    assert run_unmix(OVERWRITE) == 2
    message = capsys.readouterr().err
    assert remedy in message
    assert ("disk" in message) == (error_number == errno.ENOSPC)
    assert read_files() == expected


def test_totals_replaces_only_earlier_totals():
    command = ["totals", "run", "--regions", "regions.npy", "--overwrite"]
    assert main(command) == 0
    expected = Path("library.csv").read_bytes()
    assert main([*command, "--out", "library.csv"]) == 2
    assert Path("library.csv").read_bytes() == expected


def test_write_result_deletes_the_files_that_describe_the_earlier_result():
    Path("run/abundance.tif.ovr").write_text("overviews")
    with bu.read_result("run") as result:
        result.load()
    bu.write_result(result, "run", overwrite=True)
    names = {path.name for path in Path("run").iterdir()}
    assert "abundance.tif" in names
    assert not names & {"report.html", "totals.csv", "abundance.tif.ovr"}


def test_changed_zarr_store_is_neither_deleted_nor_left_beside_a_new_result(capsys):
    assert run_unmix(f"{OVERWRITE} --format zarr") == 0
    chunk_path = next(
        path for path in Path("run/result.zarr/maps/abundance_mean/c").rglob("*") if path.is_file()
    )
    chunk_path.write_bytes(chunk_path.read_bytes()[::-1])
    expected = read_files()
    assert run_unmix(OVERWRITE) == 2
    assert "contains result.zarr, which is not recorded" in capsys.readouterr().err
    assert read_files() == expected


def test_raster_in_a_second_format_is_kept_without_a_manifest():
    Path("run", MANIFEST_FILE_NAME).unlink()
    Path("run/abundance.img").write_text("user")
    expected = read_files()
    assert run_unmix(OVERWRITE) == 2
    assert read_files() == expected


def test_change_in_the_middle_of_an_envi_raster_changes_its_fingerprint():
    path, padding = Path("large.img"), bytes(FINGERPRINT_BYTES)
    path.write_bytes(padding + b"a" + padding)
    fingerprint = compute_fingerprint(path)
    path.write_bytes(padding + b"b" + padding)
    assert compute_fingerprint(path) != fingerprint
