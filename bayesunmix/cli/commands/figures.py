"""`bayesunmix figures`: redraw the source papers' figures."""

import argparse
from pathlib import Path

from bayesunmix.cli.flags import Subparsers


def _run_figures(arguments: argparse.Namespace) -> None:
    from bayesunmix.figures import GALLERY_FILE_NAMES, write_figures
    from bayesunmix.io.output.atomic import atomic_output_directory

    with atomic_output_directory(arguments.out, GALLERY_FILE_NAMES, arguments.overwrite) as staging_directory:
        write_figures(staging_directory, lambda name: print("Drawing", name, flush=True))
    print(f"Figures: {arguments.out.resolve()}\nAll on one page: {arguments.out.resolve() / 'gallery.md'}")


def register_command(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("figures", help="redraw the source papers' figures, with their numbers")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="directory for the figures")
    parser.add_argument("--overwrite", action="store_true", help="replace earlier figures in DIR")
    parser.set_defaults(run_command=_run_figures)
