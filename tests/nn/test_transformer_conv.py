"""TransformerConv beside PyG's. Also runs under Triton's interpreter."""

import io

import pytest
import torch
import torch_geometric.nn as pyg
from torch_geometric.utils import coalesce

from pyg_magna import accelerate, backend, nn
from tests.layers import twins
from tests.nn.test_pyg_inputs import FORMS, each_form
from tests.support import (
    assert_close,
    assert_same_function,
    awkward_graph,
    features,
    hub_graph,
    leaves,
)

PAIR = nn.TransformerConv, pyg.TransformerConv
OPTIONS = [
    {},
    {"beta": True, "edge_dim": 2},
    {"beta": True, "concat": False, "bias": False},
    {"root_weight": False, "edge_dim": 2, "concat": False},
]


def used(conv, **inputs):
    """PyG creates ``lin_skip`` even where it is never called."""
    return {k: x for k, x in leaves(conv, **inputs).items() if conv.root_weight or "skip" not in k}


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("targets", [12, 7])
def test_results_and_gradients(options, targets, device, path):
    widths = 4 if targets == 12 else (4, 3)
    ours, theirs = twins(PAIR, lambda layer: layer(widths, 5, 3, **options), device)
    source, edges = features(12, 4, device=device), awkward_graph(12, targets, device=device)
    x = source if targets == 12 else (source, features(7, 3, device=device))
    attr = features(46, 2, device=device) if "edge_dim" in options else None
    inputs = {"x": source, "attr": attr}
    assert_same_function(
        ours(x, edges, attr), theirs(x, edges, attr), used(ours, **inputs), used(theirs, **inputs)
    )


def test_hubs_with_edge_features(device):
    ours, theirs = twins(PAIR, lambda layer: layer(4, 5, 3, edge_dim=2), device)
    x, edges, attr = (
        features(12, 4, device=device),
        hub_graph(device=device),
        features(1800, 2, device=device),
    )
    assert_same_function(ours(x, edges, attr), theirs(x, edges, attr), {"x": x, "attr": attr})


@pytest.mark.parametrize("asked", [True, False])
def test_returned_attention_is_pygs_and_was_used(asked, path):
    x, edges, attr, results = features(12, 4), awkward_graph(), features(46, 2), []
    for conv in twins(PAIR, lambda layer: layer(4, 5, 3, edge_dim=2)):
        out, (returned, alpha) = conv(x, edges, attr, return_attention_weights=asked)
        assert returned is edges
        results.append(torch.cat([alpha, *torch.autograd.grad(out.square().sum(), alpha)]))
    assert_close(*results)


def test_one_dropout_mask_serves_values_and_edge_features(path):
    conv = nn.TransformerConv(4, 5, 3, edge_dim=2, dropout=0.5, root_weight=False).double()
    x, attr, loops = features(200, 4), features(200, 2), torch.arange(200).expand(2, -1)
    out, (_, alpha) = conv(x, loops, attr, return_attention_weights=True)
    factor = (out / (conv.lin_value(x) + conv.lin_edge(attr))).view(200, 3, 5)
    assert_close(factor, 2.0 * (factor[..., :1] > 1).expand(-1, -1, 5))
    assert factor.mean().item() == pytest.approx(1, abs=0.15) and (alpha == 1).all()


@each_form
def test_graph_forms(form, path):
    ours, theirs = twins(PAIR)
    x, edges = features(12, 4), coalesce(awkward_graph())
    adj = form(edges, (12, 12))
    their_adj = edges if form is FORMS["int32"] else adj
    (out, found), (expected, wanted) = ours(x, adj, None, True), theirs(x, their_adj, None, True)
    assert_close(out, expected)
    assert_close(*(y[1] if isinstance(y, tuple) else y.storage.value() for y in (found, wanted)))


def test_two_node_sets_against_the_flow():
    convs = twins(PAIR, lambda layer: layer((4, 3), 5, 3, flow="target_to_source"))
    x, edges = (features(12, 4), features(7, 3)), awkward_graph(7, 12)
    assert_close(*(conv(x, edges) for conv in convs))


def test_edge_features_must_match_edge_dim():
    x, edges = features(12, 4), awkward_graph()
    with pytest.raises(ValueError, match="'edge_attr'"):
        nn.TransformerConv(4, 5, 3, edge_dim=2).double()(x, edges)
    ours, theirs = twins(PAIR)
    attr = features(46, 3, 5)  # PyG adds these to the values as they are.
    assert_close(ours(x, edges, attr), theirs(x, edges, attr))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(dtype, device, path):
    ours, theirs = twins(PAIR, lambda layer: layer(4, 5, 3, edge_dim=2).to(dtype), device)
    x, attr = (features(*shape, device=device, dtype=dtype) for shape in [(12, 4), (46, 2)])
    edges = awkward_graph(device=device)
    out = ours.to(dtype)(x, edges, attr)
    assert out.dtype == dtype
    assert_close(out, theirs(x.double(), edges, attr.double()))


@pytest.mark.parametrize("nodes", [0, 5])
def test_no_edges(nodes, path):
    conv = nn.TransformerConv(4, 5, 3, edge_dim=2).double()
    x = features(nodes, 4)
    out = conv(x, torch.zeros(2, 0).long(), features(0, 2))
    assert_close(out, conv.lin_skip(x))
    out.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in conv.parameters())


class Net(torch.nn.Module):
    def __init__(self, beta):
        super().__init__()
        self.conv, self.spread = (
            pyg.TransformerConv(4, 5, 3, edge_dim=2, beta=beta),
            pyg.APPNP(3, 0.2),
        )

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor, edge_attr: torch.Tensor):
        out, (_, alpha) = self.conv(x, edge_index, edge_attr, return_attention_weights=True)
        return self.spread(out + self.conv(x, edge_index, edge_attr), edge_index, alpha[:, 0])


@pytest.mark.parametrize("beta", [True, False])
def test_an_accelerated_model_can_be_scripted(beta):
    net, args = Net(beta).double(), (features(12, 4), awkward_graph(), features(46, 2))
    expected = net(*args)
    with backend("fused"):
        assert_close(accelerate(net)(*args), expected)
    assert type(net.conv) is nn.TransformerConv and type(net.spread) is nn.APPNP
    torch.jit.save(torch.jit.script(net), saved := io.BytesIO())
    assert_close(torch.jit.load(io.BytesIO(saved.getvalue()))(*args), expected)
