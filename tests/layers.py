"""Each layer beside what it must equal: PyG's own layer, or its reference implementation."""

import pytest
import torch_geometric.nn

from pyg_magna import backend, nn
from tests.support import randomise


class ReferenceMAGNAConv(nn.MAGNAConv):
    def forward(self, *args, **kwargs):
        with backend("reference"):
            return super().forward(*args, **kwargs)


PAIRS = {
    "gat": (nn.GATConv, torch_geometric.nn.GATConv),
    "gatv2": (nn.GATv2Conv, torch_geometric.nn.GATv2Conv),
    "magna": (nn.MAGNAConv, ReferenceMAGNAConv),
}
each_pair = pytest.mark.parametrize("pair", PAIRS.values(), ids=PAIRS)


def twins(pair, build=lambda layer: layer(4, 5, heads=3), device="cpu"):
    """What ``build`` makes of each class, with equal parameters, in fp64."""
    ours, theirs = (randomise(build(layer)).to(device).double() for layer in pair)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs
