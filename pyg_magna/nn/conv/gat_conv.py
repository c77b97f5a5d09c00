from typing import Any, Optional

import torch
import torch_geometric.nn
from torch import Tensor
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, Size

from pyg_magna.graph import prepare
from pyg_magna.nn.conv.drop_in import DropIn, StockGraph, node_features, output_dtype
from pyg_magna.nn.conv.slots import LINEAR_FILLS, with_loop_features
from pyg_magna.nn.reference.magna_utils import widen
from pyg_magna.ops.projection import multiply, project
from pyg_magna.ops.propagate.arguments import Operands


class GATConv(DropIn, torch_geometric.nn.GATConv):
    """PyG's :class:`~torch_geometric.nn.conv.GATConv` on fused kernels.

    Arguments, ``state_dict`` and results are PyG's, except that scores and sums stay in fp32 when
    the features are fp16 or bf16.
    """

    # PyG reads these from the source of the first class with this name:
    # edge_updater_type: (alpha: OptPairTensor, edge_attr: OptTensor)
    # propagate_type: (x: OptPairTensor, alpha: Tensor)

    def forward(
        self,
        x: Tensor | OptPairTensor,
        edge_index: Adj,
        edge_attr: OptTensor = None,
        size: Size = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        lin, att_src = self.lin, self.att_src
        lin_src, lin_dst = (self.lin_src, self.lin_dst) if lin is None else (lin, lin)
        x_src, x_dst = node_features(x, lin_src, lin_dst, att_src)
        edges = StockGraph.of(self, edge_index, x_src, x_dst, size, edge_attr, self.lin_edge)
        if not self._takes(x_src, edges):
            result = super().forward(x, edges.plain(), edge_attr, size, return_attention_weights)
            return self._narrow(result, output_dtype(x_src, att_src))

        value, query = project(lin_src, x_src), None
        if x_dst is not None and (x_dst is not x_src or lin_dst is not lin_src):
            query = project(lin_dst, x_dst)

        edges = edges.settled(bool(return_attention_weights))
        graph = prepare(edges.adj, *edges.size, edges.loops)
        edge_score = None if edges.attr is None else self._edge_scores(edges, graph)
        att_dst = None if x_dst is None else self.att_dst
        operands = Operands(value, None, query, att_src, att_dst, edge_score)
        dtype, slope = output_dtype(value, att_src), self.negative_slope
        return self._attend(graph, operands, edges, x_dst, return_attention_weights, dtype, slope)

    def _edge_scores(self, edges: StockGraph, graph: Any) -> Tensor:
        """The edge term is linear, so its two parameters fold into one ``[H, D]`` matrix."""
        weight = widen(self.lin_edge.weight).view(self.heads, self.out_channels, -1)
        folded = (weight * self.att_edge[0].unsqueeze(2)).sum(1)
        attr, fill = edges.attr.to(folded.dtype), self.fill_value
        with torch.autocast(attr.device.type, enabled=False):
            if isinstance(fill, str) and fill in LINEAR_FILLS and attr.size(1) > self.heads:
                return with_loop_features(
                    multiply(attr, folded), edges.adj, graph, edges.loops, fill
                )
            return multiply(with_loop_features(attr, edges.adj, graph, edges.loops, fill), folded)

    def edge_update(
        self,
        alpha_j: Tensor,
        alpha_i: OptTensor,
        edge_attr: OptTensor,
        index: Tensor,
        ptr: OptTensor,
        dim_size: Optional[int],  # noqa: UP045 (PyG cannot read the newer spelling)
    ) -> Tensor:
        if index.numel() == 0 and edge_attr is not None and self.lin_edge is not None:
            # PyG leaves these without a gradient when there is no edge, which stalls DDP.
            alpha_j = alpha_j + self.att_edge.sum() * sum(
                p.sum() for p in self.lin_edge.parameters()
            )
        # Weights in fp32 make the messages and their sum fp32 too.
        return super().edge_update(widen(alpha_j), alpha_i, edge_attr, index, ptr, dim_size)


GATConv._definition = GATConv
