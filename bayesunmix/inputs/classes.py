"""Selection and merging of a library's classes."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

import xarray as xr

from bayesunmix.core.errors import InputError
from bayesunmix.core.names import format_names, normalize_name
from bayesunmix.inputs.library import LibraryLike, as_library

type ClassSelection = str | Sequence[str] | Mapping[str, str | Sequence[str]]


def _parse_selection(selection: ClassSelection, class_names: list[str]) -> Mapping[str, str | Sequence[str]]:
    """Return the patterns that each selected class is made of, by its new name."""
    if isinstance(selection, Mapping):
        return selection
    patterns: dict[str, list[str]] = {}
    for item in selection.split(",") if isinstance(selection, str) else selection:
        new_name, separator, members = (text.strip() for text in str(item).partition("="))
        if separator and item not in class_names:
            patterns.setdefault(new_name, []).extend(members.split("+"))
        else:
            matching_names = (name for name in class_names if normalize_name(name) == normalize_name(item))
            patterns.setdefault(next(matching_names, item.strip(" *")), []).append(item)
    return patterns


def _find_matching_rows(labels: list[str], pattern: str) -> list[int]:
    """Return the indices of the `labels` that match the case-insensitive glob `pattern`."""
    escaped_pattern = normalize_name(pattern).replace("[", "[[]")
    rows = [row for row, label in enumerate(labels) if fnmatchcase(normalize_name(label), escaped_pattern)]
    if not rows:
        choices = format_names(list(dict.fromkeys(labels)))
        raise InputError(f"the library has no class {pattern!r}; choose from {choices}")
    return rows


def select_classes(library: LibraryLike, classes: ClassSelection) -> xr.DataArray:
    """Return the spectra of `classes`, in that order.

    The forms are `["soil", "pv"]`, and for merging `{"plant": ["pv", "npv"]}` or `"plant=pv+npv"`.
    Names are case-insensitive, and `*` is a wildcard.
    """
    spectra = as_library(library)
    labels = spectra["endmember"].values.tolist()
    new_labels: dict[int, str] = {}  # by row
    for new_name, patterns in _parse_selection(classes, list(dict.fromkeys(labels))).items():
        for pattern in [patterns] if isinstance(patterns, str) else patterns:
            for row in _find_matching_rows(labels, pattern):
                if new_labels.setdefault(row, new_name) != new_name:
                    raise InputError(
                        f"the class {labels[row]!r} is in both {new_labels[row]!r} and {new_name!r}; "
                        "assign it to only one"
                    )
    selected = spectra.isel(spectrum=list(new_labels))
    return selected.assign_coords(endmember=("spectrum", list(new_labels.values())))
