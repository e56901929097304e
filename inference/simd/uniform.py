"""Counter-based uniform random numbers on SIMD vectors, from the SplitMix64 generator."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from bayesunmix.inference.simd.blocks import LANE_COUNT
from bayesunmix.inference.simd.codegen import (
    FLOAT32_VECTOR,
    INT32_VECTOR,
    INT64,
    INT64_VECTOR,
    LANES_TYPE,
    build_constant,
    emit_broadcast,
)

_SPLITMIX_INCREMENT = 0x9E3779B97F4A7C15
_SPLITMIX_ROUNDS = (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)  # (shift, multiplier)
_UNIFORM_BIT_COUNT = 24  # the precision of float32


def _emit_random_bits(builder: ir.IRBuilder, key: ir.Value, block: ir.Value) -> ir.Value:
    """Emit 64 bits for each pixel of `block`: the element of the stream `key` at the pixel's index."""
    first_pixel = builder.mul(block, INT64(LANE_COUNT))
    lane_indices = ir.Constant(INT64_VECTOR, list(range(LANE_COUNT)))
    pixel_indices = builder.add(emit_broadcast(builder, first_pixel), lane_indices)
    increment = build_constant(INT64_VECTOR, _SPLITMIX_INCREMENT)
    bits = builder.add(emit_broadcast(builder, key), builder.mul(pixel_indices, increment))
    for shift, multiplier in _SPLITMIX_ROUNDS:
        shifted = builder.lshr(bits, build_constant(INT64_VECTOR, shift))
        bits = builder.mul(builder.xor(bits, shifted), build_constant(INT64_VECTOR, multiplier))
    return bits


def _emit_uniform(builder: ir.IRBuilder, bits: ir.Value) -> ir.Value:
    """Emit a uniform variate from the low 32 of 64 `bits`. Its numerator is odd, which excludes 0 and 1."""
    shift = build_constant(INT32_VECTOR, 32 - _UNIFORM_BIT_COUNT)
    high_bits = builder.lshr(builder.trunc(bits, INT32_VECTOR), shift)
    numerator = builder.sitofp(builder.or_(high_bits, build_constant(INT32_VECTOR, 1)), FLOAT32_VECTOR)
    return builder.fmul(numerator, build_constant(FLOAT32_VECTOR, 2.0**-_UNIFORM_BIT_COUNT))


@intrinsic
def draw_uniform_pair(_: Any, key: Any, block: Any) -> Any:
    """Return two vectors of uniform variates on the open interval (0, 1).

    They depend only on `key` and the pixel's index, and not on how blocks are assigned to threads.
    """

    def generate_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        bits = _emit_random_bits(builder, *arguments)
        upper_bits = builder.lshr(bits, build_constant(INT64_VECTOR, 32))
        uniforms = [_emit_uniform(builder, bits), _emit_uniform(builder, upper_bits)]
        return context.make_tuple(builder, signature.return_type, uniforms)

    return types.UniTuple(LANES_TYPE, 2)(types.uint64, types.int64), generate_code
