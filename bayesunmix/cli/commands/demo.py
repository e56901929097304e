"""`bayesunmix demo`: unmix the scene that ships with the package."""

import argparse
from itertools import count
from pathlib import Path

from bayesunmix.cli.file_unmixing import InputFiles, unmix_files
from bayesunmix.cli.flags import Subparsers

DEMO_SCENE = Path(__file__).parents[2] / "data" / "indian_pines.npz"
DEMO_CREDIT = "AVIRIS Indian Pines: Baumgardner, Biehl and Landgrebe (2015), doi:10.4231/R7RX991C, CC BY 3.0."


def _find_unused_directory() -> Path:
    directory = Path("bayesunmix-demo")
    suffixes = count(2)
    while directory.exists():
        directory = Path(f"bayesunmix-demo-{next(suffixes)}")
    return directory


def _run_demo(arguments: argparse.Namespace) -> None:
    output_directory = arguments.out or _find_unused_directory()
    print(
        f"Unmixing a crop of {DEMO_CREDIT}\nA first run also compiles the kernels, for about a minute.",
        flush=True,
    )
    attributes = {"source": "Indian Pines", "credit": DEMO_CREDIT}
    unmix_files(
        InputFiles([DEMO_SCENE]),
        output_directory,
        arguments.overwrite,
        attributes,
        n_endmembers=3,
        random_seed=1,
    )


def register_command(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("demo", help="unmix the scene that ships with the package")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="directory for the results (default: a new bayesunmix-demo)"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier result in DIR")
    parser.set_defaults(run_command=_run_demo)
