import torch_geometric.nn
from torch import Tensor
from torch_geometric.typing import Adj

from pyg_magna.graph import prepare
from pyg_magna.nn.conv.drop_in import DropIn, StockGraph, output_dtype
from pyg_magna.nn.reference.magna_utils import check_features, unit_length, widen
from pyg_magna.ops.propagate import propagate
from pyg_magna.ops.propagate.arguments import Operands, Settings


class AGNNConv(DropIn, torch_geometric.nn.AGNNConv):
    """PyG's :class:`~torch_geometric.nn.conv.AGNNConv` on fused kernels.

    Arguments, ``state_dict`` and results are PyG's, except that scores and sums stay in fp32 when
    the features are fp16 or bf16. A row of zeros has a cosine of zero in every precision.
    """

    # PyG reads this from the source of the first class with this name:
    # propagate_type: (x: Tensor, x_norm: Tensor)

    def forward(self, x: Tensor, edge_index: Adj) -> Tensor:
        check_features("x", x, None, self.beta.device)
        edges = StockGraph.of(self, edge_index, x, x, None, None, None)
        dtype = output_dtype(x, self.beta, projected=False)
        unit = unit_length(x)
        if not self._takes(x, edges):
            return self.propagate(edges.looped(), x=widen(x), x_norm=unit).to(dtype)

        edges = edges.settled(returns_attention=False)
        operands = Operands(x, unit, unit, self.beta.expand(1, 1, x.size(1)))
        graph = prepare(edges.adj, *edges.size, edges.loops)
        return propagate(graph, operands, Settings(1, dtype, pair="product"))


AGNNConv._definition = AGNNConv
