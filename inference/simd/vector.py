"""Operators, selection and reductions of SIMD vectors.

Vectors support `+ - * /` and the comparisons `< > >= ==`, with vectors or scalars. Comparisons return masks,
which support `&` and `|`. There is no unary minus: write `0.0 - value`.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic, overload

from bayesunmix.inference.simd.blocks import LANE_COUNT, Lanes
from bayesunmix.inference.simd.codegen import (
    FLOAT32_VECTOR,
    INT32,
    LANES_TYPE,
    MASK_TYPE,
    Emitter,
    SIMDType,
    emit_shuffle,
    lower_elementwise,
)
from bayesunmix.inference.simd.compilation import inline_function

MIN_POSITIVE = 1e-20  # a lower bound for float32 values that must remain strictly positive


def _register_operators(operators: list[Any], result_type: SIMDType, emit: Emitter) -> None:
    """Overload the binary `operators` for operands of which at least one is a vector."""

    @intrinsic
    def apply_operator(_: Any, left: Any, right: Any) -> Any:
        return lower_elementwise(result_type, emit, left, right)

    def select_implementation(left: Any, right: Any) -> Any:
        if isinstance(left, SIMDType) or isinstance(right, SIMDType):
            return lambda left, right: apply_operator(left, right)
        return None

    for function in operators:
        overload(function, strict=False)(select_implementation)


def _create_arithmetic_emitter(instruction: str) -> Emitter:
    # "contract" permits fused multiply-adds and no other fast-math rewrite, so NaN still compares false.
    return lambda builder, left, right: getattr(builder, instruction)(left, right, flags=["contract"])


def _create_comparison_emitter(symbol: str) -> Emitter:
    return lambda builder, left, right: builder.fcmp_ordered(symbol, left, right)


_register_operators([operator.add, operator.iadd], LANES_TYPE, _create_arithmetic_emitter("fadd"))
_register_operators([operator.sub, operator.isub], LANES_TYPE, _create_arithmetic_emitter("fsub"))
_register_operators([operator.mul, operator.imul], LANES_TYPE, _create_arithmetic_emitter("fmul"))
_register_operators([operator.truediv, operator.itruediv], LANES_TYPE, _create_arithmetic_emitter("fdiv"))
_register_operators([operator.lt], MASK_TYPE, _create_comparison_emitter("<"))
_register_operators([operator.gt], MASK_TYPE, _create_comparison_emitter(">"))
_register_operators([operator.ge], MASK_TYPE, _create_comparison_emitter(">="))
_register_operators([operator.eq], MASK_TYPE, _create_comparison_emitter("=="))
_register_operators([operator.and_], MASK_TYPE, ir.IRBuilder.and_)
_register_operators([operator.or_], MASK_TYPE, ir.IRBuilder.or_)


@intrinsic
def broadcast_scalar(_: Any, value: Any) -> Any:
    """Return a vector with `value` in every lane."""
    return lower_elementwise(LANES_TYPE, lambda builder, vector: vector, value)


@intrinsic
def where(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Select `if_true` or `if_false` in each lane by the mask `condition`, as `numpy.where` does."""
    return lower_elementwise(LANES_TYPE, ir.IRBuilder.select, condition, if_true, if_false)


@intrinsic
def get_lane_indices(_: Any) -> Any:
    """Return the vector 0, 1, ..., `LANE_COUNT` - 1."""
    return lower_elementwise(LANES_TYPE, lambda builder: ir.Constant(FLOAT32_VECTOR, list(range(LANE_COUNT))))


@njit
def maximum(left: Lanes, right: Lanes) -> Lanes:
    """Return the elementwise maximum, or `right` where either operand is NaN."""
    return where(left > right, left, right)


@njit
def minimum(left: Lanes, right: Lanes) -> Lanes:
    """Return the elementwise minimum, or `right` where either operand is NaN."""
    return where(left < right, left, right)


@inline_function
def absolute(value: Lanes) -> Lanes:
    """Return the elementwise absolute value."""
    return maximum(value, 0.0 - value)


@inline_function
def compute_pixel_mask(block: int, pixel_count: int) -> Lanes:
    """Return a mask that is true in the lanes of `block` that hold a pixel, and false in its padding."""
    return get_lane_indices() < pixel_count - block * LANE_COUNT


def _create_reduction(emit_combination: Emitter) -> Any:
    """Return an intrinsic that reduces a vector to one float32, in the same order on every processor."""

    def generate_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        vector = arguments[0]
        while vector.type.count > 1:
            half_width = vector.type.count // 2
            lower_half = emit_shuffle(builder, vector, vector, range(half_width))
            upper_half = emit_shuffle(builder, vector, vector, range(half_width, 2 * half_width))
            vector = emit_combination(builder, lower_half, upper_half)
        return builder.extract_element(vector, INT32(0))

    @intrinsic
    def reduce_lanes(_: Any, value: Any) -> Any:
        return types.float32(LANES_TYPE), generate_code

    return reduce_lanes


def _emit_maximum(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


reduce_sum = _create_reduction(ir.IRBuilder.fadd)
reduce_max = _create_reduction(_emit_maximum)
