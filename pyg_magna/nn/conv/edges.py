"""The graph of one call, its self-loops, and the form in which its attention is returned.

A *slot* is one of the caller's edges, or the loop that may be added to a node. The caller's edges
come first. The kernels take tensors with a row per slot, and skip the slots that are out of use.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, TypeVar

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.index import index2ptr
from torch_geometric.typing import Adj, Size, SparseTensor

from pyg_magna._compat import assume
from pyg_magna.graph import Graph, Loops, check_edges, endpoints, prepare
from pyg_magna.graph.adjacency import is_edge_list
from pyg_magna.nn.conv.share import current_share
from pyg_magna.nn.reference._magna_utils import (
    append_loops,
    isolated_nodes,
    to_edge_list,
    used_slots,
)
from pyg_magna.ops.dispatch import check_reference_edges

T = TypeVar("T")
AttentionWeights: TypeAlias = tuple[Tensor, Tensor] | SparseTensor
Output: TypeAlias = Tensor | tuple[Tensor, AttentionWeights]


def by_flow(flow: str, first: T, second: T) -> tuple[T, T]:
    """Convert between (source, target) and the order of the rows of ``edge_index``."""
    return (first, second) if flow == "source_to_target" else (second, first)


@dataclass
class Edges:
    adj: Adj  # As the caller gave it.
    num_sources: int
    num_targets: int
    loops: Loops
    flow: str
    attr: Tensor | None = None  # Features per edge, or per relation if `edge_type` is given.
    edge_type: Tensor | None = None
    hidden: Tensor | None = None  # [edges], True where an edge is masked or weighs 0
    log_weight: Tensor | None = None  # [slots], -inf where a slot is hidden

    def num_loops(self) -> int:
        if self.loops == "none":
            return 0
        symbolic = isinstance(self.num_sources, torch.SymInt)  # `min` would fix an exported size.
        return (torch.sym_min if symbolic else min)(self.num_sources, self.num_targets)

    def ends(self) -> tuple[Tensor, Tensor]:
        """Each edge's source and target."""
        return by_flow(self.flow, *endpoints(self.adj))

    def isolated(self) -> Tensor:
        """Which targets no visible edge enters."""
        return isolated_nodes(self._visible_targets(), self.num_targets)

    def _visible_targets(self) -> Tensor:
        target = self.ends()[1].long().clamp(0, self.num_targets)  # The range is checked later.
        return target if self.hidden is None else target.masked_fill(self.hidden, self.num_targets)

    def set_log_weight(self, log_weight: Tensor) -> None:
        """From one per edge. An added loop weighs 1."""
        self.hidden = log_weight == -math.inf
        loops = log_weight.new_zeros(self.num_loops())
        if self.loops == "isolated":
            loops = loops.masked_fill(~self.isolated(), -math.inf)
        self.log_weight = torch.cat([log_weight, loops])

    def prepare(self) -> Graph:
        """The graph for the kernels."""
        # Weights decide who is isolated, and they may change while the cached graph stays.
        every_loop = self.loops == "isolated" and self.log_weight is not None
        loops = "add" if every_loop else self.loops
        return prepare(self.adj, self.num_sources, self.num_targets, loops)

    def check_range(self) -> None:
        """The check that :meth:`prepare` makes, for the reference implementation."""
        check_reference_edges(self.adj, *by_flow(self.flow, self.num_sources, self.num_targets))

    def listed(self, *, every_slot: bool = False) -> "EdgeList":
        """The slots in use, in PyG's order. With ``every_slot``, none is left out."""
        given, num_loops, slots = to_edge_list(self.adj), self.num_loops(), None
        edge_index = given if self.loops == "none" else append_loops(given, num_loops)
        if self.loops in ("replace", "isolated") and not every_slot:
            slots = used_slots(given, self._visible_targets(), num_loops, self.loops)
            edge_index = edge_index[:, slots]
            if isinstance(count := slots.size(0), torch.SymInt) and num_loops > 0:
                assume(count > 0)  # PyG's code asks whether any edge is left.
        if not is_edge_list(self.adj) and (self.loops != "none" or is_uncoalesced(self.adj)):
            source, target = edge_index
            by_source = getattr(self.adj, "layout", None) == torch.sparse_csc
            place = source * self.num_targets + target
            order = (place if by_source else target * self.num_sources + source).argsort(
                stable=True
            )
            slots, edge_index = order if slots is None else slots[order], edge_index[:, order]
        return EdgeList(self, edge_index, slots)


class EdgeList(NamedTuple):
    """The edges that the reference implementation runs on, and that returned attention is for."""

    edges: Edges
    edge_index: Tensor
    slots: Tensor | None  # Of each edge in the list. None means all, in their order.

    def take(self, per_slot: Tensor) -> Tensor:
        return per_slot if self.slots is None else per_slot.index_select(0, self.slots)

    def attention(self, alpha: Tensor) -> AttentionWeights:
        """``alpha`` itself, in the form that PyG returns for a graph like the caller's."""
        edges, adj = self.edges, self.edges.adj
        if is_edge_list(adj) and edges.loops == "none":
            return adj, alpha
        size = by_flow(edges.flow, edges.num_sources, edges.num_targets)
        if isinstance(adj, EdgeIndex):
            return EdgeIndex(self.edge_index, sparse_size=size), alpha
        if is_edge_list(adj):
            return self.edge_index, alpha
        (col, row), size = self.edge_index, size[::-1]
        values = alpha if alpha.dim() == 2 else alpha.transpose(0, 1).contiguous()  # Edges first.
        shape = (*size, *values.shape[1:])
        if isinstance(adj, SparseTensor):
            return SparseTensor(row=row, col=col, value=values, sparse_sizes=size, is_sorted=True)
        if adj.layout == torch.sparse_coo:
            return torch.sparse_coo_tensor(torch.stack([row, col]), values, shape).coalesce(), alpha
        if adj.layout == torch.sparse_csc:
            return torch.sparse_csc_tensor(index2ptr(col, size[1]), row, values, shape), alpha
        return torch.sparse_csr_tensor(index2ptr(row, size[0]), col, values, shape), alpha


def is_uncoalesced(adj: Adj) -> bool:
    return isinstance(adj, Tensor) and adj.is_sparse and not adj.is_coalesced()


def count_nodes(
    adj: Adj, x_src: Tensor, x_dst: Tensor | None, size: Size, loops: Loops, flow: str
) -> tuple[int, int]:
    """The number of sources and of targets, once the graph has been checked against ``x``."""
    check_edges(adj, x_src.device)
    share = current_share()
    name, sources = "size", share.num_nodes(x_src.size(-2))
    given = None if x_dst is None else share.num_nodes(x_dst.size(-2))
    if not is_edge_list(adj):
        if flow != "source_to_target":
            raise ValueError("'flow' must be 'source_to_target' if 'edge_index' is a sparse matrix")
        name, size = "edge_index", (adj.size(1), adj.size(0))
    if size is None and given is not None:
        return sources, given

    said_sources, targets = by_flow(flow, *(size or (None, None)))
    if size is None and isinstance(adj, EdgeIndex):
        targets = by_flow(flow, *adj.sparse_size())[1]
        if targets is not None and loops != "none":  # PyG's loops enlarge an EdgeIndex.
            targets = max(targets, sources)
    found = given if given is not None else sources if targets is None else targets
    if (said_sources is not None and said_sources != sources) or (
        targets is not None and targets != found
    ):
        raise ValueError(
            f"'{name}' has {(said_sources, targets)} nodes, but 'x' has {(sources, found)}"
        )
    return sources, found
