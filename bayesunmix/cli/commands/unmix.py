"""`bayesunmix unmix`: from a cube's file to a result directory."""

import argparse
import hashlib
import json
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from bayesunmix.cli.file_unmixing import CHECKPOINT_DIRECTORY_NAME, InputFiles, unmix_files
from bayesunmix.cli.flags import FlagSpecs, Subparsers, add_flags, collect_keywords
from bayesunmix.cli.library_flags import KNOWN_FRACTION_FLAGS, LIBRARY_FLAGS
from bayesunmix.cli.messages import print_error
from bayesunmix.cli.model_flags import add_model_flags, collect_model_keywords
from bayesunmix.cli.reading_flags import add_reading_flags, collect_reading_keywords
from bayesunmix.core.errors import InputError

# `--each` recognises a finished result by a hash of the other arguments; these cannot change a result.
UNHASHED_ARGUMENTS = (
    "cube",
    "out",
    "overwrite",
    "run_command",
    "progressbar",
    "cores",
    "client",
    "tile_size",
)


def _hash_command(inputs: InputFiles, arguments: argparse.Namespace) -> str:
    """Return a hash of the options, and of the names, sizes and modification times of the input files."""
    options = {name: value for name, value in vars(arguments).items() if name not in UNHASHED_ARGUMENTS}
    file_versions = sorted(
        (path.name, path.stat().st_size, path.stat().st_mtime_ns)
        for path in inputs.list_paths()
        if path.is_file() and not path.name.endswith(".aux.xml")  # viewers add their statistics to those
    )
    description = json.dumps([file_versions, options], default=lambda path: path.name, sort_keys=True)
    return hashlib.sha256(description.encode()).hexdigest()


def _has_finished_result(output_directory: Path, command_hash: str) -> bool:
    from bayesunmix.io.results import read_result

    with suppress(InputError), read_result(output_directory) as result:
        has_checkpoint = (output_directory / CHECKPOINT_DIRECTORY_NAME).exists()
        return result.attrs.get("command") == command_hash and not has_checkpoint
    return False


def _unmix_each_cube(inputs: InputFiles, arguments: argparse.Namespace, keywords: dict[str, Any]) -> None:
    """Write one directory per cube. A failure does not stop the others, and finished cubes are skipped."""
    from bayesunmix.io.mask_sources import check_shared_masks

    check_shared_masks(inputs.cube_options.get("mask", []), inputs.cube, inputs.cube_options.get("mask_kind"))
    names = [path.absolute().stem for path in inputs.cube]
    repeated_name, repeat_count = Counter(name.casefold() for name in names).most_common(1)[0]
    if repeat_count > 1:
        raise InputError(
            f"{repeat_count} of the cubes are named {repeated_name!r}, and would share a directory; "
            "give one of them"
        )
    failed_names = []
    for position, (path, name) in enumerate(zip(inputs.cube, names, strict=True), 1):
        cube_inputs = replace(inputs, cube=[path])
        output_directory = arguments.out / name
        command_hash = _hash_command(cube_inputs, arguments)
        heading = f"[{position}/{len(names)}] {path}"
        if not arguments.overwrite and _has_finished_result(output_directory, command_hash):
            print(f"{heading}: already done", flush=True)
            continue
        print(heading, flush=True)
        attributes = cube_inputs.to_attributes() | {"command": command_hash}
        try:
            unmix_files(
                cube_inputs, output_directory, arguments.overwrite, attributes, arguments.format, **keywords
            )
        except Exception as error:
            print_error(str(error) if isinstance(error, InputError) else f"{path}: {error!r}")
            failed_names.append(path.name)
    if failed_names:
        raise InputError(
            f"{len(failed_names)} of {len(names)} cubes failed, the first being {failed_names[0]}; "
            "fix them and run again, which skips the others"
        )


def _collect_file_options(
    arguments: argparse.Namespace, file_option: str, flags: FlagSpecs
) -> dict[str, Any]:
    """Return the keywords for reading the file of `file_option`, which `flags` require."""
    options = collect_keywords(arguments, flags)
    if options and getattr(arguments, file_option) is None:
        flag = next(iter(options)).replace("_", "-")
        file_flag = file_option.replace("_", "-")
        raise InputError(
            f"--{flag} applies to the file of --{file_flag}, and none was given; add --{file_flag} FILE"
        )
    return {name.removeprefix(f"{file_option}_"): value for name, value in options.items()}


def _collect_unmix_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the keywords of `unmix`, after reading the known fractions and the applied result."""
    keywords = collect_model_keywords(arguments) | {"n_endmembers": arguments.k}
    fraction_options = _collect_file_options(arguments, "known_fractions", KNOWN_FRACTION_FLAGS)
    if arguments.known_fractions:
        from bayesunmix.io.tabular.fractions import read_fractions

        known_fractions = read_fractions(arguments.known_fractions, **fraction_options)
        keywords["known_fractions"] = known_fractions
        if arguments.k is None and arguments.library is None:
            keywords["n_endmembers"] = known_fractions.shape[1]
    if arguments.apply:
        from bayesunmix.io.results import read_result

        keywords["apply"] = read_result(arguments.apply)
    return keywords


def _list_other_paths(arguments: argparse.Namespace) -> list[Path]:
    """Return the files of `--known-fractions` and `--apply`, and those that the band options may name."""
    from bayesunmix.io.results import find_result_path

    paths = [arguments.known_fractions, arguments.apply and find_result_path(arguments.apply)]
    band_options = arguments.wavelengths, arguments.fwhm, arguments.library_wavelengths
    paths += [text for text in band_options if text and Path(text).is_file()]
    return [Path(path) for path in paths if path]


def _collect_input_files(arguments: argparse.Namespace) -> InputFiles:
    return InputFiles(
        cube=arguments.cube,
        library=arguments.library,
        cube_options=collect_reading_keywords(arguments),
        library_options=_collect_file_options(arguments, "library", LIBRARY_FLAGS),
        regions=arguments.regions,
        other_paths=_list_other_paths(arguments),
    )


def _run_unmix(arguments: argparse.Namespace) -> None:
    keywords = _collect_unmix_keywords(arguments)
    inputs = _collect_input_files(arguments)
    try:
        if arguments.each:
            _unmix_each_cube(inputs, arguments, keywords)
        else:
            unmix_files(
                inputs,
                arguments.out,
                arguments.overwrite,
                inputs.to_attributes(),
                arguments.format,
                **keywords,
            )
    except KeyboardInterrupt:
        if arguments.each or (arguments.out / CHECKPOINT_DIRECTORY_NAME).is_dir():
            raise KeyboardInterrupt("the finished blocks are kept, and the same command resumes") from None
        raise


def register_command(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("unmix", help="turn a cube into fraction maps, intervals and a report")
    parser.add_argument(
        "cube",
        type=Path,
        nargs="+",
        metavar="CUBE",
        help="an image or a table, a product's directory, or one file per band",
    )
    parser.add_argument(
        "-k",
        type=int,
        help="the number of materials; those not in the library are learnt. With neither, it is estimated",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="directory for the results")
    parser.add_argument(
        "--format",
        choices=("geotiff", "envi", "zarr"),
        default="geotiff",
        help="envi: in place of the GeoTIFFs; zarr: in place of result.nc",
    )
    parser.add_argument(
        "--each", action="store_true", help="every CUBE is a scene, and gets a directory in DIR"
    )
    parser.add_argument("--regions", type=Path, metavar="FILE", help="labels of regions, to write totals.csv")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier result in DIR")
    source_flags = parser.add_argument_group("endmembers and known fractions")
    source_flags.add_argument(
        "--library",
        type=Path,
        metavar="FILE",
        help="a file or directory of spectra, a raster of labels, or 'cover' for vegetation and soil",
    )
    source_flags.add_argument(
        "--apply",
        type=Path,
        metavar="DIR",
        help="an earlier result, whose endmembers and model are used for this cube",
    )
    source_flags.add_argument(
        "--known-fractions",
        type=Path,
        metavar="FILE",
        help="nmf: a table of fractions measured in some samples",
    )
    add_flags(parser, "reading the library", LIBRARY_FLAGS)
    add_flags(parser, "reading the known fractions", KNOWN_FRACTION_FLAGS)
    add_reading_flags(parser)
    add_model_flags(parser)
    parser.set_defaults(run_command=_run_unmix)
