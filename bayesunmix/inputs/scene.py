"""A cube that is read in windows, and the sample of its pixels that is kept in memory."""

import hashlib
import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from bayesunmix.core.types import BoolArray, IndexArray
from bayesunmix.inputs.bands import get_band_variables, get_good_band_mask
from bayesunmix.inputs.cube import extract_valid_pixels, get_fill_value, get_pixel_coordinates
from bayesunmix.inputs.fill import estimate_fill_threshold
from bayesunmix.inputs.pixels import Pixels
from bayesunmix.inputs.windows import (
    CubeWindow,
    Window,
    compute_flat_indices,
)

VALUES_PER_READ = 2**23
CANDIDATES_PER_WINDOW = 20  # pixels drawn per sampled window, as several may fall into the same one


@dataclass(frozen=True)
class SceneSample:
    """The pixels and statistics that one pass over a large cube collects."""

    spectra: NDArray[np.floating]  # (pixel, good band): a uniform sample in random order, then rare pixels
    pixel_indices: IndexArray  # (pixel,): flat indices into the cube
    uniform_count: int  # the size of the uniform sample
    pixel_count: int  # of all pixels with data
    digest: str  # of the cube's values


def _build_window(origin: IndexArray, shape: IndexArray) -> Window:
    return tuple(slice(start, start + length) for start, length in zip(origin, shape, strict=True))


@dataclass(frozen=True)
class Scene:
    """A possibly lazy cube, with the criteria that decide which of its pixels are valid."""

    cube: xr.DataArray  # (y, x, band) or (pixel, band)
    mask: BoolArray | None = None  # True for excluded pixels
    sample: SceneSample | None = None  # None if the whole cube is loaded
    fill_threshold: float = np.inf  # the magnitude from which a value is undeclared fill

    @property
    def shape(self) -> tuple[int, ...]:
        """The cube's shape without the band axis."""
        return self.cube.shape[:-1]

    @property
    def size(self) -> int:
        """The number of pixels, with or without data."""
        return math.prod(self.shape)

    @property
    def full_window(self) -> Window:
        """The window that covers all pixels."""
        return tuple(slice(0, length) for length in self.shape)

    @property
    def good_band_mask(self) -> BoolArray:
        """True for the bands that are not flagged as bad."""
        return get_good_band_mask(self.cube)

    @property
    def pixel_coords(self) -> xr.Coordinates:
        """The coordinates that do not depend on the band."""
        return self.cube.drop_vars(self.cube.coords.keys() - get_pixel_coordinates(self.cube).keys()).coords

    def select_window(self, window: Window) -> CubeWindow:
        """Return a window of the cube, without reading it."""
        return CubeWindow(
            values=self.cube.variable,
            window=self.full_window,
            scene_shape=self.shape,
            mask=self.mask,
            fill_value=get_fill_value(self.cube),
            fill_threshold=self.fill_threshold,
        ).select_window(window)

    def load_pixels(self, min_band_count: int) -> tuple[Self, Pixels]:
        """Return the scene with updated validity criteria, and the valid pixels of its cube or sample.

        The windows of the returned scene are screened by the same criteria as those pixels.
        """
        if self.sample is not None:
            return self._load_sample_pixels(self.sample, min_band_count)
        cube = self.cube
        if self.mask is not None:
            cube = cube.where(xr.Variable(cube.dims[:-1], ~self.mask))
        pixels = extract_valid_pixels(cube, min_band_count)
        return replace(self, mask=~pixels.valid_mask.values), pixels

    def _load_sample_pixels(self, sample: SceneSample, min_band_count: int) -> tuple[Self, Pixels]:
        spectra = sample.spectra
        if len(spectra) == 0 or not self.good_band_mask.all():
            # Bad bands are restored as NaN. An empty sample becomes one invalid pixel, and is reported so.
            spectra = np.full((max(len(spectra), 1), self.cube.shape[-1]), np.nan, spectra.dtype)
            spectra[: len(sample.spectra), self.good_band_mask] = sample.spectra
        table = xr.DataArray(spectra, get_band_variables(self.cube), ("pixel", "band"))
        pixels = extract_valid_pixels(table, min_band_count)
        is_valid = pixels.valid_mask.values
        pixels = replace(
            pixels,
            valid_mask=pixels.valid_mask[is_valid],
            source_indices=sample.pixel_indices[is_valid],
            uniform_count=int(is_valid[: sample.uniform_count].sum()),
        )
        scene = replace(
            self,
            sample=replace(sample, spectra=sample.spectra[:0].copy()),  # `pixels` now holds the spectra
            fill_threshold=estimate_fill_threshold(pixels.spectra[: pixels.uniform_count]),
        )
        return scene, pixels

    def compute_digest(self, pixels: Pixels) -> str:
        """Return the SHA-256 of the values and bands in use."""
        digest = hashlib.sha256()
        if self.sample is None:
            digest.update(pixels.spectra.data)
            digest.update(pixels.valid_mask.values.tobytes())
        else:
            digest.update(self.sample.digest.encode())
        digest.update(pixels.band_mask.values.tobytes())
        return digest.hexdigest()

    def sample_windows(self, pixels: Pixels, window_side: int, gap: int, windows_per_side: int) -> Pixels:
        """Return an image that is tiled from windows around randomly chosen `pixels`.

        It has up to `windows_per_side` squared windows of about `window_side` squared pixels, separated by
        `gap` invalid pixels.
        """
        height = min(window_side, self.shape[0])
        window_shape = np.array([height, min(window_side**2 // height, self.shape[1])])
        origins = self._sample_window_origins(pixels, window_shape, windows_per_side**2)
        column_count = math.isqrt(len(origins) - 1) + 1
        row_count = math.ceil(len(origins) / column_count)
        pitch = window_shape + gap
        valid_mask = np.zeros(np.array([row_count, column_count]) * pitch - gap, bool)
        tiles = []
        target_indices = []
        for index, origin in enumerate(origins):
            tile = self.select_window(_build_window(origin, window_shape)).read_pixels(
                pixels.band_mask.values
            )
            target = _build_window(np.array(divmod(index, column_count)) * pitch, window_shape)
            valid_mask[target] = tile.valid_mask.values
            tiles.append(tile)
            target_indices.append(compute_flat_indices(target, valid_mask.shape)[tile.valid_mask.values])
        order = np.argsort(np.concatenate(target_indices))
        return Pixels(
            spectra=np.concatenate([tile.spectra for tile in tiles])[order],
            valid_mask=xr.DataArray(valid_mask, dims=("y", "x")),
            band_mask=pixels.band_mask,
            source_indices=np.concatenate([tile.pixel_indices for tile in tiles])[order],
        )

    def _sample_window_origins(self, pixels: Pixels, window_shape: IndexArray, max_count: int) -> IndexArray:
        """Return the origins (window, axis) of distinct grid-aligned windows that contain random `pixels`."""
        candidates = pixels.pixel_indices[pixels.sample_rows(CANDIDATES_PER_WINDOW * max_count)]
        candidates = np.random.default_rng(0).permutation(candidates)
        origins = np.transpose(np.unravel_index(candidates, self.shape)) // window_shape * window_shape
        origins = np.minimum(origins, self.shape - window_shape)
        distinct_origins = list(dict.fromkeys(map(tuple, origins.tolist())))
        return np.array(distinct_origins[:max_count])
