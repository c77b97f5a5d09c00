import torch
import torch_geometric.nn
from torch import Tensor
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, Size

from pyg_magna.graph import Graph
from pyg_magna.nn.conv.drop_in import GATDropIn, Pair
from pyg_magna.nn.conv.edge_inputs import LINEAR_FILLS, slot_features
from pyg_magna.nn.conv.edges import EdgeList, Edges, Output
from pyg_magna.nn.conv.share import current_share
from pyg_magna.nn.precision import pyg_dtype, widen
from pyg_magna.ops.projection import multiply, project
from pyg_magna.ops.propagate import Operands


class GATConv(GATDropIn, torch_geometric.nn.GATConv, fuses=True):
    """PyG's :class:`~torch_geometric.nn.conv.GATConv` on fused kernels.

    Arguments, ``state_dict`` and results are PyG's, except that scores and sums stay in fp32 when
    the features are fp16 or bf16.
    """

    def forward(
        self,
        x: Tensor | OptPairTensor,
        edge_index: Adj,
        edge_attr: OptTensor = None,
        size: Size = None,
        return_attention_weights: bool | None = None,
    ) -> Output:
        """Runs the layer, with the arguments of PyG's."""
        lin, lin_edge, att_src = self.lin, self.lin_edge, self.att_src
        lin_src, lin_dst = (self.lin_src, self.lin_dst) if lin is None else (lin, lin)
        x_src, x_dst = nodes = self._node_features(x, lin_src, lin_dst, att_src.device)
        attr = None if lin_edge is None else edge_attr  # PyG ignores it without `edge_dim`.
        edges = self._edges(edge_index, nodes, att_src, size=size, attr=attr, lin_edge=lin_edge)

        fused = self._runs_fused(x_src, edges, lin_edge)
        value = project(lin_src, x_src, internal=fused)
        query = None if x_dst is None else value
        if x_dst is not None and (x_dst is not x_src or lin_dst is not lin_src):
            query = project(lin_dst, x_dst, internal=fused)
        dtype, return_weights = pyg_dtype(value, att_src), bool(return_attention_weights)
        if not fused:
            return self._attend_reference(
                edges, (value, query), x_dst=x_dst, dtype=dtype, return_weights=return_weights
            )

        graph = edges.prepare()
        operands = Operands(
            value=value,
            query=None if query is value else query,
            att_src=att_src,
            att_dst=None if query is None else self.att_dst,
            edge_score=None if edges.attr is None else self._edge_term(edges.attr, edges, graph),
            bias=self._kernel_bias(dtype),
        )
        return self._attend_fused(
            edges,
            graph,
            operands,
            x_dst=x_dst,
            dtype=dtype,
            return_weights=return_weights,
            slope=self.negative_slope,
        )

    def _edge_term(self, attr: Tensor, edges: Edges, graph: Graph) -> Tensor:
        """The edge term is linear, so its two parameters fold into one ``[H, D]`` matrix."""
        weight = widen(self.lin_edge.weight).view(self.heads, self.out_channels, -1)
        folded = current_share().own_heads((weight * self.att_edge[0].unsqueeze(2)).sum(1), dim=0)
        attr, fill = attr.to(folded.dtype), self.fill_value
        with torch.autocast(attr.device.type, enabled=False):
            if isinstance(fill, str) and fill in LINEAR_FILLS and attr.size(1) > self.heads:
                return slot_features(multiply(attr, folded), edges, fill, graph)
            return multiply(slot_features(attr, edges, fill, graph), folded)

    def _edge_weights(self, listed: EdgeList, x: Pair, edge_attr: OptTensor) -> Tensor:
        source = (x[0] * self.att_src).sum(dim=-1)
        target = None if x[1] is None else (x[1] * self.att_dst).sum(dim=-1)
        edge_index, terms, size = self._pair_inputs(listed, (source, target))
        alpha = self.edge_updater(edge_index, alpha=terms, edge_attr=edge_attr, size=size)
        if edge_attr is not None and edge_index.numel() == 0:
            # PyG leaves these without a gradient when there is no edge, which stalls DDP.
            alpha = alpha + self.att_edge.sum() * self.lin_edge(edge_attr).sum()
        return alpha
