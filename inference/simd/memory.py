"""Loads, stores and gathers of SIMD vectors, and operations on rows of a `LaneArray`.

No function in this module checks bounds.
"""

from itertools import batched
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from bayesunmix.inference.simd.blocks import LANE_COUNT, LaneArray, Lanes
from bayesunmix.inference.simd.codegen import (
    FLOAT32_VECTOR,
    INT32,
    INT32_VECTOR,
    LANES_TYPE,
    SIMDType,
    emit_broadcast,
    emit_shuffle,
)
from bayesunmix.inference.simd.compilation import device_function
from bayesunmix.inference.simd.vector import broadcast_scalar

CACHE_LINE_BYTES = 64
GATHER_COLUMN_COUNT = 8  # columns that one call of `gather_columns` loads

_CPU_FEATURES = config.CPU_FEATURES or binding.get_host_cpu_features().flatten()
# A kernel with many live vectors processes this many lanes at a time, so that they fit in the registers.
SLICE_LANE_COUNT = LANE_COUNT if "+avx512f" in _CPU_FEATURES else 8
_SLICE_TYPE = SIMDType(SLICE_LANE_COUNT)


def _emit_vector_pointer(
    context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any, first_lane: ir.Value, width: int
) -> ir.Value:
    """Emit a pointer to `width` lanes of `array[index]`, where `arguments` start with `array` and `index`."""
    array_type, index_type = signature.args[:2]
    array, index = arguments[:2]
    indices = [
        context.cast(builder, item, item_type, types.intp)
        for item, item_type in zip(cgutils.unpack_tuple(builder, index), index_type, strict=True)
    ]
    view = context.make_array(array_type)(context, builder, array)
    pointer = cgutils.get_item_pointer(context, builder, array_type, view, [*indices, first_lane])
    return builder.bitcast(pointer, ir.VectorType(ir.FloatType(), width).as_pointer())


def _is_lane_index(array_type: Any, index_type: Any) -> bool:
    """Return whether a tuple of `index_type` selects one vector of a `LaneArray` of `array_type`."""
    is_lane_array = array_type.dtype == types.float32 and array_type.layout == "C"
    return is_lane_array and array_type.ndim == len(index_type) + 1


@intrinsic
def load_lanes(_: Any, array: Any, index: Any) -> Any:
    """Return the vector `array[index]`, for a tuple `index`."""

    def generate_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        pointer = _emit_vector_pointer(context, builder, signature, arguments, cgutils.intp_t(0), LANE_COUNT)
        return builder.load(pointer, align=4)

    if not _is_lane_index(array, index):
        return None
    return LANES_TYPE(array, index), generate_code


@intrinsic
def store_lanes(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Set `array[index]` to the vector `value`, for a tuple `index`."""

    def generate_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        pointer = _emit_vector_pointer(context, builder, signature, arguments, cgutils.intp_t(0), LANE_COUNT)
        builder.store(arguments[2], pointer, align=4)

    if not _is_lane_index(array, index) or value != LANES_TYPE:
        return None
    return types.void(array, index, value), generate_code


@intrinsic
def load_slice(_: Any, array: Any, index: Any, first_lane: Any) -> Any:
    """Return `SLICE_LANE_COUNT` lanes of `array[index]`, starting at `first_lane`."""

    def generate_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        pointer = _emit_vector_pointer(context, builder, signature, arguments, arguments[2], SLICE_LANE_COUNT)
        return builder.load(pointer, align=4)

    if not _is_lane_index(array, index):
        return None
    return _SLICE_TYPE(array, index, types.intp), generate_code


@intrinsic
def store_slice(_: Any, array: Any, index: Any, first_lane: Any, value: Any) -> Any:
    """Set `SLICE_LANE_COUNT` lanes of `array[index]`, starting at `first_lane`, to `value`."""

    def generate_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        pointer = _emit_vector_pointer(context, builder, signature, arguments, arguments[2], SLICE_LANE_COUNT)
        builder.store(arguments[3], pointer, align=4)

    if not _is_lane_index(array, index) or value != _SLICE_TYPE:
        return None
    return types.void(array, index, types.intp, value), generate_code


@intrinsic
def gather_lanes(_: Any, array: Any, flat_index: Any) -> Any:
    """Return `array.flat[flat_index]` in each lane, for a float32 or uint16 array. Indices are truncated."""

    def generate_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        data = context.make_array(array)(context, builder, arguments[0]).data
        offsets = builder.fptosi(arguments[1], INT32_VECTOR)
        vector = ir.Constant(ir.VectorType(context.get_data_type(array.dtype), LANE_COUNT), None)
        for lane in map(INT32, range(LANE_COUNT)):
            item = builder.load(builder.gep(data, [builder.extract_element(offsets, lane)]))
            vector = builder.insert_element(vector, item, lane)
        return vector if array.dtype == types.float32 else builder.uitofp(vector, FLOAT32_VECTOR)

    if array.layout != "C" or array.dtype not in (types.float32, types.uint16):
        return None
    return LANES_TYPE(array, LANES_TYPE), generate_code


def _emit_transpose(builder: ir.IRBuilder, rows: list[ir.Value]) -> list[ir.Value]:
    """Emit the transpose of `LANE_COUNT` vectors of width `GATHER_COLUMN_COUNT`."""

    def shuffle_pairs(vectors: list[ir.Value], indices: range) -> list[ir.Value]:
        return [
            emit_shuffle(builder, left, right, indices) for left, right in batched(vectors, 2, strict=True)
        ]

    vectors = rows
    while len(vectors) > GATHER_COLUMN_COUNT:
        vectors = shuffle_pairs(vectors, range(2 * vectors[0].type.count))
    even_lanes = range(0, 2 * LANE_COUNT, 2)
    odd_lanes = range(1, 2 * LANE_COUNT, 2)
    for _ in range(GATHER_COLUMN_COUNT.bit_length() - 1):  # each pass sorts by one bit of the column index
        vectors = shuffle_pairs(vectors, even_lanes) + shuffle_pairs(vectors, odd_lanes)
    return vectors


@intrinsic
def gather_columns(_: Any, table: Any, row: Any, first_column: Any) -> Any:
    """Return the vectors `table[row, first_column + i]` for i below `GATHER_COLUMN_COUNT`.

    `row` differs between lanes. Each lane's values are contiguous, so they are loaded with one instruction
    and then transposed in the registers.
    """

    def generate_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        view = context.make_array(table)(context, builder, arguments[0])
        row_length = builder.trunc(builder.extract_value(view.shape, 1), INT32)
        offsets = builder.mul(builder.fptosi(arguments[1], INT32_VECTOR), emit_broadcast(builder, row_length))
        base_pointer = builder.gep(view.data, [arguments[2]])
        pointer_type = ir.VectorType(ir.FloatType(), GATHER_COLUMN_COUNT).as_pointer()
        rows = []
        for lane in map(INT32, range(LANE_COUNT)):
            pointer = builder.gep(base_pointer, [builder.extract_element(offsets, lane)])
            rows.append(builder.load(builder.bitcast(pointer, pointer_type), align=4))
        return context.make_tuple(builder, signature.return_type, _emit_transpose(builder, rows))

    if table.layout != "C" or table.dtype != types.float32 or table.ndim != 2:
        return None
    return types.UniTuple(LANES_TYPE, GATHER_COLUMN_COUNT)(table, LANES_TYPE, types.int64), generate_code


@njit
def allocate_lanes(row_count: int, column_count: int) -> LaneArray:
    """Return zeros (row, column, lane) that are aligned to a cache line, so that no load spans two lines."""
    size = row_count * column_count * LANE_COUNT
    item_bytes = 4
    buffer = np.zeros(size + CACHE_LINE_BYTES // item_bytes, np.float32)
    start = (-buffer.ctypes.data % CACHE_LINE_BYTES) // item_bytes
    return buffer[start : start + size].reshape(row_count, column_count, LANE_COUNT)


@device_function
def copy_row(source: LaneArray, source_row: int, target: LaneArray, target_row: int) -> None:
    """Copy `source[source_row]` to the start of `target[target_row]`."""
    for i in range(source.shape[1]):
        store_lanes(target, (target_row, i), load_lanes(source, (source_row, i)))


@device_function
def dot(left: LaneArray, left_row: int, right: LaneArray, right_row: int, length: int) -> Lanes:
    """Return the inner product of the first `length` items of `left[left_row]` and `right[right_row]`."""
    total = broadcast_scalar(0)
    for i in range(length):
        total += load_lanes(left, (left_row, i)) * load_lanes(right, (right_row, i))
    return total


@device_function
def sum_lanes(value: Lanes, buffer: LaneArray) -> float:
    """Return the sum of the lanes of `value` in double precision. `buffer[0, 0]` is overwritten."""
    store_lanes(buffer, (0, 0), value)
    total = 0.0
    for lane in range(LANE_COUNT):
        total += buffer[0, 0, lane]
    return total
