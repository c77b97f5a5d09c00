"""Each layer beside what it must equal: PyG's own layer, or its reference implementation."""

import pytest
import torch
import torch_geometric.nn

from pyg_magna import backend, nn
from tests.support import randomise


class ReferenceMAGNAConv(nn.MAGNAConv):
    def forward(self, *args, **kwargs):
        with backend("reference"):
            return super().forward(*args, **kwargs)


class TransformerLikeGAT:
    """Takes GATConv's arguments, so that one test serves both."""

    def __init__(self, *sizes, add_self_loops=None, negative_slope=None, residual=False, **options):
        super().__init__(*sizes, beta=residual, **options)


class APPNPLikeGAT:
    """Takes GATConv's arguments too, and has a parameter. Edge features give the weights."""

    def __init__(self, *sizes, **options):
        own = {"dropout", "add_self_loops", "aggr", "flow"}
        super().__init__(K=3, alpha=0.2, **{name: options[name] for name in own & options.keys()})
        self.scale = torch.nn.Parameter(torch.ones(()))

    def forward(self, x, edge_index, edge_attr=None):
        weight = None if edge_attr is None else edge_attr.sum(1).sigmoid()
        return super().forward(self.scale * x, edge_index, weight)


class OurTransformer(TransformerLikeGAT, nn.TransformerConv):
    pass


class PyGTransformer(TransformerLikeGAT, torch_geometric.nn.TransformerConv):
    propagate = torch_geometric.nn.MessagePassing.propagate  # Or it would ignore masks.


class OurAPPNP(APPNPLikeGAT, nn.APPNP):
    pass


class PyGAPPNP(APPNPLikeGAT, torch_geometric.nn.APPNP):
    propagate = torch_geometric.nn.MessagePassing.propagate


PAIRS = {
    "gat": (nn.GATConv, torch_geometric.nn.GATConv),
    "gatv2": (nn.GATv2Conv, torch_geometric.nn.GATv2Conv),
    "magna": (nn.MAGNAConv, ReferenceMAGNAConv),
    "transformer": (OurTransformer, PyGTransformer),
    "appnp": (OurAPPNP, PyGAPPNP),
}


def pairs_except(*names):
    kept = {name: pair for name, pair in PAIRS.items() if name not in names}
    return pytest.mark.parametrize("pair", kept.values(), ids=kept)


each_pair = pairs_except()
each_attention_pair = pairs_except("appnp")  # With projections and two node sets.
each_gat_like_pair = pairs_except("transformer", "appnp")  # With `edge_update` and loop features.


def twins(pair, build=lambda layer: layer(4, 5, heads=3), device="cpu"):
    """What ``build`` makes of each class, with equal parameters, in fp64."""
    ours, theirs = (randomise(build(layer)).to(device).double() for layer in pair)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs
