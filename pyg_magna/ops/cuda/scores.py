"""One number per row and head: ``att . x``, or ``att . tanh(x)``."""

import triton
import triton.language as tl
from torch import Tensor

from pyg_magna.ops.cuda.launch import PRECISIONS, Kernel, blocks, power_of_two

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
    x: tl.tensor, att: tl.tensor, out: tl.tensor, rows: tl.int32,
    SQUASH: tl.constexpr, FLOAT: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr,
    ROWS: tl.constexpr, GROUP: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    head = tl.program_id(1) * GROUP + tl.arange(0, GROUP)[None, :]
    total = tl.zeros([ROWS, GROUP, WIDTH], FLOAT)
    for first in range(0, CHANNELS, WIDTH):
        channel = first + tl.arange(0, WIDTH)[None, None, :]
        column = head[:, :, None] * CHANNELS + channel
        inside = (head[:, :, None] < HEADS) & (channel < CHANNELS)
        at = row[:, :, None] * (HEADS * CHANNELS) + column
        feature = tl.load(x + at, inside & (row[:, :, None] < rows), 0).to(FLOAT)
        if SQUASH:
            feature = _tanh(feature)
        total += feature * tl.load(att + column, inside, 0).to(FLOAT)
    tl.store(out + row * HEADS + head, tl.sum(total, 2), (row < rows) & (head < HEADS))


def _tile(heads: int, channels: int) -> tuple[int, int, int]:
    width = min(power_of_two(channels), 256)
    group = min(power_of_two(heads), 256 // width)
    return _TILE // (group * width), group, width


def scores(x: Tensor, att: Tensor, squash: bool, out: Tensor) -> None:
    rows, heads, channels = x.shape
    tile = _tile(heads, channels)
    grid = blocks(rows, tile[0]), blocks(heads, tile[1])
    _scores(grid, (x, att, out, rows), (squash, PRECISIONS[out.dtype], heads, channels, *tile), 4)


@Kernel
def _scores_backward(
    x: tl.tensor, att: tl.tensor, grad: tl.tensor, grad_x: tl.tensor, partial: tl.tensor, rows: tl.int32,
    SQUASH: tl.constexpr, ACCUMULATE: tl.constexpr, FLOAT: tl.constexpr,
    HEADS: tl.constexpr, CHANNELS: tl.constexpr,
    ROWS: tl.constexpr, GROUP: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    pieces: tl.constexpr = (CHANNELS + WIDTH - 1) // WIDTH
    head = tl.program_id(1) // pieces * GROUP + tl.arange(0, GROUP)[None, :, None]
    channel = tl.program_id(1) % pieces * WIDTH + tl.arange(0, WIDTH)[None, None, :]
    column, inside = head * CHANNELS + channel, (head < HEADS) & (channel < CHANNELS)
    vector = tl.load(att + column, inside, 0).to(FLOAT)
    total = tl.zeros([ROWS, GROUP, WIDTH], FLOAT)
    first = tl.program_id(0).to(tl.int64) * ROWS
    while first < rows:
        row = first + tl.arange(0, ROWS)[:, None, None]
        at, live = row * (HEADS * CHANNELS) + column, inside & (row < rows)
        incoming = tl.load(grad + row * HEADS + head, (row < rows) & (head < HEADS), 0)
        feature = tl.load(x + at, live, 0).to(FLOAT)
        outgoing = incoming * vector
        if SQUASH:
            feature = _tanh(feature)
            outgoing *= 1 - feature * feature
        if ACCUMULATE:
            outgoing += tl.load(grad_x + at, live, 0).to(FLOAT)
        tl.store(grad_x + at, outgoing, live)
        total += incoming * feature
        first += tl.num_programs(0) * ROWS
    at_partial = tl.program_id(0).to(tl.int64) * (HEADS * CHANNELS) + column
    tl.store(partial + at_partial, tl.sum(total, 0, keep_dims=True), inside)


def scores_backward(
    x: Tensor, att: Tensor, squash: bool, grad: Tensor, grad_x: Tensor, accumulate: bool
) -> Tensor:
    rows, heads, channels = x.shape
    tile = _tile(heads, channels)
    grid = min(blocks(rows, tile[0]), _PARTIALS), blocks(heads, tile[1]) * blocks(channels, tile[2])
    partial = grad.new_empty(grid[0], heads, channels)
    constants = squash, accumulate, PRECISIONS[grad.dtype], heads, channels, *tile
    _scores_backward(grid, (x, att, grad, grad_x, partial, rows), constants, 4)
    return partial.sum(0)
