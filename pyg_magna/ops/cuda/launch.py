"""Launching a Triton kernel with little work on the host, and the shapes of its blocks."""

from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from pyg_magna.graph import Rows

INTERPRETED = triton.knobs.runtime.interpret
PRECISIONS = {torch.float32: tl.float32, torch.float64: tl.float64}



class Kernel:
    """Decorates a Triton kernel whose ``tl.constexpr`` parameters come last.

    A tensor argument that is None compiles the code that uses it away.

    Scalars are annotated with their type and never specialised on, so a variant is fixed by the
    constants and by the pointers' types and alignment. Finding it here takes a third of the time
    that Triton's own launch path does, and on small graphs the host is the limit.
    """

    def __init__(self, body: Callable[..., None]) -> None:
        scalars = [name for name, kind in body.__annotations__.items() if isinstance(kind, tl.dtype)]
        self.function = triton.jit(body, do_not_specialize=scalars)
        self.variants: dict[tuple, Any] = {}

    def __call__(self, grid: tuple[int, int], args: tuple, constants: tuple, warps: int) -> None:
        if grid[0] == 0 or grid[1] == 0:
            return
        if INTERPRETED:
            self.function[grid](*args, *constants)
            return
        device = args[0].get_device()
        if device != torch.cuda.current_device():
            with torch.cuda.device(device):
                return self(grid, args, constants, warps)
        kinds = [
            (arg.dtype, arg.data_ptr() % 16 == 0) if isinstance(arg, Tensor) else arg is None
            for arg in args
        ]
        key = device, warps, constants, *kinds
        compiled = self.variants.get(key)
        if compiled is None:
            self.variants[key] = self.function[grid](*args, *constants, num_warps=warps, enable_fp_fusion=True)
        else:
            compiled[(*grid, 1)](*args, *constants)


def power_of_two(size: int) -> int:
    """The least one that is no smaller than ``size``."""
    return 1 << max(size - 1, 0).bit_length()


def blocks(size: int, block: int) -> int:
    return -(-size // block)


def num_tasks(rows: Rows) -> int:
    return rows.size - rows.num_hubs + rows.num_segments


@triton.jit
def read_tasks(tasks: tl.tensor, count: tl.tensor, ROWS: tl.constexpr):  # type: ignore[no-untyped-def]
    """This program's tasks: whether each exists, then its row, begin, end and partial."""
    task = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    exists = task < count
    row = tl.load(tasks + 4 * task, exists, 0).to(tl.int64)
    begin = tl.load(tasks + 4 * task + 1, exists, 0)
    end = tl.load(tasks + 4 * task + 2, exists, 0)
    partial = tl.load(tasks + 4 * task + 3, exists, -1).to(tl.int64)
    return exists, row, begin, end, partial
