import pytest
import torch
import torch.nn.functional as F
from torch_geometric.data import HeteroData

from pyg_magna import backend
from pyg_magna.nn import MAGNA, MAGNABlock
from tests import oracle
from tests.support import (
    assert_close,
    assert_same_function,
    awkward_graph,
    features,
    leaves,
    randomise,
)


@pytest.mark.parametrize("norm", [True, False])
@pytest.mark.parametrize("feed_forward", [True, False])
def test_block_equation(norm, feed_forward, path):
    block = randomise(MAGNABlock(15, 3, norm=norm, feed_forward=feed_forward, K=2).double())
    x, edges = features(12, 15), awkward_graph()

    def normed(x, layer):
        return F.layer_norm(x, [15], layer.weight, layer.bias) if norm else x

    h = x + oracle.magna(block.conv, normed(x, block.norm_conv), edges)[0] @ block.lin_out.weight.T
    if feed_forward:
        h = h + block.lin_ff2(block.lin_ff1(normed(h, block.norm_ff)).relu())
    assert_same_function(block(x, edges), h, leaves(block, x=x))
    assert_close(block(x, edges, return_attention_weights=True)[0], h)


def test_a_relational_block_on_a_heterogeneous_graph(device):
    data = HeteroData()
    data["a"].x, data["b"].x = features(12, 15), features(7, 15)
    data["a", "to", "b"].edge_index, data["b", "to", "b"].edge_index = (
        awkward_graph(12, 7),
        awkward_graph(7, 7),
    )
    joined = data.to_homogeneous().to(device)
    block = MAGNABlock(15, 3, num_relations=2).to(device).double()
    outs = []
    for name in "fused", "reference":
        with backend(name):
            outs.append(block(joined.x, joined.edge_index, joined.edge_type))
    assert_same_function(*outs, leaves(block))


@pytest.mark.parametrize("jk", [None, "cat", "max", "lstm"])
@pytest.mark.parametrize("out_channels", [None, 3])
def test_every_parameter_trains_and_resets(jk, out_channels):
    model = MAGNA(-1, 15, 2, out_channels, dropout=0.2, jk=jk, heads=3)
    out = model(torch.randn(12, 4), awkward_graph(), batch=torch.zeros(12).long())
    assert out.shape == (12, out_channels or 15)
    out.square().sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())
    for parameter in model.parameters():
        parameter.data.fill_(7)
    model.reset_parameters()
    assert not any((parameter == 7).any() for parameter in model.parameters())


def binary_tree(depth):
    """Edges towards the root in sampling order, and the nodes and edges of each hop."""
    child = torch.arange(1, 2 ** (depth + 1) - 1)
    counts = [2**hop for hop in range(depth + 1)]
    return torch.stack([child, (child - 1) // 2]), counts, counts[1:]


@pytest.mark.parametrize("depth", [6, 7])
def test_trimming_cuts_k_hops_a_block(depth):
    model = MAGNA(4, 15, 3, heads=3, K=2, edge_dim=2).double()
    edges, *counts = binary_tree(depth)
    x, attr = features(edges.size(1) + 1, 4), features(edges.size(1), 2)
    trimmed = model(x, edges, None, attr, None, None, *counts)
    assert model.receptive_field == 6 and len(trimmed) == 2 ** (depth - 3) - 1
    assert_close(trimmed[:1], model(x, edges, edge_attr=attr)[:1])


def test_trimming_a_shallow_sample_is_refused():
    edges, *counts = binary_tree(3)
    with pytest.raises(ValueError, match="receptive field of 6"):
        MAGNA(4, 8, 3, K=2)(torch.randn(15, 4), edges, None, None, None, None, *counts)
