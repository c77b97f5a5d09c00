"""One number per row and head: ``att . x``, or ``att . tanh(x)``."""

from collections.abc import Sequence
from functools import lru_cache

import torch
import triton
import triton.language as tl
from torch import Tensor

from pyg_magna.kernels.cuda.launch import Kernel, Launch, blocks, columns, power_of_two

_TILE = 2048
_PARTIALS = 1024  # At most this many partial sums of the gradient of `att`.


@triton.jit
def _tanh(x: tl.tensor):  # type: ignore[no-untyped-def]
    """libdevice's does not run in the interpreter. The series avoids cancellation near zero."""
    decay = tl.exp(-2 * tl.abs(x))
    size = (1 - decay) / (1 + decay)
    square = x * x
    series = x + x * square * (square * (square * (62 * square - 153) + 378) - 945) / 2835
    return tl.where(tl.abs(x) < 0.0625, series, tl.where(x < 0, -size, size))


@Kernel
def _scores(
    x: tl.tensor,
    att: tl.tensor,
    att2: tl.tensor,
    out: tl.tensor,
    out2: tl.tensor,
    rows: tl.int32,
    USE_TANH: tl.constexpr,
    HEADS: tl.constexpr,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    GROUP: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    FLOAT: tl.constexpr = out.dtype.element_ty
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    total = tl.zeros([ROWS, GROUP * WIDTH], FLOAT)
    total2 = total
    for piece in range((CHANNELS + WIDTH - 1) // WIDTH):
        _, column, inside = columns(tl.program_id(1), piece, HEADS, CHANNELS, GROUP, WIDTH)
        feature = tl.load(x + row * (HEADS * CHANNELS) + column, inside & (row < rows), 0).to(FLOAT)
        if USE_TANH:
            feature = _tanh(feature)
        total += feature * tl.load(att + column, inside, 0).to(FLOAT)
        if att2 is not None:
            total2 += feature * tl.load(att2 + column, inside, 0).to(FLOAT)
    head = tl.program_id(1) * GROUP + tl.arange(0, GROUP)
    at, present = row * HEADS + head, (row < rows) & (head < HEADS)
    tl.store(out + at, tl.sum(tl.reshape(total, ROWS, GROUP, WIDTH), 2), present)
    if att2 is not None:
        tl.store(out2 + at, tl.sum(tl.reshape(total2, ROWS, GROUP, WIDTH), 2), present)


@lru_cache(256)
def _launch(rows: int, heads: int, channels: int, backward: bool) -> Launch:
    width = min(power_of_two(channels), 256)
    group = min(power_of_two(heads), 256 // width)
    together = _TILE // (group * width)
    down, across = blocks(rows, together), blocks(heads, group)
    if backward:
        down, across = min(down, _PARTIALS), across * blocks(channels, width)
    block = {"HEADS": heads, "CHANNELS": channels, "ROWS": together, "GROUP": group, "WIDTH": width}
    return Launch(grid=(down, across, 1), warps=4, arguments=block | {"rows": rows})


def scores(*, x: Tensor, atts: list[Tensor], use_tanh: bool, outs: list[Tensor]) -> None:
    (_, heads, channels), two = atts[0].shape, len(atts) > 1
    _scores(
        [_launch(x.size(0), heads, channels, backward=False)],
        x=x,
        att=atts[0],
        att2=atts[1] if two else None,
        out=outs[0],
        out2=outs[1] if two else None,
        USE_TANH=use_tanh,
    )


@triton.jit
def _broadcast(per_head: tl.tensor, ROWS: tl.constexpr, GROUP: tl.constexpr, WIDTH: tl.constexpr):  # type: ignore[no-untyped-def]
    return tl.reshape(
        tl.broadcast_to(per_head[:, :, None], ROWS, GROUP, WIDTH), ROWS, GROUP * WIDTH
    )


@Kernel
def _scores_backward(
    x: tl.tensor,
    att: tl.tensor,
    att2: tl.tensor,
    grad: tl.tensor,
    grad2: tl.tensor,
    grad_x: tl.tensor,
    partial: tl.tensor,
    rows: tl.int32,
    USE_TANH: tl.constexpr,
    ACCUMULATE: tl.constexpr,
    HEADS: tl.constexpr,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    GROUP: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    FLOAT: tl.constexpr = grad.dtype.element_ty
    pieces: tl.constexpr = (CHANNELS + WIDTH - 1) // WIDTH
    group, piece = tl.program_id(1) // pieces, tl.program_id(1) % pieces
    head, column, inside = columns(group, piece, HEADS, CHANNELS, GROUP, WIDTH)
    total = tl.zeros([ROWS, GROUP * WIDTH], FLOAT)
    total2 = total
    first = tl.program_id(0).to(tl.int64) * ROWS
    while first < rows:
        row = first + tl.arange(0, ROWS)[:, None]
        at, live = row * (HEADS * CHANNELS) + column, inside & (row < rows)
        score, present = row * HEADS + head, (row < rows) & (head < HEADS)
        feature = tl.load(x + at, live, 0).to(FLOAT)
        if USE_TANH:
            feature = _tanh(feature)
        incoming = _broadcast(tl.load(grad + score, present, 0), ROWS, GROUP, WIDTH)
        outgoing = incoming * tl.load(att + column, inside, 0).to(FLOAT)
        total += incoming * feature
        if att2 is not None:
            incoming = _broadcast(tl.load(grad2 + score, present, 0), ROWS, GROUP, WIDTH)
            outgoing += incoming * tl.load(att2 + column, inside, 0).to(FLOAT)
            total2 += incoming * feature
        if USE_TANH:
            outgoing *= 1 - feature * feature
        if ACCUMULATE:
            outgoing += tl.load(grad_x + at, live, 0).to(FLOAT)
        tl.store(grad_x + at, outgoing, live)
        first += tl.num_programs(0) * ROWS
    stride: tl.constexpr = HEADS * CHANNELS
    summed = partial + tl.program_id(0).to(tl.int64) * (stride if att2 is None else 2 * stride)
    tl.store(summed + column, tl.sum(total, 0), inside)
    if att2 is not None:
        tl.store(summed + stride + column, tl.sum(total2, 0), inside)


def scores_backward(
    *,
    x: Tensor,
    atts: list[Tensor],
    use_tanh: bool,
    grads: list[Tensor],
    grad_x: Tensor,
    accumulate: bool,
) -> Sequence[Tensor]:
    (_, heads, channels), two = atts[0].shape, len(atts) > 1
    launch = _launch(x.size(0), heads, channels, backward=True)
    partial = grads[0].new_empty(launch.grid[0], len(atts), 1, heads, channels)
    _scores_backward(
        [launch],
        x=x,
        att=atts[0],
        att2=atts[1] if two else None,
        grad=grads[0],
        grad2=grads[1] if two else None,
        grad_x=grad_x,
        partial=partial,
        USE_TANH=use_tanh,
        ACCUMULATE=accumulate,
    )
    # Separate tensors, because two results of one operator may not share memory.
    return torch.unbind_copy(partial.sum(0)) if two else [partial.sum((0, 1))]  # type: ignore
