"""Compiling a kernel's entry point, through Numba's cache on disk."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import FunctionType

import numba
import xxhash
from numba.core import types
from numba.core.ccallback import CFunc

from pyg_magna import _compat
from pyg_magna.kernels.cpu.simd import target


def compile_entry(entry: FunctionType, name: str, variant: str) -> CFunc:
    """``entry(frame)`` as a C function. ``variant`` tells it from the others of this ``name``."""
    # Files of its own for each variant and processor, so that no two processes can mix theirs up.
    setting = f"{variant} {target.DESCRIPTION} {sys.version} {numba.__version__} {_source_digest()}"
    entry.__qualname__ = f"{name}_{xxhash.xxh3_64_hexdigest(setting.encode())}"
    with _interrupts_deferred():
        with suppress(RuntimeError, OSError):  # No folder is writable, or the disk is full.
            if (folder := _compat.numba_cache_folder(entry)) is not None:
                return _compile_cached(entry, folder)
        return _compile(entry, cached=False)


def _compile(entry: FunctionType, cached: bool) -> CFunc:
    native = types.void(types.CPointer(types.int64))
    return numba.cfunc(native, cache=cached, **_compat.numba_without_runtime())(entry)


def _compile_cached(entry: FunctionType, folder: Path) -> CFunc:
    """Numba runs whatever its files hold, so they are used only if they match their checksum."""
    pattern, stored = f"*{entry.__qualname__}*.nb[ic]", folder / f"{entry.__qualname__}.sum"
    files = sorted(folder.glob(pattern))
    if not stored.is_file() or stored.read_bytes() != _checksum(files):
        for file in files:
            file.unlink(missing_ok=True)
    compiled = _compile(entry, cached=True)
    if not compiled.cache_hits:
        with suppress(OSError):
            stored.write_bytes(_checksum(sorted(folder.glob(pattern))))
    return compiled


def _checksum(files: list[Path]) -> bytes:
    return xxhash.xxh3_128_digest(b"".join(file.read_bytes() for file in files))


@cache
def _source_digest() -> str:
    """Numba notices edits only in the entry point's own file, so cache names carry the rest."""
    kernels = Path(__file__).parents[2]
    files = [*kernels.glob("*.py"), *kernels.glob("cpu/**/*.py")]
    return _checksum(sorted(files)).hex()


@contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """LLVM calls back into Python, where a KeyboardInterrupt would be printed and dropped."""
    handler, received = signal.getsignal(signal.SIGINT), []
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            handler(signal.SIGINT, None)
