"""Baselines and ablations for the accuracy tables."""

from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch_geometric import transforms
from torch_geometric.nn import APPNP, GCNConv, Linear

from pyg_magna.nn import GATConv, MAGNAConv
from pyg_magna.nn.models import gated_magna
from pyg_magna.ops.dropout import dropout
from pyg_magna.ops.projection import project
from pyg_magna.tasks.nodes import models
from pyg_magna.tasks.settings.options import Model

PRESETS = Path(__file__).parent / "presets"
# `gat` changes no setting. `available` replaces the layers instead.
ABLATIONS = {"one-hop": {"options.K": 1}, "uniform": {"options.uniform": True}, "gat": {}}
# The arguments that the README gives MAGNAConv.
SWAP = {"K": 3, "alpha": 0.2, "theta": "gate", "hop_dropout": 0.3, "share_weights": True}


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


class Example(torch.nn.Module):
    """The two layers of PyG's examples/gat.py, with either convolution."""

    def __init__(self, in_channels, out_channels, *, conv: str):
        super().__init__()
        layer = {"gat": GATConv, "magna": partial(MAGNAConv, **SWAP)}[conv]
        self.conv1 = layer(in_channels, 8, heads=8, dropout=0.6)
        self.conv2 = layer(64, out_channels, heads=1, concat=False, dropout=0.6)

    def forward(self, x, edge_index):
        x = F.elu(self.conv1(x, edge_index))
        return self.conv2(dropout(x, 0.6, self.training), edge_index)


def _gat_conv(*args, **options):
    """GATConv in the place of a MAGNAConv, without the arguments that only that has."""
    own = "K", "alpha", "theta", "share_weights"
    return GATConv(*args, **{name: value for name, value in options.items() if name not in own})


@contextmanager
def available(*, gat=False):
    """Let `train` use the models of this file. With ``gat``, its MAGNA models get GAT's layer."""
    with ExitStack() as patches:
        patches.enter_context(patch.dict(models.MODELS, MODELS | {"example": Model(Example)}))
        for module in (models, gated_magna) if gat else ():
            patches.enter_context(patch.object(module, "MAGNAConv", _gat_conv))
        yield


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
