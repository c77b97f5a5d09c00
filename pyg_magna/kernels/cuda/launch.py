"""Launching a Triton kernel with little work on the host, and the shapes of its blocks."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from inspect import signature
from operator import itemgetter
from typing import NamedTuple, cast

import torch
import triton
import triton.language as tl

from pyg_magna import _compat
from pyg_magna.graph import Rows

INTERPRETED = triton.knobs.runtime.interpret


class Launch(NamedTuple):
    """One pass of a kernel, with the arguments that differ from pass to pass."""

    grid: tuple[int, int, int]
    warps: int
    arguments: dict[str, int]


class Kernel:
    """Decorates a Triton kernel, which is then called with its arguments by name.

    A tensor argument that is None compiles the code that uses it away. Scalars are annotated with
    their type and never specialised on, so a variant is fixed by the constants and by the pointers'
    types and alignment. Finding it here is quicker than Triton's own launch path, and on small
    graphs the host is the limit.
    """

    def __init__(self, body: Callable[..., None]) -> None:
        kinds = {name: param.annotation for name, param in signature(body).parameters.items()}
        scalars = [name for name, kind in kinds.items() if isinstance(kind, tl.dtype)]
        self.pointers = [name for name, kind in kinds.items() if kind is tl.tensor]
        self.constants = itemgetter(*[name for name, kind in kinds.items() if kind is tl.constexpr])
        self.in_order = itemgetter(*kinds)
        self.function = triton.jit(body, do_not_specialize=scalars)
        self.variants: dict[tuple, dict[object, Callable | None]] = defaultdict(dict)

    def __call__(self, launches: Sequence[Launch], **named: object) -> None:
        """Run each pass on the current stream of the device that holds the first tensor."""
        if INTERPRETED:
            for launch in launches:
                self.function[launch.grid](*self.in_order(named | launch.arguments))
            return
        device = cast(torch.Tensor, named[self.pointers[0]]).get_device()
        if device != _compat.current_cuda_device():
            with torch.cuda.device(device):
                return self(launches, **named)

        # Triton would ask the driver about every tensor, but takes a bare address on trust.
        bare = named.copy()
        layout: list[object] = [device]
        for name in self.pointers:
            if isinstance(tensor := named[name], torch.Tensor):
                bare[name] = address = tensor.data_ptr()
                layout.append((name, tensor.dtype, address % 16 == 0))
        variants, stream = self.variants[tuple(layout)], _compat.current_cuda_stream(device)
        for grid, warps, arguments in launches:
            if 0 in grid:
                continue
            bare.update(arguments)
            if direct := variants.get(constants := self.constants(bare)):
                direct(grid, stream, self.in_order(bare))
            else:
                compiled = self.function[grid](
                    *self.in_order(named | arguments), num_warps=warps, enable_fp_fusion=True
                )
                variants[constants] = _compat.triton_launcher(triton.__version__, compiled)


def count_tasks(rows: Rows) -> int:
    """One per short row, and one per segment of a hub."""
    return rows.size - rows.num_hubs + rows.num_segments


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
    group: tl.tensor,
    piece: tl.tensor,
    HEADS: tl.constexpr,
    CHANNELS: tl.constexpr,
    GROUP: tl.constexpr,
    WIDTH: tl.constexpr,
):
    """A group's heads, the columns of one piece of their channels, and which columns exist.

    Heads and channels share one axis, so that every Triton version lays a warp along a row.
    """
    lane = tl.arange(0, GROUP * WIDTH)
    head, channel = group * GROUP + lane // WIDTH, piece * WIDTH + lane % WIDTH
    inside = (head < HEADS) & (channel < CHANNELS)
    return group * GROUP + tl.arange(0, GROUP), head * CHANNELS + channel, inside
