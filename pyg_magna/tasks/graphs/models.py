"""The models that classify whole graphs."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import global_mean_pool

from pyg_magna.nn import GAM, MAGNA, MAGNABlock, MAGNAConv
from pyg_magna.tasks.settings.options import Model


class PooledMAGNA(torch.nn.Module):
    """MAGNA, the mean over each graph's nodes, and a small network."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        hidden_channels: int = 64,
        num_layers: int = 2,
        **options: Any,
    ) -> None:
        super().__init__()
        self.encoder = MAGNA(
            in_channels, hidden_channels=hidden_channels, num_layers=num_layers, **options
        )
        self.lin_hidden = torch.nn.Linear(hidden_channels, hidden_channels)
        self.lin_out = torch.nn.Linear(hidden_channels, out_channels)

    def forward(
        self, x: Tensor, edge_index: Tensor, batch: Tensor | None = None, **edges: Tensor
    ) -> Tensor:
        pooled = global_mean_pool(self.encoder(x, edge_index, **edges), batch)
        return self.lin_out(self.lin_hidden(pooled).relu())


def gam(in_channels: int, out_channels: int, *, hidden_channels: int = 64, **options: Any) -> GAM:
    return GAM(in_channels, hidden_channels=hidden_channels, out_channels=out_channels, **options)


def gam_with_memory(in_channels: int, out_channels: int, **options: Any) -> GAM:
    return gam(in_channels, out_channels, **{"memory": True} | options)


MODELS = {
    "magna": Model(PooledMAGNA, passes_to=[MAGNA, MAGNABlock, MAGNAConv]),
    "gam": Model(gam, passes_to=[GAM], ignores=["attention_decay"]),
    "gam-memory": Model(gam_with_memory, passes_to=[gam, GAM], ignores=["attention_decay"]),
}
