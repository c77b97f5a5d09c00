"""One number per row and head: ``att . x``, or ``att . tanh(x)``."""

from torch import Tensor

from pyg_magna.ops.cpu.elementwise import sum_blocks
from pyg_magna.ops.cpu.functions import tanh
from pyg_magna.ops.cpu.lanes import head_sums, load, spread, store
from pyg_magna.ops.cpu.launch import Kernel, Pointer, Vector
from pyg_magna.ops.cpu.tiles import spans

_BLOCK = 128  # Rows per partial sum of the gradient of `att`.


@Kernel
def _scores(
    start: int, stop: int, tile: Vector, per_head: Vector,
    h0: int, h1: int, dh: int, c0: int, c1: int, dc: int, heads: int, channels: int,
    x: Pointer, att: Pointer, squash: bool, out: Pointer,
) -> None:  # fmt: skip
    for row in range(start, stop):
        for h in range(h0, h1, dh):
            for c in range(c0, c1, dc):
                column = h * channels + c
                feature = load(tile, x, row * heads * channels + column)
                if squash:
                    feature = tanh(feature)
                score = head_sums(feature * load(tile, att, column))
                if c > 0:
                    score += load(per_head, out, row * heads + h)
                store(out, row * heads + h, score)


def scores(x: Tensor, att: Tensor, squash: bool, out: Tensor) -> None:
    rows, heads, channels = x.shape
    for span in spans(out.dtype, heads, channels):
        _scores(rows, x.numel(), *span, heads, channels, x, att, squash, out)


@Kernel
def _scores_backward(
    start: int, stop: int, tile: Vector, per_head: Vector,
    h0: int, h1: int, dh: int, c0: int, c1: int, dc: int, rows: int, heads: int, channels: int,
    x: Pointer, att: Pointer, squash: bool, grad: Pointer, grad_x: Pointer, accumulate: bool,
    partial: Pointer,
) -> None:  # fmt: skip
    for row in range(start * _BLOCK, min(stop * _BLOCK, rows)):
        for h in range(h0, h1, dh):
            incoming = spread(tile, load(per_head, grad, row * heads + h))
            for c in range(c0, c1, dc):
                column = h * channels + c
                at = row * heads * channels + column
                feature = load(tile, x, at)
                outgoing = incoming * load(tile, att, column)
                if squash:
                    feature = tanh(feature)
                    outgoing *= 1 - feature * feature
                if accumulate:
                    outgoing += load(tile, grad_x, at)
                store(grad_x, at, outgoing)
                at = row // _BLOCK * heads * channels + column
                store(partial, at, load(tile, partial, at) + incoming * feature)


def scores_backward(
    x: Tensor, att: Tensor, squash: bool, grad: Tensor, grad_x: Tensor, accumulate: bool
) -> Tensor:
    blocks = -(-len(x) // _BLOCK)
    partial = grad.new_zeros(blocks, *x.shape[1:])
    for span in spans(grad.dtype, *x.shape[1:]):
        _scores_backward(
            blocks, x.numel(), *span, *x.shape, x, att, squash, grad, grad_x, accumulate, partial
        )
    return sum_blocks(partial)
