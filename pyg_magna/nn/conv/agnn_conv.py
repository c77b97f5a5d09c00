import torch
import torch_geometric.nn
from torch import Tensor
from torch_geometric.typing import Adj

from pyg_magna.nn.checks import check_features
from pyg_magna.nn.conv.drop_in import DropIn
from pyg_magna.nn.conv.explainers import AnyWidth
from pyg_magna.nn.conv.fused import per_sample
from pyg_magna.nn.conv.share import current_share
from pyg_magna.nn.precision import pyg_dtype, unit_length, widen
from pyg_magna.nn.reference._magna_utils import append_loops, to_edge_list, used_slots
from pyg_magna.ops.propagate import Operands, Settings


class AGNNConv(DropIn, torch_geometric.nn.AGNNConv, fuses=True):
    """PyG's :class:`~torch_geometric.nn.conv.AGNNConv` on fused kernels.

    Arguments, ``state_dict`` and results are PyG's, except that scores and sums stay in fp32 when
    the features are fp16 or bf16. A row of zeros has a cosine of zero in every precision.
    """

    in_channels = out_channels = AnyWidth()

    def forward(self, x: Tensor, edge_index: Adj) -> Tensor:
        """Runs the layer, with the arguments of PyG's."""
        if not torch.jit.is_scripting():
            return self._forward(x, edge_index)
        # TorchScript compiles only these lines, so a scripted layer runs without this package.
        edges = to_edge_list(edge_index)
        if self.add_self_loops:
            slots = used_slots(edges, edges[1], x.size(0), "replace")
            edges = append_loops(edges, x.size(0))[:, slots]
        out = self.propagate(edges, x=widen(x), x_norm=unit_length(x))
        return out.to(torch.promote_types(x.dtype, self.beta.dtype))

    def _forward(self, x: Tensor, edge_index: Adj) -> Tensor:
        beta = self.beta
        check_features("x", x, None, beta.device, batches=True)
        edges = self._edges(edge_index, (x, x), beta)
        dtype, unit = pyg_dtype(x, beta), unit_length(x)
        if not self._runs_fused(x, edges):
            listed = edges.listed()
            out = per_sample(
                lambda x, unit: self._pass_messages(listed, x=x, x_norm=unit), widen(x), unit
            )
            return out.to(dtype)

        operands = Operands(value=x, key=unit, query=unit, att_src=beta.expand(1, 1, x.size(-1)))
        settings = Settings(heads=1, dtype=dtype, pair="product")
        return current_share().propagate(edges.prepare(), operands, settings)
