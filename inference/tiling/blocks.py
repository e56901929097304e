"""Partition a scene into blocks, and group the blocks into tiles.

A *block* is sampled independently, with its own random stream, and depends only on the cube's shape and the
model. A *tile* is the blocks that one task reads and samples, so the tile size cannot change the result.
"""

import math
from collections.abc import Sequence
from itertools import batched, pairwise, product

import numpy as np
from scipy.ndimage import distance_transform_edt

from bayesunmix.core.types import BoolArray
from bayesunmix.inputs.scene import VALUES_PER_READ
from bayesunmix.inputs.windows import Window

MAX_BLOCK_ROWS = 128  # unless a block spans the image's width
MAX_HALO_FACTOR = 4  # the halo grows by at most this factor around a gap
MAX_BLOCKS_PER_TILE = 4  # by default
TASKS_PER_THREAD = 16  # by default; enough for all threads to finish at about the same time


def _split_into_parts(length: int, part_count: int) -> list[slice]:
    boundaries = (length * index // part_count for index in range(part_count + 1))
    return [slice(start, stop) for start, stop in pairwise(boundaries)]


def split_evenly(length: int, max_part_length: int) -> list[slice]:
    """Split `range(length)` into the fewest near-equal slices of at most `max_part_length`."""
    return _split_into_parts(length, math.ceil(length / max(max_part_length, 1)))


def partition_into_blocks(
    shape: tuple[int, ...], band_count: int, block_size: int, halo: int
) -> list[Window]:
    """Return windows of at most `block_size` pixels that cover `shape`, in row-major order.

    With a `halo` they are squares, which minimise its overhead. Otherwise they are strips, which are the
    fastest to read.
    """
    row_count = shape[0]
    width = math.prod(shape[1:])
    if halo:
        max_height = max(math.isqrt(block_size), block_size // width)
    else:
        block_size = min(block_size, max(VALUES_PER_READ // band_count, 1))
        rows_per_read = VALUES_PER_READ // (band_count * width)
        max_height = max(min(rows_per_read, MAX_BLOCK_ROWS, block_size), block_size // width, 1)
    strip_count = math.ceil(row_count / max_height)
    if not halo and strip_count > 1 and strip_count % 2:
        strip_count += 1  # an even count balances the load on two cores
    row_slices = _split_into_parts(row_count, min(strip_count, row_count))
    max_width = block_size // math.ceil(row_count / len(row_slices))
    return list(product(row_slices, *(split_evenly(length, max_width) for length in shape[1:])))


def get_column_starts(blocks: Sequence[Window]) -> list[int]:
    """Return the distinct first columns of `blocks`, in ascending order. A table has none."""
    return sorted({columns.start for block in blocks for columns in block[1:]})


def compute_bounding_window(windows: Sequence[Window], halo: int, shape: tuple[int, ...]) -> Window:
    """Return the smallest window that holds `windows` and their `halo`, clipped to `shape`."""
    bounds = []
    for *axis_slices, length in zip(*windows, shape, strict=True):
        start = min(axis_slice.start for axis_slice in axis_slices) - halo
        stop = max(axis_slice.stop for axis_slice in axis_slices) + halo
        bounds.append(slice(max(start, 0), min(stop, length)))
    return tuple(bounds)


def compute_gap_halo(halo: int, valid_mask: BoolArray, inner_window: Window) -> int:
    """Return `halo`, enlarged if a gap crosses the edge of `inner_window`: it is filled from all sides."""
    if not valid_mask.any():
        return MAX_HALO_FACTOR * halo
    distance_to_data = distance_transform_edt(~valid_mask)[inner_window]
    distance_to_edge = distance_transform_edt(np.pad(np.ones_like(distance_to_data), 1))[1:-1, 1:-1]
    return int(np.clip(np.max(3 * distance_to_data - distance_to_edge), halo, MAX_HALO_FACTOR * halo))


def group_into_tiles(
    block_indices: Sequence[int], pixels_per_block: int, tile_size: int | None, thread_count: int
) -> list[tuple[int, ...]]:
    """Group `block_indices` into consecutive tiles of about `tile_size` pixels."""
    if tile_size is None:
        blocks_per_tile = min(len(block_indices) // (TASKS_PER_THREAD * thread_count), MAX_BLOCKS_PER_TILE)
    else:
        blocks_per_tile = tile_size // pixels_per_block
    return list(batched(block_indices, max(blocks_per_tile, 1), strict=False))
