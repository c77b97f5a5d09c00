r"""What the MAGNA layers share.

A *slot* is a given edge, or the self-loop that may be added to a node. Slots
are numbered with the given edges first, so a layer can always find its way
back from the edges that it runs on to those of its caller.
"""
from typing import Union

import torch
from torch import Tensor

from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import Adj, SparseTensor
from torch_geometric.utils import is_sparse, scatter, to_edge_index

MAX_DEPTH = 1_000  # Of hops or layers.
MAX_WIDTH = 100_000  # Of heads or channels.


class Hop(MessagePassing):
    r"""Stands for one more hop of its parent, and is never called.

    Explainers and :func:`~torch_geometric.utils.get_num_hops` find a model's
    receptive field by counting its :class:`MessagePassing` modules.
    """
    def __init__(self, flow: str) -> None:
        super().__init__(aggr=None, flow=flow)

    def forward(self) -> None:
        raise NotImplementedError


def check_count(name: str, count: int, least: int, most: int) -> None:
    if not hasattr(count, '__index__') or not least <= count <= most:
        raise ValueError(f"'{name}' must be an integer from {least} to the "
                         f"limit of {most:,} (got {count!r})")


def check_probability(name: str, p: float) -> None:
    if not hasattr(p, '__float__') or not 0 <= p <= 1:
        raise ValueError(f"'{name}' must lie in [0, 1] (got {p!r})")


def to_edge_list(adj: Adj) -> Tensor:
    r"""An :obj:`edge_index` of type :obj:`torch.long`, from any graph."""
    if isinstance(adj, SparseTensor):
        row, col, _ = adj.coo()
        return torch.stack([col, row])
    if not torch.jit.is_scripting() and isinstance(adj, EdgeIndex):
        return adj.as_tensor().long()  # Its sort order goes stale on edits.
    if adj.is_sparse:  # `to_edge_index` would mark it as coalesced.
        return adj._indices().flip(0)
    if is_sparse(adj):
        return to_edge_index(adj)[0].flip(0)
    return adj.long()


def append_loops(edge_index: Tensor, num_loops: int) -> Tensor:
    r"""Both ends of every slot."""
    nodes = torch.arange(num_loops, device=edge_index.device)
    return torch.cat([edge_index, nodes.expand(2, -1)], dim=1)


def isolated_nodes(target: Tensor, num_nodes: int) -> Tensor:
    r"""Which nodes no edge enters. A target of :obj:`num_nodes` is skipped."""
    ones = torch.ones_like(target)
    return scatter(ones, target, 0, num_nodes + 1)[:num_nodes] == 0


def used_slots(edge_index: Tensor, target: Tensor, num_loops: int,
               loops: str) -> Tensor:
    r"""The slots to run on, if :obj:`loops` are to :obj:`"replace"` the given
    ones, to :obj:`"add"` to them, or only for :obj:`"isolated"` nodes.
    """
    edges = torch.arange(edge_index.size(1), device=edge_index.device)
    nodes = torch.arange(num_loops, device=edge_index.device)
    if loops == 'replace':
        edges = edges[edge_index[0] != edge_index[1]]
    if loops == 'isolated':
        nodes = nodes[isolated_nodes(target, num_loops)]
    return torch.cat([edges, nodes + edge_index.size(1)])


def append_loop_attr(
    edge_attr: Tensor,
    target: Tensor,
    skip: Tensor,
    num_loops: int,
    fill_value: Union[float, Tensor, str],
) -> Tensor:
    r"""The features of every slot. Edges to :obj:`skip` count for nothing."""
    edge_attr = edge_attr.masked_fill(skip.view(-1, 1), 0)
    size = (num_loops, edge_attr.size(1))
    if isinstance(fill_value, str):
        # One more row takes the edges that lead to no loop.
        index = torch.where(skip | (target > num_loops), num_loops, target)
        fill = scatter(edge_attr, index, 0, num_loops + 1, fill_value)[:-1]
    elif isinstance(fill_value, Tensor):
        fill = fill_value.to(edge_attr).expand(size)
    else:
        fill = edge_attr.new_full(size, fill_value)
    return torch.cat([edge_attr, fill])
