"""The valid pixels of a cube, as a matrix of spectra."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from bayesunmix.core.types import BoolArray, IndexArray


@dataclass(frozen=True)
class Pixels:
    """The spectra to unmix, and the pixels and bands of the cube that they come from."""

    spectra: NDArray[np.floating]  # (pixel, band)
    valid_mask: xr.DataArray  # (y, x) or (pixel,), with the cube's coordinates
    band_mask: xr.DataArray  # (input band,), with the cube's coordinates
    # Flat indices into the cube. Set for a sample or a window, whose `valid_mask` has its own shape.
    source_indices: IndexArray | None = None
    # Set if only this many leading rows are a uniform sample, in random order. The others are rare pixels.
    uniform_count: int | None = None

    def __len__(self) -> int:
        return len(self.spectra)

    @property
    def band_coords(self) -> xr.Coordinates:
        """The coordinates of the bands in use."""
        return self.band_mask[self.band_mask.values].drop_vars("good_band", errors="ignore").coords

    @property
    def pixel_indices(self) -> IndexArray:
        """The flat index into the cube of each row of `spectra`."""
        return np.flatnonzero(self.valid_mask.values) if self.source_indices is None else self.source_indices

    def select_rows(self, rows: IndexArray) -> Pixels:
        """Return `rows` as a table, without spatial structure."""
        return Pixels(
            spectra=self.spectra[rows],
            valid_mask=xr.DataArray(np.ones(len(rows), bool), dims="pixel"),
            band_mask=self.band_mask,
            source_indices=self.pixel_indices[rows],
        )

    def drop_bands(self, drop_mask: BoolArray) -> Self:
        """Return the pixels without the columns of `spectra` where `drop_mask` is True."""
        if not drop_mask.any():
            return self
        band_mask = self.band_mask.copy()
        band_mask.values[self.band_mask.values] = ~drop_mask
        return replace(self, spectra=self.spectra.compress(~drop_mask, axis=1), band_mask=band_mask)

    def sample_rows(self, count: int) -> IndexArray:
        """Return the sorted indices of a uniform sample of at most `count` rows.

        The seed is fixed, so that runs on one cube are comparable. Rows beyond `uniform_count` are included
        only if `count` covers all rows.
        """
        if self.uniform_count is not None:
            return np.arange(len(self) if count >= len(self) else min(count, self.uniform_count))
        return np.sort(np.random.default_rng(0).choice(len(self), min(count, len(self)), replace=False))
