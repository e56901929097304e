"""Conversion between named values and the xarray group that stores them under a schema."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

type StoredValues = dict[str, Any]  # arrays, numbers and strings, by stored name

# The exceptions that decoding raises for a group that violates its schema, or whose file is corrupt.
DECODING_ERRORS = (KeyError, IndexError, TypeError, ValueError, OSError)


@dataclass(frozen=True)
class VariableSpec:
    """The layout of one stored value. A scalar string is an attribute, and any other value a variable."""

    dims: str = ""  # space-separated; a name that ends in "?" is absent from a value of lower rank
    dtype: type = float
    finite: bool = True  # whether NaN and infinities are rejected

    def get_dims(self, rank: int) -> tuple[str, ...]:
        """Return the dimensions of a value with `rank` axes."""
        dims = self.dims.split()
        return tuple(dim.rstrip("?") for dim in dims if rank == len(dims) or not dim.endswith("?"))


type Schema = Mapping[str, VariableSpec]


def build_group(schema: Schema, values: StoredValues) -> xr.Dataset:
    """Return a group with copies of `values`, except those that are None."""
    attributes = {name: value for name, value in values.items() if isinstance(value, str)}
    variables: dict[str, Any] = {
        name: (schema[name].get_dims(np.ndim(value)), np.array(value, schema[name].dtype))
        for name, value in values.items()
        if value is not None and name not in attributes
    }
    return xr.Dataset(variables, attrs=attributes)


def _read_variable(name: str, variable: xr.Variable, spec: VariableSpec) -> Any:
    """Validate `variable` against `spec`, and return it as a scalar, a list of strings or an array."""
    if variable.dims != spec.get_dims(variable.ndim):
        raise ValueError(f"{name!r} has the dimensions {variable.dims}; expected {tuple(spec.dims.split())}")
    if spec.dtype is str:
        return [str(item) for item in variable.values]
    if not np.can_cast(variable.dtype, spec.dtype, "same_kind"):
        raise ValueError(f"{name!r} has the type {variable.dtype}; expected {spec.dtype.__name__}")
    array: np.ndarray = np.array(variable.values, spec.dtype, order="C")
    if spec.finite and not np.isfinite(array).all():
        raise ValueError(f"{name!r} has {np.sum(~np.isfinite(array))} values that are not finite")
    return array if array.ndim else array.item()


def read_group(schema: Schema, group: xr.Dataset) -> StoredValues:
    """Return the values that `group` holds, as Python scalars, lists of strings and C-contiguous copies.

    Raises ValueError if a variable is not in `schema`, or differs from its specification. A missing
    variable is omitted, so that the caller's lookup raises KeyError unless it is optional.
    """
    for dim, size in group.sizes.items():
        row_count = group.sizes.get(str(dim).removeprefix("other_"), size)
        if size != row_count:
            raise ValueError(f"the matrices along {dim!r} are not square: their shape is {(row_count, size)}")
    values = {
        name: str(value) for name, value in group.attrs.items() if schema.get(name) == VariableSpec(dtype=str)
    }
    for name, variable in group.variables.items():
        if name not in schema:
            raise ValueError(f"the variable {name!r} is unknown")
        values[name] = _read_variable(str(name), variable, schema[str(name)])
    return values


def describe_decoding_error(error: Exception) -> str:
    """Return the cause of one of `DECODING_ERRORS`, in one line."""
    return f"{error} is missing" if isinstance(error, KeyError) else " ".join(str(error).split())
