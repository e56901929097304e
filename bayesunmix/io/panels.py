"""The layout of a store's raw file: each array as panels of whole columns, each in C order."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesunmix.result.groups import DRAWS_VARIABLE

type Key = tuple[slice, ...]


@dataclass(frozen=True)
class Panel:
    """A range of columns of one array, stored contiguously."""

    axis: int  # the axis along which the array is split
    start: int  # the panel's first index along that axis
    shape: tuple[int, ...]
    offset: int  # position in the file, in values

    def split_runs(self, key: Key, values: NDArray[Any]) -> Iterator[tuple[int, NDArray[Any]]]:
        """Yield the file offset and the values of each contiguous run of the region `key`."""
        strides = [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        first = self.offset + sum(part.start * stride for part, stride in zip(key, strides, strict=True))
        partial_axes = [axis for axis, length in enumerate(self.shape) if values.shape[axis] < length]
        for index in np.ndindex(values.shape[: max(partial_axes, default=0)]):
            yield first + int(math.sumprod(index, strides[: len(index)])), values[index]


def plan_panels(
    shapes: Mapping[str, tuple[int, ...]], column_starts: Sequence[int]
) -> dict[str, list[Panel]]:
    """Return the panels of each array. Without `column_starts`, an array is one panel."""
    panels: dict[str, list[Panel]] = {name: [] for name in shapes}
    offset = 0
    for name, shape in shapes.items():
        column_axis = 2 if name == DRAWS_VARIABLE else 1
        axis = column_axis if column_starts else 0
        for start, stop in pairwise([*(column_starts or [0]), shape[axis]]):
            panel_shape = (*shape[:axis], stop - start, *shape[axis + 1 :])
            panels[name].append(Panel(axis, start, panel_shape, offset))
            offset += math.prod(panel_shape)
    return panels


def find_overlaps(panels: list[Panel], shape: tuple[int, ...], key: Key) -> Iterator[tuple[Panel, Key, Key]]:
    """Yield each panel that `array[key]` overlaps, and the overlap's key in the panel and in `array[key]`.

    `key` holds ascending slices of the first axes of an array of this `shape`.
    """
    key += (slice(None),) * (len(shape) - len(key))
    ranges = [range(length)[part] for length, part in zip(shape, key, strict=True)]
    axis = panels[0].axis
    for panel in panels:
        ends = (bisect_left(ranges[axis], panel.start + extent) for extent in (0, panel.shape[axis]))
        overlap = slice(*ends)
        indices = ranges[axis][overlap]
        if indices and all(ranges):
            panel_key = [slice(span.start, span.stop, span.step) for span in ranges]
            panel_key[axis] = slice(indices.start - panel.start, indices.stop - panel.start, indices.step)
            yield panel, tuple(panel_key), (*[slice(None)] * axis, overlap)
