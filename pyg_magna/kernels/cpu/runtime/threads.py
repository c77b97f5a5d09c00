"""Running one native function on several threads.

Kernels borrow torch's own OpenMP team. Any other pool would compete with that team's idle threads,
which spin for milliseconds after every torch operation.
"""

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from pyg_magna import _compat

_forked = False


@cache
def _openmp() -> Callable | None:
    """The entry to the OpenMP runtime that torch links, or None if it cannot be used."""
    parallel = getattr(_compat.torch_symbols(), "GOMP_parallel", None)
    if parallel is None or _forked:  # A fork inherits the team's bookkeeping but not its threads.
        return None
    parallel.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
    parallel.restype = None
    return parallel


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="pyg_magna")


def _after_fork() -> None:
    global _forked
    _forked = True
    _openmp.cache_clear()
    _pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def run(function: Callable, frame: ctypes.Array, threads: int) -> None:
    """Call ``function(frame)`` once on each of ``threads`` threads, without the GIL, and wait."""
    if threads == 1:
        function(frame)
    elif parallel := _openmp():
        parallel(function, frame, threads, 0)
    else:
        helpers = [_pool().submit(function, frame) for _ in range(threads - 1)]
        try:
            function(frame)
        finally:  # Even on Ctrl-C: the helpers write to tensors that the caller is about to free.
            for helper in helpers:
                helper.result()
