"""Identification of the band in a single-band file, from a token anywhere in its name."""

import re
from collections.abc import Sequence
from pathlib import Path

from bayesunmix.inputs.sensors import (
    ANCILLARY_LAYER_PATTERN,
    MSI,
    parse_band_key,
    parse_common_name,
    rank_band_key,
)

NUMBERED_BAND_PATTERN = re.compile(r"(?<![a-z\d])(?:b|band[ _]?)0*(\d{1,4}|8a)(?![a-z\d])", re.IGNORECASE)
MAX_COMMON_NAME_WORD_COUNT = 3  # as in RED-EDGE-1


def _find_common_name(stem: str) -> str:
    """Return the last common band name among the words of `stem`, or ""."""
    # "Red edge" becomes one word, so that it is never read as the red band.
    words = re.findall(r"[^\W_]+", re.sub(r"red[\W_]edge", "rededge", stem.lower()))
    for stop in range(len(words), 0, -1):
        for start in range(max(stop - MAX_COMMON_NAME_WORD_COUNT, 0), stop):
            if common_name := parse_common_name("".join(words[start:stop])):
                return common_name
    return ""


def find_band_token(path: Path) -> str:
    """Return the band that the file name specifies: a key such as "B8A", else a common name, else ""."""
    if ANCILLARY_LAYER_PATTERN.search(path.stem):
        return ""
    band_numbers = NUMBERED_BAND_PATTERN.findall(path.stem)
    return f"B{band_numbers[-1].upper()}" if band_numbers else _find_common_name(path.stem)


def _rank_band_file(path: Path) -> float:
    """Return a number that sorts numbered bands as B8, B8A, B9, and common names by wavelength."""
    token = find_band_token(path)
    return rank_band_key(parse_band_key(token) or MSI.common_names.get(token, "B0"))


def select_band_files(paths: Sequence[Path]) -> list[Path]:
    """Return the band files among the rasters `paths` of one directory, sorted by band.

    Numbered bands take precedence over common names, and B04.tif over a derived file such as B04_clip.tif.
    """
    tokens = {path: token for path in paths if (token := find_band_token(path))}
    numbered_tokens = {path: token for path, token in tokens.items() if parse_band_key(token)}
    final_tokens = {parse_band_key(path.stem) for path in numbered_tokens}
    selected_paths = [
        path
        for path, token in (numbered_tokens or tokens).items()
        if parse_band_key(path.stem) or token not in final_tokens
    ]
    return sorted(selected_paths, key=_rank_band_file)
