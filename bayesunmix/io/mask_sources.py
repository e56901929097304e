"""The files that the option `mask` specifies for a scene, and checks that they are that scene's."""

import re
from collections.abc import Sequence
from pathlib import Path

from bayesunmix.core.errors import InputError
from bayesunmix.io.containers.dataset_files import is_dataset
from bayesunmix.io.files import FilePath, wrap_read_errors
from bayesunmix.io.mask_codes import find_mask_kind, parse_mask_flags
from bayesunmix.io.product_masks import (
    find_directory_masks,
    find_own_masks,
    find_scene_file,
    has_quality_band,
)
from bayesunmix.io.raster.acquisitions import find_acquisition

AUTO_MASK = "auto"
STEM_PLACEHOLDER = "{stem}"
CLOUD_NAME_PATTERN = re.compile(r"cloud|cirrus|shadow|haze|fmask", re.IGNORECASE)


def _resolve_mask(mask: FilePath, cube_path: Path | None, flags: Sequence[str] | None) -> list[Path]:
    if str(mask) == AUTO_MASK or STEM_PLACEHOLDER in str(mask):
        if cube_path is None:
            raise InputError(f"mask is {str(mask)!r}, which requires the cube's file; pass it to read_cube")
        if str(mask) == AUTO_MASK:
            with wrap_read_errors(cube_path, allow_directory=True):
                return find_own_masks(cube_path, flags)
        mask = str(mask).replace(STEM_PLACEHOLDER, cube_path.absolute().stem)
    with wrap_read_errors(mask, allow_directory=True) as path:
        if path.is_dir() and not is_dataset(path):
            return find_directory_masks(path, cube_path, flags)
    return [path]


def resolve_mask_paths(
    masks: Sequence[FilePath], cube_paths: Sequence[Path], flags: str | Sequence[str] | None = None
) -> list[Path]:
    """Return the files that `masks` specify for the one scene in `cube_paths`.

    "auto" is the scene's own cloud mask, a directory is the mask inside it, and "{stem}" in a path is the
    cube's name without its suffix. Raises `InputError` if a file is missing.
    """
    cube_path = cube_paths[0] if cube_paths else None
    return [path for mask in masks for path in _resolve_mask(mask, cube_path, parse_mask_flags(flags))]


def check_mask_dates(mask_paths: Sequence[Path], cube_path: Path) -> None:
    """Raise `InputError` if the quality files among `mask_paths` are named for other dates than the cube.

    Masks of other dates are accepted beside the cube's own, as for the pixels that are clear on all dates.
    """
    with wrap_read_errors(cube_path, allow_directory=True):
        cube_acquisition = find_acquisition(find_scene_file(cube_path))
        mask_dates = {
            acquisition.date: path
            for path in mask_paths
            if find_mask_kind(path.stem) and (acquisition := find_acquisition(path))
        }
    if cube_acquisition and mask_dates and cube_acquisition.date not in mask_dates:
        mask_date, mask_path = mask_dates.popitem()
        raise InputError(
            f"{mask_path}: the mask was acquired on {mask_date} and the cube on {cube_acquisition.date}; "
            f"pass the scene's own mask, or set mask to {AUTO_MASK}"
        )


def _is_scene_specific(mask_path: Path, cube_paths: Sequence[Path]) -> bool:
    """Return whether the name, location or bands of a mask show that it describes one acquisition."""
    if find_mask_kind(mask_path.stem) or CLOUD_NAME_PATTERN.search(mask_path.stem):
        return True
    for cube_path in cube_paths:
        is_named_after_cube = re.search(
            rf"(?<![^\W_]){re.escape(cube_path.absolute().stem)}(?![^\W_])", mask_path.stem
        )
        if is_named_after_cube or mask_path.resolve().is_relative_to(cube_path.resolve()):
            return True
    if mask_path.is_dir() and not is_dataset(mask_path):
        return True
    return find_acquisition(mask_path) is not None or has_quality_band(mask_path)


def check_shared_masks(masks: Sequence[FilePath], cube_paths: Sequence[Path], kind: str | None) -> None:
    """Raise `InputError` if one scene's mask would be applied to each of the scenes `cube_paths`.

    A mask of static features, such as water, may be shared. The `kind` "plain" declares a mask to be one.
    """
    if len(cube_paths) < 2 or kind == "plain":
        return
    for mask in masks:
        is_shared = str(mask) != AUTO_MASK and STEM_PLACEHOLDER not in str(mask)
        if is_shared and (kind or _is_scene_specific(Path(mask), cube_paths)):
            raise InputError(
                f"{mask}: this mask is for one scene, but --each would apply it to all {len(cube_paths)}; "
                f"pass --mask {AUTO_MASK} or a path with {STEM_PLACEHOLDER} for each scene's own mask, "
                "or --mask-kind plain for a binary mask that holds for all"
            )
