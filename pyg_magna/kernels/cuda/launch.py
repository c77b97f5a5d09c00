"""Launching a Triton kernel with little work on the host, and the shapes of its blocks."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from inspect import signature
from typing import NamedTuple

import torch
import triton
import triton.language as tl

INTERPRETED = triton.knobs.runtime.interpret


class Launch(NamedTuple):
    """One pass of a kernel. A kernel takes ``scalars`` after its arguments, and ``block`` last."""

    grid: tuple[int, int, int]
    scalars: tuple[int, ...]
    block: tuple
    warps: int


class Kernel:
    """Decorates a Triton kernel whose ``tl.constexpr`` parameters come last.

    A tensor argument that is None compiles the code that uses it away. Scalars are annotated with
    their type and never specialised on, so a variant is fixed by the constants and by the pointers'
    types and alignment. Finding it here is quicker than Triton's own launch path, and on small
    graphs the host is the limit.
    """

    def __init__(self, body: Callable[..., None]) -> None:
        kinds = {name: param.annotation for name, param in signature(body).parameters.items()}
        scalars = [name for name, kind in kinds.items() if isinstance(kind, tl.dtype)]
        self.pointers = [k for k, kind in enumerate(kinds.values()) if kind is tl.tensor]
        self.function = triton.jit(body, do_not_specialize=scalars)
        self.variants: dict[tuple, dict] = defaultdict(dict)

    def __call__(self, launches: Sequence[Launch], args: tuple, options: tuple = ()) -> None:
        """Run each pass on the current stream of the device that holds ``args[0]``."""
        if INTERPRETED:
            for grid, scalars, block, _ in launches:
                self.function[grid](*args, *scalars, *options, *block)
            return
        device = args[0].get_device()
        if device != torch._C._cuda_getDevice():
            with torch.cuda.device(device):
                return self(launches, args, options)

        # Triton would ask the driver about every tensor, but takes a bare address on trust.
        plain, key = list(args), [device, options]
        for position in self.pointers:
            if (tensor := args[position]) is None:
                key.append(None)
            else:
                plain[position] = address = tensor.data_ptr()
                key += tensor.dtype, address % 16 == 0
        variants, stream = self.variants[tuple(key)], torch._C._cuda_getCurrentRawStream(device)
        for grid, scalars, block, warps in launches:
            if 0 in grid:
                continue
            if known := variants.get(block):
                # The three Nones stand for Triton's launch hooks and their description of the call.
                known[0](
                    *grid, stream, *known[1:], None, None, None, *plain, *scalars, *options, *block
                )
            else:
                compiled = self.function[grid](
                    *args, *scalars, *options, *block, num_warps=warps, enable_fp_fusion=True
                )
                variants[block] = compiled.run, compiled.function, compiled.packed_metadata


def power_of_two(size: int) -> int:
    """The least one that is no smaller than ``size``."""
    return 1 << max(size - 1, 0).bit_length()


def blocks(size: int, block: int) -> int:
    return -(-size // block)


@triton.jit
def read_tasks(  # type: ignore[no-untyped-def]
    tasks: tl.tensor, hubs: tl.tensor, count: tl.tensor, MERGE: tl.constexpr, ROWS: tl.constexpr
):
    """This program's tasks: whether each exists, then its row, begin, end and partial."""
    if MERGE:
        tasks = hubs
    task = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    exists = task < count
    row = tl.load(tasks + 4 * task, exists, 0).to(tl.int64)
    begin = tl.load(tasks + 4 * task + 1, exists, 0)
    end = tl.load(tasks + 4 * task + 2, exists, 0)
    partial = tl.load(tasks + 4 * task + 3, exists, -1).to(tl.int64)
    return exists, row, begin, end, partial


@triton.jit
def columns(  # type: ignore[no-untyped-def]
    group: tl.tensor, piece: tl.tensor,
    HEADS: tl.constexpr, CHANNELS: tl.constexpr, GROUP: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    """A group's heads, the columns of one piece of their channels, and which columns exist.

    Heads and channels share one axis, so that every Triton version lays a warp along a row.
    """
    lane = tl.arange(0, GROUP * WIDTH)
    head, channel = group * GROUP + lane // WIDTH, piece * WIDTH + lane % WIDTH
    inside = (head < HEADS) & (channel < CHANNELS)
    return group * GROUP + tl.arange(0, GROUP), head * CHANNELS + channel, inside
