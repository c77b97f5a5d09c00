"""The peers compute our layers, and the check before timing would notice if not."""

import pytest
import torch

from benchmarks import graphs, harness, peers
from pyg_magna.nn import GATConv, MAGNAConv, RMAGNAConv


@pytest.mark.parametrize("peer", [peers.pyg, peers.csr])
@pytest.mark.parametrize("layer", [GATConv, MAGNAConv, RMAGNAConv])
def test_peers_agree(peer, layer):
    edge_index, x = graphs.power_law(50, 300), torch.randn(50, 15, requires_grad=True)
    kinds = [edge_index[0] % 3] if layer is RMAGNAConv else []
    conv = layer(15, 5, *[3 for _ in kinds], heads=3)

    def run(forward):
        return harness.training_step(forward, conv, x, x.detach())()

    expected = run(lambda x: conv(x, edge_index, *kinds))
    harness.check_agreement("peer", run(peer(conv, edge_index, 50, *kinds)), expected)
    with pytest.raises(AssertionError, match="disagrees"):
        harness.check_agreement("peer", run(peer(conv, edge_index.flip(0), 50, *kinds)), expected)
