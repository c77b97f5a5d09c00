import torch_geometric.nn
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor, PairTensor

from pyg_magna.graph import Graph
from pyg_magna.nn.conv.drop_in import GATDropIn, Pair
from pyg_magna.nn.conv.edge_inputs import slot_features
from pyg_magna.nn.conv.edges import EdgeList, Edges, Output
from pyg_magna.nn.conv.share import current_share
from pyg_magna.nn.precision import pyg_dtype
from pyg_magna.nn.reference._magna_utils import append_loops, to_edge_list
from pyg_magna.ops.feature_scores import joint_scores
from pyg_magna.ops.projection import project
from pyg_magna.ops.propagate import Operands


class GATv2Conv(GATDropIn, torch_geometric.nn.GATv2Conv, fuses=True):
    """PyG's :class:`~torch_geometric.nn.conv.GATv2Conv` on fused kernels.

    Arguments, ``state_dict`` and results are PyG's, except that scores and sums stay in fp32 when
    the features are fp16 or bf16.
    """

    def forward(
        self,
        x: Tensor | PairTensor,
        edge_index: Adj,
        edge_attr: OptTensor = None,
        return_attention_weights: bool | None = None,
    ) -> Output:
        """Runs the layer, with the arguments of PyG's."""
        lin_l, lin_r, lin_edge, att = self.lin_l, self.lin_r, self.lin_edge, self.att
        x_src, x_dst = nodes = self._node_features(x, lin_l, lin_r, att.device)
        if x_dst is None:
            raise ValueError("'x' must hold the features of both node sets")
        edges = self._edges(edge_index, nodes, att, attr=edge_attr, lin_edge=lin_edge)

        fused = self._runs_fused(x_src, edges, lin_edge)
        value = query = project(lin_l, x_src, internal=fused)
        if not (self.share_weights and isinstance(x, Tensor)):
            query = project(lin_r, x_dst, internal=fused)
        dtype, return_weights = pyg_dtype(value, att), bool(return_attention_weights)
        if not fused:
            return self._attend_reference(
                edges, (value, query), x_dst=x_dst, dtype=dtype, return_weights=return_weights
            )

        graph, bias = edges.prepare(), self._kernel_bias(dtype)
        if edges.attr is None:
            own_query = None if query is value else query
            operands = Operands(value=value, query=own_query, att_src=att, bias=bias)
            slope, pair = self.negative_slope, "sum"
        else:  # Edge features lie inside the LeakyReLU, so another operator finds the whole score.
            score = self._score(value, query, edges.attr, edges, graph)
            operands, slope, pair = Operands(value=value, edge_score=score, bias=bias), 1.0, ""
        return self._attend_fused(
            edges,
            graph,
            operands,
            x_dst=x_dst,
            dtype=dtype,
            return_weights=return_weights,
            slope=slope,
            pair=pair,
        )

    def _score(
        self, key: Tensor, query: Tensor, attr: Tensor, edges: Edges, graph: Graph
    ) -> Tensor:
        attr = slot_features(attr, edges, self.fill_value, graph)
        ends = append_loops(to_edge_list(edges.adj), edges.num_loops())
        slope, share = float(self.negative_slope), current_share()
        weight, att = share.own_heads(self.lin_edge.weight, dim=0), share.own_heads(self.att, dim=1)
        key, query = share.to_heads(key, query)
        return joint_scores(attr, weight, att, key, query, ends, slope, graph)

    def _edge_weights(self, listed: EdgeList, x: Pair, edge_attr: OptTensor) -> Tensor:
        edge_index, nodes, size = self._pair_inputs(listed, x)
        return self.edge_updater(edge_index, x=nodes, edge_attr=edge_attr, size=size)
