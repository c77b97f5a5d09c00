"""Launching a kernel over a range of items, in the variant that its arguments call for."""

import ctypes
import struct
from collections.abc import Callable, Iterator
from functools import cache
from operator import attrgetter
from types import FunctionType, SimpleNamespace
from typing import Annotated, Any, get_type_hints

import torch
from llvmlite import ir
from numba.core import types
from numba.core.ccallback import CFunc
from numba.extending import models, register_model
from torch import Tensor

from pyg_magna.kernels.cpu.runtime import threads
from pyg_magna.kernels.cpu.runtime.compiler import compile_entry
from pyg_magna.kernels.cpu.simd.access import BFLOAT16, FLOAT16
from pyg_magna.kernels.cpu.simd.lanes import Emit, Lanes, inline, primitive
from pyg_magna.kernels.cpu.simd.tiles import Tile
from pyg_magna.kernels.protocol import Constant

# These two exist only in compiled code, where Numba checks their types.
Pointer = Annotated[Any, "A tensor's data, or None, which compiles the code that uses it away."]
Vector = Annotated[Any, "A value of type Lanes."]

PARALLEL_WORK = 1 << 15  # Fewer numbers than this take less time than waking a thread.
_CHUNKS = 16  # Per thread.

_ELEMENTS = {
    torch.float32: types.float32,
    torch.float64: types.float64,
    torch.bfloat16: BFLOAT16,
    torch.float16: FLOAT16,
    torch.uint8: types.uint8,
    torch.int32: types.int32,
    torch.int64: types.int64,
}
_FIXED, _POINTERS = (Tile, Constant), (Pointer, Tensor, Tensor | None)
_SCALARS = {float: types.float64, int: types.int64, bool: types.int64}
# A launch's frame holds this header, the pointers, the scalars, and from _CURSORS on each thread's
# count of claimed chunks, a cache line apart.
_ARRIVALS, _ITEMS, _CHUNK, _THREADS, _HEADER = range(5)
_CURSORS, _LINE = 64, 8


class Kernel:
    """Decorates ``body(start, stop, ...)``, which handles the items in ``range(start, stop)``.

    The other parameters are passed by name. Their annotations say how each one arrives: a tensor as
    a pointer, a ``Tile`` or ``Constant`` at compile time, and a named tuple field by field.

    Each thread starts on its own part of the items, which is still in its cache from the last
    launch, and then helps with the others'. Each output element belongs to one item, so the result
    does not depend on who does what.
    """

    def __init__(self, body: Callable[..., None]) -> None:
        self.body, self.hints = inline(body), _hints(body)
        del self.hints["start"], self.hints["stop"], self.hints["return"]
        leaves = dict(_leaves(self.hints))
        fixed, pointers, scalars = (
            [path for path, hint in leaves.items() if hint in group]
            for group in (_FIXED, _POINTERS, _SCALARS)
        )
        self.fixed, self.pointers, self.scalars = map(_getter, (fixed, pointers, scalars))
        layout = "".join("d" if leaves[path] is float else "q" for path in pointers + scalars)
        self.pack = struct.Struct("q" * _HEADER + layout).pack_into
        self.variants: dict[tuple, tuple[CFunc, Callable]] = {}

    def __call__(self, *, items: int, work: int, **named: object) -> None:
        """Run over ``items`` items, which together touch about ``work`` numbers."""
        if items == 0:
            return
        arguments = SimpleNamespace(**named)
        tensors = self.pointers(arguments)
        key = self.fixed(arguments), *[None if x is None else x.dtype for x in tensors]
        if (variant := self.variants.get(key)) is None:
            variant = self.variants[key] = self._compile(arguments)
        count = 1
        if work >= PARALLEL_WORK:
            count = min(torch.get_num_threads(), items, 1 + work // PARALLEL_WORK)
        chunk = items if count == 1 else -(-items // (count * _CHUNKS))
        addresses = [0 if x is None else x.data_ptr() for x in tensors]
        frame = _frame_type(count)()
        self.pack(frame, 0, 0, items, chunk, count, *addresses, *self.scalars(arguments))
        threads.run(variant[1], frame, count)

    def _compile(self, arguments: SimpleNamespace) -> tuple[CFunc, Callable]:
        signature = types.Tuple(_numba_types(self.hints, arguments))
        entry = FunctionType(_entry.__code__, globals() | {"_BODY": self.body, "_TYPES": signature})
        compiled = compile_entry(entry, name=self.body.__name__, variant=str(signature))
        return compiled, ctypes.CFUNCTYPE(None, ctypes.c_void_p)(compiled.address)


def _hints(annotated: object) -> dict[str, object]:
    return get_type_hints(annotated, include_extras=True)


def _is_record(hint: object) -> bool:
    return hint is not Tile and isinstance(hint, type) and issubclass(hint, tuple)


def _leaves(hints: dict[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Each parameter or field that is no record, by its dotted path."""
    for name, hint in hints.items():
        if _is_record(hint):
            yield from _leaves(_hints(hint), f"{prefix}{name}.")
        else:
            yield prefix + name, hint


def _getter(paths: list[str]) -> Callable[[object], tuple]:
    if len(paths) > 1:
        return attrgetter(*paths)
    getters = list(map(attrgetter, paths))
    return lambda arguments: tuple([get(arguments) for get in getters])


@cache
def _frame_type(count: int) -> type[ctypes.Array]:
    return ctypes.c_int64 * (_CURSORS + count * _LINE)


class _Fixed(types.Dummy):
    """Stands for a constant in a kernel's signature."""

    def __init__(self, value: int) -> None:
        self.value = value
        super().__init__(f"Fixed({value})")


register_model(_Fixed)(models.OpaqueModel)


def _numba_types(hints: dict[str, object], arguments: object) -> list[types.Type]:
    found = []
    for name, hint in hints.items():
        given = getattr(arguments, name)
        if _is_record(hint):
            found.append(types.NamedTuple(_numba_types(_hints(hint), given), hint))
        elif hint is Tile:
            found.append(Lanes(_ELEMENTS[given.dtype], given.heads, given.width))
        elif hint in _POINTERS:
            found.append(types.none if given is None else types.CPointer(_ELEMENTS[given.dtype]))
        else:
            found.append(_Fixed(int(given)) if hint == Constant else _SCALARS[hint])  # type: ignore[index]
    return found


def _runtime_type(kind: types.Type) -> types.Type:
    """What the body sees: a constant is an integer that LLVM folds in."""
    if isinstance(kind, types.NamedTuple):
        return types.NamedTuple(list(map(_runtime_type, kind)), kind.instance_class)
    if isinstance(kind, types.BaseTuple):
        return types.Tuple(list(map(_runtime_type, kind)))
    return types.int64 if isinstance(kind, _Fixed) else kind


def _count_pointers(kind: types.Type) -> int:
    if isinstance(kind, types.BaseTuple):
        return sum(map(_count_pointers, kind))
    return isinstance(kind, (types.CPointer, types.NoneType))


@primitive(lambda frame, signature: _runtime_type(signature.instance_type))
def _arguments(e: Emit, frame: ir.Value, signature: ir.Value) -> ir.Value:
    """Read back what ``Kernel.__call__`` has packed."""
    kinds = e.types[1].instance_type
    first_scalar = _HEADER + _count_pointers(kinds)
    pointers, scalars = iter(range(_HEADER, first_scalar)), iter(range(first_scalar, _CURSORS))

    def read(kind: types.Type) -> ir.Value:
        if isinstance(kind, types.BaseTuple):
            return e.context.make_tuple(e.builder, _runtime_type(kind), list(map(read, kind)))
        native = e.context.get_value_type(_runtime_type(kind))
        if isinstance(kind, (_Fixed, Lanes)):
            return ir.Constant(native, getattr(kind, "value", None))
        position = next(scalars if isinstance(kind, types.Number) else pointers)
        return e.builder.load(e.address(frame, ir.IntType(32)(position), native), typ=native)

    return read(kinds)


@primitive(lambda frame, position: types.int64)
def _take_number(e: Emit, frame: ir.Value, position: ir.Value) -> ir.Value:
    counter = e.builder.gep(frame, [position])
    return e.builder.atomic_rmw("add", counter, ir.IntType(64)(1), "monotonic")


_BODY: Callable[..., None]
_TYPES: types.Tuple


def _entry(frame: Pointer) -> None:
    """What each thread runs. Every variant is a copy with its own ``_BODY`` and ``_TYPES``."""
    items, chunk, threads = frame[_ITEMS], frame[_CHUNK], frame[_THREADS]
    own = _take_number(frame, _ARRIVALS)
    for turn in range(own, own + threads):
        part = turn if turn < threads else turn - threads
        while True:
            taken = _take_number(frame, _CURSORS + part * _LINE)
            start = (part * _CHUNKS + taken) * chunk
            if taken >= _CHUNKS or start >= items:
                break
            _BODY(start, min(start + chunk, items), *_arguments(frame, _TYPES))  # noqa: F821
