import torch
import torch.nn.functional as F
import torch_geometric.nn
from torch import Tensor
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, SparseTensor
from torch_geometric.utils import to_torch_csr_tensor

from pyg_magna.graph import Loops, num_edges
from pyg_magna.graph.adjacency import is_edge_list
from pyg_magna.nn.checks import check_per_edge
from pyg_magna.nn.conv.edges import Edges, count_nodes
from pyg_magna.nn.conv.explainers import AnyWidth
from pyg_magna.nn.conv.fused import Fused
from pyg_magna.nn.conv.gcn_weights import edge_weights, symmetric_weights
from pyg_magna.nn.conv.share import current_share
from pyg_magna.nn.precision import widen
from pyg_magna.nn.reference._magna_utils import append_loops, to_edge_list, used_slots
from pyg_magna.ops.batches import fold, unfold
from pyg_magna.ops.propagate import Operands, Settings


class APPNP(Fused, torch_geometric.nn.APPNP, fuses=True):
    """PyG's :class:`~torch_geometric.nn.conv.APPNP` on fused kernels.

    Arguments and results are PyG's, except that each hop's dropout is drawn from the undropped
    weights, where PyG's masks compound, and that sums stay in fp32 for fp16 or bf16 features.
    """

    in_channels = out_channels = AnyWidth()
    node_dim: int
    _cached_edge_index: OptPairTensor | None
    _cached_adj_t: SparseTensor | None

    def forward(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor = None) -> Tensor:
        """Runs the layer, with the arguments of PyG's. ``x`` may also be ``[B, N, F]``."""
        if not torch.jit.is_scripting():
            return self._forward(x, edge_index, edge_weight)
        # TorchScript compiles only these lines, so a scripted layer runs without this package.
        edges, weight = self._weighted_list(x, edge_index, edge_weight, x.size(self.node_dim))
        out = x
        for _ in range(self.K):
            dropped = F.dropout(weight, self.dropout, self.training)
            out = self._restart(self.propagate(edges, x=out, edge_weight=dropped), x)
        return out

    def _restart(self, gathered: Tensor, x: Tensor) -> Tensor:
        return (1 - self.alpha) * gathered + self.alpha * x

    def _loops(self, adj: Adj) -> str:
        if not (self.normalize and self.add_self_loops):
            return "none"
        # PyG adds the identity to a torch sparse matrix, whatever its diagonal holds.
        return "add" if isinstance(adj, Tensor) and adj.layout != torch.strided else "replace"

    def _slot_weights(self, x: Tensor, adj: Adj, weight: OptTensor, num_nodes: int) -> Tensor:
        """The entries of the matrix that each hop multiplies by."""
        weights = edge_weights(adj, weight, x)
        weights = widen(weights.to(torch.promote_types(weights.dtype, x.dtype)))
        if not self.normalize:
            return weights
        edges = to_edge_list(adj)
        return symmetric_weights(
            edges if self.flow == "source_to_target" else edges.flip(0),
            weights,
            num_nodes=num_nodes,
            loops=self._loops(adj),
            keep_loop_weights=weight is not None and not isinstance(adj, SparseTensor),
        )

    def _weighted_list(
        self, x: Tensor, adj: Adj, weight: OptTensor, num_nodes: int
    ) -> tuple[Tensor, Tensor]:
        """The edges in use and their weights. ``cached`` keeps them where PyG's layer does."""
        pair, matrix = self._cached_edge_index, self._cached_adj_t
        if pair is not None:
            return to_edge_list(pair[0]), edge_weights(pair[0], pair[1], x)
        if matrix is not None:
            return to_edge_list(matrix), edge_weights(matrix, None, x)
        edges, weights, loops = (
            to_edge_list(adj),
            self._slot_weights(x, adj, weight, num_nodes),
            self._loops(adj),
        )
        if loops != "none":
            slots = used_slots(edges, edges[1], num_nodes, loops)
            edges, weights = append_loops(edges, num_nodes)[:, slots], weights[slots]
        if self.cached and self.normalize:
            self._cached_edge_index = (edges.clone(), weights)
        return edges, weights

    def _forward(self, x: Tensor, adj: Adj, weight: OptTensor) -> Tensor:
        if not isinstance(x, Tensor) or x.dim() < 2:
            raise ValueError("'x' must be a tensor of shape [N, F] or [B, N, F]")
        nodes, dtype = x.movedim(self.node_dim, -2), x.dtype
        size = count_nodes(adj, nodes, nodes, None, "none", self.flow)
        loops: Loops = self._loops(adj)  # type: ignore[assignment]
        edges = Edges(adj, *size, loops, self.flow)
        if weight is not None:
            weight = weight.flatten() if isinstance(weight, Tensor) else weight
            check_per_edge("edge_weight", weight, num_edges(adj), x.device)
            dtype = torch.promote_types(dtype, weight.dtype)

        empty = edges.num_sources * x.size(-1) == 0 or (x.dim() == 3 and x.size(0) == 0)
        unusual = self.node_dim % x.dim() != x.dim() - 2 or x.dim() > 3 or empty
        reason = "'x' is empty, or is not [N, F] or [B, N, F]" if unusual else None
        if self._runs_fused(x, edges, reason=reason):
            return self._diffuse_fused(x, edges, weight, dtype)
        out = self._diffuse_reference(widen(x), edges, weight)
        return out.to(dtype) if dtype.is_floating_point else out

    def _diffuse_fused(
        self, x: Tensor, edges: Edges, weight: OptTensor, dtype: torch.dtype
    ) -> Tensor:
        if self.cached and self.normalize:
            if self._cached_edge_index is None:
                edges.check_range()
            listed, weights = self._weighted_list(x, edges.adj, weight, edges.num_sources)
            graph = Edges(listed, edges.num_sources, edges.num_targets, "none", self.flow).prepare()
        else:
            graph = edges.prepare()
            weights = self._slot_weights(x, edges.adj, weight, edges.num_sources)
        # All samples share the weights, so they are further channels of one head.
        operands = Operands(value=fold(x) if x.dim() == 3 else x, edge_score=weights.unsqueeze(1))
        settings = Settings(
            heads=1,
            dtype=dtype,
            gains=[1.0] + [float(self.alpha)] * self.K,
            carry=1.0 - self.alpha,
            softmax=False,
            dropout=self._dropout_rate(),
        )
        out = current_share().propagate(graph, operands, settings)
        return unfold(out, x.size(0)) if x.dim() == 3 else out

    def _diffuse_reference(self, x: Tensor, edges: Edges, weight: OptTensor) -> Tensor:
        edge_index, weights = self._weighted_list(x, edges.adj, weight, edges.num_sources)
        size, out = (edges.num_sources, edges.num_targets), x
        # Masks follow the caller's edges, which a sparse matrix would otherwise have sorted.
        listed = Edges(to_edge_list(edges.adj), *size, edges.loops, self.flow).listed()
        for _ in range(self.K):
            adj, dropped = edge_index, F.dropout(weights, self.dropout, self.training)
            if not (is_edge_list(edges.adj) or self.explain):  # For `message_and_aggregate`.
                adj = to_torch_csr_tensor(edge_index.flip(0), dropped.to(x.dtype), size)
            out = self._restart(
                self._pass_messages(listed, edge_index=adj, x=out, edge_weight=dropped), x
            )
        return out
