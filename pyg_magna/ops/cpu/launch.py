"""Compiling a kernel for its arguments, and launching it over a range of items."""

import ctypes
import struct
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import numba
import torch
import xxhash
from llvmlite import ir
from numba.core import types
from numba.extending import register_jitable
from torch import Tensor

from pyg_magna.ops.cpu import threads
from pyg_magna.ops.cpu.lanes import BFLOAT16, FLOAT16, Emit, Lanes, primitive

Pointer = Any  # In a kernel: a tensor's data, or None, which compiles the code that uses it away.
Vector = Any  # In a kernel: a value of type Lanes.

PARALLEL_WORK = 1 << 15  # Fewer numbers than this take less time than waking a thread.
CHUNKS_PER_THREAD = 32

_ELEMENTS = {
    torch.float32: types.float32,
    torch.float64: types.float64,
    torch.bfloat16: BFLOAT16,
    torch.float16: FLOAT16,
    torch.int32: types.int32,
    torch.bool: types.uint8,
}
_HEADER = 3  # A launch's frame holds the next item, the item count, the chunk size, the arguments.

inline = register_jitable(_nrt=False, forceinline=True, error_model="numpy")


class Tile(NamedTuple):
    """A kernel argument that fixes a vector's precision and shape at compile time."""

    dtype: torch.dtype
    heads: int
    width: int = 1


class Kernel:
    """Decorates ``body(start, stop, *args)``, which handles the items in ``range(start, stop)``.

    Threads claim chunks of items as they become free. Each output element belongs to one item, so
    the result does not depend on who claims what.
    """

    def __init__(self, body: Callable[..., None]) -> None:
        self.body = inline(body)
        self.variants: dict[tuple, tuple[Any, Any, struct.Struct]] = {}

    def __call__(self, items: int, work: int, *args: Any) -> None:
        """Run over ``items`` items, which together touch about ``work`` numbers."""
        if items == 0:
            return
        kinds: list[Any] = []
        values = []
        for arg in args:
            if isinstance(arg, Tensor):
                kinds.append(arg.dtype)
                values.append(arg.data_ptr())
            elif arg is None or type(arg) is Tile:
                kinds.append(arg)
                values.append(0)
            else:
                kinds.append(type(arg))
                values.append(arg)
        key = tuple(kinds)
        if key not in self.variants:
            layout = "q" * _HEADER + "".join("d" if kind is float else "q" for kind in key)
            self.variants[key] = *_compile(self.body, key), struct.Struct(layout)
        _, function, packer = self.variants[key]
        count = min(torch.get_num_threads(), items, 1 + work // PARALLEL_WORK)
        chunk = items if count == 1 else -(-items // (count * CHUNKS_PER_THREAD))
        frame = (ctypes.c_int64 * (_HEADER + len(values)))()
        packer.pack_into(frame, 0, 0, items, chunk, *values)
        threads.run(function, frame, count)


def _numba_type(kind: Any) -> types.Type:
    if isinstance(kind, Tile):
        return Lanes(_ELEMENTS[kind.dtype], kind.heads, kind.width)
    if isinstance(kind, torch.dtype):
        return types.CPointer(_ELEMENTS[kind])
    return {None: types.none, float: types.float64, int: types.int64, bool: types.int64}[kind]


@primitive(lambda frame: types.int64)
def _claim(e: Emit, frame: ir.Value) -> ir.Value:
    chunk = e.builder.load(e.builder.gep(frame, [ir.IntType(32)(2)]))
    return e.builder.atomic_rmw("add", frame, chunk, "monotonic")


@primitive(lambda frame, signature: signature.instance_type)
def _arguments(e: Emit, frame: ir.Value, signature: ir.Value) -> ir.Value:
    values = []
    for position, kind in enumerate(e.result, _HEADER):
        held = e.context.get_value_type(kind)
        if isinstance(kind, (Lanes, types.NoneType)):
            values.append(ir.Constant(held, None))
        else:
            values.append(e.builder.load(e.address(frame, ir.IntType(32)(position), held), typ=held))
    return e.context.make_tuple(e.builder, e.result, values)


@cache
def _source_digest() -> str:
    """Numba notices edits only in the entry point's own file, so cache names carry the rest."""
    folder = Path(__file__).parent
    files = [*sorted(folder.glob("*.py")), folder.parent / "masks.py"]
    return xxhash.xxh3_64_hexdigest(b"".join(file.read_bytes() for file in files))


def _compile(body: Callable[..., None], kinds: tuple) -> tuple[Any, Any]:
    signature = types.Tuple([_numba_type(kind) for kind in kinds])
    # A name per variant gives it cache files of its own, so concurrent processes cannot mix them.
    digest = xxhash.xxh3_64_hexdigest(f"{signature}{_source_digest()}".encode())
    scope = {**globals(), "_BODY": body, "_SIGNATURE": signature}
    entry = FunctionType(_entry.__code__, scope)
    entry.__qualname__ = f"{body.__name__}_{digest}"
    native = types.void(types.CPointer(types.int64))
    try:
        compiled = numba.cfunc(native, cache=True, _nrt=False)(entry)
    except (RuntimeError, OSError):  # No folder is writable: compile for this process alone.
        compiled = numba.cfunc(native, _nrt=False)(entry)
    return compiled, ctypes.CFUNCTYPE(None, ctypes.c_void_p)(compiled.address)


_BODY: Any = None
_SIGNATURE: Any = None


def _entry(frame: Pointer) -> None:
    """What each thread runs. Every variant is a copy with its own ``_BODY`` and ``_SIGNATURE``."""
    start = _claim(frame)
    while start < frame[1]:
        _BODY(start, min(start + frame[2], frame[1]), *_arguments(frame, _SIGNATURE))
        start = _claim(frame)
