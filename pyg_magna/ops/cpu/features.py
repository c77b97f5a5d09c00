"""``att . tanh(W x)`` for a few features a row, whose projection never leaves the registers."""

from torch import Tensor

from pyg_magna.ops.cpu.access import STACK_ROWS, load, stack_rows, store
from pyg_magna.ops.cpu.elementwise import BLOCK, sum_blocks
from pyg_magna.ops.cpu.functions import tanh
from pyg_magna.ops.cpu.lanes import fill, inline, lane_sum, spread
from pyg_magna.ops.cpu.launch import Constant, Kernel, Pointer, Tile, Vector
from pyg_magna.ops.cpu.memory import empty
from pyg_magna.ops.cpu.product import six_rows
from pyg_magna.ops.cpu.scores import add_score
from pyg_magna.ops.cpu.tiles import SIXFOLD_BYTES, spans


@inline
def _squashed(
    tile: Vector, x: Pointer, row: int, features: int, weight: Pointer, column: int, stride: int
) -> Vector:
    total = fill(tile, 0)
    for k in range(features):
        total += load(tile, weight, k * stride + column) * x[row * features + k]
    return tanh(total)


@Kernel
def _feature_scores(
    start: int, stop: int, tile: Vector, per_head: Vector, h0: Constant, h1: Constant, dh: Constant,
    c0: Constant, c1: Constant, dc: Constant, heads: Constant, channels: Constant,
    features: Constant, x: Pointer, weight: Pointer, att: Pointer, out: Pointer,
) -> None:  # fmt: skip
    for row in range(start, stop):
        for h in range(h0, h1, dh):
            for c in range(c0, c1, dc):
                column = h * channels + c
                active = _squashed(tile, x, row, features, weight, column, heads * channels)
                add_score(per_head, out, row * heads + h, c > 0, active * load(tile, att, column))


def feature_scores(x: Tensor, transposed: Tensor, att: Tensor, out: Tensor) -> None:
    (rows, features), (_, heads, channels) = x.shape, att.shape
    sizes = heads, channels, features
    for span in spans(out.dtype, heads, channels):
        _feature_scores(rows, out.numel() * channels, *span, *sizes, x, transposed, att, out)


@Kernel
def _feature_scores_backward(
    start: int, stop: int, tile: Vector, per_head: Vector, h0: Constant, h1: Constant, dh: Constant,
    c0: Constant, c1: Constant, dc: Constant, one: Vector, heads: Constant, channels: Constant,
    features: Constant, rows: int, block_rows: int, x: Pointer, weight: Pointer, att: Pointer,
    grad: Pointer, grad_x: Pointer, partial: Pointer,
) -> None:  # fmt: skip
    stride, scratch = heads * channels, stack_rows(tile)
    for block in range(start, stop):
        for h in range(h0, h1, dh):
            for c in range(c0, c1, dc):
                column = h * channels + c
                sums, pulled = block * (features + 1) * stride + column, fill(tile, 0)
                end = min((block + 1) * block_rows, rows)
                for first in range(block * block_rows, end, STACK_ROWS):
                    last = min(first + STACK_ROWS, end)
                    for row in range(first, last):
                        active = _squashed(tile, x, row, features, weight, column, stride)
                        incoming = spread(tile, load(per_head, grad, row * heads + h))
                        pulled += incoming * active
                        outgoing = incoming * load(tile, att, column) * (1 - active * active)
                        store(scratch, (row - first) * dh * dc, outgoing)
                        if grad_x is not None:
                            for k in range(features):
                                at = row * features + k
                                back = lane_sum(outgoing * load(tile, weight, k * stride + column))
                                store(grad_x, at, load(one, grad_x, at) + back)
                    for k in range(0, features, 6):  # The weight's gradient, x^T @ outgoing.
                        six_rows(
                            tile, x, k, features - 1, 1, features, scratch, -first * dh * dc,
                            dh * dc, first, last, partial, sums + k * stride, stride, True, None,
                        )  # fmt: skip
                store(partial, sums + features * stride, pulled)


def feature_scores_backward(
    x: Tensor, transposed: Tensor, att: Tensor, grad: Tensor, grad_x: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Add to ``grad_x``, and return the gradients of the weight and the vector."""
    (rows, features), (_, heads, channels) = x.shape, att.shape
    block_rows = min(max(rows // 64, BLOCK), 16 * BLOCK)
    blocks, sizes = -(-rows // block_rows), (Tile(grad.dtype, 1), heads, channels, features)
    partial = empty((blocks, 1, features + 1, heads * channels), grad.dtype, grad).zero_()
    for span in spans(grad.dtype, heads, channels, SIXFOLD_BYTES):
        _feature_scores_backward(
            blocks, grad.numel() * channels, *span, *sizes, rows, block_rows,
            x, transposed, att, grad, grad_x, partial,
        )  # fmt: skip
    sums = sum_blocks(partial, 0)
    return sums[:-1].T, sums[-1].view(att.shape)
