from torch import Tensor

from pyg_magna.graph import Graph, prepare_types
from pyg_magna.graph.adjacency import check_range
from pyg_magna.nn.conv.magna_conv import FusedDiffusion
from pyg_magna.nn.reference import rmagna_conv as definition
from pyg_magna.nn.reference.magna_conv import Edges
from pyg_magna.ops.dispatch import can_read_values
from pyg_magna.ops.groups import take_groups


class RMAGNAConv(FusedDiffusion, definition.RMAGNAConv):
    __doc__ = definition.RMAGNAConv.__doc__

    def _slot_scores(self, edges: Edges, graph: Graph) -> Tensor:
        relations = prepare_types(edges.type, edges.attr.size(0), edges.size[1])
        return take_groups(self._type_scores(edges), relations)

    def _check_ranges(self, edges: Edges) -> None:
        super()._check_ranges(edges)
        if can_read_values(edges.type):
            check_range("edge_type", "relation", edges.type, edges.attr.size(0))
