"""The pixels of each region and their weights, for one block of a map at a time."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import xarray as xr

from bayesunmix.core.types import AnyArray, BoolArray, IndexArray
from bayesunmix.geo.areas import AreaFunction, compute_cell_areas
from bayesunmix.geo.lookup_table import build_pixel_index_grid
from bayesunmix.inputs.regions import Regions
from bayesunmix.inputs.windows import Window


class BlockMembers(NamedTuple):
    """The (pixel, region) pairs of a block. Each array has one entry per pair."""

    pixel_indices: IndexArray | slice  # into the flattened block
    region_indices: AnyArray  # -1 outside all regions
    weights: dict[str, AnyArray]  # by unit: "pixels", and "m2" if the area varies


@dataclass(frozen=True)
class GridMembership:
    """Regions that are labelled on the map's own pixels."""

    regions: Regions
    compute_areas: AreaFunction | None

    @property
    def has_areas(self) -> bool:
        return self.compute_areas is not None

    @property
    def member_mask(self) -> BoolArray:
        """True at the pixels that are in a region."""
        return self.regions.index >= 0

    def select_block(self, block: Window) -> BlockMembers:
        """Return every pixel of `block`, with its region."""
        region_indices = self.regions.index[block].ravel()
        weights: dict[str, AnyArray] = {"pixels": np.ones(len(region_indices), np.int64)}
        if self.compute_areas is not None:
            rows, columns = block
            weights["m2"] = self.compute_areas(np.r_[rows], np.r_[columns]).ravel()
        return BlockMembers(slice(None), region_indices, weights)


@dataclass(frozen=True)
class SwathMembership:
    """Regions that are labelled on the cells of a swath's lookup table, so that they may share a pixel."""

    member_mask: BoolArray  # (y, x); True at the pixels that have a cell in a region
    rows: IndexArray  # (pair,), ascending
    columns: IndexArray  # (pair,)
    region_indices: IndexArray  # (pair,)
    weights: dict[str, AnyArray]  # (pair,): the number of cells under "pixels", and their area under "m2"
    has_areas = True

    @classmethod
    def from_regions(cls, regions: Regions, swath: xr.DataArray) -> Self:
        """Merge the cells that have the same pixel of `swath` and the same orthorectified region."""
        index_grid = build_pixel_index_grid(swath)
        cell_pixels = index_grid.values[..., 0]
        is_member = (cell_pixels >= 0) & (regions.index >= 0)
        region_count = len(regions.labels)
        pair_keys, pair_indices, cell_counts = np.unique(
            cell_pixels[is_member] * region_count + regions.index[is_member],
            return_inverse=True,
            return_counts=True,
        )
        pixel_indices, region_indices = np.divmod(pair_keys, region_count)
        rows, columns = np.divmod(pixel_indices, swath.shape[1])
        member_mask = np.zeros(swath.shape[:2], bool)
        member_mask[rows, columns] = True
        areas = np.bincount(pair_indices, compute_cell_areas(index_grid)[is_member])
        return cls(member_mask, rows, columns, region_indices, {"pixels": cell_counts, "m2": areas})

    def select_block(self, block: Window) -> BlockMembers:
        """Return the pairs in the rows of `block`, whose columns must contain all of them."""
        rows, columns = block
        pairs = slice(*np.searchsorted(self.rows, [rows.start, rows.stop]))
        width = columns.stop - columns.start
        pixel_indices = (self.rows[pairs] - rows.start) * width + self.columns[pairs] - columns.start
        weights = {unit: values[pairs] for unit, values in self.weights.items()}
        return BlockMembers(pixel_indices, self.region_indices[pairs], weights)
