"""Elementary functions on lanes. LLVM's own would call libm once per lane."""

import math
from collections.abc import Sequence

from llvmlite import ir
from numba.core import types

from pyg_magna.kernels.cpu.simd.lanes import Emit, inline, primitive, splat, where

# Bits, mantissa bits, exponent bias, Taylor degree, and the argument below which exp gives 0.
_FORMATS = {types.float32: (32, 23, 127, 7, -87.0), types.float64: (64, 52, 1023, 13, -708.0)}
# ln 2 in two parts. The first is short enough that its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.693145751953125, 1.4286068203094173e-06
# tanh(x) / x as a ratio of polynomials in x squared: a minimax fit up to 9.1, where fp32 reaches 1.
_TANH_ABOVE = 1.0, 0.133775011, 0.00349129201, 2.05341203e-05, 1.32429046e-08
_TANH_BELOW = 1.0, 0.46710822, 0.0258609205, 0.000327842368, 7.73248132e-07


def _intrinsic(e: Emit, name: str, *args: ir.Value) -> ir.Value:
    return e.call(f"llvm.{name}.v{e.result.size}f{e.result.dtype.bitwidth}", args[0].type, *args)


def _polynomial(e: Emit, x: ir.Value, coefficients: Sequence[float]) -> ir.Value:
    """The lowest order comes first."""
    total = splat(x.type, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = _intrinsic(e, "fmuladd", total, x, splat(x.type, coefficient))
    return total


def _clamp(e: Emit, x: ir.Value, bound: float) -> ir.Value:
    """NaN stays NaN."""
    for beyond, limit in (">", splat(x.type, bound)), ("<", splat(x.type, -bound)):
        x = e.builder.select(e.builder.fcmp_ordered(beyond, x, limit), limit, x)
    return x


def _exp_parts(e: Emit, x: ir.Value) -> tuple[ir.Value, ir.Value]:
    """``(scale, rest)`` with ``exp(x) = scale * (1 + rest)``, for ``x <= 0``. NaN stays NaN."""
    b, kind = e.builder, x.type
    bits, mantissa, bias, degree, lowest = _FORMATS[e.result.dtype]
    words = ir.VectorType(ir.IntType(bits), kind.count)

    def muladd(a: ir.Value, factor: ir.Value, term: ir.Value) -> ir.Value:
        return _intrinsic(e, "fmuladd", a, factor, term)

    underflows = b.fcmp_ordered("<", x, splat(kind, lowest))
    x = b.select(underflows, splat(kind, 0.0), x)
    # Adding this rounds to an integer and leaves the biased exponent in the lowest bits.
    shift = splat(kind, 1.5 * 2**mantissa + bias)
    shifted = muladd(x, splat(kind, math.log2(math.e)), shift)
    exponent = b.fsub(shifted, shift)
    r = muladd(exponent, splat(kind, -_LN2_LOW), muladd(exponent, splat(kind, -_LN2_HIGH), x))
    series = _polynomial(e, r, [1 / math.factorial(order) for order in range(1, degree + 1)])
    scale = b.bitcast(b.shl(b.bitcast(shifted, words), splat(words, mantissa)), kind)
    return b.select(underflows, splat(kind, 0.0), scale), b.fmul(series, r)


@inline
def leaky_relu(x: ir.Value, negative_slope: float) -> ir.Value:
    return where(x > 0, x, x * negative_slope)


@primitive(lambda x: x)
def magnitude(e: Emit, x: ir.Value) -> ir.Value:
    return _intrinsic(e, "fabs", x)


@primitive(lambda x: x)
def square_root(e: Emit, x: ir.Value) -> ir.Value:
    return _intrinsic(e, "sqrt", x)


@primitive(lambda x, sign: x)
def with_sign(e: Emit, x: ir.Value, sign: ir.Value) -> ir.Value:
    return _intrinsic(e, "copysign", x, sign)


@primitive(lambda x: x)
def exp_nonpositive(e: Emit, x: ir.Value) -> ir.Value:
    scale, rest = _exp_parts(e, x)
    return _intrinsic(e, "fmuladd", scale, rest, scale)


@primitive(lambda x: x)
def tanh(e: Emit, x: ir.Value) -> ir.Value:
    b, kind = e.builder, x.type
    if e.result.dtype == types.float32:
        x = _clamp(e, x, 10.0)
        square = b.fmul(x, x)
        above, below = (_polynomial(e, square, part) for part in (_TANH_ABOVE, _TANH_BELOW))
        return _clamp(e, b.fdiv(b.fmul(above, x), below), 1.0)
    scale, rest = _exp_parts(e, b.fmul(_intrinsic(e, "fabs", x), splat(kind, -2.0)))
    # Through expm1, which keeps the relative error small near zero.
    expm1 = _intrinsic(e, "fmuladd", scale, rest, b.fsub(scale, splat(kind, 1.0)))
    return _intrinsic(e, "copysign", b.fdiv(expm1, b.fadd(expm1, splat(kind, 2.0))), x)
