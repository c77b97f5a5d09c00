"""One hop of diffusion, forward and backward."""

from torch import Tensor

from pyg_magna.graph import Rows
from pyg_magna.kernels.cpu.elementwise import dropped
from pyg_magna.kernels.cpu.runtime.launch import Constant, Kernel, Pointer, Vector
from pyg_magna.kernels.cpu.simd.access import load, prefetch, reach_within, store
from pyg_magna.kernels.cpu.simd.functions import magnitude
from pyg_magna.kernels.cpu.simd.lanes import fill, head_sums, inline, keep_rolled, spread, where
from pyg_magna.kernels.cpu.simd.tiles import spans
from pyg_magna.kernels.masks import Mask
from pyg_magna.kernels.precision import compute_dtype
from pyg_magna.kernels.protocol import Gate

_BLOCK = 512  # Edges per partial sum: one running sum would drift on a hub.
# Prefetching pays even on small graphs, where half the rows are in another core's cache.
_BYTES_AHEAD = 12 << 10


def lookahead(gathered: Tensor, lanes: int) -> int:
    """How many edges ahead to prefetch. For tiny rows the processor looks far enough by itself."""
    size = lanes * gathered.element_size()
    return min(64, _BYTES_AHEAD // size) if size > 8 else 0


@inline
def _add(sums: tuple, term: Vector, lanes: int) -> tuple:
    """Narrow tiles take turns between two sums, or each edge would wait for the one before."""
    return (sums[1], sums[0] + term) if lanes <= 32 else (sums[0] + term, sums[1])


@inline
def _share(tile: Vector, restart: float, gain: Pointer, column: int) -> Vector:
    if gain is None:
        return fill(tile, restart)
    return load(tile, gain, column) * restart


@Kernel
def _hop(
    start: int, stop: int, tile: Vector, per_head: Vector, h0: Constant, h1: Constant, dh: Constant,
    c0: Constant, c1: Constant, dc: Constant, heads: Constant, channels: Constant, ahead: Constant,
    last: int, ptr: Pointer, source: Pointer, slot: Pointer, weights: Pointer, state: Pointer,
    value: Pointer, out: Pointer, carry: float, restart: float, gain: Pointer, scale: float,
    keys: Pointer, key: int, threshold: int, gate: Pointer, slope: float,
) -> None:  # fmt: skip
    stride = heads * channels
    restarts = restart != 0
    for row in range(start, stop):
        end = ptr[row + 1]
        reach = reach_within(ahead, end, last)
        for h in range(h0, h1, dh):
            for c in range(c0, c1, dc):
                column = h * channels + c
                total = own = fill(tile, 0)
                if gate is not None:
                    own = load(tile, gate, row * stride + column)
                for begin in range(ptr[row], end, _BLOCK):
                    block = fill(tile, 0), fill(tile, 0)
                    for e in range(begin, min(begin + _BLOCK, end)):
                        keep_rolled()
                        if ahead:
                            prefetch(tile, state, source[e + reach] * stride + column)
                        message = load(tile, state, source[e] * stride + column)
                        if gate is not None:
                            message = where(own + message > 0, fill(tile, 1), slope)
                        if weights is not None:
                            weight = load(per_head, weights, e * heads + h)
                            if keys is not None:
                                weight = dropped(weight, slot[e] * heads + h, keys, key, threshold)
                            message *= spread(tile, weight)
                        block = _add(block, message, dh * dc)
                    total += block[0] + block[1]
                total *= carry * scale
                if restarts:
                    total += load(tile, value, row * stride + column) * _share(
                        tile, restart, gain, column
                    )
                store(out, row * stride + column, total)


def hop(
    rows: Rows, slot: Tensor, weights: Tensor | None, state: Tensor, value: Tensor, out: Tensor,
    carry: float, restart: float, gain: Tensor | None, mask: Mask, gate: Gate | None = None,
) -> None:  # fmt: skip
    heads = 1 if weights is None else weights.size(1)
    channels = out.size(1) // heads
    slots = rows.neighbour.size(0)
    for span in spans(compute_dtype(out.dtype), heads, channels):
        _hop(
            rows.size, (slots + rows.size) * heads * channels, *span, heads, channels,
            lookahead(state, span.head_step * span.channel_step), slots - 1,
            rows.ptr, rows.neighbour, slot, weights, state, value, out, carry, restart, gain, *mask,
            *(gate or (None, 0.0)),
        )  # fmt: skip


@Kernel
def _hop_backward(
    start: int, stop: int, tile: Vector, per_head: Vector, h0: Constant, h1: Constant, dh: Constant,
    c0: Constant, c1: Constant, dc: Constant, heads: Constant, channels: Constant, ahead: Constant,
    last: int, ptr: Pointer, target: Pointer, weights: Pointer, signed: Constant, state: Pointer,
    grad: Pointer, grad_state: Pointer, joins_value: bool, grad_value: Pointer, value_started: bool,
    grad_weights: Pointer, weights_started: Constant, carry: float, restart: float, gain: Pointer,
    scale: float, keys: Pointer, key: int, threshold: int,
) -> None:  # fmt: skip
    stride = heads * channels
    restarts = restart != 0
    carry *= scale
    for row in range(start, stop):
        end = ptr[row + 1]
        reach = reach_within(ahead, end, last)
        for h in range(h0, h1, dh):
            for c in range(c0, c1, dc):
                column = h * channels + c
                at = row * stride + column
                own = load(tile, state, at) * carry
                total = fill(tile, 0)
                for begin in range(ptr[row], end, _BLOCK):
                    block = fill(tile, 0), fill(tile, 0)
                    for e in range(begin, min(begin + _BLOCK, end)):
                        keep_rolled()
                        if ahead:
                            prefetch(tile, grad, target[e + reach] * stride + column)
                        position = e * heads + h
                        incoming = load(tile, grad, target[e] * stride + column)
                        weight = load(per_head, weights, position)
                        if signed:
                            weight = magnitude(weight)
                        if keys is not None:
                            weight = dropped(weight, position, keys, key, threshold)
                        block = _add(block, incoming * spread(tile, weight), dh * dc)
                        if grad_weights is not None:
                            pull = head_sums(incoming * own)
                            if keys is not None:
                                pull = dropped(pull, position, keys, key, threshold)
                            if weights_started or c > 0:
                                pull += load(per_head, grad_weights, position)
                            store(grad_weights, position, pull)
                    total += block[0] + block[1]
                total *= carry
                direct = fill(tile, 0)
                if value_started:
                    direct = load(tile, grad_value, at)
                if restarts:
                    direct += load(tile, grad, at) * _share(tile, restart, gain, column)
                if joins_value:
                    direct += total
                else:
                    store(grad_state, at, total)
                store(grad_value, at, direct)


def hop_backward(
    rows: Rows, weights: Tensor, signed: bool, state: Tensor, grad: Tensor,
    grad_state: Tensor | None, grad_value: Tensor, value_started: bool,
    grad_weights: Tensor | None, weights_started: bool,
    carry: float, restart: float, gain: Tensor | None, mask: Mask,
) -> None:  # fmt: skip
    heads, channels = weights.size(1), state.size(1) // weights.size(1)
    slots = weights.size(0)
    for span in spans(weights.dtype, heads, channels):
        _hop_backward(
            rows.size, (slots + rows.size) * heads * channels, *span, heads, channels,
            lookahead(grad, span.head_step * span.channel_step), slots - 1,
            rows.ptr, rows.neighbour, weights, signed,
            state, grad, grad if grad_state is None else grad_state, grad_state is None,
            grad_value, value_started, grad_weights, weights_started, carry, restart, gain, *mask,
        )  # fmt: skip
