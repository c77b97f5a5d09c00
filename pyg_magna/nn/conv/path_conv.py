"""One hop of diffusion from a query."""

import torch
from torch import Tensor
from torch.nn import Linear, Parameter
from torch_geometric.nn import MessagePassing

from pyg_magna.kernels.protocol import Paths
from pyg_magna.nn.conv.fused import Fused
from pyg_magna.ops.dispatch import can_read_values, use_fused
from pyg_magna.ops.path_hop import list_messages, path_hop


class PathConv(Fused, MessagePassing, fuses=True):
    r"""Sums, for each query :math:`q`, the messages that its senders pass along typed edges:

    .. math::
        \mathbf{m}_i = \sum_{(j, r, i)} \alpha_{jri} \odot \mathbf{x}_j \odot \mathbf{e}_r, \qquad
        \alpha_{jri} = 2 \, w_{jri} \, \sigma(s_j + b) \,
        \sigma(\mathbf{A}_r \mathbf{q} + \mathbf{a}_r)

    :math:`s_j` is the sender's score for the query, and :math:`w` the edge's weight. A softmax in
    place of the sigmoids would hide how many paths arrive. The attention is a product of one factor
    per sender and one per query and relation, so that no tensor grows with edges times queries.
    """

    def __init__(self, channels: int, num_types: int) -> None:
        super().__init__(aggr="sum", node_dim=0)
        self.channels, self.num_types = channels, num_types
        self.relation = Parameter(torch.empty(num_types, channels))
        self.att_bias = Parameter(torch.empty(1))
        self.lin_att = Linear(channels, num_types * channels)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        torch.nn.init.normal_(self.relation)
        torch.nn.init.zeros_(self.att_bias)
        self.lin_att.reset_parameters()

    def forward(
        self, x: Tensor, score: Tensor, query: Tensor, paths: Paths, cells: Tensor
    ) -> Tensor:
        """The sums at ``cells``, from the senders' ``x`` and ``score`` and ``query [Q, C]``."""
        x = x * (score + self.att_bias).sigmoid().unsqueeze(1)
        relation = (
            2 * self.relation * self.lin_att(query).unflatten(1, self.relation.shape).sigmoid()
        )
        if use_fused(x, self._customisation() or _obstacle(x, paths), self):
            return path_hop(x, relation, paths, cells)

        listed = list_messages(paths)
        edge_index = torch.stack([listed.sender, paths.row.view(-1)[listed.cell].long()])
        factor = relation.flatten(0, 1)[listed.relation] * listed.weight.unsqueeze(1)
        # propagate_type: (x: Tensor, factor: Tensor)
        out = self.propagate(edge_index, x=x, factor=factor, size=(len(x), len(cells)))
        return out.to(torch.result_type(x, relation))

    def message(self, x_j: Tensor, factor: Tensor) -> Tensor:
        return x_j * factor

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.channels}, num_types={self.num_types})"


def _obstacle(x: Tensor, paths: Paths) -> str | None:
    if paths.weight.requires_grad:
        return "'edge_mask' needs a gradient"
    return None if can_read_values(x) else "a dispatch mode or a tensor subclass is in use"
