"""GATConv and GATv2Conv against PyG's own."""

import pytest
import torch

from pyg_magna import backend
from tests.layers import PAIRS
from tests.support import (
    TOLERANCES,
    assert_close,
    assert_same_function,
    awkward_graph,
    features,
    hub_graph,
    leaves,
    randomise,
)

OPTIONS = [
    {},
    {"concat": False, "residual": True, "bias": False},
    {"add_self_loops": False, "negative_slope": 0.5},
    {"edge_dim": 2},
    {"edge_dim": 5},
    {"edge_dim": 70},
    {"edge_dim": 2, "fill_value": "add"},
    {"edge_dim": 2, "fill_value": "min"},
    {"edge_dim": 2, "fill_value": "mul"},
    {"edge_dim": 2, "fill_value": 2.0},
    {"edge_dim": 2, "add_self_loops": False},
]


each_version = pytest.mark.parametrize("version", ["gat", "gatv2"])


def twins(version, device, in_channels=4, dtype=torch.double, **options):
    pygs = randomise(PAIRS[version][1](in_channels, 5, heads=3, **options))
    ours = PAIRS[version][0](in_channels, 5, heads=3, **options)
    ours.load_state_dict(pygs.state_dict())
    return ours.to(device, dtype), pygs.to(device, dtype)


def check(ours, pygs, x, edge_index, /, **inputs):
    attr = ours.edge_dim and features(edge_index.size(1), ours.edge_dim, device=edge_index.device)
    out, (edges, weights) = ours(x, edge_index, attr, return_attention_weights=True)
    expected, (expected_edges, expected_weights) = pygs(
        x, edge_index, attr, return_attention_weights=True
    )
    assert torch.equal(edges, expected_edges)
    out, expected = (
        torch.cat([a.flatten(), b.flatten()])
        for a, b in [(out, weights), (expected, expected_weights)]
    )
    named = [leaves(conv, edge_attr=attr, **inputs) for conv in (ours, pygs)]
    assert_same_function(out, expected, *named)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@each_version
def test_options(version, options, device, path):
    x = features(12, 4, device=device)
    check(*twins(version, device, **options), x, awkward_graph(device=device), x=x)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("widths", [4, (4, 4)])
@each_version
def test_two_node_sets(version, options, widths, device, path):
    x = features(12, 4, device=device), features(7, 4, device=device)
    edge_index = awkward_graph(12, 7, device=device)
    check(*twins(version, device, widths, **options), x, edge_index, x_src=x[0], x_dst=x[1])


@pytest.mark.parametrize("nodes", [12, 300])
@each_version
def test_edge_features_across_blocks_of_rows(version, nodes, device):
    x = features(nodes, 4, device=device)
    check(*twins(version, device, edge_dim=7), x, hub_graph(nodes, device), x=x)


@each_version
def test_a_replaced_edge_weight_of_another_shape_is_refused(version, device):
    ours, _ = twins(version, device, edge_dim=2)
    ours.lin_edge.weight = torch.nn.Parameter(ours.lin_edge.weight[:7])
    x, attr = features(12, 4, device=device), features(46, 2, device=device)
    with pytest.raises((ValueError, RuntimeError), match=r"do not fit|shape"):
        ours(x, awkward_graph(device=device), attr)


@pytest.mark.parametrize("size", [None, (12, 7), (12, 20)])
def test_no_target_features(size, device, path):
    ours, pygs = twins("gat", device, (4, 6), residual=True)
    args = (features(12, 4, device=device), None), awkward_graph(12, 7, device=device), None, size
    assert_same_function(ours(*args), pygs(*args), {"x": args[0][0]})


@each_version
def test_hubs(version, device):
    x = features(12, 4, device=device)
    with backend("fused"):
        check(*twins(version, device, edge_dim=2), x, hub_graph(device=device), x=x)


@pytest.mark.parametrize("edge_dim", [None, 2])
@pytest.mark.parametrize("two_sets", [False, True])
def test_gatv2_with_shared_weights(edge_dim, two_sets, device, path):
    x, other = features(12, 4, device=device), features(12, 4, device=device)
    convs = twins("gatv2", device, share_weights=True, edge_dim=edge_dim)
    check(*convs, (x, other) if two_sets else x, awkward_graph(device=device), x=x)


def test_gatv2_names_what_pyg_only_asserts(path):
    conv, x, edges = twins("gatv2", "cpu")[0], features(12, 4), awkward_graph()
    with pytest.raises(ValueError, match="'x'"):
        conv((x, None), edges)
    with pytest.raises(ValueError, match="'edge_dim'"):
        conv(x, edges, features(46, 2))


def test_edge_features_without_edge_dim_are_ignored(device, path):
    ours, pygs = twins("gat", device)
    args = (
        features(12, 4, device=device),
        awkward_graph(device=device),
        features(46, 2, device=device),
    )
    assert_close(ours(*args), pygs(*args))


def test_returned_weights_carry_the_dropout_mask(device, path):
    conv, _ = twins("gat", device, dropout=0.5, bias=False)
    x = features(12, 4, device=device)
    out, (edges, weights) = conv(x, awkward_graph(device=device), return_attention_weights=True)
    messages = conv.lin(x).view(-1, 3, 5)[edges[0]] * weights.unsqueeze(-1)
    expected = messages.new_zeros(12, 3, 5).index_add(0, edges[1], messages).flatten(1)
    assert 0.3 < (weights == 0).double().mean() < 0.7
    assert_same_function(out, expected, leaves(conv, x=x), retain=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("autocast", [True, False])
@each_version
def test_half_precision(version, dtype, autocast, device, path):
    # A slope of 1 keeps a score that rounds across zero from changing the gradient.
    options = {"edge_dim": 2, "residual": True, "negative_slope": 1.0}
    stored = torch.float if autocast else dtype
    ours, pygs = (conv.to(stored) for conv in twins(version, device, dtype=dtype, **options))
    x, attr = (features(*shape, device=device, dtype=dtype) for shape in [(12, 4), (46, 2)])
    edges = awkward_graph(device=device)
    with torch.autocast(device.type, dtype, enabled=autocast):
        (out, (_, weights)), (theirs, (_, their_weights)) = (
            conv(x.to(stored), edges, attr.to(stored), return_attention_weights=True)
            for conv in (ours, pygs)
        )
    assert (out.dtype, weights.dtype) == (theirs.dtype, their_weights.dtype)
    expected = pygs.double()(x.double(), edges, attr.double())
    inputs = (leaves(conv, x=x, edge_attr=attr) for conv in (ours, pygs))
    assert_same_function(out, expected, *inputs, TOLERANCES[dtype])
