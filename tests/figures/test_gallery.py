"""The gallery's figures are reproducible, and their data support their captions."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesunmix as bu
from bayesunmix import figures
from bayesunmix.cli import main
from bayesunmix.figures.superpixels import plot_superpixel_metrics
from notebooks.render import DOCS
from tests.support.markdown import list_image_paths

DOCUMENTED_MODULES = {
    "bayesunmix",
    "bayesunmix.core.geometry",
    "bayesunmix.diagnostics",
    "bayesunmix.inference.paper",
    "bayesunmix.models",
}


def test_manual_shows_every_figure():
    image_names = [path.stem for path in list_image_paths(DOCS / "gallery.md") if path.exists()]
    assert image_names == figures.FIGURE_NAMES


def test_figures_import_only_documented_modules():
    for path in Path(figures.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and re.match(r"bayesunmix(?!\.figures)", node.module):
                assert node.module in DOCUMENTED_MODULES


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
def test_command_keeps_a_file_that_it_did_not_write(tmp_path, capsys, flags):
    existing_path = tmp_path / "edge_moves.csv"
    existing_path.write_text("user data")
    assert main(["figures", "--out", str(tmp_path), *flags]) == 2
    assert "contains edge_moves.csv, which is not recorded" in capsys.readouterr().err
    assert existing_path.read_text() == "user data"


def test_mahalanobis_superpixels_halve_the_euclidean_error_rate():
    data = plot_superpixel_metrics().data
    error_rates = {}
    for metric in "euclidean", "mahalanobis":
        counts = pd.crosstab(data[f"Shaded patches, {metric}"], data["true patch"])
        error_rates[metric] = 1 - counts.max(axis=1).sum() / len(data)
    assert error_rates["euclidean"] > 2 * error_rates["mahalanobis"]


def test_unknown_superpixel_metric_raises_input_error():
    with pytest.raises(bu.InputError, match=r"metric.*'cosine'"):
        bu.superpixels(np.ones((4, 4, 3)), 2, metric="cosine")


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("figures")
    assert main(["figures", "--out", str(directory)]) == 0
    return directory


@pytest.mark.slow
@pytest.mark.executed
def test_second_process_writes_identical_files(output_directory, tmp_path):
    subprocess.run([sys.executable, "-m", "bayesunmix", "figures", "--out", tmp_path], check=True)
    differing_names = [
        name
        for name in figures.GALLERY_FILE_NAMES
        if (output_directory / name).read_bytes() != (tmp_path / name).read_bytes()
    ]
    assert differing_names == []


@pytest.mark.slow
@pytest.mark.executed
def test_data_support_captions(output_directory):
    data = {name: pd.read_csv(output_directory / f"{name}.csv") for name in figures.FIGURE_NAMES}

    part_columns = ["a1", "a2", "a3"]
    densities = data["ilr_gaussians"].drop(columns=part_columns)
    assert densities.sum().values / 90**2 == pytest.approx(1, abs=0.02)
    largest_part_at_mode = data["ilr_gaussians"].loc[densities.idxmax(), part_columns].max(axis=1).values
    assert largest_part_at_mode[0] == pytest.approx(1 / 3, abs=1e-3)
    assert 0.5 < largest_part_at_mode[1] < largest_part_at_mode[2]

    roughness = data["geodesic_means"].diff().abs().median()
    assert roughness["vegetation, dirac"] > 2 * roughness["vegetation, exponential"]
    assert data["pixel_regions"].groupby("pixel")["inside"].mean().values == pytest.approx(0.95, abs=0.03)
    assert data["total_variances"].corr("spearman").loc["total_variance", "total_variance_ilr"] < 0
    flagged_proportions = data["trace_ratio"].mean()
    assert flagged_proportions["nonlinear, dirac"] > 5 * flagged_proportions["nonlinear, exponential"]

    assert data["real_and_virtual"].groupby("panel")["classes"].nunique().tolist() == [0, 3, 7]
    errors = data["gram_charlier"].eval("error = abs(virtual - gram_charlier)")
    assert errors.groupby("concentration")["error"].mean().is_monotonic_decreasing

    areas = data["volume_priors"].pivot_table("area", "weight", "volume").values
    assert areas[0] == pytest.approx(1, abs=0.2)
    assert np.all(np.diff(areas, axis=0) < 0)
    ess = data["edge_moves"].groupby("sampler")["ess"].first()
    assert ess["gibbs"] > 20 * ess["gibbs-plain"]
