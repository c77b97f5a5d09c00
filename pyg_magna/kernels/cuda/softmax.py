"""Edge attention: LeakyReLU, edge weights, top-k and the softmax over each target's edges.

A block is ``[rows, edges, heads]``. A hub's segments each leave a partial result, and a second
launch of the same kernel, with ``MERGE`` set, joins these.
"""

from functools import lru_cache
from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from pyg_magna.graph import SEGMENT, Index, Rows
from pyg_magna.kernels.cuda.launch import (
    Kernel,
    Launch,
    blocks,
    count_tasks,
    power_of_two,
    read_tasks,
)
from pyg_magna.kernels.protocol import Scores


class Passes(NamedTuple):
    """Without hubs, only the first is needed."""

    sums: list[Launch]  # Over all tasks, then the merge of the hubs' segments.
    joined: list[Launch]  # Over the segments again, with their rows' results.


def passes(rows: Rows, slots: int, heads: int) -> Passes:
    edges = 8 if slots < 8 * rows.size else 32  # Measured best on an H100.
    return _passes(count_tasks(rows), rows.num_hubs, rows.num_segments, edges, heads)


@lru_cache(1024)
def _passes(tasks: int, hubs: int, segments: int, edges: int, heads: int) -> Passes:
    group = min(power_of_two(heads), 16)

    def launch(count: int, merge: bool = False, joined: bool = False) -> Launch:
        rows, along = (1, 1024 // group) if merge else (max(1, 128 // (edges * group)), edges)
        block = {"HEADS": heads, "ROWS": rows, "EDGES": along, "GROUP": group}
        return Launch(
            grid=(blocks(count, rows), blocks(heads, group), 1),
            warps=4 if merge else 1,
            arguments=block | {"count": count, "MERGE": merge, "JOINED": joined},
        )

    if not hubs:
        return Passes(sums=[launch(tasks)], joined=[])
    return Passes([launch(tasks), launch(hubs, merge=True)], joined=[launch(segments, joined=True)])


@triton.jit
def row_block(  # type: ignore[no-untyped-def]
    tasks: tl.tensor,
    hubs: tl.tensor,
    count: tl.tensor,
    MERGE: tl.constexpr,
    HEADS: tl.constexpr,
    ROWS: tl.constexpr,
    EDGES: tl.constexpr,
    GROUP: tl.constexpr,
):
    """Which rows and heads exist, the rows, first edges, ends, longest length and partials."""
    exists, row, begin, end, partial = read_tasks(tasks, hubs, count, MERGE, ROWS)
    head = tl.program_id(1) * GROUP + tl.arange(0, GROUP)[None, None, :]
    first = begin[:, None, None] + tl.arange(0, EDGES)[None, :, None]
    present = exists[:, None, None] & (head < HEADS)
    return (
        present,
        row[:, None, None],
        head,
        first,
        end[:, None, None],
        tl.max(end - begin),
        partial[:, None, None],
    )


@triton.jit
def _edge_scores(  # type: ignore[no-untyped-def]
    e: tl.tensor,
    stop: tl.tensor,
    row: tl.tensor,
    head: tl.tensor,
    source: tl.tensor,
    edge: tl.tensor,
    source_score: tl.tensor,
    target_score: tl.tensor,
    pair_score: tl.tensor,
    edge_score: tl.tensor,
    log_weight: tl.tensor,
    negative_slope: tl.tensor,
    FLOAT: tl.constexpr,
    HEADS: tl.constexpr,
):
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
    score = tl.where(raw > 0, raw, raw * tl.full([], negative_slope, FLOAT))
    if log_weight is not None:
        added = tl.load(log_weight + tl.load(edge + e, e < stop, 0), e < stop, 0)
        live &= added != -float("inf")
        score += added
    return tl.where(live, score, -float("inf")), live, raw > 0


@Kernel
def _kth_largest(
    tasks: tl.tensor,
    hubs: tl.tensor,
    source: tl.tensor,
    edge: tl.tensor,
    source_score: tl.tensor,
    target_score: tl.tensor,
    pair_score: tl.tensor,
    edge_score: tl.tensor,
    log_weight: tl.tensor,
    negative_slope: tl.float64,
    k: tl.int32,
    kept: tl.int32,
    candidates: tl.tensor,
    floor: tl.tensor,
    count: tl.int32,
    JOINED: tl.constexpr,
    MERGE: tl.constexpr,
    HEADS: tl.constexpr,
    ROWS: tl.constexpr,
    EDGES: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:
    """Step down through the distinct scores. A segment lists its ``kept`` best for the merge."""
    FLOAT: tl.constexpr = floor.dtype.element_ty
    present, row, head, first, stop, length, partial = row_block(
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
                    e,
                    stop,
                    row,
                    head,
                    source,
                    edge,
                    source_score,
                    target_score,
                    pair_score,
                    edge_score,
                    log_weight,
                    negative_slope,
                    FLOAT,
                    HEADS,
                )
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
    tasks: tl.tensor,
    hubs: tl.tensor,
    source: tl.tensor,
    edge: tl.tensor,
    source_score: tl.tensor,
    target_score: tl.tensor,
    pair_score: tl.tensor,
    edge_score: tl.tensor,
    log_weight: tl.tensor,
    negative_slope: tl.float64,
    floor: tl.tensor,
    partials: tl.tensor,
    slot: tl.tensor,
    by_target: tl.tensor,
    by_source: tl.tensor,
    count: tl.int32,
    JOINED: tl.constexpr,
    MERGE: tl.constexpr,
    HEADS: tl.constexpr,
    ROWS: tl.constexpr,
    EDGES: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:
    """Short rows take one launch. The merge hands each segment its row's peak and sum, and a third
    launch, over the segments alone and with ``JOINED`` set, writes their weights."""
    FLOAT: tl.constexpr = partials.dtype.element_ty
    present, row, head, first, stop, length, partial = row_block(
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
                    e,
                    stop,
                    row,
                    head,
                    source,
                    edge,
                    source_score,
                    target_score,
                    pair_score,
                    edge_score,
                    log_weight,
                    negative_slope,
                    FLOAT,
                    HEADS,
                )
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
                e,
                stop,
                row,
                head,
                source,
                edge,
                source_score,
                target_score,
                pair_score,
                edge_score,
                log_weight,
                negative_slope,
                FLOAT,
                HEADS,
            )
            weight = tl.where(live & ~(score < lowest), tl.exp(score - peak) * scale, 0)
            tl.store(by_target + e.to(tl.int64) * HEADS + head, weight, inside)
            if by_source is not None:
                position = tl.load(slot + e, e < stop, 0).to(tl.int64) * HEADS + head
                tl.store(by_source + position, tl.where(positive, weight, -weight), inside)
        step += EDGES


def softmax(
    *, index: Index, scores: Scores, top_k: int | None, by_target: Tensor, by_source: Tensor | None
) -> None:
    rows, (slots, heads) = index.incoming, by_target.shape
    terms = {
        "tasks": rows.tasks,
        "hubs": rows.hubs,
        "source": rows.neighbour,
        "edge": index.edge,
        "source_score": scores.source,
        "target_score": scores.target,
        "pair_score": scores.pair,
        "edge_score": scores.edge,
        "log_weight": scores.log_weight,
        "negative_slope": scores.negative_slope,
    }
    launches, floor = passes(rows, slots, heads), None
    if top_k is not None and top_k < slots:
        kept, floor = min(top_k, SEGMENT), by_target.new_empty(rows.size, heads)
        candidates = by_target.new_empty(rows.num_segments, kept, heads)
        _kth_largest(launches.sums, **terms, k=top_k, kept=kept, candidates=candidates, floor=floor)
    _softmax(
        launches.sums + launches.joined,
        **terms,
        floor=floor,
        partials=by_target.new_empty(rows.num_segments, 2, heads),
        slot=index.slot,
        by_target=by_target,
        by_source=by_source,
    )
