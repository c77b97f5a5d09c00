"""The models that node tasks train."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_magna.nn import MAGNA, GATConv
from pyg_magna.ops.dropout import dropout


class GAT(torch.nn.Module):
    """The network of Velickovic et al. (2018): concatenated heads with ELU, then averaged heads."""

    def __init__(
        self, in_channels: int, out_channels: int, channels: int = 8, heads: int = 8,
        num_layers: int = 2, out_heads: int = 1, dropout: float = 0.0, skip: bool = False,
    ) -> None:  # fmt: skip
        super().__init__()
        if num_layers < 1 or not 0 <= dropout <= 1:
            raise ValueError("'num_layers' must be 1 or more, and 'dropout' must lie in [0, 1]")
        self.dropout, self.skip = dropout, skip
        widths = [in_channels] + [channels * heads] * (num_layers - 1)
        self.hidden = torch.nn.ModuleList(
            GATConv(width, channels, heads, dropout=dropout) for width in widths[:-1]
        )
        self.last = GATConv(widths[-1], out_channels, out_heads, concat=False, dropout=dropout)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        for layer, conv in enumerate(self.hidden):
            out = conv(x, edge_index)
            x = F.elu(out + x if self.skip and layer > 0 else out)
            x = dropout(x, self.dropout, self.training)
        return self.last(x, edge_index)


def magna(
    in_channels: int, out_channels: int, hidden_channels: int = 64, num_layers: int = 1,
    **options: Any,
) -> MAGNA:  # fmt: skip
    return MAGNA(in_channels, hidden_channels, num_layers, out_channels, **options)
