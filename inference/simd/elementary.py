"""Square roots, logarithms and exponentials of SIMD vectors."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.polynomial import Chebyshev, Polynomial

from bayesunmix.core.types import Vector
from bayesunmix.inference.simd.blocks import Lanes
from bayesunmix.inference.simd.codegen import (
    FLOAT32_VECTOR,
    INT32_VECTOR,
    LANES_TYPE,
    build_constant,
    lower_elementwise,
)
from bayesunmix.inference.simd.compilation import inline_function
from bayesunmix.inference.simd.vector import maximum, minimum, where

LN_2 = 0.6931471805599453
LOG2_E = 1.4426950408889634
MAX_EXP_ARGUMENT = 40.0  # keeps the product of two results from being subnormal, which is slow

_MANTISSA_BIT_COUNT = 23  # of float32
_EXPONENT_BIAS = 127
_SQRT_HALF_BITS = 0x3F3504F3  # sqrt(1/2) as float32


def _wrap_llvm_intrinsic(name: str) -> Any:
    """Return the unary LLVM intrinsic `name` as a Numba intrinsic on vectors."""

    def emit_call(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
        function_type = ir.FunctionType(vector.type, [vector.type])
        symbol = f"llvm.{name}.v{vector.type.count}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, function_type, symbol), [vector])

    @intrinsic
    def call_intrinsic(_: Any, value: Any) -> Any:
        return lower_elementwise(LANES_TYPE, emit_call, value)

    return call_intrinsic


sqrt = _wrap_llvm_intrinsic("sqrt")
floor = _wrap_llvm_intrinsic("floor")


@intrinsic
def _split_exponent(_: Any, value: Any) -> Any:
    """Return the mantissa, between sqrt(1/2) and sqrt(2), and the binary exponent of positive values."""

    def generate_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        bits = builder.bitcast(arguments[0], INT32_VECTOR)
        shift = build_constant(INT32_VECTOR, _MANTISSA_BIT_COUNT)
        exponent = builder.ashr(builder.sub(bits, build_constant(INT32_VECTOR, _SQRT_HALF_BITS)), shift)
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), FLOAT32_VECTOR)
        results = [mantissa, builder.sitofp(exponent, FLOAT32_VECTOR)]
        return context.make_tuple(builder, signature.return_type, results)

    return types.UniTuple(LANES_TYPE, 2)(value), generate_code


@intrinsic
def _compute_power_of_two(_: Any, exponent: Any) -> Any:
    """Return 2 ** `exponent`, for integer values from -126 to 127."""

    def emit_power(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
        biased = builder.add(
            builder.fptosi(vector, INT32_VECTOR), build_constant(INT32_VECTOR, _EXPONENT_BIAS)
        )
        bits = builder.shl(biased, build_constant(INT32_VECTOR, _MANTISSA_BIT_COUNT))
        return builder.bitcast(bits, FLOAT32_VECTOR)

    return lower_elementwise(LANES_TYPE, emit_power, exponent)


def fit_polynomial(function: Callable[[Vector], Vector], degree: int) -> tuple[float, ...]:
    """Return the coefficients of the Chebyshev interpolant of `function` on [-1, 1], highest power first."""
    polynomial = Chebyshev.interpolate(function, degree).convert(kind=Polynomial)
    return tuple(polynomial.coef[::-1].tolist())


@inline_function
def evaluate_polynomial(coefficients: tuple[float, ...], x: Lanes) -> Lanes:
    """Evaluate a polynomial from `fit_polynomial` at `x` by Horner's method."""
    total = coefficients[0] * x + coefficients[1]
    for index in range(2, len(coefficients)):
        total = total * x + coefficients[index]
    return total


@njit
def log(value: Lanes) -> Lanes:
    """Return the natural logarithm of positive, normal floats.

    The logarithm of the mantissa m is the series of 2 artanh((m - 1) / (m + 1)).
    """
    mantissa, exponent = _split_exponent(value)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    square = ratio * ratio
    series = 2.0 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7)))
    # The last term propagates NaN and maps infinity to NaN, which every Metropolis test rejects.
    return exponent * LN_2 + ratio * series + value * 0.0


@inline_function
def log1p(value: Lanes) -> Lanes:
    """Return log(1 + `value`) for nonnegative values, by a series where the sum would lose precision."""
    return where(value < 0.01, value * (1.0 - value * (0.5 - value * (1 / 3))), log(1.0 + value))


_EXP2_COEFFICIENTS = fit_polynomial(lambda x: 2 ** (x / 2), 6)


@inline_function
def exp(value: Lanes) -> Lanes:
    """Return the exponential of `value`, which is clipped to plus or minus `MAX_EXP_ARGUMENT`."""
    exponent = minimum(MAX_EXP_ARGUMENT, maximum(-MAX_EXP_ARGUMENT, value)) * LOG2_E
    rounded = floor(exponent + 0.5)
    return _compute_power_of_two(rounded) * evaluate_polynomial(
        _EXP2_COEFFICIENTS, 2.0 * (exponent - rounded)
    )


@inline_function
def approximate_log2(value: Lanes) -> Lanes:
    """Return the binary logarithm of positive, normal floats, with an absolute error of about 1e-4."""
    mantissa, exponent = _split_exponent(value)
    x = mantissa - 1.0
    return exponent + x * (1.4417602 + x * (-0.7249049 + x * (0.5175186 + x * -0.3296346)))


@inline_function
def approximate_exp2(value: Lanes) -> Lanes:
    """Return 2 ** `value` with a relative error of about 1e-4, for values from -126 to 127."""
    integer_part = floor(value)
    x = value - integer_part
    return _compute_power_of_two(integer_part) * (1.0 + x * (0.6951173 + x * (0.2276426 + x * 0.0770692)))
