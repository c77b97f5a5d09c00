"""Allocating the kernels' buffers. All of them are ordinary tensors from torch's allocator.

The C library hands a large block back to the system as soon as it is freed, and faulting it in
anew costs more than the hop that fills it. So large tensors ask for huge pages, as NumPy's arrays
do, and those that never reach the user are kept for the next step.
"""

import ctypes
import math
import mmap
import time
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_magna import _compat

IDLE_SECONDS = 1.0  # A buffer that was not asked for this long is let go at the next request.
POOL_BYTES = 1 << 30
_POOL_BUFFERS = 256  # Finding a free buffer walks them all.
_LEAST_POOLED = 1 << 18
_HUGE_PAGE = 1 << 21
_SLACK = 1.25  # How much larger than the request a reused buffer may be.

_madvise = ctypes.CDLL(None).madvise if hasattr(mmap, "MADV_HUGEPAGE") else None


def empty(shape: Sequence[int], dtype: torch.dtype, like: Tensor) -> Tensor:
    out = like.new_empty(size=shape, dtype=dtype)
    if out.nbytes >= _HUGE_PAGE and _madvise is not None:
        start = out.data_ptr() + -out.data_ptr() % _HUGE_PAGE
        size = (out.data_ptr() + out.nbytes - start) // _HUGE_PAGE * _HUGE_PAGE
        _madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)
    return out


class _Buffer(NamedTuple):
    storage: torch.UntypedStorage
    size: int
    asked: float


class Pool:
    """Storages that are lent again once no tensor uses them.

    A thread claims one by taking it out of the dict, which needs no lock.
    """

    def __init__(self) -> None:
        self.buffers: dict[int, _Buffer] = {}
        self.next_sweep = 0.0

    def take(self, shape: Sequence[int], dtype: torch.dtype, like: Tensor) -> Tensor:
        if self.buffers and time.monotonic() > self.next_sweep:
            self._forget_idle(time.monotonic())
        if (size := math.prod(shape) * dtype.itemsize) < _LEAST_POOLED:
            return like.new_empty(size=shape, dtype=dtype)
        now = time.monotonic()
        # The latest first, which is the likeliest to be in the processor's cache.
        for key in reversed(list(self.buffers)):
            if buffer := self._claim(key, least=size, most=size * _SLACK):
                out = like.new_empty(0, dtype=dtype).set_(buffer.storage, 0, shape)  # type: ignore[call-overload]
                self.buffers[key] = _Buffer(buffer.storage, buffer.size, now)
                return out
        self._make_room(size)
        out, held = empty(shape, dtype, like), list(self.buffers.values())
        if len(held) < _POOL_BUFFERS and size + sum(each.size for each in held) <= POOL_BYTES:
            storage = out.untyped_storage()
            self.buffers[id(storage)] = _Buffer(storage, size, now)
        return out

    def _claim(self, key: int, least: float, most: float) -> _Buffer | None:
        """Take a buffer out of the pool, if it is free and its size is within the bounds."""
        buffer = self.buffers.get(key)
        if buffer is None or not least <= buffer.size <= most:
            return None
        if not _compat.is_sole_owner(buffer.storage) or not (buffer := self.buffers.pop(key, None)):
            return None
        # Another thread may have lent it meanwhile, or a saved-tensor hook have moved its memory.
        intact = buffer.storage.nbytes() == buffer.size and not buffer.storage.is_shared()
        return buffer if intact and _compat.is_sole_owner(buffer.storage) else None

    def _make_room(self, size: int) -> None:
        """Drop free buffers that are too small, so that growing inputs do not pile them up."""
        freed = 0
        for key in list(self.buffers):
            if freed < size and (buffer := self._claim(key, least=0, most=size)):
                freed += buffer.size

    def _forget_idle(self, now: float) -> None:
        self.next_sweep = now + IDLE_SECONDS / 4
        for key, buffer in list(self.buffers.items()):
            if now - buffer.asked > IDLE_SECONDS:
                self.buffers.pop(key, None)


pool = Pool()
scratch = pool.take
