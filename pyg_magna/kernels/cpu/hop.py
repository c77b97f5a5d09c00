"""One hop of diffusion, forward and backward."""

from torch import Tensor

from pyg_magna.graph import Rows
from pyg_magna.kernels.cpu.elementwise import dropped
from pyg_magna.kernels.cpu.pair_terms import derivative, term
from pyg_magna.kernels.cpu.runtime.launch import Kernel, Pointer, Vector
from pyg_magna.kernels.cpu.simd.access import item, load, prefetch, reach_within, store
from pyg_magna.kernels.cpu.simd.functions import magnitude
from pyg_magna.kernels.cpu.simd.lanes import broadcast, fill, head_sums, inline, keep_rolled
from pyg_magna.kernels.cpu.simd.tiles import Span, spans, tile_channels, tile_heads
from pyg_magna.kernels.masks import KEEP_ALL, Mask
from pyg_magna.kernels.precision import compute_dtype
from pyg_magna.kernels.protocol import SUM, UNCHANGED, Constant, HopGradients, PairMessage, Step

_BLOCK = 512  # Edges per partial sum: one running sum would drift on a hub.
# Prefetching pays even on small graphs, where half the rows are in another core's cache.
_BYTES_AHEAD = 12 << 10


def lookahead(gathered: Tensor, span: Span) -> int:
    """How many edges ahead to prefetch. For tiny rows the processor looks far enough by itself."""
    size = span.head_step * span.channel_step * gathered.element_size()
    return min(64, _BYTES_AHEAD // size) if size > 8 else 0


@inline
def _add(sums: tuple, term: Vector, lanes: int) -> tuple:
    """Narrow tiles take turns between two sums, or each edge would wait for the one before."""
    return (sums[1], sums[0] + term) if lanes <= 32 else (sums[0] + term, sums[1])


@inline
def _restarted(tile: Vector, step: Step, x: Pointer, at: int, column: int) -> Vector:
    """``restart * gain * x``."""
    gain = fill(tile, 1) if step.gain is None else load(tile, step.gain, column)
    return load(tile, x, at) * (gain * step.restart)


@inline
def _pair_message(pair: PairMessage, own: Vector, message: Vector) -> Vector:
    if pair.derivative:
        return derivative(pair.kind, own, message, pair.negative_slope)
    return term(pair.kind, own, message, fill(own, 1), pair.negative_slope)


@Kernel
def _hop(
    start: int,
    stop: int,
    span: Span,
    ahead: Constant,
    rows: Rows,
    slot: Pointer,
    weights: Pointer,
    state: Pointer,
    value: Pointer,
    out: Pointer,
    step: Step,
    mask: Mask,
    pair: PairMessage,
    bias: Pointer,
    adds_bias: bool,
) -> None:
    tile, heads, stride = span.tile, span.heads, span.heads * span.channels
    source, last = rows.neighbour, rows.ptr[rows.size] - 1
    for row in range(start, stop):
        end = item(rows.ptr, row + 1)
        reach = reach_within(ahead, end, last)
        for h in tile_heads(span):
            for c in tile_channels(span):
                column = h * span.channels + c
                at = row * stride + column
                total, own = fill(tile, 0), load(tile, pair.own, at)
                for begin in range(rows.ptr[row], end, _BLOCK):
                    block = fill(tile, 0), fill(tile, 0)
                    for e in range(begin, min(begin + _BLOCK, end)):
                        keep_rolled()
                        if ahead:
                            prefetch(tile, state, source[e + reach] * stride + column)
                        message = load(tile, state, source[e] * stride + column)
                        if pair.own is not None:
                            message = _pair_message(pair, own, message)
                        if weights is not None:
                            weight = load(span.per_head, weights, e * heads + h)
                            message *= broadcast(tile, dropped(weight, slot[e] * heads + h, mask))
                        block = _add(block, message, span.head_step * span.channel_step)
                    total += block[0] + block[1]
                total *= step.carry * mask.scale
                if step.restart != 0:
                    total += _restarted(tile, step, value, at, column)
                if adds_bias:
                    total += load(tile, bias, column)
                store(out, at, total)


def hop(
    *,
    rows: Rows,
    slot: Tensor,
    weights: Tensor | None,
    state: Tensor,
    value: Tensor,
    out: Tensor,
    step: Step = SUM,
    mask: Mask = KEEP_ALL,
    pair: PairMessage = UNCHANGED,
    bias: Tensor | None = None,
) -> None:
    heads, width = 1 if weights is None else weights.size(1), out.size(1)
    for span in spans(compute_dtype(out.dtype), heads, width // heads):
        _hop(
            items=rows.size,
            work=(rows.neighbour.size(0) + rows.size) * width,
            span=span,
            ahead=lookahead(state, span),
            rows=rows,
            slot=slot,
            weights=weights,
            state=state,
            value=value,
            out=out,
            step=step,
            mask=mask,
            pair=pair,
            # A flag and any tensor, since None would compile a second variant for the last hop.
            bias=out if bias is None else bias,
            adds_bias=bias is not None,
        )


@Kernel
def _hop_backward(
    start: int,
    stop: int,
    span: Span,
    ahead: Constant,
    rows: Rows,
    weights: Pointer,
    signed: Constant,
    state: Pointer,
    grad: Pointer,
    out: HopGradients,
    state_is_value: bool,
    step: Step,
    mask: Mask,
) -> None:
    tile, heads, stride = span.tile, span.heads, span.heads * span.channels
    target, last, carry = rows.neighbour, rows.ptr[rows.size] - 1, step.carry * mask.scale
    for row in range(start, stop):
        end = item(rows.ptr, row + 1)
        reach = reach_within(ahead, end, last)
        for h in tile_heads(span):
            for c in tile_channels(span):
                column = h * span.channels + c
                at = row * stride + column
                total, own = fill(tile, 0), load(tile, state, at) * carry
                for begin in range(rows.ptr[row], end, _BLOCK):
                    block = fill(tile, 0), fill(tile, 0)
                    for e in range(begin, min(begin + _BLOCK, end)):
                        keep_rolled()
                        if ahead:
                            prefetch(tile, grad, target[e + reach] * stride + column)
                        position = e * heads + h
                        incoming = load(tile, grad, target[e] * stride + column)
                        weight = load(span.per_head, weights, position)
                        weight = dropped(magnitude(weight) if signed else weight, position, mask)
                        message = incoming * broadcast(tile, weight)
                        block = _add(block, message, span.head_step * span.channel_step)
                        grad_weight = dropped(head_sums(incoming * own), position, mask)
                        if out.accumulate or c > 0:
                            grad_weight += load(span.per_head, out.weights, position)
                        store(out.weights, position, grad_weight)
                    total += block[0] + block[1]
                total *= carry
                direct = load(tile, out.value, at) if out.accumulate else fill(tile, 0)
                if step.restart != 0:
                    direct += _restarted(tile, step, grad, at, column)
                if state_is_value:
                    direct += total
                else:
                    store(out.state, at, total)
                store(out.value, at, direct)


def hop_backward(
    *,
    rows: Rows,
    weights: Tensor,
    signed: bool,
    state: Tensor,
    grad: Tensor,
    out: HopGradients,
    step: Step,
    mask: Mask,
) -> None:
    (slots, heads), width = weights.shape, state.size(1)
    # A flag and any tensor, since None would compile a second variant for the first hop.
    state_is_value = out.state is None
    if state_is_value:
        out = HopGradients(out.value, grad, out.weights, out.accumulate)
    for span in spans(weights.dtype, heads, width // heads):
        _hop_backward(
            items=rows.size,
            work=(slots + rows.size) * width,
            span=span,
            ahead=lookahead(grad, span),
            rows=rows,
            weights=weights,
            signed=signed,
            state=state,
            grad=grad,
            out=out,
            state_is_value=state_is_value,
            step=step,
            mask=mask,
        )
