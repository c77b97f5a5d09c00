"""The plain layers against their dense equations."""

import pytest
import torch
from torch_geometric.utils import to_torch_csr_tensor

from pyg_magna.nn.reference import MAGNABlock, MAGNAConv, RMAGNAConv
from tests import oracle

# A duplicate, a self-loop, and node 4, which no edge enters.
EDGE_INDEX = torch.tensor([[0, 0, 1, 2, 3, 4, 4, 2], [1, 1, 1, 1, 0, 0, 3, 3]])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"add_self_loops": False, "concat": False, "residual": True},
        {"top_k": 2, "share_weights": True},
        {"theta": "learn", "edge_dim": 3},
        {"theta": "gate"},
    ],
)
@pytest.mark.parametrize("bipartite", [False, True])
def test_magna_conv(options, bipartite):
    conv = MAGNAConv(6, 4, heads=2, K=3, **options).double()
    x = torch.randn(5, 6, dtype=torch.double)
    x = (x, x[:4].cos()) if bipartite else x
    edge_attr = conv.edge_dim and torch.randn(8, 3, dtype=torch.double)
    assert str(conv) == "MAGNAConv(6, 4, heads=2, K=3, alpha=0.15)"
    expected, _ = oracle.magna(conv, x, EDGE_INDEX, edge_attr)
    assert torch.allclose(conv(x, EDGE_INDEX, edge_attr), expected)


def test_magna_conv_with_a_sparse_matrix():
    conv, x, edge_index = MAGNAConv(6, 4, heads=2), torch.randn(5, 6), EDGE_INDEX[:, 1:]
    adj_t = to_torch_csr_tensor(edge_index.flip(0), size=5)
    assert torch.allclose(conv(x, adj_t), conv(x, edge_index), atol=1e-6)


def test_rmagna_conv():
    conv = RMAGNAConv(6, 4, num_relations=3, heads=2).double()
    x, edge_type = torch.randn(5, 6, dtype=torch.double), torch.arange(8) % 3
    expected, _ = oracle.magna(conv, x, EDGE_INDEX, edge_type=edge_type)
    assert torch.allclose(conv(x, EDGE_INDEX, edge_type), expected)


def test_magna_block():
    block, x = MAGNABlock(6, heads=2).double(), torch.randn(5, 6, dtype=torch.double)
    h = x + block.lin_out(oracle.magna(block.conv, block.norm_conv(x), EDGE_INDEX)[0])
    expected = h + block.lin_ff2(block.lin_ff1(block.norm_ff(h)).relu())
    assert torch.allclose(block(x, EDGE_INDEX), expected)
