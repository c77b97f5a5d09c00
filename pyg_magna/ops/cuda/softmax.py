"""Edge attention: LeakyReLU, masks, top-k and the softmax over each target's edges.

A block is ``[rows, edges, heads]``. A hub's segments each leave a partial result, and a second
launch of the same kernel, with ``MERGE`` set, joins these.
"""

from collections.abc import Iterator
from functools import cache

import triton
import triton.language as tl
from torch import Tensor

from pyg_magna.graph import SEGMENT, Index, Rows
from pyg_magna.ops.cuda.launch import (
    PRECISIONS,
    Kernel,
    blocks,
    num_tasks,
    power_of_two,
    read_tasks,
)


@cache
def _shapes(heads: int, sparse: bool) -> list[tuple[tuple[int, ...], int]]:
    """The block and the warps of the main launch, then of the merge. Measured best on an H100."""
    group, edges = min(power_of_two(heads), 16), 8 if sparse else 32
    return [((max(1, 128 // (edges * group)), edges, group), 1), ((1, 1024 // group, group), 4)]


def _launches(rows: Rows, like: Tensor) -> Iterator[tuple]:
    """Grid, tasks with their count, constants and warps: the main launch, then any merge."""
    slots, heads = like.shape
    passes = [(rows.tasks, num_tasks(rows)), (rows.hubs, rows.num_hubs)][: 1 + (rows.num_hubs > 0)]
    for merges, (tasks, count) in enumerate(passes):
        block, warps = _shapes(heads, slots < 8 * rows.size)[merges]
        grid = blocks(count, block[0]), blocks(heads, block[2])
        yield grid, (tasks, count), (bool(merges), PRECISIONS[like.dtype], heads, *block), warps


@triton.jit
def _block(  # type: ignore[no-untyped-def]
    tasks: tl.tensor, count: tl.tensor, HEADS: tl.constexpr,
    ROWS: tl.constexpr, EDGES: tl.constexpr, GROUP: tl.constexpr,
):  # fmt: skip
    """Which rows and heads exist, the rows, their first edges, ends, longest length and partials."""
    exists, row, begin, end, partial = read_tasks(tasks, count, ROWS)
    head = tl.program_id(1) * GROUP + tl.arange(0, GROUP)[None, None, :]
    first = begin[:, None, None] + tl.arange(0, EDGES)[None, :, None]
    present = exists[:, None, None] & (head < HEADS)
    return (
        present, row[:, None, None], head, first, end[:, None, None], tl.max(end - begin),
        partial[:, None, None],
    )  # fmt: skip


@triton.jit
def _edge_scores(  # type: ignore[no-untyped-def]
    e: tl.tensor, stop: tl.tensor, row: tl.tensor, head: tl.tensor, source: tl.tensor, edge: tl.tensor,
    source_score: tl.tensor, target_score: tl.tensor, edge_score: tl.tensor, mask: tl.tensor, slope: tl.tensor,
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
    if edge_score is not None:
        given = tl.load(edge + e, e < stop, 0).to(tl.int64)
        raw += tl.load(edge_score + given * HEADS + head, live, 0).to(FLOAT)
    if mask is not None:
        live &= tl.load(mask + tl.load(edge + e, e < stop, 0), e < stop, 0) != 0
    score = tl.where(raw > 0, raw, raw * tl.full([], slope, FLOAT))
    return tl.where(live, score, -float("inf")), live, raw > 0


@Kernel
def _kth_largest(
    tasks: tl.tensor, count: tl.int32, source: tl.tensor, edge: tl.tensor, source_score: tl.tensor,
    target_score: tl.tensor, edge_score: tl.tensor, mask: tl.tensor, slope: tl.float64,
    k: tl.int32, kept: tl.int32, candidates: tl.tensor, floor: tl.tensor,
    MERGE: tl.constexpr, FLOAT: tl.constexpr, HEADS: tl.constexpr,
    ROWS: tl.constexpr, EDGES: tl.constexpr, GROUP: tl.constexpr,
) -> None:  # fmt: skip
    """Step down through the distinct scores. A segment lists its ``kept`` best for the merge."""
    present, row, head, first, stop, length, partial = _block(tasks, count, HEADS, ROWS, EDGES, GROUP)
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
                    e, stop, row, head, source, edge, source_score, target_score, edge_score, mask,
                    slope, FLOAT, HEADS,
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
    tasks: tl.tensor, count: tl.int32, source: tl.tensor, edge: tl.tensor, source_score: tl.tensor,
    target_score: tl.tensor, edge_score: tl.tensor, mask: tl.tensor, slope: tl.float64,
    floor: tl.tensor, partials: tl.tensor, slot: tl.tensor, by_target: tl.tensor, by_source: tl.tensor,
    JOINED: tl.constexpr, MERGE: tl.constexpr, FLOAT: tl.constexpr, HEADS: tl.constexpr,
    ROWS: tl.constexpr, EDGES: tl.constexpr, GROUP: tl.constexpr,
) -> None:  # fmt: skip
    """Short rows take one launch. The merge hands each segment its row's peak and sum, and a third
    launch, over the segments alone and with ``JOINED`` set, writes their weights."""
    present, row, head, first, stop, length, partial = _block(tasks, count, HEADS, ROWS, EDGES, GROUP)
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
                    e, stop, row, head, source, edge, source_score, target_score, edge_score, mask,
                    slope, FLOAT, HEADS,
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
                e, stop, row, head, source, edge, source_score, target_score, edge_score, mask,
                slope, FLOAT, HEADS,
            )  # fmt: skip
            weight = tl.where(live & ~(score < lowest), tl.exp(score - peak) * scale, 0)
            tl.store(by_target + e.to(tl.int64) * HEADS + head, weight, inside)
            if by_source is not None:
                position = tl.load(slot + e, e < stop, 0).to(tl.int64) * HEADS + head
                tl.store(by_source + position, tl.where(positive, weight, -weight), inside)
        step += EDGES


def softmax(
    index: Index, source_score: Tensor | None, target_score: Tensor | None,
    edge_score: Tensor | None, mask: Tensor | None, slope: float, top_k: int | None,
    by_target: Tensor, by_source: Tensor | None,
) -> None:  # fmt: skip
    rows, heads = index.incoming, by_target.size(1)
    terms = rows.neighbour, index.edge, source_score, target_score, edge_score, mask, slope
    launches = list(_launches(rows, by_target))
    floor = None
    if top_k is not None and top_k < len(by_target):
        kept = min(top_k, SEGMENT)
        floor = by_target.new_empty(rows.size, heads)
        search = top_k, kept, by_target.new_empty(rows.num_segments, kept, heads), floor
        for grid, tasks, constants, warps in launches:
            _kth_largest(grid, (*tasks, *terms, *search), constants, warps)

    partials = by_target.new_empty(rows.num_segments, 2, heads)
    args = *terms, floor, partials, index.slot, by_target, by_source
    for grid, tasks, constants, warps in launches:
        _softmax(grid, (*tasks, *args), (False, *constants), warps)
    if rows.num_hubs:
        grid, _, constants, warps = launches[0]
        grid = blocks(rows.num_segments, constants[-3]), grid[1]
        _softmax(grid, (rows.tasks, rows.num_segments, *args), (True, *constants), warps)


@triton.jit
def _through_leaky(signed: tl.tensor, slope: tl.tensor, FLOAT: tl.constexpr):  # type: ignore[no-untyped-def]
    """A weight times the slope of the LeakyReLU at its score."""
    return tl.where(signed > 0, signed, -signed * tl.full([], slope, FLOAT))


@Kernel
def _target_sums(
    tasks: tl.tensor, count: tl.int32, partials: tl.tensor, slot: tl.tensor,
    by_source: tl.tensor, grad: tl.tensor, slope: tl.float64, mean: tl.tensor, grad_target: tl.tensor,
    MERGE: tl.constexpr, FLOAT: tl.constexpr, HEADS: tl.constexpr,
    ROWS: tl.constexpr, EDGES: tl.constexpr, GROUP: tl.constexpr,
) -> None:  # fmt: skip
    present, row, head, e, stop, left, partial = _block(tasks, count, HEADS, ROWS, EDGES, GROUP)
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
    tasks: tl.tensor, count: tl.int32, partials: tl.tensor, target: tl.tensor,
    by_source: tl.tensor, grad: tl.tensor, slope: tl.float64, mean: tl.tensor, grad_source: tl.tensor,
    KEEP: tl.constexpr, MERGE: tl.constexpr, FLOAT: tl.constexpr, HEADS: tl.constexpr,
    ROWS: tl.constexpr, EDGES: tl.constexpr, GROUP: tl.constexpr,
) -> None:  # fmt: skip
    present, row, head, e, stop, left, partial = _block(tasks, count, HEADS, ROWS, EDGES, GROUP)
    totals = tl.zeros([ROWS, EDGES, GROUP], FLOAT)
    while left > 0:
        live, position = (e < stop) & (head < HEADS), e.to(tl.int64) * HEADS + head
        if MERGE:
            totals += tl.load(partials + position, live, 0)
        else:
            node = tl.load(target + e, e < stop, 0).to(tl.int64)
            centred = tl.load(grad + position, live, 0) - tl.load(mean + node * HEADS + head, live, 0)
            outgoing = _through_leaky(tl.load(by_source + position, live, 0), slope, FLOAT) * centred
            totals += outgoing
            if KEEP:
                tl.store(grad + position, outgoing, live)
        e += EDGES
        left -= EDGES
    total = tl.sum(totals, 1, keep_dims=True)
    if not MERGE:
        tl.store(partials + partial * HEADS + head, total, present & (partial >= 0))
    tl.store(grad_source + row * HEADS + head, total, present & (partial < 0))


def softmax_backward(
    index: Index, by_source: Tensor, grad: Tensor, slope: float,
    grad_source: Tensor, grad_target: Tensor, keep: bool,
) -> None:  # fmt: skip
    incoming, outgoing, heads = index.incoming, index.outgoing, grad.size(1)
    partials = grad.new_empty(max(3 * incoming.num_segments, outgoing.num_segments), heads)
    edges = by_source, grad, slope, grad.new_empty(grad_target.shape)
    for grid, tasks, constants, warps in _launches(incoming, grad):
        _target_sums(grid, (*tasks, partials, index.slot, *edges, grad_target), constants, warps)
    for grid, tasks, constants, warps in _launches(outgoing, grad):
        args = *tasks, partials, outgoing.neighbour, *edges, grad_source
        _source_sums(grid, args, (keep, *constants), warps)
