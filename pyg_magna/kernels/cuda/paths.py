"""A relational hop from each query's senders.

Each edge joins three rows: its source's state, its relation's vector and its target's result. The
hop and both gradients sum, for one of the three, the products of the other two. So one kernel
serves them all, and needs no atomic sums.
"""

import torch
import triton.language as tl
from torch import Tensor

from pyg_magna.graph import Rows
from pyg_magna.kernels.cuda.launch import Kernel, Launch, blocks, power_of_two
from pyg_magna.kernels.precision import compute_dtype
from pyg_magna.kernels.protocol import Paths

_EDGES, _WIDTH = 32, 64  # The largest block.


@Kernel
def _mark_targets(
    marks: tl.tensor,
    cells: tl.tensor,
    ptr: tl.tensor,
    target: tl.tensor,
    weight: tl.tensor,
    row: tl.tensor,
    num_nodes: tl.int64,
    EDGES: tl.constexpr,
) -> None:
    cell = tl.load(cells + tl.program_id(0))
    node = cell % num_nodes
    begin, end = tl.load(ptr + node), tl.load(ptr + node + 1)
    while begin < end:
        e = begin + tl.arange(0, EDGES)
        live = tl.load(weight + e, e < end, 0) != 0
        at = cell - node + tl.load(target + e, live, 0)
        tl.store(marks + at, 1, tl.load(row + at, live, 0) < 0)
        begin += EDGES


def new_targets(paths: Paths) -> Tensor:
    marks, rows = paths.row.new_zeros(paths.row.numel(), dtype=torch.uint8), paths.edges.outgoing
    _mark_targets(
        [Launch((paths.senders.size(0), 1, 1), warps=1, arguments={})],
        marks=marks,
        cells=paths.senders,
        ptr=rows.ptr,
        target=rows.neighbour,
        weight=paths.weight,
        row=paths.row,
        num_nodes=rows.size,
        EDGES=_EDGES,
    )
    return marks.nonzero()[:, 0]


@Kernel
def _sum_products(
    out: tl.tensor,
    cells: tl.tensor,
    ptr: tl.tensor,
    edge: tl.tensor,
    source: tl.tensor,
    target: tl.tensor,
    edge_type: tl.tensor,
    weight: tl.tensor,
    state: tl.tensor,
    state_row: tl.tensor,
    relation: tl.tensor,
    grad: tl.tensor,
    grad_row: tl.tensor,
    num_groups: tl.int64,
    num_nodes: tl.int64,
    num_types: tl.int64,
    CHANNELS: tl.constexpr,
    EDGES: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """A cell is ``query * num_groups + group``, and ``ptr`` and ``edge`` list a group's edges."""
    FLOAT: tl.constexpr = out.dtype.element_ty
    own = tl.program_id(0).to(tl.int64)
    cell = tl.load(cells + own)
    query, group = cell // num_groups, cell % num_groups
    column = tl.program_id(1) * WIDTH + tl.arange(0, WIDTH)
    total = tl.zeros([EDGES, WIDTH], FLOAT)
    begin, end = tl.load(ptr + group), tl.load(ptr + group + 1)
    while begin < end:
        e = begin + tl.arange(0, EDGES)
        live = e < end
        if edge is not None:
            e = tl.load(edge + e, live, 0)
        scale = tl.load(weight + e, live, 0).to(FLOAT)
        live = scale != 0
        if state is not None:
            row = tl.load(state_row + query * num_nodes + tl.load(source + e, live, 0), live, -1)
            live = row >= 0
        inside = live[:, None] & (column < CHANNELS)[None, :]
        term = tl.where(inside, scale[:, None], 0)
        if state is not None:
            term *= tl.load(state + row.to(tl.int64)[:, None] * CHANNELS + column, inside, 0)
        if relation is not None:
            kind = query * num_types + tl.load(edge_type + e, live, 0)
            term *= tl.load(relation + kind[:, None] * CHANNELS + column, inside, 0)
        if grad is not None:
            to = tl.load(grad_row + query * num_nodes + tl.load(target + e, live, 0), live, 0)
            term *= tl.load(grad + to.to(tl.int64)[:, None] * CHANNELS + column, inside, 0)
        total += term
        begin += EDGES
    tl.store(out + own * CHANNELS + column, tl.sum(total, 0), column < CHANNELS)


def _sums(
    paths: Paths,
    *,
    cells: Tensor,
    groups: Rows,
    edge: Tensor | None,
    state: Tensor | None = None,
    relation: Tensor | None = None,
    grad: Tensor | None = None,
) -> Tensor:
    like = next(x for x in (state, relation) if x is not None)
    channels, state_row = like.size(-1), None
    out = like.new_empty((cells.size(0), channels), dtype=compute_dtype(like.dtype))
    if state is not None:
        state_row = torch.full_like(paths.row, -1).flatten()
        state_row[paths.senders] = torch.arange(len(state), dtype=torch.int32, device=like.device)
    width = min(power_of_two(channels), _WIDTH)
    _sum_products(
        [Launch((cells.size(0), blocks(channels, width), 1), warps=2, arguments={})],
        out=out,
        cells=cells,
        ptr=groups.ptr,
        edge=edge,
        source=paths.source,
        target=paths.edges.outgoing.neighbour,
        edge_type=paths.edge_type,
        weight=paths.weight,
        state=state,
        state_row=state_row,
        relation=relation,
        grad=grad,
        grad_row=paths.row,
        num_groups=groups.size,
        num_nodes=paths.row.size(1),
        num_types=paths.by_type.incoming.size,
        CHANNELS=channels,
        EDGES=_EDGES,
        WIDTH=width,
    )
    return out


def path_hop(*, paths: Paths, state: Tensor, relation: Tensor, cells: Tensor) -> Tensor:
    rows = paths.edges.incoming
    return _sums(
        paths,
        cells=cells,
        groups=rows,
        edge=paths.edges.edge,
        state=state,
        relation=relation,
    )


def path_hop_backward(
    *, paths: Paths, state: Tensor, relation: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor]:
    rows = paths.edges.outgoing
    grad_state = _sums(
        paths,
        cells=paths.senders,
        groups=rows,
        edge=None,
        relation=relation,
        grad=grad,
    )
    grad_relation = _sums(
        paths,
        cells=torch.arange(relation.size(0) * relation.size(1), device=grad.device),
        groups=paths.by_type.incoming,
        edge=paths.by_type.edge,
        state=state,
        grad=grad,
    )
    return grad_state, grad_relation.view(relation.shape)
