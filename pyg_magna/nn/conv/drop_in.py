"""What the subclasses of PyG's own layers share: PyG's reading of the graph, and of the result."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, Size, SparseTensor, torch_sparse
from torch_geometric.utils import add_self_loops, remove_self_loops
from torch_geometric.utils.sparse import set_sparse_value

from pyg_magna.graph import Graph, check_edges, num_edges
from pyg_magna.graph.adjacency import is_edge_list
from pyg_magna.nn.conv.fused import Fused, build_lazy
from pyg_magna.nn.reference.magna_utils import check_features, sparse_edge_attr
from pyg_magna.ops.dispatch import check_reference_edges
from pyg_magna.ops.projection import project
from pyg_magna.ops.propagate import propagate, propagate_with_attention
from pyg_magna.ops.propagate.arguments import Operands, Settings


class StockGraph(NamedTuple):
    """The graph of one call."""

    adj: Adj
    size: tuple[int, int]
    loops: Any
    attr: Any  # None unless the layer uses edge features.

    @staticmethod
    def of(
        conv: Any, adj: Adj, x_src: Tensor, x_dst: OptTensor, size: Size, attr: OptTensor,
        lin_edge: torch.nn.Module | None,
    ) -> "StockGraph":  # fmt: skip
        check_edges(adj, x_src.device)
        name, sources = "size", x_src.size(0)
        if not is_edge_list(adj):
            name, size = "edge_index", (adj.size(1), adj.size(0))
        elif x_dst is None and size is None and isinstance(adj, EdgeIndex) and adj.num_cols:
            size = None, max(adj.num_cols, sources) if conv.add_self_loops else adj.num_cols
        given = size or (None, None)
        targets = x_dst.size(0) if x_dst is not None else sources if given[1] is None else given[1]
        if any([a is not None and a != b for a, b in zip(given, (sources, targets), strict=True)]):
            raise ValueError(f"'{name}' has {tuple(given)} nodes, but 'x' has {(sources, targets)}")
        if lin_edge is not None and attr is None:
            attr = sparse_edge_attr(adj)
        if lin_edge is not None and attr is not None:
            attr = attr.unsqueeze(1) if attr.dim() == 1 else attr
            check_features("edge_attr", attr, lin_edge, x_src.device, num_edges(adj))
        loops = "replace" if conv.add_self_loops else "none"
        attr = None if lin_edge is None else attr
        return StockGraph(adj, (sources, targets), loops, attr)

    def plain(self) -> Adj:
        """For PyG's own code, which would trust an ``EdgeIndex``'s stale or false sort order."""
        if isinstance(self.adj, EdgeIndex) and self.adj.is_sorted:
            return EdgeIndex(self.adj.as_tensor(), sparse_size=self.adj.sparse_size())
        return self.adj

    def settled(self, returns_attention: bool) -> "StockGraph":
        """Lets PyG add a sparse matrix's loops, where the order that it gives them would show."""
        adj = self.adj
        if is_edge_list(adj) or self.loops == "none":
            return self
        unmerged = isinstance(adj, Tensor) and adj.is_sparse and not adj.is_coalesced()
        if not (returns_attention or unmerged):
            return self
        if self.attr is not None:
            raise NotImplementedError(
                "With 'edge_attr' and 'add_self_loops', a sparse 'edge_index' must be coalesced "
                "and cannot return attention weights"
            )
        return self._replace(adj=self.looped(), loops="none")

    def looped(self) -> Adj:
        """The graph with the loops that PyG would give it."""
        adj = self.plain()
        if self.loops == "none":
            return adj
        if isinstance(adj, SparseTensor):
            return torch_sparse.set_diag(adj)
        # On a copy, because PyG marks a sparse matrix that it is given as coalesced.
        adj = remove_self_loops(adj if is_edge_list(adj) else adj.clone())[0]
        return add_self_loops(adj, num_nodes=min(self.size))[0]

    def attention(self, alpha: Tensor, graph: Graph) -> Any:
        """The slots' weights in PyG's order and form."""
        adj = self.adj
        if isinstance(adj, SparseTensor):
            return adj.set_value(alpha, layout="coo")
        if not is_edge_list(adj):
            return set_sparse_value(adj, alpha), alpha
        if self.loops == "none":
            return adj, alpha
        edge_index = add_self_loops(adj, num_nodes=min(self.size))[0]
        if not graph.may_have_unused_slots():
            return edge_index, alpha
        used = edge_index[0] != edge_index[1]
        used[adj.size(1) :] = True
        return edge_index[:, used], alpha[used]


def node_features(
    x: Tensor | OptPairTensor, lin_src: Any, lin_dst: Any, parameter: Tensor
) -> tuple[Tensor, OptTensor]:
    x_src, x_dst = (x, x) if isinstance(x, Tensor) else x
    check_features("x", x_src, lin_src, parameter.device)
    if x_dst is not None and (x_dst is not x_src or lin_dst is not lin_src):
        check_features("x", x_dst, lin_dst, parameter.device)
    return x_src, x_dst


def output_dtype(x: Tensor, att: Tensor, projected: bool = True) -> torch.dtype:
    """The dtype that PyG's arithmetic ends in."""
    dtype = x.dtype
    if dtype != torch.double and torch.is_autocast_enabled("cuda" if x.is_cuda else "cpu"):
        if x.is_cuda:  # There, autocast runs every sum in fp32.
            return torch.float32
        dtype = torch.get_autocast_dtype("cpu") if projected else dtype
    return torch.promote_types(dtype, att.dtype)


class DropIn(Fused):
    """A fused subclass of one of PyG's layers, which is its last base."""

    def _takes(self, x: Tensor, edges: StockGraph) -> bool:
        """Whether the kernels take this call. If not, the graph is checked for PyG's code."""
        lin_edge = None if edges.attr is None else self.lin_edge
        if lin_edge is not None:
            build_lazy(lin_edge, edges.attr)
        if self._runs_fused(x, lin_edge):
            return True
        check_reference_edges(edges.adj, *edges.size)
        return False

    def _attend(
        self, graph: Graph, operands: Operands, edges: StockGraph, x_dst: OptTensor,
        returns_attention: bool | None, dtype: torch.dtype, slope: float, pair: str = "",
    ) -> Any:  # fmt: skip
        """All that follows the scores in both of PyG's GAT layers."""
        if not 0 <= self.dropout <= 1:
            raise ValueError(f"'dropout' must lie in [0, 1] (got {self.dropout})")
        settings = Settings(
            self.heads,
            dtype,
            negative_slope=float(slope),
            dropout=float(self.dropout) if self.training else 0.0,
            pair=pair,
        )
        if returns_attention:
            out, alpha = propagate_with_attention(graph, operands, settings, after_dropout=True)
        else:
            out = propagate(graph, operands, settings)
        res = None if self.res is None or x_dst is None else project(self.res, x_dst)
        out = self._combine_heads(out, res)
        return (out, edges.attention(alpha, graph)) if returns_attention else out

    @staticmethod
    def _narrow(result: Any, dtype: torch.dtype) -> Any:
        """Undo the reference path's widening to fp32."""
        if isinstance(result, tuple):
            return tuple(DropIn._narrow(part, dtype) for part in result)
        if isinstance(result, SparseTensor) or result.is_floating_point():
            return result.to(dtype)
        return result
