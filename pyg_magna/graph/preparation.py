"""Preparing a graph: directly in eager code, and as an operator wherever torch records calls."""

import torch
from torch import Tensor
from torch_geometric.typing import Adj

from pyg_magna import _compat
from pyg_magna.graph.adjacency import endpoints, index_tensors, is_edge_list
from pyg_magna.graph.cache import lookup
from pyg_magna.graph.prepared import Graph, Loops, count_slots, packed_size


def prepare(adj: Adj, num_sources: int, num_targets: int, loops: Loops = "none") -> Graph:
    """The prepared form of ``adj``, built on first sight and after every edit."""
    if is_edge_list(adj):
        (index,) = index_tensors(adj)
        if torch.compiler.is_compiling() or _is_intercepted(index):
            return _through_operator(index, num_sources, num_targets, loops)
    elif not torch.compiler.is_compiling() and _is_intercepted(index_tensors(adj)[0]):
        return _through_operator(torch.stack(endpoints(adj)), num_sources, num_targets, loops)
    return lookup(adj, num_sources, num_targets, loops)


def prepare_types(edge_type: Tensor, num_types: int, num_loops: int) -> Graph:
    """A graph whose incoming rows list the edges of each type, and in one more row the loops."""
    # Every slot leaves the first source. The count of sources only carries that of the loops.
    return prepare(edge_type, num_sources=num_loops + 1, num_targets=num_types + 1)


def _is_intercepted(index: Tensor) -> bool:
    """A tracer must see the graph being prepared, or it would take the result for a constant."""
    return _compat.may_be_in_dispatch_mode() or not _compat.are_ordinary([index])


def _through_operator(index: Tensor, num_sources: int, num_targets: int, loops: str) -> Graph:
    data, counts = torch.ops.pyg_magna.prepare_graph(index, num_sources, num_targets, loops)
    slots = _count_slots(index, num_sources, num_targets, loops)
    return Graph(data, counts, num_sources, num_targets, slots)


def _count_slots(index: Tensor, num_sources: int, num_targets: int, loops: str) -> int:
    if index.dim() == 1:
        return index.size(0) + num_sources - 1
    return count_slots(index.size(1), num_sources, num_targets, loops)


@torch.library.custom_op(
    "pyg_magna::prepare_graph", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,)
)
def _prepare_graph(
    index: Tensor, num_sources: int, num_targets: int, loops: str
) -> tuple[Tensor, Tensor]:
    graph = lookup(index, num_sources, num_targets, loops)
    return graph.data.clone(), graph.counts.clone()  # Compiled code reuses our outputs' memory.


@_prepare_graph.register_fake
def _(index: Tensor, num_sources: int, num_targets: int, loops: str) -> tuple[Tensor, Tensor]:
    slots = _count_slots(index, num_sources, num_targets, loops)
    data = index.new_empty(packed_size(num_sources, num_targets, slots, index), dtype=torch.int32)
    return data, torch.empty(6, dtype=torch.int64, device="cpu")
