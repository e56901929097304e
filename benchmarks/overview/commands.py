"""The overview of the command line, with start-up, files and report included."""

import re
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesunmix.simulation.files import write_envi
from benchmarks.common import Rows, format_number
from benchmarks.overview.cases import (
    build_region_labels,
    simulate_dirichlet_mixtures,
    simulate_overview_scene,
    simulate_point_samples,
    write_scene_files,
)
from benchmarks.overview.table import format_input_size
from benchmarks.timing import measure_python_process

CLI_PROGRAM = "from bayesunmix.cli import main; raise SystemExit(main())"
SAMPLES_PER_ROW = 5  # the number of point samples is this times the side of the image


class TimedCommand(NamedTuple):
    """One row of the table."""

    label: str
    arguments: str
    input_label: str = ""
    target_seconds: float | None = None
    program: str = CLI_PROGRAM


def _write_inputs(directory: Path, side: int, large_side: int) -> None:
    write_scene_files(directory / "scene.img", simulate_overview_scene(4, 200, side**2))
    write_scene_files(directory / "large.img", simulate_overview_scene(4, 10, large_side**2))
    mixtures, _ = simulate_dirichlet_mixtures(4, 200, side**2)
    write_envi(directory / "mixed.img", mixtures.reshape(side, side, -1))
    np.save(directory / "zones.npy", build_region_labels(side))
    samples = np.hstack(simulate_point_samples(SAMPLES_PER_ROW * side))
    pd.DataFrame(samples, columns=["X", "Y", "a", "b", "c"]).to_csv(directory / "points.csv", index=False)


def _list_commands(side: int, large_side: int, tiny: bool) -> list[TimedCommand]:
    """Return the commands in order: later ones read the results that earlier ones write."""
    size = format_input_size(4, 200, side**2)
    unmix = "unmix --seed 0 --quiet"
    if tiny:
        unmix += " --draws 20 --tune 5"
    return [
        TimedCommand("import bayesunmix", "", target_seconds=0.5, program="import bayesunmix"),
        TimedCommand("--help", "--help", target_seconds=0.5),
        TimedCommand("info", "info scene.hdr", size),
        TimedCommand("demo", "demo", format_input_size(3, 200, 72**2)),
        TimedCommand("unmix", f"{unmix} scene.hdr --library scene.csv --out fca", size, 15),
        TimedCommand("unmix -k 4", f"{unmix} scene.hdr -k 4 --out blind", size, 15),
        TimedCommand("unmix --model nmf", f"{unmix} mixed.hdr -k 4 --model nmf --out nmf", size, 45),
        TimedCommand(
            "unmix --model gp", f"{unmix} scene.hdr --library scene.csv --model gp --out gp", size, 45
        ),
        TimedCommand(
            "unmix",
            f"{unmix} large.hdr --library large.csv --out large",
            format_input_size(4, 10, large_side**2),
        ),
        TimedCommand("totals", "totals fca --regions zones.npy", size),
        TimedCommand("report", "report fca", size),
        TimedCommand("compare", "compare fca blind", size),
        TimedCommand(
            "interpolate",
            "interpolate points.csv --parts a,b,c --xy X,Y --quiet --out map",
            f"{SAMPLES_PER_ROW * side} samples",
        ),
    ]


def benchmark_commands(tiny: bool = False) -> Rows:
    """Measure each command in a new process. The kernels should already be in the cache."""
    side = 12 if tiny else 100
    large_side = 16 if tiny else 1000
    with tempfile.TemporaryDirectory() as directory:
        _write_inputs(Path(directory), side, large_side)
        for command in _list_commands(side, large_side, tiny):
            output, cost = measure_python_process(
                command.program, *command.arguments.split(), cwd=Path(directory)
            )
            yield {
                "command": f"`{command.label}`",
                "input": command.input_label,
                "wall s": format_number(cost.wall_seconds),
                "target": format_number(command.target_seconds),
                "CPU s": format_number(cost.cpu_seconds),
                "peak MB": round(cost.peak_megabytes),
                "verdict": "".join(re.findall(r"^Verdict: (\w+)", output, re.MULTILINE)),
            }
