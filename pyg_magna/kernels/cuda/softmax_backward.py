"""The gradients of the scores, in one sweep by target and one by source."""

import triton
import triton.language as tl
from torch import Tensor

from pyg_magna.graph import Index
from pyg_magna.kernels.cuda.launch import (
    Kernel,
)
from pyg_magna.kernels.cuda.softmax import passes, row_block
from pyg_magna.kernels.protocol import ScoreGradients


@triton.jit
def _through_leaky(signed: tl.tensor, negative_slope: tl.tensor, FLOAT: tl.constexpr):  # type: ignore[no-untyped-def]
    """A weight times the slope of the LeakyReLU at its score."""
    return tl.where(signed > 0, signed, -signed * tl.full([], negative_slope, FLOAT))


@Kernel
def _target_sums(
    tasks: tl.tensor,
    hubs: tl.tensor,
    partials: tl.tensor,
    slot: tl.tensor,
    by_source: tl.tensor,
    grad: tl.tensor,
    negative_slope: tl.float64,
    mean: tl.tensor,
    grad_target: tl.tensor,
    count: tl.int32,
    JOINED: tl.constexpr,
    MERGE: tl.constexpr,
    HEADS: tl.constexpr,
    ROWS: tl.constexpr,
    EDGES: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:
    FLOAT: tl.constexpr = grad.dtype.element_ty
    present, row, head, e, stop, left, partial = row_block(
        tasks, hubs, count, MERGE, HEADS, ROWS, EDGES, GROUP
    )
    averages = tl.zeros([ROWS, EDGES, GROUP], FLOAT)
    sloped_grads, masses = averages, averages
    while left > 0:
        live = (e < stop) & (head < HEADS)
        if MERGE:
            at = partials + 3 * e.to(tl.int64) * HEADS + head
            averages += tl.load(at, live, 0)
            sloped_grads += tl.load(at + HEADS, live, 0)
            masses += tl.load(at + 2 * HEADS, live, 0)
        else:
            position = tl.load(slot + e, e < stop, 0).to(tl.int64) * HEADS + head
            signed = tl.load(by_source + position, live, 0)
            incoming = tl.load(grad + position, live, 0)
            sloped = _through_leaky(signed, negative_slope, FLOAT)
            averages += tl.abs(signed) * incoming
            sloped_grads += sloped * incoming
            masses += sloped
        e += EDGES
        left -= EDGES
    average = tl.sum(averages, 1, keep_dims=True)
    sloped_grad, mass = tl.sum(sloped_grads, 1, keep_dims=True), tl.sum(masses, 1, keep_dims=True)
    if not MERGE:
        own, segment = partials + 3 * partial * HEADS + head, present & (partial >= 0)
        tl.store(own, average, segment)
        tl.store(own + HEADS, sloped_grad, segment)
        tl.store(own + 2 * HEADS, mass, segment)
    tl.store(mean + row * HEADS + head, average, present & (partial < 0))
    tl.store(
        grad_target + row * HEADS + head, sloped_grad - average * mass, present & (partial < 0)
    )


@Kernel
def _source_sums(
    tasks: tl.tensor,
    hubs: tl.tensor,
    partials: tl.tensor,
    target: tl.tensor,
    by_source: tl.tensor,
    grad: tl.tensor,
    negative_slope: tl.float64,
    mean: tl.tensor,
    grad_source: tl.tensor,
    grad_log_weight: tl.tensor,
    count: tl.int32,
    PER_SLOT: tl.constexpr,
    JOINED: tl.constexpr,
    MERGE: tl.constexpr,
    HEADS: tl.constexpr,
    ROWS: tl.constexpr,
    EDGES: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:
    FLOAT: tl.constexpr = grad.dtype.element_ty
    present, row, head, e, stop, left, partial = row_block(
        tasks, hubs, count, MERGE, HEADS, ROWS, EDGES, GROUP
    )
    totals = tl.zeros([ROWS, EDGES, GROUP], FLOAT)
    while left > 0:
        live, position = (e < stop) & (head < HEADS), e.to(tl.int64) * HEADS + head
        if MERGE:
            totals += tl.load(partials + position, live, 0)
        else:
            node = tl.load(target + e, e < stop, 0).to(tl.int64)
            centred = tl.load(grad + position, live, 0) - tl.load(
                mean + node * HEADS + head, live, 0
            )
            outgoing = (
                _through_leaky(tl.load(by_source + position, live, 0), negative_slope, FLOAT)
                * centred
            )
            totals += outgoing
            if grad_log_weight is not None:
                weight = tl.abs(tl.load(by_source + position, live, 0))
                tl.store(grad_log_weight + position, weight * centred, live)
            if PER_SLOT:
                tl.store(grad + position, outgoing, live)
        e += EDGES
        left -= EDGES
    total = tl.sum(totals, 1, keep_dims=True)
    if not MERGE:
        tl.store(partials + partial * HEADS + head, total, present & (partial >= 0))
    tl.store(grad_source + row * HEADS + head, total, present & (partial < 0))


def softmax_backward(
    *, index: Index, by_source: Tensor, grad: Tensor, negative_slope: float, out: ScoreGradients
) -> None:
    incoming, outgoing, (slots, heads) = index.incoming, index.outgoing, grad.shape
    shared = {
        "partials": grad.new_empty(max(3 * incoming.num_segments, outgoing.num_segments), heads),
        "by_source": by_source,
        "grad": grad,
        "negative_slope": negative_slope,
        "mean": grad.new_empty(out.target.shape),
    }
    _target_sums(
        passes(incoming, slots, heads).sums,
        **shared,
        tasks=incoming.tasks,
        hubs=incoming.hubs,
        slot=index.slot,
        grad_target=out.target,
    )
    _source_sums(
        passes(outgoing, slots, heads).sums,
        **shared,
        tasks=outgoing.tasks,
        hubs=outgoing.hubs,
        target=outgoing.neighbour,
        grad_source=out.source,
        grad_log_weight=out.log_weight,
        PER_SLOT=out.per_slot,
    )
