"""Fresh buffers."""

import ctypes
import mmap
from collections.abc import Sequence

import torch
from torch import Tensor

_HUGE_PAGE = 2 << 20
_madvise = ctypes.CDLL(None).madvise if hasattr(mmap, "MADV_HUGEPAGE") else None


def empty(shape: Sequence[int], dtype: torch.dtype, like: Tensor) -> Tensor:
    """An uninitialised tensor. Faulting in small pages can cost more than the hop that fills it."""
    out = like.new_empty(shape, dtype=dtype)
    if _madvise is not None and out.nbytes >= 2 * _HUGE_PAGE:
        skip = -out.data_ptr() % _HUGE_PAGE
        length = (out.nbytes - skip) // _HUGE_PAGE * _HUGE_PAGE
        _madvise(
            ctypes.c_void_p(out.data_ptr() + skip), ctypes.c_size_t(length), mmap.MADV_HUGEPAGE
        )
    return out
