"""`bayesunmix interpolate`: from a table of samples to maps, intervals and a report."""

import argparse
from pathlib import Path

from bayesunmix.cli.flags import FlagSpecs, Subparsers, add_flags, collect_keywords
from bayesunmix.cli.model_flags import QUIET_FLAG, SEED_FLAG
from bayesunmix.core.errors import InputError

# These are passed to `interpolate` under their own names, unless they are omitted.
INTERPOLATION_FLAGS: FlagSpecs = {
    "target": {"metavar": "WHAT", "help": "intervals for a new 'sample' (default), or the noiseless 'field'"},
    "level": {"type": float, "metavar": "P", "help": "the probability of the intervals (default: 0.9)"},
    "draws": {
        "type": int,
        "metavar": "N",
        "help": "joint draws to store in interpolation.nc (default: none)",
    },
    "folds": {
        "type": int,
        "metavar": "N",
        "default": 5,
        "help": "cross-validation folds (default: 5; 0 for none)",
    },
    "far": {"type": float, "metavar": "DISTANCE", "help": "flag targets this far from every sample"},
    "kernel": {"metavar": "NAME", "help": "exponential (default), matern32 or matern52"},
    "amplitude": {"type": float, "metavar": "SD", "help": "fix the field's latent SD"},
    "length_scale": {"type": float, "metavar": "DISTANCE", "help": "fix the kernel's length scale"},
    "nugget": {"type": float, "metavar": "SD", "help": "fix the latent SD of a sample about the field"},
    "cores": {"type": int, "metavar": "N", "help": "threads (default: all cores)"},
    "no_adapt": {"dest": "adapt", "action": "store_false", "help": "keep the errors stationary and Gaussian"},
    "seed": SEED_FLAG,
    "quiet": QUIET_FLAG,
}
INPUT_KEYWORDS = ("axes", "parts", "domain", "crs", "detection_limit", "negative_limits")
TARGET_KEYWORDS = ("at", "like", "resolution", "mask")


def _parse_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _parse_limits(text: str) -> list[float]:
    try:
        return [float(limit) for limit in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is invalid; expected a list of numbers such as 0.1,0.5"
        ) from None


def _run_interpolate(arguments: argparse.Namespace) -> None:
    from bayesunmix.io.input_files import list_input_files
    from bayesunmix.io.output.atomic import atomic_output_directory
    from bayesunmix.io.output.interpolation import INTERPOLATION_FILE_NAMES, write_interpolation

    if arguments.at and arguments.mask:
        raise InputError(
            "--mask and --at cannot be combined: --mask selects cells of a grid, and --at gives points; "
            "give one of them"
        )
    names = (*INTERPOLATION_FILE_NAMES, "report.html")
    sources = filter(None, (arguments.points, arguments.at, arguments.like, arguments.mask))
    input_paths = [path for source in sources for path in list_input_files(source)]
    with atomic_output_directory(
        arguments.out,
        names,
        arguments.overwrite,
        required_names=("interpolation.nc", "report.html"),
        input_paths=input_paths,
    ) as staging_directory:
        from bayesunmix.api.file_interpolation import interpolate_file

        model_keywords = [spec.get("dest", name) for name, spec in INTERPOLATION_FLAGS.items()]
        options = collect_keywords(arguments, [*INPUT_KEYWORDS, *TARGET_KEYWORDS, *model_keywords])
        result = interpolate_file(arguments.points, **options)
        write_interpolation(result, staging_directory)
        from bayesunmix.report.interpolation import summarize_interpolation, write_interpolation_report

        write_interpolation_report(result, staging_directory / "report.html")
    print(*result.attrs["notes"].splitlines(), *summarize_interpolation(result), sep="\n")
    print(f"Results: {arguments.out.resolve()}\nReport: {arguments.out.resolve() / 'report.html'}")


def register_command(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "interpolate", help="turn samples at points into maps, intervals and a report"
    )
    parser.add_argument("points", type=Path, metavar="POINTS", help="a CSV file with one sample a row")
    parser.add_argument(
        "--parts", type=_parse_names, required=True, metavar="A,B,C", help="the columns of the values"
    )
    parser.add_argument(
        "--xy",
        dest="axes",
        type=_parse_names,
        required=True,
        metavar="X,Y",
        help="the columns of the coordinates",
    )
    parser.add_argument(
        "--crs",
        help="the coordinates' CRS, such as EPSG:3035 (default: EPSG:4326 for columns named lon and lat)",
    )
    parser.add_argument(
        "--domain", default="simplex", metavar="NAME", help="simplex (default), positive, disk or spd"
    )
    parser.add_argument(
        "--detection-limit", type=_parse_limits, metavar="L,L,L", help="one for all parts, or one for each"
    )
    parser.add_argument("--negative-limits", action="store_true", help="read -0.5 as <0.5")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="directory for the results")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier result in DIR")
    target_flags = parser.add_argument_group(
        "targets (default: a grid of 200 to 400 cells across the samples)"
    )
    exclusive_flags = target_flags.add_mutually_exclusive_group()
    exclusive_flags.add_argument(
        "--resolution", type=float, metavar="SIZE", help="the cell size, in the units of the coordinates"
    )
    exclusive_flags.add_argument(
        "--like", type=Path, metavar="RASTER", help="the grid of this GeoTIFF or ENVI file"
    )
    exclusive_flags.add_argument(
        "--at", type=Path, metavar="CSV", help="these points, in columns named as in --xy"
    )
    target_flags.add_argument(
        "--mask", type=Path, metavar="FILE", help="keep only a raster's non-zero cells, or GeoJSON polygons"
    )
    add_flags(parser, "the model", INTERPOLATION_FLAGS)
    parser.set_defaults(run_command=_run_interpolate)
