"""Converting vectors between fp32 and the bits of fp16 and bf16, rounding to nearest even.

Where a processor has no fp16 instruction, LLVM would call a library that Numba does not link.
"""

from llvmlite import ir

from pyg_magna.kernels.cpu.simd.lanes import INT32, splat
from pyg_magna.kernels.cpu.simd.target import CONVERTS_HALF

_REBIAS = (127 - 15) << 23  # From an fp16 exponent to an fp32 one.
_LEAST_NORMAL, _OVERFLOW, _INFINITY = 0x38800000, 0x47800000, 0x7F800000  # As fp32 bits.
_ONE_HALF = 0x3F000000  # Beside 0.5, fp32 has the spacing of fp16's subnormal numbers.


def _types(vector: ir.Value) -> list[ir.VectorType]:
    """As many 16-bit integers, 32-bit integers, halves and floats."""
    elements = ir.IntType(16), INT32, ir.HalfType(), ir.FloatType()
    return [ir.VectorType(element, vector.type.count) for element in elements]


def from_bfloat16(b: ir.IRBuilder, bits: ir.Value) -> ir.Value:
    _, words, _, floats = _types(bits)
    return b.bitcast(b.shl(b.zext(bits, words), splat(words, 16)), floats)


def to_bfloat16(b: ir.IRBuilder, value: ir.Value) -> ir.Value:
    shorts, words, _, _ = _types(value)
    bits = _drop_bits(b, b.bitcast(value, words), 16)
    is_nan = b.fcmp_unordered("uno", value, value)
    return b.trunc(b.select(is_nan, splat(words, 0x7FC0), bits), shorts)


def from_float16(b: ir.IRBuilder, bits: ir.Value) -> ir.Value:
    _, words, halves, floats = _types(bits)
    if CONVERTS_HALF:
        return b.fpext(b.bitcast(bits, halves), floats)
    bits = b.zext(bits, words)
    size = b.and_(bits, splat(words, 0x7FFF))
    shifted = b.shl(size, splat(words, 13))
    subnormal = b.bitcast(b.fmul(b.sitofp(size, floats), splat(floats, 2.0**-24)), words)
    wide = b.select(_below(b, size, 0x400), subnormal, b.add(shifted, splat(words, _REBIAS)))
    wide = b.select(_below(b, size, 0x7C00), wide, b.or_(shifted, splat(words, _INFINITY)))
    return b.bitcast(b.or_(wide, b.shl(b.xor(bits, size), splat(words, 16))), floats)


def to_float16(b: ir.IRBuilder, value: ir.Value) -> ir.Value:
    shorts, words, halves, floats = _types(value)
    if CONVERTS_HALF:
        return b.bitcast(b.fptrunc(value, halves), shorts)
    bits = b.bitcast(value, words)
    size = b.and_(bits, splat(words, 0x7FFFFFFF))
    normal = _drop_bits(b, b.sub(size, splat(words, _REBIAS)), 13)
    rounded = b.bitcast(b.fadd(b.bitcast(size, floats), splat(floats, 0.5)), words)
    subnormal = b.sub(rounded, splat(words, _ONE_HALF))
    narrow = b.select(_below(b, size, _LEAST_NORMAL), subnormal, normal)
    narrow = b.select(_below(b, size, _OVERFLOW), narrow, splat(words, 0x7C00))
    narrow = b.select(_below(b, size, _INFINITY + 1), narrow, splat(words, 0x7E00))
    return b.trunc(b.or_(narrow, b.lshr(b.xor(bits, size), splat(words, 16))), shorts)


def _below(b: ir.IRBuilder, words: ir.Value, bound: int) -> ir.Value:
    return b.icmp_signed("<", words, splat(words.type, bound))


def _drop_bits(b: ir.IRBuilder, words: ir.Value, count: int) -> ir.Value:
    shift = splat(words.type, count)
    odd = b.and_(b.lshr(words, shift), splat(words.type, 1))
    return b.lshr(b.add(words, b.add(odd, splat(words.type, (1 << count - 1) - 1))), shift)
