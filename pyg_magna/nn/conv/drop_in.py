"""What the subclasses of PyG's own layers share."""

import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor, Size

from pyg_magna.graph import Graph, Loops
from pyg_magna.nn.conv.edge_inputs import read_edge_attr, slot_features
from pyg_magna.nn.conv.edges import EdgeList, Edges, Output, by_flow, count_nodes, is_uncoalesced
from pyg_magna.nn.conv.fused import Fused, per_sample, run_kernels
from pyg_magna.nn.precision import widen
from pyg_magna.ops.propagate import Operands, Settings

Pair = tuple[Tensor, Tensor | None]  # Of the sources, and of the targets.


class DropIn(Fused):
    """A fused subclass of one of PyG's layers, which is its last base."""

    def _edges(
        self,
        adj: Adj,
        x: Pair,
        parameter: Tensor,
        *,
        size: Size = None,
        attr: Tensor | None = None,
        lin_edge: torch.nn.Module | None = None,
    ) -> Edges:
        """The graph, as PyG's layer would read it."""
        loops: Loops = "replace" if self.add_self_loops else "none"
        sources, targets = count_nodes(adj, *x, size, loops, self.flow)
        if self.add_self_loops and is_uncoalesced(adj):  # PyG merges duplicates as it adds loops.
            if attr is not None:
                raise ValueError("With 'edge_attr' and self-loops, 'edge_index' must be coalesced")
            adj = adj.coalesce()
        attr = read_edge_attr(adj, attr, lin_edge, parameter)
        return Edges(adj, sources, targets, loops, self.flow, attr)


class GATDropIn(DropIn):
    """All that follows the scores in both of PyG's GAT layers."""

    def _attend_fused(
        self,
        edges: Edges,
        graph: Graph,
        operands: Operands,
        *,
        x_dst: Tensor | None,
        dtype: torch.dtype,
        return_weights: bool,
        slope: float,
        pair: str = "",
    ) -> Output:
        settings = Settings(
            heads=self.heads,
            dtype=dtype,
            negative_slope=float(slope),
            dropout=self._dropout_rate(),
            pair=pair,
            projected=True,
        )
        out, attention = run_kernels(
            edges, graph, operands, settings, return_weights=return_weights, after_dropout=True
        )
        out = self._combine_heads(out, x_dst, has_bias=operands.bias is not None)
        return out if attention is None else (out, attention)

    def _attend_reference(
        self,
        edges: Edges,
        projected: Pair,
        *,
        x_dst: Tensor | None,
        dtype: torch.dtype,
        return_weights: bool,
    ) -> Output:
        """Runs PyG's ``edge_update`` and ``message`` on edges and loops that we have listed."""
        listed, attr = edges.listed(), edges.attr
        if attr is not None:
            attr = listed.take(slot_features(attr, edges, self.fill_value)).to(attr.dtype)
        shape = self.heads, self.out_channels

        # Here and below, torch 2.8 could not compile an annotation with `|`.
        def by_head(source: Tensor, target: OptTensor) -> Pair:
            target = None if target is None else widen(target).unflatten(1, shape)
            return widen(source).unflatten(1, shape), target

        def gather(source: Tensor, target: OptTensor, alpha: Tensor) -> Tensor:
            edge_index, x, size = self._pair_inputs(listed, by_head(source, target))
            out = self._pass_messages(listed, edge_index=edge_index, x=x, alpha=alpha, size=size)
            return out[: edges.num_targets] if isinstance(x, Tensor) else out

        alpha = per_sample(lambda *x: self._edge_weights(listed, by_head(*x), attr), *projected)
        if return_weights:  # The output is computed from the very tensor that is returned.
            alpha = alpha.to(dtype)
        out = per_sample(gather, *projected, alpha)
        out = self._combine_heads(out.flatten(-2).to(dtype), x_dst, has_bias=False)
        return (out, listed.attention(alpha)) if return_weights else out

    def _edge_weights(self, listed: EdgeList, x: Pair, edge_attr: Tensor | None) -> Tensor:
        """Each layer's call of ``edge_updater``."""
        raise NotImplementedError

    def _pair_inputs(
        self, listed: EdgeList, x: Pair
    ) -> tuple[Tensor, Pair | Tensor, tuple[int, int]]:
        """The edges, node tensors and size with which PyG gathers the right ``x_j`` and ``x_i``."""
        edges, (source, target) = listed.edges, x
        sources, targets = edges.num_sources, edges.num_targets
        if self.flow == "source_to_target" or (sources == targets and not self.explain):
            return listed.edge_index, x, by_flow(self.flow, sources, targets)
        # Under this flow, PyG's generated code reads a pair in one order and its explaining code
        # in the other. Both read one tensor alike, so the two node sets are joined.
        target = source.new_zeros(targets, *source.shape[1:]) if target is None else target
        shift = listed.edge_index.new_tensor([[0], [targets]])
        return listed.edge_index + shift, torch.cat([target, source]), (sources + targets,) * 2
