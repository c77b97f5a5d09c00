"""Moving lanes to and from memory, in any of the stored precisions.

A pointer may be None. It then reads as zeros and ignores writes, so that a branch on an optional
field of a record compiles on both sides, and LLVM drops the side that is never taken.
"""

from collections.abc import Iterator

from llvmlite import ir
from numba.core import cgutils, types

from pyg_magna.kernels.cpu.simd import halves
from pyg_magna.kernels.cpu.simd.lanes import (
    ELEMENTS,
    INT32,
    Emit,
    Lanes,
    inline,
    primitive,
)
from pyg_magna.kernels.cpu.simd.target import CAPABILITY

# Numba has no 16-bit floats on the CPU, so these integer types mark pointers to them.
BFLOAT16, FLOAT16 = types.uint16, types.int16
_STORED = {BFLOAT16: ir.IntType(16), FLOAT16: ir.IntType(16), **ELEMENTS}
_WIDEN = {BFLOAT16: halves.from_bfloat16, FLOAT16: halves.from_float16}
_NARROW = {BFLOAT16: halves.to_bfloat16, FLOAT16: halves.to_float16}
# The element sizes, in bytes, that the processor can load under a mask.
_MASKABLE = {"AVX512": (2, 4, 8), "AVX2": (4, 8)}.get(CAPABILITY, ())
STACK_ROWS = 48


def _pieces(lanes: Lanes) -> Iterator[tuple[int, int, int, int]]:
    """For each stretch without padding: its lane, its place in memory, its length, and its room."""
    heads, width, step = lanes.heads, lanes.width, lanes.pitch
    if step == width:
        heads, width, step = 1, heads * width, lanes.size
    room = step if step == width == lanes.size else min(step, 16)
    for head in range(heads):
        for c in range(0, width, room):
            yield head * step + c, head * width + c, min(room, width - c), room


def _load_piece(e: Emit, start: ir.Value, offset: ir.Value, count: int, room: int) -> ir.Value:
    dtype = e.types[1].dtype
    align, exact = dtype.bitwidth // 8, ir.VectorType(_STORED[dtype], count)
    # One number per head is often read just after its store, which a masked load would wait for.
    if count == room or align not in _MASKABLE or e.result.width == 1:
        return e.builder.load(e.address(start, offset, exact), align=align, typ=exact)
    whole = ir.VectorType(_STORED[dtype], room)
    used = ir.Constant(ir.VectorType(ir.IntType(1), room), [k < count for k in range(room)])
    name = f"llvm.masked.load.v{room}{'i' if dtype in _WIDEN else 'f'}{dtype.bitwidth}.p0"
    address = e.address(start, offset, whole)
    return e.call(name, whole, address, INT32(align), used, ir.Constant(whole, None))


@primitive(lambda tile, pointer, offset: tile)
def load(e: Emit, tile: ir.Value, pointer: ir.Value, offset: ir.Value) -> ir.Value:
    """Padding is filled with zeros, and no byte past the tile's end is read."""
    if e.types[1] == types.none:
        return ir.Constant(e.result.llvm, None)
    b, size = e.builder, e.result.size
    value = ir.Constant(ir.VectorType(_STORED[e.types[1].dtype], size), None)
    for lane, place, count, room in _pieces(e.result):
        piece = _load_piece(e, b.gep(pointer, [INT32(place)]), offset, count, room)
        piece = e.shuffle(piece, [min(k % room, piece.type.count) for k in range(size)])
        picks = [k + size * (lane <= k < lane + room) for k in range(size)]
        value = b.shuffle_vector(value, piece, ir.Constant(ir.VectorType(INT32, size), picks))
    if widen := _WIDEN.get(e.types[1].dtype):
        value = widen(b, value)
    return e.resize(value, e.result.llvm)


@primitive(lambda pointer, offset, value: types.none)
def store(e: Emit, pointer: ir.Value, offset: ir.Value, value: ir.Value) -> ir.Value:
    if e.types[0] == types.none:
        return e.context.get_dummy_value()
    b, dtype, lanes = e.builder, e.types[0].dtype, e.types[2]
    if narrow := _NARROW.get(dtype):
        value = narrow(b, e.resize(value, lanes.of(types.float32).llvm))
    else:
        value = e.resize(value, lanes.of(dtype).llvm)
    # Never under a mask: a load of the next row would overlap such a store, and wait for it.
    for lane, place, count, _ in _pieces(lanes):
        piece, start = e.shuffle(value, range(lane, lane + count)), b.gep(pointer, [INT32(place)])
        b.store(piece, e.address(start, offset, piece.type), align=dtype.bitwidth // 8)
    return e.context.get_dummy_value()


@primitive(lambda tile, pointer, offset: types.none)
def prefetch(e: Emit, tile: ir.Value, pointer: ir.Value, offset: ir.Value) -> ir.Value:
    if e.types[1] == types.none:
        return e.context.get_dummy_value()
    start = e.address(pointer, offset, ir.IntType(8))
    size = e.types[0].heads * e.types[0].width * e.types[1].dtype.bitwidth // 8
    straddles = size % 64 != 0 and 64 % size != 0
    for line in [*range(0, size, 64), *[size - 1] * straddles]:
        address = e.builder.gep(start, [INT32(line)])
        e.call("llvm.prefetch.p0", ir.VoidType(), address, INT32(0), INT32(3), INT32(1))
    return e.context.get_dummy_value()


@primitive(lambda pointer, offset: types.int32 if pointer == types.none else pointer.dtype)
def item(e: Emit, pointer: ir.Value, offset: ir.Value) -> ir.Value:
    """``pointer[offset]``."""
    if e.types[0] == types.none:
        return INT32(0)
    return e.builder.load(e.builder.gep(pointer, [offset]))


@inline
def reach_within(ahead: int, end: int, last: int) -> int:
    """How far ahead a row that stops at ``end`` may look: not at all, if that passes ``last``."""
    return ahead if end + ahead <= last else 0


@primitive(lambda tile: types.CPointer(tile.dtype))
def stack_rows(e: Emit, tile: ir.Value) -> ir.Value:
    """Room for ``STACK_ROWS`` rows on the thread's stack, each as long as a tile."""
    room = cgutils.alloca_once(e.builder, tile.type.element, STACK_ROWS * tile.type.count)
    room.align = 64
    return room
