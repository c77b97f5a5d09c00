"""Buffers whose pages are used again.

The C library hands large blocks back to the system as soon as they are freed, and faulting one in
anew costs more than the hop that fills it. So on Linux they are cut from regions of our own, whose
free parts go back once nothing has been asked for in a while.
"""

import math
import mmap
import os
import sys
import threading
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress

import numpy
import torch
from torch import Tensor

IDLE_SECONDS = 1.0
_LEAST_BYTES = 1 << 18 if sys.platform == "linux" else math.inf
_REGION_BYTES = 1 << 26  # Regions are multiples of this. Pages that are never touched cost nothing.
_MOST_LEASES = 512  # Finding a gap walks them all.
_GLIBC_MOST_BYTES = 31 << 20


class _Region:
    def __init__(self, size: int) -> None:
        self.pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        with suppress(OSError):  # The kernel may lack huge pages.
            self.pages.madvise(mmap.MADV_HUGEPAGE)
        # By address. A lease's view lives exactly as long as the storage that was made of it.
        self.leases: list[tuple[int, int, weakref.ref]] = []
        self.touched = 0  # No page from here on is in memory.

    def gaps(self) -> list[tuple[int, int]]:
        self.leases = [lease for lease in self.leases if lease[2]() is not None]
        starts = 0, *[lease[1] for lease in self.leases]
        ends = *[lease[0] for lease in self.leases], len(self.pages)
        return list(zip(starts, ends, strict=True))

    def lend(self, position: int, start: int, size: int) -> memoryview:
        view, end = memoryview(self.pages)[start : start + size], start + size
        self.leases.insert(position, (start, end + -end % mmap.PAGESIZE, weakref.ref(view)))
        self.touched = max(self.touched, end)
        return view


class _Pool:
    def __init__(self) -> None:
        self.regions: list[_Region] = []
        self.lock, self.busy, self.watched = threading.Lock(), False, False

    def lend(self, size: int) -> memoryview | None:
        with self.lock:
            self.busy = True
            if sum([len(region.leases) for region in self.regions]) >= _MOST_LEASES:
                self._give_back()
                return None
            if place := self._place(size):
                return place[0].lend(*place[1:], size)
            room = max(size, sum(len(region.pages) for region in self.regions))
            try:
                self.regions.append(_Region(room + -room % _REGION_BYTES))
            except (OSError, OverflowError):  # torch then finds the memory, or says that it cannot.
                return None
            if not self.watched:
                with suppress(RuntimeError):  # No thread starts while Python is shutting down.
                    threading.Thread(target=self._watch, name="pyg_magna_pool", daemon=True).start()
                    self.watched = True
            # glibc keeps blocks up to the largest that it has seen freed. It no longer sees ours,
            # which would leave torch's own tensors to be faulted in at every step.
            numpy.empty(_GLIBC_MOST_BYTES, "uint8")
            return self.regions[-1].lend(0, 0, size)

    def _place(self, size: int) -> tuple[_Region, int, int] | None:
        """The first of the gaps that need the fewest new pages."""
        place, fewest = None, math.inf
        for region in self.regions:
            for position, (start, end) in enumerate(region.gaps()):
                if end - start >= size and (new := start + size - region.touched) < fewest:
                    place, fewest = (region, position, start), new
                    if new <= 0:
                        return place
        return place

    def _watch(self) -> None:
        while True:
            time.sleep(IDLE_SECONDS)
            with self.lock:
                if not self.busy:
                    self._give_back()
                self.busy, self.watched = False, bool(self.regions)
                if not self.watched:
                    return

    def _give_back(self) -> None:
        for region in self.regions:
            for start, end in region.gaps():
                if start < end:
                    region.pages.madvise(mmap.MADV_DONTNEED, start, end - start)
            region.touched = start
        self.regions = [region for region in self.regions if region.leases]


_pool = _Pool()
if hasattr(os, "register_at_fork"):  # A child has neither the watcher nor whoever held the lock.
    os.register_at_fork(after_in_child=_pool.__init__)  # type: ignore[misc]


def empty(shape: Sequence[int], dtype: torch.dtype, like: Tensor) -> Tensor:
    """An uninitialised tensor."""
    size = math.prod(shape) * dtype.itemsize
    if size >= _LEAST_BYTES and (view := _pool.lend(size)):
        return torch.frombuffer(view, dtype=dtype).resize_(shape)
    return like.new_empty(shape, dtype=dtype)
