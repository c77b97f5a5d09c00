"""APPNP beside PyG's. Also runs under Triton's interpreter."""

import pytest
import torch
import torch_geometric.nn as pyg
from torch_geometric.utils import coalesce

from pyg_magna import accelerate, nn
from tests.nn.test_pyg_inputs import FORMS, each_form
from tests.support import assert_close, assert_same_function, awkward_graph, features


def both(**options):
    return nn.APPNP(3, 0.2, **options), pyg.APPNP(3, 0.2, **options)


@pytest.mark.parametrize(
    "options", [{}, {"add_self_loops": False}, {"normalize": False}, {"cached": True}], ids=str
)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shape", [(12, 15), (3, 12, 5)], ids=str)
def test_results_and_gradients(options, weighted, shape, device, path):
    x, edges = features(*shape, device=device), awkward_graph(device=device)
    # One loop only: of two on a node, PyG gives a gradient also to the one that it drops.
    edges = torch.cat([edges[:, edges[0] != edges[1]], edges[:, -1:]], 1)
    inputs = {"x": x}
    if weighted:
        inputs["weight"] = torch.rand(edges.size(1)).to(x).requires_grad_()
    assert_same_function(
        *(conv(x, edges, inputs.get("weight")) for conv in both(**options)), inputs
    )


@each_form
@pytest.mark.parametrize("normalize", [True, False])
def test_graph_forms(form, normalize, path):
    x, edges = features(12, 15, dtype=torch.float), coalesce(awkward_graph())
    adj, (ours, theirs) = form(edges, (12, 12)), both(normalize=normalize)
    assert_same_function(
        ours(x, adj), theirs(x, edges if form is FORMS["int32"] else adj), {"x": x}
    )


def test_the_first_graph_is_kept_until_a_reset(path):
    x, first, second = features(12, 15), awkward_graph(), awkward_graph()
    ours, theirs = both(cached=True)
    expected = theirs(x, first)
    ours(x, first)
    assert_close(ours(x, second), expected)
    assert_close(accelerate(theirs)(x, second), expected)
    ours.reset_parameters()
    assert_close(ours(x, second), pyg.APPNP(3, 0.2)(x, second))


@pytest.mark.parametrize("form", [FORMS["int32"], FORMS["CSR"]])
def test_each_hop_draws_its_own_mask(form, device, path):
    # A node's loop survives all three hops with probability 1/8, and is then scaled by 8. With
    # compounding masks the factor would be 64.
    loops = form(torch.arange(800, device=device).expand(2, -1), (800, 800))
    conv, x = nn.APPNP(3, 0.0, dropout=0.5, normalize=False), torch.ones(800, 15, device=device)
    out = conv(x, loops)
    assert out.unique().tolist() == [0, 8] and out.mean().item() == pytest.approx(1, abs=0.3)
    assert torch.equal(conv.eval()(x, loops), x)


@pytest.mark.parametrize("shape, node_dim", [((12, 5), 0), ((2, 3, 12, 5), -2), ((12, 0), -2)])
def test_other_shapes_that_pyg_takes(shape, node_dim):
    x, edges = features(*shape), awkward_graph()
    assert_close(*(conv(x, edges) for conv in both(node_dim=node_dim)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(dtype, device, path):
    x, edges = features(12, 15, device=device, dtype=dtype), awkward_graph(device=device)
    ours, theirs = both()
    assert ours(x, edges).dtype == dtype
    assert_close(ours(x, edges), theirs(x.double(), edges))


@pytest.mark.parametrize("options", [{}, {"cached": True}, {"normalize": False}], ids=str)
@pytest.mark.parametrize(
    "name, value",
    [
        ("edge_index", torch.tensor([[0], [12]])),
        ("edge_index", torch.tensor([[-1], [1]])),
        ("edge_weight", torch.ones(3)),
        ("x", torch.ones(12)),
    ],
)
def test_bad_input_is_named(options, name, value, path):
    given = {"x": torch.ones(12, 15), "edge_index": torch.tensor([[0], [1]])}
    with pytest.raises((ValueError, IndexError), match=f"'{name}'"):
        nn.APPNP(3, 0.2, **options)(**given | {name: value})


def test_fixed_weights_save_no_states():
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.numel()), lambda x: x):
        nn.APPNP(30, 0.2)(features(12, 15), awkward_graph())
    assert 0 < sum(saved) < 3 * 12 * 15
