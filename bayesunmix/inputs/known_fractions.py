"""Conversion of the accepted forms of known fractions to an array (pixel, endmember)."""

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bayesunmix.core.errors import InputError
from bayesunmix.core.names import normalize_name
from bayesunmix.core.types import Matrix
from bayesunmix.inputs.cube import as_numbers
from bayesunmix.inputs.unmixing_input import UnmixingInput

type FractionsLike = xr.DataArray | pd.DataFrame | Mapping[Any, Any] | ArrayLike

ROW_SUM_TOLERANCE = 0.02  # allows for rounding


def _convert_labelled_fractions(fractions: FractionsLike | None) -> pd.DataFrame | ArrayLike | None:
    """Convert a mapping by sample or a 2-D DataArray to a DataFrame, and return others unchanged."""
    if isinstance(fractions, Mapping):
        return pd.DataFrame.from_dict(dict(fractions), orient="index")
    if isinstance(fractions, xr.DataArray) and fractions.ndim == 2:
        return fractions.to_pandas()
    return fractions


def _match_columns(unmixing_input: UnmixingInput, columns: list[Hashable]) -> tuple[list[str], list[int]]:
    """Return the updated class names, and the class index of each of `columns`.

    A column either matches a known class by name, or gives its name to the next unknown class.
    """
    class_names = list(unmixing_input.class_names)
    known_count = len(unmixing_input.known_spectra)
    unnamed_indices = list(range(known_count, len(class_names)))
    class_indices = {normalize_name(name): index for index, name in enumerate(class_names[:known_count])}
    keys = [normalize_name(column) for column in columns]
    for column, key in zip(columns, keys, strict=True):
        if keys.count(key) > 1:
            raise InputError(f"known_fractions has several columns named {column!r}; give each a unique name")
        if column in class_names[:known_count]:  # a mapping's classes may differ only in case
            class_indices[key] = class_names.index(str(column))
        if key in class_indices:
            continue
        if not unnamed_indices:
            raise InputError(
                f"known_fractions has the column {column!r}, which is not among the {len(class_names)} "
                "endmembers; correct the name, or increase the number of endmembers"
            )
        class_indices[key] = unnamed_indices.pop(0)
        class_names[class_indices[key]] = str(column)
    return class_names, [class_indices[key] for key in keys]


def _match_rows(valid_mask: xr.DataArray, labels: list[Hashable]) -> list[int]:
    """Return the flat pixel index of each label: a sample name, or an index if the cube has no names."""
    sample_names = valid_mask["pixel"].values if "pixel" in valid_mask.coords else range(valid_mask.size)
    sample_keys = [normalize_name(name) for name in sample_names]
    keys = [normalize_name(label) for label in labels]
    if keys == sample_keys:
        return list(range(len(keys)))
    pixel_indices = pd.Series(range(len(sample_keys)), sample_keys)
    key_counts = Counter(keys)
    for label, key in zip(labels, keys, strict=True):
        if key not in pixel_indices.index:
            raise InputError(
                f"known_fractions has the sample {label!r}, which the table lacks; correct the name"
            )
        if np.ndim(pixel_indices[key]) > 0 or key_counts[key] > 1:
            raise InputError(f"the sample name {label!r} is used twice; give each row a unique name")
    return [int(pixel_indices[key]) for key in keys]


def _normalize_fractions(fractions: Matrix) -> Matrix:
    """Convert percentages to fractions, validate the row sums, and remove their rounding errors."""
    is_complete = np.isfinite(fractions).all(1)
    if is_complete.any() and np.allclose(fractions[is_complete].sum(1), 100, rtol=ROW_SUM_TOLERANCE):
        fractions = fractions / 100
    sums = np.nansum(fractions, axis=1)
    is_invalid = (
        (sums > 1 + ROW_SUM_TOLERANCE)
        | (is_complete & (sums < 1 - ROW_SUM_TOLERANCE))
        | (fractions < 0).any(1)
    )
    if is_invalid.any():
        row = is_invalid.argmax()
        raise InputError(
            f"the known fractions of row {row} (0-based) sum to {sums[row]:g}; expected values from 0 to 1 "
            "that sum to 1, with any solvent or filler counted as an endmember"
        )
    return np.asarray(fractions / np.where(is_complete | (sums > 1), sums, 1)[:, None])


def match_known_fractions(
    unmixing_input: UnmixingInput, known_fractions: FractionsLike | None
) -> tuple[UnmixingInput, Matrix]:
    """Align `known_fractions` with the valid pixels and the classes.

    Returns the input with unknown classes named after the columns of `known_fractions`, and the fractions
    (pixel, endmember), which are NaN where nothing was measured.
    """
    valid_mask = unmixing_input.pixels.valid_mask
    class_count = len(unmixing_input.class_names)
    fractions = np.full((valid_mask.size, class_count), np.nan)
    table = _convert_labelled_fractions(known_fractions)
    if isinstance(table, pd.DataFrame):
        class_indices = list(range(class_count))
        if list(table.columns) != class_indices:
            class_names, class_indices = _match_columns(unmixing_input, list(table.columns))
            unmixing_input = replace(unmixing_input, class_names=class_names)
        rows = _match_rows(valid_mask, list(table.index))
        fractions[np.ix_(rows, class_indices)] = as_numbers(table, "argument known_fractions")
    elif table is not None:
        values = as_numbers(table, "argument known_fractions")
        expected_shape = (*valid_mask.shape, class_count)
        if values.shape != expected_shape:
            raise InputError(
                f"the known fractions have shape {values.shape}; expected {expected_shape}, "
                "with NaN where nothing was measured"
            )
        fractions[:] = values.reshape(-1, class_count)
    return unmixing_input, _normalize_fractions(fractions)[valid_mask.values.ravel()]
