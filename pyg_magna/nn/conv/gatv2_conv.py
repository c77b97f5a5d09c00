from typing import Any, Optional

import torch
import torch_geometric.nn
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor, PairTensor

from pyg_magna.graph import Graph, endpoints, prepare
from pyg_magna.nn.conv.drop_in import DropIn, StockGraph, node_features, output_dtype
from pyg_magna.nn.conv.slots import with_loop_features
from pyg_magna.nn.reference.magna_utils import widen
from pyg_magna.ops.feature_scores import joint_scores
from pyg_magna.ops.projection import project
from pyg_magna.ops.propagate.arguments import Operands


class GATv2Conv(DropIn, torch_geometric.nn.GATv2Conv):
    """PyG's :class:`~torch_geometric.nn.conv.GATv2Conv` on fused kernels.

    Arguments, ``state_dict`` and results are PyG's, except that scores and sums stay in fp32 when
    the features are fp16 or bf16.
    """

    # PyG reads these from the source of the first class with this name:
    # edge_updater_type: (x: PairTensor, edge_attr: OptTensor)
    # propagate_type: (x: PairTensor, alpha: Tensor)

    def forward(
        self,
        x: Tensor | PairTensor,
        edge_index: Adj,
        edge_attr: OptTensor = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        x_src, x_dst = node_features(x, self.lin_l, self.lin_r, self.att)
        if x_dst is None:
            raise ValueError("'x' must hold the features of both node sets")
        if edge_attr is not None and self.lin_edge is None:
            raise ValueError("'edge_attr' was given, but the layer has no 'edge_dim'")
        edges = StockGraph.of(self, edge_index, x_src, x_dst, None, edge_attr, self.lin_edge)
        if not self._takes(x_src, edges):
            result = super().forward(x, edges.plain(), edge_attr, return_attention_weights)
            return self._narrow(result, output_dtype(x_src, self.att))

        value, query = project(self.lin_l, x_src), None
        if not (self.share_weights and isinstance(x, Tensor)):
            query = project(self.lin_r, x_dst)
        edges = edges.settled(bool(return_attention_weights))
        graph = prepare(edges.adj, *edges.size, edges.loops)
        call = edges, x_dst, return_attention_weights, output_dtype(value, self.att)
        if edges.attr is None:
            operands = Operands(value, None, query, self.att)
            return self._attend(graph, operands, *call, self.negative_slope, "sum")
        scores = self._edge_scores(value, value if query is None else query, edges, graph)
        return self._attend(graph, Operands(value, edge_score=scores), *call, 1.0)

    def _edge_scores(self, key: Tensor, query: Tensor, edges: StockGraph, graph: Graph) -> Tensor:
        attr = with_loop_features(edges.attr, edges.adj, graph, edges.loops, self.fill_value)
        given = torch.stack(endpoints(edges.adj)).long()
        loops = torch.arange(attr.size(0) - given.size(1), device=given.device).expand(2, -1)
        ends, slope = torch.cat([given, loops], 1), float(self.negative_slope)
        return joint_scores(attr, self.lin_edge.weight, self.att, key, query, ends, slope, graph)

    def edge_update(
        self,
        x_j: Tensor,
        x_i: Tensor,
        edge_attr: OptTensor,
        index: Tensor,
        ptr: OptTensor,
        dim_size: Optional[int],  # noqa: UP045 (PyG cannot read the newer spelling)
    ) -> Tensor:
        # Weights in fp32 make the messages and their sum fp32 too.
        return super().edge_update(widen(x_j), x_i, edge_attr, index, ptr, dim_size)


GATv2Conv._definition = GATv2Conv
