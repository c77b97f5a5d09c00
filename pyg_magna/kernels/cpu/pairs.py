"""Scores that reduce over the channels of both ends of an edge."""

from torch import Tensor

from pyg_magna.graph import Rows
from pyg_magna.kernels.cpu.hop import lookahead
from pyg_magna.kernels.cpu.runtime.launch import Constant, Kernel, Pointer, Vector
from pyg_magna.kernels.cpu.scores import add_score
from pyg_magna.kernels.cpu.simd.access import load, prefetch, reach_within
from pyg_magna.kernels.cpu.simd.lanes import keep_rolled
from pyg_magna.kernels.cpu.simd.tiles import spans
from pyg_magna.kernels.cpu.softmax import leaky


@Kernel
def _pair_scores(
    start: int, stop: int, tile: Vector, per_head: Vector, h0: Constant, h1: Constant, dh: Constant,
    c0: Constant, c1: Constant, dc: Constant, heads: Constant, channels: Constant, ahead: Constant,
    last: int, ptr: Pointer, source: Pointer, key: Pointer, query: Pointer, att: Pointer,
    sums: Constant, slope: float, out: Pointer,
) -> None:  # fmt: skip
    stride = heads * channels
    for row in range(start, stop):
        reach = reach_within(ahead, ptr[row + 1], last)
        for h in range(h0, h1, dh):
            for c in range(c0, c1, dc):
                column = h * channels + c
                own, weight = load(tile, query, row * stride + column), load(tile, att, column)
                scaled = own * weight
                for e in range(ptr[row], ptr[row + 1]):
                    keep_rolled()
                    prefetch(tile, key, source[e + reach] * stride + column)
                    other = load(tile, key, source[e] * stride + column)
                    terms = leaky(own + other, slope) * weight if sums else other * scaled
                    add_score(per_head, out, e * heads + h, c > 0, terms)


def pair_scores(
    rows: Rows, key: Tensor, query: Tensor, att: Tensor, slope: float | None, out: Tensor
) -> None:
    (_, heads, channels), slots = att.shape, len(out)
    for span in spans(out.dtype, heads, channels):
        _pair_scores(
            rows.size, slots * heads * channels, *span, heads, channels,
            lookahead(key, span.head_step * span.channel_step), slots - 1,
            rows.ptr, rows.neighbour, key, query, att, slope is not None, slope or 0.0, out,
        )  # fmt: skip
