import torch
from torch import Tensor
from torch_geometric.nn import BatchNorm, Linear
from torch_geometric.typing import Adj
from torch_geometric.utils import degree

from pyg_magna.graph import check_edges, endpoints
from pyg_magna.nn.conv.share import current_share
from pyg_magna.ops.dispatch import check_reference_edges


class CountEncoder(torch.nn.Module):
    """A linear map of the standardised logarithm of one count per node, such as its degree.

    In evaluation, it standardises with the mean and variance that training saw.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        # The large `eps` keeps the few other degrees of a nearly regular graph from blowing up.
        self.norm = BatchNorm(1, eps=0.01, momentum=None, affine=False, allow_single_element=True)
        self.lin = Linear(1, channels, bias=False)

    def reset_parameters(self) -> None:
        self.norm.reset_parameters()
        self.lin.reset_parameters()

    def forward(self, count: Tensor) -> Tensor:
        return self.lin(self.norm(count.log1p().to(self.lin.weight.dtype).unsqueeze(1)))


def in_degree(x: Tensor, edge_index: Adj) -> Tensor:
    """The number of edges that enter each row of ``x``. A bad index is refused as a layer would."""
    check_edges(edge_index, x.device)
    share = current_share()
    nodes = share.num_nodes(x.size(-2))
    check_reference_edges(edge_index, nodes, nodes)
    return share.own_rows(degree(endpoints(edge_index)[1].long(), nodes, torch.float))


def l1_norm(x: Tensor) -> Tensor:
    """Of each row of a dense or sparse matrix."""
    return (x.abs() @ torch.ones(x.size(1), 1, dtype=x.dtype, device=x.device)).squeeze(1)
