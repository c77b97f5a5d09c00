"""Sorting an edge list into a prepared graph, on the device that holds it."""

import torch
from torch import Tensor
from torch_geometric.index import index2ptr

from pyg_magna.graph.prepared import SEGMENT, Graph, Rows, count_slots, packed_size

LIMIT = 2**31 - 2**16  # Positions are 32-bit, and kernels count a little past a row's end.
WINDOW = 2048  # Short rows are reordered only this far, which keeps the graph's own locality.


def build(source: Tensor, target: Tensor, num_sources: int, num_targets: int, loops: str) -> Graph:
    """Prepare the edges ``source -> target``, whose range the caller has checked."""
    slots = count_slots(source.numel(), num_sources, num_targets, loops)
    if max(slots, num_sources, num_targets) > LIMIT:
        raise ValueError(f"'edge_index' exceeds the limit of {LIMIT:,} nodes, or edges and loops")
    source, target = source.int(), target.int()
    if loops != "none":
        source, target = _with_loops(source, target, num_sources, num_targets, loops)

    data = source.new_zeros(packed_size(num_sources, num_targets, slots, source))
    shape = num_sources, num_targets, slots
    index = Graph(data, torch.tensor([slots, 0, 0, 0, 0, 0], device="cpu"), *shape).unpack()

    order = _sort(source, target, index.outgoing)
    position = torch.empty_like(source)
    position.scatter_(0, order, torch.arange(slots, dtype=torch.int32, device=data.device))
    order = _sort(target, source, index.incoming)
    torch.index_select(position, 0, order, out=index.slot)
    index.edge.copy_(order)

    counts = [0, 0, 0, 0]
    if index.incoming.tasks.numel() + index.outgoing.tasks.numel() > 0:
        counts = [*_schedule(index.incoming), *_schedule(index.outgoing)]
    live = int(index.incoming.ptr[-1])  # Read last: the wait makes the graph safe on any stream.
    graph = Graph(data, torch.tensor([slots, live, *counts], device="cpu"), *shape)
    data.unpacked = graph.unpack()  # type: ignore[attr-defined]
    return graph


def _with_loops(
    source: Tensor, target: Tensor, num_sources: int, num_targets: int, loops: str
) -> tuple[Tensor, Tensor]:
    """Append one loop per node, and move the slots out of use to the row past the last."""
    edges = source.numel()
    nodes = torch.arange(min(num_sources, num_targets), dtype=torch.int32, device=source.device)
    unused = source.new_zeros(edges + nodes.numel(), dtype=torch.bool)
    if loops == "replace":
        torch.eq(source, target, out=unused[:edges])
    elif loops == "isolated":
        unused[edges:].index_fill_(0, target.long(), True)
    return (
        torch.cat([source, nodes]).masked_fill_(unused, num_sources),
        torch.cat([target, nodes]).masked_fill_(unused, num_targets),
    )


def _sort(row: Tensor, neighbour: Tensor, rows: Rows) -> Tensor:
    if row.is_cpu and rows.size < 2**16:  # NumPy sorts 16 bits by radix, many times as fast.
        order = torch.from_numpy(row.numpy().astype("uint16").argsort(kind="stable"))
        torch.cumsum(row.bincount(minlength=rows.size)[: rows.size], 0, out=rows.ptr[1:])
    else:
        row, order = row.sort(stable=True)
        rows.ptr.copy_(index2ptr(row, rows.size + 1)[:-1])
    torch.index_select(neighbour, 0, order, out=rows.neighbour)
    return order


def _schedule(rows: Rows) -> tuple[int, int]:
    """Cut hubs into segments, and group short rows by length so that a block's rows end as one."""
    begin, end = rows.ptr[:-1].long(), rows.ptr[1:].long()
    length = end - begin
    row = torch.arange(rows.size, device=begin.device)

    hub = row[length > SEGMENT]
    pieces = (length[hub] + SEGMENT - 1) // SEGMENT
    last = pieces.cumsum(0)
    owner = torch.repeat_interleave(pieces)
    partial = torch.arange(owner.numel(), device=begin.device)
    start = begin[hub[owner]] + (partial - (last - pieces)[owner]) * SEGMENT
    segments = [hub[owner], start, torch.minimum(start + SEGMENT, end[hub[owner]]), partial]

    short = row[length <= SEGMENT]
    short = short[(short // WINDOW * (SEGMENT + 1) - length[short]).argsort(stable=True)]
    whole = [short, begin[short], end[short], torch.full_like(short, -1)]

    tasks = torch.cat([torch.stack(segments, 1), torch.stack(whole, 1)]).flatten()
    hubs = torch.stack([hub, last - pieces, last, torch.full_like(hub, -1)], 1).flatten()
    rows.tasks[: tasks.numel()] = tasks
    rows.hubs[: hubs.numel()] = hubs
    return hub.numel(), owner.numel()
