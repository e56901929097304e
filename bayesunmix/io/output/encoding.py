"""The chunk shape, data type and rounding with which each large variable of a result is stored."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import xarray as xr

from bayesunmix.core.strips import read_pixel_values
from bayesunmix.core.types import AnyArray
from bayesunmix.io.output.rounding import (
    DRAW_SCALE,
    MISSING_DRAW,
    SINGLE_PRECISION_BITS,
    decode_draws,
    quantize_draws,
    round_mantissa,
    round_spectra,
)
from bayesunmix.result.groups import DRAWS_VARIABLE

type ArrayKey = tuple[slice, ...]
type EncodedVariables = dict[tuple[str, str], EncodedVariable]  # by group and variable name

ENCODED_GROUPS = ("maps", "covariances", "draws", "inspected", "observed_data", "log_likelihood")
SIGNIFICANT_BITS = {  # Monte Carlo error leaves these maps about five bits; all other maps are not rounded
    "abundance_sd": 16,
    "abundance_geodesic_mean": 16,
    "presence": 16,
    "abundance_covariance": 11,
    "ilr_covariance": 11,
    "residual_rmse": 11,
    "total_variance": 8,
    "total_variance_ilr": 8,
    "trace_ratio": 8,
    "trace_ratio_p": 8,
    "outlier_score": 8,
}
ROUNDING_ATTRIBUTE = "rounding"  # marks draws that must not be rounded again
MAX_CHUNK_DRAW_COUNT = 20
MAX_CHUNK_COLUMN_COUNT = 512  # of the draws, so that a batch overlaps few panels of a store


@dataclass(frozen=True)
class ChunkLimits:
    """Target sizes of chunks and batches, in values."""

    values_per_chunk: int = 2**18
    values_per_draw: int = 2**14  # in a chunk; the previous draw then lies within deflate's window
    values_per_batch: int = 2**21  # read and encoded by one task


DEFAULT_CHUNK_LIMITS = ChunkLimits()


@dataclass(frozen=True)
class EncodedVariable:
    """A variable with its storage layout, and the function that converts a batch to stored values."""

    source: xr.Variable
    chunk_shape: tuple[int, ...]
    batch_shape: tuple[int, ...]  # a multiple of `chunk_shape`
    dtype: np.dtype[Any]
    fill_value: float = np.nan
    attrs: dict[str, Any] = field(default_factory=dict)
    convert_values: Callable[[AnyArray], AnyArray] = np.asarray

    def list_batches(self) -> list[ArrayKey]:
        """Return the key of each batch in `source`."""
        return list(split_shape(self.source.shape, self.batch_shape))

    def encode_batch(self, key: ArrayKey) -> AnyArray:
        """Read the batch `key` and return its stored values."""
        return self.convert_values(self.source[key].values)


def split_shape(shape: tuple[int, ...], block_shape: tuple[int, ...]) -> Iterator[ArrayKey]:
    """Yield the keys that partition an array of `shape` into blocks of at most `block_shape`."""
    slices_by_axis = [
        [slice(start, min(start + step, length)) for start in range(0, length, step)]
        for length, step in zip(shape, block_shape, strict=True)
    ]
    return product(*slices_by_axis)


def _compute_block_length(length: int, max_block_length: int) -> int:
    """Return the length of the fewest equal blocks of at most `max_block_length` that cover `length`."""
    block_count = math.ceil(length / max(max_block_length, 1))
    return math.ceil(length / block_count)


def _plan_chunk_shape(shape: tuple[int, ...], value_count: int, split_axis_count: int) -> tuple[int, ...]:
    """Return a chunk shape of about `value_count` values that splits the first `split_axis_count` axes."""
    lengths = [
        _compute_block_length(shape[axis], value_count // math.prod(shape[axis + 1 :]))
        for axis in range(split_axis_count)
    ]
    return (*lengths, *shape[split_axis_count:])


def _plan_batch_shape(chunk_shape: tuple[int, ...], value_count: int) -> tuple[int, ...]:
    """Return the shape of as many chunks along the first axis as hold about `value_count` values."""
    chunk_count = max(value_count // math.prod(chunk_shape), 1)
    return (chunk_shape[0] * chunk_count, *chunk_shape[1:])


def _encode_floats(source: xr.Variable, bit_count: int | None, limits: ChunkLimits) -> EncodedVariable:
    """Encode `source` in its own type, rounded to `bit_count` significant bits unless that is None."""
    chunk_shape = _plan_chunk_shape(source.shape, limits.values_per_chunk, source.ndim)
    encoded = EncodedVariable(
        source=source,
        chunk_shape=chunk_shape,
        batch_shape=_plan_batch_shape(chunk_shape, limits.values_per_batch),
        dtype=source.dtype,
        attrs=source.attrs,
    )
    if bit_count is None:
        return encoded
    return replace(encoded, convert_values=partial(round_mantissa, bit_count=bit_count))


def _encode_draws(source: xr.Variable, as_integers: bool, limits: ChunkLimits) -> EncodedVariable:
    """Encode draws (sample, ..., endmember). A batch has all draws of its pixels, whose SDs set the steps."""
    draw_count = source.shape[0]
    map_shape = source.shape[1:]
    if len(map_shape) == 3:
        height, width, endmember_count = map_shape
        map_shape = (height, _compute_block_length(width, MAX_CHUNK_COLUMN_COUNT), endmember_count)
    batch_values_per_draw = limits.values_per_batch // draw_count
    chunk_values_per_draw = min(limits.values_per_draw, batch_values_per_draw)
    map_chunk_shape = _plan_chunk_shape(map_shape, chunk_values_per_draw, len(map_shape) - 1)
    quantize_batch = partial(quantize_draws, is_rounded=ROUNDING_ATTRIBUTE in source.attrs)
    encoded = EncodedVariable(
        source=source,
        chunk_shape=(_compute_block_length(draw_count, MAX_CHUNK_DRAW_COUNT), *map_chunk_shape),
        batch_shape=(draw_count, *_plan_batch_shape(map_chunk_shape, batch_values_per_draw)),
        dtype=np.dtype(np.float32),
        attrs=source.attrs | {ROUNDING_ATTRIBUTE: "unbiased, to a step below each pixel's posterior SDs"},
        convert_values=lambda draws: decode_draws(quantize_batch(draws)),
    )
    if not as_integers:
        return encoded
    return replace(
        encoded,
        dtype=np.dtype(np.uint32),
        fill_value=MISSING_DRAW,
        attrs=encoded.attrs | {"scale_factor": DRAW_SCALE},
        convert_values=quantize_batch,
    )


def _round_inspected_spectra(result: xr.DataTree) -> xr.Variable:
    """Round the inspected spectra by their residuals as stored, so that a second write changes nothing."""
    spectra = result["inspected"].dataset["spectra"]
    residual_map = result["maps"].dataset["residual_rmse"]
    residual_rms = read_pixel_values(residual_map, spectra["inspected_pixel"].values, residual_map.ndim)
    stored_residual_rms = round_mantissa(residual_rms, SIGNIFICANT_BITS["residual_rmse"])
    return spectra.variable.copy(data=round_spectra(spectra.values, stored_residual_rms))


def encode_variables(result: xr.DataTree, integer_draws: bool, limits: ChunkLimits) -> EncodedVariables:
    """Return the variables of `result` that are written in batches."""
    variables = {}
    for group in ENCODED_GROUPS:
        if group not in result.children:
            continue
        for name, array in result[group].data_vars.items():
            if array.size == 0 or array.ndim == 0 or array.dtype.kind != "f":
                continue
            if (group, name) == ("draws", DRAWS_VARIABLE):
                variable = _encode_draws(array.variable, integer_draws, limits)
            elif (group, name) == ("inspected", "spectra"):
                variable = _encode_floats(_round_inspected_spectra(result), None, limits)
            elif group in ("observed_data", "log_likelihood"):
                variable = _encode_floats(array.variable, SINGLE_PRECISION_BITS, limits)
            else:
                variable = _encode_floats(array.variable, SIGNIFICANT_BITS.get(str(name)), limits)
            auxiliary_coords = [str(coord) for coord in array.coords if coord not in array.dims]
            if auxiliary_coords:
                variable = replace(
                    variable, attrs=variable.attrs | {"coordinates": " ".join(auxiliary_coords)}
                )
            variables[group, str(name)] = variable
    return variables
