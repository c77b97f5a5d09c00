"""One number per row and head: ``att . x``, or ``att . tanh(x)``."""

from collections.abc import Sequence

from torch import Tensor

from pyg_magna.kernels.cpu.elementwise import BLOCK, sum_blocks
from pyg_magna.kernels.cpu.runtime.launch import Kernel, Pointer, Vector
from pyg_magna.kernels.cpu.runtime.memory import scratch
from pyg_magna.kernels.cpu.simd.access import load, store
from pyg_magna.kernels.cpu.simd.functions import tanh
from pyg_magna.kernels.cpu.simd.lanes import broadcast, fill, head_sums, inline
from pyg_magna.kernels.cpu.simd.tiles import Span, spans, tile_channels, tile_heads


@inline
def add_score(per_head: Vector, out: Pointer, at: int, accumulate: bool, products: Vector) -> None:
    score = head_sums(products)
    if accumulate:
        score += load(per_head, out, at)
    store(out, at, score)


@Kernel
def _scores(
    start: int,
    stop: int,
    span: Span,
    x: Pointer,
    use_tanh: bool,
    att: Pointer,
    att2: Pointer,
    out: Pointer,
    out2: Pointer,
) -> None:
    tile, stride = span.tile, span.heads * span.channels
    for row in range(start, stop):
        for h in tile_heads(span):
            for c in tile_channels(span):
                column, at = h * span.channels + c, row * span.heads + h
                feature = load(tile, x, row * stride + column)
                if use_tanh:
                    feature = tanh(feature)
                add_score(span.per_head, out, at, c > 0, feature * load(tile, att, column))
                if att2 is not None:
                    add_score(span.per_head, out2, at, c > 0, feature * load(tile, att2, column))


def scores(*, x: Tensor, atts: list[Tensor], use_tanh: bool, outs: list[Tensor]) -> None:
    (_, heads, channels), two = atts[0].shape, len(atts) > 1
    for span in spans(outs[0].dtype, heads, channels):
        _scores(
            items=x.size(0),
            work=x.numel(),
            span=span,
            x=x,
            use_tanh=use_tanh,
            att=atts[0],
            att2=atts[1] if two else None,
            out=outs[0],
            out2=outs[1] if two else None,
        )


@Kernel
def _scores_backward(
    start: int,
    stop: int,
    span: Span,
    rows: int,
    x: Pointer,
    use_tanh: bool,
    att: Pointer,
    att2: Pointer,
    grad: Pointer,
    grad2: Pointer,
    grad_x: Pointer,
    accumulate: bool,
    partial: Pointer,
) -> None:
    tile, heads, stride = span.tile, span.heads, span.heads * span.channels
    partial_stride = stride if att2 is None else 2 * stride
    for block in range(start, stop):
        for h in tile_heads(span):
            for c in tile_channels(span):
                column = h * span.channels + c
                total = total2 = fill(tile, 0)
                for row in range(block * BLOCK, min((block + 1) * BLOCK, rows)):
                    at = row * stride + column
                    feature = load(tile, x, at)
                    if use_tanh:
                        feature = tanh(feature)
                    incoming = broadcast(tile, load(span.per_head, grad, row * heads + h))
                    outgoing = incoming * load(tile, att, column)
                    total += incoming * feature
                    if att2 is not None:
                        incoming = broadcast(tile, load(span.per_head, grad2, row * heads + h))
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
    *,
    x: Tensor,
    atts: list[Tensor],
    use_tanh: bool,
    grads: list[Tensor],
    grad_x: Tensor,
    accumulate: bool,
) -> Sequence[Tensor]:
    rows, (_, heads, channels), two = x.size(0), atts[0].shape, len(atts) > 1
    blocks = -(-rows // BLOCK)
    partial = scratch((blocks, len(atts), 1, heads, channels), grads[0].dtype, x)
    for span in spans(partial.dtype, heads, channels):
        _scores_backward(
            items=blocks,
            work=x.numel(),
            span=span,
            rows=rows,
            x=x,
            use_tanh=use_tanh,
            att=atts[0],
            att2=atts[1] if two else None,
            grad=grads[0],
            grad2=grads[1] if two else None,
            grad_x=grad_x,
            accumulate=accumulate,
            partial=partial,
        )
    return [sum_blocks(partial, which) for which in range(len(atts))]
