"""A compressed pixel mask, which is small enough to be pickled with every window of a lazy cube."""

import zlib

import numpy as np

from bayesunmix.core.types import BoolArray

ROWS_PER_STRIP = 256


class PackedMask:
    """A boolean mask (y, x) or (pixel,), stored as compressed strips of bits."""

    def __init__(self, mask: BoolArray) -> None:
        self._row_shape = mask.shape[1:]
        self._strip_length = ROWS_PER_STRIP if mask.ndim == 2 else ROWS_PER_STRIP**2
        self._strips = [
            zlib.compress(np.packbits(mask[start : start + self._strip_length], axis=0).tobytes())
            for start in range(0, len(mask), self._strip_length)
        ]

    def read_slices(self, rows: slice, *columns: slice) -> BoolArray:
        """Return the part of the mask that the non-empty, ascending slices select."""
        first_strip, first_row = divmod(rows.start, self._strip_length)
        last_strip = (rows.stop - 1) // self._strip_length
        packed = b"".join(map(zlib.decompress, self._strips[first_strip : last_strip + 1]))
        bits = np.frombuffer(packed, np.uint8).reshape(-1, *self._row_shape)[:, *columns]
        mask = np.unpackbits(bits, axis=0).view(bool)
        return mask[first_row : first_row + rows.stop - rows.start : rows.step]
