"""One number per row and head: ``att . x``, or ``att . tanh(x)``."""

from collections.abc import Sequence

from torch import Tensor

from pyg_magna.kernels.cpu.elementwise import BLOCK, sum_blocks
from pyg_magna.kernels.cpu.runtime.launch import Constant, Kernel, Pointer, Vector
from pyg_magna.kernels.cpu.simd.access import load, store
from pyg_magna.kernels.cpu.simd.functions import tanh
from pyg_magna.kernels.cpu.simd.lanes import fill, head_sums, inline, spread
from pyg_magna.kernels.cpu.simd.tiles import spans


@inline
def add_score(per_head: Vector, out: Pointer, at: int, started: bool, products: Vector) -> None:
    score = head_sums(products)
    if started:
        score += load(per_head, out, at)
    store(out, at, score)


@Kernel
def _scores(
    start: int, stop: int, tile: Vector, per_head: Vector, h0: Constant, h1: Constant, dh: Constant,
    c0: Constant, c1: Constant, dc: Constant, heads: Constant, channels: Constant, x: Pointer,
    use_tanh: bool, att: Pointer, att2: Pointer, out: Pointer, out2: Pointer,
) -> None:  # fmt: skip
    for row in range(start, stop):
        for h in range(h0, h1, dh):
            for c in range(c0, c1, dc):
                column, at = h * channels + c, row * heads + h
                feature = load(tile, x, row * heads * channels + column)
                if use_tanh:
                    feature = tanh(feature)
                add_score(per_head, out, at, c > 0, feature * load(tile, att, column))
                if att2 is not None:
                    add_score(per_head, out2, at, c > 0, feature * load(tile, att2, column))


def scores(x: Tensor, atts: list[Tensor], use_tanh: bool, outs: list[Tensor]) -> None:
    rows, (_, heads, channels) = x.size(0), atts[0].shape
    vectors = *(*atts, None)[:2], *(*outs, None)[:2]
    for span in spans(outs[0].dtype, heads, channels):
        _scores(rows, x.numel(), *span, heads, channels, x, use_tanh, *vectors)


@Kernel
def _scores_backward(
    start: int, stop: int, tile: Vector, per_head: Vector, h0: Constant, h1: Constant, dh: Constant,
    c0: Constant, c1: Constant, dc: Constant, rows: int, heads: Constant, channels: Constant,
    x: Pointer, use_tanh: bool, att: Pointer, att2: Pointer, grad: Pointer, grad2: Pointer,
    grad_x: Pointer, accumulate: bool, partial: Pointer, partial_stride: int,
) -> None:  # fmt: skip
    stride = heads * channels
    for block in range(start, stop):
        for h in range(h0, h1, dh):
            for c in range(c0, c1, dc):
                column = h * channels + c
                total = total2 = fill(tile, 0)
                for row in range(block * BLOCK, min((block + 1) * BLOCK, rows)):
                    at = row * stride + column
                    feature = load(tile, x, at)
                    if use_tanh:
                        feature = tanh(feature)
                    incoming = spread(tile, load(per_head, grad, row * heads + h))
                    outgoing = incoming * load(tile, att, column)
                    total += incoming * feature
                    if att2 is not None:
                        incoming = spread(tile, load(per_head, grad2, row * heads + h))
                        outgoing += incoming * load(tile, att2, column)
                        total2 += incoming * feature
                    if use_tanh:
                        outgoing *= 1 - feature * feature
                    if accumulate:
                        outgoing += load(tile, grad_x, at)
                    store(grad_x, at, outgoing)
                store(partial, block * partial_stride + column, total)
                if att2 is not None:
                    store(partial, block * partial_stride + stride + column, total2)


def scores_backward(
    x: Tensor, atts: list[Tensor], use_tanh: bool, grads: list[Tensor], grad_x: Tensor,
    accumulate: bool,
) -> Sequence[Tensor]:  # fmt: skip
    rows, (_, heads, channels) = x.size(0), atts[0].shape
    blocks, vectors = -(-rows // BLOCK), (*(*atts, None)[:2], *(*grads, None)[:2])
    partial = grads[0].new_empty(blocks, len(atts), 1, heads, channels)
    for span in spans(partial.dtype, heads, channels):
        _scores_backward(
            blocks, x.numel(), *span, rows, heads, channels, x, use_tanh, *vectors,
            grad_x, accumulate, partial, partial.stride(0),
        )  # fmt: skip
    return [sum_blocks(partial, k) for k in range(len(atts))]
