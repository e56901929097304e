"""Interpolation of a file of samples onto a grid, or onto the points of another file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import xarray as xr

from bayesunmix.api.interpolation import interpolate
from bayesunmix.core.domains import Domain, get_domain
from bayesunmix.core.errors import InputError
from bayesunmix.core.types import BoolArray, Matrix
from bayesunmix.geo.coordinates import CRSLike, as_coordinates, parse_crs, to_euclidean
from bayesunmix.inputs.point_samples import DetectionLimits, broadcast_detection_limits, remove_missing_fixes
from bayesunmix.io import grids
from bayesunmix.io.files import wrap_read_errors
from bayesunmix.io.tabular.points import find_geographic_axes, read_samples, read_targets


@dataclass(frozen=True)
class _GridTargets:
    """The cells of a grid at which to predict."""

    grid: grids.InterpolationGrid
    cell_mask: BoolArray  # (y, x)
    coordinates: Matrix  # (cell, axis): the centres of the cells in `cell_mask`, in `sample_crs`
    sample_crs: pyproj.CRS | None
    projected_samples: Matrix  # (sample, axis): the samples' coordinates in the grid's CRS
    notes: list[str]


def _check_overlap(coordinates: Matrix, grid: grids.InterpolationGrid, raster_path: Path) -> None:
    """Raise `InputError` if all samples are far from `grid`, which indicates a wrong CRS or axis order.

    A small grid between the samples is accepted.
    """
    cell_coordinates = np.stack(~grid.transform @ tuple(coordinates.T), -1)
    cell_coordinates = cell_coordinates[np.isfinite(cell_coordinates).all(1)]
    grid_size = np.array(grid.shape[::-1])
    if len(cell_coordinates):
        min_offsets = np.abs(cell_coordinates - grid_size / 2).min(0)
        if (min_offsets <= grid_size + np.ptp(cell_coordinates, axis=0)).all():
            return
    raise InputError(
        f"the samples are far outside the extent of {raster_path}; "
        "check the order of --xy, and give their --crs"
    )


def _build_grid_targets(
    sample_coordinates: Matrix,
    crs: pyproj.CRS | None,
    raster_path: Path | None,
    resolution: float | None,
    mask_path: Path | None,
) -> _GridTargets:
    """Return the unmasked cells of the raster's grid, or else of a grid around the samples."""
    notes = []
    if raster_path:
        grid = grids.read_raster_grid(raster_path, crs)
    else:
        grid = grids.build_bounding_grid(sample_coordinates, crs, resolution)
    if crs is None and grid.crs:
        crs = grid.crs
        notes.append(f"The coordinates are assumed to be in the raster's CRS, {crs.name}.")
    centres = grid.compute_cell_centres()
    projected_samples = grids.wrap_longitudes(
        grids.reproject_coordinates(sample_coordinates, crs, grid.crs), grid.crs, centres[..., 0].mean()
    )
    centres = grids.reproject_coordinates(centres, grid.crs, crs)
    cell_mask = np.isfinite(centres).all(-1)
    if mask_path:
        cell_mask &= grids.read_grid_mask(mask_path, grid)
        notes.append(f"The mask keeps {cell_mask.sum():,} of {cell_mask.size:,} cells.")
    if crs and crs.is_geographic:
        cell_mask &= np.abs(centres[..., 1]) <= 90
    return _GridTargets(
        grid=grid,
        cell_mask=cell_mask,
        coordinates=grids.wrap_longitudes(centres[cell_mask], crs, 0),
        sample_crs=crs,
        projected_samples=projected_samples,
        notes=notes,
    )


def interpolate_file(
    source: Path,
    axes: Sequence[str],
    parts: Sequence[str],
    domain: str | Domain = "simplex",
    crs: CRSLike | None = None,
    at: Path | None = None,
    like: Path | None = None,
    resolution: float | None = None,
    mask: Path | None = None,
    negative_limits: bool = False,
    detection_limit: DetectionLimits | None = None,
    **options: Any,
) -> xr.Dataset:
    """Run `interpolate` on the columns `axes` and `parts` of the table `source`.

    The parameters are the flags of `bayesunmix interpolate`. The targets are the points of the table `at`,
    the cells of the raster `like`, or a grid of `resolution` around the samples. For a grid, the result has
    the dimensions (y, x) in place of `point`. The coordinate `sample` holds line numbers of `source`.
    """
    geographic_axes = find_geographic_axes(axes)
    axes = [axes[index] for index in geographic_axes or range(len(axes))]
    sample_crs = parse_crs(crs)
    samples = read_samples(source, axes, parts, get_domain(domain), negative_limits)
    notes = []
    if sample_crs is None and geographic_axes and not (np.abs(samples.coordinates) > 360).any():
        sample_crs = pyproj.CRS("EPSG:4326")
        notes.append(f"{axes[0]} and {axes[1]} are interpreted as longitude and latitude in WGS 84.")
    with wrap_read_errors(source):
        # Invalid coordinates must be reported before a grid is built from them.
        to_euclidean(as_coordinates("points", samples.coordinates), sample_crs)
        if not at and len(axes) != 2:
            raise InputError(f"a map needs 2 coordinates, but --xy has {len(axes)}; give two, or use --at")
    is_geographic = sample_crs is not None and sample_crs.is_geographic
    coordinates, fix_notes = remove_missing_fixes(samples.coordinates, is_geographic, samples.line_numbers)
    samples = replace(samples, coordinates=coordinates)
    notes += fix_notes

    grid_targets = None
    if at:
        targets = read_targets(at, axes)
        output_coordinates = samples.coordinates
    else:
        if not like and resolution is None and mask and mask.suffix.lower() not in grids.GEOJSON_SUFFIXES:
            like = mask
        grid_targets = _build_grid_targets(samples.coordinates, sample_crs, like, resolution, mask)
        targets = grid_targets.coordinates
        output_coordinates = grid_targets.projected_samples
        sample_crs = grid_targets.sample_crs
        notes += grid_targets.notes

    try:
        if like and grid_targets:
            _check_overlap(output_coordinates, grid_targets.grid, like)
        limits = samples.detection_limits
        if detection_limit is not None:  # a limit in the file takes precedence
            default_limits = broadcast_detection_limits(detection_limit, list(parts), samples.values.shape)
            limits = default_limits if limits is None else np.where(limits > 0, limits, default_limits)
        result = interpolate(
            samples.coordinates,
            samples.values,
            targets,
            domain,
            crs=sample_crs,
            parts=parts,
            detection_limit=limits,
            **options,
        )
    except InputError as error:
        raise InputError(f"{source}: {error}") from None

    rows = result["sample"].values
    result = result.assign_coords(axis=axes, sample=samples.line_numbers[rows])
    result["sample_place"] = ("sample", "axis"), output_coordinates[rows]
    result.attrs |= {"source": source.name, "notes": "\n".join(notes + result.attrs["notes"].splitlines())}
    if grid_targets is None:
        return result.assign(place=(("point", "axis"), targets))
    return grid_targets.grid.unstack_points(result, grid_targets.cell_mask)
