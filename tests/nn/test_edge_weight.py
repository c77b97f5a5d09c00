"""``edge_weight`` multiplies exp(score) before the softmax's sum."""

import pytest
import torch

from pyg_magna.nn import MAGNA, MAGNABlock, MAGNAConv, RMAGNAConv
from tests import oracle
from tests.support import (
    assert_close,
    assert_same_function,
    awkward_graph,
    features,
    leaves,
    randomise,
)


def weights_for(edge_index):
    """Some are 0, and so are all that enter node 2."""
    weight = torch.rand(edge_index.size(1), dtype=torch.double).to(edge_index.device) * 3
    return (weight * (weight > 0.7) * (edge_index[1] != 2)).requires_grad_()


@pytest.mark.parametrize("targets", [12, 7])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"add_self_loops": False, "edge_dim": 2},
        {"top_k": 2},
        {"top_k": 2, "score": "dot"},
        {"theta": "gate", "concat": False},
        *({"edge_dim": 2, "fill_value": fill} for fill in ("mean", "add", "max")),
    ],
    ids=str,
)
def test_against_the_dense_equations(options, targets, device, path):
    conv = randomise(MAGNAConv(4, 5, 3, K=3, **options).to(device).double())
    source, edges = features(12, 4, device=device), awkward_graph(12, targets, device=device)
    x = source if targets == 12 else (source, features(7, 4, device=device))
    attr, weight = conv.edge_dim and features(46, 2, device=device), weights_for(edges)
    expected, matrix = oracle.magna(conv, x, edges, attr, edge_weight=weight)
    inputs = leaves(conv, x=source, edge_attr=attr, edge_weight=weight)
    assert_same_function(conv(x, edges, attr, edge_weight=weight), expected, inputs, retain=True)

    out, (listed, alpha) = conv(x, edges, attr, None, True, weight)
    assert_same_function(out, expected, inputs)
    found = alpha.new_zeros(targets, 12, 3).index_put(tuple(listed.flip(0)), alpha, accumulate=True)
    assert_close(found, matrix.permute(1, 2, 0))


@pytest.mark.parametrize("loops", [True, False])
def test_zero_is_a_mask_with_a_zero_gradient(loops, device, path):
    conv = randomise(RMAGNAConv(4, 5, 3, heads=3, K=2, add_self_loops=loops).to(device).double())
    x, edges = features(12, 4, device=device), awkward_graph(device=device)
    args, weight, mask = (x, edges, edges[0] % 3), weights_for(edges), edges[0] != 5
    out = conv(*args, edge_mask=mask, edge_weight=weight)
    expected, _ = oracle.magna(conv, x, edges, None, args[2], None, mask, weight)
    assert_same_function(out, expected, leaves(conv, edge_weight=weight), retain=True)
    (grad,) = torch.autograd.grad(out.square().sum(), weight)
    assert (grad[weight == 0] == 0).all() and grad.count_nonzero() > 10
    assert torch.equal(conv(*args, edge_weight=mask.int()), conv(*args, edge_mask=mask))


@pytest.mark.parametrize("build", [lambda: MAGNABlock(15, 3), lambda: MAGNA(15, 15, 2, heads=3)])
def test_a_whole_weight_counts_as_that_many_edges(build, path):
    module, x, edges = build().double(), features(12, 15), awkward_graph()
    count = torch.randint(3, (46,))
    assert_close(module(x, edges, edge_weight=count), module(x, edges.repeat_interleave(count, 1)))


def test_a_hidden_edge_may_hold_anything(path):
    conv, x, edges = MAGNAConv(4, 5, 3, edge_dim=2).double(), features(12, 4), awkward_graph()
    attr, weight = features(46, 2), weights_for(edges)
    spoilt = attr.masked_fill((weight == 0).unsqueeze(1), torch.nan)
    outs = [conv(x, edges, given, edge_weight=weight) for given in (spoilt, attr)]
    assert_same_function(*outs, leaves(conv), retain=True)


@pytest.mark.parametrize(
    "weight",
    [-torch.ones(46), torch.ones(45), torch.ones(46, 1), [1.0] * 46, torch.ones(46, device="meta")],
    ids=["negative", "short", "column", "list", "elsewhere"],
)
def test_bad_weights_are_named(weight, path):
    with pytest.raises(ValueError, match="'edge_weight'"):
        MAGNA(4, 15, 1, heads=3)(torch.randn(12, 4), awkward_graph(), weight)


def test_compiles_whole():
    torch.compiler.reset()
    conv = MAGNAConv(4, 5, 3, add_self_loops=False).double()
    x, edges = features(12, 4), awkward_graph()
    weight, compiled = weights_for(edges), torch.compile(conv, backend="eager", fullgraph=True)
    outs = [run(x, edges, edge_weight=weight) for run in (compiled, conv)]
    assert_same_function(*outs, {"edge_weight": weight})


def test_a_batch_of_weights():
    conv = MAGNAConv(4, 5, 3, add_self_loops=False).double()
    x, edges = features(12, 4), awkward_graph()
    weights = torch.stack([weights_for(edges), weights_for(edges.flip(0))])
    found = torch.func.vmap(lambda weight: conv(x, edges, edge_weight=weight))(weights)
    assert_close(found, torch.stack([conv(x, edges, edge_weight=weight) for weight in weights]))
