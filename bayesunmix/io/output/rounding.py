"""Rounding that makes a result compressible, with errors far below its uncertainty."""

import numpy as np
from numpy.typing import NDArray

from bayesunmix.core.errors import InputError
from bayesunmix.core.jit_cache import cached_njit

SINGLE_PRECISION_BITS = 24
FRACTION_BITS = 31  # a stored draw is its fraction times 2**31
DRAW_SCALE = np.float32(2.0**-FRACTION_BITS)
MISSING_DRAW = 0xFF000000  # exact in float32, in which xarray compares it
MIN_STEPS_PER_SD = 5  # a quantization step is a power of two
MAX_STEP_SHIFT = FRACTION_BITS - 6  # a step of 1/64
MIN_SIGNIFICANT_BITS = 3  # of any positive fraction
MIN_STEPS_PER_RESIDUAL = 4  # quantization steps per RMS residual of an inspected spectrum
SUM_TOLERANCE = 1e-5  # on the sum of the fractions of a draw
DITHER_INCREMENT = 0x9E3779B9  # 2**32 over the golden ratio


def round_mantissa(values: NDArray[np.floating], bit_count: int) -> NDArray[np.floating]:
    """Return `values` rounded to `bit_count` significant bits. Rounding again changes nothing."""
    dropped_count = np.finfo(values.dtype).nmant + 1 - bit_count
    if dropped_count <= 0:
        return values
    bits = values.view(f"u{values.itemsize}") + (1 << (dropped_count - 1))
    bits >>= dropped_count
    bits <<= dropped_count
    return np.where(np.isnan(values), values, bits.view(values.dtype))


def round_spectra(spectra: NDArray[np.floating], residual_rms: NDArray[np.floating]) -> NDArray[np.floating]:
    """Round `spectra` (pixel, band) to multiples of a power of two well below `residual_rms` (pixel,)."""
    resolution = np.finfo(spectra.dtype).eps * np.abs(spectra).max(1, initial=0)
    max_steps = residual_rms / MIN_STEPS_PER_RESIDUAL
    is_rounded = max_steps > resolution
    steps = np.exp2(np.floor(np.log2(np.where(is_rounded, max_steps, 1))))[:, None]
    rounded = np.rint(spectra / steps) * steps + 0  # adding 0 converts -0.0 to 0.0
    return np.where(is_rounded[:, None], rounded, spectra)


@cached_njit(nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
def _compute_step_shifts(draws: NDArray[np.float32]) -> NDArray[np.int64]:
    """Return log2 of each pixel's step, in stored units, for `draws` (sample, pixel, class).

    The step is set by the smallest SD of a fraction or of a sum of two. One that is 0 or 1 in at least half
    of the draws is excluded, because `MIN_SIGNIFICANT_BITS` bounds its error.
    """
    sample_count, pixel_count, class_count = draws.shape
    shifts = np.empty(pixel_count, np.int64)
    values = np.zeros((class_count + 1, sample_count), np.float32)  # row of zeros last, for single fractions
    for pixel in range(pixel_count):
        for sample in range(sample_count):
            for i in range(class_count):
                values[i, sample] = draws[sample, pixel, i]
        min_variance = 1.0
        for i in range(class_count):
            for j in range(i + 1, class_count + 1):
                origin = values[i, 0] + values[j, 0]  # subtracted to avoid cancellation
                total = np.float32(0)
                square_sum = np.float32(0)
                interior_count = np.float32(0)
                for sample in range(sample_count):
                    value = values[i, sample] + values[j, sample]
                    total += value - origin
                    square_sum += (value - origin) * (value - origin)
                    interior_count += np.float32((value > 0) & (value < np.float32(1 - SUM_TOLERANCE)))
                if 2 * interior_count > sample_count:
                    variance = (square_sum - total * total / sample_count) / sample_count
                    min_variance = min(min_variance, variance)
        step = np.sqrt(max(min_variance, 0.0)) / MIN_STEPS_PER_SD * 2.0**FRACTION_BITS
        shifts[pixel] = min(int(np.log2(step)), MAX_STEP_SHIFT) if step >= 1 else 0
    return shifts


@cached_njit(nogil=True, error_model="numpy")
def _quantize_into(draws: NDArray[np.float32], shifts: NDArray[np.int64], stored: NDArray[np.uint32]) -> bool:
    """Fill `stored` with `draws` (sample, pixel, class), in steps of 2**`shifts`. Return False if invalid.

    Rounding is systematic sampling from a dither, so it has no bias that would accumulate in a total.
    The largest fraction of a draw receives the remainder, so that the sum stays 1.
    """
    sample_count, pixel_count, class_count = draws.shape
    bits = draws.view(np.int32)
    unit = 1 << FRACTION_BITS
    is_valid = True
    dither = 0
    for sample in range(sample_count):
        for pixel in range(pixel_count):
            dither = (dither + DITHER_INCREMENT) & 0xFFFFFFFF
            total = np.float32(0)
            argmax_key = 0  # a fraction's bits above its 16-bit index, for a branch-free argmax
            for i in range(class_count):
                total += draws[sample, pixel, i]
                argmax_key = max(argmax_key, bits[sample, pixel, i] * 2**16 + i)
            if np.isnan(total):
                stored[sample, pixel] = MISSING_DRAW
                continue
            largest = argmax_key & 0xFFFF
            carry = dither >> 1  # the accumulated fractional step, in 31-bit fixed point
            remainder = unit
            for i in range(class_count):
                value = draws[sample, pixel, i]
                is_valid &= (value >= 0) & (value <= 1 + SUM_TOLERANCE)
                leading_bit = ((bits[sample, pixel, i] >> 23) & 0xFF) - 127 + FRACTION_BITS
                shift = max(min(shifts[pixel], leading_bit + 1 - MIN_SIGNIFICANT_BITS), 0)
                min_stored = 1 if value > 0 else 0  # a positive fraction stays positive
                exact = max(int(value * np.float32(unit)), min_stored) if i != largest else 0
                carry += exact << (31 - shift)
                stored[sample, pixel, i] = (carry >> 31) << shift
                remainder -= (carry >> 31) << shift
                carry &= 0x7FFFFFFF
            if abs(total - 1) > SUM_TOLERANCE or remainder <= 0:
                remainder = int(draws[sample, pixel, largest] * np.float32(unit))
            stored[sample, pixel, largest] = remainder
    return is_valid


def quantize_draws(draws: NDArray[np.floating], is_rounded: bool) -> NDArray[np.uint32]:
    """Return `draws` (sample, ..., class) as stored integers. If `is_rounded`, the step is one stored unit.

    Raises InputError if a value is outside [0, 1].
    """
    pixel_draws = np.require(draws, np.float32, ["C", "W"]).reshape(len(draws), -1, draws.shape[-1])
    shifts = np.zeros(pixel_draws.shape[1], np.int64) if is_rounded else _compute_step_shifts(pixel_draws)
    stored = np.empty(pixel_draws.shape, np.uint32)
    if not _quantize_into(pixel_draws, shifts, stored):
        raise InputError(
            f"the result's draws range from {np.nanmin(pixel_draws):g} to {np.nanmax(pixel_draws):g}, "
            "outside [0, 1]; expected fractions"
        )
    return stored.reshape(draws.shape)


def decode_draws(stored: NDArray[np.uint32]) -> NDArray[np.float32]:
    """Return the fractions that `quantize_draws` has stored, as xarray reads them."""
    return np.where(stored == MISSING_DRAW, np.float32(np.nan), stored.astype(np.float32) * DRAW_SCALE)
