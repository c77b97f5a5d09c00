"""Elementary functions on lanes. LLVM's own would call libm once per lane."""

import math

from llvmlite import ir
from numba.core import types

from pyg_magna.ops.cpu.lanes import Emit, primitive, splat

# Bits, mantissa bits, exponent bias, Taylor degree, and the argument below which exp gives 0.
_FORMATS = {types.float32: (32, 23, 127, 7, -87.0), types.float64: (64, 52, 1023, 13, -708.0)}
# ln 2 in two parts. The first is short enough that its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.693145751953125, 1.4286068203094173e-06


def _intrinsic(e: Emit, name: str, *args: ir.Value) -> ir.Value:
    return e.call(f"llvm.{name}.v{e.result.size}f{e.result.dtype.bitwidth}", args[0].type, *args)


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
    series = splat(kind, 1 / math.factorial(degree))
    for order in range(degree - 1, 0, -1):
        series = muladd(series, r, splat(kind, 1 / math.factorial(order)))
    scale = b.bitcast(b.shl(b.bitcast(shifted, words), splat(words, mantissa)), kind)
    return b.select(underflows, splat(kind, 0.0), scale), b.fmul(series, r)


@primitive(lambda x: x)
def magnitude(e: Emit, x: ir.Value) -> ir.Value:
    return _intrinsic(e, "fabs", x)


@primitive(lambda x: x)
def exp_nonpositive(e: Emit, x: ir.Value) -> ir.Value:
    scale, rest = _exp_parts(e, x)
    return _intrinsic(e, "fmuladd", scale, rest, scale)


@primitive(lambda x: x)
def tanh(e: Emit, x: ir.Value) -> ir.Value:
    b, kind = e.builder, x.type
    scale, rest = _exp_parts(e, b.fmul(_intrinsic(e, "fabs", x), splat(kind, -2.0)))
    # Through expm1, which keeps the relative error small near zero.
    expm1 = _intrinsic(e, "fmuladd", scale, rest, b.fsub(scale, splat(kind, 1.0)))
    return _intrinsic(e, "copysign", b.fdiv(expm1, b.fadd(expm1, splat(kind, 2.0))), x)
