"""Plot the demo's overview to `docs/demo.png`, which the README and the manual show."""

import tempfile
from pathlib import Path

import bayesunmix as bu
from bayesunmix.cli import main

with tempfile.TemporaryDirectory() as output_directory:
    main(["demo", "--out", output_directory])
    with bu.read_result(output_directory) as result:
        bu.report.plot_overview(result).savefig(Path(__file__).with_name("demo.png"), dpi=90)
