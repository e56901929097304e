"""The Numba type of a SIMD vector, and helpers that generate LLVM IR for it."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from bayesunmix.inference.simd.blocks import LANE_COUNT

INT32 = ir.IntType(32)
INT64 = ir.IntType(64)
FLOAT32_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)
INT32_VECTOR = ir.VectorType(INT32, LANE_COUNT)
INT64_VECTOR = ir.VectorType(INT64, LANE_COUNT)

type Emitter = Callable[..., ir.Value]  # takes an IR builder and the operands, and returns the result


class SIMDType(types.Type):
    """The Numba type of `width` float32 values, or of `width` booleans if `is_mask`."""

    def __init__(self, width: int, is_mask: bool = False) -> None:
        super().__init__(f"{'mask' if is_mask else 'lanes'}{width}")
        self.width = width
        self.is_mask = is_mask


@register_model(SIMDType)
class _SIMDModel(models.PrimitiveModel):
    """Represents a `SIMDType` as an LLVM vector."""

    def __init__(self, manager: Any, simd_type: SIMDType) -> None:
        element_type = ir.IntType(1) if simd_type.is_mask else ir.FloatType()
        super().__init__(manager, simd_type, ir.VectorType(element_type, simd_type.width))


LANES_TYPE = SIMDType(LANE_COUNT)
MASK_TYPE = SIMDType(LANE_COUNT, is_mask=True)


def build_constant(vector_type: ir.VectorType, value: float) -> ir.Constant:
    """Return a constant of `vector_type` with `value` in every lane."""
    return ir.Constant(vector_type, [value] * vector_type.count)


def emit_broadcast(builder: ir.IRBuilder, scalar: ir.Value, width: int = LANE_COUNT) -> ir.Value:
    """Emit the instructions that copy `scalar` to each of `width` lanes."""
    zeros = ir.Constant(ir.VectorType(scalar.type, width), None)
    vector = builder.insert_element(zeros, scalar, INT32(0))
    return builder.shuffle_vector(vector, zeros, build_constant(ir.VectorType(INT32, width), 0))


def emit_shuffle(builder: ir.IRBuilder, left: ir.Value, right: ir.Value, indices: range) -> ir.Value:
    """Emit the selection of the lanes `indices` from the concatenation of `left` and `right`."""
    mask = ir.Constant(ir.VectorType(INT32, len(indices)), list(indices))
    return builder.shuffle_vector(left, right, mask)


def lower_elementwise(result_type: SIMDType, emit: Emitter, *operand_types: types.Type) -> Any:
    """Return the signature and code generator of an elementwise intrinsic.

    The result has the width of the vector operands. Scalar operands are cast to float32 and broadcast.
    """
    widths = [operand_type.width for operand_type in operand_types if isinstance(operand_type, SIMDType)]
    width = widths[0] if widths else result_type.width

    def generate_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        vectors = []
        for argument, argument_type in zip(arguments, signature.args, strict=True):
            if isinstance(argument_type, SIMDType):
                vectors.append(argument)
            else:
                scalar = context.cast(builder, argument, argument_type, types.float32)
                vectors.append(emit_broadcast(builder, scalar, width))
        return emit(builder, *vectors)

    return SIMDType(width, result_type.is_mask)(*operand_types), generate_code
