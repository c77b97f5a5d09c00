"""Scores of a few features a slot, whose projection never leaves the registers.

They are ``att . tanh(W x)``, or given the ends ``att . leaky(W x + key[source] + query[target])``.
"""

import torch
from torch import Tensor

from pyg_magna.graph import Index
from pyg_magna.kernels.cpu.elementwise import BLOCK, sum_blocks
from pyg_magna.kernels.cpu.product import six_rows
from pyg_magna.kernels.cpu.runtime.launch import Constant, Kernel, Pointer, Tile, Vector
from pyg_magna.kernels.cpu.runtime.memory import empty
from pyg_magna.kernels.cpu.scores import add_score
from pyg_magna.kernels.cpu.simd.access import STACK_ROWS, load, prefetch, stack_rows, store
from pyg_magna.kernels.cpu.simd.functions import tanh
from pyg_magna.kernels.cpu.simd.lanes import fill, inline, lane_sum, spread, where
from pyg_magna.kernels.cpu.simd.tiles import SIXFOLD_BYTES, spans

_AHEAD = 12


@inline
def _activation(
    tile: Vector, row: int, soon: int, column: int, stride: int, features: int, x: Pointer,
    weight: Pointer, key: Pointer, query: Pointer, source: Pointer, target: Pointer, slope: float,
) -> tuple:  # fmt: skip
    """Its value and its derivative. The ends of the row ``soon`` are fetched meanwhile."""
    total = fill(tile, 0)
    for k in range(features):
        total += load(tile, weight, k * stride + column) * x[row * features + k]
    if key is None:
        squashed = tanh(total)
        return squashed, 1 - squashed * squashed
    prefetch(tile, key, source[soon] * stride + column)
    prefetch(tile, query, target[soon] * stride + column)
    total += load(tile, key, source[row] * stride + column)
    total += load(tile, query, target[row] * stride + column)
    steepness = where(total > 0, fill(tile, 1), slope)
    return total * steepness, steepness


@Kernel
def _feature_scores(
    start: int, stop: int, tile: Vector, per_head: Vector, h0: Constant, h1: Constant, dh: Constant,
    c0: Constant, c1: Constant, dc: Constant, heads: Constant, channels: Constant,
    features: Constant, x: Pointer, weight: Pointer, att: Pointer, key: Pointer, query: Pointer,
    source: Pointer, target: Pointer, slope: float, out: Pointer,
) -> None:  # fmt: skip
    for row in range(start, stop):
        for h in range(h0, h1, dh):
            for c in range(c0, c1, dc):
                column = h * channels + c
                active, _ = _activation(
                    tile, row, min(row + _AHEAD, stop - 1), column, heads * channels, features,
                    x, weight, key, query, source, target, slope,
                )  # fmt: skip
                add_score(per_head, out, row * heads + h, c > 0, active * load(tile, att, column))


@Kernel
def _feature_scores_backward(
    start: int, stop: int, tile: Vector, per_head: Vector, h0: Constant, h1: Constant, dh: Constant,
    c0: Constant, c1: Constant, dc: Constant, one: Vector, whole: Vector, heads: Constant,
    channels: Constant, features: Constant, x: Pointer, weight: Pointer, att: Pointer, key: Pointer,
    query: Pointer, source: Pointer, target: Pointer, slope: float, grad: Pointer, bounds: Pointer,
    order: Pointer, node: Pointer, grad_node: Pointer, grad_x: Pointer, partial: Pointer,
) -> None:  # fmt: skip
    stride, lanes = heads * channels, dh * dc
    given, pulls = stack_rows(whole), stack_rows(tile)
    for block in range(start, stop):
        end = bounds[block + 1]
        for h in range(h0, h1, dh):
            for c in range(c0, c1, dc):
                column = h * channels + c
                sums, grad_att = block * (features + 1) * stride + column, fill(tile, 0)
                for first in range(bounds[block], end, STACK_ROWS):
                    count = min(STACK_ROWS, end - first)
                    for n in range(count):
                        row = soon = first + n
                        if order is not None:
                            row, soon = order[row], order[min(row + _AHEAD, end - 1)]
                            prefetch(whole, x, soon * features)
                            prefetch(per_head, grad, soon * heads + h)
                        active, steepness = _activation(
                            tile, row, soon, column, stride, features,
                            x, weight, key, query, source, target, slope,
                        )  # fmt: skip
                        incoming = spread(tile, load(per_head, grad, row * heads + h))
                        pull = incoming * load(tile, att, column) * steepness
                        if grad_node is not None:
                            at = node[row] * stride + column
                            store(grad_node, at, load(tile, grad_node, at) + pull)
                        if partial is not None:
                            grad_att += incoming * active
                            store(pulls, n * lanes, pull)
                            store(given, n * features, load(whole, x, row * features))
                        if grad_x is not None:
                            for k in range(features):
                                at = row * features + k
                                back = lane_sum(pull * load(tile, weight, k * stride + column))
                                store(grad_x, at, load(one, grad_x, at) + back)
                    if partial is not None:
                        for k in range(0, features, 6):  # The weight's gradient, given^T @ pulls.
                            six_rows(
                                tile, given, k, features - 1, 1, features, pulls, 0, lanes,
                                0, count, partial, sums + k * stride, stride, True, None,
                            )  # fmt: skip
                if partial is not None:
                    store(partial, sums + features * stride, grad_att)


def _inputs(x: Tensor, weight: Tensor, att: Tensor, *joint: Tensor | None) -> tuple:
    tensors = x.to(weight.dtype), weight.T, att, *joint
    return *att.shape[1:], x.size(1), *[y if y is None else y.contiguous() for y in tensors]


def forward(out: Tensor, slope: float, *operands: Tensor) -> None:
    """The operands are ``x``, the weight, ``att``, the key, the query, the sources and targets."""
    inputs = heads, channels, *_ = _inputs(*operands)
    for span in spans(out.dtype, heads, channels):
        _feature_scores(out.size(0), out.numel() * channels, *span, *inputs, slope, out)


def backward(
    grads: list, grad: Tensor, slope: float, index: Index | None, *operands: Tensor
) -> None:
    """Add to the gradients of the first five operands."""
    inputs = heads, channels, features, *_ = _inputs(*operands)
    slots, tiles = grad.size(0), (Tile(grad.dtype, 1), Tile(grad.dtype, features))
    step = min(max(slots // 64, BLOCK), 16 * BLOCK)
    cuts = torch.arange(0, slots + step, step, dtype=torch.int32, device=grad.device)
    blocks = len(cuts) - 1
    partial = empty((blocks, 1, features + 1, heads * channels), grad.dtype, grad).zero_()
    sweeps: list[tuple] = [(cuts.clamp(max=slots), None, None, None, grads[0], partial)]
    if index is not None:  # A sweep by each end, in blocks of whole nodes, which need no atomics.
        outgoing, incoming = (
            ptr[torch.searchsorted(ptr, cuts).clamp_(max=len(ptr) - 1)]
            for ptr in (index.outgoing.ptr, index.incoming.ptr)
        )
        sweeps = [
            (outgoing, index.edge_by_source(), inputs[-2], grads[3], None, None),
            (incoming, index.edge, inputs[-1], grads[4], grads[0], partial),
        ]
    for sweep in sweeps:
        for span in spans(grad.dtype, heads, channels, SIXFOLD_BYTES):
            _feature_scores_backward(
                blocks, grad.numel() * channels, *span, *tiles, *inputs, slope, grad, *sweep
            )
    sums = sum_blocks(partial, 0)
    grads[1] += sums[:-1].T
    grads[2] += sums[-1].view(1, heads, channels)
