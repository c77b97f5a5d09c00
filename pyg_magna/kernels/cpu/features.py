"""Scores of a few features per slot, whose projection never leaves the registers."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_magna.graph import Index
from pyg_magna.kernels.cpu.elementwise import BLOCK, sum_blocks
from pyg_magna.kernels.cpu.product import Block, Left, six_rows
from pyg_magna.kernels.cpu.runtime.launch import Kernel, Pointer, Vector
from pyg_magna.kernels.cpu.runtime.memory import scratch
from pyg_magna.kernels.cpu.scores import add_score
from pyg_magna.kernels.cpu.simd.access import STACK_ROWS, item, load, prefetch, stack_rows, store
from pyg_magna.kernels.cpu.simd.functions import tanh
from pyg_magna.kernels.cpu.simd.lanes import broadcast, fill, inline, lane_sum, where
from pyg_magna.kernels.cpu.simd.tiles import (
    SIXFOLD_BYTES,
    Span,
    Tile,
    spans,
    tile_channels,
    tile_heads,
)
from pyg_magna.kernels.features import FeatureOperands, Features
from pyg_magna.kernels.protocol import Constant

_AHEAD = 12


@inline
def _activation(
    span: Span, width: int, inputs: Features, row: int, soon: int, column: int
) -> tuple:
    """Its value and its derivative. The ends of the row ``soon`` are fetched meanwhile."""
    tile, stride, total = span.tile, span.heads * span.channels, fill(span.tile, 0)
    for k in range(width):
        total += load(tile, inputs.weight, k * stride + column) * inputs.x[row * width + k]
    if inputs.key is None:
        active = tanh(total)
        return active, 1 - active * active
    prefetch(tile, inputs.key, item(inputs.source, soon) * stride + column)
    prefetch(tile, inputs.query, item(inputs.target, soon) * stride + column)
    total += load(tile, inputs.key, item(inputs.source, row) * stride + column)
    total += load(tile, inputs.query, item(inputs.target, row) * stride + column)
    slope = where(total > 0, fill(tile, 1), inputs.negative_slope)
    return total * slope, slope


@Kernel
def _feature_scores(
    start: int, stop: int, span: Span, width: Constant, inputs: Features, out: Pointer
) -> None:
    for row in range(start, stop):
        for h in tile_heads(span):
            for c in tile_channels(span):
                column, soon = h * span.channels + c, min(row + _AHEAD, stop - 1)
                active, _ = _activation(span, width, inputs, row, soon, column)
                products = active * load(span.tile, inputs.att, column)
                add_score(span.per_head, out, row * span.heads + h, c > 0, products)


def forward(inputs: Features, out: Tensor) -> None:
    inputs, (_, heads, channels) = _packed(inputs), inputs.att.shape
    rows, width = inputs.x.shape
    for span in spans(out.dtype, heads, channels):
        work = out.numel() * channels
        _feature_scores(items=rows, work=work, span=span, width=width, inputs=inputs, out=out)


class Row(NamedTuple):
    """A row of features."""

    width: Constant
    whole: Tile
    one: Tile


class Sweep(NamedTuple):
    """One pass over the slots, and the gradients that it adds to."""

    bounds: Tensor  # Of the blocks that threads take.
    order: Tensor | None = None  # Of the slots. None is the caller's.
    node: Tensor | None = None  # Each slot's row in `grad_node`.
    grad_node: Tensor | None = None
    grad_x: Tensor | None = None
    partial: Tensor | None = None  # [blocks, 1, D + 1, H * C], for the weight and for `att`


@inline
def _add_input_gradients(
    span: Span, shape: Row, inputs: Features, sweep: Sweep, row: int, column: int, grad: Vector
) -> None:
    """Pass ``grad``, that of the activation's input, on to the slot's node and features."""
    tile, stride = span.tile, span.heads * span.channels
    if sweep.grad_node is not None:
        at = item(sweep.node, row) * stride + column
        store(sweep.grad_node, at, load(tile, sweep.grad_node, at) + grad)
    if sweep.grad_x is not None:
        for k in range(shape.width):
            at = row * shape.width + k
            back = lane_sum(grad * load(tile, inputs.weight, k * stride + column))
            store(sweep.grad_x, at, load(shape.one, sweep.grad_x, at) + back)


@inline
def _backward_tile(
    span: Span,
    shape: Row,
    inputs: Features,
    sweep: Sweep,
    grad: Pointer,
    block: int,
    h: int,
    c: int,
) -> None:
    """One tile of the channels, for one block of slots."""
    tile, width, stride = span.tile, shape.width, span.heads * span.channels
    column, lanes = h * span.channels + c, span.head_step * span.channel_step
    sums, end = block * (width + 1) * stride + column, item(sweep.bounds, block + 1)
    # The weight's gradient is xs^T @ grads, for as many slots at a time as the stack holds.
    xs, grads, grad_att = stack_rows(shape.whole), stack_rows(tile), fill(tile, 0)
    for first in range(sweep.bounds[block], end, STACK_ROWS):
        count = min(STACK_ROWS, end - first)
        for n in range(count):
            row = soon = first + n
            if sweep.order is not None:
                row, soon = item(sweep.order, row), item(sweep.order, min(row + _AHEAD, end - 1))
                prefetch(shape.whole, inputs.x, soon * width)
                prefetch(span.per_head, grad, soon * span.heads + h)
            active, slope = _activation(span, width, inputs, row, soon, column)
            incoming = broadcast(tile, load(span.per_head, grad, row * span.heads + h))
            outgoing = incoming * load(tile, inputs.att, column) * slope
            _add_input_gradients(span, shape, inputs, sweep, row, column, outgoing)
            if sweep.partial is not None:
                grad_att += incoming * active
                store(grads, n * lanes, outgoing)
                store(xs, n * width, load(shape.whole, inputs.x, row * width))
        for k in range(0, 0 if sweep.partial is None else width, 6):
            a, b = Left(xs, 1, width), Block(grads, 0, lanes)
            out = Block(sweep.partial, sums + k * stride, stride)
            six_rows(tile, a, b, out, k, width - 1, range(count), True, None)
    store(sweep.partial, sums + width * stride, grad_att)


@Kernel
def _feature_scores_backward(
    start: int, stop: int, span: Span, shape: Row, inputs: Features, sweep: Sweep, grad: Pointer
) -> None:
    for block in range(start, stop):
        for h in tile_heads(span):
            for c in tile_channels(span):
                _backward_tile(span, shape, inputs, sweep, grad, block, h, c)


def backward(inputs: Features, index: Index | None, grad: Tensor, out: FeatureOperands) -> None:
    """Add to the gradients in ``out``."""
    inputs, (_, heads, channels) = _packed(inputs), inputs.att.shape
    slots, width = inputs.x.shape
    step = min(max(slots // 64, BLOCK), 16 * BLOCK)
    cuts = torch.arange(0, slots + step, step, dtype=torch.int32, device=grad.device)
    blocks = len(cuts) - 1
    partial = scratch((blocks, 1, width + 1, heads * channels), grad.dtype, grad).zero_()
    sweeps = [Sweep(cuts.clamp(max=slots), grad_x=out.x, partial=partial)]
    if index is not None:  # A sweep by each end, in blocks of whole nodes, which need no atomics.
        by_source, by_target = (
            ptr[torch.searchsorted(ptr, cuts).clamp_(max=len(ptr) - 1)]
            for ptr in (index.outgoing.ptr, index.incoming.ptr)
        )
        sweeps = [
            Sweep(by_source, index.edge_by_source(), inputs.source, grad_node=out.key),
            Sweep(by_target, index.edge, inputs.target, out.query, grad_x=out.x, partial=partial),
        ]
    shape = Row(width, whole=Tile(grad.dtype, width), one=Tile(grad.dtype, 1))
    for sweep in sweeps:
        for span in spans(grad.dtype, heads, channels, SIXFOLD_BYTES):
            _feature_scores_backward(
                items=blocks,
                work=grad.numel() * channels,
                span=span,
                shape=shape,
                inputs=inputs,
                sweep=sweep,
                grad=grad,
            )
    sums = sum_blocks(partial)
    out.weight.add_(sums[:-1].T)
    out.att.add_(sums[-1].view(1, heads, channels))


def _packed(inputs: Features) -> Features:
    """These kernels read the features one by one, so they must be in the compute dtype."""
    return inputs._replace(x=inputs.x.to(inputs.weight.dtype).contiguous())
