"""The search for the quality files that belong to a scene."""

import re
from collections.abc import Sequence
from pathlib import Path

from bayesunmix.core.errors import InputError
from bayesunmix.inputs.bands import get_band_names
from bayesunmix.inputs.sensors import parse_common_name
from bayesunmix.io.containers.dataset_files import is_dataset
from bayesunmix.io.files import wrap_read_errors
from bayesunmix.io.layers import open_layers
from bayesunmix.io.mask_codes import (
    DEFAULT_MASK_FLAGS,
    ENMAP_FLAGS_BY_KIND,
    QUALITY_NAME_PATTERN,
    find_mask_kind,
)
from bayesunmix.io.raster.acquisitions import find_acquisition
from bayesunmix.io.raster.band_files import NUMBERED_BAND_PATTERN
from bayesunmix.io.raster.dlr_products import find_dlr_image
from bayesunmix.io.raster.products import METADATA_FILE_PATTERN, list_product_files, list_product_images
from bayesunmix.io.raster.vrt import list_vrt_sources
from bayesunmix.io.tabular.cubes import is_table_source

LEVEL_1_MASK_GLOBS = tuple(
    f"{granule}QI_DATA/MSK_CLASSI_B00.jp2" for granule in ("", "GRANULE/*/", "*.SAFE/GRANULE/*/")
)
EMIT_NAME_PATTERN = re.compile(r"EMIT_L\d[AB]_[A-Z]+_\d{3}_(?P<time>\d{8}T\d{6})")
LAYER_WORD_PATTERN = re.compile(r"\d+m|sr|raw|cog|spectral|image")  # differ between the files of a scene
NO_MASK_MESSAGE = (
    "no cloud mask of this scene was found (SCL, MSK_CLASSI, QA_PIXEL, Fmask, QL_QUALITY or an EMIT MASK "
    "granule); pass the path of a mask, in which {stem} may stand for the scene's name"
)


def list_quality_files(directory: Path) -> list[Path]:
    """Return the quality files in `directory`. Sentinel-2's Level-1 mask is last, as SCL supersedes it."""
    paths = [path for path in list_product_images(directory) if find_mask_kind(path.stem)]
    return paths + [path for pattern in LEVEL_1_MASK_GLOBS for path in sorted(directory.glob(pattern))]


def _get_scene_words(path: Path) -> tuple[str, ...]:
    """Return the words of a file name, except for those that identify a band, a layer or a resolution."""
    stem = NUMBERED_BAND_PATTERN.sub("", QUALITY_NAME_PATTERN.sub("", path.stem))
    words = re.findall(r"[^\W_]+", stem.lower())
    return tuple(
        word for word in words if not (LAYER_WORD_PATTERN.fullmatch(word) or parse_common_name(word))
    )


def _select_scene_files(quality_paths: list[Path], image_path: Path) -> list[Path]:
    """Return the files that are named as `image_path` is, or else have its tile and date."""
    scene_words = _get_scene_words(image_path)
    acquisition = find_acquisition(image_path)
    named_paths = [path for path in quality_paths if _get_scene_words(path) == scene_words]
    return named_paths or [
        path for path in quality_paths if acquisition and find_acquisition(path) == acquisition
    ]


def _select_flag_files(quality_paths: list[Path], flags: Sequence[str] | None) -> list[Path]:
    """Return the first of one scene's `quality_paths`, or for EnMAP the files of all `flags`."""
    if not quality_paths:
        raise InputError(NO_MASK_MESSAGE)
    flags_by_path = {path: ENMAP_FLAGS_BY_KIND.get(find_mask_kind(path.stem)) for path in quality_paths}
    if not any(flags_by_path.values()):
        return quality_paths[:1]
    for flag in flags or DEFAULT_MASK_FLAGS:
        if flag not in flags_by_path.values():
            raise InputError(
                f"the product has no QL_QUALITY file for the flag {flag!r}; "
                "download it, or set mask_flags to the other flags"
            )
    return [path for path, flag in flags_by_path.items() if flag in (flags or DEFAULT_MASK_FLAGS)]


def find_scene_file(cube_path: Path) -> Path:
    """Return a file whose name identifies the scene: for a product or a VRT, its first image."""
    if METADATA_FILE_PATTERN.fullmatch(cube_path.name):
        cube_path = cube_path.parent
    if cube_path.is_dir():
        return next(iter(list_product_files(cube_path)), cube_path)
    if cube_path.suffix.lower() == ".vrt":
        sources_by_band = list_vrt_sources(cube_path)
        if sources_by_band and all(len(sources) == 1 for sources in sources_by_band):  # not a mosaic
            return sources_by_band[0][0]
    return find_dlr_image(cube_path) or cube_path


def find_directory_masks(directory: Path, cube_path: Path | None, flags: Sequence[str] | None) -> list[Path]:
    """Return the quality files in `directory`. Of several scenes, that of `cube_path` is selected."""
    quality_paths = list_quality_files(directory)
    scene_count = len({find_acquisition(path) or _get_scene_words(path) for path in quality_paths})
    level_2_paths = [path for path in quality_paths if path.parent.name != "QI_DATA"]
    if scene_count > 1 and len(level_2_paths) != 1:
        quality_paths = _select_scene_files(quality_paths, find_scene_file(cube_path)) if cube_path else []
    return _select_flag_files(quality_paths, flags)


def _find_emit_mask(cube_path: Path, acquisition_time: str) -> Path:
    """Return the latest version of the mask granule beside `cube_path`."""
    mask_paths = sorted(cube_path.parent.glob(f"*EMIT_L2A_MASK_???_{acquisition_time}*.nc"))
    if not mask_paths:
        raise InputError(NO_MASK_MESSAGE)
    return mask_paths[-1]


def has_quality_band(path: Path) -> bool:
    """Return whether the file `path` has a band such as SCL, or EMIT's flags."""
    try:
        with wrap_read_errors(path, allow_directory=True):
            band_names = get_band_names(open_layers(path))
    except InputError:  # the file has no layer that could be a mask
        return False
    return any(find_mask_kind(name) or name.lower() == "cloud flag" for name in band_names)


def find_own_masks(cube_path: Path, flags: Sequence[str] | None) -> list[Path]:
    """Return the files of the cloud mask that was delivered with the cube `cube_path`."""
    if is_table_source([cube_path]) and not METADATA_FILE_PATTERN.fullmatch(cube_path.name):
        raise InputError("a table has no cloud mask; omit mask, or pass the path of a mask")
    if cube_path.is_dir() and not is_dataset(cube_path):
        return find_directory_masks(cube_path, cube_path, flags)
    if has_quality_band(cube_path):
        return [cube_path]
    image_path = find_scene_file(cube_path)
    if name_match := EMIT_NAME_PATTERN.search(image_path.name):
        return [_find_emit_mask(image_path, name_match["time"])]
    for directory in image_path.absolute().parents[1:3]:
        if directory.parent.name == "GRANULE":
            return find_directory_masks(directory, cube_path, flags)
    return _select_flag_files(_select_scene_files(list_quality_files(image_path.parent), image_path), flags)
