"""`totals`: the amount of each material in each region of a result."""

from collections.abc import Hashable, Iterator
from os import PathLike

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import BoolArray, IndexArray
from bayesunmix.diagnostics.totals import RegionSums
from bayesunmix.geo.areas import compute_pixel_areas
from bayesunmix.geo.lookup_table import attach_lookup_table
from bayesunmix.inputs.region_members import GridMembership, SwathMembership
from bayesunmix.inputs.windows import Window
from bayesunmix.io.regions import read_regions
from bayesunmix.result.fit import INTERVAL_PROBABILITY
from bayesunmix.result.groups import DRAWS_VARIABLE

type RegionsLike = xr.DataArray | pd.Series | ArrayLike | str | PathLike[str]

VALUES_PER_BLOCK = 2**22  # read at once, so that a result on disk is never loaded completely
MAX_SUM_COUNT = 2**28  # draws times regions times materials
LONG_NAMES = {
    "mean": "posterior mean of the sum",
    "lower": f"lower end of its {INTERVAL_PROBABILITY:.0%} interval",
    "upper": f"upper end of its {INTERVAL_PROBABILITY:.0%} interval",
    "pixels": "pixels that are summed",
    "missing": "pixels without data, which are excluded",
    "filled": "summed pixels without data, whose fractions come from their neighbours",
}


def _get_maps_and_draws(result: xr.DataTree) -> tuple[xr.Dataset, xr.DataArray]:
    if not isinstance(result, xr.DataTree) or "maps" not in result.children:
        raise InputError(
            f"result ({type(result).__name__}) has no group 'maps'; "
            "expected the return value of unmix or read_result"
        )
    if "draws" not in result.children or result["draws"].sizes["sample"] == 0:
        raise InputError("the result keeps no joint draws; run unmix again with keep_draws of 40 or more")
    return result["maps"].to_dataset(), result["draws"].to_dataset()[DRAWS_VARIABLE]


def _get_chunk_length(draws: xr.DataArray, dim: Hashable) -> int:
    """Return the length along `dim` of a chunk of the file that `draws` is read from, or else 1."""
    return int(draws.encoding.get("preferred_chunks", {}).get(dim, 1))


def _iterate_blocks(member_mask: BoolArray, draws: xr.DataArray, values_per_block: int) -> Iterator[Window]:
    """Yield strips of rows, aligned with the file's chunks and cropped to their regions' bounding box."""
    sample_chunk, row_chunk = (_get_chunk_length(draws, dim) for dim in draws.dims[:2])
    height = row_chunk * max(values_per_block // (sample_chunk * row_chunk * draws[0, 0].size), 1)
    for top in range(0, len(member_mask), height):
        rows, *columns = np.nonzero(member_mask[top : top + height])
        if len(rows):
            yield tuple(slice(indices.min(), indices.max() + 1) for indices in (rows + top, *columns))


def _accumulate_sums(
    maps: xr.Dataset,
    draws: xr.DataArray,
    membership: GridMembership | SwathMembership,
    region_count: int,
    values_per_block: int,
) -> tuple[dict[str, RegionSums], dict[str, IndexArray]]:
    """Return the sums by unit ("pixels", and "m2" if areas vary), and the pixel counts by variable."""
    draw_count = len(draws)
    class_count = draws.shape[-1]
    units = ["pixels", "m2"] if membership.has_areas else ["pixels"]
    sums = {unit: RegionSums(region_count, draw_count, class_count) for unit in units}
    count_names = ["pixels", "missing", "filled"] if "filled" in maps else ["pixels", "missing"]
    pixel_counts = {name: np.zeros(region_count, np.int64) for name in count_names}
    sample_chunk = _get_chunk_length(draws, "sample")
    for block in _iterate_blocks(membership.member_mask, draws, values_per_block):
        pixel_indices, region_indices, weights = membership.select_block(block)
        block_mean = maps["abundance_mean"][block].values.reshape(-1, class_count)
        mean = block_mean[pixel_indices]
        sd = maps["abundance_sd"][block].values.reshape(-1, class_count)[pixel_indices]
        has_data = np.isfinite(mean[:, 0])
        masks = {"pixels": has_data, "missing": ~has_data}
        if "filled" in maps:
            masks["filled"] = maps["filled"][block].values.ravel()[pixel_indices] == 1
        for name, mask in masks.items():
            is_counted = (region_indices >= 0) & mask
            np.add.at(pixel_counts[name], region_indices[is_counted], weights["pixels"][is_counted])

        for unit, region_sums in sums.items():
            region_sums.start_block(
                np.where(has_data, region_indices, -1), weights[unit].astype(float), mean, sd
            )
        draws_per_read = sample_chunk * max(values_per_block // (sample_chunk * block_mean.size), 1)
        for start in range(0, draw_count, draws_per_read):
            values = draws[start : start + draws_per_read, *block].values.reshape(-1, *block_mean.shape)
            values = values[:, pixel_indices]
            for region_sums in sums.values():
                region_sums.add_draws(start, values)
    return sums, pixel_counts


def compute_totals(result: xr.DataTree, regions: RegionsLike, values_per_block: int) -> xr.Dataset:
    """Return the output of `totals`, reading about `values_per_block` values of the draws at a time."""
    maps, draws = _get_maps_and_draws(result)
    mean = maps["abundance_mean"]
    if "lookup_table" in result.children:
        mean = attach_lookup_table(mean, result["lookup_table"].to_dataset())
    partition = read_regions(regions, mean)
    max_region_count = MAX_SUM_COUNT // (len(draws) * mean.shape[-1])
    if len(partition.labels) > max_region_count:
        raise InputError(
            f"{len(partition.labels):,} regions exceed this result's limit of {max_region_count:,}; "
            "split them over several calls"
        )
    membership: GridMembership | SwathMembership
    if partition.is_orthorectified:
        pixel_area = None
        membership = SwathMembership.from_regions(partition, mean)
    else:
        pixel_area = compute_pixel_areas(mean)
        membership = GridMembership(partition, pixel_area if callable(pixel_area) else None)
    sums, pixel_counts = _accumulate_sums(maps, draws, membership, len(partition.labels), values_per_block)

    pixel_summary = sums["pixels"].compute_summary()
    area_summary = {}
    if "m2" in sums:
        area_summary = sums["m2"].compute_summary()
    elif isinstance(pixel_area, float):
        area_summary = {name: values * pixel_area for name, values in pixel_summary.items()}
    variables = {}
    for prefix, units, summary in ("", "pixels", pixel_summary), ("area_", "m2", area_summary):
        for name, values in summary.items():
            variable_attrs = {"long_name": LONG_NAMES[name], "units": units}
            variables[prefix + name] = xr.Variable(("region", "endmember"), values, variable_attrs)
    for name, counts in pixel_counts.items():
        variables[name] = xr.Variable("region", counts, {"long_name": LONG_NAMES[name]})
    verdict = {name: result.attrs[name] for name in ("verdict", "verdict_reasons") if name in result.attrs}
    return xr.Dataset(
        variables,
        coords={"region": partition.labels, "endmember": mean["endmember"].values},
        attrs=verdict | {"draws": len(draws)},
    )


def totals(result: xr.DataTree, regions: RegionsLike) -> xr.Dataset:
    """Sum each material's fractions over regions, with a 90% interval from the joint draws.

    Parameters
    ----------
    result : xarray.DataTree
        From `unmix` or `read_result`. A result on disk is read in blocks.
    regions : array, xarray.DataArray, pandas.Series or path
        For an image: integer labels (y, x), with 0 for no region, as an array or a raster file. A
        georeferenced raster may be on another grid; for an EMIT swath, the pixels of the orthorectified
        maps are then summed. For a table: one label or name per row, or a Series indexed by sample.

    Returns
    -------
    xarray.Dataset
        By (region, endmember): `mean`, `lower` and `upper` in pixels, and for a georeferenced result
        `area_mean`, `area_lower` and `area_upper` in square metres. By region: the number of `pixels`
        summed, of those `missing` data, and, if the model fills gaps, of those `filled`.

    Raises
    ------
    InputError
        If `result` has no joint draws, or if `regions` does not match its pixels.
    """
    return compute_totals(result, regions, VALUES_PER_BLOCK)
