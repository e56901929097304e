"""The options that settle how an ambiguous table is read."""

from dataclasses import asdict, dataclass

from bayesunmix.core.errors import InputError

ORIENTATIONS = ("rows", "columns")


@dataclass(frozen=True)
class TableOptions:
    """The keywords of `read_cube` and `read_library` that apply only to tables."""

    spectra_in: str | None = None  # "rows" or "columns"
    sheet: str | None = None  # the name of a workbook's worksheet
    value_column: str | None = None  # the name, or the number from 1, of the column of measured values

    def __post_init__(self) -> None:
        check_orientation("spectra_in", self.spectra_in)

    def check_unset(self) -> None:
        """Raise `InputError` if an option is set. The readers of other formats call this."""
        for name, value in asdict(self).items():
            if value is not None:
                raise InputError(f"{name} is {value!r}, but it applies only to tables; omit {name}")


def check_orientation(name: str, orientation: str | None) -> None:
    """Raise `InputError` unless the value of the option `name` is "rows", "columns" or None."""
    if orientation not in (None, *ORIENTATIONS):
        raise InputError(f"{name} is {orientation!r}; choose from {', '.join(ORIENTATIONS)}")


def format_option(name: str) -> str:
    """Return the keyword `name` with its command-line flags, for an error message."""
    flag = name.replace("_", "-")
    return f"{name} (--{flag}, or --library-{flag})"


DEFAULT_TABLE_OPTIONS = TableOptions()
