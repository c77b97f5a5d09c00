import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from pyg_magna.graph import Graph, Loops, num_edges, prepare_types
from pyg_magna.graph.adjacency import check_range
from pyg_magna.nn import reference
from pyg_magna.nn.checks import check_features, check_per_edge
from pyg_magna.nn.conv.edge_inputs import read_log_weight
from pyg_magna.nn.conv.edges import Edges, Output, count_nodes
from pyg_magna.nn.conv.magna_conv import MAGNAConv
from pyg_magna.nn.conv.share import current_share
from pyg_magna.ops.dispatch import can_read_values
from pyg_magna.ops.groups import take_groups


# In this order, the paper's constructor passes its further arguments to our MAGNAConv's.
class RMAGNAConv(reference.RMAGNAConv, MAGNAConv):  # type: ignore[misc]
    __doc__ = reference.RMAGNAConv.__doc__

    def forward(  # type: ignore[override]
        self,
        x: Tensor,
        edge_index: Adj,
        edge_type: Tensor,
        rel_emb: OptTensor = None,
        return_attention_weights: bool | None = None,
        edge_mask: OptTensor = None,
        edge_weight: OptTensor = None,
    ) -> Output:
        """Runs the forward pass of the module.

        Args:
            x (torch.Tensor): The input node features.
            edge_index (torch.Tensor or SparseTensor): The edge indices.
            edge_type (torch.Tensor): The relation of each edge.
            rel_emb (torch.Tensor, optional): The relation embeddings, unless the layer owns them.
                (default: :obj:`None`)
            return_attention_weights (bool, optional): As for :class:`MAGNAConv`.
                (default: :obj:`None`)
            edge_mask (torch.Tensor, optional): One boolean per edge. Where it is :obj:`False`, the
                edge gets a weight of exactly zero. (default: :obj:`None`)
            edge_weight (torch.Tensor, optional): As for :class:`MAGNAConv`. (default: :obj:`None`)
        """
        if not isinstance(x, Tensor):
            raise ValueError("'x' must be one tensor: join node sets with 'to_homogeneous()'")
        parameter = self._any_parameter()
        loops: Loops = self._loops()  # type: ignore[assignment]
        check_features("x", x, self.lin, parameter.device, batches=True)
        size = count_nodes(edge_index, x, x, None, loops, self.flow)
        rel_emb = self._embeddings(rel_emb)
        check_features("rel_emb", rel_emb, self.lin_rel, x.device)
        count = num_edges(edge_index)
        check_per_edge("edge_type", edge_type, count, x.device, torch.int64, torch.int32)
        return self._forward(
            x,
            x,
            Edges(edge_index, *size, loops, self.flow, attr=rel_emb, edge_type=edge_type),
            log_weight=read_log_weight(edge_index, edge_weight, edge_mask, parameter),
            parameter=parameter,
            return_weights=bool(return_attention_weights),
        )

    def _edge_term(self, attr: Tensor, edges: Edges, graph: Graph | None = None) -> Tensor:
        edge_type, relations = edges.edge_type, attr.size(0)
        assert edge_type is not None
        if graph is not None:
            by_type = prepare_types(edge_type, relations, edges.num_targets)
            return take_groups(current_share().own_heads(self._term_by_type(attr), dim=1), by_type)
        if can_read_values(edge_type):
            check_range("edge_type", "relation", edge_type, relations)
        return self._term_by_slot(attr, edge_type, edges.num_targets)
