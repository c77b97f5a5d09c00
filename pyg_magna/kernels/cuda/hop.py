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
    count_tasks,
    power_of_two,
    read_tasks,
)
from pyg_magna.kernels.cuda.pair_terms import derivative, term
from pyg_magna.kernels.masks import KEEP_ALL, Mask
from pyg_magna.kernels.precision import compute_dtype
from pyg_magna.kernels.protocol import SUM, UNCHANGED, HopGradients, PairMessage, Step

_WIDTH = 256
_EDGES = 8
_NUMBERS = 1024  # Per warp, unless one row's step needs more. Measured best on an H100.


@lru_cache(1024)
def hop_launches(tasks: int, hubs: int, heads: int, channels: int) -> list[Launch]:
    width = min(power_of_two(channels), _WIDTH)
    group = min(power_of_two(heads), _WIDTH // width)
    shape = {"HEADS": heads, "CHANNELS": channels, "GROUP": group, "WIDTH": width}

    def launches(count: int, *, merge: bool, rows: int, edges: int, warps: int) -> list[Launch]:
        grid = blocks(count, rows), blocks(heads, group), 1
        block = shape | {"count": count, "MERGE": merge, "ROWS": rows, "EDGES": edges}
        # The pieces of a wide head run in turn, because all add to one weight gradient.
        return [
            Launch(grid, warps, block | {"piece": piece, "LATER_PIECE": piece > 0})
            for piece in range(blocks(channels, _WIDTH))
        ]

    together = max(1, min(_NUMBERS // (_EDGES * group * width), 16))
    passes = launches(tasks, merge=False, rows=together, edges=_EDGES, warps=1)
    if hubs:
        segments = min(4 * _NUMBERS // (group * width), 256)
        passes += launches(hubs, merge=True, rows=1, edges=segments, warps=4)
    return passes


@triton.jit
def _broadcast(  # type: ignore[no-untyped-def]
    per_head: tl.tensor,
    ROWS: tl.constexpr,
    EDGES: tl.constexpr,
    GROUP: tl.constexpr,
    WIDTH: tl.constexpr,
):
    repeated = tl.broadcast_to(per_head[:, :, :, None], ROWS, EDGES, GROUP, WIDTH)
    return tl.reshape(repeated, ROWS, EDGES, GROUP * WIDTH)


@Kernel
def _hop(
    tasks: tl.tensor,
    hubs: tl.tensor,
    partials: tl.tensor,
    source: tl.tensor,
    slot: tl.tensor,
    weights: tl.tensor,
    state: tl.tensor,
    value: tl.tensor,
    out: tl.tensor,
    carry: tl.float64,
    restart: tl.float64,
    gain: tl.tensor,
    seeds: tl.tensor,
    seed_row: tl.int32,
    threshold: tl.int32,
    bias: tl.tensor,
    pair_own: tl.tensor,
    negative_slope: tl.float64,
    count: tl.int32,
    piece: tl.int32,
    KIND: tl.constexpr,
    DERIVATIVE: tl.constexpr,
    MERGE: tl.constexpr,
    LATER_PIECE: tl.constexpr,
    HEADS: tl.constexpr,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    EDGES: tl.constexpr,
    GROUP: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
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
        if pair_own is not None:
            own = tl.load(pair_own + row[:, None, None] * stride + column, inside, 0).to(FLOAT)
            slope = tl.full([], negative_slope, FLOAT)
    while left > 0:
        live = e < stop
        if MERGE:
            total += tl.load(partials + e.to(tl.int64) * stride + column, live & inside, 0)
        else:
            message = tl.load(state + node.to(tl.int64) * stride + column, live & inside, 0)
            node = tl.load(source + e + EDGES, e + EDGES < stop, 0)  # A step ahead of its use.
            if pair_own is not None:
                if DERIVATIVE:
                    message = derivative(KIND, own, message.to(FLOAT), slope)
                else:
                    message = term(KIND, own, message.to(FLOAT), 1, slope)
            if weights is None:
                total += message.to(FLOAT)
            else:
                weight = tl.load(weights + e.to(tl.int64) * HEADS + head, live & (head < HEADS), 0)
                if seeds is not None:
                    position = tl.load(slot + e, live, 0) * HEADS + head
                    weight *= kept(position, seeds, seed_row, threshold).to(FLOAT)
                total += message.to(FLOAT) * _broadcast(weight, ROWS, EDGES, GROUP, WIDTH)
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
    if bias is not None:
        result += tl.load(bias + column, inside, 0).to(FLOAT)
    tl.store(out + at, result, whole)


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
    _hop(
        hop_launches(count_tasks(rows), rows.num_hubs, heads, channels=width // heads),
        tasks=rows.tasks,
        hubs=rows.hubs,
        partials=out.new_empty(rows.num_segments, width, dtype=compute_dtype(out.dtype)),
        source=rows.neighbour,
        slot=slot,
        weights=weights,
        state=state,
        value=value if step.restart != 0 else None,
        out=out,
        carry=step.carry * mask.scale,
        restart=step.restart,
        gain=step.gain,
        seeds=mask.seeds,
        seed_row=mask.row,
        threshold=mask.threshold,
        bias=bias,
        pair_own=pair.own,
        negative_slope=pair.negative_slope,
        KIND=pair.kind,
        DERIVATIVE=pair.derivative,
    )


@Kernel
def _hop_backward(
    tasks: tl.tensor,
    hubs: tl.tensor,
    partials: tl.tensor,
    target: tl.tensor,
    weights: tl.tensor,
    state: tl.tensor,
    grad: tl.tensor,
    grad_state: tl.tensor,
    grad_value: tl.tensor,
    grad_weights: tl.tensor,
    carry: tl.float64,
    restart: tl.float64,
    gain: tl.tensor,
    seeds: tl.tensor,
    seed_row: tl.int32,
    threshold: tl.int32,
    count: tl.int32,
    piece: tl.int32,
    ACCUMULATE: tl.constexpr,
    SIGNED: tl.constexpr,
    RESTARTS: tl.constexpr,
    MERGE: tl.constexpr,
    LATER_PIECE: tl.constexpr,
    HEADS: tl.constexpr,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    EDGES: tl.constexpr,
    GROUP: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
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
            earlier = 0
            if grad_weights is not None and (ACCUMULATE or LATER_PIECE):
                earlier = tl.load(grad_weights + position, weighted, 0)
            if SIGNED:
                weight = tl.abs(weight)
            if seeds is not None:
                keep = kept(position, seeds, seed_row, threshold).to(FLOAT)
                weight *= keep
            total += incoming.to(FLOAT) * _broadcast(weight, ROWS, EDGES, GROUP, WIDTH)
            if grad_weights is not None:
                product = tl.sum(tl.reshape(incoming.to(FLOAT) * own, ROWS, EDGES, GROUP, WIDTH), 3)
                if seeds is not None:
                    product *= keep
                tl.store(grad_weights + position, earlier + product, weighted)
        e += EDGES
        left -= EDGES
    result = tl.sum(total, 1, keep_dims=True)

    segment = partial[:, None, None]
    if not MERGE:
        tl.store(partials + segment * stride + column, result, inside & (segment >= 0))
    whole = present & (segment < 0)
    direct = tl.zeros(result.shape, FLOAT)
    if ACCUMULATE:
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
    heads, width = weights.size(1), state.size(1)
    _hop_backward(
        hop_launches(count_tasks(rows), rows.num_hubs, heads, channels=width // heads),
        tasks=rows.tasks,
        hubs=rows.hubs,
        partials=weights.new_empty(rows.num_segments, width),
        target=rows.neighbour,
        weights=weights,
        state=state,
        grad=grad,
        grad_state=out.state,
        grad_value=out.value,
        grad_weights=out.weights,
        carry=step.carry * mask.scale,
        restart=step.restart,
        gain=step.gain,
        seeds=mask.seeds,
        seed_row=mask.row,
        threshold=mask.threshold,
        ACCUMULATE=out.accumulate,
        SIGNED=signed,
        RESTARTS=step.restart != 0,
    )
