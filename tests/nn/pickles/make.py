"""Writes 0.3.0.pt. Run it with release 0.3.0 on the path: the test loads what that pickled."""

from pathlib import Path

import torch
import torch_geometric.nn

import pyg_magna
from pyg_magna import nn

BUILDERS = {
    "gat": lambda: nn.GATConv(4, 5, 3),
    "gatv2": lambda: nn.GATv2Conv(4, 5, 3),
    "agnn": lambda: nn.AGNNConv(),
    "magna": lambda: nn.MAGNAConv(4, 5, 3, K=2, theta="learn", edge_dim=2, residual=True),
    "cosine": lambda: nn.MAGNAConv((4, 4), 5, 3, K=1, score="cosine"),
    "pairs": lambda: nn.MAGNAConv(4, 5, 3, K=1, score="gatv2", edge_dim=2),
    "rmagna": lambda: nn.RMAGNAConv(4, 5, 3, heads=3, K=1),
    "model": lambda: nn.MAGNA(4, 15, 1, 2, dropout=0.5, heads=3, K=2),
    "accelerated": lambda: pyg_magna.accelerate(torch_geometric.nn.GAT(4, 15, 1, heads=3)),
    "gam": lambda: nn.GAM(4, 3, 2),
}


def build(name):
    torch.manual_seed(0)
    return BUILDERS[name]().eval()


def run(name, module):
    torch.manual_seed(0)
    x, edges = torch.randn(12, 4), torch.randint(12, (2, 46))
    return module(x, edges, *([edges[0] % 3] if name == "rmagna" else []))


if __name__ == "__main__":
    assert pyg_magna.__version__ == "0.3.0" and not hasattr(nn, "conv")
    with pyg_magna.backend("reference"), torch.no_grad():
        modules = {name: build(name) for name in BUILDERS}
        outputs = {name: run(name, module) for name, module in modules.items()}
    for module in torch.nn.ModuleList(modules.values()).modules():
        if hasattr(module, "inspector"):
            module.inspector._source_dict.clear()  # It holds the source of PyG's classes.
    torch.save((modules, outputs), Path(__file__).with_name("0.3.0.pt"))
