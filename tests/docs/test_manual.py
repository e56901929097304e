"""The manual's examples run, and the built manual needs no other host."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest

import bayesunmix as bu
from bayesunmix.cli import _build_parser, main
from bayesunmix.core.domains import DOMAINS
from bayesunmix.geo.georeference import get_transform
from bayesunmix.simulation.files import write_envi, write_library_csv
from bayesunmix.simulation.maps import simulate_cloud_mask
from bayesunmix.simulation.scenes import mix_patches
from bayesunmix.simulation.spectra import simulate_smooth_classes, simulate_uniform_mixtures
from tests.support.options import SEEDED_OPTIONS
from tests.support.products import write_emit, write_image

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SIDE, WAVELENGTHS = 24, np.linspace(420, 2400, 40)


def find_code_blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


def find_commands(page, language):
    lines = "".join(find_code_blocks(page, language)).replace("\\\n", " ")
    matches = re.findall(r"^(?:uv run )?bayesunmix (.*)", lines, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in matches if not re.search(r"\b(DIR|FILE)\b", line)]


def write_scenes(directory):
    scene = mix_patches(simulate_smooth_classes(), seed=1, side=SIDE, kind="pure")
    cube, map_info = (
        scene.spectra.reshape(SIDE, SIDE, -1),
        "UTM, 1, 1, 500000, 4000000, 30, 30, 11, North, WGS-84",
    )
    header = write_envi(directory / "scene.img", cube, wavelength=WAVELENGTHS, map_info=[map_info])
    write_library_csv(directory / "library.csv", scene.library, WAVELENGTHS)
    grid = {"transform": get_transform(bu.read_cube(header)), "crs": "EPSG:32611"}
    write_image(directory / "scene.tif", cube, **grid)
    write_image(directory / "fields.tif", np.indices((SIDE, SIDE), np.uint8)[0] // 8 + 1, **grid)
    write_image(
        directory / "clouds.tif",
        simulate_cloud_mask(np.random.default_rng(0), (SIDE, SIDE)).astype(np.uint8),
        **grid,
    )
    write_emit(directory / "EMIT_L2A_RFL.nc", "reflectance", cube, wavelengths=WAVELENGTHS)
    write_emit(
        directory / "EMIT_L2A_MASK.nc",
        "mask",
        np.zeros((SIDE, SIDE, 1)),
        mask_bands=np.array([b"Cloud flag"]),
    )


def write_tables(directory):
    spectra, _, fractions = simulate_uniform_mixtures(40, 40, 3)
    samples = pd.Index([f"mix {row}" for row in range(40)], name="sample")
    pd.DataFrame(spectra, samples, WAVELENGTHS).to_csv(directory / "spectra.csv")
    pd.DataFrame(fractions, samples, ["sugar", "salt", "starch"])[::4].to_csv(directory / "assays.csv")
    coordinates = np.random.default_rng(0).uniform([4.0e6, 3.0e6], [4.1e6, 3.1e6], (40, 2))
    soil = pd.DataFrame(np.c_[coordinates, fractions], columns=["X", "Y", "sand", "silt", "clay"])
    soil.to_csv(directory / "soil.csv", index=False)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    write_scenes(directory)
    write_tables(directory)
    cube, library = bu.read_cube(directory / "scene.hdr"), bu.read_library(directory / "library.csv")
    return directory, {
        "bu": bu,
        "cube": cube,
        "library": library,
        "result": bu.unmix(cube, library, **SEEDED_OPTIONS),
    }


def test_every_command_line_parses():
    lines = [line for page in PAGES for line in find_commands(page, "(?:sh|text)")]
    assert len(lines) > 10
    assert all(_build_parser().parse_args(line).run_command for line in lines)


def test_the_reference_has_every_public_name():
    listed = re.findall(r"^::: bayesunmix\.(\w+)$", (ROOT / "docs/reference.md").read_text(), re.MULTILINE)
    assert set(bu.__all__) <= set(listed)


@pytest.mark.slow
@pytest.mark.executed
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if find_code_blocks(page, "python") or find_commands(page, "sh")],
    ids=lambda page: page.stem,
)
def test_examples_run(page, inputs, tmp_path, monkeypatch):
    shutil.copytree(inputs[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("bayesunmix.core.domains.DOMAINS", dict(DOMAINS))
    matplotlib.use("agg")
    for line in find_commands(page, "sh"):
        assert main(line) == 0, line
    namespace = dict(inputs[1])
    for number, block in enumerate(find_code_blocks(page, "python"), 1):
        exec(compile(block, f"{page.name}, block {number}", "exec"), namespace)


@pytest.mark.slow
@pytest.mark.executed
def test_the_manual_builds_strictly_and_loads_nothing_from_another_host(tmp_path):
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "-d", tmp_path], cwd=ROOT, check=True)
    pages = [*tmp_path.rglob("*.html"), *tmp_path.rglob("*.css")]
    assert len(pages) > len(PAGES)
    external_resource_pattern = (
        r"""(?:\b(?:src|srcset|data|poster)=|<link[^>]*href=|url\(|@import )["']?(?:https?:)?//\S*"""
    )
    assert [
        matches
        for page in pages
        for matches in re.findall(external_resource_pattern, page.read_text(encoding="utf-8"))
    ] == []
