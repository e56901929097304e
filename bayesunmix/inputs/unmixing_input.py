"""The validated input of a model: the pixels, the known classes and the total number of classes."""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import IndexArray, Matrix
from bayesunmix.core.validation import validate_integer
from bayesunmix.inputs.band_matching import has_centres, match_bands
from bayesunmix.inputs.band_names import infer_spectral_order
from bayesunmix.inputs.bands import MIN_BAND_COUNT, get_band_names
from bayesunmix.inputs.cube import CubeLike, append_notes, as_cube, get_notes
from bayesunmix.inputs.library import LibraryLike, as_library, build_default_names
from bayesunmix.inputs.library_matching import match_library
from bayesunmix.inputs.pixels import Pixels
from bayesunmix.inputs.resampling import MAX_MULTISPECTRAL_BANDS
from bayesunmix.inputs.scene import Scene
from bayesunmix.inputs.units import describe_negative_reflectance

MAX_CLASS_COUNT = 30
MAX_LIBRARY_SPECTRA = 100_000
MIN_PIXELS_PER_UNKNOWN_CLASS = 3
DISTINCTNESS_SAMPLE_SIZE = 2000  # pixels among which distinct spectra are counted
# The sum of the steps between bands over their range. Overlapping detectors give up to about 1.2.
MAX_AXIS_LENGTH_RATIO = 1.5


@dataclass(frozen=True)
class UnmixingInput:
    """The pixels and the library, on the same bands and in the cube's units."""

    pixels: Pixels  # all valid pixels, or a sample of a large scene
    class_names: list[str]  # of all classes, the known ones first
    known_spectra: list[Matrix]  # (spectrum, band) for each known class
    notes: list[str]  # sentences that tell the user how the input was modified
    scene: Scene
    known_fractions: Matrix | None = None  # (pixel, endmember): NaN where not measured

    @property
    def has_all_pixels(self) -> bool:
        """Whether `pixels` holds all valid pixels of the scene, and not a sample."""
        return self.pixels.source_indices is None

    @property
    def pixel_count(self) -> int:
        """The number of valid pixels in the whole scene."""
        return self.scene.sample.pixel_count if self.scene.sample else len(self.pixels)

    def sample_region(
        self, max_pixel_count: int, window_side: int, gap: int, windows_per_side: int
    ) -> Pixels:
        """Return pixels with their spatial neighbours: the whole scene, or windows if it is too large.

        See `Scene.sample_windows` for the last three parameters. A large table yields as many random rows.
        """
        if self.has_all_pixels and self.scene.size <= max_pixel_count:
            return self.pixels
        if len(self.scene.shape) == 1:
            return self.pixels.select_rows(self.pixels.sample_rows((window_side * windows_per_side) ** 2))
        return self.scene.sample_windows(self.pixels, window_side, gap, windows_per_side)


def check_endmember_limits(endmembers: LibraryLike | None, n_endmembers: int | None) -> None:
    """Raise `InputError` for too many classes or spectra. No pixel needs to be read for this."""
    if n_endmembers is not None:
        class_count = validate_integer("the number of endmembers", n_endmembers, 2)
        if class_count > MAX_CLASS_COUNT:
            raise InputError(
                f"the number of endmembers is {class_count}, above the limit of {MAX_CLASS_COUNT}; reduce it"
            )
    if endmembers is None:
        return
    labels = as_library(endmembers)["endmember"].values
    if len(labels) > MAX_LIBRARY_SPECTRA:
        raise InputError(
            f"the library's {len(labels):,} spectra exceed the limit of {MAX_LIBRARY_SPECTRA:,}; subsample it"
        )
    library_class_count = len(set(labels))
    if library_class_count > MAX_CLASS_COUNT:
        columns = getattr(endmembers, "attrs", {}).get("columns")
        column_hint = f" from {columns}" if columns else ""
        raise InputError(
            f"the library's {library_class_count} classes exceed the limit of {MAX_CLASS_COUNT}; "
            f"select fewer classes, or give a class column{column_hint}"
        )


def _check_class_count(class_count: int, known_count: int, pixels: Pixels) -> None:
    """Raise `InputError` if `class_count` conflicts with the library, or is too large for `pixels`."""
    band_count = pixels.spectra.shape[1]
    unknown_count = class_count - known_count
    if class_count < 2:
        raise InputError(
            "the library has one class, but unmixing needs at least 2; "
            "add a class, or increase the number of endmembers"
        )
    if unknown_count < 0:
        raise InputError(
            f"the number of endmembers is {class_count}, but the library has {known_count} classes; "
            f"omit the number, or give at least {known_count}"
        )
    if unknown_count == 0:
        return
    if class_count > band_count + 1:
        raise InputError(
            f"{band_count} bands cannot identify {class_count} endmembers; request at most {band_count + 1}"
        )
    min_pixel_count = MIN_PIXELS_PER_UNKNOWN_CLASS * unknown_count
    if len(pixels) < min_pixel_count:
        raise InputError(
            f"{unknown_count} endmembers cannot be estimated from {len(pixels)} pixels; "
            f"give at least {min_pixel_count} pixels, or a library"
        )
    distinct_count = len(np.unique(pixels.spectra[pixels.sample_rows(DISTINCTNESS_SAMPLE_SIZE)], axis=0))
    if distinct_count < unknown_count:
        raise InputError(
            f"{unknown_count} endmembers cannot be estimated from {distinct_count} distinct spectra; "
            "request fewer endmembers"
        )


def _find_spectral_order(scene: Scene, library: xr.DataArray) -> IndexArray | None:
    """Return the indices that sort the cube's bands, or None if they must or may keep their order."""
    cube = scene.cube
    is_used = scene.good_band_mask
    is_matched_by_centre = has_centres(cube) and has_centres(library)
    if not is_matched_by_centre and match_bands(library, cube, is_used) is None:
        return None  # the match is by position
    if has_centres(cube):
        keys = cube["wavenumber" if "wavenumber" in cube.coords else "wavelength"].values.astype(float)
    else:
        order = infer_spectral_order(get_band_names(cube))
        if order is None:
            return None
        keys = np.argsort(order).astype(float)
    used_keys = keys[is_used & np.isfinite(keys)]
    steps = np.diff(used_keys)
    if np.all(steps >= 0) or np.all(steps <= 0):
        return None
    has_only_overlaps = np.abs(steps).sum() <= MAX_AXIS_LENGTH_RATIO * np.ptp(used_keys)
    if len(used_keys) > MAX_MULTISPECTRAL_BANDS and has_only_overlaps:
        return None
    return np.argsort(keys, kind="stable")


def _sort_shuffled_bands(scene: Scene, library: xr.DataArray) -> Scene:
    """Return `scene` with its bands in spectral order, because the priors correlate adjacent bands."""
    order = _find_spectral_order(scene, library)
    if order is None:
        return scene
    sample = scene.sample
    if sample is not None:  # it holds the good bands only
        is_good = scene.good_band_mask
        columns = (np.cumsum(is_good) - 1)[order[is_good[order]]]
        sample = replace(sample, spectra=sample.spectra.take(columns, axis=1))
    cube = append_notes(scene.cube.isel(band=order), "The bands were sorted into spectral order.")
    return replace(scene, cube=cube, sample=sample)


def prepare_input(
    cube: CubeLike | Scene,
    endmembers: LibraryLike | None,
    n_endmembers: int | None,
    min_band_count: int = MIN_BAND_COUNT,
) -> UnmixingInput:
    """Load the valid pixels, match the library to them, and name the unknown classes."""
    if endmembers is None and n_endmembers is None:
        raise InputError(
            "neither `endmembers` nor `n_endmembers` was given; give a library, a number or both"
        )
    check_endmember_limits(endmembers, n_endmembers)
    scene = cube if isinstance(cube, Scene) else Scene(as_cube(cube))
    if endmembers is not None:
        scene = _sort_shuffled_bands(scene, as_library(endmembers))
    scene, pixels = scene.load_pixels(min_band_count)
    notes = get_notes(scene.cube)
    excluded_band_count = pixels.band_mask.size - pixels.spectra.shape[1]
    if excluded_band_count > 0:
        notes.append(
            f"{excluded_band_count} of {pixels.band_mask.size} bands were excluded as bad, empty or constant."
        )
    known_names: list[str] = []
    known_spectra: list[Matrix] = []
    if endmembers is not None:
        library, pixels, library_notes = match_library(
            endmembers, scene.cube, pixels, class_count=n_endmembers
        )
        known_names = library.class_names
        known_spectra = library.class_spectra
        notes += library_notes
    notes += describe_negative_reflectance(pixels, known_spectra, scene.cube.attrs.get("offset"))
    known_count = len(known_names)
    class_count = known_count if n_endmembers is None else int(n_endmembers)
    _check_class_count(class_count, known_count, pixels)
    # The library may already use default names, so there are `known_count` more candidates than needed.
    default_names = build_default_names(known_count, class_count + known_count)
    unknown_names = [name for name in default_names if name not in known_names][: class_count - known_count]
    return UnmixingInput(
        pixels=pixels,
        class_names=known_names + unknown_names,
        known_spectra=known_spectra,
        notes=notes,
        scene=scene,
    )
