"""`bayesunmix report`: rebuild the report of a stored result."""

import argparse
from pathlib import Path

from bayesunmix.cli.flags import Subparsers


def _run_report(arguments: argparse.Namespace) -> None:
    from bayesunmix.io.output.atomic import atomic_output_directory
    from bayesunmix.io.results import read_result
    from bayesunmix.report import write_report
    from bayesunmix.result.integrity import wrap_result_errors

    directory = arguments.result if arguments.result.is_dir() else arguments.result.parent
    with (
        read_result(arguments.result) as result,
        atomic_output_directory(directory, ["report.html"], overwrite=True) as staging_directory,
        wrap_result_errors(arguments.result),
    ):
        write_report(result, staging_directory / "report.html")
    print(f"Report: {directory.resolve() / 'report.html'}")


def register_command(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("report", help="rebuild report.html from a stored result")
    parser.add_argument("result", type=Path, metavar="DIR", help="a result directory, or its result.nc")
    parser.set_defaults(run_command=_run_report)
