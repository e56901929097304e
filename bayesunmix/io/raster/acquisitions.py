"""The tile and date of a satellite scene, from the names of its files."""

import re
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import NamedTuple

ACQUISITION_PATTERNS = (
    # A SAFE name comes first, because it ends with the tile and the date of processing.
    r"MSIL\w\w_(?P<date>\d{8})T\d{6}_N\d{4}_R\d{3}_T(?P<tile>\d\d[A-Z]{3})",
    r"(?:T|S2[ABC]_)(?P<tile>\d\d?[A-Z]{3})_(?P<date>\d{8})",
    r"L[COET]0\d_\w{2,4}_(?P<tile>\d{6})_(?P<date>\d{8})_",
    r"HLS\.[LS]30\.T(?P<tile>\d\d[A-Z]{3})\.(?P<date>\d{7})T",
    r"-DT\d+_(?P<date>\d{8})T\d{6}Z_(?P<tile>\d{3})",  # EnMAP
    r"-DT\d+_(?P<tile>\d{3})-(?P<date>\d{8})T",  # DESIS
)


class Acquisition(NamedTuple):
    """The identity of a scene within one mission."""

    tile: str
    date: date


def find_acquisition(path: Path) -> Acquisition | None:
    """Return the acquisition in the name of `path`, of its directory, or of its SAFE product."""
    path = path.absolute()
    safe_names = [parent.name for parent in path.parents if parent.suffix == ".SAFE"]
    for name in path.name, path.parent.name, *safe_names:
        for pattern in ACQUISITION_PATTERNS:
            if name_match := re.search(pattern, name):
                date_format = "%Y%j" if len(name_match["date"]) == 7 else "%Y%m%d"
                with suppress(ValueError):  # the digits are not a date
                    return Acquisition(name_match["tile"], date.strptime(name_match["date"], date_format))
    return None
