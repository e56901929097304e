"""Read the input files, call `unmix`, and write the result directory. `unmix` and `demo` share this."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bayesunmix.core.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

CHECKPOINT_DIRECTORY_NAME = "unfinished"  # within the output directory


@dataclass(frozen=True)
class InputFiles:
    """The files of one run, with the keywords of `read_cube` and `read_library`."""

    cube: Sequence[Path]
    library: Path | None = None
    cube_options: dict[str, Any] = field(default_factory=dict)
    library_options: dict[str, Any] = field(default_factory=dict)
    regions: Path | None = None
    other_paths: Sequence[Path] = ()  # read for other options; like the rest, they are never overwritten

    def list_paths(self) -> list[Path]:
        """Return every file that the run may read, with headers, metadata and the masks of each product."""
        from bayesunmix.io.input_files import list_input_files
        from bayesunmix.io.mask_sources import resolve_mask_paths

        paths = [*self.cube, self.library, self.regions, *self.other_paths]
        with suppress(InputError):  # `read_cube` reports a mask that is missing
            paths += resolve_mask_paths(
                self.cube_options.get("mask", []), self.cube, self.cube_options.get("mask_flags")
            )
        return [file for path in paths if path is not None for file in list_input_files(path)]

    def to_attributes(self) -> dict[str, str]:
        """Return the result's attributes that record the files' names and the reading options."""
        attributes = {"source": self.cube[0].resolve().name}
        if self.library:
            attributes["library"] = self.library.name
        if self.cube_options or self.library_options:
            options = {"cube": self.cube_options, "library": self.library_options}
            attributes["reading"] = json.dumps(options, default=lambda path: path.name)
        return attributes


def _read_inputs(inputs: InputFiles) -> tuple[xr.DataArray, xr.DataArray | None]:
    """Return the cube and the library. The regions are read too, so that they fail before the sampling."""
    from bayesunmix.io.cubes import read_cube
    from bayesunmix.io.libraries import read_library
    from bayesunmix.io.regions import read_regions

    cube = read_cube(inputs.cube, **inputs.cube_options)
    library = read_library(inputs.library, cube=cube, **inputs.library_options) if inputs.library else None
    if inputs.regions:
        read_regions(inputs.regions, cube)
    return cube, library


def _prefix_file_names(message: str, inputs: InputFiles, checkpoint: Path) -> str:
    """Return `message`, preceded by the names of the cube and the library unless it names a file already."""
    if message.startswith((f"{inputs.cube[0].absolute()}: ", f"{checkpoint.absolute()}: ")):
        return message
    if inputs.library:
        return f"{inputs.cube[0]} with {inputs.library}: {message}"
    return f"{inputs.cube[0]}: {message}"


def _print_summary(result: xr.DataTree, report_path: Path) -> None:
    for note in result.attrs["notes"].splitlines():
        print(note)
    print(f"Verdict: {result.attrs['verdict']}.", *result.attrs["verdict_reasons"].splitlines(), sep="\n  ")
    print(f"Results: {report_path.parent}\nReport: {report_path}", flush=True)


def unmix_files(
    inputs: InputFiles,
    output_directory: Path,
    overwrite: bool,
    attributes: dict[str, str],
    output_format: str = "geotiff",
    **unmix_keywords: Any,
) -> None:
    """Unmix `inputs`, and write the result with `attributes`. All files appear together, or none does."""
    from bayesunmix.io.files import wrap_read_errors
    from bayesunmix.io.output.atomic import atomic_output_directory
    from bayesunmix.io.output.file_names import REPORT_FILE_NAME, RESULT_FILE_NAMES, TOTALS_FILE_NAME
    from bayesunmix.io.output.totals import write_totals
    from bayesunmix.io.results import check_format, list_required_file_names, write_result

    checkpoint = output_directory / CHECKPOINT_DIRECTORY_NAME
    required_names = [REPORT_FILE_NAME, *list_required_file_names(output_format)]
    if inputs.regions:
        required_names.append(TOTALS_FILE_NAME)
    stage_output = partial(
        atomic_output_directory,
        output_directory,
        (TOTALS_FILE_NAME, REPORT_FILE_NAME, *RESULT_FILE_NAMES),
        overwrite,
        required_names=required_names,
        input_paths=inputs.list_paths(),
        checkpoint=checkpoint,
    )
    # A dry run, so that an unusable output directory or format fails before the sampling.
    with stage_output(publish=False) as staging_directory:
        cube, library = _read_inputs(inputs)
        with wrap_read_errors(inputs.cube[0], allow_directory=True):
            check_format(cube, staging_directory, output_format)

    from bayesunmix.api.unmixing import unmix

    try:
        result = unmix(cube, library, checkpoint=checkpoint, **unmix_keywords)
    except InputError as error:
        raise InputError(_prefix_file_names(str(error), inputs, checkpoint)) from None
    result.attrs.update(attributes)

    from bayesunmix.api.totals import totals
    from bayesunmix.report import write_report

    with stage_output() as staging_directory:
        write_result(result, staging_directory, cube, output_format)
        if inputs.regions:
            write_totals(totals(result, inputs.regions), staging_directory / TOTALS_FILE_NAME)
        write_report(result, staging_directory / REPORT_FILE_NAME)
    _print_summary(result, output_directory.resolve() / REPORT_FILE_NAME)
