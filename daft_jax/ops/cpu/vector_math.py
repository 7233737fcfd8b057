"""Elementary functions of float vectors, accurate to a few units in the last place.

Every operation is emitted without flags, or as an explicit multiply-add, so that a function gives
identical results in every kernel that recomputes it. Subnormal results are flushed to zero.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from daft_jax.ops.cpu.builder import INT32, Value

MANTISSA_BITS, EXPONENT_BIAS = 23, 127
ROUNDING_OFFSET = 1.5 * 2**MANTISSA_BITS  # adding it leaves the nearest integer in the low bits
LN2_HIGH = round(math.log(2) * 512) / 512  # exact when multiplied by an exponent
MIN_EXP_ARGUMENT, MAX_EXP_ARGUMENT = -87.5, 88.8
MAX_ERFC_ARGUMENT = 9.5  # its result is subnormal


def emit_intrinsic(name: str, x: Value, *other_operands: Any) -> Value:
    builder, operands = x.builder, [x.raw, *map(x.coerce_operand, other_operands)]
    return builder.emit_call(f"llvm.{name}.v{builder.lanes}f32", builder.vector_type, operands)


emit_multiply_add = functools.partial(emit_intrinsic, "fmuladd")
emit_abs = functools.partial(emit_intrinsic, "fabs")
emit_sqrt = functools.partial(emit_intrinsic, "sqrt")


def emit_bitcast(x: Value) -> Value:
    """Reinterpret floats as 32-bit integers, or the reverse."""
    builder = x.builder
    ir_type = ir.VectorType(INT32, builder.lanes) if x.is_float else builder.vector_type
    return Value(builder, builder.llvm.bitcast(x.raw, ir_type))


def emit_reciprocal(x: Value) -> Value:
    return x.builder.emit_constant(1).emit_binary("fdiv", x)


def emit_clip(x: Value, minimum: float, maximum: float) -> Value:
    builder = x.builder
    x = builder.emit_extremum("max", x, builder.emit_constant(minimum))
    return builder.emit_extremum("min", x, builder.emit_constant(maximum))


def emit_polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Evaluate a polynomial by Horner's method. `coefficients` start with the constant term."""
    result = x.builder.emit_constant(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = emit_multiply_add(result, x, coefficient)
    return result


def emit_exp(x: Value, offset: float = 0) -> Value:
    """Return eˣ + `offset`, as 2ⁿ (1 + p) + `offset` with p = eʳ − 1 and |r| ≤ ln 2 / 2."""
    x = emit_clip(x, MIN_EXP_ARGUMENT, MAX_EXP_ARGUMENT)
    rounded = emit_multiply_add(x, math.log2(math.e), ROUNDING_OFFSET)
    exponent = rounded.emit_binary("fsub", ROUNDING_OFFSET)
    remainder = emit_multiply_add(exponent, -LN2_HIGH, x)
    remainder = emit_multiply_add(exponent, LN2_HIGH - math.log(2), remainder)
    series = emit_polynomial(remainder, [1 / math.factorial(order) for order in range(1, 8)])
    # 2ⁿ⁻¹ is finite for every n, unlike 2ⁿ.
    biased_exponent = emit_bitcast(rounded).emit_binary("add", EXPONENT_BIAS - 1)
    half_scale = emit_bitcast(biased_exponent.emit_binary("shl", MANTISSA_BITS))
    addend = half_scale.emit_binary("fadd", offset / 2) if offset else half_scale
    half_result = emit_multiply_add(half_scale, series.emit_binary("fmul", remainder), addend)
    return half_result.emit_binary("fadd", half_result)


def emit_logistic(x: Value) -> Value:
    return emit_reciprocal(emit_exp(x.emit_binary("fmul", -1), offset=1))


def emit_tanh(x: Value) -> Value:
    expm1 = emit_exp(emit_clip(x, -10, 10).emit_binary("fmul", 2), offset=-1)
    return expm1.emit_binary("fdiv", expm1.emit_binary("fadd", 2))


def emit_log(x: Value) -> Value:
    """Return n ln 2 + 2 atanh((m − 1) / (m + 1)), where x = 2ⁿ m and √½ ≤ m < √2."""
    builder, bits = x.builder, emit_bitcast(x)
    min_mantissa_bits = int(np.float32(0.5**0.5).view(np.int32))
    exponent = bits.emit_binary("sub", min_mantissa_bits).emit_binary("ashr", MANTISSA_BITS)
    mantissa = emit_bitcast(bits.emit_binary("sub", exponent.emit_binary("shl", MANTISSA_BITS)))
    ratio = mantissa.emit_binary("fsub", 1).emit_binary("fdiv", mantissa.emit_binary("fadd", 1))
    series = emit_polynomial(ratio.emit_binary("fmul", ratio), [2 / k for k in range(1, 10, 2)])
    float_exponent = Value(builder, builder.llvm.sitofp(exponent.raw, builder.vector_type))
    result = emit_multiply_add(float_exponent, math.log(2), series.emit_binary("fmul", ratio))
    result = builder.emit_select(x < math.inf, result, x)
    result = builder.emit_select(x > 0, result, -math.inf)
    return builder.emit_select(x >= 0, result, math.nan)


def emit_log1p(x: Value) -> Value:
    """Return ln(1 + x), with a first-order correction for the rounding of 1 + x."""
    total = x.emit_binary("fadd", 1)
    correction = x.emit_binary("fsub", total.emit_binary("fsub", 1)).emit_binary("fdiv", total)
    correction = x.builder.emit_select(emit_abs(x) < 1, correction, 0)
    return emit_log(total).emit_binary("fadd", correction)


@functools.cache
def fit_erfc_polynomial() -> list[float]:
    """Fit P in erfc(z) = t exp(P(t) − z²), where t = 1 / (1 + z / 2), at Chebyshev nodes."""
    min_t = 1 / (1 + MAX_ERFC_ARGUMENT / 2)
    t = np.interp(np.polynomial.chebyshev.chebpts1(64), [-1, 1], [min_t, 1])
    z = 2 / t - 2
    targets = np.log([math.erfc(argument) for argument in z] / t) + z**2
    return np.polynomial.polynomial.polyfit(t, targets, 9).tolist()


def emit_erfc(x: Value) -> Value:
    z = emit_clip(emit_abs(x), 0, MAX_ERFC_ARGUMENT)
    t = emit_reciprocal(emit_multiply_add(z, 0.5, 1))
    correction = emit_polynomial(t, fit_erfc_polynomial())
    tail = emit_exp(emit_multiply_add(z.emit_binary("fmul", -1), z, correction)).emit_binary(
        "fmul", t
    )
    return x.builder.emit_select(x < 0, emit_multiply_add(tail, -1, 2), tail)


def emit_erf(x: Value) -> Value:
    """Return 1 − erfc(x), or the Taylor series near 0, where that difference cancels."""
    coefficients = [
        2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(7)
    ]
    series = emit_polynomial(x.emit_binary("fmul", x), coefficients).emit_binary("fmul", x)
    return x.builder.emit_select(emit_abs(x) < 0.5, series, emit_multiply_add(emit_erfc(x), -1, 1))


# By the name of their `jax.lax` primitive. These cost tens of instructions, or a division.
ELEMENTARY_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "sqrt": emit_sqrt,
    "rsqrt": lambda x: emit_reciprocal(emit_sqrt(x)),
    "exp": emit_exp,
    "expm1": functools.partial(emit_exp, offset=-1),
    "log": emit_log,
    "log1p": emit_log1p,
    "logistic": emit_logistic,
    "tanh": emit_tanh,
    "erf": emit_erf,
    "erfc": emit_erfc,
}
