"""Compiling a kernel for its arguments, and launching it over a range of items."""

import ctypes
import inspect
import struct
from collections.abc import Callable
from functools import cache
from operator import itemgetter
from pathlib import Path
from types import FunctionType
from typing import Annotated, Any, NamedTuple

import numba
import torch
import xxhash
from llvmlite import ir
from numba.core import types
from numba.extending import models, register_model

from pyg_magna.kernels.cpu.runtime import threads
from pyg_magna.kernels.cpu.simd.access import BFLOAT16, FLOAT16
from pyg_magna.kernels.cpu.simd.lanes import Emit, Lanes, inline, primitive

Pointer = Annotated[Any, "A tensor's data, or None, which compiles the code that uses it away."]
Vector = Annotated[Any, "A value of type Lanes. As a kernel's argument, a Tile."]
Constant = Annotated[int, "An integer that is fixed at compile time."]

PARALLEL_WORK = 1 << 15  # Fewer numbers than this take less time than waking a thread.
_CHUNKS = 16  # Per thread.

_ELEMENTS = {
    torch.float32: types.float32,
    torch.float64: types.float64,
    torch.bfloat16: BFLOAT16,
    torch.float16: FLOAT16,
    torch.int32: types.int32,
    torch.int64: types.int64,
    torch.bool: types.uint8,
}
_POINTER_TYPES = types.CPointer, types.NoneType
_SCALARS = {float: types.float64, int: types.int64, bool: types.int64}
# A launch's frame holds this header, the pointers, the scalars, and from _CURSORS on each thread's
# count of claimed chunks, a cache line apart.
_ARRIVALS, _ITEMS, _CHUNK, _THREADS, _HEADER = range(5)
_CURSORS, _LINE = 64, 8


class Tile(NamedTuple):
    """A kernel argument that fixes a vector's precision and shape at compile time."""

    dtype: torch.dtype
    heads: int
    width: int = 1


class Kernel:
    """Decorates ``body(start, stop, *args)``, which handles the items in ``range(start, stop)``.

    Each thread starts on its own part of the items, which is still in its cache from the last
    launch, and then helps with the others'. Each output element belongs to one item, so the result
    does not depend on who does what.
    """

    def __init__(self, body: Callable[..., None]) -> None:
        self.body = inline(body)
        self.kinds = [param.annotation for param in inspect.signature(body).parameters.values()][2:]
        fixed, pointers, scalars = (
            [k for k, kind in enumerate(self.kinds) if kind in group]
            for group in ((Vector, Constant), (Pointer,), _SCALARS)
        )
        self.fixed, self.pointers = itemgetter(*fixed), itemgetter(*pointers)
        self.scalars = itemgetter(0, 0, *scalars)  # The two extra items keep the result a tuple.
        layout = "".join("d" if self.kinds[k] is float else "q" for k in pointers + scalars)
        self.pack = struct.Struct("q" * _HEADER + layout).pack_into
        self.variants: dict[tuple, tuple[Any, Any]] = {}

    def __call__(self, items: int, work: int, *args: Any) -> None:
        """Run over ``items`` items, which together touch about ``work`` numbers."""
        if items == 0:
            return
        tensors = self.pointers(args)
        key = self.fixed(args), *[None if x is None else x.dtype for x in tensors]
        if (variant := self.variants.get(key)) is None:
            kinds = list(map(_numba_type, self.kinds, args))
            variant = self.variants[key] = _compile(self.body, kinds)
        count = 1
        if work >= PARALLEL_WORK:
            count = min(torch.get_num_threads(), items, 1 + work // PARALLEL_WORK)
        chunk = items if count == 1 else -(-items // (count * _CHUNKS))
        addresses = [0 if x is None else x.data_ptr() for x in tensors]
        frame = _frame_type(count)()
        self.pack(frame, 0, 0, items, chunk, count, *addresses, *self.scalars(args)[2:])
        threads.run(variant[1], frame, count)


@cache
def _frame_type(count: int) -> Any:
    return ctypes.c_int64 * (_CURSORS + count * _LINE)


class _Fixed(types.Dummy):
    """Stands for a constant in a kernel's signature."""

    def __init__(self, value: int) -> None:
        self.value = value
        super().__init__(f"Fixed({value})")


register_model(_Fixed)(models.OpaqueModel)


def _numba_type(kind: Any, arg: Any) -> types.Type:
    if kind == Vector:
        return Lanes(_ELEMENTS[arg.dtype], arg.heads, arg.width)
    if kind == Pointer:
        return types.none if arg is None else types.CPointer(_ELEMENTS[arg.dtype])
    return _Fixed(int(arg)) if kind == Constant else _SCALARS[kind]


@primitive(lambda frame, position: types.int64)
def _take_number(e: Emit, frame: ir.Value, position: ir.Value) -> ir.Value:
    counter = e.builder.gep(frame, [position])
    return e.builder.atomic_rmw("add", counter, ir.IntType(64)(1), "monotonic")


def _argument_types(frame: types.Type, signature: types.TypeRef) -> types.Type:
    kinds = signature.instance_type
    return types.Tuple([types.int64 if isinstance(kind, _Fixed) else kind for kind in kinds])


@primitive(_argument_types)
def _arguments(e: Emit, frame: ir.Value, signature: ir.Value) -> ir.Value:
    kinds = e.types[1].instance_type
    pointers = [k for k, kind in enumerate(kinds) if isinstance(kind, _POINTER_TYPES)]
    scalars = [k for k, kind in enumerate(kinds) if isinstance(kind, types.Number)]
    values = [
        ir.Constant(e.context.get_value_type(result), getattr(kind, "value", None))
        for kind, result in zip(kinds, e.result, strict=True)
    ]
    for position, k in enumerate(pointers + scalars, _HEADER):
        address = e.address(frame, ir.IntType(32)(position), values[k].type)
        values[k] = e.builder.load(address, typ=values[k].type)
    return e.context.make_tuple(e.builder, e.result, values)


@cache
def _source_digest() -> str:
    """Numba notices edits only in the entry point's own file, so cache names carry the rest."""
    folder = Path(__file__).parent.parent
    files = [*sorted(folder.rglob("*.py")), folder.parent / "masks.py"]
    return xxhash.xxh3_64_hexdigest(b"".join(file.read_bytes() for file in files))


def _compile(body: Callable[..., None], kinds: list) -> tuple[Any, Any]:
    signature = types.Tuple(kinds)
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
    items, chunk, threads = frame[_ITEMS], frame[_CHUNK], frame[_THREADS]
    own = _take_number(frame, _ARRIVALS)
    for turn in range(own, own + threads):
        part = turn if turn < threads else turn - threads
        while True:
            taken = _take_number(frame, _CURSORS + part * _LINE)
            start = (part * _CHUNKS + taken) * chunk
            if taken >= _CHUNKS or start >= items:
                break
            _BODY(start, min(start + chunk, items), *_arguments(frame, _SIGNATURE))
