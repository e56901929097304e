"""Selection of the variables of a dataset that are one band each."""

from collections import Counter
from typing import Any

import numpy as np

from bayesunmix.core.errors import InputError
from bayesunmix.inputs.band_variables import parse_band_labels
from bayesunmix.inputs.bands import parse_band_columns, parse_numbered_columns
from bayesunmix.inputs.sensors import (
    ANCILLARY_LAYER_PATTERN,
    MSI,
    parse_band_key,
    parse_common_name,
    rank_band_key,
)
from bayesunmix.io.containers.dataset_contents import DatasetContents
from bayesunmix.io.containers.variable_names import get_base_name

MIN_BAND_VARIABLE_COUNT = 3


def _is_band_name(name: str) -> bool:
    return bool(parse_band_key(name) or parse_common_name(name))


def _get_label(contents: DatasetContents, name: str) -> str:
    """Return the base name of a variable, or the description that rioxarray stores for `band_1` and so on."""
    base_name = get_base_name(name)
    description = contents.variables[name].attrs.get("long_name")
    if base_name.startswith("band_") and isinstance(description, str) and " " not in description:
        return description
    return base_name


def _rank_label(label: str) -> tuple[float, str]:
    key = MSI.common_names.get(parse_common_name(label)) or parse_band_key(label)
    return (rank_band_key(key) if key else np.inf), label


def _select_band_names(labels: dict[str, str]) -> list[str]:
    """Return the keys of the `labels` that are band names, or else of those that are wavelengths."""
    names = [name for name, label in labels.items() if _is_band_name(label)]
    if len(names) >= MIN_BAND_VARIABLE_COUNT:
        return names
    indices, *_ = parse_numbered_columns(list(labels.values()))
    names = [list(labels)[index] for index in indices]
    return names if "wavelength" in parse_band_columns([labels[name] for name in names]) else []


def find_band_variables(
    contents: DatasetContents, names: list[str]
) -> tuple[list[str], dict[str, Any], list[str]]:
    """Return those of `names` that are bands, such as B04, nir08 or rhos_665, their coordinates, and notes.

    A Zarr group has no order, so its bands are sorted by wavelength or band number.
    """
    labels = {name: _get_label(contents, name) for name in names}
    band_names = _select_band_names(labels)
    if not band_names:
        return [], {}, []
    [(label, count)] = Counter(labels[name] for name in band_names).most_common(1)
    if count > 1:
        groups = sorted({name.rpartition("/")[0] for name in band_names})
        raise InputError(
            f"{count} variables are the band {label!r}; set variable to one of the groups {groups}"
        )
    if contents.path is not None and contents.path.is_dir():
        band_names.sort(key=lambda name: _rank_label(labels[name]))
        band_coords = parse_band_labels([labels[name] for name in band_names])
        if "wavelength" in band_coords:
            band_names = [
                band_names[index] for index in np.argsort(band_coords["wavelength"][1], kind="stable")
            ]
    dims = contents.variables[band_names[0]].dims
    omitted_names = sorted(
        label
        for name, label in labels.items()
        if name not in band_names
        and contents.variables[name].dims == dims
        and not ANCILLARY_LAYER_PATTERN.search(label)
    )
    notes = []
    if omitted_names:
        notes.append(
            f"These variables are not recognised as bands, and are not read: {', '.join(omitted_names)}."
        )
    return band_names, parse_band_labels([labels[name] for name in band_names]), notes
