"""`bayesunmix info`: print how a file is interpreted."""

import argparse
from pathlib import Path

from bayesunmix.cli.flags import Subparsers
from bayesunmix.cli.reading_flags import add_reading_flags, collect_reading_keywords


def _run_info(arguments: argparse.Namespace) -> None:
    from bayesunmix.io.describe import describe_file

    for label, description in describe_file(
        arguments.file, collect_reading_keywords(arguments), arguments.class_column
    ):
        print(f"{label:<13}", "".join(filter(str.isprintable, description)))


def register_command(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("info", help="print how a cube's or a library's file is interpreted")
    parser.add_argument("file", type=Path, nargs="+", metavar="FILE", help="a cube or a library")
    parser.add_argument("--class-column", metavar="NAME", help="a library's column of classes")
    add_reading_flags(parser)
    parser.set_defaults(run_command=_run_info)
