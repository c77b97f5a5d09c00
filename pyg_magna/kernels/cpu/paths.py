"""A relational hop from each query's senders. One thread takes a whole query."""

import torch
from torch import Tensor

from pyg_magna.kernels.cpu.runtime.launch import Kernel, Pointer
from pyg_magna.kernels.cpu.runtime.memory import scratch
from pyg_magna.kernels.cpu.simd.access import load, store
from pyg_magna.kernels.cpu.simd.lanes import fill, keep_rolled
from pyg_magna.kernels.cpu.simd.tiles import Span, column_spans, tile_channels
from pyg_magna.kernels.precision import compute_dtype
from pyg_magna.kernels.protocol import Paths


def _work(paths: Paths, channels: int) -> int:
    rows = paths.edges.outgoing
    return paths.senders.size(0) * (1 + rows.neighbour.size(0) // rows.size) * channels


@Kernel
def _mark_targets(start: int, stop: int, paths: Paths, marks: Pointer) -> None:
    rows = paths.edges.outgoing
    for query in range(start, stop):
        first = query * rows.size
        for sender in range(paths.ptr[query], paths.ptr[query + 1]):
            node = paths.senders[sender] - first
            for e in range(rows.ptr[node], rows.ptr[node + 1]):
                at = first + rows.neighbour[e]
                marks[at] |= (paths.weight[e] != 0) & (paths.row[at] < 0)


def new_targets(paths: Paths) -> Tensor:
    marks = paths.row.new_zeros(paths.row.numel(), dtype=torch.uint8)
    _mark_targets(items=paths.row.size(0), work=_work(paths, 4), paths=paths, marks=marks)
    # NumPy skips the zeros a word at a time.
    return torch.from_numpy(marks.numpy().view(bool).nonzero()[0])


@Kernel
def _path_hop(
    start: int,
    stop: int,
    span: Span,
    paths: Paths,
    state: Pointer,
    relation: Pointer,
    out: Pointer,
) -> None:
    tile, stride, rows = span.tile, span.channels, paths.edges.outgoing
    for query in range(start, stop):
        first, first_type = query * rows.size, query * paths.by_type.incoming.size
        for c in tile_channels(span):
            for sender in range(paths.ptr[query], paths.ptr[query + 1]):
                node = paths.senders[sender] - first
                own = load(tile, state, sender * stride + c)
                for e in range(rows.ptr[node], rows.ptr[node + 1]):
                    keep_rolled()
                    weight = paths.weight[e]
                    if weight != 0:
                        factor = load(
                            tile, relation, (first_type + paths.edge_type[e]) * stride + c
                        )
                        at = paths.row[first + rows.neighbour[e]] * stride + c
                        store(out, at, load(tile, out, at) + own * factor * weight)


def path_hop(*, paths: Paths, state: Tensor, relation: Tensor, cells: Tensor) -> Tensor:
    dtype, channels = compute_dtype(state.dtype), state.size(1)
    out = scratch((cells.size(0), channels), dtype, state).zero_()
    for span in column_spans(dtype, channels):
        _path_hop(
            items=paths.row.size(0),
            work=_work(paths, channels),
            span=span,
            paths=paths,
            state=state,
            relation=relation,
            out=out,
        )
    return out


@Kernel
def _path_hop_backward(
    start: int,
    stop: int,
    span: Span,
    paths: Paths,
    state: Pointer,
    relation: Pointer,
    grad: Pointer,
    grad_state: Pointer,
    grad_relation: Pointer,
) -> None:
    tile, stride, rows = span.tile, span.channels, paths.edges.outgoing
    for query in range(start, stop):
        first, first_type = query * rows.size, query * paths.by_type.incoming.size
        for c in tile_channels(span):
            for sender in range(paths.ptr[query], paths.ptr[query + 1]):
                node = paths.senders[sender] - first
                own = load(tile, state, sender * stride + c)
                total, run, end = fill(tile, 0), fill(tile, 0), rows.ptr[node + 1]
                for e in range(rows.ptr[node], end):
                    keep_rolled()
                    weight = paths.weight[e]
                    if weight != 0:
                        row = paths.row[first + rows.neighbour[e]]
                        run += load(tile, grad, row * stride + c) * weight
                    # A run of edges of one type shares its products.
                    if e + 1 == end or paths.edge_type[e + 1] != paths.edge_type[e]:
                        at = (first_type + paths.edge_type[e]) * stride + c
                        total += run * load(tile, relation, at)
                        store(grad_relation, at, load(tile, grad_relation, at) + run * own)
                        run = fill(tile, 0)
                store(grad_state, sender * stride + c, total)


def path_hop_backward(
    *, paths: Paths, state: Tensor, relation: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor]:
    dtype, channels = compute_dtype(state.dtype), state.size(1)
    grad_state = scratch(state.shape, dtype, state)
    grad_relation = scratch(relation.shape, dtype, state).zero_()
    for span in column_spans(dtype, channels):
        _path_hop_backward(
            items=paths.row.size(0),
            work=_work(paths, channels),
            span=span,
            paths=paths,
            state=state,
            relation=relation,
            grad=grad,
            grad_state=grad_state,
            grad_relation=grad_relation,
        )
    return grad_state, grad_relation
