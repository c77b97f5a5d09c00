"""The output is computed from the very attention tensor that is returned."""

import pytest
import torch
from torch_geometric.utils import coalesce

from pyg_magna import nn
from tests.nn.test_pyg_inputs import FORMS, each_form, unpack
from tests.support import assert_close, awkward_graph, features, randomise


def weights_of(attention):
    return attention[1] if isinstance(attention, tuple) else attention.storage.value()


def assert_gradient_is_the_message(conv, x, adj, tolerance=None):
    """For one hop, the gradient of an edge's weight is its value times its target's gradient."""
    out, attention = conv(x, adj, return_attention_weights=True)
    seed = torch.randn_like(out)
    (grad,) = torch.autograd.grad(out, weights_of(attention), seed)
    source, target = unpack(attention)[1]
    value = (conv.lin_l if isinstance(conv, nn.GATv2Conv) else conv.lin)(x)
    expected = (value.double()[source] * seed.double()[target]).view(-1, 3, 5).sum(2)
    assert_close(grad, expected, tolerance)


LAYERS = {
    "gat": lambda **options: nn.GATConv(4, 5, 3, dropout=0.3, **options),
    "gatv2": lambda **options: nn.GATv2Conv(4, 5, 3, dropout=0.3, **options),
    "magna": lambda **options: nn.MAGNAConv(4, 5, 3, K=1, alpha=0.0, **options),
}
each_layer = pytest.mark.parametrize("build", LAYERS.values(), ids=LAYERS)


@each_layer
@each_form
@pytest.mark.parametrize("loops", [True, False])
def test_every_form_of_graph(build, form, loops, device, path):
    conv = randomise(build(add_self_loops=loops).to(device).double())
    adj = form(coalesce(awkward_graph(device=device)), (12, 12))
    assert_gradient_is_the_message(conv, features(12, 4, device=device), adj)


@each_layer
def test_half_precision(build, device, path):
    conv, x = build().to(device, torch.bfloat16), features(12, 4, dtype=torch.bfloat16).to(device)
    assert_gradient_is_the_message(conv, x, awkward_graph(device=device))


@pytest.mark.parametrize("options", [{}, {"num_relations": 3}], ids=str)
def test_through_a_block(options, path):
    block = nn.MAGNABlock(15, 3, dropout=0.2, **options).double()
    edges = awkward_graph()
    args = features(12, 15), edges, *([edges[0] % 3] if options else [])
    out, (_, alpha) = block(*args, return_attention_weights=True)
    alpha.register_hook(torch.zeros_like)  # Cuts the only way to the scores.
    out.square().sum().backward()
    assert block.conv.att_src.grad.count_nonzero() == 0 < block.conv.lin.weight.grad.count_nonzero()


@pytest.mark.parametrize("layer", [nn.GATConv, nn.GATv2Conv])
def test_a_sparse_matrix_with_edge_features_and_loops(layer, path):
    conv, x = layer(4, 5, 3, edge_dim=2).double(), features(12, 4)
    edges = coalesce(awkward_graph().flip(0)).flip(0)  # In the order of the matrix.
    attr = features(edges.size(1), 2)
    found, wanted = (
        coalesce(*unpack(conv(x, adj, attr, return_attention_weights=True)[1])[1:])
        for adj in (FORMS["CSR"](edges, (12, 12)), edges)
    )
    assert torch.equal(found[0], wanted[0])
    assert_close(found[1], wanted[1])


@each_layer
def test_no_result_is_changed_in_place(build):
    conv = build(residual=True).double()
    out = conv(features(12, 4), awkward_graph())
    assert out._version == 0
