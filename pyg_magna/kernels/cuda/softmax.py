"""Edge attention: LeakyReLU, masks, top-k and the softmax over each target's edges.

A block is ``[rows, edges, heads]``. A hub's segments each leave a partial result, and a second
launch of the same kernel, with ``MERGE`` set, joins these.
"""

from functools import lru_cache

import triton
import triton.language as tl
from torch import Tensor

from pyg_magna.graph import SEGMENT, Index
from pyg_magna.kernels.cuda.launch import (
    Kernel,
    Launch,
    blocks,
    power_of_two,
    read_tasks,
)


@lru_cache(1024)
def _launches(rows: int, hubs: int, segments: int, slots: int, heads: int) -> list[Launch]:
    """All tasks; then, if there are hubs, the merge, and the segments alone."""
    group = min(power_of_two(heads), 16)
    edges = 8 if slots < 8 * rows else 32  # Measured best on an H100.
    main = max(1, 128 // (edges * group)), edges, 1
    passes = [(False, False, rows - hubs + segments, *main)]
    if hubs:
        passes += [(False, True, hubs, 1, 1024 // group, 4), (True, False, segments, *main)]
    return [
        Launch(
            (blocks(count, down), blocks(heads, group), 1),
            (count,),
            (joined, merges, heads, down, along, group),
            warps,
        )
        for joined, merges, count, down, along, warps in passes
    ]


@triton.jit
def _block(  # type: ignore[no-untyped-def]
    tasks: tl.tensor, hubs: tl.tensor, count: tl.tensor,
    MERGE: tl.constexpr, HEADS: tl.constexpr, ROWS: tl.constexpr, EDGES: tl.constexpr,
    GROUP: tl.constexpr,
):  # fmt: skip
    """Which rows and heads exist, the rows, first edges, ends, longest length and partials."""
    exists, row, begin, end, partial = read_tasks(tasks, hubs, count, MERGE, ROWS)
    head = tl.program_id(1) * GROUP + tl.arange(0, GROUP)[None, None, :]
    first = begin[:, None, None] + tl.arange(0, EDGES)[None, :, None]
    present = exists[:, None, None] & (head < HEADS)
    return (
        present, row[:, None, None], head, first, end[:, None, None], tl.max(end - begin),
        partial[:, None, None],
    )  # fmt: skip


@triton.jit
def _edge_scores(  # type: ignore[no-untyped-def]
    e: tl.tensor, stop: tl.tensor, row: tl.tensor, head: tl.tensor, source: tl.tensor,
    edge: tl.tensor, source_score: tl.tensor, target_score: tl.tensor, pair_score: tl.tensor,
    edge_score: tl.tensor, mask: tl.tensor, slope: tl.tensor,
    FLOAT: tl.constexpr, HEADS: tl.constexpr,
):  # fmt: skip
    """The scores, which edges take part, and which were positive before the LeakyReLU."""
    live = (e < stop) & (head < HEADS)
    raw = tl.zeros(live.shape, FLOAT)
    if target_score is not None:
        raw += tl.load(target_score + row * HEADS + head, head < HEADS, 0)
    if source_score is not None:
        node = tl.load(source + e, e < stop, 0).to(tl.int64)
        raw += tl.load(source_score + node * HEADS + head, live, 0)
    if pair_score is not None:
        raw += tl.load(pair_score + e.to(tl.int64) * HEADS + head, live, 0)
    if edge_score is not None:
        given = tl.load(edge + e, e < stop, 0).to(tl.int64)
        raw += tl.load(edge_score + given * HEADS + head, live, 0).to(FLOAT)
    score = tl.where(raw > 0, raw, raw * tl.full([], slope, FLOAT))
    if mask is not None:
        added = tl.load(mask + tl.load(edge + e, e < stop, 0), e < stop, 0)
        live &= added != -float("inf")
        score += added
    return tl.where(live, score, -float("inf")), live, raw > 0


@Kernel
def _kth_largest(
    tasks: tl.tensor, hubs: tl.tensor, source: tl.tensor, edge: tl.tensor, source_score: tl.tensor,
    target_score: tl.tensor, pair_score: tl.tensor, edge_score: tl.tensor, mask: tl.tensor,
    slope: tl.float64, k: tl.int32, kept: tl.int32, candidates: tl.tensor, floor: tl.tensor,
    count: tl.int32,
    JOINED: tl.constexpr, MERGE: tl.constexpr, HEADS: tl.constexpr, ROWS: tl.constexpr,
    EDGES: tl.constexpr, GROUP: tl.constexpr,
) -> None:  # fmt: skip
    """Step down through the distinct scores. A segment lists its ``kept`` best for the merge."""
    FLOAT: tl.constexpr = floor.dtype.element_ty
    present, row, head, first, stop, length, partial = _block(
        tasks, hubs, count, MERGE, HEADS, ROWS, EDGES, GROUP
    )
    ranks = k
    if MERGE:
        lane = tl.arange(0, EDGES)[None, :, None]
        first, stop, length = (first - lane) * kept + lane, stop * kept, length * kept
    else:  # Rows of at most k edges lose none, so a block of them needs no search.
        ranks = tl.where((length > k) | (tl.max(partial) >= 0), kept, 0)
    level = tl.full([ROWS, 1, GROUP], float("inf"), FLOAT)
    rank = 0
    while rank < ranks:
        above = tl.zeros([ROWS, EDGES, GROUP], tl.int32)
        below = tl.full([ROWS, EDGES, GROUP], -float("inf"), FLOAT)
        step = 0
        while step < length:
            e = first + step
            if MERGE:
                at = e.to(tl.int64) * HEADS + head
                score = tl.load(candidates + at, (e < stop) & (head < HEADS), -float("inf"))
            else:
                score, _, _ = _edge_scores(
                    e, stop, row, head, source, edge, source_score, target_score, pair_score,
                    edge_score, mask, slope, FLOAT, HEADS,
                )  # fmt: skip
            above += (score >= level).to(tl.int32)
            below = tl.where((score < level) & (score > below), score, below)
            step += EDGES
        enough = tl.sum(above, 1, keep_dims=True) > rank
        level = tl.where(enough, level, tl.max(below, 1, keep_dims=True))
        if not MERGE:
            listed = (partial * kept + rank) * HEADS + head
            tl.store(candidates + listed, level, present & (partial >= 0))
        rank += 1
    level = tl.where(ranks == k, level, -float("inf"))
    tl.store(floor + row * HEADS + head, level, present & (partial < 0))


@triton.jit
def _rescale(old_peak: tl.tensor, new_peak: tl.tensor):  # type: ignore[no-untyped-def]
    return tl.exp(tl.where(old_peak == new_peak, 0, old_peak - new_peak))


@Kernel
def _softmax(
    tasks: tl.tensor, hubs: tl.tensor, source: tl.tensor, edge: tl.tensor, source_score: tl.tensor,
    target_score: tl.tensor, pair_score: tl.tensor, edge_score: tl.tensor, mask: tl.tensor,
    slope: tl.float64, floor: tl.tensor, partials: tl.tensor, slot: tl.tensor, by_target: tl.tensor,
    by_source: tl.tensor, count: tl.int32,
    JOINED: tl.constexpr, MERGE: tl.constexpr, HEADS: tl.constexpr, ROWS: tl.constexpr,
    EDGES: tl.constexpr, GROUP: tl.constexpr,
) -> None:  # fmt: skip
    """Short rows take one launch. The merge hands each segment its row's peak and sum, and a third
    launch, over the segments alone and with ``JOINED`` set, writes their weights."""
    FLOAT: tl.constexpr = partials.dtype.element_ty
    present, row, head, first, stop, length, partial = _block(
        tasks, hubs, count, MERGE, HEADS, ROWS, EDGES, GROUP
    )
    lowest = tl.full([ROWS, 1, GROUP], -float("inf"), FLOAT)
    if floor is not None:
        lowest = tl.load(floor + row * HEADS + head, present, 0)
    segment, own = present & (partial >= 0), partials + 2 * partial * HEADS + head

    if JOINED:
        peak, total = tl.load(own, segment, 0), tl.load(own + HEADS, segment, 0)
    else:
        peaks = tl.full([ROWS, EDGES, GROUP], -float("inf"), FLOAT)
        totals = tl.zeros([ROWS, EDGES, GROUP], FLOAT)
        step = 0
        while step < length:
            e = first + step
            if MERGE:
                live, at = (e < stop) & (head < HEADS), partials + 2 * e.to(tl.int64) * HEADS + head
                score, mass = tl.load(at, live, -float("inf")), tl.load(at + HEADS, live, 0)
            else:
                score, live, _ = _edge_scores(
                    e, stop, row, head, source, edge, source_score, target_score, pair_score,
                    edge_score, mask, slope, FLOAT, HEADS,
                )  # fmt: skip
                mass = (live & ~(score < lowest)).to(FLOAT)
            higher = tl.where(score > peaks, score, peaks)
            totals = totals * _rescale(peaks, higher) + mass * _rescale(score, higher)
            peaks = higher
            step += EDGES
        peak = tl.max(peaks, 1, keep_dims=True)
        total = tl.sum(totals * _rescale(peaks, peak), 1, keep_dims=True)
        total += tl.where(peak == float("inf"), peak - peak, 0)  # As in any softmax, inf gives NaN.
        if not MERGE:
            tl.store(own, peak, segment)
            tl.store(own + HEADS, total, segment)
            stop = tl.where(partial >= 0, 0, stop)
            length = tl.max(stop - first)
        else:
            tl.debug_barrier()  # Every partial has been read before any is overwritten.

    scale = tl.where(total == 0, 0, 1 / total)
    step = 0
    while step < length:
        e = first + step
        inside = (e < stop) & (head < HEADS)
        if MERGE:
            at = partials + 2 * e.to(tl.int64) * HEADS + head
            tl.store(at, peak, inside)
            tl.store(at + HEADS, total, inside)
        else:
            score, live, positive = _edge_scores(
                e, stop, row, head, source, edge, source_score, target_score, pair_score,
                edge_score, mask, slope, FLOAT, HEADS,
            )  # fmt: skip
            weight = tl.where(live & ~(score < lowest), tl.exp(score - peak) * scale, 0)
            tl.store(by_target + e.to(tl.int64) * HEADS + head, weight, inside)
            if by_source is not None:
                position = tl.load(slot + e, e < stop, 0).to(tl.int64) * HEADS + head
                tl.store(by_source + position, tl.where(positive, weight, -weight), inside)
        step += EDGES


def softmax(
    index: Index, source_score: Tensor | None, target_score: Tensor | None,
    pair_score: Tensor | None, edge_score: Tensor | None, mask: Tensor | None, slope: float,
    top_k: int | None, by_target: Tensor, by_source: Tensor | None,
) -> None:  # fmt: skip
    rows, heads = index.incoming, by_target.size(1)
    terms = (
        rows.tasks, rows.hubs, rows.neighbour, index.edge, source_score, target_score, pair_score,
        edge_score, mask, slope,
    )  # fmt: skip
    launches = _launches(*rows[4:], *by_target.shape)
    floor = None
    if top_k is not None and top_k < len(by_target):
        kept = min(top_k, SEGMENT)
        floor = by_target.new_empty(rows.size, heads)
        search = top_k, kept, by_target.new_empty(rows.num_segments, kept, heads), floor
        _kth_largest(launches[:2], (*terms, *search))

    partials = by_target.new_empty(rows.num_segments, 2, heads)
    _softmax(launches, (*terms, floor, partials, index.slot, by_target, by_source))


@triton.jit
def _through_leaky(signed: tl.tensor, slope: tl.tensor, FLOAT: tl.constexpr):  # type: ignore[no-untyped-def]
    """A weight times the slope of the LeakyReLU at its score."""
    return tl.where(signed > 0, signed, -signed * tl.full([], slope, FLOAT))


@Kernel
def _target_sums(
    tasks: tl.tensor, hubs: tl.tensor, partials: tl.tensor, slot: tl.tensor, by_source: tl.tensor,
    grad: tl.tensor, slope: tl.float64, mean: tl.tensor, grad_target: tl.tensor, count: tl.int32,
    JOINED: tl.constexpr, MERGE: tl.constexpr, HEADS: tl.constexpr, ROWS: tl.constexpr,
    EDGES: tl.constexpr, GROUP: tl.constexpr,
) -> None:  # fmt: skip
    FLOAT: tl.constexpr = grad.dtype.element_ty
    present, row, head, e, stop, left, partial = _block(
        tasks, hubs, count, MERGE, HEADS, ROWS, EDGES, GROUP
    )
    averages = tl.zeros([ROWS, EDGES, GROUP], FLOAT)
    pulls, masses = averages, averages
    while left > 0:
        live = (e < stop) & (head < HEADS)
        if MERGE:
            at = partials + 3 * e.to(tl.int64) * HEADS + head
            averages += tl.load(at, live, 0)
            pulls += tl.load(at + HEADS, live, 0)
            masses += tl.load(at + 2 * HEADS, live, 0)
        else:
            position = tl.load(slot + e, e < stop, 0).to(tl.int64) * HEADS + head
            signed = tl.load(by_source + position, live, 0)
            incoming = tl.load(grad + position, live, 0)
            sloped = _through_leaky(signed, slope, FLOAT)
            averages += tl.abs(signed) * incoming
            pulls += sloped * incoming
            masses += sloped
        e += EDGES
        left -= EDGES
    average = tl.sum(averages, 1, keep_dims=True)
    pulled, mass = tl.sum(pulls, 1, keep_dims=True), tl.sum(masses, 1, keep_dims=True)
    if not MERGE:
        own, segment = partials + 3 * partial * HEADS + head, present & (partial >= 0)
        tl.store(own, average, segment)
        tl.store(own + HEADS, pulled, segment)
        tl.store(own + 2 * HEADS, mass, segment)
    tl.store(mean + row * HEADS + head, average, present & (partial < 0))
    tl.store(grad_target + row * HEADS + head, pulled - average * mass, present & (partial < 0))


@Kernel
def _source_sums(
    tasks: tl.tensor, hubs: tl.tensor, partials: tl.tensor, target: tl.tensor, by_source: tl.tensor,
    grad: tl.tensor, slope: tl.float64, mean: tl.tensor, grad_source: tl.tensor, grad_log_weight: tl.tensor, count: tl.int32,
    KEEP: tl.constexpr, JOINED: tl.constexpr, MERGE: tl.constexpr, HEADS: tl.constexpr,
    ROWS: tl.constexpr, EDGES: tl.constexpr, GROUP: tl.constexpr,
) -> None:  # fmt: skip
    FLOAT: tl.constexpr = grad.dtype.element_ty
    present, row, head, e, stop, left, partial = _block(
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
                _through_leaky(tl.load(by_source + position, live, 0), slope, FLOAT) * centred
            )
            totals += outgoing
            if grad_log_weight is not None:
                weight = tl.abs(tl.load(by_source + position, live, 0))
                tl.store(grad_log_weight + position, weight * centred, live)
            if KEEP:
                tl.store(grad + position, outgoing, live)
        e += EDGES
        left -= EDGES
    total = tl.sum(totals, 1, keep_dims=True)
    if not MERGE:
        tl.store(partials + partial * HEADS + head, total, present & (partial >= 0))
    tl.store(grad_source + row * HEADS + head, total, present & (partial < 0))


def softmax_backward(
    index: Index, by_source: Tensor, grad: Tensor, slope: float, grad_source: Tensor,
    grad_target: Tensor, keep: bool, grad_log_weight: Tensor | None,
) -> None:  # fmt: skip
    incoming, outgoing, heads = index.incoming, index.outgoing, grad.size(1)
    partials = grad.new_empty(max(3 * incoming.num_segments, outgoing.num_segments), heads)
    edges = by_source, grad, slope, grad.new_empty(grad_target.shape)
    args = incoming.tasks, incoming.hubs, partials, index.slot, *edges, grad_target
    _target_sums(_launches(*incoming[4:], *grad.shape)[:2], args)
    args = (
        outgoing.tasks,
        outgoing.hubs,
        partials,
        outgoing.neighbour,
        *edges,
        grad_source,
        grad_log_weight,
    )
    _source_sums(_launches(*outgoing[4:], *grad.shape)[:2], args, (keep,))
