"""Comparison of two lists of band names."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from bayesunmix.core.names import normalize_name
from bayesunmix.core.types import BoolArray, IndexArray, Vector
from bayesunmix.inputs.resampling import MAX_MULTISPECTRAL_BANDS, MISSING_INDEX
from bayesunmix.inputs.sensors import parse_band_key, parse_common_name

NOMINAL_CENTRES = {  # nm, by STAC's common name
    "coastal": 443,
    "blue": 485,
    "green": 560,
    "red": 660,
    "rededge1": 704,
    "rededge": 720,
    "rededge2": 740,
    "rededge3": 783,
    "nir": 835,
    "nir08": 865,
    "nir09": 945,
    "cirrus": 1374,
    "swir16": 1610,
    "swir22": 2200,
}
NOMINAL_CENTRE_TOLERANCE = 0.05  # relative; Landsat 8's `nir` is 3.6% from the nominal centre
NUMBERED_NAME_PATTERN = re.compile(r"(?P<prefix>\D*)(?P<number>\d{1,6})(\.0)?")
# The prefix of names that software generates from a band's index in the file.
GENERATED_PREFIX_PATTERN = re.compile(r"|.*(band|layer).*")


def compute_band_key(name: str) -> str:
    """Return the key that all spellings of a band's name share, such as "B4" for b04 and SR_B4."""
    normalized_name = normalize_name(name)
    return (
        parse_band_key(normalized_name)
        or parse_common_name(normalized_name)
        or re.sub(r"[ _]|(?<=\D)-(?=\D)", "", normalized_name)
    )


def _parse_numbered_names(names: Sequence[str]) -> tuple[str, list[int]]:
    """Return the common prefix and the numbers of names such as "Band 1", or no numbers for other names."""
    matches = [match for name in names if (match := NUMBERED_NAME_PATTERN.fullmatch(normalize_name(name)))]
    prefixes = {match["prefix"] for match in matches}
    if len(matches) < len(names) or len(prefixes) != 1:
        return "", []
    return prefixes.pop(), [int(match["number"]) for match in matches]


def is_enumeration(names: Sequence[str]) -> bool:
    """Return whether `names` count the bands from 0 or 1, in any order, and so may be mere indices."""
    _, numbers = _parse_numbered_names(names)
    return bool(numbers) and any(
        sorted(numbers) == list(range(first, first + len(numbers))) for first in (0, 1)
    )


def _are_generated(names: Sequence[str]) -> bool:
    prefix, _ = _parse_numbered_names(names)
    return is_enumeration(names) and GENERATED_PREFIX_PATTERN.fullmatch(prefix) is not None


def infer_spectral_order(names: Sequence[str]) -> IndexArray | None:
    """Return the indices that sort `names` by band number or colour, or None if they state neither."""
    keys = [compute_band_key(name) for name in names]
    if keys and all(key in NOMINAL_CENTRES for key in keys):
        return np.argsort([NOMINAL_CENTRES[key] for key in keys], kind="stable")
    if keys and all(re.fullmatch(r"B(\d+|8A)", key) for key in keys):
        return np.argsort([float(key[1:].replace("A", ".5")) for key in keys], kind="stable")
    _, numbers = _parse_numbered_names(names)
    return np.argsort(numbers, kind="stable") if is_enumeration(names) else None


def _look_up_keys(source_keys: list[str], target_keys: list[str], is_used: BoolArray) -> IndexArray | None:
    """Return the source index of each target key, if one side has every band of the other exactly once."""
    source_counts = Counter(source_keys)
    target_counts = Counter(target_keys)
    used_keys = {key for key, is_band_used in zip(target_keys, is_used, strict=True) if is_band_used}
    shared_keys = used_keys & source_counts.keys()
    is_unique = all(source_counts[key] == target_counts[key] == 1 for key in shared_keys)
    is_nested = shared_keys == used_keys or source_counts.keys() <= target_counts.keys()
    if not (shared_keys and is_unique and is_nested):
        return None
    indices_by_key = {key: index for index, key in enumerate(source_keys)}
    return np.array([indices_by_key.get(key, MISSING_INDEX) for key in target_keys])


def _label_centres(centres: Vector, keys: list[str]) -> list[str]:
    """Return for each of `centres` the common name among `keys` that denotes it, or else a unique label."""
    labels = [f"{index}: {centre:g} nm" for index, centre in enumerate(centres)]
    for key in keys:
        if key in NOMINAL_CENTRES:
            deviations = np.nan_to_num(np.abs(centres / NOMINAL_CENTRES[key] - 1), nan=np.inf)
            if deviations.min() <= NOMINAL_CENTRE_TOLERANCE:
                labels[deviations.argmin()] = key
    return labels


def _iterate_key_pairs(
    source_names: list[str],
    target_names: list[str],
    source_wavelengths: Vector | None,
    target_wavelengths: Vector | None,
) -> Iterator[tuple[list[str], list[str]]]:
    """Yield the keys of the source and of the target under each convention, the strictest first."""
    source_keys = list(map(compute_band_key, source_names))
    target_keys = list(map(compute_band_key, target_names))
    has_equal_counts = len(source_names) == len(target_names)
    # "Band 1" to "Band 6" need not be the first six of "Band 1" to "Band 7".
    if has_equal_counts or not _are_generated(min(source_names, target_names, key=len)):
        yield source_names, target_names
        yield list(map(normalize_name, source_names)), list(map(normalize_name, target_names))
        # The generated name "Band 2" need not be a sensor's B2.
        source_has_indices = "band" in normalize_name("".join(source_names))
        if has_equal_counts or source_has_indices or not _are_generated(target_names):
            yield source_keys, target_keys
    if target_wavelengths is not None and len(target_wavelengths) <= MAX_MULTISPECTRAL_BANDS:
        yield source_keys, _label_centres(target_wavelengths, source_keys)
    if source_wavelengths is not None and len(source_wavelengths) <= MAX_MULTISPECTRAL_BANDS:
        yield _label_centres(source_wavelengths, target_keys), target_keys


def match_band_names(
    source_names: list[str],
    target_names: list[str],
    is_used: BoolArray,
    source_wavelengths: Vector | None = None,
    target_wavelengths: Vector | None = None,
) -> IndexArray | None:
    """Find each band of a target among the bands of a source, by name.

    Parameters
    ----------
    source_names, target_names : list of str
        The name of each band. A list is empty if the bands have no names.
    is_used : ndarray of bool, shape (target band,)
        The bands of the target that are required.
    source_wavelengths, target_wavelengths : ndarray, optional
        The band centres in nm, which common names such as "red" on the other side are compared with.

    Returns
    -------
    ndarray of int, shape (target band,), or None
        The index in the source, or `MISSING_INDEX`. None if a name is repeated, or if each side has a band
        that the other lacks, as the names may then follow different conventions.
    """
    if source_names and source_names == target_names:
        return np.arange(len(target_names))
    key_pairs = _iterate_key_pairs(source_names, target_names, source_wavelengths, target_wavelengths)
    candidates = [
        indices
        for source_keys, target_keys in key_pairs
        if target_keys and (indices := _look_up_keys(source_keys, target_keys, is_used)) is not None
    ]
    return max(candidates, key=lambda indices: np.sum(indices != MISSING_INDEX), default=None)
