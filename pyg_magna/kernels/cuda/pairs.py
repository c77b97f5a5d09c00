"""Scores that reduce over the channels of both ends of an edge."""

import triton.language as tl
from torch import Tensor

from pyg_magna.graph import Rows
from pyg_magna.kernels.cuda.hop import hop_launches
from pyg_magna.kernels.cuda.launch import Kernel, columns, count_tasks, read_tasks
from pyg_magna.kernels.cuda.pair_terms import term


@Kernel
def _pair_scores(
    tasks: tl.tensor,
    source: tl.tensor,
    key: tl.tensor,
    query: tl.tensor,
    att: tl.tensor,
    negative_slope: tl.float64,
    out: tl.tensor,
    count: tl.int32,
    piece: tl.int32,
    KIND: tl.constexpr,
    MERGE: tl.constexpr,
    LATER_PIECE: tl.constexpr,
    HEADS: tl.constexpr,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    EDGES: tl.constexpr,
    GROUP: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    FLOAT: tl.constexpr = out.dtype.element_ty
    exists, row, begin, end, _ = read_tasks(tasks, tasks, count, MERGE, ROWS)
    stride: tl.constexpr = HEADS * CHANNELS
    head, column, inside = columns(tl.program_id(1), piece, HEADS, CHANNELS, GROUP, WIDTH)
    at = row[:, None, None] * stride + column
    own = tl.load(query + at, inside & exists[:, None, None], 0).to(FLOAT)
    weight = tl.load(att + column, inside, 0).to(FLOAT)

    e = begin[:, None, None] + tl.arange(0, EDGES)[None, :, None]
    stop = end[:, None, None]
    left = tl.max(end - begin)
    node = tl.load(source + e, e < stop, 0)
    while left > 0:
        live = e < stop
        other = tl.load(key + node.to(tl.int64) * stride + column, live & inside, 0).to(FLOAT)
        node = tl.load(source + e + EDGES, e + EDGES < stop, 0)  # A step ahead of its use.
        terms = term(KIND, own, other, weight, tl.full([], negative_slope, FLOAT))
        score = tl.sum(tl.reshape(terms, ROWS, EDGES, GROUP, WIDTH), 3)
        position, scored = e.to(tl.int64) * HEADS + head, live & (head < HEADS)
        if LATER_PIECE:
            score += tl.load(out + position, scored, 0)
        tl.store(out + position, score, scored)
        e += EDGES
        left -= EDGES


def pair_scores(
    *,
    rows: Rows,
    key: Tensor,
    query: Tensor,
    att: Tensor,
    kind: int,
    negative_slope: float,
    out: Tensor,
) -> None:
    _, heads, channels = att.shape
    _pair_scores(
        hop_launches(
            count_tasks(rows), hubs=0, heads=heads, channels=channels
        ),  # Nothing to merge.
        tasks=rows.tasks,
        source=rows.neighbour,
        key=key,
        query=query,
        att=att,
        negative_slope=negative_slope,
        out=out,
        KIND=kind,
    )
