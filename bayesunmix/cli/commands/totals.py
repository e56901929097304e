"""`bayesunmix totals`: the amount of each material in each region, from a stored result."""

import argparse
from pathlib import Path

from bayesunmix.cli.flags import Subparsers

MAX_PRINTED_ROWS = 40


def _run_totals(arguments: argparse.Namespace) -> None:
    from bayesunmix.api.totals import totals
    from bayesunmix.diagnostics.totals import MIN_QUANTILE_DRAW_COUNT
    from bayesunmix.io.input_files import list_input_files
    from bayesunmix.io.output.atomic import atomic_output_directory
    from bayesunmix.io.output.file_names import TOTALS_FILE_NAME
    from bayesunmix.io.output.totals import write_totals
    from bayesunmix.io.results import find_result_path, read_result
    from bayesunmix.result.integrity import wrap_result_errors

    output_path = arguments.out or (
        arguments.result if arguments.result.is_dir() else arguments.result.parent
    )
    output_path = output_path if output_path.suffix.lower() == ".csv" else output_path / TOTALS_FILE_NAME
    input_paths = [*list_input_files(arguments.regions), find_result_path(arguments.result)]
    with (
        read_result(arguments.result) as result,
        atomic_output_directory(
            output_path.parent, [output_path.name], arguments.overwrite, input_paths=input_paths
        ) as staging_directory,
        wrap_result_errors(arguments.result),
    ):
        region_totals = totals(result, arguments.regions)
        write_totals(region_totals, staging_directory / output_path.name)
    table = region_totals.to_dataframe(["region", "endmember"])
    print(table.to_string(float_format="{:.2f}".format, max_rows=MAX_PRINTED_ROWS))
    units = (
        "Sums are in pixels, areas in square metres" if "area_mean" in region_totals else "Sums are in pixels"
    )
    print(f"{units}, with 90% intervals.")
    if region_totals.attrs["draws"] < MIN_QUANTILE_DRAW_COUNT:
        print(f"The result keeps few draws ({region_totals.attrs['draws']}), so the intervals are widened.")
    print(f"The result's verdict: {region_totals.attrs['verdict']}.\nTotals: {output_path.resolve()}")


def register_command(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("totals", help="sum each material over regions, with intervals")
    parser.add_argument("result", type=Path, metavar="DIR", help="a result directory, or its result.nc")
    parser.add_argument(
        "--regions",
        type=Path,
        required=True,
        metavar="FILE",
        help="a raster of labels, with 0 for none; for a table, a CSV file of sample and region",
    )
    parser.add_argument("--out", type=Path, metavar="CSV", help="file or directory (default: DIR/totals.csv)")
    parser.add_argument("--overwrite", action="store_true", help="replace earlier totals")
    parser.set_defaults(run_command=_run_totals)
