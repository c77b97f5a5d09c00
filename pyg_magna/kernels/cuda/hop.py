"""One hop of diffusion, forward and backward.

A block is ``[rows, edges, heads x channels]``. A hub's segments each leave
a partial sum, and a second launch of the same kernel, with ``MERGE`` set, adds these up.
"""

from functools import lru_cache

import triton
import triton.language as tl
from torch import Tensor

from pyg_magna.graph import Rows
from pyg_magna.kernels.cuda.elementwise import kept
from pyg_magna.kernels.cuda.launch import (
    Kernel,
    Launch,
    blocks,
    columns,
    power_of_two,
    read_tasks,
)
from pyg_magna.kernels.masks import Mask
from pyg_magna.kernels.precision import compute_dtype
from pyg_magna.kernels.protocol import Gate

_WIDTH = 256
_EDGES = 8
_NUMBERS = 1024  # Per warp, unless one row's step needs more. Measured best on an H100.


@lru_cache(1024)
def hop_launches(rows: int, hubs: int, segments: int, heads: int, channels: int) -> list[Launch]:
    width = min(power_of_two(channels), _WIDTH)
    group = min(power_of_two(heads), _WIDTH // width)
    together = max(1, min(_NUMBERS // (_EDGES * group * width), 16))
    passes = [(False, rows - hubs + segments, together, _EDGES, 1)]
    if hubs:
        passes.append((True, hubs, 1, min(4 * _NUMBERS // (group * width), 256), 4))
    return [
        Launch(
            (blocks(count, down), blocks(heads, group), 1),
            (count, piece),
            (merges, piece > 0, heads, channels, down, edges, group, width),
            warps,
        )
        for merges, count, down, edges, warps in passes
        for piece in range(blocks(channels, _WIDTH))  # In turn: all add to one weight gradient.
    ]


@triton.jit
def _spread(  # type: ignore[no-untyped-def]
    per_head: tl.tensor,
    ROWS: tl.constexpr, EDGES: tl.constexpr, GROUP: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    repeated = tl.broadcast_to(per_head[:, :, :, None], ROWS, EDGES, GROUP, WIDTH)
    return tl.reshape(repeated, ROWS, EDGES, GROUP * WIDTH)


@Kernel
def _hop(
    tasks: tl.tensor, hubs: tl.tensor, partials: tl.tensor, source: tl.tensor, slot: tl.tensor,
    weights: tl.tensor, state: tl.tensor, value: tl.tensor, out: tl.tensor, carry: tl.float64,
    restart: tl.float64, gain: tl.tensor, keys: tl.tensor, key: tl.int32, threshold: tl.int32,
    gate: tl.tensor, slope: tl.float64, count: tl.int32, piece: tl.int32,
    MERGE: tl.constexpr, LATER_PIECE: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr,
    ROWS: tl.constexpr, EDGES: tl.constexpr, GROUP: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    FLOAT: tl.constexpr = partials.dtype.element_ty
    exists, row, begin, end, partial = read_tasks(tasks, hubs, count, MERGE, ROWS)
    stride: tl.constexpr = HEADS * CHANNELS
    head, column, inside = columns(tl.program_id(1), piece, HEADS, CHANNELS, GROUP, WIDTH)

    total = tl.zeros([ROWS, EDGES, GROUP * WIDTH], FLOAT)
    e = begin[:, None, None] + tl.arange(0, EDGES)[None, :, None]
    stop = end[:, None, None]
    left = tl.max(end - begin)
    if not MERGE:
        node = tl.load(source + e, e < stop, 0)
        if gate is not None:
            own = tl.load(gate + row[:, None, None] * stride + column, inside, 0).to(FLOAT)
    while left > 0:
        live = e < stop
        if MERGE:
            total += tl.load(partials + e.to(tl.int64) * stride + column, live & inside, 0)
        else:
            message = tl.load(state + node.to(tl.int64) * stride + column, live & inside, 0)
            node = tl.load(source + e + EDGES, e + EDGES < stop, 0)  # A step ahead of its use.
            if gate is not None:
                message = tl.where(own + message.to(FLOAT) > 0, 1, tl.full([], slope, FLOAT))
            if weights is None:
                total += message.to(FLOAT)
            else:
                weight = tl.load(weights + e.to(tl.int64) * HEADS + head, live & (head < HEADS), 0)
                if keys is not None:
                    position = tl.load(slot + e, live, 0) * HEADS + head
                    weight *= kept(position, keys, key, threshold).to(FLOAT)
                total += message.to(FLOAT) * _spread(weight, ROWS, EDGES, GROUP, WIDTH)
        e += EDGES
        left -= EDGES
    result = tl.sum(total, 1, keep_dims=True)

    segment = partial[:, None, None]
    if not MERGE:
        tl.store(partials + segment * stride + column, result, inside & (segment >= 0))
    at = row[:, None, None] * stride + column
    whole = inside & exists[:, None, None] & (segment < 0)
    result *= tl.full([], carry, FLOAT)
    if value is not None:
        share = tl.full([], restart, FLOAT)
        if gain is not None:
            share = share * tl.load(gain + column, inside, 0).to(FLOAT)
        result += tl.load(value + at, whole, 0).to(FLOAT) * share
    tl.store(out + at, result, whole)


def hop(
    rows: Rows, slot: Tensor, weights: Tensor | None, state: Tensor, value: Tensor, out: Tensor,
    carry: float, restart: float, gain: Tensor | None, mask: Mask, gate: Gate | None = None,
) -> None:  # fmt: skip
    heads = 1 if weights is None else weights.size(1)
    channels = out.size(1) // heads
    partials = out.new_empty(rows.num_segments, out.size(1), dtype=compute_dtype(out.dtype))
    args = (
        rows.tasks, rows.hubs, partials, rows.neighbour, slot, weights, state,
        value if restart != 0 else None, out, carry * mask.scale, restart, gain, *mask[1:],
        *(gate or (None, 0.0)),
    )  # fmt: skip
    _hop(hop_launches(*rows[4:], heads, channels), args)


@Kernel
def _hop_backward(
    tasks: tl.tensor, hubs: tl.tensor, partials: tl.tensor, target: tl.tensor, weights: tl.tensor,
    state: tl.tensor, grad: tl.tensor, grad_state: tl.tensor, grad_value: tl.tensor,
    grad_weights: tl.tensor, carry: tl.float64, restart: tl.float64, gain: tl.tensor,
    keys: tl.tensor, key: tl.int32, threshold: tl.int32, count: tl.int32, piece: tl.int32,
    WEIGHTS_STARTED: tl.constexpr, VALUE_STARTED: tl.constexpr, SIGNED: tl.constexpr,
    RESTARTS: tl.constexpr, MERGE: tl.constexpr, LATER_PIECE: tl.constexpr, HEADS: tl.constexpr,
    CHANNELS: tl.constexpr, ROWS: tl.constexpr, EDGES: tl.constexpr, GROUP: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    FLOAT: tl.constexpr = partials.dtype.element_ty
    exists, row, begin, end, partial = read_tasks(tasks, hubs, count, MERGE, ROWS)
    stride: tl.constexpr = HEADS * CHANNELS
    head, column, inside = columns(tl.program_id(1), piece, HEADS, CHANNELS, GROUP, WIDTH)
    at = row[:, None, None] * stride + column
    present = inside & exists[:, None, None]
    factor = tl.full([], carry, FLOAT)

    total = tl.zeros([ROWS, EDGES, GROUP * WIDTH], FLOAT)
    e = begin[:, None, None] + tl.arange(0, EDGES)[None, :, None]
    stop = end[:, None, None]
    left = tl.max(end - begin)
    if not MERGE:
        node = tl.load(target + e, e < stop, 0)
        own = tl.load(state + at, present, 0).to(FLOAT) * factor
    while left > 0:
        live = e < stop
        if MERGE:
            total += tl.load(partials + e.to(tl.int64) * stride + column, live & inside, 0)
        else:
            incoming = tl.load(grad + node.to(tl.int64) * stride + column, live & inside, 0)
            node = tl.load(target + e + EDGES, e + EDGES < stop, 0)  # A step ahead of its use.
            position, weighted = e.to(tl.int64) * HEADS + head, live & (head < HEADS)
            weight = tl.load(weights + position, weighted, 0)
            pull = 0
            if grad_weights is not None and (WEIGHTS_STARTED or LATER_PIECE):
                pull = tl.load(grad_weights + position, weighted, 0)
            if SIGNED:
                weight = tl.abs(weight)
            if keys is not None:
                keep = kept(position, keys, key, threshold).to(FLOAT)
                weight *= keep
            total += incoming.to(FLOAT) * _spread(weight, ROWS, EDGES, GROUP, WIDTH)
            if grad_weights is not None:
                product = tl.sum(tl.reshape(incoming.to(FLOAT) * own, ROWS, EDGES, GROUP, WIDTH), 3)
                if keys is not None:
                    product *= keep
                tl.store(grad_weights + position, pull + product, weighted)
        e += EDGES
        left -= EDGES
    result = tl.sum(total, 1, keep_dims=True)

    segment = partial[:, None, None]
    if not MERGE:
        tl.store(partials + segment * stride + column, result, inside & (segment >= 0))
    whole = present & (segment < 0)
    direct = tl.zeros(result.shape, FLOAT)
    if VALUE_STARTED:
        direct = tl.load(grad_value + at, whole, 0)
    if RESTARTS:
        share = tl.full([], restart, FLOAT)
        if gain is not None:
            share = share * tl.load(gain + column, inside, 0).to(FLOAT)
        direct += tl.load(grad + at, whole, 0).to(FLOAT) * share
    if grad_state is None:
        direct += result * factor
    else:
        tl.store(grad_state + at, result * factor, whole)
    tl.store(grad_value + at, direct, whole)


def hop_backward(
    rows: Rows, weights: Tensor, signed: bool, state: Tensor, grad: Tensor,
    grad_state: Tensor | None, grad_value: Tensor, value_started: bool, grad_weights: Tensor | None,
    weights_started: bool, carry: float, restart: float, gain: Tensor | None, mask: Mask,
) -> None:  # fmt: skip
    heads, channels = weights.size(1), state.size(1) // weights.size(1)
    args = (
        rows.tasks, rows.hubs, weights.new_empty(rows.num_segments, heads * channels),
        rows.neighbour, weights, state, grad, grad_state, grad_value, grad_weights,
        carry * mask.scale, restart, gain, *mask[1:],
    )  # fmt: skip
    options = weights_started, value_started, signed, restart != 0
    _hop_backward(hop_launches(*rows[4:], heads, channels), args, options)
