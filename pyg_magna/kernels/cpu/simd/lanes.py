"""SIMD values for Numba kernels.

Numba keeps an array accumulator in memory, and its loop vectoriser does badly on short rows. A
``Lanes`` value is one LLVM vector of heads x width numbers instead. It lives in registers, has
the usual operators, and LLVM fits it to the processor, odd widths included.

A kernel argument of this type carries no data. It is a *tile*: a shape and a precision, fixed at
compile time, that ``load``, ``fill`` and ``broadcast`` give to their results.
"""

import operator
from collections.abc import Callable, Sequence

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing.templates import AbstractTemplate, Signature, infer_global, signature
from numba.extending import lower_builtin, models, register_jitable, register_model

from pyg_magna import _compat

INT32 = ir.IntType(32)
ELEMENTS = {
    types.float32: ir.FloatType(),
    types.float64: ir.DoubleType(),
    types.int32: INT32,
    types.boolean: ir.IntType(1),
}
_CONTRACT = ("contract",)  # Fused multiply-add only: the other fast-math flags would hide NaN.

inline = register_jitable(forceinline=True, error_model="numpy", **_compat.numba_without_runtime())


def pitch(heads: int, width: int) -> int:
    """Lanes per head. Padding an odd width keeps each head in registers of its own, except that
    narrow heads are better off sharing."""
    if heads > 1 and width < 7:
        return width
    return 1 << (width - 1).bit_length() if width < 16 else -(-width // 16) * 16


class Lanes(types.Type):
    def __init__(self, dtype: types.Type, heads: int, width: int) -> None:
        self.dtype, self.heads, self.width = dtype, heads, width
        self.pitch = pitch(heads, width)
        # LLVM takes other lengths apart lane by lane. Registers of padding alone cost nothing.
        self.size = 1 << (heads * self.pitch - 1).bit_length()
        super().__init__(f"Lanes({dtype}, {heads}, {width})")

    @property
    def llvm(self) -> ir.VectorType:
        return ir.VectorType(ELEMENTS[self.dtype], self.size)

    def of(self, dtype: types.Type) -> "Lanes":
        return Lanes(dtype, self.heads, self.width)


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, lanes: Lanes) -> None:
        super().__init__(manager, lanes, lanes.llvm)


class Emit:
    """The code generator's state during one call of a primitive."""

    def __init__(self, context: BaseContext, builder: ir.IRBuilder, call: Signature) -> None:
        self.context, self.builder = context, builder
        self.types, self.result = call.args, call.return_type

    def shuffle(self, vector: ir.Value, picks: Sequence[int]) -> ir.Value:
        """Pick lanes; the index ``len(vector)`` picks zero."""
        mask = ir.Constant(ir.VectorType(INT32, len(picks)), list(picks))
        return self.builder.shuffle_vector(vector, ir.Constant(vector.type, None), mask)

    def widen(self, value: ir.Value, given: types.Type, lanes: Lanes) -> ir.Value:
        """``value`` as ``lanes``: a scalar goes to every lane."""
        if isinstance(given, Lanes):
            return value
        scalar = self.context.cast(self.builder, value, given, lanes.dtype)
        single = ir.Constant(ir.VectorType(scalar.type, 1), None)
        return self.shuffle(self.builder.insert_element(single, scalar, INT32(0)), [0] * lanes.size)

    def resize(self, vector: ir.Value, wanted: ir.VectorType) -> ir.Value:
        """Convert between fp32 and fp64."""
        if vector.type == wanted:
            return vector
        grows = wanted.element == ir.DoubleType()
        return (self.builder.fpext if grows else self.builder.fptrunc)(vector, wanted)

    def address(self, pointer: ir.Value, offset: ir.Value, vector: ir.Type) -> ir.Value:
        return self.builder.bitcast(self.builder.gep(pointer, [offset]), vector.as_pointer())

    def call(self, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
        kind = ir.FunctionType(result, [arg.type for arg in args])
        return self.builder.call(
            cgutils.get_or_insert_function(self.builder.module, kind, name), args
        )


def splat(kind: ir.VectorType, number: float) -> ir.Constant:
    return ir.Constant(kind, [kind.element(number)] * kind.count)


def _register(key: Callable, result: Callable, emit: Callable, *patterns: tuple) -> None:
    # Typing and lowering are registered directly: @overload would compile a function per call.
    class Template(AbstractTemplate):
        def generic(self, args: tuple, keywords: dict) -> Signature | None:
            args = tuple(map(types.unliteral, args))
            returned = result(*args)
            return None if returned is None else signature(returned, *args)

    infer_global(key, types.Function(type("Template", (Template,), {"key": key})))
    for pattern in patterns:
        lower_builtin(key, *pattern)(
            lambda context, builder, call, args: emit(Emit(context, builder, call), *args)
        )


def primitive(result: Callable) -> Callable[[Callable], Callable]:
    """Make a kernel function of a code generator. ``result`` maps argument types to its type."""

    def decorate(emit: Callable) -> Callable:
        _register(emit, result, emit, (types.VarArg(types.Any),))
        return emit

    return decorate


def _first_lanes(*args: types.Type) -> types.Type:
    return next((arg for arg in args if isinstance(arg, Lanes)), None)


def _binary(keys: list, on_floats: str, on_integers: str) -> None:
    compares = not on_floats.isalpha() and not on_integers[0].isalpha()

    def result(*args: types.Type) -> types.Type:
        lanes = _first_lanes(*args)
        return lanes.of(types.boolean) if lanes and compares else lanes

    def emit(e: Emit, *args: ir.Value) -> ir.Value:
        lanes = _first_lanes(*e.types)
        a, b = (e.widen(arg, given, lanes) for arg, given in zip(args, e.types, strict=True))
        if not isinstance(lanes.dtype, types.Float):
            if compares:
                return e.builder.icmp_signed(on_integers, a, b)
            return getattr(e.builder, on_integers)(a, b)
        if compares:
            return e.builder.fcmp_ordered(on_floats, a, b)
        return getattr(e.builder, on_floats)(a, b, flags=_CONTRACT)

    for key in keys:
        _register(key, result, emit, (Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes))


_binary([operator.add, operator.iadd], "fadd", "add")
_binary([operator.sub], "fsub", "sub")
_binary([operator.mul, operator.imul], "fmul", "mul")
_binary([operator.truediv], "fdiv", "sdiv")
_binary([operator.and_], "", "and_")
_binary([operator.xor], "", "xor")
_binary([operator.rshift], "", "ashr")
_binary([operator.gt], ">", ">")
_binary([operator.ge], ">=", ">=")
_binary([operator.lt], "<", "<")
_binary([operator.eq], "==", "==")


@primitive(lambda tile, number: tile)
def fill(e: Emit, tile: ir.Value, number: ir.Value) -> ir.Value:
    return e.widen(number, e.types[1], e.result)


@primitive(lambda tile: tile.of(types.int32))
def lane_numbers(e: Emit, tile: ir.Value) -> ir.Value:
    return ir.Constant(e.result.llvm, list(range(e.result.size)))


@primitive(lambda tile, value: tile)
def convert(e: Emit, tile: ir.Value, value: ir.Value) -> ir.Value:
    return e.resize(value, e.result.llvm)


@primitive(lambda condition, a, b: _first_lanes(a, b))
def where(e: Emit, condition: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
    a, b = e.widen(a, e.types[1], e.result), e.widen(b, e.types[2], e.result)
    return e.builder.select(condition, a, b)


@primitive(lambda tile, per_head: tile)
def broadcast(e: Emit, tile: ir.Value, per_head: ir.Value) -> ir.Value:
    """Repeat each head's number over its channels."""
    lanes = e.result
    return e.shuffle(per_head, [min(k // lanes.pitch, lanes.heads - 1) for k in range(lanes.size)])


def _fold(e: Emit, value: ir.Value, heads: int, width: int, step: int) -> ir.Value:
    """Sum the first ``width`` of each head's ``step`` lanes, folding all heads in half together."""
    room = 1 << (heads - 1).bit_length()

    def pick(first: int, count: int) -> ir.Value:
        lanes = [(head, c) for head in range(room) for c in range(first, first + count)]
        zero = value.type.count
        return e.shuffle(
            value, [h * step + c if h < heads and c < width else zero for h, c in lanes]
        )

    while width > 1:
        half = 1 << (width - 1).bit_length() - 1
        value = e.builder.fadd(pick(0, half), pick(half, half))
        width = step = half
    return value


@primitive(lambda value: Lanes(value.dtype, value.heads, 1))
def head_sums(e: Emit, value: ir.Value) -> ir.Value:
    lanes = e.types[0]
    return _fold(e, value, lanes.heads, lanes.width, lanes.pitch)


@primitive(lambda value: Lanes(value.dtype, 1, 1))
def lane_sum(e: Emit, value: ir.Value) -> ir.Value:
    """Over all lanes, so the padding must hold zeros."""
    return _fold(e, value, 1, e.types[0].size, 0)


@primitive(lambda: types.none)
def keep_rolled(e: Emit) -> ir.Value:
    """Stop LLVM from unrolling the loop around this call, at no cost at run time.

    Unrolled, a row's edges take two loops, and the processor guesses the end of each wrongly.
    """
    e.call("llvm.sideeffect", ir.VoidType()).attributes.add("convergent")
    return e.context.get_dummy_value()
