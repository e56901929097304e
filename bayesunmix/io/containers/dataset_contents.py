"""The variables and attributes of a file or an xarray object, by their paths."""

import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, Self

import numpy as np
import xarray as xr

from bayesunmix.core.errors import InputError
from bayesunmix.inputs.band_variables import decode_text
from bayesunmix.io.containers.variable_names import get_base_name


def drop_single_date[T: (xr.Variable, xr.DataArray)](array: T) -> T:
    """Return `array` without its time axis, if that has length 1."""
    return array.isel(time=0) if array.sizes.get("time") == 1 else array


@dataclass(frozen=True)
class DatasetContents:
    """The lazy variables and the attributes of all groups. A path is such as "location/lat"."""

    variables: dict[str, xr.Variable]
    attrs_by_group: dict[str, dict[str, Any]]  # the root group is ""
    path: Path | None = None  # None for an object in memory

    @classmethod
    def from_groups(cls, groups: Mapping[str, xr.Dataset], path: Path | None = None) -> Self:
        """Collect the contents of `groups`. A time axis of length 1 is dropped."""
        variables = {
            f"{group_path}/{name}".lstrip("/"): drop_single_date(variable)
            for group_path, dataset in groups.items()
            for name, variable in dataset.variables.items()
        }
        return cls(variables, {name.strip("/"): dataset.attrs for name, dataset in groups.items()}, path)

    def collect_attrs(self, name: str) -> dict[str, Any]:
        """Return the attributes of the variable `name`, and those that it inherits from its groups."""
        attrs: dict[str, Any] = {}
        for group in reversed(PurePosixPath(name).parents):
            attrs |= self.attrs_by_group.get("/".join(group.parts), {})
        return attrs | self.variables[name].attrs

    def sort_by_proximity(self, name: str) -> Self:
        """Return the contents with the variables of the group of `name` first, then those of its parents."""
        groups = PurePosixPath(name).parents

        def count_separating_groups(other_name: str) -> int:
            return len(set(groups) ^ set(PurePosixPath(other_name).parents))

        names = sorted(self.variables, key=count_separating_groups)
        return replace(self, variables={name: self.variables[name] for name in names})

    def find_paths(self, pattern: str) -> list[str]:
        """Return the paths of the variables that end in the regular expression `pattern`."""
        return [name for name in self.variables if re.search(f"(?:^|/)(?:{pattern})$", name)]

    def find_variable(self, names: Iterable[Hashable], length: int | None = None) -> xr.Variable | None:
        """Return the first of `names` in any group, ignoring case. With `length`, only vectors match."""
        for name in names:
            for variable_path, variable in self.variables.items():
                has_name = get_base_name(variable_path).lower() == str(name).lower()
                if has_name and (length is None or variable.shape == (length,)):
                    return variable
        return None

    def read_text(self, name: str) -> str:
        """Return the text in the variable `name` of any group, or "" if there is none."""
        variable = self.find_variable([name])
        return "" if variable is None else "".join(map(decode_text, np.ravel(variable.values)))


def get_required_attribute(attrs: Mapping[str, Any], name: str) -> Any:
    """Return the attribute `name`, or raise `InputError` if the product lacks it."""
    if name not in attrs:
        raise InputError(f"the attribute {name!r} is missing; expected the product as it is distributed")
    return attrs[name]


def get_positive_attribute(attrs: Mapping[str, Any], name: str) -> float:
    """Return the attribute `name`, or raise `InputError` unless it is a finite number above 0."""
    value = float(get_required_attribute(attrs, name))
    if not 0 < value < np.inf:
        raise InputError(f"the attribute {name!r} is {value:g}; expected a finite number above 0")
    return value
