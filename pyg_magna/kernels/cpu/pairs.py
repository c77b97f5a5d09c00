"""Scores that reduce over the channels of both ends of an edge."""

from torch import Tensor

from pyg_magna.graph import Rows
from pyg_magna.kernels.cpu.hop import lookahead
from pyg_magna.kernels.cpu.pair_terms import term
from pyg_magna.kernels.cpu.runtime.launch import Kernel, Pointer
from pyg_magna.kernels.cpu.scores import add_score
from pyg_magna.kernels.cpu.simd.access import load, prefetch, reach_within
from pyg_magna.kernels.cpu.simd.lanes import keep_rolled
from pyg_magna.kernels.cpu.simd.tiles import Span, spans, tile_channels, tile_heads
from pyg_magna.kernels.protocol import Constant


@Kernel
def _pair_scores(
    start: int,
    stop: int,
    span: Span,
    ahead: Constant,
    rows: Rows,
    key: Pointer,
    query: Pointer,
    att: Pointer,
    kind: Constant,
    negative_slope: float,
    out: Pointer,
) -> None:
    tile, stride, last = span.tile, span.heads * span.channels, rows.ptr[rows.size] - 1
    for row in range(start, stop):
        reach = reach_within(ahead, rows.ptr[row + 1], last)
        for h in tile_heads(span):
            for c in tile_channels(span):
                column = h * span.channels + c
                own, weight = load(tile, query, row * stride + column), load(tile, att, column)
                for e in range(rows.ptr[row], rows.ptr[row + 1]):
                    keep_rolled()
                    prefetch(tile, key, rows.neighbour[e + reach] * stride + column)
                    other = load(tile, key, rows.neighbour[e] * stride + column)
                    terms = term(kind, own, other, weight, negative_slope)
                    add_score(span.per_head, out, e * span.heads + h, c > 0, terms)


def pair_scores(
    *,
    rows: Rows,
    key: Tensor,
    query: Tensor,
    att: Tensor,
    kind: int,
    negative_slope: float,
    out: Tensor,
) -> None:
    _, heads, channels = att.shape
    for span in spans(out.dtype, heads, channels):
        _pair_scores(
            items=rows.size,
            work=out.numel() * channels,
            span=span,
            ahead=lookahead(key, span),
            rows=rows,
            key=key,
            query=query,
            att=att,
            kind=kind,
            negative_slope=negative_slope,
            out=out,
        )
