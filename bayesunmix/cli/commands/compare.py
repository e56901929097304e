"""`bayesunmix compare`: rank stored results of one cube."""

import argparse
import os
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from bayesunmix.cli.flags import Subparsers
from bayesunmix.core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

COMPARISON_FILE_NAMES = ("comparison.csv", "comparison_pixels.csv", "comparison.png", "comparison_map.png")
PRINTED_DECIMALS = {"elpd": 1, "se": 1, "elpd_diff": 1, "dse": 1, "p": 1, "weight": 2, "max_pareto_k": 2}


def _name_results(paths: list[Path]) -> list[str]:
    """Return each result's directory name or, if those are not unique, its path from their common parent."""
    resolved_paths = [path.resolve() for path in paths]
    resolved_paths = [path.parent if path.name == "result.nc" else path for path in resolved_paths]
    for path, resolved_path in zip(paths, resolved_paths, strict=True):
        if resolved_paths.count(resolved_path) > 1:
            raise InputError(f"{path}: this result is given twice; give different results")
    names = [path.name for path in resolved_paths]
    if len(set(names)) == len(names):
        return names
    common_parent = os.path.commonpath(resolved_paths)
    return [path.relative_to(common_parent).as_posix() for path in resolved_paths]


def _write_comparison(results: dict[str, xr.DataTree], table: pd.DataFrame, directory: Path) -> None:
    from bayesunmix.diagnostics.comparison import pointwise
    from bayesunmix.io.tabular.cells import escape_formula
    from bayesunmix.report.comparison import plot_comparison, plot_ranking

    table_path, pixels_path, chart_path, map_path = (directory / name for name in COMPARISON_FILE_NAMES)
    table.rename(index=escape_formula).to_csv(table_path, index_label="model", encoding="utf-8-sig")
    scores = pointwise(results)
    pixels = scores.drop_dims("model").to_dataframe()
    for name in results:
        for variable in "elpd", "pareto_k":
            pixels[f"{variable}_{name}"] = scores[variable].sel(model=name).values
    pixels.map(lambda cell: escape_formula(cell) if isinstance(cell, str) else cell).to_csv(
        pixels_path, index=False
    )
    plot_ranking(table).savefig(chart_path, dpi=150)
    plot_comparison(results).savefig(map_path, dpi=150)


def _run_compare(arguments: argparse.Namespace) -> None:
    from bayesunmix.diagnostics.comparison import rank_models, summarize_ranking
    from bayesunmix.io.output.atomic import atomic_output_directory
    from bayesunmix.io.results import read_result
    from bayesunmix.result.integrity import wrap_result_errors

    with ExitStack() as stack:
        trees = [stack.enter_context(read_result(path)) for path in arguments.results]
        results = dict(zip(_name_results(arguments.results), trees, strict=True))
        stack.enter_context(wrap_result_errors(" or ".join(map(str, arguments.results))))
        table = rank_models(results)
        if arguments.out:
            with atomic_output_directory(
                arguments.out, COMPARISON_FILE_NAMES, arguments.overwrite
            ) as staging_directory:
                _write_comparison(results, table, staging_directory)
    remarks = table["diag_elpd"].str.replace("\N{COMBINING CIRCUMFLEX ACCENT}", "")  # it breaks the alignment
    print(
        table[[*PRINTED_DECIMALS, "verdict"]].round(PRINTED_DECIMALS).assign(remarks=remarks).to_string(),
        end="\n\n",
    )
    print(*summarize_ranking(table), sep="\n")
    print(
        f"Table and map: {arguments.out.resolve()}"
        if arguments.out
        else "For a map of the differences, add --out DIR."
    )


def register_command(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("compare", help="rank results of one cube by how well they predict it")
    parser.add_argument(
        "results", type=Path, nargs="+", metavar="DIR", help="result directories, or their result.nc"
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="directory for the table, its chart and the map"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier comparison there")
    parser.set_defaults(run_command=_run_compare)
