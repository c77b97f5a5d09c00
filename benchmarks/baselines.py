"""Baselines for the Planetoid table, from PyG's own layers and transforms."""

import torch
from torch_geometric import transforms
from torch_geometric.nn import APPNP, GCNConv, Linear

from pyg_magna.ops.dropout import dropout
from pyg_magna.ops.projection import project
from pyg_magna.tasks.settings.options import Model


class GCN(torch.nn.Module):
    def __init__(
        self, in_channels, out_channels, *, hidden_channels: int, num_layers: int, dropout: float
    ):
        super().__init__()
        widths = [in_channels, *[hidden_channels] * (num_layers - 1), out_channels]
        self.convs = torch.nn.ModuleList(
            GCNConv(*pair, cached=True) for pair in zip(widths, widths[1:], strict=False)
        )
        self.dropout = dropout

    def forward(self, x, edge_index):
        for conv in self.convs[:-1]:
            x = dropout(conv(x, edge_index).relu(), self.dropout, self.training)
        return self.convs[-1](x, edge_index)


class PredictThenPropagate(torch.nn.Module):
    def __init__(
        self,
        in_channels,
        out_channels,
        *,
        hidden_channels: int,
        K: int,
        alpha: float,
        dropout: float,
    ):
        super().__init__()
        self.lin_in = Linear(in_channels, hidden_channels)
        self.lin_out = Linear(hidden_channels, out_channels)
        self.appnp, self.dropout = APPNP(K, alpha, cached=True), dropout

    def forward(self, x, edge_index):
        x = dropout(project(self.lin_in, x).relu(), self.dropout, self.training)
        return self.appnp(self.lin_out(x), edge_index)


MODELS = {"gcn": Model(GCN), "appnp": Model(PredictThenPropagate)}
# GAT's own recipe runs on these graphs.
GRAPHS = {
    "gat-two-hop": transforms.TwoHop(),
    "gat-gdc": transforms.GDC(
        diffusion_kwargs={"method": "ppr", "alpha": 0.15, "eps": 1e-4},
        sparsification_kwargs={"method": "threshold", "avg_degree": 16},
        exact=False,
    ),
}
